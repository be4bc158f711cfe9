"""The provider of `read_collections`: several collections as one table."""

from mongosql.catalog.unions import union_source
from mongosql.engine.sources.collections import CollectionProvider
from mongosql.engine.sources.mongo_scan import MongoScan
from mongosql.engine.sources.provider import ScanEnvironment, TableScan
from mongosql.pushdown.mql.known_values import may_pass
from mongosql.pushdown.plan import Scan


class UnionProvider(CollectionProvider):
    """Provides several collections as one table, skipping those that a filter rules out."""

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        source = self._table.source
        wanted = [
            name
            for name in source.members
            if any(
                may_pass(mention.match, {source.member_column: name}) for mention in scan.references
            )
        ]
        # A pipeline needs a collection to start from, even if the filter passes nothing of it.
        pruned = union_source(source, wanted or source.members[:1], source.member_column)
        return MongoScan(scan, environment, self.reader(environment, pruned))
