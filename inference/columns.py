"""The SQL type of a shape."""

import itertools
from collections.abc import Collection

from mongosql import schema
from mongosql.inference.shape import MAX_DEPTH, Shape
from mongosql.schema import Field, Tag, Type
from mongosql.sqltext import fold

_BY_TAGS = (
    schema.BIGINT,
    schema.DOUBLE,
    schema.BOOLEAN,
    schema.TIMESTAMP,
    schema.UUID,
    schema.BLOB,
)


def row_type(shape: Shape) -> Type:
    """A table's columns: `_id` first, then in the order in which they were first seen."""
    members = dict(sorted(shape.members.items(), key=lambda member: member[0] != "_id"))
    return _struct(members or {"_id": Shape()}, 0)


def _type(shape: Shape, depth: int) -> Type:
    tags = shape.tags
    if not tags and shape.allowed == schema.BINARIES:
        return schema.BLOB
    if not tags:
        return schema.VARCHAR.holding(())  # Any value is then a misfit, which reveals the type.
    for type in _BY_TAGS:
        if tags <= type.holds:
            return type
    if tags <= schema.NUMBERS and shape.whole_digits + shape.scale <= schema.MAX_PRECISION:
        return schema.decimal(schema.MAX_PRECISION, shape.scale, tags | schema.INTEGERS)
    if tags <= schema.SCALARS and tags != {Tag.SYMBOL}:
        return schema.VARCHAR.holding(tags | schema.INTEGERS if tags & schema.INTEGERS else tags)
    if depth < MAX_DEPTH and tags == {Tag.ARRAY}:
        return schema.list_of(_type(shape.items or Shape(), depth + 1))
    if depth < MAX_DEPTH and tags == {Tag.OBJECT}:
        if shape.values:
            return schema.map_of(_type(shape.values, depth + 1))
        if shape.members:
            return _struct(shape.members, depth)
    return schema.JSON


def _struct(members: dict[str, Shape], depth: int) -> Type:
    return schema.struct(
        Field(name, (key,), _type(member, depth + 1))
        for name, (key, member) in zip(distinct_names(members), members.items(), strict=True)
    )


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
