"""A real mongod on loopback, for the demo, the notebooks, the tests and the benchmarks."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import platformdirs
import pymongo
from pymongo.errors import PyMongoError

from mongosql.errors import OperationalError
from mongosql.extras import require

SETTING = "MONGOSQL_MONGOD"
VERSION = "8.0"
NEWEST = "newest"
_THROWAWAY = {"writeConcernMajorityJournalDefault": False}  # No write waits for the disk.
TIMEOUT = 60  # seconds for a server to start or stop


def find_mongod(version: str | None = None) -> Path:
    """Find mongod through MONGOSQL_MONGOD or on PATH, or else install it from conda-forge."""
    if version is None and (named := os.environ.get(SETTING)):
        if not (found := shutil.which(named)):
            raise OperationalError(f"{SETTING} is {named}, which is not a program.")
        return Path(found)
    found = None if version else shutil.which("mongod")
    package = "mongodb" if version == NEWEST else f"mongodb {version or VERSION}.*"
    return Path(found) if found else installed("mongod", package)


def installed(program: str, package: str) -> Path:
    """A program of a conda-forge package, which is installed once into the user's cache."""
    rattler = require("rattler", "demo")
    cache = platformdirs.user_cache_path("mongosql", ensure_exists=True)
    prefix = cache / "-".join(package.replace(".*", "").split())
    done = prefix / ".installed"

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache / "packages", show_progress=False)

    with filelock.FileLock(cache / "install.lock"):
        if not done.exists():
            print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
            try:
                # The installer gets its own thread, since a notebook already runs an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, install()).result()
            except Exception as error:
                raise OperationalError(
                    f"Cannot install {package} from conda-forge ({error}); put {program} on PATH."
                ) from error
            done.touch()
    folders = os.pathsep.join(map(str, [prefix / "bin", prefix / "Library" / "bin", prefix]))
    return Path(shutil.which(program, path=folders) or prefix / "bin" / program)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Process:
    """A mongod or mongos process, which can be restarted on the same port and data."""

    def __init__(self, program: Path, folder: Path, arguments: Sequence[str] = ()) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.uri = f"mongodb://{self.address}/?directConnection=true"
        self._log = folder / f"{self.port}.log"
        self._command = [str(program), "--bind_ip=127.0.0.1", f"--port={self.port}", *arguments]
        if os.name == "posix":
            self._command.append("--nounixsocket")
        if program.stem != "mongos":
            (folder / str(self.port)).mkdir()
            self._command.append(f"--dbpath={folder / str(self.port)}")
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log.open("ab") as log:
            # The server gets its own session, so that Ctrl-C cancels only the running statement.
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        self.stop()
        last = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
        raise OperationalError(f"{self._command[0]} did not start. Its log ends:\n{last}")

    def stop(self, gently: bool = False) -> None:
        """Kill the process, or with `gently` terminate it.

        A replica set member that is terminated first waits for its clients to leave.
        """
        if self._process:
            self._process.terminate() if gently else self._process.kill()
            self._process.wait(TIMEOUT)

    def __enter__(self) -> "Process":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def initiate(name: str, member: Process, **settings: Any) -> None:
    """Make `member` a one-member replica set, and wait until it is the primary."""
    config = {"_id": name, "members": [{"_id": 0, "host": member.address}], **_THROWAWAY}
    deadline = time.monotonic() + TIMEOUT
    with pymongo.MongoClient[dict[str, Any]](member.uri) as client:
        try:
            client.admin.command("replSetInitiate", config | settings)
            while not client.admin.command("hello")["isWritablePrimary"]:
                if time.monotonic() > deadline:
                    raise OperationalError("The local replica set has elected no primary.")
                time.sleep(0.05)
        except PyMongoError as error:
            raise OperationalError(f"The local replica set did not start: {error}") from error


@contextlib.contextmanager
def replica_set(*arguments: str, version: str | None = None) -> Iterator[str]:
    """Start a one-member replica set and yield its URI. Its data is deleted when the block ends."""
    with (
        tempfile.TemporaryDirectory(prefix="mongosql-server-") as folder,
        Process(find_mongod(version), Path(folder), ["--replSet=local", *arguments]) as member,
    ):
        initiate("local", member)
        yield member.uri
