"""The way in: a query and its tables, and what they become if some use needs a kind."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from mongosql import schema
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.kinds.choices import Check, KindChoices
from mongosql.engine.kinds.expressions import rewritten
from mongosql.engine.kinds.places import Place, Rewriting
from mongosql.engine.kinds.queries import as_result, rewritten_query
from mongosql.engine.kinds.scopes import Scope, type_from
from mongosql.errors import NotSupportedError
from mongosql.kinds import by_kind
from mongosql.schema import Field, Steps, Table, Type
from mongosql.sql import query_tree, syntax
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.sql.syntax import Syntax


class MixedField(NamedTuple):
    """A field of several kinds."""

    table: Name
    keys: Steps
    type: Type

    def __str__(self) -> str:
        return ".".join(filter(None, self.keys))


class KindQuery(NamedTuple):
    """A query in which each use of a mixed field takes one of that field's readings."""

    statement: Statement
    rows: dict[Name, Type]  # Of its tables, with those readings.
    fields: list[MixedField]  # By their numbers.
    checks: dict[int, Check]


def rewrite(
    statement: Statement,
    tables: Mapping[Name, Table],
    parameters: Mapping[str, Any],
    choices: KindChoices,
    open_scope: Callable[[dict[Name, Type]], AbstractContextManager[DuckDBScope]],
    is_used: Callable[[Name, Steps], bool],
    look_for_arrays: Callable[[MixedField], None],
) -> KindQuery | None:
    """None if the query only takes its mixed fields as they are returned.

    `open_scope` gives a DuckDB in which the tables have certain row types. `look_for_arrays`
    raises if a field has arrays that its schema lacks.
    """
    numbers: dict[tuple[Name, Steps], int] = {}
    fields: list[MixedField] = []

    def rows_with(wanted: Collection[int] | None) -> dict[Name, Type]:
        def number_of(table: Name, keys: Steps, type: Type) -> int | None:
            if not is_used(table, keys):
                return None
            if (table, keys) not in numbers:
                numbers[table, keys] = len(fields)
                fields.append(MixedField(table, keys, type))
            number = numbers[table, keys]
            return number if wanted is None or number in wanted else None

        return {
            name: by_kind(table.row, functools.partial(number_of, name), table.casts, table.zone)
            for name, table in tables.items()
        }

    def attempt(duck: DuckDBScope) -> tuple[Syntax, Rewriting]:
        tree = query_tree.read(statement.sql)
        has_pivot = any("pivots" in node for node in syntax.nodes(tree))
        names = list(map(str, fields))
        rewriting = Rewriting(rewritten, rewritten_query, choices, parameters, names, has_pivot)

        @functools.cache
        def columns(sql: str) -> Type:
            relation = duck.relation(sql, parameters)
            pairs = zip(relation.columns, relation.types, strict=True)
            return schema.struct(Field(name, (), type_from(type)) for name, type in pairs)

        scope = Scope(lambda query: columns(query_tree.write(query).sql))
        try:
            return as_result(tree, Place(rewriting, scope)), rewriting
        except RecursionError:
            raise NotSupportedError(
                "An expression on a field of several kinds is nested too deeply; declare the"
                " field's type in a mapping."
            ) from None

    rows = rows_with(None)
    with open_scope(rows) as duck:
        tree, rewriting = attempt(duck)
    for number in rewriting.thought_scalar:
        look_for_arrays(fields[number])
    if not rewriting.read_fields:
        return None
    if len(rewriting.read_fields) < len(fields):
        rows = rows_with(rewriting.read_fields)
        with open_scope(rows) as duck:
            tree, rewriting = attempt(duck)
    return KindQuery(query_tree.write(tree), rows, fields, rewriting.checks)
