"""The source at the cluster time of one commit."""

import contextlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from mongosql.catalog.server import Server
from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.changes.change_feed import ChangeFeed
from mongosql.scan.changes.cluster_times import as_number
from mongosql.scan.client.contexts import inherited_context
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import TableSource
from mongosql.sync.documents import fetch

MAX_FETCHES = 16  # collections at once, from a distant server


def now(server: Server) -> int:
    """A cluster time after all writes so far. Raises if the server has no snapshots."""
    moment = server.cluster_time()
    return as_number(server.latest_time() if server.is_sharded else moment)


class Snapshot:
    """Gives the ids and the documents that have changed up to the feed's time."""

    def __init__(self, feed: ChangeFeed, spools: Mapping[TableSource, DocumentSpool]) -> None:
        """`spools` has whole collections, which are current except for the feed's changes."""
        self.moment = feed.moment
        self.spools = spools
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
                spool = DocumentSpool(context.session.duck.folder)
                self._own.callback(spool.close)
            fetch(context, source, self.ids(source), spool, self.moment)
            self._fetched[source] = spool
        return self._fetched[source]

    def prefetch(self, context: StatementContext, sources: Iterable[TableSource]) -> None:
        """Reads the documents of several collections, at once if the server is distant."""

        def read(source: TableSource) -> None:
            context.cancel_scope.run(lambda: self.documents(context, source))

        is_far = context.catalog.names.servers[""].is_far
        with ThreadPoolExecutor(MAX_FETCHES if is_far else 1, "mongosql") as threads:
            reads = [threads.submit(inherited_context().run, read, each) for each in set(sources)]
        for each in reads:
            each.result()

    def close(self) -> None:
        self._own.close()
