"""Asks DuckDB for the type that an expression has at some place in a query."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from mongosql import schema
from mongosql.engine.kinds.values import UNNAMED, Value
from mongosql.inference.declared import result_type
from mongosql.schema import Field, Type
from mongosql.sql import syntax
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold

Enclosure = Callable[[Syntax], Syntax]


def type_from(given: Any) -> Type:
    """A type of DuckDB's, at any depth and whatever its parts are."""
    if given.id in ("struct", "tuple"):
        members = enumerate(given.children, 1)
        return schema.struct(
            Field(n or f"{UNNAMED}{at}", (), type_from(t)) for at, (n, t) in members
        )
    if given.id in ("list", "array"):
        return schema.list_of(type_from(given.children[0][1]))
    if given.id == "map":
        return schema.map_of(type_from(given.children[1][1]))
    return result_type(given)


def scalar_subquery(query: Syntax) -> Syntax:
    return filled("(SELECT 1)") | {"subquery": {"node": query}}


def listed(query: Syntax) -> Syntax:
    """The distinct values of a query of one column, as a list."""
    return scalar_subquery(syntax.select([filled("list(DISTINCT #1)")], syntax.subquery(query)))


@dataclass(frozen=True)
class Scope:
    """A place where names can be bound.

    Each of its `enclosures` turns an expression here into one of the same type in the outer scope.
    The first that DuckDB can bind is used.
    """

    describe: Callable[[Syntax], Type]  # It binds a whole query, and gives a STRUCT of its columns.
    outer: Scope | None = None
    enclosures: Sequence[Enclosure] = ()
    mixed_names: frozenset[str] = frozenset()  # Folded. Other names lead to no mixed field.
    relations: Sequence[tuple[str, Type]] = ()  # The items of FROM, each with its alias and row.
    from_table: Syntax | None = None

    def inside(self, *enclosures: Enclosure, names: Sequence[str] = ()) -> Scope:
        return Scope(self.describe, self, enclosures, self.mixed_names | set(map(fold, names)))

    def with_ctes(self, ctes: Sequence[Syntax]) -> Scope:
        cte_map = {"cte_map": {"map": list(ctes)}}
        return self.inside(lambda node: scalar_subquery(syntax.select([node]) | cte_map))

    def with_from(self, table: Syntax, relations: Sequence[tuple[str, Type]]) -> Scope:
        names = [
            name
            for alias, row in relations
            for field in row.fields
            if Value(table, field.type).has_mixed
            for name in (alias, field.name)
        ]
        inner = self.inside(lambda node: scalar_subquery(syntax.select([node], table)), names=names)
        return replace(inner, relations=relations, from_table=table)

    def with_groups(self, keys: list[Syntax]) -> Scope:
        """The same SELECT, in which an expression may also have aggregates beside these keys."""
        groups = {"group_expressions": keys, "group_sets": [list(range(len(keys)))]}

        def grouped(node: Syntax) -> Syntax:
            return scalar_subquery(syntax.select([node], self.from_table) | groups)

        return replace(self, enclosures=(*self.enclosures, grouped))

    def type_of(self, node: Syntax) -> Type:
        if self.outer is None:
            return self.describe(syntax.select([node])).fields[0].type
        for enclosed in self.enclosures[:-1]:
            with contextlib.suppress(duckdb.BinderException):
                return self.outer.type_of(enclosed(node))
        return self.outer.type_of(self.enclosures[-1](node))

    def find(self, node: Syntax) -> Value | None:
        """None if the expression cannot be bound here."""
        with contextlib.suppress(
            duckdb.BinderException, duckdb.InvalidInputException, duckdb.NotImplementedException
        ):
            return Value(node, self.type_of(node))
        return None

    def row_of(self, query: Syntax) -> Type:
        """The columns of a query, as a table would name them."""
        rows = syntax.subquery(query) | {"alias": "__rows"}
        return self.type_of(scalar_subquery(syntax.select([syntax.column(("__rows",))], rows)))

    def all_values(self, node: Syntax) -> Syntax | None:
        """A subquery for the list of an expression's values, if it reads only one item of FROM."""
        if self.outer is None:
            return None
        pending = [self.from_table] if self.from_table else []
        for table in pending:
            if table["type"] == "JOIN":
                pending += [table["left"], table["right"]]
            elif found := self.outer.find(listed(syntax.select([node], table))):
                return found.node
        return self.outer.all_values(node)

    def owners(self, column: str) -> list[str]:
        """The aliases of the items of FROM that have the column."""
        return [alias for alias, row in self.relations if row.field(column)]

    def may_be_mixed(self, node: Syntax) -> bool:
        """False if the expression surely reads no mixed field."""
        return any(
            "cte_map" in inner
            or (inner.get("class") in ("STAR", "POSITIONAL_REFERENCE") and self.mixed_names)
            or not self.mixed_names.isdisjoint(map(fold, syntax.name_of(inner)))
            for inner in syntax.nodes(node, in_subqueries=False)
        )
