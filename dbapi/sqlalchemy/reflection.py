"""SQLAlchemy's reflection, answered from the catalog."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from bson import json_util
from sqlalchemy import exc
from sqlalchemy.engine import reflection

import mongosql
from mongosql.catalog.catalog import Catalog
from mongosql.catalog.keys import TableIndex, primary_key, table_indexes
from mongosql.catalog.names import ResolvedName
from mongosql.dbapi.sessions import session_of
from mongosql.dbapi.sqlalchemy.column_types import InferredType, guessed, reflected
from mongosql.engine.interface import Session
from mongosql.engine.runtime.error_translation import translated
from mongosql.engine.sources import listings
from mongosql.engine.sources.listings import INTERNAL, TEMPORARY, ListedTable
from mongosql.inference.declared import result_type
from mongosql.inference.mapping import DeclaredColumn
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.schema import Type
from mongosql.sql.definitions import Definition

# pandas casts a table's values to the reflected types, so those must hold for every document.
EXACT_DOCUMENTS = 200_000

Method = TypeVar("Method", bound=Callable[..., Any])


def _cached(method: Method) -> Method:
    method.__annotations__ = {}  # SQLAlchemy 1.4 copies the signature as text, and garbles them.
    cached: Method = reflection.cache(method)
    return cached


def driver_session(connection: Any) -> Session:
    """Returns the session of the driver's own connection, or of the pool's proxy for one."""
    return session_of(getattr(connection, "dbapi_connection", connection))


@contextlib.contextmanager
def _catalog(connection: Any) -> Iterator[Catalog]:
    try:
        with translated():
            yield driver_session(connection.connection).catalog
    except mongosql.Error as error:
        raise exc.DBAPIError.instance(None, None, error, mongosql.Error) from error


def _find(connection: Any, name: str, schema: str | None) -> ResolvedName | ListedTable | None:
    """A table in MongoDB, or else a view or a temporary table, of which only columns are known."""
    if not schema and (table := driver_session(connection.connection).temporary_tables.get(name)):
        return ListedTable(TEMPORARY, table.name, is_view=False, is_temporary=True)
    with _catalog(connection) as catalog:
        found = catalog.names.look_up((str(schema), str(name)) if schema else (str(name),))
    if isinstance(found, Definition):
        return ListedTable(found.database or "", found.name, True, found.is_temporary, found)
    return found


def _require(connection: Any, name: str, schema: str | None) -> ResolvedName | ListedTable:
    if (found := _find(connection, name, schema)) is None:
        raise exc.NoSuchTableError(f"{schema}.{name}" if schema else name)
    return found


def _row(catalog: Catalog, resolved: ResolvedName) -> Type:
    return catalog.table_at(resolved, CancelScope()).row


def _listed_columns(connection: Any, table: ListedTable) -> list[Any]:
    """A view's types may come from samples, so values must not be cast to them."""
    session = driver_session(connection.connection)
    with _catalog(connection):
        columns = session.inspect(lambda context: listings.columns(context, table))
    return [
        {
            "name": column.name,
            "type": InferredType(type) if table.is_view else type,
            "nullable": column.is_nullable,
            "default": column.default,
            "autoincrement": False,
        }
        for column in columns
        for type in [reflected(result_type(column.type))]
    ]


def _is_small(catalog: Catalog, resolved: ResolvedName) -> bool:
    """Whether its exact schema takes little time to learn."""
    source, server = resolved.source, catalog.server(resolved.source)
    if not resolved.stored:  # Counting a view could run all of it.
        return False
    return server.statistics(source.database, source.collection, True).documents <= EXACT_DOCUMENTS


def _names(connection: Any, schema: str | None, views: bool) -> list[str]:
    with _catalog(connection) as catalog:
        database = schema or catalog.names.database
        kinds = catalog.names.table_kinds(database) if database else {}
    return [name for name, kind in kinds.items() if (kind == "view") == views]


def _indexes(connection: Any, name: str, schema: str | None) -> list[TableIndex]:
    """Those on columns, but for the primary key's."""
    if not isinstance(resolved := _require(connection, name, schema), ResolvedName):
        return []
    with _catalog(connection) as catalog:
        row = _row(catalog, resolved)
        key = primary_key(resolved, row)
        listed = table_indexes(catalog.server(resolved.source), resolved, row)
    return sorted(
        index
        for index in listed
        if all(columns := [part.column for part in index.keys])
        and not (index.unique and columns == key)
    )


class Reflection:
    """The dialect's methods that describe databases, tables, columns and indexes."""

    def _get_default_schema_name(self, connection: Any) -> Any:
        with _catalog(connection) as catalog:
            return catalog.names.database

    @_cached
    def get_schema_names(self, connection: Any, **kw: Any) -> list[str]:
        with _catalog(connection) as catalog:
            names = {*catalog.names.servers[""].database_names(), catalog.names.database}
        return sorted(name for name in names if name and name not in INTERNAL)

    @_cached
    def get_table_names(self, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        return _names(connection, schema, views=False)

    @_cached
    def get_view_names(self, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        return _names(connection, schema, views=True)

    @_cached
    def get_temp_table_names(
        self, connection: Any, schema: str | None = None, **kw: Any
    ) -> list[str]:
        return sorted(t.name for t in driver_session(connection.connection).temporary_tables)

    @_cached
    def get_temp_view_names(
        self, connection: Any, schema: str | None = None, **kw: Any
    ) -> list[str]:
        temporary = driver_session(connection.connection).catalog.names.temporary_definitions
        return sorted(each.name for each in temporary.values() if each.kind == "view")

    @_cached
    def has_table(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        return _find(connection, table_name, schema) is not None

    @_cached
    def get_view_definition(
        self, connection: Any, view_name: str, schema: str | None = None, **kw: Any
    ) -> str:
        """Its CREATE VIEW, or for a view of MongoDB's own its pipeline."""
        resolved = _require(connection, view_name, schema)
        if isinstance(resolved, ListedTable) and resolved.definition:
            return resolved.definition.sql()
        if isinstance(resolved, ListedTable) or resolved.description.kind != "view":
            raise exc.NoSuchTableError(view_name)
        return resolved.source.pipeline or json_util.dumps(
            (resolved.description.options or {}).get("pipeline")
        )

    @_cached
    def get_table_options(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> dict[str, Any]:
        _require(connection, table_name, schema)
        return {}

    @_cached
    def get_columns(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> list[Any]:
        if isinstance(resolved := _require(connection, table_name, schema), ListedTable):
            return _listed_columns(connection, resolved)
        with _catalog(connection) as catalog:
            row = _row(catalog, resolved)
            if exact := _is_small(catalog, resolved):
                row = catalog.exact_table(resolved, CancelScope()).row
        stored = resolved.description.kind == "collection"
        declared = {c.field.name: c for c in resolved.mapping.columns} if resolved.mapping else {}
        return [
            {
                "name": field.name,
                "type": reflected(field.type) if exact else guessed(field.type),
                "nullable": not (column.required or (field.path == ("_id",) and stored)),
                "default": column.default,
                "autoincrement": column.identity,
            }
            for field in row.fields
            for column in [declared.get(field.name) or DeclaredColumn(field)]
        ]

    @_cached
    def get_pk_constraint(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        found = _require(connection, table_name, schema)
        with _catalog(connection) as catalog:
            key = (
                primary_key(found, _row(catalog, found)) if isinstance(found, ResolvedName) else []
            )
        return {"constrained_columns": [field.name for field in key], "name": None}

    @_cached
    def get_foreign_keys(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> list[Any]:
        _require(connection, table_name, schema)
        return []

    @_cached
    def get_indexes(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> list[Any]:
        return [
            {
                "name": index.name,
                "column_names": [key.name for key in index.keys],
                "unique": index.unique,
            }
            | ({"column_sorting": sorting} if sorting else {})
            for index in _indexes(connection, table_name, schema)
            for sorting in [{key.name: ("desc",) for key in index.keys if key.descending}]
        ]

    @_cached
    def get_unique_constraints(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> list[Any]:
        return [
            {
                "name": index.name,
                "column_names": [key.name for key in index.keys],
                "duplicates_index": index.name,
            }
            for index in _indexes(connection, table_name, schema)
            if index.unique
        ]
