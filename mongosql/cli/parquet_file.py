"""A result as Parquet, with that format's own types for JSON and UUIDs."""

import uuid
from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from mongosql.engine.interface import ResultSchema
from mongosql.inference.columns import distinct_names

# Earlier releases of pyarrow cannot write those types, so there the values stay strings.
_HAS_LOGICAL_TYPES = int(pa.__version__.partition(".")[0]) >= 21


def write_parquet(
    result_schema: ResultSchema,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    out: IO[bytes],
) -> int:
    """Returns the number of rows."""
    names, rows = distinct_names(result_schema.names), 0

    def labelled(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(list(map(_labelled, batch.columns, result_schema.types)), names)

    empty = pa.record_batch([pa.array([], field.type) for field in schema], schema=schema)
    with pq.ParquetWriter(out, labelled(empty).schema) as writer:
        for batch in batches:
            writer.write_batch(labelled(batch))
            rows += batch.num_rows
    return rows


def _labelled(array: pa.Array, type: Any) -> pa.Array:
    """With Arrow's extension types where the SQL type is JSON or UUID, at any depth."""
    name = str(type)
    if not (_HAS_LOGICAL_TYPES and ("JSON" in name or "UUID" in name)):
        return array
    if name == "JSON":
        return pa.ExtensionArray.from_storage(pa.json_(), array.cast(pa.string()))
    if name == "UUID":
        values = [text and uuid.UUID(text).bytes for text in array.to_pylist()]
        return pa.ExtensionArray.from_storage(pa.uuid(), pa.array(values, pa.binary(16)))
    if type.id not in ("struct", "list", "map"):
        return array
    array = pa.concat_arrays([array]) if array.offset else array
    inner, nulls = [child for _, child in type.children], array.is_null()
    if type.id == "struct":
        members = list(map(_labelled, array.flatten(), inner))
        return pa.StructArray.from_arrays(members, [field.name for field in array.type], mask=nulls)
    if type.id == "list":
        return pa.ListArray.from_arrays(array.offsets, _labelled(array.values, *inner), mask=nulls)
    keys, items = map(_labelled, (array.keys, array.items), inner)
    return pa.MapArray.from_arrays(array.offsets, keys, items, mask=nulls)
