"""`TableCache`: one connection's use of the cache, and its proofs that copies are fresh."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import platformdirs
from bson import Timestamp
from pymongo.errors import OperationFailure

from mongosql.cache.cached_copy import CachedCopy
from mongosql.cache.changed_ids import FEED_FAILURES, FEED_SECONDS, ChangedIds, open_feed
from mongosql.cache.columns import columns_of, digest, includes
from mongosql.cache.copy_writer import OpenCursor
from mongosql.cache.files import Damaged
from mongosql.cache.folder import CacheFolder, CopyFolder, Unavailable, Usage, unmap_removed
from mongosql.cache.lag import await_members
from mongosql.cache.manifest import Manifest
from mongosql.cache.primary import PrimaryState, ask_primary, server_refusal, shares_history
from mongosql.cache.refresh import Demand, Refresh
from mongosql.cache.sharded import ask_shards, await_stream
from mongosql.catalog.catalog import Catalog
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import Server
from mongosql.catalog.transaction import Transaction
from mongosql.errors import NotSupportedError, ScanLost
from mongosql.lazy import cached_property
from mongosql.options import Options
from mongosql.scan.changes.change_feed import CollectionGone
from mongosql.scan.changes.cluster_times import as_number
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.refusals import first_error, is_unauthorized
from mongosql.scan.cursors.resume import REPLACED
from mongosql.schema import Table, TableSource, Type
from mongosql.sql.names import Name

RECENT_SECONDS = 1  # An older answer of the primary is not used for a snapshot.
RECENT_ON_SHARDS = 60  # The same for a sharded cluster, where a new answer costs much more.
_INTERNAL = ("admin", "config", "local")


class CacheAnswer(NamedTuple):
    """The copies for one statement, and the reason for each table that has none."""

    copies: dict[TableSource, CachedCopy]
    refusals: dict[TableSource, str]
    moment: int = 0  # A cluster time at which all the copies were right.
    age: float = 0  # Seconds since the primary confirmed that, if it was before the statement.


class _Proof(NamedTuple):
    """That a copy was fresh, and that this connection's login was allowed to read it."""

    state: PrimaryState
    epoch: object


class TableCache:
    """Gives a statement copies of its collections, all at one cluster time."""

    def __init__(
        self, server: Server, transaction: Transaction, options: Options, open_cursor: OpenCursor
    ) -> None:
        path = options.cache
        if not isinstance(path, str):
            path = str(platformdirs.user_cache_path("mongosql") / "tables")
        self._cache = CacheFolder(path, options.cache_size)
        self._server = server
        self._transaction = transaction
        self._options = options
        self._open_cursor = open_cursor
        self._folders: dict[TableSource, CopyFolder] = {}
        self._proofs: dict[str, _Proof] = {}  # By the copy's folder.

    @cached_property
    def _login(self) -> str:
        """The name of the folder for this cluster and this MongoDB user."""
        server = self._server
        routers = server.client.topology_description.server_descriptions()
        hosts = routers if server.is_sharded else server.hello.get("hosts", ())
        return digest([server.hello.get("setName"), sorted(hosts), server.login])

    def _principal(self, source: TableSource) -> str | None:
        return (self._options.principal or self._server.user) if source.hidden else None

    def _folder(self, source: TableSource) -> CopyFolder:
        if source not in self._folders:
            owner = source.hidden and source.ownership and source.ownership.field
            reading = owner, self._principal(source), self._server.text_errors
            name = digest([source.database, source.collection, sorted(source.flatten), *reading])
            self._folders[source] = self._cache.copy(self._login, name)
        return self._folders[source]

    def refusal(self, resolved: ResolvedName) -> str:
        """Why the table can have no copy, or else an empty string."""
        source, description = resolved.source, resolved.description
        if source.server:
            return "it belongs to a data connection"
        if reason := server_refusal(self._server):
            return reason
        if self._server.is_sharded and not self._options.max_staleness:
            return "on a sharded cluster the cache needs max_staleness"
        if self._options.executor:
            return "the connection runs its scans on Dask"
        if description.kind == "timeseries":
            return "a time series collection has no change stream"
        if resolved.is_derived:
            return "a view or a pipeline has no change stream"
        if (description.options or {}).get("capped"):
            return "a capped collection has no snapshots"
        if source.database in _INTERNAL or source.collection.startswith("system."):
            return "MongoDB's own collections have no change stream"
        return ""

    def begin(self, catalog: Catalog, names: Sequence[Name]) -> PrimaryState | None:
        """Asks for the latest write before a statement's names are resolved, if that is needed."""
        is_left_for_later = self._options.max_staleness or self._server.is_sharded
        if names and not (is_left_for_later or server_refusal(self._server)):
            with contextlib.suppress(Unavailable):
                state = ask_primary(self._server)
                catalog.renew_unchanged(names, state.moment)
                return state
        return None

    def held_rows(self, source: TableSource, rows: Sequence[Type]) -> int | None:
        """How many rows the table's copy has, if it seems to have the columns for the row types."""
        folder = self._folder(source)
        if (copy := folder.mapped()) and not copy.missing(rows) and copy.is_intact:
            return copy.stored_rows
        if (manifest := folder.manifest()) and all(
            any(includes(column, wanted) for column in manifest.columns)
            for row in rows
            for wanted in columns_of(row)
        ):
            return sum(segment.rows for segment in manifest.segments)
        return None

    def snapshot(self, state: PrimaryState | None, scope: CancelScope) -> int | None:
        """A cluster time that has every acknowledged write, and can be read now."""
        if not self._server.is_sharded:  # There the proof would cost more than a lookup.
            with contextlib.suppress(Unavailable):
                return self._readable(state or self._ask(), (), scope).moment
        return None

    def _ask(self) -> PrimaryState:
        return ask_shards(self._server) if self._server.is_sharded else ask_primary(self._server)

    def _readable(
        self, state: PrimaryState, sources: Iterable[TableSource], scope: CancelScope
    ) -> PrimaryState:
        """Returns the state once no read at its cluster time would wait for a member."""
        if self._server.is_sharded:
            await_stream(self._server, state.moment, sources, scope)
        else:
            await_members(self._server, state.moment, scope, state.committed)
        return state

    def copies(
        self,
        demands: Mapping[TableSource, Demand],
        state: PrimaryState | None,
        has_others: bool,
        scope: CancelScope,
    ) -> CacheAnswer:
        """`state` is the result of `begin`. `has_others` says that MongoDB is read too."""
        try:
            if not (answer := self._stale(demands, has_others)):
                state = state or self._ask()
                answer = self._proven(demands, state) or self._refreshed(demands, state, scope)
        except Unavailable as reason:
            return CacheAnswer({}, dict.fromkeys(demands, str(reason)))
        for source in answer.copies:
            self._folder(source).note_use()
        return answer

    @property
    def _epoch(self) -> object:
        """Changes when this connection writes, so that even a stale answer has its own writes."""
        return self._transaction.writes, self._server.metadata.generation

    def _stale(self, demands: Mapping[TableSource, Demand], has_others: bool) -> CacheAnswer | None:
        """The copies, if `max_staleness` allows their earlier proofs."""
        most = self._options.max_staleness
        if not (most and (answer := self._proven(demands, None))):
            return None
        rows = (answer.copies[s].rows(row) for s, demand in demands.items() for row in demand.rows)
        if has_others or any(len(each.irregular) for each in rows):
            # MongoDB is read at the copies' time, which must not be old.
            most = min(most, RECENT_ON_SHARDS) if self._server.is_sharded else 0
        return answer if answer.age < most else None

    def _proven(
        self, demands: Mapping[TableSource, Demand], state: PrimaryState | None
    ) -> CacheAnswer | None:
        """The copies, if earlier proofs hold at `state`, or without one for own writes."""
        copies, oldest = {}, math.inf
        for source, demand in demands.items():
            folder = self._folder(source)
            copy, proof = folder.mapped(), self._proofs.get(folder.path)
            if not (copy and proof and _serves(copy, demand.table, demand.rows)):
                return None
            if state:
                is_same_process = proof.state.process == state.process
                is_fresh = is_same_process and proof.state.moment == state.moment
            else:
                is_fresh = proof.epoch == self._epoch
            if not is_fresh or copy.manifest.moment < proof.state.moment:
                return None
            copies[source], oldest = copy, min(oldest, proof.state.asked)
        moment = min(copy.manifest.moment for copy in copies.values())
        if any(copy.manifest.since > moment for copy in copies.values()):
            return None
        if state:
            self._prove(copies, state)
            return CacheAnswer(copies, {}, moment)
        return CacheAnswer(copies, {}, moment, time.monotonic() - oldest)

    def _prove(self, copies: Mapping[TableSource, CachedCopy], state: PrimaryState) -> None:
        self._proofs |= {self._folder(source).path: _Proof(state, self._epoch) for source in copies}

    def _refreshed(
        self, demands: Mapping[TableSource, Demand], state: PrimaryState, scope: CancelScope
    ) -> CacheAnswer:
        self._readable(state, demands, scope)  # A statement that reads through takes no lock.
        unmap_removed()
        refusals: dict[TableSource, str] = {}
        copies: dict[TableSource, CachedCopy] = {}
        with contextlib.ExitStack() as stack:
            opened = {}
            for source in sorted(demands, key=lambda source: self._folder(source).path):
                with self._noting_refusal(source, refusals):
                    stack.enter_context(self._folder(source).locked(scope))
                    opened[source] = self._folder(source).open()
            is_behind = any(c and c.manifest.moment > state.moment for c in opened.values())
            if is_behind or time.monotonic() > state.asked + RECENT_SECONDS:
                state = self._readable(self._ask(), demands, scope)
            valid = {
                s: c if self._is_valid(c, demands[s].table, state) else None
                for s, c in opened.items()
            }
            changed = ChangedIds(self._server, valid, state.moment, scope, stack)
            for source, old in opened.items():
                with self._noting_refusal(source, refusals):
                    ids = changed.of(source)
                    refresh = self._refresh(demands[source], state)
                    size = self._options.sample_size
                    copies[source] = refresh.run(old, ids if valid[source] else None, size)
        self._prove(copies, state)
        return CacheAnswer(copies, refusals, state.moment)

    def _is_valid(self, copy: CachedCopy | None, table: Table, state: PrimaryState) -> bool:
        """Whether the change stream can take the copy to the table's present state."""
        if copy is None or copy.manifest.identity != table.identity:
            return False
        return shares_history(self._server, state, copy.manifest)

    def _refresh(self, demand: Demand, state: PrimaryState) -> Refresh:
        source = demand.table.source
        empty = Manifest(
            source.database,
            source.collection,
            self._principal(source),
            demand.table.identity,
            state.process,
            since=state.moment,
            moment=state.moment,
        )
        return Refresh(self._folder(source), demand, empty, self._open_cursor)

    @contextlib.contextmanager
    def _noting_refusal(
        self, source: TableSource, refusals: dict[TableSource, str]
    ) -> Iterator[None]:
        """If MongoDB refuses the table itself, the read that replaces the copy will say so."""
        try:
            yield
        except Unavailable as reason:
            refusals[source] = str(reason)
        except NotSupportedError:
            refusals[source] = "the server's change stream does not tell the time of a change"
        except CollectionGone as gone:  # The name may mean another table now.
            self._folder(source).remove()
            raise ScanLost(REPLACED.format(source)) from gone
        except (OSError, Damaged) as error:
            refusals[source] = f"its copy cannot be written ({error})"
        except OperationFailure as failure:
            code = first_error(failure).code
            refusals[source] = f"MongoDB has refused to keep it current ({code})"
            if is_unauthorized(failure):
                refusals[source] = "the login lacks the privilege find or changeStream on it"
                self._folder(source).remove()

    def stored_sample(
        self, resolved: ResolvedName, size: int, last_write: Timestamp, scope: CancelScope
    ) -> list[bytes] | None:
        """The sample that was kept with the table's copy, unless the collection has changed."""
        found = None if self.refusal(resolved) else self._folder(resolved.source).sample()
        if not (found and (sample := found[0].sample) and sample.size == size):
            return None
        (manifest, documents), until = found, as_number(last_write)
        after = manifest.moment if manifest.since <= sample.moment else sample.moment
        if manifest.identity != str(resolved.description.identity or "") or after > until:
            return None
        with contextlib.suppress(Unavailable, *FEED_FAILURES):
            if after < until:
                await_members(self._server, until, scope)
            with open_feed(self._server, {resolved.source: after}, until, scope) as feed:
                return documents if feed.catch_up(FEED_SECONDS, 0) else None
        return None

    def close(self) -> None:
        for folder in self._folders.values():
            folder.save_held()

    def listing(self) -> Iterator[tuple[Manifest, int, Usage]]:
        """The copies that this connection may use, each with its number of rows."""
        own = None, self._options.principal or self._server.user
        for usage in self._usage():
            copy = CopyFolder(self._cache, usage.path).open()
            if copy and copy.manifest.principal in own:
                yield copy.manifest, copy.live_rows, usage

    def remove(self, source: TableSource, scope: CancelScope) -> int:
        """Removes a collection's copies, whatever owner they were read for, and counts them."""
        if source.server:
            return 0
        count = 0
        for usage in self._usage():
            folder = CopyFolder(self._cache, usage.path)
            manifest, name = folder.manifest(), (source.database, source.collection)
            if manifest is None or (manifest.database, manifest.collection) == name:
                # Without a manifest it is damaged, or else it is being loaded and is locked.
                with (
                    contextlib.suppress(Unavailable),
                    folder.locked(scope, math.inf if manifest else 0),
                ):
                    if manifest or not folder.manifest():
                        folder.remove()
                count += bool(manifest)
        return count

    def _usage(self) -> list[Usage]:
        return [] if server_refusal(self._server) else self._cache.usage(self._login)


def _serves(copy: CachedCopy, table: Table, rows: Sequence[Type]) -> bool:
    return copy.manifest.identity == table.identity and not copy.missing(rows) and copy.is_intact
