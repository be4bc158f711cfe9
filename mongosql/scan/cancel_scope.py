"""Stopping what a statement has running, in this process and on the server."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import pymongo
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.errors import OperationalError
from mongosql.scan.retry import is_passing

CLOSED = "The result was closed before its end."
PATIENCE = 3.0  # seconds to wait for a server that does not answer


class CancelScope:
    """Threads and server sessions that end together. Stopping one also stops its children."""

    def __init__(self, parent: CancelScope | None = None) -> None:
        self.reason = ""
        self.started: float = parent.started if parent else time.monotonic()  # Its statement did.
        self._parent = parent
        self._children: set[CancelScope] = set()
        self._wakers: list[Callable[[], object]] = []
        self._threads: list[threading.Thread] = []
        # Held while sessions are killed, so that none returns to the pool and is killed in new use.
        self._lock = threading.Lock()
        self._sessions: dict[object, ClientSession] = {}
        if parent:
            parent._children.add(self)
            self.reason = parent.reason

    def check(self) -> None:
        if self.reason:
            raise OperationalError(self.reason)

    def on_stop(self, wake: Callable[[], object]) -> None:
        """`wake` ends some waiting. It may be called more than once."""
        self._wakers.append(wake)

    def spawn(self, work: Callable[[], object]) -> None:
        thread = threading.Thread(target=work, name="mongosql", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    @contextlib.contextmanager
    def session(
        self, client: MongoClient[Any], borrowed: ClientSession | None = None
    ) -> Iterator[ClientSession]:
        """A new session, or else a transaction's, which an ordinary end of a scan must not kill."""
        session = borrowed or client.start_session(causal_consistency=False)
        use = object()
        self._sessions[use] = session
        try:
            self.check()
            yield session
        except PyMongoError as error:
            self.check()  # The server's word for it would be "interrupted".
            if is_passing(error) and not borrowed:
                # PyMongo takes the cursor for closed, and picks at random among equal servers.
                _kill(session, 1 + 4 * max(len(client.nodes) - 1, 0))
            raise
        finally:
            with self._lock:
                del self._sessions[use]
                if not borrowed:
                    session.end_session()

    def stop(self, reason: str) -> None:
        """Returns at once."""
        for cancel_scope in self._family():
            cancel_scope.reason = cancel_scope.reason or reason
            for wake in list(cancel_scope._wakers):
                wake()

    def close(self, reason: str = CLOSED) -> bool:
        """Stop and wait, and say whether all has ended."""
        deadline = time.monotonic() + PATIENCE
        self.stop(reason)
        # Repeated, because a kill can overtake the command that it is meant for.
        while not (ended := self._ends_within(0.02)) and time.monotonic() < deadline:
            self.stop(reason)
            for cancel_scope in self._family():
                cancel_scope._kill_sessions()
        if self._parent:
            self._parent._children.discard(self)
        if ended:
            self._wakers.clear()
        return ended

    def has_ended(self) -> bool:
        return self._ends_within(0)

    def _family(self) -> list[CancelScope]:
        return [self, *(member for child in list(self._children) for member in child._family())]

    def _ends_within(self, seconds: float) -> bool:
        family, current = self._family(), threading.current_thread()
        for thread in [t for member in family for t in member._threads if t is not current]:
            with contextlib.suppress(RuntimeError):  # It is only about to start.
                thread.join(seconds)
            if thread.is_alive():
                return False
        if any(member._sessions for member in family):
            time.sleep(seconds)
        return not any(member._sessions for member in family)

    def _kill_sessions(self) -> None:
        with self._lock, pymongo.timeout(1):
            for session in list(self._sessions.values()):
                if not (session.in_transaction and self.reason == CLOSED):
                    _kill(session)


def _kill(session: ClientSession, times: int = 1) -> None:
    client = session.client
    with contextlib.suppress(PyMongoError), pymongo.timeout(1):
        for _ in range(times):
            client.admin.command(
                "killSessions", [session.session_id], read_preference=client.read_preference
            )
