"""Write-behind buffering for a MapStore."""

import atexit
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from pymongo.errors import BulkWriteError, PyMongoError

from mongosql import errors, forks
from mongosql.engine.interface import translate
from mongosql.scan.client.retry import is_transient, retried
from mongosql.sql.text import counted

BATCH = 1000


class PendingWrite(NamedTuple):
    """A buffered write of one key."""

    request: Any  # A PyMongo request, which is safe to send twice.
    document: bytes | None  # None deletes.


Writes = dict[Hashable, PendingWrite]


class WriteBehind:
    """Buffers the latest write for each key, and sends batches from a background thread.

    A failed write is reported by the next `put`, `flush` or `close`.
    """

    def __init__(
        self,
        send: Callable[[list[PendingWrite]], object],
        read: Callable[[bytes], object],
        delay: float,
        capacity: int,
        retry_timeout: float,
    ) -> None:
        self._send, self._read = send, read
        self._delay, self._capacity, self._retry_timeout = delay, capacity, retry_timeout
        self._closed = False
        self.after_fork()
        atexit.register(self.close)
        forks.renew(self)

    def after_fork(self) -> None:
        """Start empty. In a forked child, the parent sends the writes that were buffered."""
        self._changed = threading.Condition()
        self._waiting: Writes = {}
        self._in_flight: Writes = {}
        self._failed: Writes = {}
        self._cause: Exception | None = None
        self._blocked_callers = 0  # Callers that wait for room or for a flush.
        self._thread = threading.Thread(target=self._run, name="mongosql", daemon=True)

    def put(self, key: Hashable, write: PendingWrite) -> None:
        with self._changed:
            self._send_until(
                lambda: (
                    key in self._waiting
                    or len(self._waiting) + len(self._in_flight) < self._capacity
                )
            )
            self._raise_failures()
            if self._closed:
                raise errors.InterfaceError("The store is closed.")
            if self._thread.ident is None:
                self._thread.start()
            self._waiting[key] = write
            if len(self._waiting) in (1, BATCH):
                self._changed.notify_all()

    def get(self, key: Hashable) -> PendingWrite | None:
        with self._changed:
            return self._waiting.get(key) or self._in_flight.get(key)

    def flush(self) -> None:
        with self._changed:
            self._send_until(lambda: not (self._waiting or self._in_flight))
            self._raise_failures()

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread.ident is not None:
            self._thread.join()
        self.flush()

    def _send_until(self, until: Callable[[], bool]) -> None:
        if not until():
            self._blocked_callers += 1
            try:
                self._changed.notify_all()
                self._changed.wait_for(until)
            finally:
                self._blocked_callers -= 1

    def _raise_failures(self) -> None:
        failed, cause, self._failed, self._cause = self._failed, self._cause, {}, None
        if cause:
            error = translate(cause)
            error.args = (
                f"{error} {counted(len(failed), 'earlier write')} may not be"
                " stored; this error's attribute `failed` has the keys and values.",
            )
            values = {
                key: document and self._read(document) for key, (_, document) in failed.items()
            }
            vars(error)["failed"] = values
            raise error from cause

    def _run(self) -> None:
        while True:
            with self._changed:
                self._in_flight = {}
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting or self._closed)
                self._changed.wait_for(
                    lambda: self._closed or self._blocked_callers or len(self._waiting) >= BATCH,
                    self._delay,
                )
                if not self._waiting:
                    return
                for key in list(itertools.islice(self._waiting, BATCH)):
                    self._in_flight[key] = self._waiting.pop(key)
            self._deliver()

    def _deliver(self) -> None:
        writes = list(self._in_flight.items())
        batch = [write for _, write in writes]
        try:
            retried(lambda: self._send(batch), _leaves_outcome_unknown, self._retry_timeout)
        except Exception as error:
            details = error.details if isinstance(error, BulkWriteError) else {}
            refused = [writes[item["index"]] for item in details.get("writeErrors", ())]
            with self._changed:
                self._cause = self._cause or error
                if _leaves_outcome_unknown(error):
                    # Fail the queued writes too, since they would time out the same way.
                    self._failed |= self._in_flight | self._waiting
                    self._waiting = {}
                else:
                    self._failed.update(refused or writes)


def _leaves_outcome_unknown(error: Exception) -> bool:
    if isinstance(error, BulkWriteError) and error.details.get("writeConcernErrors"):
        return True
    return isinstance(error, PyMongoError) and (error.timeout or is_transient(error))
