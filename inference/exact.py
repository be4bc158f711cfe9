"""Exact inference: asks the server for the documents that a shape does not yet describe."""

import re
from typing import Any

from pymongo.errors import OperationFailure

from mongosql.capabilities import TABLE_SCANS, Capabilities
from mongosql.inference.columns import row_type
from mongosql.inference.shape import LearningMode, Shape
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import RowLayout
from mongosql.scan.client.refusals import is_refusal, is_unindexed
from mongosql.scan.cursors import wire
from mongosql.schema import (
    ANYTHING,
    BINARIES,
    NUMBERS,
    BsonType,
    Kind,
    Type,
    aliases,
    dotted,
    is_utf8,
    struct,
)

MISMATCHES_PER_QUERY = 500
MAX_RULE_FIELDS = 500  # fields; the server's time for $jsonSchema grows with their square


def learn_everything(
    reader: wire.CollectionReader, shape: Shape, mode: LearningMode
) -> list[bytes]:
    """Widen the shape until every value either fits it or is a stray (see `Shape`).

    Return example documents that hold strays.
    """
    strays: list[bytes] = []
    while _can_describe(reader.capabilities, before := row_type(shape)):
        rule = {"$nor": [{"$jsonSchema": _json_schema(before, shape, top=True)}]}
        request = wire.AggregateRequest([{"$match": rule}, {"$limit": MISMATCHES_PER_QUERY}])
        try:
            strays += (found := shape.learn(reader.documents(request), mode))
        except OperationFailure as failure:
            if not (is_refusal(failure) or is_unindexed(failure)):
                raise
            break
        if row_type(shape) == before and not found:
            return strays + _learn_values(reader, shape, mode)
    return strays + shape.learn(reader.documents(wire.AggregateRequest([])), mode)


def _can_describe(server: Capabilities, row: Type) -> bool:
    """Whether the server can test its documents against a `$jsonSchema` of the row type."""
    if server.is_encrypted or not server.has(TABLE_SCANS):
        return False
    keys = (key for type in row.walk() for field in type.fields for key in field.path)
    return all(map(is_utf8, keys)) and all(len(t.fields) <= MAX_RULE_FIELDS for t in row.walk())


def _json_schema(type: Type, shape: Shape, top: bool = False) -> dict[str, Any]:
    if type.kind is Kind.JSON:
        # An always-empty document is JSON only until it has a member.
        empty = shape.tags == {BsonType.OBJECT}
        names = aliases({BsonType.OBJECT, BsonType.NULL, *shape.strays})
        return {"bsonType": names, "maxProperties": 0} if empty else {}
    # What a validator forbids stays a mismatch, so there is no use in fetching it.
    tolerated = type.decoding.holds | shape.strays | (frozenset(BsonType) - shape.allowed)
    rule: dict[str, Any] = {} if top else {"bsonType": aliases(tolerated)}
    if type.kind is Kind.DOUBLE and BsonType.LONG not in shape.strays:
        small = {"minimum": type.bounds[0], "maximum": type.bounds[1]}
        rule["anyOf"] = [small, {"not": {"bsonType": "long"}}]
    elif type.kind is Kind.STRUCT:
        for field in type.fields:
            [key] = field.path
            inner = _json_schema(field.type, shape.members.get(key) or Shape())
            if dotted(field.path):
                rule.setdefault("properties", {})[key] = inner
            else:
                rule.setdefault("patternProperties", {})[rf"\A{re.escape(key)}\z"] = inner
        rule["additionalProperties"] = shape.closed
    elif type.element and type.kind is Kind.LIST:
        rule["items"] = _json_schema(type.element, shape.items or Shape())
    elif type.element:
        rule["additionalProperties"] = _json_schema(type.element, shape.values or Shape())
    return rule


def _learn_values(reader: wire.CollectionReader, shape: Shape, mode: LearningMode) -> list[bytes]:
    """Scan the columns whose values `$jsonSchema` cannot test.

    Those are a decimal's digits, a binary's subtype and a date's range.
    """
    by_value = {BsonType.DECIMAL, BsonType.UUID, BsonType.DATE}
    doubtful = [
        field
        for field in row_type(shape).fields
        if any(t.decoding.holds & by_value and t.kind is not Kind.JSON for t in field.type.walk())
    ]
    if not doubtful:
        return []
    paths = [field.path for field in doubtful]
    wanted = {"_id": 1} | {path[0]: 1 for path in paths}
    stages = [{"$project": wanted}] if all(map(dotted, paths)) else []
    # Strays of these types are already known.
    others = ANYTHING - NUMBERS - BINARIES - {BsonType.FAR_DATE}
    strays = []
    for array, _ in reader.batches(wire.AggregateRequest(stages)):
        known = None
        while (row := struct(f for f in row_type(shape).fields if f.path in paths)) != known:
            known = row
            layout = RowLayout(row.changed(lambda _, type: type.with_decoding(nulls=others)))
            for decoded in decoder(layout)(array):
                strays += shape.learn(decoded.culprits, mode)
    return strays
