"""DynamoDB on loopback: dynalite, installed once from npm into the user's cache."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import filelock
import platformdirs
from servers import eventually

from mongosql import localserver

VERSION = "4.0.0"


def environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def _command():
    present = shutil.which("npm") and shutil.which("node")
    node = Path(present) if present else localserver.installed("node", "nodejs 22.*")
    folder = platformdirs.user_cache_path("mongosql", ensure_exists=True) / f"dynalite-{VERSION}"
    path = f"{node.parent}{os.pathsep}{os.environ['PATH']}"
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / ".installed").exists():
            install = ["install", "--silent", "--no-audit", "--prefix", folder]
            subprocess.run(
                [shutil.which("npm", path=path), *install, f"dynalite@{VERSION}"],
                env={**os.environ, "PATH": path},
                check=True,
            )
            (folder / ".installed").touch()
    return [node, folder / "node_modules" / "dynalite" / "cli.js"]


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextlib.contextmanager
def dynalite():
    port = localserver.free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--createTableMs", "50"]
    with subprocess.Popen([*_command(), *options], stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: _listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
