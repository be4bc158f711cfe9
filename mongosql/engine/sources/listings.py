"""The tables and columns that information_schema and DuckDB's listings show."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType
from pymongo.errors import OperationFailure

from mongosql.catalog.namespaces import INTERNAL
from mongosql.catalog.no_server import NoServer
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.mapping import DeclaredColumn
from mongosql.scan.client.refusals import is_failed_pipeline
from mongosql.scan.cursors import wire
from mongosql.sql.definitions import Definition
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold

TEMPORARY = "temp"  # What stands for the database of a temporary table or view, as in DuckDB.


class ListedTable(NamedTuple):
    """A table or a view."""

    database: str
    name: str
    is_view: bool
    is_temporary: bool = False
    definition: Definition | None = None


class ListedColumn(NamedTuple):
    """A column of a table or a view."""

    name: str
    type: DuckDBPyType
    is_nullable: bool = True
    default: str | None = None


def databases(context: StatementContext) -> list[str]:
    """The connection's database, or all if it has none."""
    names = context.catalog.names
    if names.database:
        return [names.database]
    if isinstance(names.servers[""], NoServer) and any(temporary_tables(context)):
        return []
    return [name for name in names.database_names() if name not in INTERNAL]


def stored_tables(context: StatementContext, database: str) -> Iterator[ListedTable]:
    names = context.catalog.names
    views = names.definitions(database)
    for name, kind in names.table_kinds(database).items():
        yield ListedTable(database, name, kind == "view", False, views.get(fold(name)))


def temporary_tables(context: StatementContext) -> Iterator[ListedTable]:
    for table in context.session.temporary_tables:
        yield ListedTable(TEMPORARY, table.name, False, True)
    for each in context.catalog.names.temporary_definitions.values():
        if each.kind == "view":
            yield ListedTable(TEMPORARY, each.name, True, True, each)


def estimated_size(context: StatementContext, table: ListedTable) -> int | None:
    """None for a table whose count would tell of documents that the reader may not see."""
    if table.is_temporary and (stored := context.session.temporary_tables.get(table.name)):
        return len(stored)
    with contextlib.suppress(ProgrammingError):
        if (resolved := context.catalog.require((table.database, table.name))).stored:
            source, server = resolved.source, context.catalog.server(resolved.source)
            return wire.estimated_count(server.client[source.database][source.collection])
    return None


def columns(context: StatementContext, table: ListedTable) -> list[ListedColumn]:
    """None are listed if the table, or something that it needs, is missing or cannot be read."""
    unusable = ProgrammingError, NotSupportedError, duckdb.ProgrammingError
    with contextlib.suppress(*unusable if table.definition else [ProgrammingError]):
        try:
            return _columns(context, table)
        except OperationFailure as failure:
            if not (table.is_view and is_failed_pipeline(failure)):
                raise
    return []


def _columns(context: StatementContext, table: ListedTable) -> list[ListedColumn]:
    session, catalog = context.session, context.catalog
    name = (table.name,) if table.is_temporary else (table.database, table.name)
    if table.definition:
        found = context.view_columns(name)
        return list(map(ListedColumn, found.names, found.types))
    if table.is_temporary and (stored := session.temporary_tables.get(table.name)):
        return [
            ListedColumn(str(column), parse_type(str(type)), null == "YES", default)
            for column, type, null, _, default, _ in session.temporary_tables.columns(stored)
        ]
    resolved = catalog.require(name)
    declared = {c.field.name: c for c in resolved.mapping.columns} if resolved.mapping else {}
    return [
        ListedColumn(field.name, parse_type(field.type.sql), not column.required, column.default)
        for field in catalog.table_at(resolved, context.cancel_scope).row.fields
        for column in [declared.get(field.name) or DeclaredColumn(field)]
    ]
