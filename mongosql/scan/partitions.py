"""Ranges of a key that together hold every document once, whatever the key's BSON types."""

import itertools
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument

from mongosql.scan import wire
from mongosql.schema import Among, Range

SAMPLES_A_RANGE = 32

Bound = bytes | None  # The BSON of {"at": value}, which keeps the value's exact type.


def split_points(
    channel: wire.CollectionReader, key: str, count: int, within: wire.Stage | None = None
) -> list[bytes]:
    """Up to `count` - 1 values in the server's order, about equally far apart."""
    stages: list[wire.Stage] = [
        *([{"$match": within}] if within else []),
        {"$sample": {"size": count * SAMPLES_A_RANGE}},
        {"$group": {"_id": {"$ifNull": [f"${key}", None]}}},
        {"$sort": {"_id": 1}},
        {"$project": {"_id": 0, "at": "$_id"}},
    ]
    found = list(channel.documents(wire.AggregateRequest(stages)))
    places = dict.fromkeys(len(found) * number // count for number in range(1, count))
    return [found[place] for place in places if place]


def between(key: str, low: Bound, high: Bound) -> dict[str, Any]:
    """A plain `$gte` matches values of one type only. `$expr` orders all, and uses the index."""
    tests = [
        {operator: [f"${key}", {"$literal": _value(bound)}]}
        for operator, bound in [("$gte", low), ("$lt", high)]
        if bound
    ]
    return {"$expr": {"$and": tests}} if tests else {}


def only(part: Range | Among) -> dict[str, Any]:
    if isinstance(part, Among):
        return {"_id": RawBSONDocument(part.test)}
    return between("_id", part.low, part.high)


def ranges(key: str, points: list[bytes]) -> list[dict[str, Any]]:
    return [between(key, low, high) for low, high in itertools.pairwise([None, *points, None])]


_EXACT = wire.VALUES.with_options(document_class=RawBSONDocument)


def _value(bound: bytes) -> Any:
    return bson.decode(bound, _EXACT)["at"]
