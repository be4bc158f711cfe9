"""Prefetching on background threads."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Generic, TypeVar

from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.contexts import drop_deadline

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """A bounded queue that background threads fill from generators and one consumer iterates."""

    def __init__(self, cancel_scope: CancelScope, capacity: int) -> None:
        self._cancel_scope = cancel_scope
        self._capacity = capacity
        self._changed = threading.Condition()
        self._queue: deque[T] = deque()
        self._running = 0
        self._error: BaseException | None = None
        cancel_scope.on_stop(self._wake)

    def start(self, source: Generator[T]) -> None:
        with self._changed:
            self._running += 1
        self._cancel_scope.spawn(lambda: self._fill_from(source))

    def _fill_from(self, source: Generator[T]) -> None:
        drop_deadline()
        try:
            with contextlib.closing(source):
                for item in source:
                    with self._changed:
                        self._wait(lambda: self._error or len(self._queue) < self._capacity)
                        if self._error:
                            return
                        self._queue.append(item)
                        self._changed.notify_all()
        except BaseException as error:
            self._error = self._error or error
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @property
    def has_items(self) -> bool:
        return bool(self._queue)

    def is_ready_within(self, seconds: float) -> bool:
        """Waits until iterating would not block, and returns False if that takes too long."""
        with self._changed:
            return bool(self._changed.wait_for(self._is_ready, seconds))

    def _is_ready(self) -> object:
        return self._cancel_scope.reason or self._error or self._queue or not self._running

    def __iter__(self) -> Iterator[T]:
        """Yield the items. If a thread failed, raise its error after the items already queued."""
        while True:
            with self._changed:
                self._wait(self._is_ready)
                if not self._queue:
                    if self._error:
                        raise self._error
                    return
                item = self._queue.popleft()
                self._changed.notify_all()
            yield item

    def _wait(self, until: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._cancel_scope.reason or until())
        self._cancel_scope.check()  # Raise if cancelled, or a partial result would look complete.

    def _wake(self) -> None:
        with self._changed:
            self._queue.clear()
            self._changed.notify_all()
