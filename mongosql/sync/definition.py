"""What a copy is of: the query, its key, and the schemas that it was loaded under."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mongosql import errors
from mongosql.engine.call import Call, Pinned
from mongosql.engine.prepared import Prepared
from mongosql.engine.result import Heading
from mongosql.engine.run import Run
from mongosql.engine.select import attempt, prepare
from mongosql.inference.columns import distinct_names
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.scopes import Name
from mongosql.pushdown.terms import Unpushable
from mongosql.schema import Kind, Origin, Steps, Table, Type
from mongosql.sharing.division import learn_exactly
from mongosql.sharing.partition import identity
from mongosql.sharing.plan_format import as_table, from_table
from mongosql.sqltext import fold
from mongosql.sync.recipe import Recipe, recipe

FORMAT = 1
RESTART = "run the sync with --restart (restart=True) to load the table afresh"


@dataclass(frozen=True)
class Definition:
    sql: str
    key: str
    tables: Mapping[Name, Table]
    identities: Mapping[Name, str]
    columns: Mapping[str, str]  # The SQL type of each.

    def encode(self) -> str:
        tables = [[name, from_table(t), self.identities[name]] for name, t in self.tables.items()]
        stored = {"sql": self.sql, "key": self.key, "tables": tables, "columns": self.columns}
        return json.dumps({"format": FORMAT, **stored})

    @classmethod
    def decode(cls, text: str) -> "Definition":
        stored = json.loads(text)
        if stored["format"] != FORMAT:
            raise errors.NotSupportedError(
                f"The sync's state has the format {stored['format']}, and this release knows"
                f" {FORMAT}; upgrade mongosql-dbapi."
            )
        tables = {tuple(name): _stored_table(table) for name, table, _ in stored["tables"]}
        identities = {tuple(name): found for name, _, found in stored["tables"]}
        return cls(stored["sql"], stored["key"], tables, identities, stored["columns"])


def _stored_table(stored: dict[str, Any]) -> Table:
    """The first release did not store which documents may get new fields."""

    def opened(steps: Steps, type: Type) -> Type:
        paths = (field.path[:end] for field in type.fields for end in range(len(field.path)))
        return replace(type, open=frozenset(paths))

    table = as_table(stored)
    is_unmarked = "reading" not in stored and table.origin is Origin.SAMPLE
    return replace(table, row=table.row.changed(opened)) if is_unmarked else table


@dataclass(frozen=True)
class Bound:
    """A query as DuckDB and the planner see it."""

    tables: Mapping[Name, Table]
    heading: Heading
    key: int  # Its place among the columns.
    stored_types: list[Type | None]  # Of the columns that are fields as they stand.
    recipe: Recipe

    @property
    def columns(self) -> dict[str, str]:
        return dict(zip(self.heading.names, map(str, self.heading.types), strict=True))


def bind(call: Call, key: str, tables: Mapping[Name, Table] | None = None) -> Bound:
    def finish(run: Run, plan: Plan, heading: Heading) -> Bound:
        place = _key_place(heading, key)
        try:
            if run.reads_others or not (run.query and run.query.self_contained):
                raise Unpushable("it is not a SELECT from collections alone")
            found = recipe(run.query, call.statement, key)
        except Unpushable as reason:
            raise errors.NotSupportedError(f"The query cannot be kept in sync: {reason}.") from None
        run.expect_strays()
        stored = [run.query.stored_type(name) for name in heading.names]
        return Bound(run.tables, heading, place, stored, found)

    prepare(call.context, call.statement)
    pinned = replace(call, pinned=Pinned(tables, None) if tables else None)
    return attempt(pinned, Prepared(call.statement), finish, planned=False)


def _key_place(heading: Heading, key: str) -> int:
    names = list(map(fold, heading.names))
    if twice := [name for name in heading.names if names.count(fold(name)) > 1]:
        raise errors.ProgrammingError(
            f'The result has two columns "{twice[0]}"; give one an alias.'
        )
    if fold(key) not in names:
        raise errors.ProgrammingError(
            f'The key "{key}" is not a column of the result{errors.suggestion(key, heading.names)}'
        )
    if heading.types[names.index(fold(key))].id in ("list", "struct", "map", "array", "union"):
        raise errors.NotSupportedError(f'The key "{key}" is nested; cast it to VARCHAR.')
    return names.index(fold(key))


def define(call: Call, key: str) -> Definition:
    """By the exact schemas of now."""
    for table in bind(call, key).tables.values():
        call.catalog.forget(table.place)
    learn_exactly(call)
    bound = bind(call, key)
    identities = {name: identity(call.context, t.place) for name, t in bound.tables.items()}
    tables = {name: replace(t, inferred=None, identity="") for name, t in bound.tables.items()}
    return Definition(call.statement.sql, key, tables, identities, bound.columns)


def redefine(call: Call, old: Definition) -> Definition:
    """With the fields that are new. It raises if a column of the result would change its type."""
    fresh = define(call, old.key)

    def tables(adds: bool) -> dict[Name, Table]:
        return {
            name: replace(table, row=_merged(old.tables[name].row, table.row, adds))
            for name, table in fresh.tables.items()
        }

    _check_columns(old.columns, bind(call, old.key, tables(adds=False)).columns)
    grown = tables(adds=True)
    return replace(fresh, tables=grown, columns=bind(call, old.key, grown).columns)


def _merged(old: Type, new: Type, adds: bool) -> Type:
    """A type for the values of both. Only with `adds` does it take in fields that had no value."""
    if not old.holds:
        return new if adds else old
    if old.kind is new.kind is Kind.STRUCT:
        found = {field.path: field for field in new.fields}
        fields = [
            replace(field, type=_merged(field.type, found.pop(field.path, field).type, adds))
            for field in old.fields
        ]
        fields += found.values() if adds else ()
        names = distinct_names([field.name for field in fields])
        named = (replace(field, name=name) for field, name in zip(fields, names, strict=True))
        return replace(new, fields=tuple(named))
    if old.kind is new.kind and old.element and new.element:
        return replace(new, element=_merged(old.element, new.element, adds))
    return old if new.holds <= old.holds and new.scale <= old.scale else new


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


def check_source(call: Call, definition: Definition) -> bool:
    """Raises if a table was dropped or mapped anew. True if a sample shows a new column."""
    for name, table in definition.tables.items():
        located = call.catalog.names.locate(name)
        found, known = identity(call.context, table.place), definition.identities[name]
        if not located or (found and known not in (found, "", "absent")):
            raise dropped(table.place)
        now = call.catalog.table_at(located, call.control)
        mapped = Origin.MAPPING in (table.origin, now.origin)
        moved = replace(now.place, ownership=None) != replace(table.place, ownership=None)
        if moved or not now.stored or (mapped and now.row != table.row):
            raise changed(f'"{".".join(name)}" has another mapping')
    with contextlib.suppress(errors.ProgrammingError):
        return bool(bind(call, definition.key).columns.keys() - definition.columns)
    return False
