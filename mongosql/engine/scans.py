"""A plan's scans as views in DuckDB: some read ahead of it, the rest as it asks."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pyarrow as pa
from bson import Timestamp

from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.scope import ArrowStream, DuckDBScope
from mongosql.engine.duckdb.spill import stage
from mongosql.engine.join_keys import JoinKeyFinder
from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.sources import dask_scan
from mongosql.engine.sources.mongo_scan import MongoScan
from mongosql.engine.sources.partial_aggregates import reduced_view
from mongosql.engine.sources.source_check import SourceCheck
from mongosql.pushdown.cost.access_paths import AccessPath, JoinKeys, choose_access, outgrows
from mongosql.pushdown.plan import Plan, RuntimeFilter, Scan
from mongosql.pushdown.statistics import StatisticsProvider
from mongosql.scan import partitions, wire
from mongosql.scan.cancel_scope import CancelScope
from mongosql.schema import Table, TableSource

SIDE_BY_SIDE = 8


class ScanScheduler:
    def __init__(
        self,
        context: StatementContext,
        cancel_scope: CancelScope,
        stats: StatisticsProvider,
        mismatches: MismatchHandler,
    ) -> None:
        self._session = context.session
        self._parameters = context.parameters
        self._pinned = context.pinned
        self._cancel_scope = cancel_scope
        self._statement = context.cancel_scope
        self._stats = stats
        self._mismatches = mismatches
        self._moments: dict[str, Timestamp] = {}  # Of the snapshot, for each server.
        self._cursors: dict[
            TableSource, Iterator[int]
        ] = {}  # Counts those opened on each collection.
        self.events: memoryview | None = None  # What a change stream stands for in this run.
        self.streams = False  # Whether rows may be handed out while a scan is still read.
        self.readings: list[MongoScan] = []
        # DuckDB reports a failed stream as text, so the exception itself is kept here.
        self.failure: BaseException | None = None

    def reading(self, scan: Scan) -> MongoScan:
        channel = self.channel(scan.table, self._cancel_scope)
        self.readings.append(MongoScan(scan, channel, self._mismatches, self._statement))
        return self.readings[-1]

    def channel(self, table: Table, cancel_scope: CancelScope) -> wire.CollectionReader:
        """To the documents of the table that this statement sees."""
        channel = self._session.catalog.channel(table.source, cancel_scope)
        if self._pinned:  # Its other readers are outside this connection's transaction.
            channel = replace(channel, shared=None)
        if table.within:
            part = {"$match": partitions.only(table.within)}
            channel = replace(channel, prefix=[part, *channel.prefix])
        if not channel.shared and (moment := self._moment(table.source)):
            concern = {"level": "snapshot", "atClusterTime": moment}
            channel = replace(channel, options={"readConcern": concern})
        return channel

    def _moment(self, source: TableSource) -> Timestamp | None:
        if self._pinned and not source.server:
            return self._pinned.moment
        if self._session.options.snapshot and source.server not in self._moments:
            self._moments[source.server] = self._session.catalog.server(source).cluster_time()
        return self._moments.get(source.server)

    def progress(self) -> tuple[int, int]:
        """Documents read, and expected if the scans so far have no stage that drops any."""
        started = [reading for reading in self.readings if reading.report.access]
        expected = [reading.report.expected for reading in started]
        return sum(r.report.documents for r in started), sum(expected) if all(expected) else 0

    def access(self, scan: Scan, keys: Mapping[RuntimeFilter, JoinKeys]) -> AccessPath:
        options = self._session.options
        readers = options.readers
        if not readers and self._stats.on_workers(scan.table):
            readers = dask_scan.task_count(options.executor, scan, self._stats)
        access = choose_access(scan, keys, self._stats, self._session.mode, readers)
        if self.streams and outgrows(scan, access, self._stats, options.buffer_size):
            return replace(access, resumable=True)
        return access

    def batches(self, reading: MongoScan, access: AccessPath) -> Generator[pa.RecordBatch]:
        try:
            if reading.scan.table.source.start:
                yield from reading.of_events(self.events)
                return
            key, ranges = "_id", [dict[str, Any]()]
            if access.readers > 1 and not reading.channel.shared:
                source = reading.scan.table.source
                key = self._session.catalog.server(source).shard_key(
                    source.database, source.collection
                )
                channel = replace(reading.channel, options={}, prefix=())
                ranges = partitions.ranges(
                    key, partitions.split_points(channel, key, access.readers)
                )
            scan = reading.scan
            whole = access.filters == ({},) and all("$project" in stage for stage in scan.stages)
            if whole and scan.table.stored and not scan.top_n:
                reading.report.expected = self._stats.statistics(scan.table).documents
            remote = None
            if scan.reduction or (len(ranges) > 1 and self._stats.on_workers(scan.table)):
                remote = dask_scan.DaskScan(self._session, scan, reading.channel, self._parameters)
            with self._checking_source(reading):
                yield from reading.batches(access, key, ranges, remote.read if remote else None)
        except Exception as error:
            self.failure = self.failure or error
            raise

    @contextlib.contextmanager
    def _checking_source(self, reading: MongoScan) -> Iterator[None]:
        scan = reading.scan
        opened = self._cursors.setdefault(scan.table.source, itertools.count())
        server = self._session.catalog.server(scan.table.source)
        check = SourceCheck(server, scan, lambda: not next(opened))
        reading.channel = replace(reading.channel, on_open=check.opened)
        yield
        if scan.staged:
            check.verify()

    def stream(self, scan: Scan, keys: Mapping[RuntimeFilter, JoinKeys]) -> ArrowStream:
        reading = self.reading(scan)

        def batches() -> Iterator[pa.RecordBatch]:
            yield from self.batches(reading, self.access(scan, keys))

        return ArrowStream(reading.layout.schema, batches)

    def define(self, plan: Plan, duckdb_scope: DuckDBScope, parameters: Mapping[str, Any]) -> None:
        finder = JoinKeyFinder(plan, duckdb_scope, parameters)
        ready: set[int] = set()
        pending: list[tuple[MongoScan, str, Future[pa.Table | ArrowStream]]] = []

        def finish() -> None:
            while pending:
                reading, columns, staging = pending.pop(0)
                scan, data = reading.scan, staging.result()
                rows = reading.report.documents if isinstance(data, ArrowStream) else 0
                duckdb_scope.define((scan.view,), data, columns, rows)
                ready.update(reference.number for reference in scan.references)

        for scan in plan.scans:
            runtime_filters = [
                runtime_filter
                for reference in scan.references
                for runtime_filter in reference.runtime_filters
            ]
            if runtime_filters or len(pending) >= SIDE_BY_SIDE:
                finish()
            keys = {
                runtime_filter: found
                for runtime_filter in runtime_filters
                if (found := finder.keys(runtime_filter, ready))
            }
            if scan.staged:
                reading = self.reading(scan)
                schema, columns = reading.layout.schema, scan.columns
                if scan.reduction:
                    schema, columns = reduced_view(self._session.duck, scan, parameters)
                staging = self._stage(reading, self.access(scan, keys), schema)
                pending.append((reading, columns, staging))
            else:
                duckdb_scope.define((scan.view,), self.stream(scan, keys), scan.columns, scan.rows)
        finish()

    def _stage(
        self, reading: MongoScan, access: AccessPath, schema: pa.Schema
    ) -> Future[pa.Table | ArrowStream]:
        staging: Future[pa.Table | ArrowStream] = Future()

        def read() -> None:
            try:
                with contextlib.closing(self.batches(reading, access)) as batches:
                    folder, limit = self._session.duck.folder, self._session.options.memory_limit
                    staging.set_result(stage(batches, schema, folder, limit))
            except BaseException as error:
                staging.set_exception(error)

        self._cancel_scope.spawn(read)
        return staging
