"""The life of one statement: its time limit, its cancellation and its clean-up."""

import atexit
import contextlib
import math
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

import pymongo
from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.errors import ConnectionFailure, PyMongoError

from mongosql import errors, forks
from mongosql.engine.runtime.error_translation import translated
from mongosql.engine.runtime.interruption import Interruption, current_interruption
from mongosql.scan.client.cancel_scope import CLOSED, CancelScope
from mongosql.scan.client.direct_call import DirectCall, current_call
from mongosql.scan.client.kills import kill
from mongosql.sql.definitions import Definition

T = TypeVar("T")

CANCELLED = "The statement was cancelled."
TIMED_OUT = "The statement was stopped after its timeout of {:g} s."
UNCONFIRMED = "MongoDB has not confirmed the stop, and the statement may still"
INHERITED = "The result belongs to the process that this one was forked from; execute it again."

TICK = 0.2  # seconds between reports of progress


class StatementProgress(NamedTuple):
    """How many documents a statement has read and written so far."""

    read: int  # documents
    expected: int  # An estimate of those that will be read, or 0.
    written: int


Watcher = Callable[[StatementProgress], object]

_open: weakref.WeakSet["RunningStatement"] = weakref.WeakSet()


class RunningStatement:
    """Runs a statement's work under its timeout, and cleans up when it ends or is cancelled."""

    def __init__(
        self,
        timeout: float | None,
        watcher: Watcher | None = None,
        parent: CancelScope | None = None,
    ) -> None:
        self.cancel_scope = CancelScope(parent)
        if parent:
            self.cancel_scope.started = time.monotonic()
        self._notices: list[str] = []  # Warnings that the caller's thread has yet to raise.
        self._notified: set[str] = set()
        self.written: int | None = None  # Rows that stay written even if the statement fails.
        self.uses_definitions = False  # Views or macros have been expanded in its text.
        # By database, the stored ones that it has consulted. None if its expansion needed more.
        self.definitions: dict[str | None, dict[str, Definition]] | None = {}
        self.stream_times: dict[str, Timestamp] = {}  # What 'now' is to each server's streams.
        self.reading: Callable[[], tuple[int, int]] = lambda: (0, 0)
        self.warn: Callable[[str], object] = errors.warn
        self._watcher = watcher
        self.timeout = timeout
        self._spent = 0.0
        self.direct_call: DirectCall | None = None
        self._parts: weakref.WeakSet[RunningStatement] | None = None
        self._cleanups: list[Callable[[], object]] = []

    def after_fork(self) -> None:
        self.cancel_scope, self._parts, self._cleanups = CancelScope(), None, []
        self.cancel_scope.stop(INHERITED)

    def call(self, work: Callable[[], T]) -> T:
        """Do the work on another thread, so that this one is free for Ctrl-C and the clock.

        Only time spent in here counts against the timeout. Any failure ends the statement.
        """

        def perform() -> T:
            with translated():
                return work()

        started, woken = time.monotonic(), threading.Event()
        waiting = CancelScope(self.cancel_scope)
        waiting.on_stop(woken.set)
        _open.add(self)
        interruption = self._join_interruption()
        try:
            waiting.check()
            deadline = started + self.timeout - self._spent if self.timeout else math.inf
            self.cancel_scope.deadline = deadline
            outcome = self.cancel_scope.submit(perform)
            outcome.add_done_callback(lambda _: woken.set())
            while not woken.wait(max(min(deadline - time.monotonic(), TICK), 0)):
                if time.monotonic() >= deadline:
                    self.cancel_scope.stop(TIMED_OUT.format(self.timeout))
                elif self._watcher:
                    self._watcher(StatementProgress(*self.reading(), self.written or 0))
            self.cancel_scope.check()
            result = outcome.result()
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            if interruption:
                interruption.forget(self.cancel)
            waiting.close()
            self.cancel_scope.deadline = math.inf
            self._spent += time.monotonic() - started
        while self._notices:
            self.warn(self._notices.pop(0))
        return result

    def call_here(self, work: Callable[..., T], session: ClientSession, *arguments: Any) -> T:
        """Do work that only sends a few commands in `session`, on this thread.

        PyMongo keeps the time limit.
        """
        scope, call = self.cancel_scope, DirectCall()
        self.direct_call, scope.sessions[call] = call, session
        token = current_call.set(call)
        interruption = self._join_interruption()
        try:
            scope.check()
            if not self.timeout:
                return work(*arguments)
            with pymongo.timeout(self.timeout):
                return work(*arguments)
        except BaseException as error:
            failure = error
        finally:
            if interruption:
                interruption.forget(self.cancel)
            current_call.reset(token)
            self.direct_call = None
            del scope.sessions[call]
            self._spent = time.monotonic() - scope.started
        return self._fail_here(failure, session, call)

    def _join_interruption(self) -> Interruption | None:
        interruption = current_interruption.get()
        if interruption and interruption.watch(self.cancel):
            self.cancel_scope.stop(CANCELLED)
        return interruption

    def _fail_here(
        self, error: BaseException, session: ClientSession, call: DirectCall
    ) -> NoReturn:
        scope = self.cancel_scope
        limit = self.timeout
        # The server's limit is shorter than the timeout by the time of a round trip.
        if isinstance(error, PyMongoError) and error.timeout and limit and self._spent > limit / 2:
            scope.stop(TIMED_OUT.format(limit))
        is_unanswered = isinstance(error, ConnectionFailure) or bool(call.abandoned)
        scope.lost_contact = bool(scope.reason) and is_unanswered
        is_interrupted = not isinstance(error, Exception)  # By Ctrl-C, or by gevent.
        if is_interrupted or (is_unanswered and not call.abandoned):
            kill(session)
        try:
            with translated():
                if isinstance(error, PyMongoError):
                    scope.check()
                raise error
        except BaseException as reported:
            self._fail(reported)
            raise

    def _fail(self, error: BaseException) -> None:
        self.close(CANCELLED)
        if isinstance(error, errors.Error) and not self.cancel_scope.is_confirmed():
            effect = "be running" if self.written is None else "write more"
            error.args = (f"{error} {UNCONFIRMED} {effect}.",)

    def notify(self, message: str) -> None:
        """Queues a warning, unless the statement has given it already. Any thread may call it."""
        if message not in self._notified:
            self._notified.add(message)
            self._notices.append(message)

    def part(self) -> "RunningStatement":
        """Returns a child that stops with this statement, but has its own timeout and errors."""
        part = RunningStatement(self.timeout, self._watcher, self.cancel_scope)
        forks.renew(part)
        self._parts = weakref.WeakSet() if self._parts is None else self._parts
        self._parts.add(part)
        return part

    def on_close(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def cancel(self) -> None:
        """Stops the statement. Any thread may call it."""
        if not self.cancel_scope.close(CANCELLED) and (call := self.direct_call):
            call.abandon(CANCELLED)

    def close(self, reason: str = CLOSED) -> None:
        # What a stuck thread may still be using is left to the garbage collector.
        if self.cancel_scope.close(reason):
            for part in list(self._parts or ()):
                part.close(reason)
            with contextlib.suppress(IndexError):
                while True:
                    self._cleanups.pop()()

    def abandon(self) -> None:
        """Closes on another thread, since the garbage collector may run under PyMongo's locks."""
        threading.Thread(target=self.close, name="mongosql", daemon=True).start()


@atexit.register
def close_all() -> None:
    """Ends all statements, since DuckDB's threads must not run Python code during exit."""
    for execution in list(_open):
        execution.close()
