"""A plan's scans as views in DuckDB: some read ahead of it, the rest as it asks."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pyarrow as pa
from bson import Timestamp

from mongosql.engine import cluster
from mongosql.engine.call import Call
from mongosql.engine.keys import KeyFinder
from mongosql.engine.misfits import Misfits
from mongosql.engine.reading import Reading
from mongosql.engine.reducing import reduced_view
from mongosql.engine.source_check import SourceCheck
from mongosql.engine.spill import stage
from mongosql.engine.workspace import Stream, Workspace
from mongosql.pushdown.access import Access, Keys, choose_access, outgrows
from mongosql.pushdown.facts import Facts
from mongosql.pushdown.plan import Feed, Plan, Scan
from mongosql.scan import partitions, wire
from mongosql.scan.control import Control
from mongosql.schema import Place, Table

SIDE_BY_SIDE = 8


class Scans:
    def __init__(self, call: Call, control: Control, facts: Facts, misfits: Misfits) -> None:
        self._context = call.context
        self._parameters = call.parameters
        self._pinned = call.pinned
        self._control = control
        self._statement = call.control
        self._facts = facts
        self._misfits = misfits
        self._moments: dict[str, Timestamp] = {}  # Of the snapshot, for each server.
        self._cursors: dict[Place, Iterator[int]] = {}  # Counts those opened on each collection.
        self.events: memoryview | None = None  # What a change stream stands for in this run.
        self.streams = False  # Whether rows may be handed out while a scan is still read.
        self.readings: list[Reading] = []
        # DuckDB reports a failed stream as text, so the exception itself is kept here.
        self.failure: BaseException | None = None

    def reading(self, scan: Scan) -> Reading:
        channel = self.channel(scan.table, self._control)
        self.readings.append(Reading(scan, channel, self._misfits, self._statement))
        return self.readings[-1]

    def channel(self, table: Table, control: Control) -> wire.Channel:
        """To the documents of the table that this statement sees."""
        channel = self._context.catalog.channel(table.place, control)
        if self._pinned:  # Its other readers are outside this connection's transaction.
            channel = replace(channel, shared=None)
        if table.within:
            part = {"$match": partitions.only(table.within)}
            channel = replace(channel, prefix=[part, *channel.prefix])
        if not channel.shared and (moment := self._moment(table.place)):
            concern = {"level": "snapshot", "atClusterTime": moment}
            channel = replace(channel, options={"readConcern": concern})
        return channel

    def _moment(self, place: Place) -> Timestamp | None:
        if self._pinned and not place.server:
            return self._pinned.moment
        if self._context.options.snapshot and place.server not in self._moments:
            self._moments[place.server] = self._context.catalog.server(place).cluster_time()
        return self._moments.get(place.server)

    def progress(self) -> tuple[int, int]:
        """Documents read, and expected if the scans so far have no stage that drops any."""
        started = [reading for reading in self.readings if reading.report.access]
        expected = [reading.report.expected for reading in started]
        return sum(r.report.documents for r in started), sum(expected) if all(expected) else 0

    def access(self, scan: Scan, keys: Mapping[Feed, Keys]) -> Access:
        options = self._context.options
        readers = options.readers
        if not readers and self._facts.on_workers(scan.table):
            readers = cluster.task_count(options.executor, scan, self._facts)
        access = choose_access(scan, keys, self._facts, self._context.mode, readers)
        if self.streams and outgrows(scan, access, self._facts, options.buffer_size):
            return replace(access, resumable=True)
        return access

    def batches(self, reading: Reading, access: Access) -> Generator[pa.RecordBatch]:
        try:
            if reading.scan.table.place.start:
                yield from reading.of_events(self.events)
                return
            key, ranges = "_id", [dict[str, Any]()]
            if access.readers > 1 and not reading.channel.shared:
                place = reading.scan.table.place
                key = self._context.catalog.server(place).shard_key(
                    place.database, place.collection
                )
                channel = replace(reading.channel, options={}, prefix=())
                ranges = partitions.ranges(
                    key, partitions.split_points(channel, key, access.readers)
                )
            scan = reading.scan
            whole = access.filters == ({},) and all("$project" in stage for stage in scan.stages)
            if whole and scan.table.stored and not scan.walk:
                reading.report.expected = self._facts.statistics(scan.table).documents
            remote = None
            if scan.reduction or (len(ranges) > 1 and self._facts.on_workers(scan.table)):
                remote = cluster.Remote(self._context, scan, reading.channel, self._parameters)
            with self._checking_source(reading):
                yield from reading.batches(access, key, ranges, remote.read if remote else None)
        except Exception as error:
            self.failure = self.failure or error
            raise

    @contextlib.contextmanager
    def _checking_source(self, reading: Reading) -> Iterator[None]:
        scan = reading.scan
        opened = self._cursors.setdefault(scan.table.place, itertools.count())
        server = self._context.catalog.server(scan.table.place)
        check = SourceCheck(server, scan, lambda: not next(opened))
        reading.channel = replace(reading.channel, on_open=check.opened)
        yield
        if scan.staged:
            check.verify()

    def stream(self, scan: Scan, keys: Mapping[Feed, Keys]) -> Stream:
        reading = self.reading(scan)

        def batches() -> Iterator[pa.RecordBatch]:
            yield from self.batches(reading, self.access(scan, keys))

        return Stream(reading.layout.schema, batches)

    def define(self, plan: Plan, workspace: Workspace, parameters: Mapping[str, Any]) -> None:
        finder = KeyFinder(plan, workspace, parameters)
        ready: set[int] = set()
        pending: list[tuple[Reading, str, Future[pa.Table | Stream]]] = []

        def finish() -> None:
            while pending:
                reading, columns, staging = pending.pop(0)
                scan, data = reading.scan, staging.result()
                rows = reading.report.documents if isinstance(data, Stream) else 0
                workspace.define((scan.view,), data, columns, rows)
                ready.update(reference.number for reference in scan.references)

        for scan in plan.scans:
            feeds = [feed for reference in scan.references for feed in reference.feeds]
            if feeds or len(pending) >= SIDE_BY_SIDE:
                finish()
            keys = {feed: found for feed in feeds if (found := finder.keys(feed, ready))}
            if scan.staged:
                reading = self.reading(scan)
                schema, columns = reading.layout.schema, scan.columns
                if scan.reduction:
                    schema, columns = reduced_view(self._context.duck, scan, parameters)
                staging = self._stage(reading, self.access(scan, keys), schema)
                pending.append((reading, columns, staging))
            else:
                workspace.define((scan.view,), self.stream(scan, keys), scan.columns, scan.rows)
        finish()

    def _stage(
        self, reading: Reading, access: Access, schema: pa.Schema
    ) -> Future[pa.Table | Stream]:
        staging: Future[pa.Table | Stream] = Future()

        def read() -> None:
            try:
                with contextlib.closing(self.batches(reading, access)) as batches:
                    folder, limit = self._context.duck.folder, self._context.options.memory_limit
                    staging.set_result(stage(batches, schema, folder, limit))
            except BaseException as error:
                staging.set_exception(error)

        self._control.spawn(read)
        return staging
