"""Converts Arrow batches to the Python values that DuckDB's own client returns."""

import contextlib
from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.result import ResultSchema, Row
from mongosql.scan.bson import compiled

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
    arrays, types = batch.columns, schema.types
    flat = [_FLAT.get(id) if compiled.AVAILABLE else None for id in schema.type_ids]
    others = [at for at, type in enumerate(flat) if type is None]
    by_arrow = len(batch) * len(others) <= FEW_CELLS and all(
        schema.arrow_converts[at] for at in others
    )
    if not by_arrow and len(others) == len(arrays):
        return _by_duckdb(arrays, types, duck)
    # A date outside Python's calendar overflows, and only DuckDB knows what to return for it.
    with contextlib.suppress(OverflowError, ValueError):
        if by_arrow:
            lists = [_by_arrow(arrays[at], types[at]) for at in others]
        else:
            rows = _by_duckdb([arrays[at] for at in others], [types[at] for at in others], duck)
            lists = list(map(list, zip(*rows, strict=True)))
        if len(others) == len(arrays):
            return list(zip(*lists, strict=True))
        columns = [
            lists.pop(0) if type is None else array if array.type == type else array.cast(type)
            for array, type in zip(arrays, flat, strict=True)
        ]
        zone = duck.settings.zone or "UTC"
        zones = [ZoneInfo(zone) if id == _INSTANT else None for id in schema.type_ids]
        return compiled.as_rows(columns, batch.num_rows, zones)
    return _by_duckdb(arrays, types, duck)


def _by_arrow(column: pa.Array, type: DuckDBPyType) -> list[Any]:
    if type.id == "hugeint":
        return [None if value is None else int(value) for value in column.to_pylist()]
    return column.to_pylist()  # type: ignore[no-any-return]


def _by_duckdb(
    arrays: Sequence[pa.Array], types: Sequence[DuckDBPyType], duck: EmbeddedDuckDB
) -> list[Row]:
    casts = ", ".join(f"c{number}::{type}" for number, type in enumerate(types))
    with duck.cursor(duck.settings.for_casts().for_query("")) as cursor:
        table = pa.table(arrays, [f"c{number}" for number in range(len(types))])
        return cursor.from_arrow(table).select(casts).fetchall()
