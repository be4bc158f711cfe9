"""The provider of a collection that a statement reads from its local copy."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import pyarrow as pa

from mongosql.cache.bitmaps import bitmap, without_rows
from mongosql.cache.cached_copy import CachedCopy
from mongosql.cache.refresh import Demand
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.results.explain_formats import Line
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.sources.collections import CollectionProvider
from mongosql.engine.sources.copy_reads import among, read_columns
from mongosql.engine.sources.provider import ScanEnvironment, TableScan
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import Document, Statistics, Verdict
from mongosql.schema import COLLECTION_TRAITS

LEFT_OUT = "__left_out"
WIDE_ROW = 256  # bytes. The executor's batches of narrower rows are small enough without a sample.


class CachedProvider(CollectionProvider):
    """DuckDB reads the copy's regular rows. MongoDB supplies the irregular ones, by their ids.

    Those documents are filtered, decoded and checked as in any other scan, so a value of another
    type or a new field has the same effect with the cache as without it.
    """

    def __init__(self, context: StatementContext, demand: Demand, copy: CachedCopy) -> None:
        super().__init__(context, demand.table)
        self._copy = copy
        self._has_unique_ids = demand.has_unique_ids
        self.irregular_rows = max(len(copy.rows(row).irregular) for row in demand.rows)

    def statistics(self) -> Statistics:
        return Statistics(self._copy.live_rows, ())

    def sample(self, unbiased: bool) -> DocumentSample:
        copy = self._copy
        size = sum(copy.files[name].size for each in copy.manifest.segments for name in each.files)
        if self._table.inferred or size > WIDE_ROW * copy.stored_rows + 2**20:
            return super().sample(unbiased=False)
        return DocumentSample([])

    def verdict(self, filter: Document) -> Verdict:
        return Verdict.SUPERSET if self.irregular_rows else Verdict.NO

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return CachedScan(scan, environment, self._copy, self._has_unique_ids)


class CachedScan(TableScan):
    """The rows of a copy, as one Arrow table."""

    reader = "MongoDB for the irregular rows"

    def __init__(
        self, scan: Scan, environment: ScanEnvironment, copy: CachedCopy, has_unique_ids: bool
    ) -> None:
        super().__init__(scan, environment)
        self._has_unique_ids = has_unique_ids
        self._copy = copy
        self._rows = copy.rows(scan.row)

    def frame(self) -> Frame:
        (values, left_out, _), columns = self._rows, self.scan.columns
        self.access = AccessPath(({},))
        self.documents = self._copy.live_rows
        if batches := list(self._irregular_batches()):
            values = pa.concat_tables([values, pa.Table.from_batches(batches)])
        # The last rows are the newest. Earlier ones may be dead, and have fields that are gone.
        self.example = next(filter(len, reversed(values.to_batches())), None)
        if left_out is None:
            return Frame(values, columns)
        marker = LEFT_OUT
        while self.scan.row.field(marker):
            marker += "_"
        kept = (bitmap(len(batch), ()) for batch in batches)
        values = values.append_column(marker, pa.chunked_array([*left_out.chunks, *kept]))
        return Frame(
            values, f"* EXCLUDE ({marker})" if columns == "*" else columns, f"NOT {marker}"
        )

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        """The irregular rows come first, while they can still make the query start again."""
        values, left_out, _ = self._rows
        self.documents = self._copy.live_rows
        yield from self._irregular_batches()
        yield from values.to_batches() if left_out is None else without_rows(values, left_out)

    def _irregular_batches(self) -> Generator[pa.RecordBatch]:
        scan, environment = self.scan, self._environment
        access = AccessPath((scan.references[0].match,), scan.options)
        if not self._has_unique_ids:
            found = read_columns(environment, scan.table, None, [], self._rows.irregular)
            if sum(map(len, found)) != len(self._rows.irregular):
                raise Replan(ReplanReason.CACHE_UNUSABLE)  # A row would be returned twice.
        for part in among(self._rows.irregular):
            table = replace(scan.table, traits=COLLECTION_TRAITS, within=part)
            provider = CollectionProvider(environment.context, table)
            by_id = provider.scan(replace(scan, table=table, staged=True), environment)
            yield from by_id.batches(access)

    def explain(self, plan: Plan, access: AccessPath) -> Iterator[str]:
        if count := len(self._rows.irregular):
            yield f"irregular rows: {count:,}, which are read from MongoDB by their ids"

    def explain_analyze(self) -> Iterator[Line]:
        yield Line(f"returned: {self.documents:,} rows of the copy", {"returned": self.documents})
