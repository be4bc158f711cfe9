"""One scan of a plan, read into Arrow batches."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pymongo.errors import OperationFailure

from mongosql.engine.misfit_reports import DocumentSource
from mongosql.engine.misfits import Misfits
from mongosql.errors import NotSupportedError
from mongosql.pushdown.access import Access
from mongosql.pushdown.facts import Document
from mongosql.pushdown.match import NEVER, Match, all_of
from mongosql.pushdown.plan import FAULT, Scan, Walk
from mongosql.scan import reader, resume, wire
from mongosql.scan.control import Control
from mongosql.scan.decoder import decoder
from mongosql.scan.layout import Decoded, Layout
from mongosql.scan.retry import is_passing

KEY_READERS = 2  # for the batches of a long $in
_NOT_THE_PIPELINE = (13, 50, 239, 246, 11601)  # Refused, timed out, too old or killed.


class Fault(Exception):
    """MongoDB could not be left to compute, so the statement starts again without that."""


@dataclass
class Report:
    """What a scan has done so far."""

    access: Access | None = None
    requests: list[wire.Request] = field(default_factory=list)
    documents: int = 0
    expected: int = 0
    bytes: int = 0
    seconds: float = 0


class Piece(NamedTuple):
    """Rows, and how much MongoDB has sent for them."""

    decoded: Decoded
    documents: int
    bytes: int


Elsewhere = Callable[[list[wire.Request]], Generator[Piece]]


def pieces(layout: Layout, arrays: Generator[memoryview]) -> Generator[Piece]:
    decode = decoder(layout)
    with contextlib.closing(arrays):
        for array in arrays:
            for number, decoded in enumerate(decode(array)):
                yield Piece(decoded, decoded.batch.num_rows, 0 if number else len(array))


def request(scan: Scan, filter: Document, options: Mapping[str, object]) -> wire.Request:
    filter = scan.other_types.admitted(filter)
    return wire.Request([{"$match": filter}] * bool(filter) + list(scan.stages), options)


def _resumable(plain: wire.Request, scan: Scan, by_id: bool) -> wire.Request:
    """With `_id`, so that it can go on among writes and on another member."""
    if not all(stage.get("$project", {}).get("_id") in (0, 1) for stage in scan.stages):
        return plain
    match = plain.pipeline[: len(plain.pipeline) - len(scan.stages)]
    order = [{"$sort": {"_id": 1}}] * by_id  # A range is read along that index anyway.
    stages = [{"$project": {**stage["$project"], "_id": 1}} for stage in scan.stages]
    way = resume.after_last_id if by_id else resume.by_ids
    return wire.Request([*match, *order, *stages], plain.options, way)


def walk_requests(scan: Scan, walk: Walk) -> list[wire.Request]:
    """The search for misfits, then each part of the order."""
    first = {"$sort": {walk.column.key: walk.direction}}
    last = [] if walk.ties else [{"$limit": walk.rows}]
    options = {**scan.options, "hint": walk.index}
    match, admitted = scan.references[0].match, scan.other_types.admitted
    # The values of the column's own type need no other, and so keep their bounds in the index.
    filters = [
        (admitted(match, walk.column.key if part == walk.regular else ""), part)
        for part in (walk.strangers, *walk.parts)
    ]
    return [
        wire.Request(
            [{"$match": all_of(map(Match, pair)).filter}, first, *last, *scan.stages], options
        )
        for pair in filters
    ]


class Reading:
    def __init__(
        self, scan: Scan, channel: wire.Channel, misfits: Misfits, statement: Control
    ) -> None:
        self.scan = scan
        self.channel = channel
        self.layout = Layout(scan.row, scan.table.text_errors)
        self.report = Report()
        self._misfits = misfits
        self._lasting = replace(channel, control=statement)  # It outlasts this attempt.
        self._computes = scan.row.field(FAULT) is not None and bool(scan.stages)

    def batches(
        self, access: Access, key: str, ranges: list[Document], elsewhere: Elsewhere | None = None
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
            if scan.walk and filters:
                yield from self._walk(scan.walk)
            elif elsewhere:
                self.report.requests = requests
                yield from self._checked(elsewhere(requests))
            else:
                self.report.requests = requests
                threads = max(access.readers, KEY_READERS)
                yield from self._decoded(reader.read(self.channel, requests, threads))
        except OperationFailure as failure:
            hinted = scan.walk or isinstance(options.get("hint"), str)  # The index may be gone.
            computed = self._computes or hinted or any(Match(f).uses("$expr") for f in filters)
            ours = computed and not (is_passing(failure) or failure.code in _NOT_THE_PIPELINE)
            if ours and self._misfits.may_restart:
                raise Fault from failure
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

    def _checked(self, pieces: Generator[Piece]) -> Generator[pa.RecordBatch]:
        with contextlib.closing(pieces):
            for decoded, documents, size in pieces:
                self.report.bytes += size
                self.report.documents += documents
                batch = decoded.batch
                if self._computes and (not decoded.is_whole or pc.any(batch[FAULT]).as_py()):
                    raise Fault
                if not decoded.is_whole:
                    source = DocumentSource(self._lasting, self.report.requests)
                    self._misfits.meet(self.scan.table, self.layout, decoded, source)
                yield batch

    def _walk(self, walk: Walk) -> Iterator[pa.RecordBatch]:
        strangers, *parts = walk_requests(self.scan, walk)
        for _ in self._along(strangers, 1):
            raise Fault  # They fit the column, but MongoDB orders them otherwise.
        needed = walk.rows
        for part in parts:
            last: pa.Scalar | None = None
            for batch in self._along(part, needed + 1):
                keys = member(batch, walk.column.names)
                if last is None and batch.num_rows >= needed:
                    last = keys[needed - 1]
                needed -= batch.num_rows
                yield batch
                # NaN and NULL equal nothing, but each has a part of its own, which is all ties.
                if last is not None and (not walk.ties or _differ(last, keys[-1])):
                    return
            if needed <= 0:
                return

    def _along(self, request: wire.Request, first: int) -> Generator[pa.RecordBatch]:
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
