"""A real MySQL server from conda-forge, and the comparison of its answers with the bridge's."""

import contextlib
import math
import subprocess
import tempfile
from decimal import Decimal

import pymysql
from pymysql.constants import FIELD_TYPE
from servers import eventually

from mongosql.localserver import free_port, installed

COLLATION = "utf8mb4_0900_bin"


@contextlib.contextmanager
def running_mysql():
    """Yields the arguments with which PyMySQL connects to the empty database `shop`."""
    mysqld, port = installed("mysqld", "mysql-server 9.*"), free_port()
    login = {"host": "127.0.0.1", "port": port, "user": "root", "autocommit": True}
    with tempfile.TemporaryDirectory() as folder:
        command = [mysqld, "--no-defaults", f"--datadir={folder}/data", "--user=root"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        command += [f"--socket={folder}/socket", "--bind-address=127.0.0.1", f"--port={port}"]
        command += ["--mysqlx=OFF", "--default-time-zone=+00:00"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: _creates_database(login), 120)
                yield {**login, "database": "shop", "collation": COLLATION}
            finally:
                server.kill()


def _creates_database(login):
    with contextlib.suppress(pymysql.OperationalError), pymysql.connect(**login) as connection:
        connection.query(f"CREATE DATABASE shop COLLATE {COLLATION}")
        return True
    return False


def is_same(expected, found, is_bound):
    """Compares two values as they were sent, each with its type. Doubles may be nearly equal."""
    (expected, type), (found, _) = expected, found
    expected, found = _plain(expected), _plain(found)
    if expected == found or None in (expected, found):
        return expected == found
    with contextlib.suppress(ValueError, ArithmeticError):
        if type in (FIELD_TYPE.DOUBLE, FIELD_TYPE.FLOAT) and float(expected) != float(found):
            return math.isclose(float(expected), float(found), rel_tol=1e-12, abs_tol=1e-12)
        if is_bound and type == FIELD_TYPE.NEWDECIMAL:  # MySQL pads it to 30 places.
            return Decimal(expected) == Decimal(found)
    return False


def _plain(value):
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    return None if text and text.startswith("0000-00-00") else text  # The bridge has no zero date.
