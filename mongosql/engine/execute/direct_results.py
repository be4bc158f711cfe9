"""Results that need no DuckDB, since their columns are those of the scans."""

from collections.abc import Iterable

import pyarrow as pa

from mongosql.engine.results.result import ResultSchema
from mongosql.pushdown.plan import Plan
from mongosql.scan.bson.layout import arrow_type, nested_column
from mongosql.schema import Type, column_path

# DuckDB's Arrow output for the types that the decoder has no form of its own for.
_CAST = {
    "INTEGER": pa.int32(),
    "SMALLINT": pa.int16(),
    "TINYINT": pa.int8(),
    "DATE": pa.date32(),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
}


def direct_schema(plan: Plan, result_schema: ResultSchema) -> pa.Schema | None:
    """The result's schema, if the scans have all its columns and DuckDB need cast none of them."""
    if len(plan.direct) != len(result_schema.names):
        return None
    rows, types = {scan.references[0].number: scan.row for scan in plan.scans}, []
    for column in plan.direct:
        if not (found := column_path(rows[column.ref], column.names)):
            return None
        type = found[1]
        if not (type.as_decoded or type.name in _CAST or all(map(_is_unchanged, type.walk()))):
            return None
        types.append(_CAST.get(type.name) or arrow_type(type))
    return pa.schema(zip(result_schema.names, types, strict=True))


def _is_unchanged(type: Type) -> bool:
    return bool(type.fields or type.element) or type.as_decoded or type.name in ("UUID", "JSON")


def direct_batch(batch: pa.RecordBatch, plan: Plan, schema: pa.Schema) -> pa.RecordBatch:
    return as_batch((nested_column(batch, column.names) for column in plan.direct), schema)


def as_batch(arrays: Iterable[pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    pairs = zip(arrays, schema.types, strict=True)
    cast = [array if array.type == type else array.cast(type, safe=False) for array, type in pairs]
    return pa.RecordBatch.from_arrays(cast, schema=schema)
