"""A sync from start to end: rounds that each take all its tables to a later cluster time."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mongosql import errors
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.runtime.error_translation import translated
from mongosql.scan.changes.change_feed import ROUND, ChangeFeed
from mongosql.scan.changes.change_stream import BATCH
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import TableSource
from mongosql.sync.documents import fetch
from mongosql.sync.selection import Selection
from mongosql.sync.snapshot import Snapshot, now
from mongosql.sync.steps import for_each, step
from mongosql.sync.table_groups import TableGroup, log
from mongosql.sync.targets.target import SyncTarget, TableChange

# The target is left alone for so many seconds between commits, since other processes must be able
# to open a DuckDB file. While changes are piling up, that happens only every PAUSE_EVERY seconds.
PAUSE = 0.1
PAUSE_EVERY = 5
SAVE_EVERY = 10  # seconds without a change, so that the position stays within the oplog
CHECK_EVERY = 60  # seconds between looks for new mappings and empty collections


class SyncProgress(NamedTuple):
    """The counts that a running sync reports."""

    changes: int = 0  # Events that this run has applied.
    rows: int = 0  # Rows that it has written.
    lag: float = 0  # Seconds from the latest round's oldest change to its commit.


class _Backlog(Exception):
    """The changes that are waiting would take longer to read than the collections."""


class SyncLoop:
    """Loads the tables of a selection into a target, then applies each round of changes."""

    def __init__(
        self,
        context: StatementContext,
        target: SyncTarget,
        selection: Selection,
        report: Callable[[SyncProgress], object],
        stop: threading.Event,
    ) -> None:
        self._context = context
        self._server = context.catalog.names.servers[""]
        self._target = target
        self._selection = selection
        self._report = report
        self._stop = stop
        self._progress = SyncProgress()
        self._claimed: set[str] = set()
        self._goal = math.inf
        self._not_before = 0  # No round is at an earlier cluster time.
        self._failures = 0  # Rounds in a row that met a value at fault,
        self._expiries = 0  # and those whose snapshot was gone.
        self._spools: dict[TableSource, DocumentSpool] = {}
        self._surveyed: set[TableSource] = set()  # Changed collections that were looked for.
        self._fingerprint: object = None
        self._pause = PAUSE

    @property
    def _groups(self) -> list[TableGroup]:
        return [group for group in self._selection.groups if not group.is_gone]

    def _now(self) -> int:
        return now(self._server)

    def run(self, once: bool) -> SyncProgress:
        if any(each.is_encrypted for each in self._context.catalog.capabilities()):
            raise errors.NotSupportedError(
                "A sync would store decrypted fields in clear; connect without"
                " auto_encryption_opts."
            )
        start = self._now()
        self._goal = start if once else math.inf
        # The check comes first, so that a mistaken start does not end a sync that is running.
        self._claim(step(self._context, self._selection.check, self._target.states()))
        self._survey()
        while not self._is_done:
            following = [group.position for group in self._groups if group.position]
            self._not_before = max([self._not_before, *following])
            after = min([start, *following])
            try:
                with contextlib.closing(self._open_feed(after)) as feed:
                    self._follow(feed)
            except errors.HistoryLost:
                start = self._start_over("the oplog no longer has its changes", after)
            except _Backlog:
                start = self._start_over("that is quicker than reading its changes", math.inf)
            finally:
                self._drop_spools()
        if once:
            self._selection.check_caught_up()
        return self._progress

    @property
    def _is_done(self) -> bool:
        is_behind = any(group.needs_load or group.position < self._goal for group in self._groups)
        return self._stop.is_set() or not (is_behind or self._goal == math.inf)

    def _open_feed(self, after: int) -> ChangeFeed:
        sources = {source for group in self._selection.groups for source in group.sources}
        if matching := self._selection.matching:
            sources = {TableSource(self._context.catalog.names.require_database(), "")}
        server, scope = self._server, self._context.cancel_scope
        starts = dict.fromkeys(sources, after)
        return ChangeFeed(
            server.client, starts, scope, is_sharded=server.is_sharded, matching=matching
        )

    def _start_over(self, why: str, position: float) -> int:
        """Gives up the changes of the groups up to a position. Returns the feed's new start."""
        start = self._now()
        for group in self._groups:
            if group.position <= position or group.needs_load:
                step(self._context, group.review, why)
                group.position = 0
        self._not_before = self._now()
        return start

    def _claim(self, names: Sequence[str]) -> None:
        if new := [name for name in names if name not in self._claimed]:
            self._target.claim(new)
            self._claimed.update(new)

    def _survey(self, replaced: Sequence[TableGroup] = ()) -> None:
        """Looks for collections and mappings that have come, gone or changed."""
        catalog = self._context.catalog
        catalog.invalidate()
        databases = {s.database for group in self._selection.groups for s in group.sources}
        databases.add(catalog.names.database or "")
        fingerprint = [catalog.names.fingerprint(name) for name in sorted(databases) if name]
        for group in self._selection.groups:
            if group in replaced or fingerprint != self._fingerprint:
                step(
                    self._context,
                    group.review,
                    "its collection was replaced" if group in replaced else "",
                )
        if fingerprint != self._fingerprint:
            known = len(self._selection.groups)
            self._selection.add_groups(self._context)
            for group in self._selection.groups[known:]:
                if self._fingerprint and not group.needs_load:  # The feed is past its position.
                    step(self._context, group.review, "its collection is back")
        self._fingerprint = fingerprint
        self._target.rest()
        if any(group.needs_load for group in self._groups):
            self._not_before = self._now()

    def _follow(self, feed: ChangeFeed) -> None:
        saved = rested = checked = time.monotonic()
        backlog = 0
        while not self._is_done:
            feed.hurry_to(max(self._not_before, 0 if self._goal == math.inf else int(self._goal)))
            count = feed.pull()
            # Once a backlog has cost as much as a load, one load replaces its further rounds.
            backlog = backlog + count if count >= BATCH else 0
            if backlog > ROUND and not self._spools and backlog > self._documents():
                raise _Backlog
            self._limit_memory(feed)
            if self._has_news(feed) or time.monotonic() - checked > CHECK_EVERY:
                self._survey(self._replaced(feed))
                checked = time.monotonic()
            if not self._groups:  # No commit will settle the events.
                feed.settle()
                self._surveyed.clear()
            if self._is_due(feed, count, time.monotonic() - saved) and self._try_round(feed):
                saved = time.monotonic()
            if count < BATCH or time.monotonic() - rested > PAUSE_EVERY:
                self._target.rest()
                if saved > rested and not self._is_done:
                    self._stop.wait(self._pause)
                rested = time.monotonic()

    def _documents(self) -> int:
        return sum(self._server.document_count(s) for group in self._groups for s in group.sources)

    def _limit_memory(self, feed: ChangeFeed) -> None:
        """Loads the collection with the most changes again, if their ids take too much room."""
        if len(feed) > 2 * (self._target.most + ROUND) and not self._spools:
            changed = feed.changed()
            if busiest := max(changed, key=lambda source: changed[source].events, default=None):
                feed.forget(busiest)
                for group in self._groups_of(busiest):
                    step(
                        self._context, group.review, "that is quicker than applying so many changes"
                    )
                self._not_before = self._now()

    def _groups_of(self, source: TableSource) -> list[TableGroup]:
        return [group for group in self._groups if source in map(_plain, group.sources)]

    def _followed(self) -> set[TableSource]:
        return {_plain(source) for group in self._groups for source in group.sources}

    def _has_news(self, feed: ChangeFeed) -> bool:
        """Whether the feed tells of a drop, or of a collection that has no tables."""
        new = feed.changed().keys() - self._followed() - self._selection.skipped - self._surveyed
        self._surveyed |= new
        return bool(new or feed.replaced)

    def _replaced(self, feed: ChangeFeed) -> list[TableGroup]:
        """The groups with a collection that was dropped or renamed after their position."""
        times = {source: feed.replaced.pop(source) for source in list(feed.replaced)}
        self._surveyed -= times.keys()
        return [g for s, at in times.items() for g in self._groups_of(s) if g.position < at]

    def _is_due(self, feed: ChangeFeed, count: int, idle_seconds: float) -> bool:
        if feed.moment < self._not_before:
            return False
        if self._expiries or any(group.needs_load for group in self._groups):
            return count < BATCH  # A later time has a snapshot that lasts longer.
        if all(group.position >= feed.moment for group in self._groups):
            return False
        if feed.moment >= self._goal or idle_seconds > SAVE_EVERY:
            return True
        is_almost_there = self._goal < math.inf and len(feed) < ROUND
        return bool(feed.changed().keys() & self._followed()) and not is_almost_there

    def _try_round(self, feed: ChangeFeed) -> bool:
        """Returns whether the round was committed. If not, a later one will be."""
        try:
            if self._round(feed):
                self._failures = self._expiries = 0
                return True
        except errors.SnapshotExpired:
            self._expiries += 1
            # The first snapshot may only have been that of old changes, which a load's never is.
            if self._expiries > 1 or any(group.needs_load for group in self._groups):
                self._spool(feed)
        except (errors.DataError, errors.IntegrityError, errors.OperationalError) as error:
            if self._is_source_unchanged(self._groups):
                self._failures += 1
                # The value at fault may be gone by now.
                if self._failures > 1 or isinstance(error, errors.OperationalError):
                    raise
        self._not_before = self._now()
        return False

    def _round(self, feed: ChangeFeed) -> bool:
        started = time.monotonic()
        changed = feed.changed()
        due = [g for g in self._groups if g.needs_load or changed.keys() & map(_plain, g.sources)]
        # Loads come last, and spooled loads after all others, since they need no snapshot.
        due.sort(key=lambda group: (group.needs_load, bool(group.sources & self._spools.keys())))
        with contextlib.closing(Snapshot(feed, self._spools)) as snapshot:
            checked = [group for group in due if group.checks_documents]
            loaded = {source for g in checked if g.needs_load for source in g.sources}
            if loaded and self._server.is_far:
                step(self._context, for_each, snapshot.read_if_small, loaded)
            sources = {*self._spools, *(source for group in checked for source in group.sources)}
            step(self._context, for_each, snapshot.documents, sources)
            changes = [each for group in due for each in self._changes(group, snapshot)]
        if not self._is_source_unchanged(due):
            return False
        # Unless a round needs links, it leaves the target alone while it reads.
        has_links = any(change.bound.plan.has_links for change in changes)
        self._pause = PAUSE if has_links else max(PAUSE - (time.monotonic() - started), 0)
        names = [table.name for group in self._groups for table in group.tables.values()]
        self._claim(names)
        with translated():
            self._target.commit(changes, names, feed.moment)
        has_loaded = any(group.needs_load for group in due)
        for group in self._groups:
            group.committed(feed.moment)
        self._drop_spools()
        self._surveyed.clear()
        lags = [each.lag for each in changed.values()]
        self._progress = SyncProgress(
            self._progress.changes + feed.settle(),
            self._progress.rows + sum(change.delta.rows.count for change in changes),
            max([*lags, time.monotonic() - started if has_loaded else 0]),
        )
        self._report(self._progress)
        return True

    def _changes(self, group: TableGroup, snapshot: Snapshot) -> list[TableChange]:
        try:
            return step(self._context, group.changes, snapshot)
        except (errors.DataError, errors.IntegrityError) as error:
            table = next(iter(group.tables.values())).name
            error.args = (f'{error} The table "{table}" is left as it was.',)
            raise

    def _is_source_unchanged(self, groups: Sequence[TableGroup]) -> bool:
        """Whether the collections are still the same. A dropped one would have read as empty."""
        expected = {t.source: g.versions[n].identity for g in groups for n, t in g.schemas.items()}
        found = {}
        for database in {source.database for source in expected}:
            names = [source.collection for source in expected if source.database == database]
            for each in self._server.collections(database, {"$in": names}):
                found[TableSource(database, each.name)] = str(each.identity or "")
        if all(
            _plain(source) in found and identity in (found[_plain(source)], "")
            for source, identity in expected.items()
        ):
            return True
        self._survey()
        return False

    def _spool(self, feed: ChangeFeed) -> None:
        """Copies the collections of a load that outlasts its snapshot, at no one time.

        A later round replaces the documents that have changed meanwhile, and loads from the copy.
        """
        changed = feed.changed().keys()
        loading = [group for group in self._groups if group.needs_load]
        for group in loading or [g for source in changed for g in self._groups_of(source)]:
            group.load_again("its changes take longer to read than MongoDB keeps a snapshot")
            for source in group.sources:
                ids = feed.forget(_plain(source))
                if spool := self._spools.get(source):
                    spool.remove(ids)
                else:
                    log.info("%s is copied to a temporary file, as its snapshot expired.", source)
                    spool = self._spools[source] = DocumentSpool(self._context.session.duck.folder)
                    ids = None
                step(self._context, fetch, source, ids, spool, None, feed.drain)

    def _drop_spools(self) -> None:
        while self._spools:
            self._spools.popitem()[1].close()


def _plain(source: TableSource) -> TableSource:
    """The source as the change feed names it."""
    return TableSource(source.database, source.collection)
