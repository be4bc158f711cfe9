"""Accepts connections, and gives each a process of its own.

No client can then stall another client, exhaust its memory or crash it.
"""

import contextlib
import itertools
import math
import multiprocessing
import multiprocessing.connection
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.reduction import send_handle
from typing import Any, cast

from mongosql import errors
from mongosql.dbapi.bridge import activity_log
from mongosql.dbapi.bridge.connection_slots import ConnectionSlot, ServerNotices
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError, error_packet
from mongosql.dbapi.bridge.session import ServerShare
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.shared_files import SharedFiles
from mongosql.dbapi.bridge.stream import PacketStream
from mongosql.dbapi.bridge.worker import work
from mongosql.options import Options

MAX_IDLE = 4  # processes that wait for a client

_PRELOADED = ["mongosql.cli.main", "mongosql.dbapi.bridge.warm"]


@dataclass(eq=False)
class _Worker:
    """A client process, as the server sees it."""

    process: Any
    pipe: Any
    folder: str  # For its temporary files.
    settings: BridgeSettings
    slot: ConnectionSlot | None = None  # Set while it has a client.


class BridgeServer:
    """Hands each new client to an idle process. SIGHUP reloads its files, and SIGTERM drains it."""

    def __init__(self, listener: socket.socket, settings: BridgeSettings, folder: str) -> None:
        self._listener = listener
        self._settings = settings
        self._folder = folder
        self._context: Any = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        lifetime = Options.take(dict(settings.options)).schema_ttl
        self._share = ServerShare(
            cast(Any, self._context.RawArray(ConnectionSlot, settings.max_connections)),
            self._context.RawValue(ServerNotices, 0, 0, False, time.time()),
            SharedFiles(folder, lifetime),
        )
        self._workers: list[_Worker] = []  # The one that was idle last is last.
        self._numbers = itertools.count(1)
        self._deadline = math.inf

    def run(self, ready: Callable[[], object]) -> None:
        """Serves until it has been drained, or is interrupted."""
        signals, waker = socket.socketpair()
        waker.setblocking(False)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The fork server inherits that.
        try:
            self._start_worker()
            signal.set_wakeup_fd(waker.fileno())
            for number in (signal.SIGHUP, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
            ready()
            while self._deadline == math.inf or (
                self._busy() and time.monotonic() < self._deadline
            ):
                self._step(signals)
        finally:
            signal.set_wakeup_fd(-1)
            for worker in self._workers:
                worker.process.terminate()
            for worker in list(self._workers):
                self._end(worker)
            signals.close()
            waker.close()

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.slot]

    def _step(self, signals: socket.socket) -> None:
        is_open = self._deadline == math.inf
        waited = [signals, *(worker.pipe for worker in self._workers)]
        if is_open:
            waited.append(self._listener)
        events = multiprocessing.connection.wait(waited, None if is_open else 0.1)
        for worker in [worker for worker in self._workers if worker.pipe in events]:
            self._hear_from(worker)
        if self._listener in events:
            with contextlib.suppress(OSError):
                peer, address = self._listener.accept()
                with peer:
                    self._admit(peer, f"{address[0]}:{address[1]}")
        if signals in events:
            for number in signals.recv(100):
                if number == signal.SIGHUP:
                    self._reload()
                elif number == signal.SIGTERM:
                    self._drain()

    def _start_worker(self) -> _Worker:
        ours, theirs = self._context.Pipe()
        folder = tempfile.mkdtemp(dir=self._folder)
        process = self._context.Process(
            target=work, args=(theirs, self._settings, self._share, folder)
        )
        with theirs:
            process.start()
        self._workers.insert(0, _Worker(process, ours, folder, self._settings))
        return self._workers[0]

    def _admit(self, peer: socket.socket, host: str) -> None:
        slots, limit = self._share.slots, self._settings.max_connections
        if (at := next((at for at, slot in enumerate(slots) if not slot.number), None)) is None:
            refusal = MysqlError(
                ErrorCode.TOO_MANY_CONNECTIONS, f"The server has its limit of {limit} connections."
            )
            activity_log.record(
                self._settings.log, "refusal", host=host, error=refusal.code.value[0]
            )
            stream = PacketStream(peer)
            stream.write(error_packet(refusal))
            stream.flush()
            return
        idle = [worker for worker in self._workers if not worker.slot]
        worker = idle[-1] if idle else self._start_worker()
        slots[at] = ConnectionSlot(next(self._numbers), host=host.encode()[:64], since=time.time())  # type: ignore[index]
        worker.slot = slots[at]
        worker.pipe.send(at)
        send_handle(worker.pipe, peer.fileno(), worker.process.pid)
        if len(idle) <= 1:
            self._start_worker()

    def _hear_from(self, worker: _Worker) -> None:
        """Its client has gone, or else the process has ended."""
        try:
            worker.pipe.recv()
        except (EOFError, OSError):
            self._end(worker)
            return
        if (
            worker.settings is not self._settings
            or len(self._workers) - len(self._busy()) >= MAX_IDLE
        ):
            self._end(worker)
        elif worker.slot:
            worker.slot.number, worker.slot = 0, None
            self._workers.remove(worker)
            self._workers.append(worker)

    def _end(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.pipe.close()
        worker.process.join(5 if worker.slot else 0)
        worker.process.kill()
        if worker.slot:
            worker.slot.number = 0
        worker.process.join(1)
        shutil.rmtree(worker.folder, ignore_errors=True)

    def _reload(self) -> None:
        """A file with a mistake changes nothing."""
        try:
            self._settings = self._settings.with_files_read()
        except errors.Error as error:
            activity_log.record(self._settings.log, "reload", error=str(error))
            return
        self._share.files.clear()
        self._share.notices.reloads += 1
        for worker in [worker for worker in self._workers if not worker.slot]:
            self._end(worker)
        self._start_worker()
        activity_log.record(self._settings.log, "reload", error=None)

    def _drain(self) -> None:
        """Takes no new client, and lets statements and transactions end, until a second signal."""
        is_first = self._deadline == math.inf
        self._deadline = time.monotonic() + self._settings.drain_timeout * is_first
        self._share.notices.is_draining = True
        self._listener.close()
