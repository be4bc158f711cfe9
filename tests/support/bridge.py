"""`mongosql serve` in a process of its own, and clients for it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pymysql

PASSWORD = "a pass:word"
# With -P the installed package runs, and not a checkout in the current folder.
COMMAND = [sys.executable, "-P", "-m", "mongosql", "serve"]


class Bridge:
    def __init__(self, process, port, log):
        self.process = process
        self._log = log
        self.port = port
        self.address = {"host": "127.0.0.1", "port": port, "user": "alice", "password": PASSWORD}

    def connect(self, **arguments):
        return pymysql.connect(**{**self.address, "autocommit": True, **arguments})

    def logged(self):
        return [json.loads(line) for line in Path(self._log.name).read_text().splitlines()]


@contextlib.contextmanager
def serving(uri, *arguments):
    command = [*COMMAND, uri, "--port=0", "--user=alice", *map(str, arguments)]
    environment = {**os.environ, "MONGOSQL_BRIDGE_PASSWORD": PASSWORD}
    with (
        tempfile.NamedTemporaryFile("a") as log,
        subprocess.Popen(
            command, env=environment, stdout=log, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            said = process.stderr.readline()
            if not said.startswith("Serving"):
                process.terminate()
                raise AssertionError(said + process.stderr.read())
            yield Bridge(process, int(said.rpartition(":")[2]), log)
        finally:
            process.terminate()
        logged = process.stderr.read()
        assert not logged, logged


def rows(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())
