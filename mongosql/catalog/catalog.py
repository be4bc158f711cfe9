"""The tables of one connection, with their cached schemas."""

import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent import futures
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeVar

from bson import Timestamp
from pymongo.errors import OperationFailure

from mongosql import schema
from mongosql.capabilities import Capabilities
from mongosql.catalog import owners, pipelines, shared_schemas, unions
from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.metadata import MetadataCache, is_among
from mongosql.catalog.names import NameResolver, ResolvedName
from mongosql.catalog.policy import Policy
from mongosql.catalog.recent_tables import TRUSTED_SECONDS, Handover, RecentTable
from mongosql.catalog.samples import draw_sample
from mongosql.catalog.server import CollectionInfo, Server
from mongosql.catalog.transaction import Transaction
from mongosql.errors import ProgrammingError
from mongosql.inference.events import WHOLE_DATABASE, event_row
from mongosql.inference.mapping import mapped_row, parse_pipeline
from mongosql.inference.relational import flat_row, flat_row_keeping
from mongosql.inference.sample import sample
from mongosql.options import Options
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.schema import Origin, Table, TableSource
from mongosql.sql.names import NESTED, Name

T = TypeVar("T")

# A connection has its own copy of each schema, which its statements widen. These limit their bytes.
COLLECTION_SCHEMA_BYTES = 256 * 2**20
PIPELINE_SCHEMA_BYTES = 32 * 2**20  # Each search with other words is another table.
HANDED_ON_BYTES = 16 * 2**20
MAX_PREFETCHED = 8  # tables at once
MAX_RECENT = 1000  # names
FILE_SECONDS = 600  # for which the schema of an unchanged file is kept

# The cache's sample of a table, for a sample size and a cluster time.
StoredSample = Callable[[ResolvedName, int, Timestamp, CancelScope], list[bytes] | None]
# It shares schemas between processes. It gets functions that draw a sample and infer from one.
SchemaSource = Callable[
    [ResolvedName, Callable[[], list[bytes]], Callable[[list[bytes]], InferredSchema]],
    InferredSchema,
]


class Catalog:
    """Turns a table name into a Table with its schema, and opens readers on its documents."""

    def __init__(
        self,
        server: Server,
        transaction: Transaction,
        options: Options,
        policy: Policy,
        stored_sample: StoredSample | None,
        schema_source: SchemaSource | None,
    ) -> None:
        self.names = NameResolver(server, policy, options.principal)
        self.transaction = transaction
        self.version = 0  # Counts the changes to this connection's schemas and mappings.
        self.zone = options.timezone or ""
        self._flattens_rows = policy.flattens_rows
        self._options = options
        self._stored_sample = stored_sample or (lambda *_: None)
        self._schema_source = schema_source
        self._inferred: dict[TableSource | str, InferredSchema] = {}  # A file's is by its path.
        self._recent: dict[Name, RecentTable] = {}
        self._inherited: dict[Name, RecentTable] = {}  # From a connection that has closed.
        self._last_write: object = None  # The latest that `renew_unchanged` was told of,
        self._last_write_seen = 0.0  # and when it was first told.

    def set_zone(self, zone: str) -> None:
        self.zone = zone
        self.version += 1
        self._recent.clear()

    def server(self, source: TableSource) -> Server:
        return self.names.server(source.server)

    def capabilities(self) -> list[Capabilities]:
        """Those of every server. If they have changed, a failed statement may now succeed."""
        return [server.capabilities for server in self.names.servers.values()]

    def open_reader(
        self, source: TableSource, cancel_scope: CancelScope, aside: bool = False
    ) -> wire.CollectionReader:
        """Opens a reader for the source.

        A read `aside` from the query, such as a sample, joins the transaction only if the
        transaction has written to that collection.
        """
        client = self.server(source).client
        outside = source.server or (aside and not self.transaction.has_written(source))
        return wire.CollectionReader(
            wire.raw_collection(client, source.database, source.collection),
            cancel_scope,
            {},
            self.prefix(source),
            None if outside else self.transaction.shared,
            members=unions.member_prefixes(source),
        )

    def prefix(self, source: TableSource) -> list[wire.Stage]:
        """Returns the stages that start every read: the owner filter and the mapping's pipeline."""
        stages: list[wire.Stage] = [*parse_pipeline(source.pipeline)] if source.pipeline else []
        if source.ownership and source.hidden:
            visible = owners.visible(source.ownership.field, self.principal(source))
            return pipelines.with_filter(stages, visible)
        return stages

    def open_unselected(
        self, source: TableSource, cancel_scope: CancelScope, first: wire.Stage | None = None
    ) -> wire.CollectionReader:
        """Opens a reader of some documents that a pipeline would give if it filtered out none.

        They show which columns a search has, even if its own hits lack them.
        """
        reader = self.open_reader(replace(source, pipeline=""), cancel_scope, aside=True)
        shaping = pipelines.without_selection(parse_pipeline(source.pipeline))
        some = [*filter(None, [first]), {"$limit": self._options.sample_size}]
        return replace(reader, prefix=[*reader.prefix, *some, *shaping], shared=None)

    def principal(self, source: TableSource) -> str:
        if name := self._options.principal or self.names.servers[""].user:
            return name
        raise ProgrammingError(
            f"The documents of {source} have owners; connect with principal=, or as a MongoDB user."
        )

    def measure_once(self, table: Table, what: Hashable, measure: Callable[[], T]) -> T:
        """A costly measurement of a table's documents, which other connections may have made."""
        source = table.source
        key = what, table.identity, self._options.principal if source.hidden else None
        return self.server(source).metadata.measurement(source, key, measure)

    def require(self, name: Name) -> ResolvedName:
        return self.names.locate(name) or self.names.missing(name)

    def table(self, name: Name, cancel_scope: CancelScope) -> Table | None:
        nested = self._flattens_rows and name[0] == NESTED and len(name) > 1
        generation = MetadataCache.generation
        started = time.monotonic()
        until = self.trusted_until()
        resolved = self.names.locate(name[nested:])
        if resolved is None:
            self._recent.pop(name, None)
            return None
        table = self.table_at(resolved, cancel_scope, nested)
        known = self.inferred_schema(table)
        self._recent.pop(name, None)
        self._recent[name] = RecentTable(resolved, table, known, generation, until, started)
        if len(self._recent) > MAX_RECENT:
            del self._recent[next(iter(self._recent))]
        return table

    def prefetch(
        self, names: Sequence[Name], cancel_scope: CancelScope, meanwhile: Callable[[], object]
    ) -> None:
        """Asks a distant server at the same time for all that new tables will need.

        An error is left for the statement to meet again, in its usual order.
        """
        new = [name for name in names if name not in self._recent][:MAX_PREFETCHED]
        if not (new and self.names.servers[""].is_far) or self.transaction.shared:
            return

        def fetch(name: Name) -> None:
            resolved = self.names.locate(name[name[0] == NESTED :])
            if not (resolved and resolved.stored):
                return
            source = resolved.source
            identity = str(resolved.description.identity or "")
            ask = self.server(source).statistics
            asked = cancel_scope.submit(
                lambda: ask(source.database, source.collection, True, identity)
            )
            self.table_at(resolved, cancel_scope)
            asked.result()

        fetching = [cancel_scope.submit(functools.partial(fetch, name)) for name in new]
        meanwhile()
        futures.wait(fetching)

    def remember(self, name: Name, resolved: ResolvedName, table: Table) -> None:
        """Notes a table that was resolved some time ago, so that `recent` can renew it."""
        known = self.inferred_schema(table)
        self._recent[name] = RecentTable(resolved, table, known, MetadataCache.generation, 0)

    def trusted_until(self) -> float:
        options = self._options
        seconds = max(TRUSTED_SECONDS, options.max_staleness if options.cache else 0)
        return time.monotonic() + min(seconds, options.schema_ttl)

    def renew_unchanged(self, names: Iterable[Name], last_write: object) -> None:
        """Trusts the names again if they must still mean the same, as after no write at all."""
        now = time.monotonic()
        if last_write != self._last_write:
            self._last_write, self._last_write_seen = last_write, now
        known = {n: each for n in names if (each := self._recent.get(n)) and each.is_unchanged}
        doubtful = {
            name: each.resolved
            for name, each in known.items()
            if each.resolved_at < self._last_write_seen or each.table.source.server
        }
        is_due = any(known[name].until < now for name in doubtful)
        confirmed = self.names.still_plain(doubtful) if is_due else set()
        for name, each in known.items():
            if name in confirmed or name not in doubtful:
                each.resolved_at, each.until = now, self.trusted_until()

    def last_resolved(self, name: Name) -> ResolvedName | None:
        return known.resolved if (known := self._recent.get(name)) else None

    def recent(self, name: Name, renew: bool = False) -> RecentTable | None:
        """The name's table, if the name was resolved a moment ago.

        With `renew`, an older entry counts too if the name still resolves to the same.
        """
        known = self._recent.get(name) or self._adopt(name)
        if known and known.schema:
            known.schema.note_use()
        if known is None or known.is_trusted:
            return known
        until = self.trusted_until()
        if renew and known.is_unchanged and self.names.look_up(name) == known.resolved:
            known.until = until
            return known
        return None

    def hand_on(self, key: object, plans: object) -> None:
        """Leaves the tables and the plans to the next connection that has an equal key."""
        server = self.names.servers[""]
        tables = {**self._inherited, **self._recent}
        size = sum(each.schema.size for each in tables.values() if each.schema)
        is_changed = self.version or self.transaction.writes
        if server.write_at_connect and size <= HANDED_ON_BYTES and not is_changed:
            server.deployment.handed_on.append(
                Handover(key, server.write_at_connect, tables, plans)
            )

    def inherit(self, key: object) -> Any:
        """The plans of a closed connection, if nothing has been written since that one opened."""
        server = self.names.servers[""]
        with contextlib.suppress(IndexError):
            handover: Handover = server.deployment.handed_on.pop()
            if (handover.key, handover.last_write) == (key, server.write_at_connect):
                self._inherited = handover.tables
                return handover.plans
        return None

    def _adopt(self, name: Name) -> RecentTable | None:
        """An inherited table counts if nothing has been written until now either."""
        known = self._inherited.pop(name, None)
        if not (known and known.is_unchanged) or known.table.source in self._inferred:
            return None
        server = self.names.servers[""]
        until = self.trusted_until()
        if self.version or not server.is_unwritten_since_connect():
            self._inherited = {}
            return None
        known.until = until
        self._recent[name] = known
        if known.schema:
            self._inferred[known.table.source] = known.schema
        return known

    def verifiable_identity(self, resolved: ResolvedName) -> object:
        """The collection's UUID, if its server refuses a command that names another. Else None."""
        source, identity = resolved.source, resolved.description.identity
        verifies = identity and resolved.stored and self.server(source).verifies_identity(source)
        return identity if verifies else None

    def viewer(self, source: TableSource) -> Hashable:
        """Who reads the source. What was learned from its documents is kept for this key."""
        return self.server(source).deployment, self._options.principal if source.hidden else None

    def table_at(
        self, resolved: ResolvedName, cancel_scope: CancelScope, nested: bool = False
    ) -> Table:
        infers = resolved.mapping is None or resolved.mapping.needs_sample
        return self._table(resolved, self.learn(resolved, cancel_scope) if infers else None, nested)

    def exact_table(self, resolved: ResolvedName, cancel_scope: CancelScope) -> Table:
        """Returns the table with a schema learned from all documents, without caching it."""
        if resolved.mapping and not resolved.mapping.needs_sample:
            return self._table(resolved, None)
        inferred_schema = self._infer(resolved, cancel_scope, is_shared=False)
        reader = self.open_reader(resolved.source, cancel_scope, aside=True)
        inferred_schema.analyze(reader)
        return self._table(resolved, inferred_schema)

    def _table(
        self, resolved: ResolvedName, inferred_schema: InferredSchema | None, nested: bool = False
    ) -> Table:
        mapping, description, source = resolved.mapping, resolved.description, resolved.source
        rules = (mapping.options if mapping else {}).get("onMismatch", "").split(",")
        casts = "cast" in rules
        on_mismatch = rules[-1] if rules[-1] in ("error", "null") else self._options.on_mismatch
        # A user who may not see a collection's options must assume that it has a collation.
        may_be_collated = description.options or self.server(source).capabilities.has("collation")
        inferred = inferred_schema.row if inferred_schema else None
        if inferred_schema and source.start:
            document = None if inferred_schema.blank else inferred
            inferred = event_row(document, source.collection == WHOLE_DATABASE)
        row = inferred.in_zone(self.zone) if inferred else schema.struct(())
        if mapping and mapping.columns:
            row = mapped_row(mapping, row, casts, self.server(source).legacy_uuids, self.zone)
        optional = tuple(f for f in row.fields if mapping and f.name in mapping.optional_columns)
        if optional:
            row = replace(row, fields=tuple(f for f in row.fields if f not in optional))
        traits = schema.COLLECTION_TRAITS
        if source.start:
            traits = replace(traits, is_stream=True, is_endless=not source.stop)
        if self._flattens_rows and not nested:
            row = self.flat_row(resolved, row)
        return Table(
            source,
            row,
            inferred_schema.origin if inferred_schema else Origin.MAPPING,
            resolved.stored,
            description.collated and bool(may_be_collated) and not source.start,
            on_mismatch == "null",
            inferred_schema.row if inferred_schema else None,
            casts=casts,
            text_errors=self.server(source).text_errors,
            identity=str(description.identity or ""),
            traits=traits,
            zone=self.zone,
            optional=optional,
        )

    def flat_row(self, resolved: ResolvedName, row: schema.Type) -> schema.Type:
        """The bridge's columns for a nested row. An array with a geospatial index is among them."""
        paths = self.geospatial_paths(resolved, row)
        return flat_row_keeping(row, paths) if paths else flat_row(row)

    def geospatial_paths(self, resolved: ResolvedName, row: schema.Type) -> list[tuple[str, ...]]:
        source = resolved.source
        server = self.server(resolved.source)
        if resolved.is_derived or not any(type.kind is schema.Kind.LIST for type in row.walk()):
            return []
        name = source.database, source.collection
        indexes = server.metadata.listing(("indexes", *name), lambda: server.indexes(*name) or [])
        keys = (item for index in indexes for item in index["key"].items())
        return [tuple(key.split(".")) for key, kind in keys if kind in ("2d", "2dsphere")]

    def learn(self, resolved: ResolvedName, cancel_scope: CancelScope) -> InferredSchema:
        source = resolved.source
        if known := self._cached_schema(source, resolved.description, cancel_scope):
            return known
        # A sample that sees the transaction's own writes is not for other connections.
        is_shared = bool(self._options.schema_ttl) and not self._sees_own_writes(source)
        new = self._infer(resolved, cancel_scope, is_shared)
        if new.blank and source.pipeline and not source.members:
            new = self._infer_unselected(resolved, cancel_scope)
        return self._cache_schema(source, new, cancel_scope)

    def _infer_unselected(
        self, resolved: ResolvedName, cancel_scope: CancelScope
    ) -> InferredSchema:
        """The schema of a pipeline that gives no documents now. It lasts for one statement."""
        source, documents = resolved.source, []
        with contextlib.suppress(OperationFailure):  # A stage may need the filter before it.
            reader = self.open_unselected(source, cancel_scope)
            documents = sample(reader, self._options.sample_size, stored=False)
        description, uuids = resolved.description, self.server(source).legacy_uuids
        if not (documents or pipelines.without_selection(parse_pipeline(source.pipeline))):
            description = self.names.describe(source) or description  # It may have a validator.
        inferred_schema = InferredSchema(source, description, documents, 0, uuids)
        # Later attempts at the statement must find this schema, with what they have added to it.
        inferred_schema.description = resolved.description
        inferred_schema.expires = time.monotonic()
        return inferred_schema

    def file_schema(
        self, path: str, version: object, read: Callable[[], list[bytes]], scope: CancelScope
    ) -> InferredSchema:
        """The schema of the BSON files at a path. It is inferred again if `version` changes."""
        description = CollectionInfo(path, options={}, identity=version)
        if known := self._cached_schema(path, description, scope):
            return known
        uuids = self.names.servers[""].legacy_uuids
        new = InferredSchema(TableSource("", path), description, read(), FILE_SECONDS, uuids)
        return self._cache_schema(path, new, scope)

    def _cached_schema(
        self, key: TableSource | str, description: CollectionInfo, scope: CancelScope
    ) -> InferredSchema | None:
        """A schema does not expire during a statement, which would lose what that has added."""
        known = self._inferred.get(key)
        if not known or known.expires < scope.started or known.description != description:
            return None
        known.note_use()
        return known

    def _cache_schema(
        self, key: TableSource | str, new: InferredSchema, scope: CancelScope
    ) -> InferredSchema:
        """Makes room among the schemas of the same sort. The least recently used go first."""
        new.note_use()
        self._inferred[key] = new
        is_pipeline = bool(new.source.pipeline)
        alike = [
            (known.needed_until, other, known.size)
            for other, known in list(self._inferred.items())
            if bool(known.source.pipeline) == is_pipeline
        ]
        limit = PIPELINE_SCHEMA_BYTES if is_pipeline else COLLECTION_SCHEMA_BYTES
        excess = sum(size for _, _, size in alike) - limit
        for needed_until, old, size in sorted(alike, key=itemgetter(0)):
            if excess <= 0 or needed_until >= scope.started:
                break
            excess -= size
            self._inferred.pop(old, None)
            self._recent = {n: r for n, r in self._recent.items() if r.table.source != old}
        return new

    def _infer(
        self, resolved: ResolvedName, cancel_scope: CancelScope, is_shared: bool
    ) -> InferredSchema:
        source = resolved.source
        options = self._options
        server = self.server(source)
        open_reader = functools.partial(self.open_reader, cancel_scope=cancel_scope, aside=True)
        draw = functools.partial(draw_sample, resolved, open_reader, options.sample_size)

        def infer(documents: list[bytes]) -> InferredSchema:
            lifetime = options.schema_ttl
            return InferredSchema(
                source, resolved.description, documents, lifetime, server.legacy_uuids
            )

        def stored(moment: Timestamp) -> list[bytes] | None:
            return self._stored_sample(resolved, options.sample_size, moment, cancel_scope)

        if not is_shared:
            return infer(draw())
        if self._schema_source:
            shared = self._schema_source(resolved, draw, infer)
            return shared.copy(options.schema_ttl, time.monotonic())
        return shared_schemas.infer(server, resolved, open_reader, options, stored)

    def _sees_own_writes(self, source: TableSource) -> bool:
        members = (replace(source, collection=name) for name in source.members)
        return any(map(self.transaction.has_written, [source, *members]))

    def inferred_schema(self, table: Table) -> InferredSchema | None:
        """Returns the table's cached schema, or None if all its columns are declared."""
        return self._inferred.get(table.source) if table.inferred else None

    def widen(self, table: Table, documents: Iterable[bytes]) -> bool:
        """Widens the cached schema by the documents. Returns whether it differs from `table`'s."""
        if inferred_schema := self.inferred_schema(table):
            self.version += inferred_schema.widen(documents)
        return inferred_schema is not None and inferred_schema.row != table.inferred

    def invalidate(self, *sources: TableSource) -> None:
        """Drops the cached names and metadata, and the schemas of the given collections."""
        self.version += 1
        self._recent.clear()
        for source in sources:
            for key, known in list(self._inferred.items()):
                if known.source.server == source.server and is_among(known.source, (source,)):
                    del self._inferred[key]
        MetadataCache.invalidate(*sources)

    def disconnect(self, name: str) -> None:
        """Close a data connection, if there is one of that name."""
        if server := self.names.servers.pop(name, None):
            server.close()
        self.invalidate(*(s.source for s in self._inferred.values() if s.source.server == name))
