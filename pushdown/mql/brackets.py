"""The ranges that hold all values of each type, as a partial index can be defined by them.

SQL allows any number of NULL keys in a unique index and MongoDB only one, so ours is partial.
MongoDB uses it for a filter only if each branch lies within one of these ranges.
"""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import bson
from bson import Binary, DatetimeMS, Decimal128, ObjectId, Timestamp

from mongosql.pushdown.statistics import Document
from mongosql.schema import INT64

# The least date would keep PyMongo from listing the indexes, unless it is told to allow it.
_EARLY = datetime(2, 1, 1)
RANGES: dict[str, list[Document]] = {
    "number": [{"$gte": -math.inf}, {"$eq": math.nan}],
    "string": [{"$gte": ""}],
    "objectId": [{"$gte": ObjectId(bytes(12))}],
    "bool": [{"$gte": False}],
    "date": [{"$gte": _EARLY}, {"$lt": _EARLY}],
    "binData": [{"$gte": Binary(b"")}],
    "timestamp": [{"$gte": Timestamp(0, 0)}],
    "object": [{"$gte": {}}],
}
_BY_CLASS: dict[type, str] = {str: "string", ObjectId: "objectId", bool: "bool", Binary: "binData"}
_BY_CLASS |= {DatetimeMS: "date", int: "number", float: "number", Decimal128: "number"}
# Those of indexes that were made for a single type.
_NARROW: list[Document] = [{"$gte": DatetimeMS(INT64[0])}, {"$type": ["string", "objectId"]}]
_ANY_VALUE = {"$type": list(RANGES)}
_KNOWN = {
    bson.encode(test) for tests in (*RANGES.values(), _NARROW, [_ANY_VALUE]) for test in tests
}


def not_null(key: str, has_or: bool) -> Document:
    """Without `$or` the index is as unique, but MongoDB does not use it for a query."""
    if not has_or:
        return {key: _ANY_VALUE}
    return {"$or": [{key: test} for tests in RANGES.values() for test in tests]}


def keys_not_null(filter: Mapping[str, Any]) -> frozenset[str]:
    """The keys of a partial filter that CREATE UNIQUE INDEX has made. Any other has none."""
    if list(filter) != ["$and"]:
        return frozenset()
    tests = [
        item for part in filter["$and"] for one in part.get("$or", [part]) for item in one.items()
    ]
    is_ours = all(isinstance(test, Mapping) and bson.encode(test) in _KNOWN for _, test in tests)
    return frozenset(key for key, _ in tests if is_ours)


def within_ranges(test: Document) -> list[Document]:
    """Tests that together pass the same values, and of which each lies within one range."""
    if test.keys() == {"$type"} and set(test["$type"]) <= RANGES.keys():
        return [part for name in test["$type"] for part in RANGES[name]]
    if "$in" in test:
        groups: dict[str, list[Any]] = {}
        for value in test["$in"]:
            groups.setdefault(_BY_CLASS.get(type(value), ""), []).append(value)
        # Without a bound, MongoDB would join the lists again.
        bounds = {
            name: RANGES[name][0] if name not in ("", "number", "date") else {} for name in groups
        }
        return [bounds[name] | test | {"$in": values} for name, values in groups.items()]
    if test.keys() <= {"$lt", "$lte"} and (name := _BY_CLASS.get(type(next(iter(test.values()))))):
        return [RANGES[name][0] | test] if name != "date" else [test]
    return [test]
