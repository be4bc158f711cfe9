"""The columns of the items of FROM with their lineage, and how a name finds one of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mongosql.sql import syntax
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.writes.lineage.origins import (
    Combined,
    Lineage,
    Operation,
    combined,
    detached,
    matched,
    member,
    one_of,
    with_expressions,
)


class Column(NamedTuple):
    """A column. If `is_open`, it stands for one or more whose names only DuckDB knows.

    If those keep the names that they have in FROM, its lineage is a STRUCT of FROM's columns.
    """

    name: str
    lineage: Lineage
    is_open: bool = False

    def called(self, name: str) -> Lineage:
        """The lineage of the column. If it is open, the name may tell which column is meant."""
        match self:
            case Column(lineage=Combined(operation=Operation.STRUCT, names=names), is_open=True):
                if fold(name) in names:
                    return member(self.lineage, name)
        return matched([self.lineage]) if self.is_open else self.lineage


@dataclass(frozen=True)
class Relation:
    """A table or a query. `hidden` names the columns that have been added as its carriers."""

    columns: list[Column]
    hidden: list[str] = field(default_factory=list)
    alias: str = ""
    database: str = ""  # Set if the query names it.

    @classmethod
    def of_unknown_columns(cls, lineage: Lineage = None) -> Relation:
        return cls([Column("", lineage, is_open=True)])

    @property
    def is_open(self) -> bool:
        return any(column.is_open for column in self.columns)

    @property
    def lineages(self) -> list[Lineage]:
        return [column.called("") for column in self.columns]

    def renamed(self, names: Sequence[str]) -> Relation:
        """With other names for its first columns."""
        if names and self.is_open:
            return replace(self, columns=[Column("", matched(self.lineages), is_open=True)])
        pairs = zip(self.columns, names, strict=False)
        first = [column._replace(name=name) for column, name in pairs]
        return replace(self, columns=[*first, *self.columns[len(first) :]])

    def detached(self) -> Relation:
        return replace(
            self, columns=[c._replace(lineage=detached(c.lineage)) for c in self.columns]
        )

    def aliased(self, alias: str) -> Relation:
        def qualified(carrier: Syntax) -> Syntax:
            return syntax.column((alias, syntax.name_of(carrier)[-1]))

        columns = [c._replace(lineage=with_expressions(c.lineage, qualified)) for c in self.columns]
        return Relation(columns if alias else self.columns, self.hidden, fold(alias))


@dataclass(frozen=True)
class Scope:
    """What the names in a SELECT can mean."""

    relations: list[Relation]
    columns: list[Column]  # Those of `*`.
    outer: Scope | None
    ctes: dict[str, Relation]
    aliases: list[Column] = field(default_factory=list)  # Of the select list so far.

    def inside(self, relations: list[Relation], columns: list[Column]) -> Scope:
        return Scope(relations, columns, self, self.ctes)

    def by_position(self) -> list[Column]:
        """The columns as `#1` counts them, with both sides of a USING."""
        return [column for relation in self.relations for column in relation.columns]

    @property
    def is_known(self) -> bool:
        """Whether FROM has columns, and all of them are known."""
        return bool(self.relations) and not any(relation.is_open for relation in self.relations)

    def resolve(self, names: Sequence[str]) -> Column | Relation | None:
        """A column or a member of one, or else the relation whose whole row the name means."""
        # DuckDB tries database.table.column, then table.column, then a column with members.
        for start in range(min(len(names) - 1, 2), 0, -1):
            for relation in self.named(names[start - 1]):
                is_meant = start == 1 or relation.database in ("", fold(names[0]))
                if is_meant and (found := _find(relation.columns, names[start:])):
                    return found
        if found := _find(self.columns, names):
            return found
        if len(names) == 1 and (rows := self.named(names[0])):
            return rows[0]
        other: Column | Relation | None = _find(self.aliases, names)
        if self.outer and not other:
            other = self.outer.resolve(names)
        owners = self.named(names[0]) if len(names) > 1 else []
        columns = owners[0].columns if owners else self.columns
        is_elsewhere = len(names) > 1 and other and not owners
        if is_elsewhere or not any(column.is_open for column in columns):
            return other
        name, *path = names[1:] if owners else names
        unknown = [column.called(name) for column in columns if column.is_open or not column.name]
        inner = [functools.reduce(member, path, lineage) for lineage in unknown]
        is_sure = len(inner) == 1 and not other
        return Column(names[-1], inner[0] if is_sure else one_of([*inner, lineage_of(other)]))

    def named(self, alias: str) -> list[Relation]:
        return [relation for relation in self.relations if relation.alias == fold(alias)]


def _find(columns: Sequence[Column], names: Sequence[str]) -> Column | None:
    for column in columns:
        if fold(column.name) == fold(names[0]):
            return Column(names[-1], functools.reduce(member, names[1:], column.lineage))
    return None


def lineage_of(found: Column | Relation | None) -> Lineage:
    if not isinstance(found, Relation):
        return found.lineage if found else None
    if found.is_open:
        return matched(found.lineages)
    names = [column.name for column in found.columns]
    return combined(Operation.STRUCT, [None, *found.lineages], names=names)
