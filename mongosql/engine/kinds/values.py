"""Expressions that may be or contain the readings of a mixed field, and their conversions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mongosql import kinds, schema
from mongosql.kinds import FIELD, ITEMS, JSON, SPELLING, STORED, ValueKind
from mongosql.schema import BsonType, Kind, Type
from mongosql.sql import syntax
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import literal, quote

NULL = schema.Type(Kind.JSON, '"NULL"', schema.Decoding(frozenset()))
UNNAMED = "\0"  # With its position, it stands for a member of row(...).


class Value(NamedTuple):
    """An expression. Its type is known at least if a mixed field is in it."""

    node: Syntax
    type: Type = NULL

    @property
    def is_mixed(self) -> bool:
        return bool(self.fields)

    @property
    def has_mixed(self) -> bool:
        return any(Value(self.node, inner).is_mixed for inner in self.type.walk())

    @property
    def fields(self) -> tuple[int, ...]:
        """The numbers of the mixed fields that the value may come from."""
        names = (each.name for each in self.type.fields)
        return tuple(int(name.removeprefix(FIELD)) for name in names if name.startswith(FIELD))

    @property
    def kinds(self) -> list[ValueKind]:
        """Those that a mixed value can be read as, the commonest first."""
        by_member = {kind.member: kind for kind in ValueKind}
        return [by_member[each.name] for each in self.type.fields if each.name in by_member]

    def member(self, name: str) -> Value:
        type = _part_type(self.type, name)
        if name.startswith(UNNAMED):
            return Value(filled(f"struct_extract($1, {name[1:]})", self.node), type)
        if self.node["class"] == "COLUMN_REF":  # The planner then knows which members are read.
            return Value(syntax.column((*syntax.name_of(self.node), name)), type)
        return Value(filled(f"($1).{quote(name)}", self.node), type)

    def reading(self, name: str) -> Value:
        """A member of a mixed value, or NULL if the value cannot have such a reading."""
        return self.member(name) if self.type.field(name) else Value(filled("NULL"))

    def items(self) -> Value:
        """The list reading of a mixed value, in which a scalar can be read as any kind."""
        return self.reading(ITEMS if self.type.field(ITEMS) else ValueKind.ARRAY.member)

    def is_array(self) -> Syntax:
        return filled(f"$1[1:1] = {_tag(BsonType.ARRAY)}", self.reading(STORED).node)


def _part_type(container: Type, name: str) -> Type:
    field = container.field(name)
    return field.type if field else container.element or NULL


def _tag(tag: BsonType) -> str:
    return f"'\\x{tag:02x}'::BLOB"


def each_item(items: Value, change: Callable[[Value], Syntax]) -> Syntax:
    item = Value(syntax.column(("__item",)), items.type.element or NULL)
    return filled("list_transform($1, lambda __item: $2)", items.node, change(item))


def with_parts(value: Value, change: Callable[[Value, str], Syntax]) -> Syntax:
    """A container with new parts. `change` gets each part with its name, which an item lacks."""
    type = value.type
    if type.kind is Kind.LIST:
        return each_item(value, lambda item: change(item, ""))
    if type.element:
        items = Value(filled("map_values($1)", value.node), schema.list_of(type.element))
        return filled("map(map_keys($1), $2)", value.node, with_parts(items, change))
    members = {each.name: change(value.member(each.name), each.name) for each in type.fields}
    return _struct(value.node, members)


def _struct(unless_null: Syntax, members: dict[str, Syntax]) -> Syntax:
    listed = ", ".join(f"{literal(name)}: ${at}" for at, name in enumerate(members, 2))
    packed = f"{{{listed}}}"
    if any(name.startswith(UNNAMED) for name in members):
        packed = f"row({', '.join(f'${at + 2}' for at in range(len(members)))})"
    return filled(f"CASE WHEN $1 IS NOT NULL THEN {packed} END", unless_null, *members.values())


def mapped(value: Value, change: Callable[[Value], Syntax]) -> Syntax:
    """The value with another expression in place of each mixed value in it."""
    if not value.has_mixed:
        return value.node
    if value.is_mixed:
        return change(value)
    return with_parts(value, lambda part, _: mapped(part, change))


def returned(value: Value) -> Syntax:
    """The value as a result shows it: with text or JSON for each mixed value."""
    return mapped(value, lambda mixed: mixed.member(_returned_member(mixed)).node)


def _returned_member(mixed: Value) -> str:
    return JSON if mixed.type.field(JSON) else SPELLING


def without_kinds(value: Value) -> Syntax:
    """The value with only its returned form, so that equal text is an equal value."""

    def bare(mixed: Value) -> Syntax:
        names = dict.fromkeys([SPELLING, _returned_member(mixed)])
        members = {name: mixed.member(name).node for name in names}
        return _struct(returned(mixed), members | _markers(mixed))

    return mapped(value, bare)


def _markers(mixed: Value) -> dict[str, Syntax]:
    """The members by which a STRUCT is known to be a mixed value."""
    return {f"{FIELD}{number}": filled("NULL::BLOB") for number in mixed.fields}


def lifted(value: Value, others: Sequence[Type]) -> Syntax:
    """The value in a form that DuckDB can unite with values of the other types."""
    others = [other for other in others if Value(value.node, other).has_mixed]
    mixed = [other for other in others if Value(value.node, other).is_mixed]
    has_json = any(other.field(JSON) for other in mixed)
    if not others or value.type == NULL:
        return value.node
    if value.is_mixed and has_json and not value.type.field(JSON):
        members = {each.name: value.member(each.name).node for each in value.type.fields}
        return _struct(value.node, members | {JSON: filled("to_json($1)", returned(value))})
    if mixed and not value.is_mixed:
        return _as_mixed(value, mixed, has_json)
    if value.is_mixed or not (value.type.fields or value.type.element):
        return value.node

    def part(inner: Value, name: str) -> Syntax:
        return lifted(inner, [_part_type(other, name) for other in others])

    return with_parts(value, part)


def _as_mixed(value: Value, others: Sequence[Type], has_json: bool) -> Syntax:
    kind = ValueKind.of_type(value.type)
    node = value.node
    members = {STORED: filled(_tag(min(kind.value, default=BsonType.REGEX)))}
    members |= _markers(Value(node, others[0]))
    if kind is not ValueKind.OTHER:
        members[kind.member] = lifted(value, [_part_type(other, kind.member) for other in others])
    if kind in kinds.SPELLED and value.type.is_castable:
        members[kind.spelled_member] = node
    is_nested = has_json and kind in (ValueKind.ARRAY, ValueKind.DOCUMENT)
    members[SPELLING] = filled("NULL::VARCHAR" if is_nested else "$1::VARCHAR", returned(value))
    if has_json:
        as_json = "coalesce(TRY_CAST($1 AS JSON), to_json($1))"
        members[JSON] = filled(as_json, returned(value))
    return _struct(node, members)


def _columns(row: Type) -> list[Value]:
    return [Value(filled(f"#{at}"), field.type) for at, field in enumerate(row.fields, 1)]


def converted(query: Syntax, row: Type, change: Callable[[int, Value], Syntax]) -> Syntax:
    """The query with another expression for each column, which `change` gets with its position."""
    columns = _columns(row)
    nodes = [change(at, value) for at, value in enumerate(columns)]
    if nodes == [value.node for value in columns]:
        return query
    items = [node | {"alias": field.name} for node, field in zip(nodes, row.fields, strict=True)]
    return syntax.select(items, syntax.subquery(query))
