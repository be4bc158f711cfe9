"""The partial filter that leaves NULL keys out of a unique index.

SQL allows any number of NULL keys, and MongoDB only one.
"""

import contextlib
import math
from typing import Any

import bson
from bson import Binary, DatetimeMS, ObjectId

from mongosql.catalog.keys import TableIndex
from mongosql.errors import NotSupportedError
from mongosql.schema import INT64, BsonType, Kind, Type

# The least value of each kind, for partial filters. MongoDB can tell that an equality implies such
# a filter, and so uses the index.
_LEAST: dict[Kind, Any] = {
    **dict.fromkeys([Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL], -math.inf),
    Kind.BOOLEAN: False,
    Kind.TIMESTAMP: DatetimeMS(INT64[0]),
    Kind.BLOB: Binary(b""),
}


def leaves_out_only_nulls(index: TableIndex) -> bool:
    """Whether the index has the partial filter of `not_null`, and no other."""
    ours = []
    for key, part in zip(index.specification["key"], index.keys, strict=True):
        with contextlib.suppress(NotSupportedError):
            for has_or in (True, False):
                ours += (
                    [bson.encode(not_null(key, part.column.type, has_or))] if part.column else []
                )
    filter = index.specification.get("partialFilterExpression", {})
    return list(filter) == ["$and"] and all(bson.encode(test) in ours for test in filter["$and"])


def not_null(key: str, type: Type, has_or: bool) -> dict[str, Any]:
    if type.kind is Kind.TEXT and type.name != "UUID":
        if not has_or:  # The index is as unique, but MongoDB does not use it for an equality.
            return {key: {"$type": ["string", "objectId"]}}
        return {"$or": [{key: {"$gte": ""}}, {key: {"$gte": ObjectId(bytes(12))}}]}
    least = (
        Binary(b"")
        if BsonType.UUID in type.decoding.holds and type.kind is not Kind.JSON
        else _LEAST.get(type.kind)
    )
    if least is None:
        raise NotSupportedError(f"A unique index cannot be on a column of type {type.name}.")
    return {key: {"$gte": least}}
