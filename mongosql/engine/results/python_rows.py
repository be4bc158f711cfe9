"""Converts Arrow batches to the Python values that DuckDB's own client returns."""

import contextlib
from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.result import ResultSchema, Row, is_alike, parts_of
from mongosql.scan.bson import compiled
from mongosql.scan.bson.layout import list_items

FEW_CELLS = 10_000  # Arrow converts so few sooner than DuckDB can be asked.

_INSTANT = "timestamp with time zone"
# The Arrow type in which the compiled converter takes each of these SQL types.
_FLAT = {
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint"], pa.int64()),
    **dict.fromkeys(["utinyint", "usmallint", "uinteger"], pa.int64()),
    **dict.fromkeys(["float", "double"], pa.float64()),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us"),
    _INSTANT: pa.timestamp("us"),
    "date": pa.date32(),
    "varchar": pa.string(),
    "blob": pa.binary(),
}


def python_rows(batch: pa.RecordBatch, schema: ResultSchema, duck: EmbeddedDuckDB) -> list[Row]:
    # A date outside Python's calendar overflows, and only DuckDB knows what to return for it.
    with contextlib.suppress(OverflowError, ValueError):
        if compiled.AVAILABLE:
            return _by_compiled(batch, schema, duck)
        if len(batch) * batch.num_columns <= FEW_CELLS and all(map(is_alike, schema.types)):
            return list(zip(*(array.to_pylist() for array in batch.columns), strict=True))
    return _by_duckdb(batch.columns, schema.types, duck)


def _by_compiled(batch: pa.RecordBatch, schema: ResultSchema, duck: EmbeddedDuckDB) -> list[Row]:
    ids = schema.type_ids
    columns = [
        _flat(array, id) if id in _FLAT else python_values(array, type, duck)
        for array, type, id in zip(batch.columns, schema.types, ids, strict=True)
    ]
    return compiled.as_rows(columns, batch.num_rows, [_zone(id, duck) for id in ids])


def python_values(array: pa.Array, type: DuckDBPyType, duck: EmbeddedDuckDB) -> list[Any]:
    """The values of one column. Nested ones are put together from the values of their parts."""
    id = type.id
    with contextlib.suppress(OverflowError, ValueError):
        if compiled.AVAILABLE and id in _FLAT:
            return compiled.as_values(_flat(array, id), _zone(id, duck))
        if compiled.AVAILABLE and id == "list" and pa.types.is_list(array.type):
            [(_, item)] = parts_of(type)
            return compiled.as_lists(array, python_values(list_items(array), item, duck))
        if compiled.AVAILABLE and id == "struct":
            parts = zip(array.flatten(), parts_of(type), strict=True)
            members = [python_values(values, inner, duck) for values, (_, inner) in parts]
            return compiled.as_dicts(array, [name for name, _ in parts_of(type)], members)
        if len(array) <= FEW_CELLS and id == "hugeint":
            return [None if value is None else int(value) for value in array.to_pylist()]
        if len(array) <= FEW_CELLS and is_alike(type):
            return array.to_pylist()  # type: ignore[no-any-return]
    return [value for (value,) in _by_duckdb([array], [type], duck)]


def _flat(array: pa.Array, id: str) -> pa.Array:
    return array if array.type == _FLAT[id] else array.cast(_FLAT[id])


def _zone(id: str, duck: EmbeddedDuckDB) -> ZoneInfo | None:
    return ZoneInfo(duck.settings.zone or "UTC") if id == _INSTANT else None


def _by_duckdb(
    arrays: Sequence[pa.Array], types: Sequence[DuckDBPyType], duck: EmbeddedDuckDB
) -> list[Row]:
    casts = ", ".join(f"c{number}::{type}" for number, type in enumerate(types))
    with duck.cursor(duck.settings.for_casts().for_query("")) as cursor:
        table = pa.table(arrays, [f"c{number}" for number in range(len(types))])
        return cursor.from_arrow(table).select(casts).fetchall()
