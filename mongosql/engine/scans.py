"""A plan's scans as views in DuckDB: some read ahead of it, the rest as it asks."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mongosql.engine.context import Context
from mongosql.engine.keys import KeyFinder
from mongosql.engine.misfits import Misfits
from mongosql.engine.reading import Reading
from mongosql.engine.workspace import Stream, Workspace
from mongosql.pushdown.access import Access, Keys, choose_access
from mongosql.pushdown.facts import Facts
from mongosql.pushdown.plan import Feed, Plan, Scan
from mongosql.scan import partitions
from mongosql.scan.control import Control

STAGED_BYTES = 128 * 2**20  # More of one scan goes to a temporary file.
SIDE_BY_SIDE = 8


class Scans:
    def __init__(self, context: Context, control: Control, facts: Facts, misfits: Misfits) -> None:
        self._context = context
        self._control = control
        self._facts = facts
        self._misfits = misfits
        self._options: dict[str, Any] | None = None
        self.readings: list[Reading] = []
        # DuckDB reports a failed stream as text, so the exception itself is kept here.
        self.failure: BaseException | None = None

    def reading(self, scan: Scan) -> Reading:
        catalog = self._context.catalog
        if self._options is None:
            self._options = {}
            if self._context.options.snapshot:
                moment = catalog.server.cluster_time()
                self._options["readConcern"] = {"level": "snapshot", "atClusterTime": moment}
        channel = replace(catalog.channel(scan.table, self._control), options=self._options)
        self.readings.append(Reading(scan, channel, self._misfits))
        return self.readings[-1]

    def access(self, scan: Scan, keys: Mapping[Feed, Keys]) -> Access:
        return choose_access(
            scan, keys, self._facts, self._context.mode, self._context.options.readers
        )

    def batches(self, reading: Reading, access: Access) -> Generator[pa.RecordBatch]:
        try:
            table, ranges = reading.scan.table, [dict[str, Any]()]
            if access.readers > 1:
                server = self._context.catalog.server
                key = (
                    server.sharded and server.shard_key(table.database, table.collection)
                ) or "_id"
                channel = replace(reading.channel, options={})
                ranges = partitions.ranges(
                    key, partitions.split_points(channel, key, access.readers)
                )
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
                    staging.set_result(self._collect(batches, reading.layout.schema))
            except BaseException as error:
                staging.set_exception(error)

        self._control.spawn(read)
        return staging

    def _collect(self, batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) > STAGED_BYTES:
                break
        else:
            return pa.Table.from_batches(held, schema)
        handle, path = tempfile.mkstemp(dir=self._context.duck.folder.name)
        os.close(handle)
        try:
            with pa.ipc.new_file(path, schema) as writer:
                for batch in itertools.chain(held, batches):
                    writer.write(batch)
            return pa.ipc.open_file(pa.memory_map(path)).read_all()
        finally:
            with contextlib.suppress(PermissionError):  # Windows keeps it until the folder goes.
                os.unlink(path)
