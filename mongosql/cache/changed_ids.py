"""Asks the change stream which documents a statement's copies must read again."""

import contextlib
from collections.abc import Mapping

import pyarrow as pa
from pymongo.errors import OperationFailure

from mongosql import schema
from mongosql.cache.cached_copy import CachedCopy
from mongosql.catalog.server import Server
from mongosql.errors import HistoryLost, NotSupportedError
from mongosql.scan.changes.change_feed import ChangeFeed, CollectionGone
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.schema import TableSource

ROWS_PER_CHANGE = 10  # An event and a read by id cost about as much as loading so many documents.
FEWEST_CHANGES = 1_000  # So many are applied to a copy of any size.
FEED_SECONDS = 1  # A feed may take this long, or else as long as the copy's load took.
ROUTER_SECONDS = 1  # Now and then a router waits this much longer for a shard without events.
FEED_FAILURES = OperationFailure, HistoryLost, CollectionGone, NotSupportedError


def open_feed(
    server: Server, starts: Mapping[TableSource, int], until: int, scope: CancelScope
) -> contextlib.closing[ChangeFeed]:
    feed = ChangeFeed(
        server.client,
        starts,
        scope,
        is_sharded=server.is_sharded,
        id_type=schema.STORED,
        until=until,
    )
    return contextlib.closing(feed)


class ChangedIds:
    """The changes from each copy's cluster time up to `until`.

    A stream is opened even if nothing can have changed, since that checks the login's rights.
    """

    def __init__(
        self,
        server: Server,
        copies: Mapping[TableSource, CachedCopy | None],
        until: int,
        scope: CancelScope,
        feeds: contextlib.ExitStack,
    ) -> None:
        """The feeds are left to `feeds` to close, so that no statement waits for that."""
        self._server = server
        self._copies = copies
        self._until = until
        self._scope = scope
        self._feeds = feeds
        self._joint: ChangeFeed | None = None
        # One stream for all is quicker. It needs wider rights, and fails if one collection does.
        if len({(source.database, source.collection) for source in copies}) == len(copies) > 1:
            with contextlib.suppress(*FEED_FAILURES):
                self._joint = self._caught_up(copies)

    def of(self, source: TableSource) -> pa.Array | None:
        """None if a reload is cheaper, or if the oplog no longer has the changes."""
        copy = self._copies[source]
        with contextlib.suppress(HistoryLost):
            feed = self._caught_up({source: copy}) if self._joint is None else self._joint
            if feed is not None:
                ids = feed.ids(source)
                return ids if len(ids) <= _most_changes(copy) else None
        return None

    def _caught_up(self, copies: Mapping[TableSource, CachedCopy | None]) -> ChangeFeed | None:
        starts = {s: copy.manifest.moment if copy else self._until for s, copy in copies.items()}
        loads = (copy.manifest.load_seconds for copy in copies.values() if copy)
        feed = self._feeds.enter_context(open_feed(self._server, starts, self._until, self._scope))
        seconds = max([FEED_SECONDS, *loads]) + (ROUTER_SECONDS if self._server.is_sharded else 0)
        if feed.catch_up(seconds, sum(map(_most_changes, copies.values()))):
            return feed
        feed.close()
        return None


def _most_changes(copy: CachedCopy | None) -> int:
    return max(copy.live_rows // ROWS_PER_CHANGE if copy else 0, FEWEST_CHANGES)
