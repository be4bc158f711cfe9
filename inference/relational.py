"""The relational view of a nested row: dotted columns for documents, child tables for arrays."""

import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from mongosql import schema
from mongosql.inference.columns import distinct_names, with_distinct_names
from mongosql.kinds import ValueKind, has_mixed, type_of_kind
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.sql.text import fold, quote

Names = tuple[str, ...]


def leaves(type: Type, names: Names = (), path: Names = ()) -> Iterator[tuple[Names, Field]]:
    """Yield each field that is not a STRUCT, with the member names that lead to it.

    A field that is a document or a scalar gives a field for the scalars, and the members.
    """
    document = type_of_kind(type, ValueKind.DOCUMENT)
    if document and document.kind is Kind.STRUCT and not array_of(type):
        yield names, Field(".".join(names), path, _scalars(type))
        type = document
    elif type.kind is not Kind.STRUCT:
        yield names, Field(".".join(names), path, type)
    for field in type.fields:
        yield from leaves(field.type, (*names, field.name), path + field.path)


def _scalars(mixed: Type) -> Type:
    """The type that reads a mixed field's scalars, and its documents as NULL."""
    first, *others = (k.type for k in mixed.decoding.kinds if k.name != ValueKind.DOCUMENT.member)
    tags = first.decoding.holds.union(*(each.decoding.holds for each in others))
    text = schema.VARCHAR if tags <= schema.SCALARS else schema.JSON
    skips = mixed.decoding.skips | {BsonType.OBJECT}
    needs_text = others or first.decoding.is_partial or text.kind is Kind.JSON
    type = text.holding(tags) if needs_text else first
    return type.with_decoding(
        skips=skips, unseen=type.decoding.unseen | (schema.ANYTHING - tags - skips)
    )


def array_of(type: Type) -> Type | None:
    """The LIST as which a field is unnested. In a mixed field, another value is a list of one."""
    return type if type.kind is Kind.LIST else type_of_kind(type, ValueKind.ARRAY)


def _as_column(value: str, type: Type) -> str:
    """SQL that gives a member of a nested table the one type that `leaves` has chosen."""
    if BsonType.OBJECT in type.decoding.skips and type.kind is not Kind.JSON:
        value = f"CASE WHEN {value} LIKE '%' THEN concat({value}) END"  # No document matches.
    elif not (type.kind is Kind.JSON or has_mixed(type)):
        return value
    return f"CAST({value} AS {type.sql})"


def _key(row: Type) -> list[tuple[Names, Field]]:
    return [(names, f) for names, f in leaves(row) if f.path[0] == "_id" and not f.type.element]


@schema.cached_by_type
def flat_row(row: Type) -> Type:
    """The row type of the parent table, with dotted columns and without arrays.

    A row without `_id` keeps its arrays, since no child table could be joined to it.
    """
    return flat_row_keeping(row, [] if _key(row) else [()])


def flat_row_keeping(row: Type, paths: Collection[Names]) -> Type:
    """Like `flat_row`, with the arrays at or below some paths."""
    fields = [
        field
        for _, field in leaves(row)
        if field.type.kind is not Kind.LIST or any(field.path[: len(p)] == p for p in paths)
    ]
    return schema.struct(with_distinct_names(fields))


def flat_query(row: Type, nested_table: str) -> str:
    """The parenthesized query that gives a nested table the columns of `flat_row`."""
    members, flat = {field.path: names for names, field in leaves(row)}, flat_row(row).fields
    values = (_member("", members[field.path]) for field in flat)
    return f"(SELECT {_aliased(values, (field.name for field in flat))} FROM {nested_table})"


@dataclass(frozen=True)
class ChildTable:
    """A table with one row for each element of a nested array."""

    names: Names  # The members that lead to the array.
    row: Type
    # How many leading columns form the key: `_id`, and a position in each enclosing array.
    keys: int
    selects: tuple[str, ...]  # Select lists of nested queries, innermost first.
    may_lack_position: bool  # A row may stand for a value that is no array.
    positions: tuple[str, ...]  # The SQL in `selects` that numbers the elements.

    def query(self, nested_table: str, is_numbered: bool = True) -> str:
        """The parenthesized query that derives this table from the nested table.

        Unless it `is_numbered`, its positions are NULL, and MongoDB can filter and group its rows.
        """
        sql = functools.reduce("(SELECT {1} FROM {0})".format, self.selects, nested_table)
        if not (is_numbered or self.may_lack_position):
            for position in self.positions:
                sql = sql.replace(position, "NULL::BIGINT")
        return sql


@dataclass(frozen=True)
class _UnnestLevel:
    """The rows that result from unnesting the arrays along one path."""

    names: Names
    type: Type
    value: str  # SQL for the array element, or empty for the whole row.
    keys: tuple[tuple[Field, str], ...]  # The key columns, each with its SQL.
    selects: tuple[str, ...] = ()
    is_mixed: bool = False
    positions: tuple[str, ...] = ()

    def unnested(self, members: Names, type: Type) -> "_UnnestLevel":
        array = array_of(type)
        assert array
        assert array.element
        length = "len" if array is type else "json_array_length"
        names, items = self.names + members, _member(self.value, members)
        position = Field(f"{'.'.join(names)}_idx", (), schema.BIGINT)
        numbering = f"unnest(range({length}({items})::BIGINT))"
        fields, values = zip(*self.keys, (position, numbering), strict=True)
        aliases = [f"__key{number}" for number in range(len(values))]
        select = f"{_aliased(values, aliases)}, unnest({items}) AS __item"
        keys = tuple(zip(fields, aliases, strict=True))
        is_mixed = self.is_mixed or array is not type
        selects = (*self.selects, select)
        positions = (*self.positions, numbering)
        level = _UnnestLevel(names, array.element, "__item", keys, selects, is_mixed, positions)
        # An array of arrays is one table.
        return level.unnested((), level.type) if level.type.kind is Kind.LIST else level

    def child(self) -> ChildTable:
        own = [
            (
                replace(field, name=".".join(self.names + members)),
                _as_column(_member(self.value, members), field.type),
            )
            for members, field in leaves(self.type)
            if field.type.kind is not Kind.LIST
        ]
        fields, values = zip(*self.keys, *own, strict=True)
        row = schema.struct(with_distinct_names(fields))
        select = _aliased(values, (field.name for field in row.fields))
        return ChildTable(
            self.names, row, len(self.keys), (*self.selects, select), self.is_mixed, self.positions
        )

    def descendants(self) -> Iterator[ChildTable]:
        for members, field in leaves(self.type):
            if array_of(field.type):
                level = self.unnested(members, field.type)
                yield level.child()
                yield from level.descendants()


def children(row: Type) -> list[ChildTable]:
    keys = tuple((field, _as_column(_member("", names), field.type)) for names, field in _key(row))
    return list(_UnnestLevel((), row, "", keys).descendants()) if keys else []


def table_name(parent: str, array: Names, taken: Iterable[str]) -> str:
    """The name of an array's child table, with a suffix if another table has that name."""
    return distinct_names([*set(map(fold, taken)), "_".join((parent, *array))])[-1]


def _member(value: str, names: Names) -> str:
    return ".".join(filter(None, [value, *map(quote, names)]))


def _aliased(values: Iterable[str], names: Iterable[str]) -> str:
    return ", ".join(f"{value} AS {quote(name)}" for value, name in zip(values, names, strict=True))
