"""Ends a client's process when asking it to stop is not enough.

DuckDB neither counts nor interrupts the work on one value, such as a list of a billion numbers.
"""

import contextlib
import multiprocessing
import os
import threading
import time

import psutil

from mongosql.dbapi.bridge.connection_slots import ConnectionSlot, KillRequest, ServerNotices
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError, error_packet
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream

GRACE = 5  # seconds for a statement to stop by itself
HEADROOM = 512 * 2**20  # bytes for Python, Arrow and the result, beside twice DuckDB's limit


def own_memory() -> int:
    """The bytes that this process holds, without mapped files."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


class ProcessGuard:
    """A watchdog that enforces a client's time and memory limits, KILL and disconnection."""

    def __init__(
        self,
        stream: PacketStream,
        settings: BridgeSettings,
        slot: ConnectionSlot,
        notices: ServerNotices,
    ) -> None:
        self._stream = stream
        self._settings = settings
        self._slot = slot
        self._started = threading.Event()
        self._notices = notices
        self._deadline = 0.0
        self._is_closed = False
        self.timeout = settings.timeout  # A client may shorten it.
        self.abandoned = False  # The client or the server process has gone.
        threading.Thread(target=self._watch, name="mongosql", daemon=True).start()

    def __enter__(self) -> None:
        """Start the clock for one command."""
        # The request was meant for the last command.
        if self._slot.kill_request == KillRequest.STOP_STATEMENT:
            self._slot.kill_request = KillRequest.NONE
        self._deadline = time.monotonic() + self.timeout
        self._slot.busy = True
        self._started.set()

    def __exit__(self, *exception: object) -> None:
        self._slot.busy = False
        self._started.clear()

    def close(self) -> None:
        """Ends the watch, since the slot goes to another client."""
        self._is_closed = True
        self._started.set()

    def check(self, progress: object = None) -> None:
        """Raise if the statement must stop.

        The client's own thread calls this, for a clean stop.
        """
        if reason := self._reason():
            raise reason

    def _reason(self) -> MysqlError | None:
        if self._slot.kill_request or self.abandoned:
            return MysqlError(ErrorCode.INTERRUPTED, "The statement was killed.")
        if time.monotonic() > self._deadline:
            limit = f"{self.timeout:g} s"
            return MysqlError(
                ErrorCode.TIMEOUT, f"The statement was stopped after the limit of {limit}."
            )
        return None

    def _watch(self) -> None:
        server, overdue = multiprocessing.parent_process(), time.monotonic()
        while True:
            time.sleep(0.02) if self._slot.busy else self._started.wait(0.25)
            if self._is_closed:
                return
            if own_memory() > 2 * self._settings.memory_limit + HEADROOM:
                self._end(
                    MysqlError(ErrorCode.OUT_OF_MEMORY, "The statement needs too much memory.")
                )
            self.abandoned |= self._stream.has_hung_up() or not (server and server.is_alive())
            is_drained = self._notices.is_draining and not self._slot.in_transaction
            if not self._slot.busy and (
                self._slot.kill_request == KillRequest.DISCONNECT or self.abandoned or is_drained
            ):
                self._stream.hang_up()
            if not (reason := self._slot.busy and self._reason()):
                overdue = time.monotonic() + GRACE
            elif time.monotonic() > overdue:
                self._end(reason)

    def _end(self, reason: MysqlError) -> None:
        if self._slot.busy and self._stream.lock.acquire(timeout=0.1):
            with contextlib.suppress(OSError):
                self._stream.write(error_packet(reason))
                self._stream.flush(timeout=0.1)
        os._exit(1)
