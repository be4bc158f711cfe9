"""Chooses the SQL type for the values that a `Shape` has observed."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from mongosql import schema
from mongosql.inference.shape import MAX_DEPTH, Shape
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.sql.text import fold

_BY_TAGS = (schema.BIGINT, schema.BOOLEAN, schema.TIMESTAMP, schema.UUID, schema.BLOB)
# A larger integer may be exact as a double, but would then equal its neighbours too.
_DOUBLE = replace(schema.DOUBLE, bounds=(-schema.EXACT_IN_DOUBLE, schema.EXACT_IN_DOUBLE))


def row_type(shape: Shape) -> Type:
    """A table's columns: `_id` first, then in the order in which they were first seen."""
    members = dict(sorted(shape.members.items(), key=lambda member: member[0] != "_id"))
    row = _struct(members or {"_id": Shape()}, shape.closed, 0)
    return row.with_legacy_uuids(shape.legacy_uuids)


def _type(shape: Shape, depth: int) -> Type:
    type = _seen_type(shape, depth)
    # Even among the BSON types that a DOUBLE or DECIMAL holds, some values do not fit.
    partly = {Kind.DOUBLE: {BsonType.LONG}, Kind.DECIMAL: schema.NUMBERS}.get(type.kind, set())
    return type.with_decoding(unseen=shape.allowed - (type.decoding.holds - partly))


def _seen_type(shape: Shape, depth: int) -> Type:
    tags = shape.tags
    if not tags and shape.allowed == schema.BINARIES:
        return schema.BLOB
    if not tags:
        return schema.VARCHAR.holding(())  # Any value is then a mismatch, which reveals the type.
    for type in _BY_TAGS:
        if tags <= type.decoding.holds:
            return type
    if shape.is_double:
        return _DOUBLE
    if shape.is_number:
        return schema.decimal(schema.MAX_PRECISION, shape.scale, tags | schema.INTEGERS)
    if tags <= schema.SCALARS and tags != {BsonType.SYMBOL}:
        return schema.VARCHAR.holding(tags | schema.INTEGERS if tags & schema.INTEGERS else tags)
    if depth < MAX_DEPTH and tags == {BsonType.ARRAY}:
        return schema.list_of(_type(shape.items or Shape(), depth + 1))
    if depth < MAX_DEPTH and tags == {BsonType.OBJECT}:
        if shape.values:
            return schema.map_of(_type(shape.values, depth + 1))
        if shape.members:
            return _struct(shape.members, shape.closed, depth)
    return schema.JSON


def _struct(members: dict[str, Shape], closed: bool, depth: int) -> Type:
    fields = []
    for key, member in members.items():
        name = key.encode(errors="surrogateescape").decode(errors="replace")
        fields.append(Field(name, (key,), _type(member, depth + 1)))
    type = schema.struct(with_distinct_names(fields))
    return type if closed else type.with_decoding(open=frozenset({()}))


def with_distinct_names(fields: Sequence[Field]) -> tuple[Field, ...]:
    names = distinct_names([field.name for field in fields])
    return tuple(Field(name, f.path, f.type) for name, f in zip(names, fields, strict=True))


def distinct_names(keys: Collection[str]) -> list[str]:
    """SQL names for keys: DuckDB ignores case and has no empty name, so some need a suffix."""
    reserved = set(map(fold, keys))
    names: dict[str, str] = {}
    for key in keys:
        name = key
        if not key or fold(key) in names:
            candidates = (f"{key}_{number}" for number in itertools.count(1))
            name = next(c for c in candidates if fold(c) not in reserved)
            reserved.add(fold(name))
        names[fold(name)] = name
    return list(names.values())
