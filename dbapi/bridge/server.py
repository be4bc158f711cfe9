"""Accepts connections, and gives each its own process.

No client can then stall another client, exhaust its memory or crash it.
"""

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import shutil
import socket
import tempfile
from collections.abc import Callable
from typing import Any

from mongosql.dbapi.bridge.client import serve_client
from mongosql.dbapi.bridge.connection_slots import ConnectionSlot
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError, error_packet
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream

_PRELOADED = ["mongosql.cli.main", "mongosql.dbapi.bridge.warm"]


def serve(listener: socket.socket, settings: BridgeSettings, ready: Callable[[], object]) -> None:
    """Accept and serve connections until the process is interrupted."""
    forks = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    context.set_forkserver_preload(_PRELOADED)
    # Start the fork server now, so that the first client does not wait for the imports.
    context.Process().start()
    slots = context.RawArray(ConnectionSlot, settings.max_connections)
    # Each process by its sentinel, with its slot and its temporary folder.
    running: dict[int, tuple[Any, ConnectionSlot, str]] = {}
    numbers = itertools.count(1)

    def admit(peer: socket.socket) -> None:
        at = next((at for at, slot in enumerate(slots) if not slot.number), None)
        if at is None:
            stream, limit = PacketStream(peer), settings.max_connections
            message = f"The server has its limit of {limit} connections."
            stream.write(error_packet(MysqlError(ErrorCode.TOO_MANY_CONNECTIONS, message)))
            stream.flush()
            return
        folder, slots[at] = tempfile.mkdtemp(prefix="mongosql-"), ConnectionSlot(next(numbers))
        process = context.Process(target=serve_client, args=(peer, settings, slots, at, folder))
        try:
            process.start()
        except OSError:
            free(slots[at], folder)
            raise
        running[process.sentinel] = process, slots[at], folder

    def free(slot: ConnectionSlot, folder: str) -> None:
        slot.number = 0
        shutil.rmtree(folder, ignore_errors=True)

    def reap(sentinel: int) -> None:
        process, slot, folder = running.pop(sentinel)
        process.join(5)
        process.kill()
        free(slot, folder)

    ready()
    try:
        while True:
            events = multiprocessing.connection.wait([listener, *running])
            for sentinel in running.keys() & events:
                reap(sentinel)
            if listener in events:
                with contextlib.suppress(OSError), listener.accept()[0] as peer:
                    admit(peer)
    finally:
        for process, _, _ in running.values():
            process.terminate()
        for sentinel in list(running):
            reap(sentinel)
