"""A sync from start to end: a load, then rounds that each take the target to a later time."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from mongosql import errors
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import log
from mongosql.engine.mismatches.handler import NewField
from mongosql.engine.runtime.error_translation import translated
from mongosql.extras import require
from mongosql.scan.changes.change_feed import ROUND, ChangeFeed, CollectionGone, as_number, as_text
from mongosql.scan.changes.change_stream import BATCH
from mongosql.scan.client.retry import retried
from mongosql.schema import TableSource
from mongosql.sql import query_tree
from mongosql.sql.text import fold
from mongosql.sync import definition
from mongosql.sync.definition import RESTART, BoundSyncQuery, SyncDefinition
from mongosql.sync.delta import Delta, SnapshotReader, TooManyChanges
from mongosql.sync.duckdb_target import DuckDBTarget
from mongosql.sync.mongo_target import MongoTarget
from mongosql.sync.target import STATES, SyncState, SyncTarget

T = TypeVar("T")

PAUSE = 0.1  # seconds between rounds, unless changes are piling up;
PAUSE_EVERY = 5  # then only so often. Other processes need them to open a DuckDB file.
SAVE_EVERY = 10  # seconds without a change, so that the position stays within the oplog
CHECK_EVERY = 60  # seconds between looks at the source's schemas
MAX_EXPIRIES = 3


class SyncProgress(NamedTuple):
    """The counts that a running sync reports."""

    changes: int = 0  # Events that this run has applied.
    rows: int = 0  # Rows that it has written.
    lag: float = 0  # Seconds from the latest round's oldest change to its commit.


class _Reload(Exception):
    """The changes cannot be applied to the target table, so the sync must load it again."""


def open_target(context: StatementContext, into: str | os.PathLike[str], table: str) -> SyncTarget:
    if not table or table.lower().startswith(STATES):
        raise errors.ProgrammingError(f'"{table}" cannot be the name of the table.')
    into, duck = os.fspath(into), context.session.duck
    if into.startswith(("mongodb://", "mongodb+srv://")):
        return MongoTarget(into, context.catalog.names.database, table, duck)
    if "://" not in into or into.startswith("duckdb:///"):
        if into in ("", ":memory:") or "@" in into.partition(":")[2]:
            raise errors.ProgrammingError("The target must be a URL or the path of a DuckDB file.")
        return DuckDBTarget(os.path.abspath(into.removeprefix("duckdb:///")), table, duck)
    require("sqlalchemy", "sqlalchemy")
    from mongosql.sync.sql_target import SQLTarget

    return SQLTarget(into, table, duck)


class SyncLoop:
    """Loads a query's result into a target table, then applies each round of changes to it."""

    _definition: SyncDefinition
    _bound: BoundSyncQuery
    _sources: list[TableSource]  # The root's collection, then each branch's.

    def __init__(
        self,
        context: StatementContext,
        target: SyncTarget,
        key: str,
        report: Callable[[SyncProgress], object],
        stop: threading.Event,
    ) -> None:
        self._context = context
        self._server = context.catalog.names.servers[""]
        self._target = target
        self._key = key
        self._report = report
        self._stop = stop
        self._position = 0
        self._progress = SyncProgress()

    def run(self, once: bool, restart: bool) -> SyncProgress:
        now = as_number(self._server.cluster_time())
        goal = now if once else math.inf
        # Before the claim too, so that a mistaken start does not end a sync that is running.
        stored = self._stored(restart)
        define = functools.partial(definition.define, key=self._key)
        self._adopt(stored[0] if stored else self._step(define))
        self._target.claim()
        if stored := self._stored(restart):
            self._adopt(stored[0])
            self._position = stored[1]
        if not stored:
            self._load()
        elif stored[2]:
            self._reload()
        while self._position < goal and not self._stop.is_set():
            try:
                with self._feed(self._sources, self._position) as feed:
                    self._follow(feed, goal)
            except errors.HistoryLost as error:
                raise errors.HistoryLost(
                    f"MongoDB's oplog no longer has the changes since the last sync; {RESTART}, and"
                    " give the oplog more room with replSetResizeOplog."
                ) from error
            except _Reload:
                self._reload()
        return self._progress

    @contextlib.contextmanager
    def _feed(self, sources: Sequence[TableSource], after: int) -> Iterator[ChangeFeed]:
        server, scope = self._server, self._context.cancel_scope
        starts = dict.fromkeys(sources, after)
        feed = ChangeFeed(server.client, starts, scope, is_sharded=server.is_sharded)
        try:
            yield feed
        except CollectionGone as gone:
            raise definition.dropped(gone) from None
        finally:
            feed.close()

    def _step(self, work: Callable[[StatementContext], T]) -> T:
        """With a timeout and a clean-up of its own."""
        with contextlib.closing(self._context.execution.part()) as part:
            return part.call(lambda: work(replace(self._context, execution=part)))

    def _adopt(self, chosen: SyncDefinition) -> None:
        self._definition = chosen
        self._bound = self._step(lambda context: definition.bind(context, self._key, chosen.tables))
        self._sources = [table.source for table in self._bound.maintenance_plan.tables]

    def _stored(self, restart: bool) -> tuple[SyncDefinition, int, bool] | None:
        """The definition, the position, and whether the table must be loaded again."""
        state, table = self._target.state(), self._target.table
        stored = state and SyncDefinition.decode(state.definition)
        if restart or not (state and stored):
            return None
        is_same = query_tree.is_same(stored.sql, self._context.statement.sql)
        if not is_same or fold(stored.key) != fold(self._key):
            raise errors.ProgrammingError(
                f'The table "{table}" is the copy of another query or key; {RESTART}.'
            )
        if not self._target.is_intact(list(stored.columns)):
            raise definition.changed(f'the target\'s table "{table}" was altered or dropped')
        position = int(state.position, 16)
        return stored, position, self._needs_load(stored, position)

    def _needs_load(self, known: SyncDefinition, position: int) -> bool:
        """Whether the source has a new column or was resharded. It raises if a table is gone."""
        replaced = self._step(lambda context: definition.replaced_sources(context, known))
        if replaced and not self._server.is_sharded:
            raise definition.dropped(replaced[0])
        has_grown = self._step(lambda context: definition.check_source(context, known))
        if replaced:  # Only the change stream tells a drop, at which it raises, from resharding.
            now = as_number(self._server.cluster_time())
            with self._feed(replaced, position) as feed:
                while feed.moment < now:
                    feed.pull()
                    feed.settle()
        return has_grown or bool(replaced)

    def _redefine(self) -> None:
        self._adopt(self._step(lambda context: definition.redefine(context, self._definition)))

    def _reload(self) -> None:
        self._redefine()
        self._load()

    def _snapshot(self, context: StatementContext, moment: int) -> SnapshotReader:
        return SnapshotReader(context, self._bound, moment, self._target.takes_documents)

    def _load(self) -> None:
        def read() -> tuple[int, Delta]:
            self._target.rest()
            now = as_number(self._server.cluster_time())
            return now, self._step(lambda context: self._snapshot(context, now).everything())

        def learn_new_field(error: Exception) -> bool:
            if is_new := isinstance(error, NewField):
                self._redefine()
            return is_new

        started = time.monotonic()
        try:
            moment, delta = retried(read, learn_new_field, longest_pause=0)
        except NewField as error:
            raise errors.DataError(f"{error} New fields come faster than it loads.") from error
        except errors.DataError as error:
            raise errors.DataError(
                f"{error} The copy is left as it was. Mend the document and run the sync again, or"
                f" change the mapping or the query and {RESTART}."
            ) from error
        self._target.load(self._bound, delta, SyncState(self._definition.encode(), as_text(moment)))
        self._committed(moment, delta, time.monotonic() - started)
        self._target.rest()

    def _follow(self, feed: ChangeFeed, goal: float) -> None:
        saved = rested = checked = time.monotonic()
        expiries = backlog = 0
        while self._position < goal and not self._stop.is_set():
            count = feed.pull()
            if len(feed) > 2 * self._target.most + 2 * ROUND:
                raise _Reload
            # Once a backlog has cost as much as a load, one load replaces its further rounds.
            backlog = backlog + count if count >= BATCH else 0
            if backlog > ROUND and backlog > sum(map(self._server.document_count, self._sources)):
                self._skip_backlog(feed)
                if self._stop.is_set():
                    return
                raise _Reload
            idle = time.monotonic() - saved > SAVE_EVERY or feed.moment >= goal
            is_almost_there = feed.moment < goal < math.inf and len(feed) < ROUND
            if ((feed.changed() and not is_almost_there) or idle) and feed.moment > self._position:
                try:
                    if expiries and not self._is_readable(feed.moment):
                        continue
                    self._round(feed)
                except errors.SnapshotExpired:
                    # The changes are older than the server's snapshots. Later ones lead to one.
                    if (expiries := expiries + 1) > MAX_EXPIRIES:
                        raise
                    continue
                saved, expiries = time.monotonic(), 0
            if count < BATCH or time.monotonic() - rested > PAUSE_EVERY:
                self._target.rest()
                if saved > rested and self._position < goal:
                    self._stop.wait(PAUSE)
                rested = time.monotonic()
            if time.monotonic() - checked > CHECK_EVERY:
                if self._needs_load(self._definition, self._position):
                    raise _Reload
                checked = time.monotonic()

    def _skip_backlog(self, feed: ChangeFeed) -> None:
        """Reads the events up to now without applying them. One of them may be a drop."""
        self._target.rest()
        now, skipped = as_number(self._server.cluster_time()), 0
        while feed.moment < now and not self._stop.is_set():
            feed.pull()
            skipped += feed.settle()
        if feed.moment >= now:
            self._progress = self._progress._replace(changes=self._progress.changes + skipped)

    def _is_readable(self, moment: int) -> bool:
        with contextlib.suppress(errors.SnapshotExpired):
            self._step(lambda context: self._snapshot(context, moment).probe())
            return True
        return False

    def _round(self, feed: ChangeFeed) -> None:
        def compute(context: StatementContext) -> Delta:
            changed = list(map(feed.ids, self._sources))
            snapshot = self._snapshot(context, feed.moment)
            return snapshot.since(changed, self._target.recall, self._target.most)

        try:
            delta = self._step(compute) if feed.changed() else None
            with translated():
                self._target.apply(self._bound, delta, as_text(feed.moment))
        except (TooManyChanges, errors.DataError, errors.IntegrityError) as error:
            # The value at fault may be gone by now. If it is not, the load says what is wrong.
            log.info("A sync loads its table afresh: %r", error)
            raise _Reload from error
        self._committed(feed.moment, delta, 0.001, feed.settle())

    def _committed(self, moment: int, delta: Delta | None, lag: float, changes: int = 0) -> None:
        self._position = moment
        rows = self._progress.rows + (len(delta.rows.table) if delta else 0)
        self._progress = SyncProgress(self._progress.changes + changes, rows, lag)
        self._report(self._progress)
