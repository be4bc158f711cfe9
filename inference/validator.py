"""Derives a shape from a collection's `$jsonSchema` validator."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import bson

from mongosql.inference.shape import Shape
from mongosql.scan.bson.elements import elements
from mongosql.schema import ANYTHING, BINARIES, INTEGERS, NUMBERS, BsonType

Rule = Mapping[str, Any]

_NAMED = {tag.alias: frozenset(t for t in BsonType if t.alias == tag.alias) for tag in BsonType}
_NAMED |= {"number": NUMBERS, "boolean": _NAMED["bool"]}


def declared_shape(validator: Rule) -> Shape | None:
    """The shape that a validator declares, or None if it names no fields.

    A sample fills in what the validator leaves open.
    """
    shape = _shape(_json_schema(validator))
    if not shape.members:
        return None
    shape.members.setdefault("_id", Shape())
    shape.allowed = ANYTHING
    return shape


def _json_schema(validator: Rule) -> Rule:
    """One rule for all the uses of `$jsonSchema` in a validator."""
    rules = [validator["$jsonSchema"]] if "$jsonSchema" in validator else []
    rules += map(_json_schema, validator.get("$and", ()))
    if "$or" in validator:
        rules.append({"anyOf": list(map(_json_schema, validator["$or"]))})
    return {"allOf": rules}


def _shape(rule: Rule) -> Shape:
    allowed = _allowed(rule) - {BsonType.NULL}
    shape = Shape(allowed=allowed, nullable=BsonType.NULL in _allowed(rule))
    if allowed != ANYTHING:
        # Rare types that a rule merely permits change the column only once they are seen.
        shape.tags = set(allowed - {BsonType.FAR_DATE})
        if allowed >= NUMBERS:
            shape.tags.discard(BsonType.DECIMAL)
        if allowed == BINARIES:
            shape.tags.clear()  # The values tell a UUID from a BLOB.
    parts = list(_parts(rule))
    keys = [
        key for part in parts for key in (*part.get("properties", ()), *part.get("required", ()))
    ]
    if BsonType.OBJECT in allowed and any("properties" in part for part in parts):
        shape.tags.add(BsonType.OBJECT)
        shape.closed = True
        for key in dict.fromkeys(keys):
            shape.members[key] = _shape(_inside(rule, key) or {})
    others = [part.get("additionalProperties") for part in parts]
    shape.others = next((_shape(other) for other in others if isinstance(other, Mapping)), None)
    if BsonType.ARRAY in allowed and (items := _inside(rule, None)):
        shape.tags.add(BsonType.ARRAY)
        shape.items = _shape(items)
    return shape


def _branches(rule: Rule) -> Iterator[Sequence[Rule]]:
    yield from (rule[keyword] for keyword in ("anyOf", "oneOf") if keyword in rule)


def _parts(rule: Rule) -> Iterator[Rule]:
    yield rule
    for group in (rule.get("allOf", ()), *_branches(rule)):
        for part in group:
            yield from _parts(part)


def _inside(rule: Rule, key: str | None) -> Rule | None:
    """The rule for a member, or for an array's items, from the alternatives that have one."""
    own = rule.get("items") if key is None else rule.get("properties", {}).get(key)
    found = [{"anyOf": own} if isinstance(own, list) else own]
    found += [_inside(part, key) for part in rule.get("allOf", ())]
    for branches in _branches(rule):
        if stated := [inner for branch in branches if (inner := _inside(branch, key))]:
            found.append({"anyOf": stated})
    rules = [inner for inner in found if inner]
    return {"allOf": rules} if rules else None


def _allowed(rule: Rule) -> frozenset[BsonType]:
    tags = frozenset(BsonType)
    if names := rule.get("bsonType") or rule.get("type"):
        names = [names] if isinstance(names, str) else names
        tags = frozenset(tag for name in names for tag in _NAMED[name])
    if "enum" in rule:
        listed = {next(elements(bson.encode({"": value}))).tag for value in rule["enum"]}
        tags &= listed | INTEGERS if listed & INTEGERS else listed
    for part in rule.get("allOf", ()):
        tags &= _allowed(part)
    for branches in _branches(rule):
        tags &= frozenset().union(*map(_allowed, branches))
    return tags
