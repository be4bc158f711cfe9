"""SQLAlchemy's reflection, answered from the catalog."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy
from bson import json_util
from sqlalchemy import event, exc
from sqlalchemy.engine import reflection

import mongosql
from mongosql.catalog.catalog import Catalog
from mongosql.catalog.keys import primary_key, table_indexes
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.namespaces import INTERNAL
from mongosql.dbapi.connection import session_of
from mongosql.dbapi.sqlalchemy.column_types import InferredType, guessed, reflected
from mongosql.engine.interface import Session, listings, translated
from mongosql.inference.declared import result_type
from mongosql.inference.mapping import DeclaredColumn
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.schema import BsonType, Field, Type
from mongosql.sql.definitions import Definition

# pandas casts a table's values to the reflected types, so those must hold for every document.
EXACT_DOCUMENTS = 200_000
_GENERATED = "mongosql_object_id"  # Set in the description of an `_id` that is generated.

Table = ResolvedName | listings.ListedTable


def _cached(method: Callable[..., Any]) -> Any:
    method.__annotations__ = {}  # SQLAlchemy 1.4 copies the signature as text, and garbles them.
    return reflection.cache(method)


def driver_session(connection: Any) -> Session:
    """Returns the session of the driver's own connection, or of the pool's proxy for one."""
    return session_of(getattr(connection, "dbapi_connection", connection))


@contextlib.contextmanager
def _session(connection: Any) -> Iterator[Session]:
    try:
        with translated():
            yield driver_session(connection.connection)
    except mongosql.Error as error:
        raise exc.DBAPIError.instance(None, None, error, mongosql.Error) from error


def _find(session: Session, name: str, schema: str | None) -> Table | None:
    """A table in MongoDB, or else a view or a temporary table, of which only columns are known."""
    if not schema and (table := session.temporary_tables.get(name)):
        return listings.ListedTable(listings.TEMPORARY, table.name, False, is_temporary=True)
    found = session.catalog.names.look_up((str(schema), str(name)) if schema else (str(name),))
    if isinstance(found, Definition):
        database = found.database or ""
        return listings.ListedTable(database, found.name, True, found.is_temporary, found)
    return found


def _require(session: Session, name: str, schema: str | None) -> Table:
    if (found := _find(session, name, schema)) is None:
        raise exc.NoSuchTableError(f"{schema}.{name}" if schema else name)
    return found


def _of_table(describe: Callable[[Session, Table], Any]) -> Any:
    """Makes a method that finds a table by its name, and returns what `describe` says of it."""

    def method(
        self: Any, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        with _session(connection) as session:
            return describe(session, _require(session, table_name, schema))

    method.__name__ = f"describe_{id(describe)}"  # The name tells the methods apart in the cache.
    return _cached(method)


def _row(catalog: Catalog, resolved: ResolvedName) -> Type:
    return catalog.table_at(resolved, CancelScope()).row


def _listed_columns(session: Session, table: listings.ListedTable) -> list[Any]:
    """A view's types may come from samples, so values must not be cast to them."""
    return [
        {
            "name": column.name,
            "type": InferredType(type) if table.is_view else type,
            "nullable": column.is_nullable,
            "default": column.default,
            "autoincrement": False,
        }
        for column in session.inspect(lambda context: listings.columns(context, table))
        for type in [reflected(result_type(column.type))]
    ]


def _is_small(catalog: Catalog, resolved: ResolvedName) -> bool:
    """Whether its exact schema takes little time to learn."""
    source, server = resolved.source, catalog.server(resolved.source)
    if not resolved.stored:  # Counting a view could run all of it.
        return False
    return server.statistics(source.database, source.collection, True).documents <= EXACT_DOCUMENTS


def _columns(session: Session, table: Table) -> list[Any]:
    if not isinstance(table, ResolvedName):
        return _listed_columns(session, table)
    row = _row(session.catalog, table)
    if exact := _is_small(session.catalog, table):
        row = session.catalog.exact_table(table, CancelScope()).row
    stored = table.description.kind == "collection"
    declared = {c.field.name: c for c in table.mapping.columns} if table.mapping else {}
    return [
        {
            "name": field.name,
            "type": reflected(field.type) if exact else guessed(field.type),
            "nullable": not (column.required or (field.path == ("_id",) and stored)),
            "default": column.default,
            "autoincrement": column.identity,
            **({_GENERATED: True} if stored and _is_object_id(field) else {}),
        }
        for field in row.fields
        for column in [declared.get(field.name) or DeclaredColumn(field)]
    ]


def _is_object_id(field: Field) -> bool:
    """Whether an insert that leaves the column out gets a new ObjectId there."""
    holds = field.type.decoding.holds
    return field.path == ("_id",) and (not holds or BsonType.OBJECT_ID in holds)


@event.listens_for(sqlalchemy.Table, "column_reflect")
def _fetch_generated_ids(inspector: Any, table: Any, column: dict[str, Any]) -> None:
    """No SQL default describes a generated `_id`, so the ORM must fetch it after an insert."""
    if column.get(_GENERATED) and not column["default"]:
        column["default"] = sqlalchemy.FetchedValue()


def _primary_key(session: Session, table: Table) -> dict[str, Any]:
    catalog = session.catalog
    key = primary_key(table, _row(catalog, table)) if isinstance(table, ResolvedName) else []
    return {"constrained_columns": [field.name for field in key], "name": None}


def _indexes(session: Session, table: Table) -> list[dict[str, Any]]:
    """Those on columns, but for the primary key's."""
    if not isinstance(table, ResolvedName):
        return []
    row = _row(session.catalog, table)
    key = primary_key(table, row)
    described = []
    for index in sorted(table_indexes(session.catalog.server(table.source), table, row)):
        columns = [part.column for part in index.keys]
        if all(columns) and not (index.unique and columns == key):
            names = [part.name for part in index.keys]
            described.append({"name": index.name, "column_names": names, "unique": index.unique})
            if sorting := {part.name: ("desc",) for part in index.keys if part.descending}:
                described[-1]["column_sorting"] = sorting
    return described


def _unique_constraints(session: Session, table: Table) -> list[dict[str, Any]]:
    return [
        {"name": i["name"], "column_names": i["column_names"], "duplicates_index": i["name"]}
        for i in _indexes(session, table)
        if i["unique"]
    ]


def _names(connection: Any, schema: str | None, views: bool) -> list[str]:
    with _session(connection) as session:
        database = schema or session.database
        kinds = session.catalog.names.table_kinds(database) if database else {}
    return [name for name, kind in kinds.items() if (kind == "view") == views]


class Reflection:
    """The dialect's methods that describe databases, tables, columns and indexes."""

    get_columns = _of_table(_columns)
    get_pk_constraint = _of_table(_primary_key)
    get_indexes = _of_table(_indexes)
    get_unique_constraints = _of_table(_unique_constraints)
    get_foreign_keys = _of_table(lambda session, table: [])
    get_table_options = _of_table(lambda session, table: {})

    def _get_default_schema_name(self, connection: Any) -> Any:
        return driver_session(connection.connection).database

    @_cached
    def get_schema_names(self, connection: Any, **kw: Any) -> list[str]:
        with _session(connection) as session:
            names = {*session.catalog.names.database_names(), session.database}
        return sorted(name for name in names if name and name not in INTERNAL)

    @_cached
    def get_table_names(self, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        return _names(connection, schema, views=False)

    @_cached
    def get_view_names(self, connection: Any, schema: str | None = None, **kw: Any) -> list[str]:
        return _names(connection, schema, views=True)

    @_cached
    def get_temp_table_names(self, connection: Any, schema: Any = None, **kw: Any) -> list[str]:
        return sorted(t.name for t in driver_session(connection.connection).temporary_tables)

    @_cached
    def get_temp_view_names(self, connection: Any, schema: Any = None, **kw: Any) -> list[str]:
        temporary = driver_session(connection.connection).catalog.names.temporary_definitions
        return sorted(each.name for each in temporary.values() if each.kind == "view")

    @_cached
    def get_view_definition(
        self, connection: Any, view_name: str, schema: str | None = None, **kw: Any
    ) -> str:
        """Its CREATE VIEW, or for a view of MongoDB's own its pipeline."""
        with _session(connection) as session:
            view = _require(session, view_name, schema)
        if isinstance(view, listings.ListedTable) and view.definition:
            return view.definition.sql()
        if isinstance(view, listings.ListedTable) or view.description.kind != "view":
            raise exc.NoSuchTableError(view_name)
        options = view.description.options or {}
        return view.source.pipeline or json_util.dumps(options.get("pipeline"))

    @_cached
    def has_table(
        self, connection: Any, table_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        with _session(connection) as session:
            return _find(session, table_name, schema) is not None
