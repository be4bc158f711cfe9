"""Chooses the documents that a schema is inferred from. The same data gives the same sample."""

import contextlib
from collections.abc import Iterator

import bson
from bson import Binary, DatetimeMS, Int64, ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from mongosql.scan.bson import elements
from mongosql.scan.cursors import wire
from mongosql.schema import INTEGERS, BsonType

MAX_BYTES = 16 * 2**20
READ_WHOLE_FACTOR = 5  # A collection of up to this many times `sample_size` is read whole.
RUNS = 10  # Runs of consecutive documents: one at each end of the `_id` range, and eight between.
FIRST_BATCH = 2  # documents, while their size is unknown
MAX_SKIP = 20_000

_ASCENDING = {"$sort": {"_id": 1}}


def sample(reader: wire.CollectionReader, size: int, stored: bool) -> list[bytes]:
    if not stored:  # Sorting or counting a view could run all of it.
        return _take(reader, [], size, MAX_BYTES)
    count, most = reader.estimated_count(), size * READ_WHOLE_FACTOR
    if count is None or count <= most:
        head = _take(reader, [_ASCENDING], most, MAX_BYTES)
        if count is None:  # Unless the read has met a limit, these are all the documents.
            count = len(head) if len(head) < most and sum(map(len, head)) < MAX_BYTES else most + 1
        if len(head) >= count:
            return head
    length, budget = -(-size // RUNS), MAX_BYTES // RUNS
    head = _take(reader, [_ASCENDING], length, budget)
    is_small = sum(map(len, head)) < budget // 4  # A whole run then fits its first batch.
    first = length + 1 if is_small else FIRST_BATCH
    tail = newest(reader, length, first)
    if not (head and tail):
        return head
    low, high = elements.find(head[-1], b"_id"), elements.find(tail[-1], b"_id")
    starts = list(_starts(low, high, count))
    middle = _together(reader, starts, length) if is_small else []
    if not middle:
        middle = [each for start in starts for each in _take(reader, start, length, budget, first)]
    return list(dict.fromkeys([*head, *middle, *reversed(tail)]))


def _together(
    reader: wire.CollectionReader, starts: list[list[wire.Stage]], length: int
) -> list[bytes]:
    """All runs in one command, if the server is far and can unite them."""
    if (
        not (reader.is_far and reader.capabilities.has("$unionWith"))
        or reader.prefix
        or reader.shared
    ):
        return []
    first, *others = ([*start, {"$limit": length}] for start in starts)
    unions = [{"$unionWith": {"coll": reader.collection.name, "pipeline": run}} for run in others]
    count = length * len(starts)
    with contextlib.suppress(OperationFailure):
        return _take(reader, [*first, *unions], count, MAX_BYTES, count + 1)
    return []


def newest(reader: wire.CollectionReader, count: int, first: int = FIRST_BATCH) -> list[bytes]:
    """The run of documents at the upper end of the `_id` range, from the last one down."""
    return _take(reader, [{"$sort": {"_id": -1}}], count, MAX_BYTES // RUNS, first)


def with_ids(reader: wire.CollectionReader, documents: list[bytes]) -> list[bytes]:
    """The documents that now have the `_id` values of the given ones."""
    found = filter(None, (elements.find(document, b"_id") for document in documents))
    ids = elements.as_document(e._replace(key=b"%d" % at) for at, e in enumerate(found))
    test = elements.as_document([elements.Element(b"$in", BsonType.ARRAY, ids)])
    return _take(
        reader,
        [{"$match": {"_id": RawBSONDocument(test)}}],
        len(documents),
        MAX_BYTES,
        len(documents) + 1,
    )


def _take(
    reader: wire.CollectionReader,
    stages: list[wire.Stage],
    limit: int,
    budget: int,
    first: int = FIRST_BATCH,
) -> list[bytes]:
    """Read up to `limit` documents, and stop at the document that uses up `budget` bytes."""
    taken: list[bytes] = []
    spent = 0

    def next_size() -> int:
        return max(2, (budget - spent) * len(taken) // spent + 1) if taken else first

    request = wire.AggregateRequest([*stages, {"$limit": limit}])
    with contextlib.closing(reader.documents(request, next_size)) as documents:
        for document in documents:
            taken.append(document)
            spent += len(document)
            if spent >= budget:
                break
    return taken


def _starts(
    low: elements.Element | None, high: elements.Element | None, count: int
) -> Iterator[list[wire.Stage]]:
    """Yield stages that start a run at evenly spaced points of the `_id` range.

    `$sample` would be simpler, but could give a different schema each time.
    """
    for step in range(1, RUNS - 1):
        point = _between(low, high, step / (RUNS - 1)) if low and high else None
        if point is None:
            yield [_ASCENDING, {"$skip": step * min(count // (RUNS - 1), MAX_SKIP)}]
        else:
            yield [{"$match": {"_id": {"$gte": point}}}, _ASCENDING]


def _between(low: elements.Element, high: elements.Element, share: float) -> object:
    def part_way(first: int, last: int) -> int:
        return first + int((last - first) * share)

    def bytes_between(first: bytes, last: bytes) -> bytes:
        return part_way(int.from_bytes(first), int.from_bytes(last)).to_bytes(len(first))

    tags = {low.tag, high.tag}
    if tags <= INTEGERS or tags == {BsonType.DATE}:
        point = part_way(elements.integer(low.value), elements.integer(high.value))
        return DatetimeMS(point) if BsonType.DATE in tags else Int64(point)
    if tags == {BsonType.OBJECT_ID}:
        return ObjectId(bytes_between(low.value, high.value))
    if tags == {BsonType.UUID}:
        return Binary(bytes_between(low.value[5:], high.value[5:]), bson.UUID_SUBTYPE)
    return None
