"""The provider of information_schema, for the connection's database or else for all."""

import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pyarrow as pa

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.database import CATALOG_NAME
from mongosql.engine.sources import listings
from mongosql.engine.sources.listings import ListedTable
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.declared import column_type
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.mql.known_values import may_pass
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Document, Statistics, Verdict
from mongosql.schema import Field, Origin, Table, TableSource, TableTraits, Type
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold

Rows = Iterator[tuple[Any, ...]]


class InformationSchemaProvider(TableProvider):
    """Provides information_schema, sampling only the collections that a filter names."""

    def __init__(self, name: str) -> None:
        if fold(name) not in _TABLES:
            raise ProgrammingError(
                f'There is no table "{name}" in information_schema{suggestion(name, _TABLES)}'
            )
        source = TableSource("information_schema", fold(name))
        row = _row_type(fold(name))
        self._table = Table(source, row, Origin.TABLE, stored=False, traits=TableTraits())

    def statistics(self) -> Statistics:
        return Statistics(100, ())

    def verdict(self, filter: Document) -> Verdict:
        return Verdict.SUPERSET if filter.keys() & _PRUNING else Verdict.NO

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return _InformationScan(scan, environment)


class _InformationScan(TableScan):
    """A scan that lists its rows from the catalog."""

    reader = "the catalog"

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        table = self.scan.table.source.collection
        list_rows, _ = _TABLES[table]
        names = [field.name for field in _row_type(table).fields]
        listed = list_rows(self._environment.context, access.filters[0])
        rows = [dict(zip(names, row, strict=True)) for row in listed]
        self.report.documents += len(rows)
        yield pa.RecordBatch.from_pylist(rows, self.layout.schema)


def _schemata(context: StatementContext, filter: Document) -> Rows:
    return ((CATALOG_NAME, database) for database in context.catalog.names.database_names())


def _listed(
    context: StatementContext, filter: Document, schema: str, name: str
) -> Iterator[ListedTable]:
    """The tables that may pass a filter, given the names of its columns for both their parts."""
    databases = (d for d in listings.databases(context) if may_pass(filter, {schema: d}))
    stored = (table for each in databases for table in listings.stored_tables(context, each))
    for table in itertools.chain(stored, listings.temporary_tables(context)):
        if may_pass(filter, {schema: table.database, name: table.name}):
            yield table


def _tables(context: StatementContext, filter: Document) -> Rows:
    for table in _listed(context, filter, "table_schema", "table_name"):
        kind = (
            "VIEW" if table.is_view else "LOCAL TEMPORARY" if table.is_temporary else "BASE TABLE"
        )
        yield CATALOG_NAME, table.database, table.name, kind


def _views(context: StatementContext, filter: Document) -> Rows:
    return (row[:3] for row in _tables(context, filter) if row[3] == "VIEW")


def _columns(context: StatementContext, filter: Document) -> Rows:
    for table in _listed(context, filter, "table_schema", "table_name"):
        for position, column in enumerate(listings.columns(context, table), 1):
            described = column.default, "YES" if column.is_nullable else "NO", str(column.type)
            place = CATALOG_NAME, table.database, table.name, column.name, position
            yield *place, *described, None, *column.digits


def _table_names(context: StatementContext, filter: Document) -> Rows:
    """For SHOW TABLES as a subquery, which can name any database."""
    names = context.catalog.names
    for database in dict.fromkeys(names.database_names() + listings.databases(context)):
        known = {"database": database, "is_current": "YES" if database == names.database else "NO"}
        if may_pass(filter, known):
            yield from ((*known.values(), name) for name in names.table_kinds(database))
    yield from ((t.database, "YES", t.name) for t in listings.temporary_tables(context))


def _all_tables(context: StatementContext, filter: Document) -> Rows:
    for table in _listed(context, filter, "schema", "name"):
        columns = listings.columns(context, table)
        names, types = [c.name for c in columns], [str(c.type) for c in columns]
        yield CATALOG_NAME, table.database, table.name, names, types, table.is_temporary


def _duckdb_tables(context: StatementContext, filter: Document) -> Rows:
    for table in _listed(context, filter, "schema_name", "table_name"):
        if not table.is_view:
            yield *_duckdb_row(context, table), None, listings.estimated_size(context, table)


def _duckdb_views(context: StatementContext, filter: Document) -> Rows:
    for view in _listed(context, filter, "schema_name", "view_name"):
        if view.is_view:
            yield *_duckdb_row(context, view), view.definition and view.definition.sql()


def _duckdb_row(context: StatementContext, table: ListedTable) -> tuple[object, ...]:
    count = len(listings.columns(context, table))
    return CATALOG_NAME, table.database, table.name, None, False, table.is_temporary, count


def _duckdb_columns(context: StatementContext, filter: Document) -> Rows:
    for table in _listed(context, filter, "schema_name", "table_name"):
        for position, column in enumerate(listings.columns(context, table), 1):
            place = CATALOG_NAME, table.database, table.name, column.name, position
            described = column.default, column.is_nullable, str(column.type)
            yield *place, None, False, *described, None, *column.digits


def _sqlite_master(context: StatementContext, filter: Document) -> Rows:
    for table in _listed(context, filter, "schema", "name"):
        sql = table.definition and table.definition.sql()
        yield "view" if table.is_view else "table", table.name, table.name, 0, sql


def _pg_tables(context: StatementContext, filter: Document) -> Rows:
    return (row[1:3] for row in _tables(context, filter) if row[3] != "VIEW")


def _pg_views(context: StatementContext, filter: Document) -> Rows:
    return (row[1:] for row in _views(context, filter))


_PRUNING = {
    *("table_schema", "table_name", "schema_name", "view_name", "schema", "name", "database"),
    *("is_current", "$and", "$or"),
}
_LENGTHS = "character_maximum_length:INTEGER numeric_precision:INTEGER numeric_scale:INTEGER"
_FLAGS = "comment internal:BOOLEAN temporary:BOOLEAN column_count:BIGINT sql"
# Each table's rows and columns. A column without a type is VARCHAR.
_TABLES: dict[str, tuple[Callable[[StatementContext, Document], Rows], str]] = {
    "schemata": (_schemata, "catalog_name schema_name"),
    "tables": (_tables, "table_catalog table_schema table_name table_type"),
    "views": (_views, "table_catalog table_schema table_name"),
    "columns": (
        _columns,
        "table_catalog table_schema table_name column_name ordinal_position:INTEGER column_default"
        f" is_nullable data_type {_LENGTHS}",
    ),
    # These take the place of DuckDB's own listings. See sql/table_functions.py.
    "table_names": (_table_names, "database is_current name"),
    "all_tables": (
        _all_tables,
        "database schema name column_names:VARCHAR[] column_types:VARCHAR[] temporary:BOOLEAN",
    ),
    "duckdb_tables": (
        _duckdb_tables,
        f"database_name schema_name table_name {_FLAGS} estimated_size:BIGINT",
    ),
    "duckdb_views": (_duckdb_views, f"database_name schema_name view_name {_FLAGS}"),
    "duckdb_columns": (
        _duckdb_columns,
        "database_name schema_name table_name column_name column_index:INTEGER comment"
        f" internal:BOOLEAN column_default is_nullable:BOOLEAN data_type {_LENGTHS}",
    ),
    **dict.fromkeys(
        ["sqlite_master", "sqlite_schema"],
        (_sqlite_master, "type name tbl_name rootpage:INTEGER sql"),
    ),
    "pg_tables": (_pg_tables, "schemaname tablename"),
    "pg_views": (_pg_views, "schemaname viewname"),
}


def _row_type(table: str) -> Type:
    columns = (column.partition(":") for column in _TABLES[table][1].split())
    return schema.struct(
        Field(name, (name,), column_type(parse_type(type)) if type else schema.VARCHAR)
        for name, _, type in columns
    )
