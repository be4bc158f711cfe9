"""A plan's scans as views in DuckDB: some read ahead of it, the rest as it asks."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pyarrow as pa
from bson import Timestamp

from mongosql.engine.context import Context
from mongosql.engine.keys import KeyFinder
from mongosql.engine.misfits import Misfits
from mongosql.engine.reading import Reading
from mongosql.engine.spill import collect
from mongosql.engine.workspace import Stream, Workspace
from mongosql.pushdown.access import Access, Keys, choose_access
from mongosql.pushdown.facts import Facts
from mongosql.pushdown.plan import Feed, Plan, Scan
from mongosql.scan import partitions
from mongosql.scan.control import Control

SIDE_BY_SIDE = 8


class Scans:
    def __init__(self, context: Context, control: Control, facts: Facts, misfits: Misfits) -> None:
        self._context = context
        self._control = control
        self._facts = facts
        self._misfits = misfits
        self._moments: dict[str, Timestamp] = {}  # Of the snapshot, for each server.
        self.readings: list[Reading] = []
        # DuckDB reports a failed stream as text, so the exception itself is kept here.
        self.failure: BaseException | None = None

    def reading(self, scan: Scan) -> Reading:
        catalog = self._context.catalog
        place = scan.table.place
        channel = catalog.channel(place, self._control)
        if self._context.options.snapshot and not channel.shared:
            if place.server not in self._moments:
                self._moments[place.server] = catalog.server(place).cluster_time()
            concern = {"level": "snapshot", "atClusterTime": self._moments[place.server]}
            channel = replace(channel, options={"readConcern": concern})
        self.readings.append(Reading(scan, channel, self._misfits))
        return self.readings[-1]

    def progress(self) -> tuple[int, int]:
        """Documents read, and expected if the scans so far have no stage that drops any."""
        started = [reading for reading in self.readings if reading.report.access]
        expected = [reading.report.expected for reading in started]
        return sum(r.report.documents for r in started), sum(expected) if all(expected) else 0

    def access(self, scan: Scan, keys: Mapping[Feed, Keys]) -> Access:
        return choose_access(
            scan, keys, self._facts, self._context.mode, self._context.options.readers
        )

    def batches(self, reading: Reading, access: Access) -> Generator[pa.RecordBatch]:
        try:
            ranges = [dict[str, Any]()]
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
            yield from reading.batches(access, ranges)
        except Exception as error:
            self.failure = self.failure or error
            raise

    def stream(self, scan: Scan, keys: Mapping[Feed, Keys]) -> Stream:
        reading = self.reading(scan)

        def batches() -> Iterator[pa.RecordBatch]:
            yield from self.batches(reading, self.access(scan, keys))

        return Stream(reading.layout.schema, batches)

    def define(self, plan: Plan, workspace: Workspace, parameters: Mapping[str, Any]) -> None:
        finder = KeyFinder(plan, workspace, parameters)
        ready: set[int] = set()
        pending: list[tuple[Scan, Future[pa.Table]]] = []

        def finish() -> None:
            while pending:
                scan, staging = pending.pop(0)
                workspace.define((scan.view,), staging.result(), scan.columns)
                ready.update(reference.number for reference in scan.references)

        for scan in plan.scans:
            feeds = [feed for reference in scan.references for feed in reference.feeds]
            if feeds or len(pending) >= SIDE_BY_SIDE:
                finish()
            keys = {feed: found for feed in feeds if (found := finder.keys(feed, ready))}
            if scan.staged:
                pending.append((scan, self._stage(self.reading(scan), self.access(scan, keys))))
            else:
                workspace.define((scan.view,), self.stream(scan, keys), scan.columns, scan.rows)
        finish()

    def _stage(self, reading: Reading, access: Access) -> Future[pa.Table]:
        staging: Future[pa.Table] = Future()

        def read() -> None:
            try:
                with contextlib.closing(self.batches(reading, access)) as batches:
                    staging.set_result(
                        collect(batches, reading.layout.schema, self._context.duck.folder)
                    )
            except BaseException as error:
                staging.set_exception(error)

        self._control.spawn(read)
        return staging
