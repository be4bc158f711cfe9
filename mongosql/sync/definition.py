"""What a copy is of: the query, its key, and the schemas that it was loaded under."""

import contextlib
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mongosql import errors
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import parse_query, run_query
from mongosql.engine.results.result import ResultSchema
from mongosql.inference.columns import with_distinct_names
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.schema import Kind, Origin, Table, TableSource, Type
from mongosql.schema_format import check_version, decode_table, encode_table
from mongosql.sharing import released_formats
from mongosql.sharing.partition import identity
from mongosql.sharing.partitioned_query import learn_exact_schemas
from mongosql.sql.names import Name
from mongosql.sql.text import fold
from mongosql.sync.maintenance_plan import MaintenancePlan, maintenance_plan

FORMAT = 2
RESTART = "run the sync with --restart (restart=True) to load the table afresh"


@dataclass(frozen=True)
class SyncDefinition:
    """What a sync stores about its query, to tell on a later run whether anything changed."""

    sql: str
    key: str
    tables: Mapping[Name, Table]
    identities: Mapping[Name, str]
    columns: Mapping[str, str]  # The SQL type of each.

    def encode(self) -> str:
        tables = [[name, encode_table(t), self.identities[name]] for name, t in self.tables.items()]
        stored = {"sql": self.sql, "key": self.key, "tables": tables, "columns": self.columns}
        return json.dumps({"format": FORMAT, **stored})

    @classmethod
    def decode(cls, text: str) -> "SyncDefinition":
        stored = json.loads(text)
        check_version("The sync's state", stored["format"], FORMAT)
        released = functools.partial(released_formats.decode_table, may_grow=True)
        as_table = released if stored["format"] == 1 else decode_table
        tables = {tuple(name): as_table(table) for name, table, _ in stored["tables"]}
        identities = {tuple(name): found for name, _, found in stored["tables"]}
        return cls(stored["sql"], stored["key"], tables, identities, stored["columns"])


@dataclass(frozen=True)
class BoundSyncQuery:
    """A sync's query after binding: its tables, its result columns and its key."""

    tables: Mapping[Name, Table]
    result_schema: ResultSchema
    key: int  # Its place among the columns.
    stored_types: list[Type | None]  # Of the columns that are fields as they stand.
    maintenance_plan: MaintenancePlan

    @property
    def columns(self) -> dict[str, str]:
        return dict(zip(self.result_schema.names, map(str, self.result_schema.types), strict=True))


def bind(
    context: StatementContext, key: str, tables: Mapping[Name, Table] | None = None
) -> BoundSyncQuery:
    def execute(executor: Executor) -> BoundSyncQuery:
        bound = executor.bound.as_written
        result_schema = bound.result_schema
        place = _key_place(result_schema, key)
        try:
            if not (bound.query and bound.reads_only_mongodb):
                raise Unpushable("it is not a SELECT from collections alone")
            found = maintenance_plan(bound.query, context.statement, key)
        except Unpushable as reason:
            raise errors.NotSupportedError(f"The query cannot be kept in sync: {reason}.") from None
        stored = [bound.query.stored_type(name) for name in result_schema.names]
        return BoundSyncQuery(bound.tables, result_schema, place, stored, found)

    if any(each.is_encrypted for each in context.catalog.capabilities()):
        raise errors.NotSupportedError(
            "A sync would store decrypted fields in clear; connect without auto_encryption_opts."
        )
    parse_query(context.session, context.statement)
    pinned = replace(context, pinned=Pinned(tables, None) if tables else None)
    return run_query(pinned, ParsedQuery(context.statement), execute, planned=False)


def _key_place(result_schema: ResultSchema, key: str) -> int:
    names = list(map(fold, result_schema.names))
    if twice := [name for name in result_schema.names if names.count(fold(name)) > 1]:
        raise errors.ProgrammingError(
            f'The result has two columns "{twice[0]}"; give one an alias.'
        )
    if fold(key) not in names:
        raise errors.ProgrammingError(
            f'The key "{key}" is not a column of the result'
            + errors.suggestion(key, result_schema.names)
        )
    place = names.index(fold(key))
    if result_schema.types[place].id in ("list", "struct", "map", "array", "union"):
        raise errors.NotSupportedError(f'The key "{key}" is nested; cast it to VARCHAR.')
    return place


def define(context: StatementContext, key: str) -> SyncDefinition:
    """By the exact schemas of now."""
    for table in bind(context, key).tables.values():
        context.catalog.invalidate(table.source)
    learn_exact_schemas(context)
    bound = bind(context, key)
    identities = {name: identity(context.session, t.source) for name, t in bound.tables.items()}
    tables = {name: replace(t, inferred=None, identity="") for name, t in bound.tables.items()}
    return SyncDefinition(context.statement.sql, key, tables, identities, bound.columns)


def redefine(context: StatementContext, old: SyncDefinition) -> SyncDefinition:
    """With the fields that are new. It raises if a column of the result would change its type."""
    fresh = define(context, old.key)

    def tables(adds: bool) -> dict[Name, Table]:
        return {
            name: replace(table, row=_merged(old.tables[name].row, table.row, adds))
            for name, table in fresh.tables.items()
        }

    _check_columns(old.columns, bind(context, old.key, tables(adds=False)).columns)
    grown = tables(adds=True)
    return replace(fresh, tables=grown, columns=bind(context, old.key, grown).columns)


def _merged(old: Type, new: Type, adds: bool) -> Type:
    """A type for the values of both. Only with `adds` does it take in fields that had no value."""
    if not old.decoding.holds:
        return new if adds else old
    if old.kind is new.kind is Kind.STRUCT:
        found = {field.path: field for field in new.fields}
        fields = [
            replace(field, type=_merged(field.type, found.pop(field.path, field).type, adds))
            for field in old.fields
        ]
        fields += found.values() if adds else ()
        return replace(new, fields=with_distinct_names(fields))
    if old.kind is new.kind and old.element and new.element:
        return replace(new, element=_merged(old.element, new.element, adds))
    return old if new.decoding.holds <= old.decoding.holds and new.scale <= old.scale else new


def dropped(place: object) -> errors.DataError:
    return errors.DataError(
        f"{place} is no longer the collection that was copied, since it was dropped or renamed;"
        f" the copy is left as it was. Once it is back, {RESTART}."
    )


def changed(how: str) -> errors.DataError:
    return errors.DataError(f"The schema has changed: {how}; {RESTART}.")


def _check_columns(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            was, now = (columns.get(name, "missing") for columns in (old, new))
            raise changed(f'the column "{name}" was {was} and is now {now}')


def replaced_sources(context: StatementContext, definition: SyncDefinition) -> list[TableSource]:
    """The collections that have a new UUID. They were dropped, renamed over, or resharded."""
    return [
        table.source
        for name, table in definition.tables.items()
        if (found := identity(context.session, table.source))
        and definition.identities[name] not in (found, "", "absent")
    ]


def _outline(row: Type) -> list[object]:
    """What a mapping says of a row."""
    parts = ((t.decoding.casts, t.decoding.epoch, [f.path for f in t.fields]) for t in row.walk())
    return [row.sql, *parts]


def check_source(context: StatementContext, definition: SyncDefinition) -> bool:
    """Raises if a table was dropped or mapped anew. True if a sample shows a new column."""
    for name, table in definition.tables.items():
        resolved = context.catalog.names.locate(name)
        if not resolved:
            raise dropped(table.source)
        now = context.catalog.table_at(resolved, context.cancel_scope)
        if now.zone != table.zone:
            raise changed(f"the copy was made with the time zone {table.zone or None}")
        mapped = Origin.MAPPING in (table.origin, now.origin)
        moved = replace(now.source, ownership=None) != replace(table.source, ownership=None)
        if moved or not now.stored or (mapped and _outline(now.row) != _outline(table.row)):
            raise changed(f'"{".".join(name)}" has another mapping')
    with contextlib.suppress(errors.ProgrammingError):
        return bool(bind(context, definition.key).columns.keys() - definition.columns)
    return False
