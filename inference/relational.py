"""The relational view of a nested row: dotted columns for documents, child tables for arrays."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from mongosql import schema
from mongosql.inference.columns import with_distinct_names
from mongosql.schema import Field, Kind, Type
from mongosql.sql.text import quote

Names = tuple[str, ...]


def leaves(type: Type, names: Names = (), path: Names = ()) -> Iterator[tuple[Names, Field]]:
    """Yield each field that is not a STRUCT, with the member names that lead to it."""
    if type.kind is not Kind.STRUCT:
        yield names, Field(".".join(names), path, type)
    for field in type.fields:
        yield from leaves(field.type, (*names, field.name), path + field.path)


def _key(row: Type) -> list[tuple[Names, Field]]:
    return [(names, f) for names, f in leaves(row) if f.path[0] == "_id" and not f.type.element]


@schema.cached_by_type
def flat_row(row: Type) -> Type:
    """The row type of the parent table, with dotted columns and without arrays.

    A row without `_id` keeps its arrays, since no child table could be joined to it.
    """
    keeps_arrays = not _key(row)
    fields = [f for _, f in leaves(row) if keeps_arrays or f.type.kind is not Kind.LIST]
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

    def query(self, nested_table: str) -> str:
        """The parenthesized query that derives this table from the nested table."""
        return functools.reduce("(SELECT {1} FROM {0})".format, self.selects, nested_table)


@dataclass(frozen=True)
class _UnnestLevel:
    """The rows that result from unnesting the arrays along one path."""

    names: Names
    type: Type
    value: str  # SQL for the array element, or empty for the whole row.
    keys: tuple[tuple[Field, str], ...]  # The key columns, each with its SQL.
    selects: tuple[str, ...] = ()

    def unnested(self, members: Names, array: Type) -> "_UnnestLevel":
        assert array.element
        names, items = self.names + members, _member(self.value, members)
        position = Field(f"{'.'.join(names)}_idx", (), schema.BIGINT)
        fields, values = zip(*self.keys, (position, f"unnest(range(len({items})))"), strict=True)
        aliases = [f"__key{number}" for number in range(len(values))]
        select = f"{_aliased(values, aliases)}, unnest({items}) AS __item"
        keys = tuple(zip(fields, aliases, strict=True))
        level = _UnnestLevel(names, array.element, "__item", keys, (*self.selects, select))
        # An array of arrays is one table.
        return level.unnested((), level.type) if level.type.kind is Kind.LIST else level

    def child(self) -> ChildTable:
        own = [
            (replace(field, name=".".join(self.names + members)), _member(self.value, members))
            for members, field in leaves(self.type)
            if field.type.kind is not Kind.LIST
        ]
        fields, values = zip(*self.keys, *own, strict=True)
        row = schema.struct(with_distinct_names(fields))
        select = _aliased(values, (field.name for field in row.fields))
        return ChildTable(self.names, row, len(self.keys), (*self.selects, select))

    def descendants(self) -> Iterator[ChildTable]:
        for members, field in leaves(self.type):
            if field.type.kind is Kind.LIST:
                level = self.unnested(members, field.type)
                yield level.child()
                yield from level.descendants()


def children(row: Type) -> list[ChildTable]:
    keys = tuple((field, _member("", names)) for names, field in _key(row))
    return list(_UnnestLevel((), row, "", keys).descendants()) if keys else []


def _member(value: str, names: Names) -> str:
    return ".".join(filter(None, [value, *map(quote, names)]))


def _aliased(values: Iterable[str], names: Iterable[str]) -> str:
    return ", ".join(f"{value} AS {quote(name)}" for value, name in zip(values, names, strict=True))
