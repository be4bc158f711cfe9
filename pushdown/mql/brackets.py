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

from mongosql.errors import NotSupportedError
from mongosql.pushdown.statistics import Document
from mongosql.schema import INT64, Kind, Type

# The least date would keep PyMongo from listing the indexes, unless it is told to allow it.
_EARLY = datetime(2, 1, 1)
# NaN is a decimal, since in Python an index with the double would not equal its own copy.
RANGES: dict[str, list[Document]] = {
    "number": [{"$gte": -math.inf}, {"$eq": Decimal128("NaN")}],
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
# For a server without `$or` in partial filters, one test for the values of a column's own type.
_BY_KIND: dict[Kind, Document] = {
    **dict.fromkeys([Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL], RANGES["number"][0]),
    Kind.BOOLEAN: RANGES["bool"][0],
    Kind.BLOB: RANGES["binData"][0],
    Kind.TIMESTAMP: {"$gte": DatetimeMS(INT64[0])},
    Kind.TEXT: {"$type": ["string", "objectId"]},  # MongoDB does not use it for a query.
}
_KNOWN = {bson.encode(test) for tests in (*RANGES.values(), _BY_KIND.values()) for test in tests}


def not_null(key: str, type: Type, has_or: bool) -> Document:
    if type.kind not in _BY_KIND:
        raise NotSupportedError(f"A unique index cannot be on a column of type {type.name}.")
    if has_or:
        return {"$or": [{key: test} for tests in RANGES.values() for test in tests]}
    kind = Kind.INTEGER if type.decoding.epoch else Kind.BLOB if type.name == "UUID" else type.kind
    return {key: _BY_KIND[kind]}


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
