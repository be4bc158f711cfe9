"""Ask the server for the documents that a shape does not yet describe."""

import re
from typing import Any

from mongosql.inference.columns import row_type
from mongosql.inference.shape import Shape
from mongosql.scan import wire
from mongosql.scan.decoder import decoder
from mongosql.scan.layout import Layout
from mongosql.schema import Kind, Tag, Type, aliases, dotted, struct

STRANGERS_AT_ONCE = 500
WIDE = 500  # fields; the server's time for $jsonSchema grows with their square


def learn_everything(channel: wire.Channel, shape: Shape) -> None:
    """Widen the shape until every document fits it."""
    while True:
        before = row_type(shape)
        if any(len(type.fields) > WIDE for type in before.walk()):
            shape.learn(channel.documents(wire.Request([])))
            return
        rule = {"$nor": [{"$jsonSchema": _rule(before, shape, top=True)}]}
        request = wire.Request([{"$match": rule}, {"$limit": STRANGERS_AT_ONCE}])
        shape.learn(channel.documents(request))
        if row_type(shape) == before:
            break
    _learn_values(channel, shape)


def _rule(type: Type, shape: Shape, top: bool = False) -> dict[str, Any]:
    if type.kind is Kind.JSON:
        # An always-empty document is JSON only until it has a member.
        empty = shape.tags == {Tag.OBJECT}
        return {"bsonType": ["object", "null"], "maxProperties": 0} if empty else {}
    # What a validator forbids stays a misfit, so there is no use in fetching it.
    tolerated = type.holds | (frozenset(Tag) - shape.allowed)
    rule: dict[str, Any] = {} if top else {"bsonType": aliases(tolerated)}
    if type.kind is Kind.STRUCT:
        for field in type.fields:
            [key] = field.path
            inner = _rule(field.type, shape.members.get(key) or Shape())
            if dotted(field.path):
                rule.setdefault("properties", {})[key] = inner
            else:
                rule.setdefault("patternProperties", {})[rf"\A{re.escape(key)}\z"] = inner
        rule["additionalProperties"] = shape.closed
    elif type.element and type.kind is Kind.LIST:
        rule["items"] = _rule(type.element, shape.items or Shape())
    elif type.element:
        rule["additionalProperties"] = _rule(type.element, shape.values or Shape())
    return rule


def _learn_values(channel: wire.Channel, shape: Shape) -> None:
    """`$jsonSchema` cannot test a decimal's digits, a binary's subtype or a date's range."""
    by_value = {Tag.DECIMAL, Tag.UUID, Tag.DATE}
    doubtful = [
        field
        for field in row_type(shape).fields
        if any(t.holds & by_value and t.kind is not Kind.JSON for t in field.type.walk())
    ]
    if not doubtful:
        return
    paths = [field.path for field in doubtful]
    stages = [{"$project": {path[0]: 1 for path in paths}}] if all(map(dotted, paths)) else []
    for array, _ in channel.batches(wire.Request(stages)):
        known = None
        while (row := struct(f for f in row_type(shape).fields if f.path in paths)) != known:
            known = row
            for decoded in decoder(Layout(row))(array):
                shape.learn(decoded.culprits)
