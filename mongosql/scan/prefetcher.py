"""Items that background threads fetch into a bounded queue."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Generic, TypeVar

from mongosql.scan.cancel_scope import CancelScope

T = TypeVar("T")


class Prefetcher(Generic[T]):
    def __init__(self, cancel_scope: CancelScope, most: int) -> None:
        self._cancel_scope = cancel_scope
        self._most = most
        self._changed = threading.Condition()
        self._queue: deque[T] = deque()
        self._running = 0
        self._error: BaseException | None = None
        cancel_scope.on_stop(self._wake)

    def start(self, source: Generator[T]) -> None:
        with self._changed:
            self._running += 1
        self._cancel_scope.spawn(lambda: self._pump(source))

    def _pump(self, source: Generator[T]) -> None:
        try:
            with contextlib.closing(source):
                for item in source:
                    with self._changed:
                        self._wait(lambda: self._error or len(self._queue) < self._most)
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
    def ready(self) -> bool:
        return bool(self._queue)

    def __iter__(self) -> Iterator[T]:
        """What was fetched before an error comes before it."""
        while True:
            with self._changed:
                self._wait(lambda: self._error or self._queue or not self._running)
                if not self._queue:
                    if self._error:
                        raise self._error
                    return
                item = self._queue.popleft()
                self._changed.notify_all()
            yield item

    def _wait(self, until: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._cancel_scope.reason or until())
        self._cancel_scope.check()  # Never a quiet end: a part would be taken for the whole.

    def _wake(self) -> None:
        with self._changed:
            self._queue.clear()
            self._changed.notify_all()
