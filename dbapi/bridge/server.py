"""Accepts connections, and gives each a process: no client can stall, exhaust or crash another."""

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import shutil
import socket
import tempfile
from collections.abc import Callable
from typing import Any

from mongosql.dbapi.bridge.client import attend
from mongosql.dbapi.bridge.connection_slots import ConnectionSlot
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError, error_packet
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream

_PRELOADED = ["mongosql.cli.main", "mongosql.dbapi.bridge.warm"]


def serve(listener: socket.socket, settings: BridgeSettings, ready: Callable[[], object]) -> None:
    """Until it is interrupted."""
    forks = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    context.set_forkserver_preload(_PRELOADED)
    context.Process().start()  # So that the first client does not wait for the imports.
    slots = context.RawArray(ConnectionSlot, settings.max_connections)
    running: dict[int, tuple[Any, ConnectionSlot, str]] = {}  # By sentinel, each with its folder.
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
        process = context.Process(target=attend, args=(peer, settings, slots, at, folder))
        try:
            process.start()
        except OSError:
            free(slots[at], folder)
            raise
        running[process.sentinel] = process, slots[at], folder

    def free(slot: ConnectionSlot, folder: str) -> None:
        slot.number = 0
        shutil.rmtree(folder, ignore_errors=True)

    def dismiss(sentinel: int) -> None:
        process, slot, folder = running.pop(sentinel)
        process.join(5)
        process.kill()
        free(slot, folder)

    ready()
    try:
        while True:
            events = multiprocessing.connection.wait([listener, *running])
            for sentinel in running.keys() & events:
                dismiss(sentinel)
            if listener in events:
                with contextlib.suppress(OSError), listener.accept()[0] as peer:
                    admit(peer)
    finally:
        for process, _, _ in running.values():
            process.terminate()
        for sentinel in list(running):
            dismiss(sentinel)
