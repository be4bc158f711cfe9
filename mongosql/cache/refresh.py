"""Brings one copy to a statement's cluster time, with the columns that the statement needs."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb
from cachetools import TTLCache
from pymongo.errors import OperationFailure

from mongosql import schema
from mongosql.cache.cached_copy import CachedCopy
from mongosql.cache.columns import columns_of, includes
from mongosql.cache.copy_writer import CopyWriter, OpenCursor, Read, TooLarge
from mongosql.cache.folder import CopyFolder, NoRoom, Unavailable
from mongosql.cache.manifest import Manifest
from mongosql.cache.primary import PrimaryState, shares_history
from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.server import Server
from mongosql.errors import HistoryLost, ScanLost
from mongosql.process_cache import ProcessCache
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.change_feed import ChangeFeed, CollectionGone, as_number
from mongosql.scan.refusals import is_snapshot_gone
from mongosql.scan.resume import REPLACED
from mongosql.schema import Field, Table, Type

# An event and a read by id cost about as much as loading so many documents.
ROWS_PER_CHANGE = 10
FEWEST_CHANGES = 1_000  # So many are applied to a copy of any size.
FEED_SECONDS = 1  # The feed may take this long, or as long as the copy's load took.

_failed_loads = ProcessCache[tuple[object, ...], str](TTLCache(1000, ttl=600))


@dataclass(frozen=True)
class Demand:
    """What a statement wants from one collection's copy."""

    table: Table
    rows: Sequence[Type]  # One for each mention of the collection.
    read_at: Callable[[int], Read]  # For a cluster time.
    inferred: InferredSchema | None
    documents: Callable[[], int]  # An estimate, or 0.
    no_load: str = ""  # If set, why missing columns must not be read.
    insists: bool = False  # A load is tried although it is expected to fail.


class Refresh:
    """Starts the change feed at once, so that a statement's feeds run side by side.

    The feed is opened even if nothing has changed, since that checks the login's rights.
    """

    def __init__(
        self,
        server: Server,
        folder: CopyFolder,
        copy: CachedCopy | None,
        demand: Demand,
        state: PrimaryState,
        scope: CancelScope,
        open_cursor: OpenCursor,
    ) -> None:
        self._folder = folder
        self._demand = demand
        self._state = state
        self._writer = CopyWriter(folder, demand.read_at(state.moment), open_cursor)
        self._earlier = copy.manifest.columns if copy else ()
        is_same = copy and copy.manifest.identity == demand.table.identity
        self._copy = (
            copy if copy and is_same and shares_history(server, state, copy.manifest) else None
        )
        after = self._copy.manifest.moment if self._copy else state.moment
        self._feed = ChangeFeed(
            server.client,
            [demand.table.source],
            after,
            scope,
            id_type=schema.STORED,
            until=state.moment,
        )

    def close(self) -> None:
        self._feed.close()

    def finish(self, principal: str | None, sample_size: int) -> CachedCopy:
        copy = self._advanced()
        if copy is None or copy.missing(self._demand.rows):
            copy = self._with_columns(copy, principal)
        inferred, kept = self._demand.inferred, copy.manifest.sample
        if inferred and inferred.last_write and not inferred.blank:
            moment = as_number(inferred.last_write)
            if (
                not kept
                or kept.size != sample_size
                or kept.moment < min(moment, copy.manifest.since)
            ):
                with contextlib.suppress(NoRoom):
                    return self._writer.keep_sample(copy, inferred.documents, sample_size, moment)
        return copy

    def _advanced(self) -> CachedCopy | None:
        """The copy at the statement's time, or None if it must be loaded."""
        copy, state, source = self._copy, self._state, self._demand.table.source
        most = max(copy.live_rows // ROWS_PER_CHANGE if copy else 0, FEWEST_CHANGES)
        seconds = max(copy.manifest.load_seconds if copy else 0, FEED_SECONDS)
        try:
            is_complete = self._feed.catch_up(seconds, most)
        except HistoryLost:
            is_complete = False
        except CollectionGone as gone:  # The name may mean another table now.
            self._folder.remove()
            raise ScanLost(REPLACED.format(source)) from gone
        self._feed.close()
        if not (copy and is_complete):
            return None
        if (copy.manifest.moment, copy.manifest.process) == (state.moment, state.process):
            return copy
        with contextlib.suppress(NoRoom):
            return self._writer.advance(copy, self._feed.ids(source), state.moment, state.process)
        return None

    def _with_columns(self, copy: CachedCopy | None, principal: str | None) -> CachedCopy:
        demand = self._demand
        needed = {column.name: column for row in demand.rows for column in columns_of(row)}
        key = self._folder.path, self._folder.cache.size, demand.table.identity, *needed
        if reason := demand.no_load or (not demand.insists and _failed_loads.get(key)):
            raise Unavailable(reason)
        try:
            if copy:
                return self._add(copy) or self._load(list(needed.values()), principal)
            if others := [c for c in self._earlier if c.name not in needed and self._is_current(c)]:
                with contextlib.suppress(NoRoom):
                    return self._load([*needed.values(), *others], principal)
            return self._load(list(needed.values()), principal)
        except TooLarge as error:
            raise Unavailable(_failed_loads.put(key, str(error))) from error
        except OperationFailure as failure:
            if not is_snapshot_gone(failure):
                raise
            reason = "loading it takes longer than MongoDB keeps a snapshot"
            raise Unavailable(_failed_loads.put(key, reason)) from failure

    def _add(self, copy: CachedCopy) -> CachedCopy | None:
        """None if the copy's other columns must make room."""
        try:
            return self._writer.add_columns(copy, copy.missing(self._demand.rows))
        except TooLarge:
            raise
        except (NoRoom, duckdb.Error):
            return None

    def _is_current(self, column: Field) -> bool:
        """Whether the table's schema still has a column of the copy that is being replaced."""
        return any(
            column.path == whole.path and includes(whole.type, column.type)
            for whole in columns_of(self._demand.table.row)
        )

    def _load(self, columns: Sequence[Field], principal: str | None) -> CachedCopy:
        demand, state, source = self._demand, self._state, self._demand.table.source
        empty = Manifest(
            source.database,
            source.collection,
            principal,
            demand.table.identity,
            state.process,
            since=state.moment,
            moment=state.moment,
        )
        return self._writer.load(empty, columns, 0 if demand.insists else demand.documents())
