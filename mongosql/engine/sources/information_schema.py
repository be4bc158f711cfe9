"""The provider of information_schema, for the connection's database or else for all."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import pyarrow as pa

from mongosql import schema
from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.database import parse_type
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.declared import column_type
from mongosql.inference.mapping import DeclaredColumn
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.mql.known_values import may_pass
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Document, Statistics, Verdict
from mongosql.schema import Field, Origin, Table, TableSource, TableTraits
from mongosql.sqltext import fold

CATALOG_NAME = "mongodb"
INTERNAL = ("admin", "config", "local")

Rows = Iterator[tuple[Any, ...]]  # Without their first column, which is CATALOG_NAME.


class InformationSchemaProvider(TableProvider):
    """Provides information_schema, sampling only the collections that a filter names."""

    def __init__(self, context: StatementContext, name: str) -> None:
        if fold(name) not in _TABLES:
            raise ProgrammingError(
                f'There is no table "{name}" in information_schema{suggestion(name, _TABLES)}'
            )
        self._context = context
        self._name = fold(name)

    def schema(self) -> Table:
        integer = column_type(parse_type("INTEGER"))
        row = schema.struct(
            Field(name, (name,), integer if name in _NUMBERS else schema.VARCHAR)
            for name in _TABLES[self._name][1].split()
        )
        source = TableSource("information_schema", self._name)
        return Table(source, row, Origin.TABLE, stored=False, traits=TableTraits())

    def statistics(self) -> Statistics:
        return Statistics(100, ())

    def verdict(self, filter: Document) -> Verdict:
        return Verdict.SUPERSET if filter.keys() & _PRUNING else Verdict.NO

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return _InformationScan(scan, self._context, self._name)


class _InformationScan(TableScan):
    """A scan that lists its rows from the catalog."""

    reader = "the catalog"

    def __init__(self, scan: Scan, context: StatementContext, name: str) -> None:
        super().__init__(scan)
        self._context = context
        self._list_rows, self._columns = _TABLES[name]

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        names, [filter] = self._columns.split(), access.filters
        rows = [
            dict(zip(names, (CATALOG_NAME, *row), strict=True))
            for row in self._list_rows(self._context, filter)
        ]
        self.report.documents += len(rows)
        yield pa.RecordBatch.from_pylist(rows, self.layout.schema)


def _schemata(context: StatementContext, filter: Document) -> Rows:
    return ((database,) for database in context.catalog.names.database_names())


def _tables(context: StatementContext, filter: Document) -> Rows:
    names = context.catalog.names
    for database in [names.database] if names.database else names.database_names():
        is_listed = database == names.database or database not in INTERNAL
        if is_listed and may_pass(filter, {"table_schema": database}):
            for name, kind in names.table_kinds(database).items():
                if may_pass(filter, {"table_schema": database, "table_name": name}):
                    yield database, name, "VIEW" if kind == "view" else "BASE TABLE"


def _views(context: StatementContext, filter: Document) -> Rows:
    return (row[:2] for row in _tables(context, filter) if row[2] == "VIEW")


def _columns(context: StatementContext, filter: Document) -> Rows:
    catalog = context.catalog
    for database, name, _ in _tables(context, filter):
        try:
            resolved = catalog.require((database, name))
            row = catalog.table_at(resolved, context.cancel_scope).row
        except ProgrammingError:
            continue  # Its collection or data connection is missing, or it may not be read.
        declared = {c.field.name: c for c in resolved.mapping.columns} if resolved.mapping else {}
        for position, field in enumerate(row.fields, 1):
            type, column = field.type, declared.get(field.name) or DeclaredColumn(field)
            digits = (type.precision, type.scale) if type.precision else (None, None)
            described = (
                column.default,
                "NO" if column.required else "YES",
                str(parse_type(type.sql)),
            )
            yield database, name, field.name, position, *described, None, *digits


_PRUNING = {"table_schema", "table_name", "$and", "$or"}
_NUMBERS = ("ordinal_position", "character_maximum_length", "numeric_precision", "numeric_scale")
_TABLES: dict[str, tuple[Callable[[StatementContext, Document], Rows], str]] = {
    "schemata": (_schemata, "catalog_name schema_name"),
    "tables": (_tables, "table_catalog table_schema table_name table_type"),
    "views": (_views, "table_catalog table_schema table_name"),
    "columns": (
        _columns,
        "table_catalog table_schema table_name column_name ordinal_position column_default"
        " is_nullable data_type character_maximum_length numeric_precision numeric_scale",
    ),
}
