"""Fetch batches on background threads while the caller decodes earlier ones."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.scan.cursors.prefetcher import Prefetcher

QUEUED_BATCHES = 2


def read(
    reader: wire.CollectionReader, requests: Sequence[wire.AggregateRequest], threads: int = 1
) -> Generator[memoryview]:
    """Yield the batches of the requests, in no particular order between requests.

    With a single request the calling thread fetches the first batch, so a small result starts no
    thread.
    """
    cancel_scope = CancelScope(reader.cancel_scope)
    reader = replace(reader, cancel_scope=cancel_scope)
    waiting = iter(requests)
    prefetcher = Prefetcher[tuple[memoryview, bool]](cancel_scope, QUEUED_BATCHES)

    def fetch() -> Generator[tuple[memoryview, bool]]:
        while request := next(waiting, None):  # The threads share the iterator.
            yield from reader.batches(request)

    try:
        if len(requests) == 1:
            batches = fetch()
            array, more = next(batches, (None, False))
            prefetcher.start(batches) if more else batches.close()
            if array is not None:
                yield array
        else:
            for _ in range(min(threads, len(requests))):
                prefetcher.start(fetch())
        yield from (array for array, _ in prefetcher)
    finally:
        cancel_scope.close()
