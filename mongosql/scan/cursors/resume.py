"""Ways to resume a scan whose cursor is lost, without missing or repeating a document."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import bson
from xxhash import xxh3_128_digest

from mongosql.errors import ScanLost
from mongosql.scan.bson import elements
from mongosql.scan.client.retry import resumed
from mongosql.scan.cursors.ledger import IdChecklist, IdLedger
from mongosql.scan.cursors.reply import EMPTY, exact_value, last_id

Batches = Generator[tuple[memoryview, bool]]
Pipeline = Sequence[Mapping[str, Any]]
BatchSize = Callable[[int], int]  # Gives the size of a cursor's nth batch.
Fetch = Callable[[Pipeline, BatchSize], Batches]
ResumeStrategy = Callable[[Fetch, Pipeline, BatchSize], Batches]

_LOST = (
    "The scan lost its cursor, and cannot go on without missing or repeating rows, since {};"
    " run the query again, perhaps with snapshot=True."
)
REPLACED = (
    "The scan cannot go on without missing or repeating rows, since {} was dropped or replaced"
    " while it was read; run the query again."
)


def by_replay(fetch: Fetch, pipeline: Pipeline, size: BatchSize) -> Batches:
    """Resume any pipeline by running it again and skipping the batches already returned.

    The new run must start with exactly those batches, so that the whole is the result of one run.
    """
    sizes: list[int] = []
    digests: list[bytes] = []

    def same_size(number: int) -> int:
        if number == len(sizes):
            sizes.append(size(number))
        return sizes[number]

    def attempt() -> Batches:
        with contextlib.closing(fetch(pipeline, same_size)) as batches:
            for digest in digests:
                if xxh3_128_digest(next(batches, (b"",))[0]) != digest:
                    raise ScanLost(_LOST.format("the documents or their order have changed"))
            for batch in batches:
                digests.append(xxh3_128_digest(batch[0]))
                yield batch

    return resumed(attempt)


def by_ids(fetch: Fetch, pipeline: Pipeline, size: BatchSize) -> Batches:
    """Resume an unordered scan of stored documents by skipping each `_id` already returned."""
    with contextlib.closing(IdLedger()) as ledger:

        def attempt() -> Batches:
            batches = fetch(pipeline, size)
            with contextlib.closing(_unseen(batches, ledger) if ledger else batches) as new:
                for array, more in new:
                    ledger.add(array)
                    yield array, more

        yield from resumed(attempt)


def _unseen(batches: Batches, ledger: IdLedger) -> Batches:
    with contextlib.closing(batches), contextlib.closing(IdChecklist(ledger.texts())) as checklist:
        for array, more in batches:
            if documents := checklist.tick_off(array):
                yield memoryview(elements.as_array(documents)), more
        if not checklist.ticked:  # The collection may have been dropped.
            raise ScanLost(_LOST.format("none of the documents that it read is there now"))
        if checklist.has_excess_ids:
            raise ScanLost(_LOST.format("an _id that it read is not unique"))


def after_last_id(fetch: Fetch, pipeline: Pipeline, size: BatchSize) -> Batches:
    """Resume a scan in `_id` order from the last document returned, without rereading the rest."""
    latest: memoryview | None = None

    def attempt() -> Batches:
        nonlocal latest
        batches = _after(fetch, pipeline, size, latest) if latest else fetch(pipeline, size)
        with contextlib.closing(batches):
            for latest, more in batches:
                yield latest, more

    return resumed(attempt)


def _after(fetch: Fetch, pipeline: Pipeline, size: BatchSize, latest: memoryview) -> Batches:
    """The documents that follow the batch `latest`.

    The query also asks for that batch's last document, as a check. If it is missing, the collection
    may have been dropped; if it comes twice, several shards share its `_id`.
    """
    last = last_id(latest)
    onward = {"$match": {"$expr": {"$gte": ["$_id", {"$literal": last}]}}}
    with contextlib.closing(fetch([onward, *pipeline], size)) as batches:
        array, more = next(batches, (memoryview(EMPTY), False))
        documents = [element.value for element in elements.elements(bytes(array))]
        ids = [exact_value(document, "_id") for document in documents[:2]]
        if not ids or bson.encode({"": ids[0]}) != bson.encode({"": last}) or last in ids[1:]:
            raise ScanLost(_LOST.format("the last document that it read is gone or not unique"))
        if documents[1:]:
            yield memoryview(elements.as_array(documents[1:])), more
        yield from batches
