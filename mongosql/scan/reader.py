"""Fetch batches on background threads while the caller decodes earlier ones."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pymongo
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from mongosql.errors import OperationalError
from mongosql.scan import wire

QUEUED_BATCHES = 2
KILL_PATIENCE = 3.0


class Reader:
    """The batches of some requests, in no particular order between requests.

    With `inline`, the first batch is fetched on the calling thread, and a result that ends there
    starts no thread at all.
    """

    def __init__(
        self,
        collection: Collection[Any],
        requests: Sequence[wire.Request],
        threads: int = 1,
        inline: bool = False,
    ) -> None:
        self._collection = collection
        self._waiting = deque(requests)
        self._width = min(threads, len(requests))
        self._inline = inline and len(requests) == 1
        self._changed = threading.Condition()
        self._queue: deque[memoryview] = deque()
        self._threads: list[threading.Thread] = []
        self._running = 0
        self._error: BaseException | None = None
        self._closed = False
        # Held while sessions are killed, so that none returns to the pool and is killed in new use.
        self._sessions_lock = threading.Lock()
        self._sessions: set[ClientSession] = set()

    def __iter__(self) -> Iterator[memoryview]:
        if self._inline:
            source = self._fetch()
            array, more = next(source, (None, False))
            if more:
                self._start(source)
            else:
                source.close()
            if array is not None:
                yield array
        else:
            for _ in range(self._width):
                self._start(self._fetch())
        while (array := self._take()) is not None:
            yield array

    def _fetch(self) -> Generator[tuple[memoryview, bool]]:
        session = self._collection.database.client.start_session(causal_consistency=False)
        try:
            with self._sessions_lock:
                self._sessions.add(session)
            while request := self._next_request():
                yield from wire.batches(self._collection, request, session)
        finally:
            with self._sessions_lock:
                self._sessions.discard(session)
                session.end_session()

    def _next_request(self) -> wire.Request | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting and not self._closed else None

    def _start(self, source: Generator[tuple[memoryview, bool]]) -> None:
        thread = threading.Thread(
            target=self._pump, args=(source,), name="mongosql-reader", daemon=True
        )
        with self._changed:
            self._running += 1
            self._threads.append(thread)
            thread.start()

    def _pump(self, source: Generator[tuple[memoryview, bool]]) -> None:
        try:
            with contextlib.closing(source):
                for array, _ in source:
                    with self._changed:
                        self._changed.wait_for(
                            lambda: self._closed or len(self._queue) < QUEUED_BATCHES
                        )
                        if self._closed:
                            return
                        self._queue.append(array)
                        self._changed.notify_all()
        except BaseException as error:
            self._error = self._error or error
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _take(self) -> memoryview | None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or self._error or self._queue or not self._running
            )
            # Never a quiet end: whoever still reads would take a part for the whole.
            if self._closed:
                raise OperationalError("The scan was stopped before its end.")
            if self._error:
                raise self._error
            self._changed.notify_all()
            return self._queue.popleft() if self._queue else None

    def stop(self) -> None:
        """Wake everything that waits on this reader. Returns at once."""
        with self._changed:
            self._closed = True
            self._queue.clear()
            self._changed.notify_all()

    def close(self) -> None:
        """Stop, and end the server's work. Gives up on a server that does not answer."""
        self.stop()
        deadline = time.monotonic() + KILL_PATIENCE
        # Repeated, because a kill can overtake the command that it is meant for.
        while self._sessions and time.monotonic() < deadline:
            for thread in self._threads:
                thread.join(0.02)
            self._kill_sessions()
            if not self._threads:
                time.sleep(0.02)

    def _kill_sessions(self) -> None:
        client = self._collection.database.client
        with self._sessions_lock, contextlib.suppress(PyMongoError), pymongo.timeout(1):
            if self._sessions:
                ids = [session.session_id for session in self._sessions]
                client.admin.command("killSessions", ids, read_preference=client.read_preference)
