"""Fetch batches on background threads while the caller decodes earlier ones."""

import contextlib
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import replace

from mongosql.scan import wire
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.prefetcher import Prefetcher

QUEUED_BATCHES = 2


def read(
    channel: wire.CollectionReader, requests: Sequence[wire.AggregateRequest], threads: int = 1
) -> Generator[memoryview]:
    """The batches of some requests, in no particular order between requests.

    A lone request's first batch is fetched by the caller, so a small result starts no thread.
    """
    cancel_scope = CancelScope(channel.cancel_scope)
    channel, waiting = replace(channel, cancel_scope=cancel_scope), deque(requests)
    ahead = Prefetcher[tuple[memoryview, bool]](cancel_scope, QUEUED_BATCHES)

    def next_request() -> wire.AggregateRequest | None:
        with contextlib.suppress(IndexError):
            return waiting.popleft()
        return None

    def fetch() -> Generator[tuple[memoryview, bool]]:
        while request := next_request():
            yield from channel.batches(request)

    try:
        if len(requests) == 1:
            source = fetch()
            array, more = next(source, (None, False))
            ahead.start(source) if more else source.close()
            if array is not None:
                yield array
        else:
            for _ in range(min(threads, len(requests))):
                ahead.start(fetch())
        yield from (array for array, _ in ahead)
    finally:
        cancel_scope.close()
