"""The provider of information_schema, for the connection's database or else for all."""

import functools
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

# The values of all listings of one kind of thing, by their columns. A costly one is a function.
Row = dict[str, Any]

# The names that the listings have for the parts of a table's name.
_CATALOG = ("catalog_name", "table_catalog", "database_name", "database")
_SCHEMA = ("schema_name", "table_schema", "schema", "schemaname")
_NAME = ("table_name", "view_name", "name", "tbl_name", "tablename", "viewname")
_PRUNING = {*_SCHEMA, *_NAME, "database", "is_current", "$and", "$or"}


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
        list_rows, _ = _TABLES[self.scan.table.source.collection]
        rows = [
            {field.name: _cell(row.get(field.name), field.type) for field in self.scan.row.fields}
            for row in list_rows(self._environment.context, access.filters[0])
        ]
        self.documents += len(rows)
        yield pa.RecordBatch.from_pylist(rows, self.layout.schema)


def _cell(value: Any, type: Type) -> Any:
    if isinstance(value, bool) and type.name == "VARCHAR":
        return "YES" if value else "NO"
    return value() if callable(value) else value


def _place(database: str) -> Row:
    return dict.fromkeys(_CATALOG, CATALOG_NAME) | dict.fromkeys(_SCHEMA, database)


def _schemata(context: StatementContext, filter: Document) -> Iterator[Row]:
    return map(_place, context.catalog.names.database_names())


def _listed(context: StatementContext, filter: Document) -> Iterator[tuple[ListedTable, Row]]:
    """The tables that may pass a filter, each with the parts of its name."""
    databases = (d for d in listings.databases(context) if may_pass(filter, _place(d)))
    stored = (table for each in databases for table in listings.stored_tables(context, each))
    for table in itertools.chain(stored, listings.temporary_tables(context)):
        name = _place(table.database) | dict.fromkeys(_NAME, table.name)
        if may_pass(filter, name):
            yield table, name


def _tables(
    context: StatementContext, filter: Document, views: bool | None = None
) -> Iterator[Row]:
    """`views` is true for views only, and false for the other tables only."""
    for table, name in _listed(context, filter):
        if views in (None, table.is_view):
            yield name | _table_details(context, table)


def _table_details(context: StatementContext, table: ListedTable) -> Row:
    columns = functools.cache(lambda: listings.columns(context, table))
    kind = "LOCAL TEMPORARY" if table.is_temporary else "BASE TABLE"
    return {
        "table_type": "VIEW" if table.is_view else kind,
        "type": "view" if table.is_view else "table",
        "temporary": table.is_temporary,
        "internal": False,
        "rootpage": 0,
        "sql": table.definition and table.definition.sql,
        "estimated_size": lambda: listings.estimated_size(context, table),
        "column_count": lambda: len(columns()),
        "column_names": lambda: [column.name for column in columns()],
        "column_types": lambda: [str(column.type) for column in columns()],
    }


def _columns(context: StatementContext, filter: Document) -> Iterator[Row]:
    for table, name in _listed(context, filter):
        for position, column in enumerate(listings.columns(context, table), 1):
            digits = dict(column.type.children) if column.type.id == "decimal" else {}
            yield name | {
                "column_name": column.name,
                "ordinal_position": position,
                "column_index": position,
                "internal": False,
                "column_default": column.default,
                "is_nullable": column.is_nullable,
                "data_type": str(column.type),
                "numeric_precision": digits.get("precision"),
                "numeric_scale": digits.get("scale"),
            }


def _table_names(context: StatementContext, filter: Document) -> Iterator[Row]:
    """For SHOW TABLES as a subquery, which can name any database."""
    names = context.catalog.names
    for database in dict.fromkeys(names.database_names() + listings.databases(context)):
        known = {"database": database, "is_current": "YES" if database == names.database else "NO"}
        if may_pass(filter, known):
            yield from (known | {"name": name} for name in names.table_kinds(database))
    for table in listings.temporary_tables(context):
        yield {"database": table.database, "is_current": "YES", "name": table.name}


_views = functools.partial(_tables, views=True)
_base_tables = functools.partial(_tables, views=False)
_LENGTHS = "character_maximum_length:INTEGER numeric_precision:INTEGER numeric_scale:INTEGER"
_FLAGS = "comment internal:BOOLEAN temporary:BOOLEAN column_count:BIGINT sql"
# Each table's rows and columns. A column without a type is VARCHAR.
_TABLES: dict[str, tuple[Callable[[StatementContext, Document], Iterator[Row]], str]] = {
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
        _tables,
        "database schema name column_names:VARCHAR[] column_types:VARCHAR[] temporary:BOOLEAN",
    ),
    "duckdb_tables": (
        _base_tables,
        f"database_name schema_name table_name {_FLAGS} estimated_size:BIGINT",
    ),
    "duckdb_views": (_views, f"database_name schema_name view_name {_FLAGS}"),
    "duckdb_columns": (
        _columns,
        "database_name schema_name table_name column_name column_index:INTEGER comment"
        f" internal:BOOLEAN column_default is_nullable:BOOLEAN data_type {_LENGTHS}",
    ),
    "sqlite_master": (_tables, "type name tbl_name rootpage:INTEGER sql"),
    "sqlite_schema": (_tables, "type name tbl_name rootpage:INTEGER sql"),
    "pg_tables": (_base_tables, "schemaname tablename"),
    "pg_views": (_views, "schemaname viewname"),
}


def _row_type(table: str) -> Type:
    columns = (column.partition(":") for column in _TABLES[table][1].split())
    return schema.struct(
        Field(name, (name,), column_type(parse_type(type)) if type else schema.VARCHAR)
        for name, _, type in columns
    )
