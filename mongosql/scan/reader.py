"""Fetch batches on background threads while the caller decodes earlier ones."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

from mongosql.scan import wire
from mongosql.scan.control import Control

QUEUED_BATCHES = 2


def read(
    channel: wire.Channel, requests: Sequence[wire.Request], threads: int = 1
) -> Generator[memoryview]:
    """The batches of some requests, in no particular order between requests.

    A lone request's first batch is fetched by the caller, so a small result starts no thread.
    """
    control = Control(channel.control)
    reader = _Reader(replace(channel, control=control), requests)
    try:
        if len(requests) == 1:
            source = reader.fetch()
            array, more = next(source, (None, False))
            reader.start(source) if more else source.close()
            if array is not None:
                yield array
        else:
            for _ in range(min(threads, len(requests))):
                reader.start(reader.fetch())
        yield from reader
    finally:
        control.close()


class _Reader:
    def __init__(self, channel: wire.Channel, requests: Sequence[wire.Request]) -> None:
        self._channel = channel
        self._control = channel.control
        self._waiting = deque(requests)
        self._changed = threading.Condition()
        self._queue: deque[memoryview] = deque()
        self._running = 0
        self._error: BaseException | None = None
        self._control.on_stop(self._wake)

    def fetch(self) -> Generator[tuple[memoryview, bool]]:
        while request := self._next_request():
            yield from self._channel.batches(request)

    def _next_request(self) -> wire.Request | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting else None

    def start(self, source: Generator[tuple[memoryview, bool]]) -> None:
        with self._changed:
            self._running += 1
        self._control.spawn(lambda: self._pump(source))

    def _pump(self, source: Generator[tuple[memoryview, bool]]) -> None:
        try:
            with contextlib.closing(source):
                for array, _ in source:
                    with self._changed:
                        self._wait(lambda: len(self._queue) < QUEUED_BATCHES)
                        self._queue.append(array)
                        self._changed.notify_all()
        except BaseException as error:
            self._error = self._error or error
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def __iter__(self) -> Iterator[memoryview]:
        while True:
            with self._changed:
                self._wait(lambda: self._error or self._queue or not self._running)
                if self._error:
                    raise self._error
                if not self._queue:
                    return
                array = self._queue.popleft()
                self._changed.notify_all()
            yield array

    def _wait(self, until: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._control.reason or until())
        self._control.check()  # Never a quiet end: a part would be taken for the whole.

    def _wake(self) -> None:
        with self._changed:
            self._queue.clear()
            self._changed.notify_all()
