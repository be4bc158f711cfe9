"""Keeps a table for each matching collection, and with flattening a child table for each array."""

import contextlib
import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from mongosql import errors
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import CollectionInfo
from mongosql.engine.context.statement_context import StatementContext
from mongosql.inference import relational
from mongosql.schema import Table, TableSource, Type
from mongosql.sql.names import Name
from mongosql.sql.text import quote
from mongosql.sync import definition, drift
from mongosql.sync.binding import BoundSyncQuery, bind
from mongosql.sync.definition import SyncDefinition
from mongosql.sync.selection import Selection
from mongosql.sync.steps import concurrency, for_each, step
from mongosql.sync.table_groups import MAIN, SyncedTable, TableGroup, dropped
from mongosql.sync.targets.target import SyncState, SyncTarget

# The collections of MongoDB and of the driver, among them those that exist only during a command.
_INTERNAL = ["system.*", "enxcol_.*", "tmp.agg_out.*", "tmp.mr.*", "tmp*.renameCollection"]
_INTERNAL += ["_mongosql_*", "__mongosql_*"]
_KINDS = {"view": "a view", "timeseries": "a time series"}


def pattern_of(patterns: Sequence[str]) -> str:
    """The regular expression for some glob patterns, of which those with `~` leave out."""
    given = (
        [each.strip() for each in patterns.split(",")] if isinstance(patterns, str) else patterns
    )
    if not (given and all(each.removeprefix("~") for each in given)):
        raise errors.ProgrammingError("The collections must be patterns such as '*' or 'order*'.")
    wanted = [each for each in given if not each.startswith("~")] or ["*"]
    excluded = [*(each[1:] for each in given if each.startswith("~")), *_INTERNAL]
    first, second = ("|".join(map(fnmatch.translate, each)) for each in (excluded, wanted))
    return f"^(?!{first})(?:{second})"


class CollectionSelection(Selection):
    """The collections of the connection's database whose names match."""

    def __init__(
        self, target: SyncTarget, patterns: Sequence[str], flatten: bool, restart: bool
    ) -> None:
        super().__init__()
        if flatten and target.takes_documents:
            raise errors.NotSupportedError(
                "A MongoDB target keeps documents nested; do not flatten."
            )
        self.matching = pattern_of(patterns)
        self._target = target
        self._flatten = flatten
        self._restart = restart
        self._reported: set[str] = set()
        self._collections: set[str] = set()
        self._states: Mapping[str, SyncState] = {}

    def own(self, states: Mapping[str, SyncState]) -> dict[str, SyncState]:
        collections = {name: state.definition.collection for name, state in states.items()}
        return {n: states[n] for n, c in collections.items() if c and re.match(self.matching, c)}

    def check(self, context: StatementContext, states: Mapping[str, SyncState]) -> list[str]:
        database = context.catalog.names.require_database()
        own = self.own(states)
        for name, state in own.items():
            databases = {table.source.database for table in state.definition.tables.values()}
            is_same = state.definition.is_flat == self._flatten and databases <= {database}
            if not (is_same or self._restart or state.definition.array):
                raise errors.ProgrammingError(
                    f'The table "{name}" was made from another database, or with another choice of'
                    f" flattening; {definition.RESTART}."
                )
        return list(own)

    def add_groups(self, context: StatementContext) -> None:
        database = context.catalog.names.require_database()
        listed = context.catalog.names.collections(database)
        self._collections = {each.name for each in listed}
        matching = [each for each in listed if re.match(self.matching, each.name)]
        followed = {source.collection for group in self.groups for source in group.sources}
        states = self._states = self._target.states()
        own = self.own(states)
        self.skipped.clear()
        new = [each for each in matching if each.name not in followed]
        size = concurrency(context)
        for at in range(0, len(new), size):
            self._add(context, new[at : at + size], own)
        for name, state in own.items():
            collection = state.definition.collection
            if not (state.definition.array or collection in self._collections | followed):
                self._report(dropped(TableSource(database, collection), name))
        if not (matching or own):
            self._report(f'No collection of the database "{database}" matches yet.')

    def _add(
        self,
        context: StatementContext,
        collections: Sequence[CollectionInfo],
        own: Mapping[str, SyncState],
    ) -> None:
        """Gives each collection a group, or reports why it is skipped."""
        groups: dict[str, TableGroup] = {}

        def look_up(context: StatementContext, collection: CollectionInfo) -> None:
            context.catalog.names.look_up((collection.name,))  # A distant answer is cached.

        def read_schemas(context: StatementContext, group: TableGroup) -> None:
            with contextlib.suppress(errors.NotSupportedError):  # `start` raises it again.
                group.read_schemas(context)

        if collections[1:]:
            step(context, for_each, look_up, collections)
        for each in collections:
            stored = {n: s for n, s in own.items() if s.definition.collection == each.name}
            with self._skipping(context, each.name):
                groups[each.name] = self._new_group(context, each, stored)
        if collections[1:]:
            self._target.rest()  # Only this thread may close it.
            step(context, for_each, read_schemas, groups.values())
        for name, group in groups.items():
            with self._skipping(context, name):
                step(context, group.start)
                self.groups.append(group)

    @contextlib.contextmanager
    def _skipping(self, context: StatementContext, collection: str) -> Iterator[None]:
        try:
            yield
        except errors.NotSupportedError as reason:
            source = TableSource(context.catalog.names.require_database(), collection)
            self.skipped.add(source)
            self._report(f"{source.database}.{collection} is skipped. {reason}")

    def _new_group(
        self, context: StatementContext, collection: CollectionInfo, stored: Mapping[str, SyncState]
    ) -> TableGroup:
        states = self._states
        name = collection.name
        if kind := _KINDS.get(collection.kind):
            raise errors.NotSupportedError(f"It is {kind}, which has no change stream.")
        if (collection.options or {}).get("capped"):
            raise errors.NotSupportedError("It is capped, so it cannot be read from a snapshot.")
        found = context.catalog.names.look_up((name,))
        if not (
            isinstance(found, ResolvedName) and found.stored and found.description == collection
        ):
            raise errors.NotSupportedError(
                "A view or a mapping gives its name another meaning, or hides some documents."
            )
        if not stored and self._target.is_foreign(name, states):
            raise errors.NotSupportedError(f"{self._target.foreign(name)}.")
        if name in states and not (states[name].definition.collection or self._restart):
            raise errors.NotSupportedError(str(definition.of_another_query(name)))
        if name in states and not states[name].definition.collection:
            stored = {name: states[name]}
        return _CollectionTables(
            self._target, stored, self._restart, name, self._flatten, self._free_name
        )

    def _free_name(self, collection: str, array: Name, own: Sequence[str]) -> str:
        """As in the bridge, a child table gives way to a collection. A table is never renamed."""
        states = self._states
        taken = [*states, *own, *(t.name for group in self.groups for t in group.tables.values())]
        if array:
            taken += self._collections
        while True:
            name = relational.table_name(collection, array, taken)
            if not self._target.is_foreign(name, states):
                break
            taken.append(name)
        if name != (wanted := relational.table_name(collection, array, ())):
            self._report(f'The name "{wanted}" is taken, so its table is called "{name}".')
        return name

    def _report(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            errors.warn(message)


class _CollectionTables(TableGroup):
    """The tables of one collection. They hold the documents' own values, which casts can widen."""

    checks_documents = True

    def __init__(
        self,
        target: SyncTarget,
        stored: Mapping[str, SyncState],
        restart: bool,
        collection: str,
        flatten: bool,
        free_name: Callable[[str, Name, Sequence[str]], str],
    ) -> None:
        super().__init__(target, stored, restart)
        self._collection = collection
        self._flatten = flatten
        self._free_name = free_name
        self._named: list[str] = []

    def _source_names(self, context: StatementContext) -> Sequence[Name]:
        return [(self._collection,)]

    def _table_name(self, array: Name) -> str:
        name = self._free_name(self._collection, array, self._named)
        self._named.append(name)
        return name

    def _define(
        self, context: StatementContext, schemas: Mapping[Name, Table]
    ) -> Mapping[Name, tuple[SyncDefinition, BoundSyncQuery]]:
        [(name, table)] = schemas.items()
        nested = quote(self._collection)
        row = relational.flat_row(table.row) if self._flatten else table.row
        key = [field.name for field in row.fields if field.path[:1] == ("_id",)]
        if not key:
            raise errors.NotSupportedError("Its mapping has no column for _id.")
        sql = f"SELECT {self._columns(MAIN, row)} FROM {nested}"
        bound = bind(context, sql, key, {name: replace(table, row=row)})
        bound = replace(bound, is_unique=bound.plan.id_field is not None)
        main = SyncDefinition(
            sql, bound.key, schemas, self.versions, bound.columns, self._collection, self._flatten
        )
        children = relational.children(table.row) if self._flatten else []
        queries = {
            child.names: (
                f"SELECT {self._columns(child.names, child.row)} FROM {child.query(nested)}",
                [field.name for field in child.row.fields[: child.keys]],
            )
            for child in children
        }
        gone = {*self._stored, *self.tables} - {MAIN, *queries}
        for array in sorted(gone):  # The table of such an array stays, without rows.
            earlier = self._earlier(array)
            assert earlier
            nulls = _as_nulls(earlier.columns)
            queries[array] = f"SELECT {', '.join(nulls)} WHERE false", list(earlier.key)
        defined = {MAIN: (main, bound)}
        for array, (sql, key) in queries.items():
            bound = replace(bind(context, sql, key, schemas, is_child=True), is_empty=array in gone)
            child = replace(main, sql=sql, key=bound.key, columns=bound.columns, array=array)
            defined[array] = replace(child, tables={}, versions={}), bound
        return defined

    def _earlier(self, array: Name) -> SyncDefinition | None:
        if table := self.tables.get(array):
            return table.definition
        return self._stored[array][1].definition if array in self._stored else None

    def _columns(self, array: Name, row: Type) -> str:
        """A flattened field of a new kind has other columns. The old ones stay, as NULL."""
        earlier = self._earlier(array)
        if not earlier or self._starts_afresh or self._is_mapped:
            return "*"
        left = {name: type for name, type in earlier.columns.items() if not row.field(name)}
        return ", ".join(["*", *_as_nulls(left)])

    def _keeps_rows(
        self, old: SyncedTable, new: SyncedTable, schemas: Mapping[Name, Table]
    ) -> bool:
        [was] = self.schemas.values()
        [now] = schemas.values()
        keys = [
            [(name, each.bound.columns[name]) for name in each.bound.key] for each in (old, new)
        ]
        return (
            drift.extends(was.row, now.row, may_widen=True)
            and keys[0] == keys[1]
            and old.bound.plan.has_links == new.bound.plan.has_links
            and self._target.can_alter(old.bound.types, new.bound.types)
        )


def _as_nulls(columns: Mapping[str, str]) -> list[str]:
    return [f"NULL::{type} AS {quote(name)}" for name, type in columns.items()]
