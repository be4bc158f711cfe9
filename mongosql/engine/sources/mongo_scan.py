"""One scan of a plan, read into Arrow batches."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pymongo.errors import OperationFailure

from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.mismatches.reports import DocumentSource
from mongosql.errors import NotSupportedError
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.mql.match import NEVER, Match, all_of
from mongosql.pushdown.plan import FAULT, IndexTopN, Scan
from mongosql.pushdown.statistics import Document
from mongosql.scan import reader, resume, wire
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.decoder import decoder
from mongosql.scan.layout import DecodeResult, RowLayout
from mongosql.scan.retry import is_passing

KEY_READERS = 2  # for the batches of a long $in
_NOT_THE_PIPELINE = (13, 50, 239, 246, 11601)  # Refused, timed out, too old or killed.


class PushdownFailed(Exception):
    """MongoDB could not be left to compute, so the statement starts again without that."""


@dataclass
class ScanReport:
    """What a scan has done so far."""

    access: AccessPath | None = None
    requests: list[wire.AggregateRequest] = field(default_factory=list)
    documents: int = 0
    expected: int = 0
    bytes: int = 0
    seconds: float = 0


class DecodedBatch(NamedTuple):
    """Rows, and how much MongoDB has sent for them."""

    decoded: DecodeResult
    documents: int
    bytes: int


Elsewhere = Callable[[list[wire.AggregateRequest]], Generator[DecodedBatch]]


def pieces(layout: RowLayout, arrays: Generator[memoryview]) -> Generator[DecodedBatch]:
    decode = decoder(layout)
    with contextlib.closing(arrays):
        for array in arrays:
            for number, decoded in enumerate(decode(array)):
                yield DecodedBatch(decoded, decoded.batch.num_rows, 0 if number else len(array))


def request(scan: Scan, filter: Document, options: Mapping[str, object]) -> wire.AggregateRequest:
    filter = scan.other_types.admitted(filter)
    return wire.AggregateRequest([{"$match": filter}] * bool(filter) + list(scan.stages), options)


def _resumable(plain: wire.AggregateRequest, scan: Scan, by_id: bool) -> wire.AggregateRequest:
    """With `_id`, so that it can go on among writes and on another member."""
    if not all(stage.get("$project", {}).get("_id") in (0, 1) for stage in scan.stages):
        return plain
    match = plain.pipeline[: len(plain.pipeline) - len(scan.stages)]
    order = [{"$sort": {"_id": 1}}] * by_id  # A range is read along that index anyway.
    stages = [{"$project": {**stage["$project"], "_id": 1}} for stage in scan.stages]
    way = resume.after_last_id if by_id else resume.by_ids
    return wire.AggregateRequest([*match, *order, *stages], plain.options, way)


def top_n_requests(scan: Scan, top_n: IndexTopN) -> list[wire.AggregateRequest]:
    """The search for mismatches, then each part of the order."""
    first = {"$sort": {top_n.column.key: top_n.direction}}
    last = [] if top_n.ties else [{"$limit": top_n.rows}]
    options = {**scan.options, "hint": top_n.index}
    match, admitted = scan.references[0].match, scan.other_types.admitted
    # The values of the column's own type need no other, and so keep their bounds in the index.
    filters = [
        (admitted(match, top_n.column.key if part == top_n.regular else ""), part)
        for part in (top_n.mismatch_filter, *top_n.parts)
    ]
    return [
        wire.AggregateRequest(
            [{"$match": all_of(map(Match, pair)).filter}, first, *last, *scan.stages], options
        )
        for pair in filters
    ]


class MongoScan:
    def __init__(
        self,
        scan: Scan,
        channel: wire.CollectionReader,
        mismatches: MismatchHandler,
        statement: CancelScope,
    ) -> None:
        self.scan = scan
        self.channel = channel
        self.layout = RowLayout(scan.row, scan.table.text_errors)
        self.report = ScanReport()
        self._mismatches = mismatches
        self._lasting = replace(channel, cancel_scope=statement)  # It outlasts this attempt.
        self._computes = scan.row.field(FAULT) is not None and bool(scan.stages)

    def batches(
        self,
        access: AccessPath,
        key: str,
        ranges: list[Document],
        elsewhere: Elsewhere | None = None,
    ) -> Generator[pa.RecordBatch]:
        """`ranges` of the key divide the collection among readers."""
        scan, started = self.scan, time.perf_counter()
        self.report.access = access
        filters = [filter for filter in access.filters if filter != NEVER.filter]
        options = {k: v for k, v in access.options.items() if k != "hint" or len(ranges) < 2}
        requests = [
            request(scan, all_of([Match(filter), Match(part)]).filter, options)
            for filter in filters
            for part in ranges
        ]
        if access.resumable:
            by_id = key == "_id" and len(ranges) > 1
            requests = [_resumable(plain, scan, by_id) for plain in requests]
        try:
            if scan.top_n and filters:
                yield from self._walk(scan.top_n)
            elif elsewhere:
                self.report.requests = requests
                yield from self._checked(elsewhere(requests))
            else:
                self.report.requests = requests
                threads = max(access.readers, KEY_READERS)
                yield from self._decoded(reader.read(self.channel, requests, threads))
        except OperationFailure as failure:
            hinted = scan.top_n or isinstance(options.get("hint"), str)  # The index may be gone.
            computed = self._computes or hinted or any(Match(f).uses("$expr") for f in filters)
            ours = computed and not (is_passing(failure) or failure.code in _NOT_THE_PIPELINE)
            if ours and self._mismatches.may_restart:
                raise PushdownFailed from failure
            raise
        finally:
            self.report.seconds += time.perf_counter() - started

    def of_events(self, array: memoryview | None) -> Generator[pa.RecordBatch]:
        if array is None:
            raise NotSupportedError(
                "A change stream has no end, and this statement would wait for it; only a SELECT"
                " outside a transaction can follow one."
            )
        return self._decoded(item for item in [array])

    def _decoded(self, arrays: Generator[memoryview]) -> Generator[pa.RecordBatch]:
        return self._checked(pieces(self.layout, arrays))

    def _checked(self, pieces: Generator[DecodedBatch]) -> Generator[pa.RecordBatch]:
        with contextlib.closing(pieces):
            for decoded, documents, size in pieces:
                self.report.bytes += size
                self.report.documents += documents
                batch = decoded.batch
                if self._computes and (not decoded.is_whole or pc.any(batch[FAULT]).as_py()):
                    raise PushdownFailed
                if not decoded.is_whole:
                    source = DocumentSource(self._lasting, self.report.requests)
                    self._mismatches.meet(self.scan.table, self.layout, decoded, source)
                yield batch

    def _walk(self, top_n: IndexTopN) -> Iterator[pa.RecordBatch]:
        mismatch_filter, *parts = top_n_requests(self.scan, top_n)
        for _ in self._along(mismatch_filter, 1):
            raise PushdownFailed  # They fit the column, but MongoDB orders them otherwise.
        needed = top_n.rows
        for part in parts:
            last: pa.Scalar | None = None
            for batch in self._along(part, needed + 1):
                keys = member(batch, top_n.column.names)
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
        self.report.requests.append(request)
        sizes = (min(first << doublings, wire.LATER_BATCHES) for doublings in range(2**62))
        source = self.channel.batches(request, sizes.__next__)
        with contextlib.closing(source):
            yield from self._decoded(array for array, _ in source)


def _differ(first: pa.Scalar, second: pa.Scalar) -> bool:
    return bool(pc.or_(pc.less(first, second), pc.greater(first, second)).as_py())


def member(batch: pa.RecordBatch, names: tuple[str, ...]) -> pa.Array:
    array = batch.column(names[0])
    for name in names[1:]:
        array = pc.struct_field(array, [array.type.get_field_index(name)])
    return array
