"""Exact inference: finds the documents that a shape does not yet describe."""

import itertools
import re
from collections.abc import Sequence, Set
from typing import Any

from pymongo.errors import OperationFailure

from mongosql.capabilities import TABLE_SCANS, Capabilities
from mongosql.inference.columns import row_type
from mongosql.inference.shape import MAX_DEPTH, MAX_FIELDS, MAX_MEMBERS, Shape
from mongosql.kinds import by_kind
from mongosql.scan.bson import compiled
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import layout_of
from mongosql.scan.client.refusals import is_refusal, is_unindexed
from mongosql.scan.cursors import wire
from mongosql.schema import (
    EXACT_IN_DOUBLE,
    BsonType,
    aliases,
    dotted,
    is_utf8,
    struct,
)
from mongosql.sql.text import fold

MISMATCHES_PER_QUERY = 500
MAX_RULE_FIELDS = 500  # fields; the server's time for $jsonSchema grows with their square
# Where a field has all the types of one of these sets, its values may still widen its SQL type.
_HIDDEN_FROM_TYPES = [{BsonType.DECIMAL}, {BsonType.LONG, BsonType.DOUBLE}]
_HIDDEN_FROM_RULES = [{BsonType.DECIMAL}, {BsonType.UUID}, {BsonType.DATE}]


def learn_everything(reader: wire.CollectionReader, shape: Shape) -> None:
    """Widen the shape until it describes every value.

    Reading all documents is quicker than the server's `$jsonSchema`, unless the server is far.
    """
    reader = reader.with_small_replies()
    prefers_server = reader.is_far or not compiled.AVAILABLE
    while prefers_server and _can_describe(reader.capabilities, shape):
        rule = _json_schema(shape, 0)
        stages: list[wire.Stage] = [{"$match": {"$nor": [{"$jsonSchema": rule}]}}]
        try:
            request = wire.AggregateRequest([*stages, {"$limit": MISMATCHES_PER_QUERY}])
            shape.learn(reader.documents(request))
        except OperationFailure as failure:
            if not (is_refusal(failure) or is_unindexed(failure)):
                raise
            break
        if _json_schema(shape, 0) == rule:
            _learn_values(reader, shape, _HIDDEN_FROM_RULES)
            return
    _learn_types(reader, shape)
    _learn_values(reader, shape, _HIDDEN_FROM_TYPES)


def _learn_types(reader: wire.CollectionReader, shape: Shape) -> None:
    """Learns from the first document with each type at each path."""
    root = compiled.Tally()
    paths = itertools.count()
    examples = list[bytes]()

    def child(node: compiled.Tally, key: bytes) -> compiled.Tally:
        if node is root or (len(node.members) <= MAX_MEMBERS and next(paths) <= MAX_FIELDS):
            return node.members.setdefault(key, compiled.Tally())
        node.values = node.values or compiled.Tally()
        return node.values

    for array, _ in reader.batches(wire.AggregateRequest([])):
        root.count(array, child, examples.append)
        shape.learn(dict.fromkeys(examples))
        examples.clear()


def other_types(server: Capabilities, shape: Shape, names: Set[str]) -> dict[str, Any] | None:
    """A filter for a new type in the fields with these case-folded names, also inside arrays."""
    if not _can_describe(server, shape):
        return None
    return {"$nor": [{"$jsonSchema": _json_schema(shape, 0, names)}]}


def _can_describe(server: Capabilities, shape: Shape) -> bool:
    """Whether the server can test its documents against a `$jsonSchema` of the shape."""
    if server.is_encrypted or not server.has(TABLE_SCANS):
        return False
    keys = [inner.members for inner in shape.walk()]
    return all(len(each) <= MAX_RULE_FIELDS and all(map(is_utf8, each)) for each in keys)


def _json_schema(shape: Shape, depth: int, names: Set[str] | None = None) -> dict[str, Any]:
    """With `names`, it allows anything in the members that have other names."""
    # What a validator forbids stays a mismatch, so there is no use in fetching it.
    tolerated = shape.tags | (frozenset(BsonType) - shape.allowed)
    rule: dict[str, Any] = {"bsonType": aliases(tolerated)} if depth else {}
    if BsonType.DOUBLE in shape.tags and not shape.large:
        small = {"minimum": -EXACT_IN_DOUBLE, "maximum": EXACT_IN_DOUBLE}
        rule["anyOf"] = [small, {"not": {"bsonType": "long"}}]
    if depth >= MAX_DEPTH:
        return rule
    for key, member in shape.members.items():
        if names is not None and fold(key) not in names:
            continue
        inner = _json_schema(member, depth + 1, names)
        if dotted((key,)):
            rule.setdefault("properties", {})[key] = inner
        else:
            rule.setdefault("patternProperties", {})[rf"\A{re.escape(key)}\z"] = inner
    if shape.values:
        rule["additionalProperties"] = _json_schema(shape.values, depth + 1, names)
    elif names is None and (BsonType.OBJECT in shape.tags or not depth):
        rule["additionalProperties"] = shape.closed
    if BsonType.ARRAY in shape.tags:
        rule["items"] = _json_schema(shape.items or Shape(), depth + 1, names)
    return rule


def _learn_values(
    reader: wire.CollectionReader, shape: Shape, hidden: Sequence[Set[BsonType]]
) -> None:
    """Scan for a decimal's digits, a long's size, a binary's subtype or a date's range."""
    paths = [
        (key,)
        for key, member in shape.members.items()
        if any(inner.tags >= tags for inner in member.walk() for tags in hidden)
    ]
    if not paths:
        return
    wanted = {"_id": 1} | {key: 1 for (key,) in paths}
    stages = [{"$project": wanted}] if all(map(dotted, paths)) else []
    for array, _ in reader.batches(wire.AggregateRequest(stages)):
        known = None
        while (row := struct(f for f in row_type(shape).fields if f.path in paths)) != known:
            known = row
            for decoded in decoder(layout_of(by_kind(row, lambda *_: 0)))(array):
                shape.learn(decoded.culprits)
