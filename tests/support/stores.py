"""The targets of a sync, each with a reader that is none of the driver's."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
import warnings
from decimal import Decimal

import duckdb
import psycopg
import pytest
import sqlalchemy
from bson import Decimal128, ObjectId
from servers import eventually

import mongosql
from mongosql import localserver

KINDS = ["duckdb", "sqlite", "postgresql", "mongodb"]


def kinds(*quick):
    """As parameters, of which the others are slow tests."""
    return [kind if kind in quick else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS]


@contextlib.contextmanager
def postgresql(prefix=None):
    """The URL of a real server, which is conda-forge's unless `prefix` has another."""
    with tempfile.TemporaryDirectory(prefix="mongosql-postgresql-") as folder:
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with pytest.MonkeyPatch.context() as patch:
            if user:  # Who cannot read root's cache.
                patch.setenv("XDG_CACHE_HOME", folder)
            prefix = prefix or localserver.installed("postgres", "postgresql").parent.parent
        if user:
            subprocess.run(["chown", "-R", user, folder], check=True)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run(
            [
                prefix / "bin/initdb",
                "-D",
                "data",
                "-U",
                "sync",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ],
            check=True,
            **quiet,
        )
        port = localserver.free_port()
        command = [
            prefix / "bin/postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
            "-F",
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **quiet) as server:

            def answers():
                with contextlib.suppress(psycopg.OperationalError):
                    psycopg.connect(
                        host="127.0.0.1", port=port, user="sync", dbname="postgres"
                    ).close()
                    return True

            try:
                eventually(answers)
                yield f"postgresql+psycopg://sync@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(3)


def plain(value):
    """The form in which the values of all stores compare."""
    if isinstance(value, str) and value[:1] in "[{" and value:
        value = json.loads(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Decimal128 | Decimal):
        return float(str(value))
    return str(value) if isinstance(value, ObjectId) else value


def ordered(rows):
    return sorted(plain(list(rows)), key=lambda row: str(row[0]))


class Store:
    def __init__(self, kind, request, name="copy"):
        self.kind = kind
        self._db = request.getfixturevalue("db")
        folder = request.getfixturevalue("tmp_path")
        self.table = f"{name}_{self._db.name}"
        if kind == "mongodb":
            self.into = request.getfixturevalue("uri").replace("/?", f"/{self._db.name}?")
        elif kind == "postgresql":
            self.into = request.getfixturevalue("postgresql")
        else:
            self.into = "sqlite:///" * (kind == "sqlite") + str(folder / f"{name}.{kind}")

    def run(self, sql):
        with self.reading() as execute:
            return execute(sql)[1]

    @contextlib.contextmanager
    def reading(self):
        """A function that gives a statement's columns and rows, within one transaction."""
        if self.kind == "duckdb":
            with self._open_file() as connection:
                connection.begin()
                yield lambda sql: (
                    [column[0] for column in connection.execute(sql).description],
                    connection.fetchall(),
                )
                connection.commit()
            return
        engine = sqlalchemy.create_engine(self.into, poolclass=sqlalchemy.NullPool)
        with engine.begin() as connection:

            def execute(sql):
                result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
                if not result.returns_rows:
                    return [], None
                return list(result.keys()), list(map(tuple, result))

            yield execute

    def _open_file(self):
        deadline = time.monotonic() + 30
        while True:
            try:
                return duckdb.connect(self.into)
            except duckdb.Error as error:
                if (
                    not ("lock" in str(error) or "handle conflict" in str(error))
                    or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.05)

    def rows(self, columns, table=None):
        table = table or self.table
        if self.kind != "mongodb":
            return ordered(self.run(f'SELECT * FROM "{table}"'))
        with self._db.client.start_session(snapshot=True) as session:
            return ordered(
                [document.get(name) for name in columns]
                for document in self._db[table].find(session=session)
            )

    def drop(self):
        self._db.drop_collection(self.table) if self.kind == "mongodb" else self.run(
            f"DROP TABLE {self.table}"
        )

    def make_foreign(self):
        if self.kind == "mongodb":
            self._db[self.table].insert_one({"_id": 1})
        else:
            self.run(f"CREATE TABLE {self.table} AS SELECT 1 AS _id")


def keep_collections_in_sync(uri, database, into, schema, pipe):
    """Like `keep_in_sync`, for all collections, flattened."""
    with mongosql.connect(uri, database) as con, warnings.catch_warnings(action="ignore"):
        report = pipe.send if pipe else print
        options = {"flatten": True, "schema": schema, "once": not pipe, "on_progress": report}
        con.sync(collections="*", into=into, **options)


def keep_in_sync(uri, database, sql, into, table, pipe):
    """For a process of its own, which tells the pipe of each commit. Without a pipe, once."""
    with mongosql.connect(uri, database) as con:
        con.sync(
            sql,
            into=into,
            table=table,
            key="_id",
            once=not pipe,
            on_progress=pipe.send if pipe else print,
        )
