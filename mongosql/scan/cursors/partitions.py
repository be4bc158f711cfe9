"""Splits a collection into key ranges that hold every document once, whatever the key's types."""

import contextlib
import itertools
from typing import Any

from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from mongosql.scan.cursors import wire
from mongosql.scan.cursors.reply import exact_value
from mongosql.schema import Among, Range

SAMPLES_PER_RANGE = 32

Bound = bytes | None  # The BSON of {"at": value}, which keeps the value's exact type.


def split_points(reader: wire.CollectionReader, key: str, count: int) -> list[bytes]:
    """Up to `count` - 1 sampled key values, in the server's order and about evenly spaced.

    There are none if the server cannot draw them, or could not read the ranges between them.
    """
    stages: list[wire.Stage] = [
        {"$sample": {"size": count * SAMPLES_PER_RANGE}},
        {"$group": {"_id": {"$ifNull": [f"${key}", None]}}},
        {"$sort": {"_id": 1}},
        {"$project": {"_id": 0, "at": "$_id"}},
    ]
    found: list[bytes] = []
    if reader.capabilities.has("$expr"):
        with contextlib.suppress(OperationFailure):
            found += list(reader.documents(wire.AggregateRequest(stages)))
    positions = dict.fromkeys(len(found) * number // count for number in range(1, count))
    return [found[position] for position in positions if position]


def between(key: str, low: Bound, high: Bound) -> dict[str, Any]:
    """A filter for `low <= key < high` across all BSON types.

    A plain `$gte` matches values of one type only, whereas `$expr` orders all types and still uses
    the index.
    """
    tests = [
        {operator: [f"${key}", {"$literal": exact_value(bound, "at", "replace")}]}
        for operator, bound in [("$gte", low), ("$lt", high)]
        if bound
    ]
    return {"$expr": {"$and": tests}} if tests else {}


def only(part: Range | Among) -> dict[str, Any]:
    """The filter that selects one part of a collection."""
    if isinstance(part, Among):
        return {"_id": RawBSONDocument(part.test)}
    return between("_id", part.low, part.high)


def ranges(key: str, points: list[bytes]) -> list[dict[str, Any]]:
    return [between(key, low, high) for low, high in itertools.pairwise([None, *points, None])]
