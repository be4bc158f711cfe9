"""A plan's scans as views in DuckDB. Some are read before DuckDB starts, the rest as it asks."""

import contextlib
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace

import pyarrow as pa

from mongosql.engine.duckdb.scope import ArrowStream, DuckDBScope, Frame
from mongosql.engine.duckdb.spill import stage
from mongosql.engine.scans.scan_views import ScanViews
from mongosql.engine.sources import dask_scan
from mongosql.engine.sources.partial_aggregates import reduced_view
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.pushdown.cost.access_paths import AccessPath, JoinKeys, choose_access, exceeds_buffer
from mongosql.pushdown.plan import Plan, RuntimeFilter, Scan, select_list, whole_scan
from mongosql.schema import Table
from mongosql.sql.names import Name

MAX_CONCURRENT_SCANS = 8
BATCHES_PER_BUFFER = 8
MIN_BATCH_BYTES = 2**17
VECTOR_ROWS = 2048  # DuckDB works on so many rows at a time.


def _in_whole_vectors(batches: Generator[pa.RecordBatch]) -> Generator[pa.RecordBatch]:
    """The same rows, in batches that do not depend on the sizes of MongoDB's replies."""
    rest: list[pa.RecordBatch] = []
    with contextlib.closing(batches):
        for batch in batches:
            rows = pa.Table.from_batches([*rest, batch])
            whole = rows.num_rows - rows.num_rows % VECTOR_ROWS
            yield from rows.slice(0, whole).combine_chunks().to_batches()
            rest = rows.slice(whole).to_batches()
    if rest:
        yield from pa.Table.from_batches(rest).combine_chunks().to_batches()


class ScanScheduler:
    """Starts the scans of one attempt in the plan's order, and passes join keys between them."""

    def __init__(self, environment: ScanEnvironment, providers: ProviderRegistry) -> None:
        self._environment = environment
        self._session = environment.context.session
        self._providers = providers
        self._exposed: set[Name] = set()
        self.streams = False  # Whether rows may be handed out while a scan is still read.
        self.keeps_examples = True  # Until the fields have been checked.
        self.created: list[TableScan] = []
        self.failure: BaseException | None = None  # The first exception of any scan.

    def create(self, scan: Scan) -> TableScan:
        self.created.append(self._providers.of(scan.table).scan(scan, self._environment))
        return self.created[-1]

    def progress(self) -> tuple[int, int]:
        """The documents read, and those expected if every scan so far has an estimate."""
        started = [scan for scan in self.created if scan.access]
        expected = [scan.expected for scan in started]
        return sum(scan.documents for scan in started), sum(expected) if all(expected) else 0

    def access(self, scan: Scan, keys: Mapping[RuntimeFilter, JoinKeys]) -> AccessPath:
        options, stats = self._session.options, self._environment.stats
        readers = options.readers
        if not readers and stats.runs_on_workers(scan.table):
            readers = dask_scan.task_count(options.executor, scan, stats)
        access = choose_access(scan, keys, stats, self._session.mode, readers)
        if not self.streams or scan.staged:
            return access
        resumable = exceeds_buffer(scan, access, stats, options.buffer_size)
        return replace(access, resumable=resumable, batch_bytes=self.batch_bytes // access.readers)

    @property
    def batch_bytes(self) -> int:
        """The size of the batches of a result that may stream. Several are on their way at once."""
        return max(self._session.options.buffer_size // BATCHES_PER_BUFFER, MIN_BATCH_BYTES)

    def batches(self, scan: TableScan, access: AccessPath) -> Generator[pa.RecordBatch]:
        scan.access = access
        started = time.perf_counter()
        try:
            batches = scan.batches(access)
            if scan.scan.fills_vectors:
                batches = _in_whole_vectors(batches)
            with contextlib.closing(batches):
                for batch in batches:
                    if self.keeps_examples and not scan.example:
                        scan.example = batch
                    yield batch
        except Exception as error:
            self.failure = self.failure or error
            raise
        finally:
            scan.seconds += time.perf_counter() - started

    def expose(
        self, scope: DuckDBScope, tables: Mapping[Name, Table], native: Mapping[Name, TableProvider]
    ) -> None:
        """Define views under the user's names. A table is read whole if DuckDB reads its view."""
        for name in [name for name in (*tables, *native) if name not in self._exposed]:
            self._exposed.add(name)
            if table := tables.get(name):
                scan = whole_scan(table, select_list(table.row))
                scope.define(name, Frame(self._stream(self.create(scan), {}), scan.columns))
            else:
                native[name].define_view(scope, name, None)

    def start(self, plan: Plan, views: ScanViews) -> None:
        """Give each scan a view. One that takes join keys waits for those before it."""
        pending: list[tuple[Scan, Callable[[], tuple[Frame, int]]]] = []

        def read_pending() -> None:
            """The first of them is read on this thread, while the others have one each."""
            others = [self._environment.cancel_scope.submit(read) for _, read in pending[1:]]
            results = [read() for _, read in pending[:1]] + [other.result() for other in others]
            for (scan, _), (frame, rows) in zip(pending, results, strict=True):
                views.add(scan, frame, rows)
                views.finish(scan)
            pending.clear()

        for scan in plan.scans:
            if views.has(scan):
                continue
            wanted = [sent for reference in scan.references for sent in reference.runtime_filters]
            if wanted or len(pending) >= MAX_CONCURRENT_SCANS:
                read_pending()
            keys = {sent: found for sent in wanted if (found := views.keys(sent))}
            if scan.table.traits.is_native:
                self._providers.of(scan.table).define_view(views.scope(), (scan.view,), scan)
                views.finish(scan)
            elif frame := (created := self.create(scan)).frame():
                views.add(scan, frame, 0)
                views.finish(scan)
            elif scan.staged and self._read_at_once(plan, created, keys, views):
                continue
            elif scan.staged:
                pending.append((scan, self._staging(created, keys)))
            else:
                views.add(scan, Frame(self._stream(created, keys), scan.columns), scan.rows)
        read_pending()

    def _read_at_once(
        self,
        plan: Plan,
        created: TableScan,
        keys: Mapping[RuntimeFilter, JoinKeys],
        views: ScanViews,
    ) -> bool:
        """Whether one command has read the scan, perhaps with those that it looks up."""
        outer = created.scan
        looked_up = plan.looked_up_by(created.scan)
        if not (outer.top_n or looked_up):
            return False
        access = self.access(outer, keys)
        started = time.perf_counter()
        batches = created.at_once(access, looked_up) or {}
        for scan in (outer, *looked_up):
            if (batch := batches.get(scan.references[0].number)) is not None:
                read = created if scan is outer else self.create(scan)
                read.access = access if scan is outer else self.access(scan, {})
                read.seconds = time.perf_counter() - started
                read.documents = len(batch)
                read.example = batch
                views.add(scan, Frame(pa.Table.from_batches([batch]), scan.columns), 0)
                views.finish(scan)
        return bool(batches)

    def _stream(self, created: TableScan, keys: Mapping[RuntimeFilter, JoinKeys]) -> ArrowStream:
        def batches() -> Generator[pa.RecordBatch]:
            yield from self.batches(created, self.access(created.scan, keys))

        return ArrowStream(created.layout.schema, batches)

    def _staging(
        self, created: TableScan, keys: Mapping[RuntimeFilter, JoinKeys]
    ) -> Callable[[], tuple[Frame, int]]:
        """A function that reads the scan to its end. It gives the count of rows in a file too."""
        scan = created.scan
        session = self._session
        schema, columns = created.layout.schema, scan.columns
        if scan.reduction:
            schema, columns = reduced_view(session.duck, scan, self._environment.context.parameters)
        access = self.access(scan, keys)

        def read() -> tuple[Frame, int]:
            with contextlib.closing(self.batches(created, access)) as batches:
                data = stage(batches, schema, session.duck, session.options.memory_limit)
            rows = created.documents if isinstance(data, ArrowStream) else 0
            return Frame(data, columns), rows

        return read
