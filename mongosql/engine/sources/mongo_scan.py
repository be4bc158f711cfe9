"""A scan of a collection, a view or a pipeline."""

import contextlib
import functools
import itertools
import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from pymongo.errors import OperationFailure

from mongosql.engine.mismatches.reports import DocumentSource
from mongosql.engine.results.explain_formats import Line
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.sources.dask_scan import read_on_workers
from mongosql.engine.sources.document_scan import DocumentScan
from mongosql.engine.sources.mongo_explain import examined_lines, pipeline_line
from mongosql.engine.sources.one_command import MAX_ROWS, OneCommand
from mongosql.engine.sources.provider import ScanEnvironment
from mongosql.engine.sources.requests import resumable_request, scan_request, top_n_requests
from mongosql.engine.sources.source_check import SourceCheck
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.mql.match import NEVER, operators
from mongosql.pushdown.plan import FAULT, IndexTopN, Plan, Scan
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson.layout import DecodeResult, nested_column
from mongosql.scan.client import refusals
from mongosql.scan.client.kills import can_kill_sessions
from mongosql.scan.client.retry import is_transient
from mongosql.scan.cursors import partitions, reader, wire
from mongosql.scan.cursors.ledger import id_texts
from mongosql.scan.cursors.reply import EMPTY

KEY_READERS = 2  # for the batches of a long $in
_STOPPED = (50, 11601)  # Timed out or killed.
_NOT_THE_PIPELINE = (*_STOPPED, 239, 246)  # Or else the snapshot is too old or unavailable.


class MongoScan(DocumentScan):
    """Runs a scan's pipeline on one cursor, on several, along an index, or on Dask workers."""

    reader = "MongoDB"

    def __init__(
        self, scan: Scan, environment: ScanEnvironment, collection: wire.CollectionReader
    ) -> None:
        super().__init__(scan, environment)
        self._collection = collection
        self._server = environment.context.catalog.server(scan.table.source)
        self._computes = scan.row.field(FAULT) is not None and bool(scan.stages)
        self._samples = any("$sample" in stage for stage in scan.stages)
        self._is_beside_copies = environment.is_beside_copies and not scan.table.source.server
        self.needs_copies_snapshot = self._is_beside_copies and not scan.staged

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        try:
            yield from self._batches(access)
        except OperationFailure as failure:
            # The snapshot may have expired, and some tables and stages have no snapshots.
            is_other = failure.code in _STOPPED or isinstance(failure, refusals.Refusal)
            if self._is_beside_copies and self._environment.mismatches.may_restart and not is_other:
                raise Replan(ReplanReason.CACHE_UNUSABLE) from failure
            raise
        finally:
            self.needs_copies_snapshot = False

    def _batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        scan, environment = self.scan, self._environment
        is_whole = access.filters == ({},) and all("$project" in stage for stage in scan.stages)
        if is_whole and scan.table.stored and not scan.top_n:
            self.expected = environment.stats.statistics(scan.table).documents
        if self._collection.reads_each_member and not scan.divisible:
            raise Replan(ReplanReason.FEATURE_LACKING)  # The server refused since it was planned.
        key, ranges = self._ranges(access)
        opened = environment.cursors.setdefault(scan.table.source, itertools.count())
        check = SourceCheck(self._server, scan, lambda: not next(opened))
        batch_bytes = access.batch_bytes and environment.context.read_ahead(access.batch_bytes)
        self._collection = replace(
            self._collection,
            on_open=check.opened,
            is_timed=self._is_timed(access),
            batch_bytes=batch_bytes or wire.MAX_REPLY,
        )
        if environment.context.pinned and environment.context.pinned.has_small_replies:
            self._collection = self._collection.with_small_replies()
        yield from self._read(access, key, ranges)
        if scan.staged:
            check.verify()

    def at_once(
        self, access: AccessPath, looked_up: Sequence[Scan]
    ) -> dict[int, pa.RecordBatch] | None:
        scan = self.scan
        collection = self._collection
        is_special = collection.shared or collection.prefix or access.filters[1:]
        if is_special or not (looked_up or scan.top_n) or scan.limit >= MAX_ROWS:
            return None
        command = OneCommand(scan, looked_up)
        request = command.request(access.filters[0], [s.references[0].match for s in looked_up])
        if collection.capabilities.lacking(request.pipeline):
            return None
        try:
            with contextlib.closing(collection.batches(request, lambda: MAX_ROWS)) as replies:
                array, has_more = next(replies, (memoryview(EMPTY), False))
        except OperationFailure as failure:
            if failure.code in _STOPPED:
                raise
            return None
        if has_more or (batches := command.batches(array)) is None:
            return None
        self.requests = [request]
        self.bytes = len(array)
        return batches

    def _is_timed(self, access: AccessPath) -> bool:
        """Whether the scan's commands carry the statement's timeout as `maxTimeMS`.

        That limit also counts the server's work between fetches, which the timeout does not. So a
        scan that may stream carries it only if the server refuses killSessions.
        """
        scan = self.scan
        is_small = scan.table.stored and scan.divisible and not access.resumable
        has_timeout = self._environment.context.session.options.timeout
        return (
            scan.staged or is_small or not (has_timeout and can_kill_sessions(self._server.client))
        )

    def _ranges(self, access: AccessPath) -> tuple[str, list[Document]]:
        """A key, and ranges of it that divide the collection among the readers."""
        if access.readers < 2 or self._collection.shared:
            return "_id", [{}]
        if access.ranges:
            return access.ranges.key, list(access.ranges.parts)
        source = self.scan.table.source
        key = self._server.shard_key(source.database, source.collection)
        whole = replace(self._collection, options={}, prefix=(), on_open=None)
        draw = functools.partial(partitions.split_points, whole, key, access.readers)
        if not self.scan.work:
            return key, partitions.ranges(key, draw())
        # A grouping is over so soon that a round trip counts. Any points are right.
        catalog = self._environment.context.catalog
        what = ("split", key, access.readers)
        return key, partitions.ranges(key, catalog.measure_once(self.scan.table, what, draw))

    def _read(
        self, access: AccessPath, key: str, ranges: list[Document]
    ) -> Generator[pa.RecordBatch]:
        scan, environment = self.scan, self._environment
        filters = [filter for filter in access.filters if filter != NEVER.filter]
        options = {k: v for k, v in access.options.items() if k != "hint" or len(ranges) < 2}
        requests = [
            scan_request(scan, filter, options, part) for filter in filters for part in ranges
        ]
        # A throttled scan loses its cursor again and again, and must not reread what it has.
        is_throttled = self._server.capabilities.throttles and scan.table.stored and not options
        if access.resumable or is_throttled:
            by_id = key == "_id" and (len(ranges) > 1 or is_throttled)
            requests = [resumable_request(plain, scan, by_id) for plain in requests]
        try:
            if scan.top_n and filters:
                yield from self._read_top_n(scan.top_n)
                return
            self.requests = requests
            if scan.reduction or (
                len(ranges) > 1 and environment.stats.runs_on_workers(scan.table)
            ):
                batches = read_on_workers(environment.context, scan, self._collection, requests)
                yield from self._checked(batches)
            else:
                threads = max(access.readers, KEY_READERS)
                arrays = reader.read(self._collection, requests, threads)
                yield from self._decoded(without_repeats(arrays) if self._samples else arrays)
        except OperationFailure as failure:
            hinted = scan.top_n or isinstance(options.get("hint"), str)  # The index may be gone.
            computed = self._computes or self._samples or hinted or scan.is_grouped
            computed = computed or any("$expr" in operators(f) for f in filters)
            if computed and _may_be_due_to_pipeline(failure) and environment.mismatches.may_restart:
                raise Replan(ReplanReason.PUSHDOWN_FAILED) from failure
            raise

    def _check(self, decoded: DecodeResult) -> None:
        if self._computes and (not decoded.is_whole or decoded.batch[FAULT].true_count):
            raise Replan(ReplanReason.PUSHDOWN_FAILED)
        super()._check(decoded)

    def _document_source(self) -> DocumentSource:
        """A warning may be worded after the attempt has ended, so it has the statement's scope."""
        statement = self._environment.context.cancel_scope
        lasting = replace(self._collection, cancel_scope=statement, on_open=None)
        return DocumentSource(lasting, self.requests)

    def _read_top_n(self, top_n: IndexTopN) -> Iterator[pa.RecordBatch]:
        mismatch_filter, *parts = top_n_requests(self.scan, top_n)
        for _ in self._along(mismatch_filter, 1):
            # The value fits the column, but MongoDB orders it otherwise than SQL does.
            raise Replan(ReplanReason.PUSHDOWN_FAILED)
        needed = top_n.rows
        for part in parts:
            last: pa.Scalar | None = None
            for batch in self._along(part, needed + 1):
                keys = nested_column(batch, top_n.column.names)
                if last is None and batch.num_rows >= needed:
                    last = keys[needed - 1]
                needed -= batch.num_rows
                yield batch
                # NaN and NULL equal nothing, but each has a part of its own, which is all ties.
                if last is not None and (not top_n.ties or _differ(last, keys[-1])):
                    return
            if needed <= 0:
                return

    def _along(self, request: wire.AggregateRequest, first: int) -> Generator[pa.RecordBatch]:
        self.requests.append(request)
        sizes = (min(first << doublings, wire.LATER_BATCHES) for doublings in range(2**62))
        source = self._collection.batches(request, sizes.__next__)
        with contextlib.closing(source):
            yield from self._decoded(array for array, _ in source)

    def explain(self, plan: Plan, access: AccessPath) -> Iterator[str]:
        scan = self.scan
        has_run = self.access is not None
        requests = self.requests or (
            top_n_requests(scan, scan.top_n)
            if scan.top_n
            else [scan_request(scan, access.filters[0], access.options)]
        )
        prefix, members = self._collection.prefix, self._collection.members
        if self._collection.reads_each_member:
            prefix = next(iter(members.values()))
            yield f"collections: {len(members)}, each read by a pipeline of its own"
        for shown in requests if scan.top_n else requests[:1]:
            yield pipeline_line([*prefix, *shown.pipeline], shorten=has_run)
        if requests[0].options:
            yield f"options: {json.dumps(requests[0].options)}"

    def explain_analyze(self) -> Iterator[Line]:
        if not self.scan.table.source.hidden:  # The server's counts would include hidden documents.
            limit = max(self.documents, 1) if self.scan.top_n else None
            yield from examined_lines(self._collection, self.requests, limit)
        yield from super().explain_analyze()


def without_repeats(arrays: Generator[memoryview]) -> Generator[memoryview]:
    """`$sample` may return a document twice. DuckDB then draws the sample instead."""
    seen: set[str] = set()
    with contextlib.closing(arrays):
        for array in arrays:
            expected = len(seen) + len(ids := id_texts(array))
            seen.update(ids)
            if len(seen) < expected:
                raise Replan(ReplanReason.PUSHDOWN_FAILED)
            yield array


def _may_be_due_to_pipeline(failure: OperationFailure) -> bool:
    if refusals.is_throttled(failure):  # A scan that computes nothing can resume more cheaply.
        return True
    is_known = isinstance(failure, refusals.Refusal) or refusals.is_unauthorized(failure)
    return not (is_known or is_transient(failure) or failure.code in _NOT_THE_PIPELINE)


def _differ(first: pa.Scalar, second: pa.Scalar) -> bool:
    import pyarrow.compute as pc

    return bool(pc.or_(pc.less(first, second), pc.greater(first, second)).as_py())
