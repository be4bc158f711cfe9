"""Go on with a scan whose cursor is lost, so that no document is missed or comes twice."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import bson
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from pymongo.errors import PyMongoError
from xxhash import xxh3_128_digest

from mongosql.errors import ScanLost
from mongosql.scan import elements
from mongosql.scan.ledger import IdLedger
from mongosql.scan.reply import EMPTY
from mongosql.scan.retry import Backoff

Batches = Generator[tuple[memoryview, bool]]
Pipeline = Sequence[Mapping[str, Any]]
Size = Callable[[int], int]  # Of a cursor's batch, by its number.
Fetch = Callable[[Pipeline, Size], Batches]
Way = Callable[[Fetch, Pipeline, Size], Batches]

_LOST = (
    "The scan lost its cursor, and cannot go on without missing or repeating rows, since {};"
    " run the query again, perhaps with snapshot=True."
)
REPLACED = (
    "The scan cannot go on without missing or repeating rows, since {} was dropped or replaced"
    " while it was read; run the query again."
)
_EXACT = DEFAULT_RAW_BSON_OPTIONS.with_options(
    datetime_conversion=bson.DatetimeConversion.DATETIME_MS
)


def by_replay(fetch: Fetch, pipeline: Pipeline, size: Size) -> Batches:
    """Run it again. If it starts with the very same batches, all that came is one run's result."""
    sizes: list[int] = []
    digests: list[bytes] = []
    patience = Backoff()

    def same_size(number: int) -> int:
        if number == len(sizes):
            sizes.append(size(number))
        return sizes[number]

    while True:
        try:
            with contextlib.closing(fetch(pipeline, same_size)) as batches:
                for digest in digests:
                    if xxh3_128_digest(next(batches, (b"",))[0]) != digest:
                        raise ScanLost(_LOST.format("the documents or their order have changed"))
                for batch in batches:
                    digests.append(xxh3_128_digest(batch[0]))
                    patience.renew()
                    yield batch
            return
        except PyMongoError as error:
            patience.wait(error)


def by_ids(fetch: Fetch, pipeline: Pipeline, size: Size) -> Batches:
    """For stored documents in any order: run it again, and leave out those that have come."""
    patience = Backoff()
    with contextlib.closing(IdLedger()) as ledger:
        while True:
            try:
                batches = fetch(pipeline, size)
                with contextlib.closing(_unseen(batches, ledger) if ledger else batches) as new:
                    for array, more in new:
                        ledger.add(array)
                        patience.renew()
                        yield array, more
                return
            except PyMongoError as error:
                patience.wait(error)


def _unseen(batches: Batches, ledger: IdLedger) -> Batches:
    with contextlib.closing(batches), contextlib.closing(ledger.checklist()) as checklist:
        for array, more in batches:
            if documents := checklist.tick_off(array):
                yield memoryview(elements.as_array(documents)), more
        if not checklist.ticked:  # The collection may have been dropped.
            raise ScanLost(_LOST.format("none of the documents that it read is there now"))
        if checklist.overdrawn:
            raise ScanLost(_LOST.format("an _id that it read is not unique"))


def after_last_id(fetch: Fetch, pipeline: Pipeline, size: Size) -> Batches:
    """For stored documents in the order of `_id`. Nothing is read again."""
    latest: memoryview | None = None
    patience = Backoff()
    while True:
        try:
            batches = _after(fetch, pipeline, size, latest) if latest else fetch(pipeline, size)
            with contextlib.closing(batches):
                for latest, more in batches:
                    patience.renew()
                    yield latest, more
            return
        except PyMongoError as error:
            patience.wait(error)


def _after(fetch: Fetch, pipeline: Pipeline, size: Size, latest: memoryview) -> Batches:
    """The last document is asked for again.

    Without it the collection may have been dropped, and with two, shards share that `_id`.
    """
    last = _id(deque(elements.elements(bytes(latest)), 1)[0].value)
    onward = {"$match": {"$expr": {"$gte": ["$_id", {"$literal": last}]}}}
    with contextlib.closing(fetch([onward, *pipeline], size)) as batches:
        array, more = next(batches, (memoryview(EMPTY), False))
        head = list(itertools.islice(elements.elements(bytes(array)), 2))
        ids = [_id(document.value) for document in head]
        if not ids or bson.encode({"": ids[0]}) != bson.encode({"": last}) or last in ids[1:]:
            raise ScanLost(_LOST.format("the last document that it read is gone or not unique"))
        if len(head) > 1:
            rest = array[4 + 2 + len(head[0].key) + len(head[0].value) :]
            yield memoryview((len(rest) + 4).to_bytes(4, "little") + rest), more
        yield from batches


def _id(document: bytes) -> Any:
    return bson.decode(document, _EXACT)["_id"]
