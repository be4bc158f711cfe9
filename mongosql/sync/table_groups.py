"""The target tables that are computed from the same source schemas, and how they follow drift."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mongosql import errors
from mongosql.catalog.names import ResolvedName
from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.client.retry import retried
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import Origin, Table, TableSource
from mongosql.sql.names import Name
from mongosql.sync import definition, drift
from mongosql.sync.binding import BoundSyncQuery
from mongosql.sync.definition import SourceVersion, SyncDefinition
from mongosql.sync.delta import Delta, SnapshotReader, TooManyChanges
from mongosql.sync.snapshot import Snapshot
from mongosql.sync.targets.target import SyncState, SyncTarget, TableChange

log = logging.getLogger("mongosql.sync")

DRIFT = "its documents have changed their schema"
MAIN: Name = ()  # In place of an array's path, it stands for the table that is no child table.


@dataclass
class SyncedTable:
    """A table of the target, as it should be and as it is stored."""

    name: str
    definition: SyncDefinition
    bound: BoundSyncQuery
    stored: SyncDefinition | None  # None if the target does not have the table yet.
    needs_load: bool


class TableGroup(ABC):
    """The table of one query, or the tables of one collection."""

    checks_documents = False  # Each changed document is fetched, and checked against the schema.

    def __init__(self, target: SyncTarget, stored: Mapping[str, SyncState], restart: bool) -> None:
        """`stored` has the states of the group's own tables."""
        self._target = target
        self._stored = {state.definition.array: (name, state) for name, state in stored.items()}
        self._starts_afresh = restart or MAIN not in self._stored
        self.tables: dict[Name, SyncedTable] = {}  # By the path of each child table's array.
        self.schemas: Mapping[Name, Table] = {}
        self.versions: Mapping[Name, SourceVersion] = {}
        self.position = 0  # The cluster time that all tables have, unless they need a load.
        self.is_gone = False  # A source collection is missing, so the tables are left as they are.

    @abstractmethod
    def _source_names(self, context: StatementContext) -> Sequence[Name]: ...

    @abstractmethod
    def _define(
        self, context: StatementContext, schemas: Mapping[Name, Table]
    ) -> Mapping[Name, tuple[SyncDefinition, BoundSyncQuery]]:
        """Each table's definition under these schemas, the main table first."""

    @abstractmethod
    def _table_name(self, array: Name) -> str: ...

    @property
    def sources(self) -> set[TableSource]:
        return {table.source for table in self.schemas.values()}

    @property
    def _is_mapped(self) -> bool:
        return any(version.mapping for version in self.versions.values())

    @property
    def needs_load(self) -> bool:
        return any(table.needs_load for table in self.tables.values())

    def read_schemas(self, context: StatementContext) -> None:
        """The part of `start` that reads the documents of new tables."""
        if self._starts_afresh and not self.schemas:
            resolved = {name: context.catalog.require(name) for name in self._source_names(context)}
            self.schemas = self._exact(context, resolved)
            self.versions = {name: _version(found) for name, found in resolved.items()}

    def start(self, context: StatementContext) -> None:
        """Takes up the stored tables, or defines new ones."""
        if self._starts_afresh:
            self.read_schemas(context)
            self._adopt(context, self.schemas, "")
            return
        main = self._stored[MAIN][1]
        self.position = min(state.position for _, state in self._stored.values())
        self.schemas = main.definition.tables
        self.versions = main.definition.versions
        for zone in {each.zone for each in self.schemas.values()} - {context.catalog.zone}:
            raise definition.changed(f"the copy was made with the time zone {zone or None}")
        self._adopt(context, self.schemas, "")
        for table in self.tables.values():
            columns = list(table.stored.columns) if table.stored else []
            if columns and not self._target.is_intact(table.name, columns, table.bound.plan):
                self.load_again("it was altered or dropped in the target")
        self.review(context)

    def review(self, context: StatementContext, why: str = "") -> None:
        """Looks for collections that were dropped, replaced or mapped anew. `why` forces a load."""
        resolved = {}
        for name, table in self.schemas.items():
            if not (found := self._locate(context, name, table.source)):
                if not self.is_gone:
                    context.execution.notify(dropped(table.source, self.tables[MAIN].name))
                self.is_gone = True
                return
            resolved[name] = found
            if self.is_gone or self.versions[name].identity not in (_version(found).identity, ""):
                why = f"{table.source} was replaced"
            if self._is_mapped_anew(name, found):
                why = f"{table.source} has another mapping"
        self.is_gone = False
        if why:
            schemas = self._exact(context, resolved)
            self.versions = {name: _version(found) for name, found in resolved.items()}
            self._adopt(context, schemas, why)
            self.load_again(why)

    def _is_mapped_anew(self, name: Name, found: ResolvedName) -> bool:
        stored = self.schemas[name]
        if mapping := self.versions[name].mapping:
            return mapping != _version(found).mapping
        # A state of an earlier format does not say which mapping it had.
        had_mapping = stored.origin is Origin.MAPPING or stored.source.flatten
        return bool(had_mapping or _version(found).mapping)

    def _locate(
        self, context: StatementContext, name: Name, source: TableSource
    ) -> ResolvedName | None:
        """What the name means now, or None if the collection is gone."""
        described = context.catalog.names.describe(source)
        if not (described and described.kind == "collection"):
            return None
        found = context.catalog.names.look_up(name)
        if isinstance(found, ResolvedName) and found.stored and str(found.source) == str(source):
            return found
        raise definition.changed(f'"{".".join(name)}" no longer means the collection {source}')

    def _exact(
        self, context: StatementContext, resolved: Mapping[Name, ResolvedName]
    ) -> dict[Name, Table]:
        """Schemas from all documents. An inferred one keeps the fields that it has had."""
        self._target.rest()
        schemas = {}
        for name, found in resolved.items():
            table = context.catalog.exact_table(found, context.cancel_scope)
            if (old := self.schemas.get(name)) and not self._is_mapped_anew(name, found):
                table = replace(table, row=drift.merged(old.row, table.row))
            schemas[name] = replace(table, inferred=None, identity="")
        return schemas

    def _adopt(self, context: StatementContext, schemas: Mapping[Name, Table], why: str) -> None:
        """Binds the tables to these schemas, and marks those that cannot simply be altered."""
        tables = {}
        for array, (defined, bound) in self._define(context, schemas).items():
            old = self.tables.get(array)
            name, state = self._stored.get(array, ("", None))
            stored = old.stored if old else state and state.definition
            table = SyncedTable(old.name if old else name, defined, bound, stored, True)
            table.name = table.name or self._table_name(array)
            if stored and not self._starts_afresh:
                for column in stored.columns.keys() - defined.columns.keys():
                    raise definition.changed(f'"{table.name}" would lose its column "{column}"')
                is_alike = schemas == self.schemas and stored.columns == defined.columns
                keeps_rows = is_alike or (old and self._keeps_rows(old, table, schemas))
                table.needs_load = not keeps_rows or bool(old and old.needs_load)
                if table.needs_load and not (old and old.needs_load):
                    log.info('The table "%s" is loaded again, since %s.', table.name, why or DRIFT)
            tables[array] = table
        self.tables = tables
        self.schemas = schemas
        if tables[MAIN].needs_load:
            self.load_again("")

    def _keeps_rows(
        self, old: SyncedTable, new: SyncedTable, schemas: Mapping[Name, Table]
    ) -> bool:
        """Whether the stored rows are right under the new schemas, once the table is altered."""
        return False

    def load_again(self, why: str) -> None:
        if why and not self.tables[MAIN].needs_load:
            log.info('The table "%s" is loaded again, since %s.', self.tables[MAIN].name, why)
        for table in self.tables.values():
            table.needs_load = True

    def changes(self, context: StatementContext, snapshot: Snapshot) -> list[TableChange]:
        """What brings the tables to the snapshot's time. It may change their definitions."""

        def learn(error: Exception) -> bool:
            return isinstance(error, errors.DataError) and self._learn(context, snapshot, True)

        if self.checks_documents:
            self._learn(context, snapshot, False)
        return retried(lambda: self._changes(context, snapshot), learn, longest_pause=0)

    def _learn(self, context: StatementContext, snapshot: Snapshot, has_failed: bool) -> bool:
        """Widens the schemas so that the changed documents fit. Returns whether any has changed."""
        schemas = {}
        for name, table in self.schemas.items():
            documents = snapshot.documents(context, table.source)
            uuids = context.catalog.server(table.source).legacy_uuids
            if grown := drift.with_new_fields(table, documents, uuids, not self._is_mapped):
                schemas[name] = grown
        if len(schemas) < len(self.schemas) or (has_failed and schemas == self.schemas):
            resolved = {n: self._locate(context, n, t.source) for n, t in self.schemas.items()}
            if not all(resolved.values()):
                return False
            found = {name: each for name, each in resolved.items() if each}
            schemas = self._exact(context, found)
            self.versions = {  # Only a review may accept another collection.
                name: _version(each)._replace(identity=self.versions[name].identity)
                for name, each in found.items()
            }
        if schemas == self.schemas:
            return False
        self._adopt(context, schemas, DRIFT)
        return True

    def _changes(self, context: StatementContext, snapshot: Snapshot) -> list[TableChange]:
        try:
            deltas = list(self._deltas(context, snapshot))
        except TooManyChanges:
            self.load_again("that is quicker than applying so many changes")
            deltas = list(self._deltas(context, snapshot))
        return [
            TableChange(table.name, table.bound, delta, table.definition, table.stored)
            for table, delta in deltas
        ]

    def _deltas(
        self, context: StatementContext, snapshot: Snapshot
    ) -> Iterator[tuple[SyncedTable, Delta]]:
        def reader(table: SyncedTable) -> SnapshotReader:
            spools: Mapping[TableSource, DocumentSpool] = snapshot.spools
            if self.checks_documents and not table.needs_load:
                spools = {source: snapshot.documents(context, source) for source in self.sources}
            as_documents = self._target.takes_documents
            return SnapshotReader(context, table.bound, snapshot.moment, spools, as_documents)

        main, *children = self.tables.values()
        if main.needs_load:
            self._target.rest()
            yield from ((table, reader(table).everything()) for table in self.tables.values())
            return
        changed = [snapshot.ids(table.source) for table in main.bound.plan.tables]
        recall = functools.partial(self._target.recall, main.name)
        delta = reader(main).since(changed, recall, self._target.most)
        yield main, delta
        for child in children:  # A document's child rows go with its row of the main table.
            if child.needs_load:
                yield child, reader(child).everything()
            elif not child.bound.is_empty:
                yield child, replace(reader(child).everything(), gone=delta.gone)

    def committed(self, position: int) -> None:
        self.position = position
        self._starts_afresh = False
        for table in self.tables.values():
            table.stored = table.definition
            table.needs_load = False


def dropped(source: object, table: str) -> str:
    return f'{source} was dropped or renamed, so "{table}" is kept as it is until that is back.'


def _version(resolved: ResolvedName) -> SourceVersion:
    identity = str(resolved.description.identity or "")
    if resolved.mapping and (resolved.mapping.columns or resolved.source.flatten):
        return SourceVersion(identity, resolved.mapping.sql())
    return SourceVersion(identity)
