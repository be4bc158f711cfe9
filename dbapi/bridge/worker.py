"""A process that serves one client at a time. It keeps what it has learned for the next one."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from mongosql import errors
from mongosql.dbapi.bridge.backend import for_login, open_backend
from mongosql.dbapi.bridge.client import serve_client
from mongosql.dbapi.bridge.guard import own_memory
from mongosql.dbapi.bridge.login import Login
from mongosql.dbapi.bridge.session import ServerShare
from mongosql.dbapi.bridge.settings import BridgeSettings

MAX_IDLE_BYTES = 400 * 2**20  # A process that holds more ends with its client.


def work(server: Connection, settings: BridgeSettings, share: ServerShare, folder: str) -> None:
    """The server sends a slot's position and a socket, and hears when that client has gone."""
    for number in (signal.SIGINT, signal.SIGHUP):  # The server decides what they mean.
        signal.signal(number, signal.SIG_IGN)
    logging.getLogger("sqlglot").disabled = True  # sqlglot would log the client's SQL.
    tempfile.tempdir = folder
    with contextlib.suppress(EOFError, OSError):
        if settings.users and not server.poll():
            _warm_up(settings, share)
        while True:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            slot = share.slots[server.recv()]
            with socket.socket(fileno=recv_handle(server)) as peer:
                is_clean = serve_client(peer, settings, share, slot)
            if not is_clean or own_memory() > MAX_IDLE_BYTES:
                break
            server.send(None)
    os._exit(0)  # Do not wait for a thread that is stuck in DuckDB.


def _warm_up(settings: BridgeSettings, share: ServerShare) -> None:
    """Opens MongoDB's client and DuckDB, which the first client's connection takes over."""
    login = Login(next(iter(settings.users)))
    with (
        contextlib.suppress(errors.Error),
        contextlib.closing(open_backend(for_login(settings, login), login, share.files)) as session,
    ):
        session.execute("SELECT 1")
