"""A real MySQL server from conda-forge, and the comparison of its answers with the bridge's."""

import contextlib
import math
import subprocess
import tempfile
from datetime import date, datetime, time
from decimal import Decimal

import pymysql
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


def is_same(expected, found):
    """Decimals must be equal, and doubles nearly so. A date is the same as its midnight."""
    if isinstance(expected, float) or isinstance(found, float):
        are_numbers = all(isinstance(each, int | float | Decimal) for each in (expected, found))
        return are_numbers and math.isclose(expected, found, rel_tol=1e-12, abs_tol=1e-12)
    return _plain(expected) == _plain(found)


def _plain(value):
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, str) and value.startswith("0000-00-00"):
        return None  # The bridge has no zero date.
    return datetime.combine(value, time()) if type(value) is date else value
