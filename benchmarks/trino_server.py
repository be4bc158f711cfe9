"""A one-node Trino from conda-forge on loopback, with its MongoDB connector as the catalog."""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import trino

from mongosql import localserver

START_SECONDS = 180
JVM = [
    "-Xmx8G",
    "-XX:+UseG1GC",
    "-XX:ReservedCodeCacheSize=512M",
    "-Djdk.attach.allowAttachSelf=true",
]


def _configure(folder, home, port, uri):
    (folder / "etc" / "catalog").mkdir(parents=True)
    (folder / "plugin").mkdir()
    (folder / "plugin" / "mongodb").symlink_to(home / "plugin" / "mongodb")
    files = {
        "config.properties": {
            "node.environment": "benchmark",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "discovery.uri": f"http://127.0.0.1:{port}",
        },
        "catalog/mongodb.properties": {"connector.name": "mongodb", "mongodb.connection-url": uri},
    }
    for name, settings in files.items():
        (folder / "etc" / name).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))


def _wait_for_catalog(opened, deadline):
    """The node announces its catalog some seconds after it has started."""
    while True:
        try:
            opened.cursor().execute("SELECT count(*) FROM region").fetchall()
            return
        except trino.exceptions.TrinoQueryError as error:
            if error.error_name != "NO_NODES_AVAILABLE" or time.monotonic() > deadline:
                raise
        time.sleep(1)


@contextlib.contextmanager
def connection(uri, database):
    """Yields a DB-API connection. Trino keeps its schemas in the collection `_schema`."""
    programs, port = localserver.installed("java", "trino-server").parent, localserver.free_port()
    home = programs.parent / "opt" / "trino-server"
    java = [programs / "java", *JVM, "-cp", home / "lib" / "*", "-Dconfig=etc/config.properties"]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        _configure(Path(folder), home, port, uri)
        command = [*java, "io.trino.server.TrinoServer"]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
            try:
                deadline = time.monotonic() + START_SECONDS
                while "SERVER STARTED" not in (said := Path(log.name).read_text()):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"Trino did not start. Its log ends:\n{said[-2000:]}")
                    time.sleep(1)
                with trino.dbapi.connect(
                    "127.0.0.1", port, "benchmark", catalog="mongodb", schema=database
                ) as opened:
                    _wait_for_catalog(opened, deadline)
                    print(f"Trino {opened.cursor().execute('SELECT version()').fetchall()[0][0]}")
                    yield opened
            finally:
                server.kill()
