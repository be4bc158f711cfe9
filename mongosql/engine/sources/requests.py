"""The aggregation requests that a scan of a collection sends."""

from collections.abc import Mapping

from mongosql.pushdown.mql.match import Match, all_of
from mongosql.pushdown.plan import IndexTopN, Scan
from mongosql.pushdown.projection import with_ids
from mongosql.pushdown.statistics import Document
from mongosql.scan.cursors import resume, wire


def scan_request(
    scan: Scan, filter: Document, options: Mapping[str, object], part: Document | None = None
) -> wire.AggregateRequest:
    """`part` is one reader's share of the documents. Widened shares would overlap."""
    filter = scan.other_types.widen(filter)
    filter = all_of([Match(filter), Match(part)]).filter if part else filter
    return wire.AggregateRequest(
        [{"$match": filter}, *scan.stages] if filter else [*scan.stages], options
    )


def resumable_request(
    plain: wire.AggregateRequest, scan: Scan, by_id: bool
) -> wire.AggregateRequest:
    """The request with `_id` added, so that it can be resumed among writes or on another member."""
    if not all("$project" in stage for stage in scan.stages):
        return plain
    match = plain.pipeline[: len(plain.pipeline) - len(scan.stages)]
    order = [{"$sort": {"_id": 1}}] if by_id else []  # A range is read along that index anyway.
    stages = with_ids(scan.stages)
    way = resume.after_last_id if by_id else resume.by_ids
    return wire.AggregateRequest([*match, *order, *stages], plain.options, way)


def top_n_requests(scan: Scan, top_n: IndexTopN) -> list[wire.AggregateRequest]:
    """One request that looks for type mismatches, then one for each part of the order."""
    first = {"$sort": {top_n.column.key: top_n.direction}}
    last = [] if top_n.ties else [{"$limit": top_n.rows}]
    options = {**scan.options, "hint": top_n.index}
    match = scan.references[0].match
    filters = (in_part(scan, match, part) for part in (top_n.mismatch_filter, *top_n.parts))
    return [
        wire.AggregateRequest([{"$match": filter}, first, *last, *scan.stages], options)
        for filter in filters
    ]


def in_part(scan: Scan, filter: Document, part: Document) -> Document:
    """The widened filter for one part of a top-N."""
    assert scan.top_n
    # The values of the column's own type need no other, and so keep their bounds in the index.
    kept = scan.top_n.column.key if part == scan.top_n.regular else ""
    return all_of([Match(scan.other_types.widen(filter, kept)), Match(part)]).filter
