"""How far each synced table is behind its source."""

import contextlib
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from mongosql import errors
from mongosql.catalog.server import Server
from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.changes.change_feed import ChangeFeed
from mongosql.scan.changes.cluster_times import SECOND
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.schema import TableSource
from mongosql.sync import snapshot
from mongosql.sync.targets.target import SyncState, SyncTarget

SEARCH_SECONDS = 5  # for the oldest change that a table lacks


class TableStatus(NamedTuple):
    """One table of a target."""

    table: str
    rows: int | None  # None if the table has been dropped in the target.
    as_of: datetime  # The table equals its source as it was then.
    lag: float  # Seconds since the oldest change that the table lacks, or 0.
    state: str  # current, behind, or dropped if a collection of its source is gone.


def status(
    context: StatementContext, target: SyncTarget, states: Mapping[str, SyncState]
) -> list[TableStatus]:
    """It changes nothing, and does not disturb a sync that is running."""
    server = context.catalog.names.servers[""]
    counts = {name: target.count(name) if target.exists(name) else None for name in states}
    target.rest()
    mains = {s.definition.collection: s for s in states.values() if s.definition.tables}
    sources = {
        name: _sources(mains.get(s.definition.collection) if s.definition.array else s)
        for name, s in states.items()
    }
    databases = {source.database for own in sources.values() for source in own}
    existing = {TableSource(d, each.name) for d in databases for each in server.collections(d)}
    lags: dict[int, dict[TableSource, float]] = {}
    for position in {state.position for state in states.values()}:
        own = (sources[name] for name, state in states.items() if state.position == position)
        lags[position] = _lags(server, existing & set().union(*own), position, context.cancel_scope)
    rows = []
    for name, state in sorted(states.items()):
        found = [lags[state.position][s] for s in sources[name] if s in lags[state.position]]
        word = "dropped" if sources[name] - existing else "behind" if found else "current"
        as_of = datetime.fromtimestamp(state.position // SECOND, UTC)
        rows.append(TableStatus(name, counts[name], as_of, round(max(found, default=0.0), 3), word))
    return rows


def _sources(state: SyncState | None) -> set[TableSource]:
    tables = state.definition.tables.values() if state else ()
    return {TableSource(table.source.database, table.source.collection) for table in tables}


def _lags(
    server: Server, sources: set[TableSource], position: int, scope: CancelScope
) -> dict[TableSource, float]:
    """The lag of each collection that has changed after a position, or may have."""
    if not sources:
        return {}
    now = snapshot.now(server)
    deadline = time.monotonic() + SEARCH_SECONDS
    unknown = dict.fromkeys(sources, float((now - position) // SECOND))
    starts = dict.fromkeys(sources, position)
    feed = ChangeFeed(server.client, starts, scope, is_sharded=server.is_sharded)
    with contextlib.closing(feed), contextlib.suppress(errors.HistoryLost):
        feed.hurry_to(now)
        while feed.moment < now and sources - feed.changed().keys() and time.monotonic() < deadline:
            feed.pull()
        found = {source: time.time() - at // SECOND for source, at in feed.replaced.items()}
        found |= {source: changes.lag for source, changes in feed.changed().items()}
        return found if feed.moment >= now else unknown | found
    return unknown
