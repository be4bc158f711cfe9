"""The tables of information_schema, for the connection's database or else for all."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import pyarrow as pa

from mongosql.catalog.catalog import Catalog
from mongosql.catalog.names import Name
from mongosql.engine.duckdb.database import parse_type
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.mapping import DeclaredColumn
from mongosql.scan.cancel_scope import CancelScope
from mongosql.sqltext import fold

CATALOG_NAME = "mongodb"
INTERNAL = ("admin", "config", "local")

Rows = Iterator[tuple[Any, ...]]


def table(name: Name, catalog: Catalog, cancel_scope: CancelScope) -> pa.Table:
    if fold(name[-1]) not in _TABLES:
        missing(name)
    rows, columns = _TABLES[fold(name[-1])]
    schema = pa.schema((c, pa.int32() if c in _NUMBERS else pa.string()) for c in columns.split())
    listed = [
        dict(zip(schema.names, (CATALOG_NAME, *row), strict=True))
        for row in rows(catalog, cancel_scope)
    ]
    return pa.Table.from_pylist(listed, schema)


def missing(name: Name) -> NoReturn:
    raise ProgrammingError(
        f'There is no table "{name[-1]}" in information_schema{suggestion(name[-1], _TABLES)}'
    )


def _schemata(catalog: Catalog, cancel_scope: CancelScope) -> Rows:
    return ((database,) for database in catalog.names.database_names())


def _tables(catalog: Catalog, cancel_scope: CancelScope) -> Rows:
    databases = (
        [catalog.names.database] if catalog.names.database else catalog.names.database_names()
    )
    for database in databases:
        if database == catalog.names.database or database not in INTERNAL:
            for name, kind in catalog.names.table_kinds(database).items():
                yield database, name, "VIEW" if kind == "view" else "BASE TABLE"


def _views(catalog: Catalog, cancel_scope: CancelScope) -> Rows:
    return (row[:2] for row in _tables(catalog, cancel_scope) if row[2] == "VIEW")


def _columns(catalog: Catalog, cancel_scope: CancelScope) -> Rows:
    for database, name, _ in _tables(catalog, cancel_scope):
        try:
            resolved = catalog.require((database, name))
            row = catalog.table_at(resolved, cancel_scope).row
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


_NUMBERS = ("ordinal_position", "character_maximum_length", "numeric_precision", "numeric_scale")
_TABLES: dict[str, tuple[Callable[[Catalog, CancelScope], Rows], str]] = {
    "schemata": (_schemata, "catalog_name schema_name"),
    "tables": (_tables, "table_catalog table_schema table_name table_type"),
    "views": (_views, "table_catalog table_schema table_name"),
    "columns": (
        _columns,
        "table_catalog table_schema table_name column_name ordinal_position column_default"
        " is_nullable data_type character_maximum_length numeric_precision numeric_scale",
    ),
}
