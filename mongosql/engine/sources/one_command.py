"""A small scan as one command, with the scans that it looks up and with its whole top-N.

The reply is used only if nothing in it is unusual. Otherwise the caller reads as it always does.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import bson
import pyarrow as pa
from bson import MinKey, ObjectId

from mongosql import schema
from mongosql.engine.sources.requests import in_part, scan_request
from mongosql.pushdown.mql.match import Match, any_of
from mongosql.pushdown.plan import FAULT, IndexTopN, Scan
from mongosql.pushdown.projection import with_ids
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import empty_batch, layout_of, nested_column, position_array
from mongosql.scan.cursors.wire import AggregateRequest
from mongosql.schema import BsonType, Field, Kind

MAX_ROWS = 2_000  # of a reply

_FIND = {"$skip": "skip", "$limit": "limit", "$project": "projection"}  # Its options, by stage.
_ID = Field("__id", ("_id",), schema.STORED)
# This document in a reply says that a top-N needs more than its regular part.
_IRREGULAR = bson.encode({FAULT: True})


class OneCommand:
    """Builds the command for a scan, and reads its reply."""

    def __init__(self, scan: Scan, looked_up: Sequence[Scan]) -> None:
        self.scan = scan
        self.looked_up = looked_up
        found = (
            Field(_name(inner), (_name(inner),), schema.list_of(_with_id(inner.row)))
            for inner in looked_up
        )
        row = replace(scan.row, fields=(*scan.row.fields, *found))
        self.layout = layout_of(row, scan.table.text_errors)
        names = [name for stage in scan.stages for name in stage]
        self._find: Document | None = None  # The command without its filter, if `find` will do.
        if not looked_up and len(set(names)) == len(names) and _FIND.keys() >= set(names):
            options = {_FIND[name]: v for stage in scan.stages for name, v in stage.items()}
            find = {"find": scan.table.source.collection, "batchSize": MAX_ROWS + 1}
            self._find = {**find, **options, **scan.options}
        self.can_trust_sort = bool(self._find and scan.top_n and scan.top_n.sorts_alike)

    def message(
        self, filter: Document, inner_filters: Sequence[Document], trusts_sort: bool
    ) -> Document:
        """The whole command. With `trusts_sort`, it looks for no mismatch behind the first rows."""
        scan = self.scan
        if self._find and (trusts_sort or not scan.top_n):
            message = {**self._find, "filter": scan.other_types.widen(filter)}
            if top_n := scan.top_n:
                message |= {"sort": {top_n.column.key: top_n.direction}, "limit": top_n.rows}
            return message
        return {
            "aggregate": scan.table.source.collection,
            "pipeline": self.request(filter, inner_filters).pipeline,
            "cursor": {"batchSize": MAX_ROWS + 1},
            **scan.options,
        }

    def are_first_rows(self, rows: Sequence[Sequence[object]]) -> bool:
        """Whether the decoded reply to a trusted sort is in SQL's order."""
        if not (rows and (top_n := self.scan.top_n)):
            return True
        first = rows[0][self.layout.schema.get_field_index(top_n.column.names[0])]
        return first is not None and not (isinstance(first, float) and math.isnan(first))

    def request(self, filter: Document, inner_filters: Sequence[Document]) -> AggregateRequest:
        """The filters are not yet widened."""
        scan = self.scan
        pairs = zip(self.looked_up, inner_filters, strict=True)
        lookups = [stage for pair in pairs for stage in _lookup(*pair)]
        if not (top_n := scan.top_n):
            plain = scan_request(scan, filter, scan.options)
            return AggregateRequest([*plain.pipeline, *lookups], scan.options)
        first: list[Document] = [
            {"$match": in_part(scan, filter, top_n.regular)},
            {"$sort": {top_n.column.key: top_n.direction}},
            {"$limit": top_n.rows + top_n.ties},
        ]
        irregular = any_of(map(Match, [top_n.mismatch_filter, *top_n.unexpected])).filter
        probe = [
            {"$match": in_part(scan, filter, irregular)},
            {"$limit": 1},
            {"$project": {"_id": 0, FAULT: {"$literal": True}}},
        ]
        union = {"$unionWith": {"coll": scan.table.source.collection, "pipeline": probe}}
        return AggregateRequest([*first, *scan.stages, *lookups, union], scan.options)

    def batches(
        self, array: memoryview, trusts_sort: bool = False
    ) -> dict[int, pa.RecordBatch] | None:
        """The rows by table reference. A scan that `$lookup` may not have served is left out."""
        scan = self.scan
        if scan.top_n and _IRREGULAR in bytes(array):
            return None
        decoded = list(decoder(self.layout)(array))
        if decoded[1:] or not all(part.is_whole for part in decoded):
            return None
        whole = decoded[0].batch if decoded else empty_batch(self.layout.schema)
        if scan.row.field(FAULT) and whole[FAULT].true_count:
            return None
        if scan.top_n and not _has_first_rows(scan.top_n, whole, trusts_sort):
            return None
        own = whole.select(range(len(scan.row.fields))) if self.looked_up else whole
        batches = {scan.references[0].number: own}
        for inner in self.looked_up:
            found = whole[_name(inner)].values
            # With no rows at all, the collection may be gone.
            if len(found) and _has_no_other_spellings(inner, own):
                batches[inner.references[0].number] = _distinct(found)
        return batches


def _name(scan: Scan) -> str:
    return f"__lookup{scan.references[0].number}"


def _with_id(row: schema.Type) -> schema.Type:
    return replace(row, fields=(*row.fields, _ID))


def _lookup(inner: Scan, filter: Document) -> list[Document]:
    """A key also finds its spelling in the other type: as a string, or as an ObjectId."""
    [join] = inner.references[0].runtime_filters
    key = f"${join.source.key}"
    name = _name(inner)
    forms = [key, {"$toString": key}]
    if join.source.type.kind is Kind.TEXT:
        forms.append({"$convert": {"input": key, "to": "objectId", "onError": key}})
    is_known = {"$in": [{"$type": key}, schema.aliases(join.source.type.decoding.holds)]}
    pipeline = scan_request(
        replace(inner, stages=tuple(with_ids(inner.stages))), filter, {}
    ).pipeline
    lookup = {"localField": name, "foreignField": join.target.key, "pipeline": pipeline, "as": name}
    return [
        # A null or an empty list would find every document that lacks the field.
        {"$addFields": {name: {"$cond": [is_known, forms, [MinKey()]]}}},
        {"$lookup": {"from": inner.table.source.collection, **lookup}},
    ]


def _has_no_other_spellings(inner: Scan, outer: pa.RecordBatch) -> bool:
    """Whether `$lookup` has asked for all that a filter on the keys would ask for."""
    [join] = inner.references[0].runtime_filters
    if BsonType.STRING not in join.source.type.decoding.holds:
        return True
    keys = filter(None, nested_column(outer, join.source.names).to_pylist())
    tests = (inner.other_types.widen({join.target.key: {"$eq": key}}) for key in keys)
    return all(
        isinstance(form, str | ObjectId)
        for test in tests
        for form in test.get(join.target.key, {"$in": [None]}).get("$in", ())
    )


def _distinct(documents: pa.StructArray) -> pa.RecordBatch:
    """Several outer rows may have found one document."""
    batch = pa.RecordBatch.from_struct_array(documents)
    positions = {id: at for at, id in enumerate(batch[_ID.name].to_pylist())}
    batch = batch.select(range(batch.num_columns - 1))
    is_distinct = len(positions) == len(batch)
    return batch if is_distinct else batch.take(position_array(list(positions.values())))


def _has_first_rows(top_n: IndexTopN, batch: pa.RecordBatch, is_sorted: bool) -> bool:
    keys = nested_column(batch, top_n.column.names)
    if is_sorted:
        is_float = pa.types.is_floating(keys.type)
        return not len(keys) or (
            keys[0].is_valid and not (is_float and math.isnan(keys[0].as_py()))
        )
    if len(batch) < top_n.rows:
        return len(top_n.unexpected) == len(top_n.parts) - 1
    return len(batch) == top_n.rows or not keys[top_n.rows - 1].equals(keys[top_n.rows])
