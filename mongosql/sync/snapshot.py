"""The source at the cluster time of one commit."""

import contextlib
from collections.abc import Mapping

import pyarrow as pa

from mongosql.catalog.server import Server
from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.changes.change_feed import ChangeFeed
from mongosql.scan.changes.cluster_times import as_number
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import TableSource
from mongosql.sync.documents import fetch

SMALL = 50_000  # documents


def now(server: Server) -> int:
    """A cluster time after all writes so far. Raises if the server has no snapshots."""
    moment = server.cluster_time()
    return as_number(server.latest_time() if server.is_sharded else moment)


class Snapshot:
    """Gives the ids and the documents that have changed up to the feed's time."""

    def __init__(self, feed: ChangeFeed, spools: Mapping[TableSource, DocumentSpool]) -> None:
        """`spools` has whole collections, which are current except for the feed's changes."""
        self.moment = feed.moment
        self.spools = dict(spools)
        self._feed = feed
        self._ids: dict[TableSource, pa.Array] = {}
        self._fetched: dict[TableSource, DocumentSpool] = {}
        self._own = contextlib.ExitStack()

    def ids(self, source: TableSource) -> pa.Array:
        if source not in self._ids:
            self._ids[source] = self._feed.ids(source)
        return self._ids[source]

    def documents(self, context: StatementContext, source: TableSource) -> DocumentSpool:
        """The changed documents, or all documents if the collection is spooled."""
        if source not in self._fetched:
            if spool := self.spools.get(source):
                spool.remove(self.ids(source))
            else:
                spool = self._new_spool(context)
            fetch(context, source, self.ids(source), spool, self.moment)
            self._fetched[source] = spool
        return self._fetched[source]

    def read_if_small(self, context: StatementContext, source: TableSource) -> None:
        """Spools a collection whose load from a distant server would be mostly round trips."""
        if source not in self.spools and (
            context.catalog.server(source).document_count(source) <= SMALL
        ):
            self.spools[source] = self._fetched[source] = self._new_spool(context)
            fetch(context, source, None, self.spools[source], self.moment)

    def _new_spool(self, context: StatementContext) -> DocumentSpool:
        return self._own.enter_context(
            contextlib.closing(DocumentSpool(context.session.duck.folder))
        )

    def close(self) -> None:
        self._own.close()
