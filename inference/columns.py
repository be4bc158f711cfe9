"""Chooses the SQL type for the values that a `Shape` has observed."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from mongosql import schema
from mongosql.inference.shape import MAX_DEPTH, Shape
from mongosql.kinds import ValueKind
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.sql.text import fold

# Mixed fields nested deeper are only JSON. The size of a type can double with each level.
MAX_NESTING = 4
USUAL_WHOLE_DIGITS = 28  # The type of a decimal records more, since they limit its scale.

_PLAIN = {
    ValueKind.TEXT: schema.VARCHAR,
    ValueKind.TIME: schema.TIMESTAMP,
    ValueKind.OTHER: schema.JSON,
}
# Every use can be bound with it, and any value is a mismatch, which reveals the type.
_UNKNOWN = schema.VARCHAR.holding(()).with_decoding(
    unseen=schema.ANYTHING, kinds=(Field(ValueKind.OTHER.member, (), schema.JSON.holding(())),)
)
_BY_TAGS = (schema.BIGINT, schema.BOOLEAN, schema.TIMESTAMP, schema.UUID, schema.BLOB)
# A larger integer may be exact as a double, but would then equal its neighbours too.
_DOUBLE = replace(schema.DOUBLE, bounds=(-schema.EXACT_IN_DOUBLE, schema.EXACT_IN_DOUBLE))


def row_type(shape: Shape) -> Type:
    """A table's columns: `_id` first, then in the order in which they were first seen."""
    members = dict(sorted(shape.members.items(), key=lambda member: member[0] != "_id"))
    row = _struct(members or {"_id": Shape()}, shape.closed, 0, 0)
    return row.with_legacy_uuids(shape.legacy_uuids)


def _type(shape: Shape, depth: int, nesting: int) -> Type:
    """`nesting` counts the fields of several kinds around this one."""
    undefined = frozenset(shape.tags & {BsonType.UNDEFINED})
    shape = replace(shape, tags=shape.tags - undefined)
    type = _seen_type(shape, depth, nesting)
    holds = type.decoding.holds - {BsonType.UNDEFINED}
    # Even among the BSON types that a DOUBLE or DECIMAL holds, some values do not fit.
    partly = {Kind.DOUBLE: {BsonType.LONG}, Kind.DECIMAL: schema.NUMBERS}.get(type.kind, set())
    unseen = shape.allowed - (holds - partly) - undefined
    kinds = _kinds(shape, depth, nesting + 1) if _is_mixed(shape, type, depth) else ()
    return type.with_decoding(holds=holds, skips=undefined, unseen=unseen, kinds=kinds)


def _is_empty(shape: Shape, depth: int) -> bool:
    """Whether all the values are empty documents, which say nothing about the members of others."""
    is_document = shape.tags == {BsonType.OBJECT} and depth < MAX_DEPTH
    return is_document and not (shape.members or shape.values)


def _is_mixed(shape: Shape, type: Type, depth: int) -> bool:
    """Whether the type is text or JSON only because no better one holds all the values."""
    if type.kind is Kind.JSON:
        return _is_empty(shape, depth) or shape.tags not in (
            ValueKind.DOCUMENT.value,
            ValueKind.ARRAY.value,
        )
    return type.name == "VARCHAR" and not shape.tags <= ValueKind.TEXT.value


def _kinds(shape: Shape, depth: int, nesting: int) -> tuple[Field, ...]:
    """The type of each kind among the values, the commonest first."""
    tags: dict[ValueKind, set[BsonType]] = {kind: set() for kind in ValueKind}
    for tag in shape.tags:
        tags[ValueKind.of_tag(tag) if nesting <= MAX_NESTING else ValueKind.OTHER].add(tag)
    kinds = [kind for kind in tags if tags[kind]]
    kinds.sort(key=lambda kind: -sum(shape.sampled.get(tag, 0) for tag in tags[kind]))
    types: dict[ValueKind, Type] = {
        kind: _of_kind(kind, replace(shape, tags=tags[kind]), depth, nesting)
        for kind in kinds
        if kind is not ValueKind.ARRAY
    }
    if ValueKind.ARRAY in kinds:  # Any other value is a list of one.
        items = Shape(legacy_uuids=shape.legacy_uuids)
        items.merge(shape.items or Shape())
        counts = shape.sampled | {BsonType.ARRAY: 0}
        items.merge(replace(shape, tags=shape.tags - {BsonType.ARRAY}, items=None, sampled=counts))
        items.collapse_maps()
        holds = shape.tags.union(*(type.decoding.holds for type in types.values()))
        types[ValueKind.ARRAY] = schema.list_of(_type(items, depth + 1, nesting)).holding(holds)
    return tuple(Field(kind.member, (), types[kind]) for kind in kinds)


def _of_kind(kind: ValueKind, shape: Shape, depth: int, nesting: int) -> Type:
    if kind is ValueKind.NUMBER and not shape.is_number:  # The rarest of them are mismatches.
        decimal = schema.decimal(schema.MAX_PRECISION, min(shape.scale, schema.MAX_PRECISION // 2))
        number = decimal if BsonType.DECIMAL in shape.tags else _DOUBLE
        return number.with_decoding(is_partial=True)
    if kind is ValueKind.DOCUMENT and _is_empty(shape, depth):
        return schema.map_of(_UNKNOWN)
    if kind in _PLAIN:
        return _PLAIN[kind].holding(shape.tags)
    type = _type(shape, depth, nesting)
    return type.holding(shape.tags) if type.kind is Kind.JSON else type


def _seen_type(shape: Shape, depth: int, nesting: int) -> Type:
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
        type = schema.decimal(schema.MAX_PRECISION, shape.scale, tags | schema.INTEGERS)
        is_long = shape.whole_digits > USUAL_WHOLE_DIGITS
        return type.with_decoding(whole_digits=shape.whole_digits) if is_long else type
    if tags <= schema.SCALARS and tags != {BsonType.SYMBOL}:
        return schema.VARCHAR.holding(tags | schema.INTEGERS if tags & schema.INTEGERS else tags)
    if depth < MAX_DEPTH and tags == {BsonType.ARRAY}:
        return schema.list_of(_type(shape.items or Shape(), depth + 1, nesting))
    if depth < MAX_DEPTH and tags == {BsonType.OBJECT}:
        if shape.values:
            return schema.map_of(_type(shape.values, depth + 1, nesting))
        if shape.members:
            return _struct(shape.members, shape.closed, depth, nesting)
    return schema.JSON


def _struct(members: dict[str, Shape], closed: bool, depth: int, nesting: int) -> Type:
    fields = []
    for key, member in members.items():
        name = key.encode(errors="surrogateescape").decode(errors="replace")
        fields.append(Field(name, (key,), _type(member, depth + 1, nesting)))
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
