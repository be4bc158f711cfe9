"""Cancellation of a statement's work, both in this process and on the server."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import pymongo
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.errors import ConnectionFailure, PyMongoError

from mongosql.errors import OperationalError
from mongosql.scan.client.contexts import inherited_context
from mongosql.scan.client.kills import kill
from mongosql.scan.client.refusals import is_throttled
from mongosql.scan.client.retry import current_sleep, is_transient

T = TypeVar("T")

CLOSED = "The result was closed before its end."
CLOSE_TIMEOUT = 3.0  # seconds to wait for a server that does not answer
GRACE = 0.25  # seconds by which the server's own time limit follows a statement's timeout


class CancelScope:
    """A group of threads and server sessions that are cancelled together.

    Stopping a scope also stops its child scopes.
    """

    def __init__(self, parent: CancelScope | None = None) -> None:
        self.reason = ""
        # When the statement started.
        self.started: float = parent.started if parent else time.monotonic()
        self.deadline = math.inf  # When the statement's timeout stops this scope.
        self.lost_contact = False  # After the stop, a command ended without the server's reply.
        self._parent = parent
        self.children: set[CancelScope] = set()
        self.stop_callbacks: list[Callable[[], object]] = []
        self.threads: list[threading.Thread] = []
        # The lock is held while sessions are killed, so that no session returns to the pool and is
        # killed while another statement uses it.
        self._lock = threading.Lock()
        self.sessions: dict[object, ClientSession] = {}
        if parent:
            parent.children.add(self)
            self.reason = parent.reason

    def check(self) -> None:
        if self.reason:
            raise OperationalError(self.reason)

    def server_time_limit(self) -> float | None:
        """The seconds after which the server should itself give up a command that is sent now."""
        deadline = min(scope.deadline for scope in self.with_ancestors())
        return max(deadline - time.monotonic(), 0) + GRACE if deadline < math.inf else None

    def with_ancestors(self) -> Iterator[CancelScope]:
        yield self
        yield from self._parent.with_ancestors() if self._parent else ()

    def on_stop(self, wake: Callable[[], object]) -> None:
        """Register a callback that interrupts a wait when the scope stops.

        The callback may be called more than once.
        """
        self.stop_callbacks.append(wake)

    def _sleep(self, seconds: float) -> None:
        stopped = threading.Event()
        with contextlib.closing(CancelScope(self)) as waiting:
            waiting.on_stop(stopped.set)
            stopped.wait(0 if self.reason else seconds)
        self.check()

    def run(self, work: Callable[[], object]) -> None:
        """Do the work on this thread. Its retries end when this scope stops, and no other."""
        token = current_sleep.set(self._sleep)
        try:
            work()
        finally:
            current_sleep.reset(token)

    def spawn(self, work: Callable[[], object]) -> None:
        """Start the work on another thread, which has this thread's context variables."""
        run = inherited_context().run
        thread = threading.Thread(target=run, args=[self.run, work], name="mongosql", daemon=True)
        self.threads = [*filter(threading.Thread.is_alive, self.threads), thread]
        thread.start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Does the work on another thread."""
        outcome: Future[T] = Future()

        def perform() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        self.spawn(perform)
        return outcome

    @contextlib.contextmanager
    def session(
        self, client: MongoClient[Any], borrowed: ClientSession | None = None
    ) -> Iterator[ClientSession]:
        """Yield a server session that is killed if the scope is cancelled.

        A `borrowed` session belongs to a transaction, so the ordinary end of a scan must not kill
        it.
        """
        session = borrowed or client.start_session(causal_consistency=False)
        use = object()
        self.sessions[use] = session
        try:
            self.check()
            yield session
        except PyMongoError as error:
            if self.reason not in ("", CLOSED) and isinstance(error, ConnectionFailure):
                for scope in self.with_ancestors():
                    scope.lost_contact = True
            self.check()  # Report why the scope was stopped; the server only says "interrupted".
            if is_transient(error) and not (borrowed or is_throttled(error)):
                # PyMongo assumes that the cursor is closed, so kill its session. Repeat the kill,
                # since PyMongo picks at random among equal servers.
                kill(session, 1 + 4 * max(len(client.nodes) - 1, 0))
            raise
        finally:
            with self._lock:
                del self.sessions[use]
                if not borrowed:
                    session.end_session()

    def stop(self, reason: str) -> None:
        """Signal this scope and its descendants to stop, without waiting for them."""
        for cancel_scope in self.with_descendants():
            cancel_scope.reason = cancel_scope.reason or reason
            for wake in list(cancel_scope.stop_callbacks):
                wake()

    def close(self, reason: str = CLOSED) -> bool:
        """Stop the scope and wait. Return whether all its threads and sessions have ended."""
        began, next_kill = time.monotonic(), 0.0
        self.stop(reason)
        while not (ended := self._ends_within(0.02)):
            if (waited := time.monotonic() - began) >= CLOSE_TIMEOUT:
                break
            self.stop(reason)
            # The kill is repeated, ever more rarely, since it can overtake its command.
            if waited >= next_kill:
                next_kill = 2.5 * waited
                for cancel_scope in self.with_descendants():
                    cancel_scope.kill_sessions()
        if self._parent:
            self._parent.children.discard(self)
        if ended:
            self.stop_callbacks.clear()
        return ended

    def has_ended(self) -> bool:
        return self._ends_within(0)

    def is_confirmed(self) -> bool:
        """Whether the server has answered every command of a scope that was stopped."""
        return not (self.lost_contact or any(scope.sessions for scope in self.with_descendants()))

    def with_descendants(self) -> list[CancelScope]:
        below = (scope for child in list(self.children) for scope in child.with_descendants())
        return [self, *below]

    def _ends_within(self, seconds: float) -> bool:
        scopes, current = self.with_descendants(), threading.current_thread()
        for thread in [t for scope in scopes for t in scope.threads if t is not current]:
            with contextlib.suppress(RuntimeError):  # The thread has not started yet.
                thread.join(seconds)
            if thread.is_alive():
                return False
        if any(scope.sessions for scope in scopes):
            time.sleep(seconds)
        return not any(scope.sessions for scope in scopes)

    def kill_sessions(self) -> None:
        with self._lock, pymongo.timeout(1):
            for session in list(self.sessions.values()):
                if not (session.in_transaction and self.reason == CLOSED):
                    kill(session)
