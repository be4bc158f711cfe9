"""The thread on which an asynchronous connection does all that can block, one call at a time."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mongosql import errors, forks
from mongosql.engine.interface import CANCELLED, Interruption, current_interruption

T = TypeVar("T")

CANCEL_TIMEOUT = 5.0  # seconds for which a cancelled task waits until its call has ended


class Call(Interruption, Generic[T]):
    """Work for the thread, which runs with the context variables of the task that asked for it."""

    def __init__(self, work: Callable[[], T], owner: object = None, stoppable: bool = True) -> None:
        """A call that is not `stoppable` runs to its end, whatever becomes of its task."""
        super().__init__()
        self.owner = owner
        self.notices: list[str] = []  # Warnings that the task has yet to raise.
        self.on_end: Callable[[], object] = lambda: None
        self.has_started = False
        self.has_ended = False
        self.error: BaseException | None = None
        self._value: T
        self._work = work
        self._stoppable = stoppable
        self._context = contextvars.copy_context()
        self._lock = threading.Lock()
        self._stopper: threading.Thread | None = None

    def perform(self) -> None:
        with self._lock:
            self.has_started = not self.is_requested
        try:
            if not self.has_started:
                raise errors.OperationalError(CANCELLED)
            self._context.run(current_interruption.set, self)
            self._value = self._context.run(self._work)
        except BaseException as error:
            self.error = error
        # The threads of a scan keep this call alive, and it must not keep their cursor alive.
        del self._context, self._work
        self.owner = None
        with self._lock:
            self.has_ended = True
        if self._stopper:
            self._stopper.join()  # It must not kill the operations of the next call.

    def stop(self) -> None:
        """Skips the call, or cancels its statements. It does not wait, and suits any thread."""
        with self._lock:
            if self.is_requested or self.has_ended or not self._stoppable:
                return
            self.is_requested = True
            if self.has_started:
                self._stopper = _start_thread(self.stop_statements)

    @property
    def is_skipped(self) -> bool:
        return self.is_requested and not self.has_started

    def result(self) -> T:
        for notice in self.notices:
            errors.warn(notice)
        if self.error:
            raise vars(self).pop("error")
        value: T = vars(self).pop("_value")
        return value


def warn_in_task(message: str) -> None:
    """Leaves a warning to the task that awaits this call, so that it points at that task's code."""
    call = current_interruption.get()
    if isinstance(call, Call):
        call.notices.append(message)
    else:
        errors.warn(message)


class Worker:
    """Runs calls in the order of their arrival. It belongs to no particular event loop."""

    def __init__(self) -> None:
        self.is_closed = False
        self.after_fork()
        forks.renew(self)

    def after_fork(self) -> None:
        self._queue: queue.SimpleQueue[Call[Any] | None] = queue.SimpleQueue()
        self._unfinished: list[Call[Any]] = []
        self._thread: threading.Thread | None = None
        weakref.finalize(self, self._queue.put, None).atexit = False

    @property
    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def is_busy_with(self, owner: object) -> bool:
        return any(call.owner is owner for call in self._unfinished.copy())

    def submit(self, call: Call[Any]) -> None:
        """Queues a call, without waiting for it."""
        if self.is_closed:
            raise errors.InterfaceError("The connection is closed.")
        if self._thread is None:
            self._thread = _start_thread(functools.partial(_serve, self._queue, self._unfinished))
        self._unfinished.append(call)
        self._queue.put(call)

    async def run(
        self,
        call: Call[T],
        undo: Callable[[], object] | None = None,
        cancel_timeout: float = CANCEL_TIMEOUT,
    ) -> T:
        """Awaits a call. If the task is cancelled, the call is stopped and followed by `undo`."""
        ended = _ending_of(call)
        undoing = functools.partial(Call, undo, call.owner, stoppable=False) if undo else None
        self.submit(call)
        return await self._wait(call, ended, undoing, cancel_timeout)

    async def run_last(self, call: Call[T]) -> T:
        """Awaits a call after which the thread ends."""
        ended = _ending_of(call)
        self.close_after(call)
        try:
            return await self._wait(call, ended, None, CANCEL_TIMEOUT)
        finally:
            if self._thread and ended.is_set():
                self._thread.join()  # It has nothing left to do but return.

    def close_after(self, call: Call[Any]) -> None:
        self.submit(call)
        self.is_closed = True
        self._queue.put(None)

    def stop_calls(self, owner: object = None) -> None:
        """Stops the calls of one owner, or else all. The latest go first, so that none starts."""
        for call in self._unfinished[::-1]:
            if owner is None or call.owner is owner:
                call.stop()

    async def _wait(
        self,
        call: Call[T],
        ended: asyncio.Event,
        undoing: Callable[[], Call[object]] | None,
        cancel_timeout: float,
    ) -> T:
        try:
            await ended.wait()
        except asyncio.CancelledError as cancelled:
            call.stop()
            if call.is_skipped:
                raise
            if undoing and not self.is_closed:
                self.submit(undoing())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(cancel_timeout):
                    await ended.wait()
            if isinstance(call.error, errors.Error):
                cancelled.add_note(str(call.error))  # It says what became of the writes.
            raise
        return call.result()


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="mongosql", daemon=True)
    thread.start()
    return thread


def _ending_of(call: Call[Any]) -> asyncio.Event:
    ended = asyncio.Event()
    call.on_end = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, ended.set)
    return ended


def _serve(calls: queue.SimpleQueue[Call[Any] | None], unfinished: list[Call[Any]]) -> None:
    """It refers to no connection while it waits, so that one which is dropped can be freed."""
    while call := calls.get():
        call.perform()
        unfinished.remove(call)
        with contextlib.suppress(RuntimeError):  # The task's event loop has been closed.
            call.on_end()
        del call
