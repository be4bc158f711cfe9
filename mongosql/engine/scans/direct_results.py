"""Results made from the scans' rows without DuckDB, which takes milliseconds to start any query."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from mongosql.engine.results.result import ResultSchema
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.plan import JoinStep, Plan
from mongosql.scan.bson.layout import arrow_type, nested_column, position_array
from mongosql.schema import Kind, Type

MAX_ROWS = 2_000  # of each scan of a join, and of its result

Batches = Mapping[int, pa.RecordBatch]  # By table reference.
Positions = list[tuple[int | None, ...]]  # For each joined row, its position in every scan.

# DuckDB's Arrow output for the types that the decoder has no form of its own for.
_CAST = {
    "INTEGER": pa.int32(),
    "SMALLINT": pa.int16(),
    "TINYINT": pa.int8(),
    "DATE": pa.date32(),
}


def direct_schema(plan: Plan, result_schema: ResultSchema) -> pa.Schema | None:
    """The result's schema, if the scans have all its columns and DuckDB need cast none of them."""
    types = [column.type for column in plan.direct]
    if len(types) != len(result_schema.names) or not all(map(_needs_no_duckdb, types)):
        return None
    arrow_types = (_CAST.get(type.name) or arrow_type(type) for type in types)
    return pa.schema(zip(result_schema.names, arrow_types, strict=True))


def _needs_no_duckdb(type: Type) -> bool:
    leaves = (inner for inner in type.walk() if not (inner.fields or inner.element))
    is_unchanged = all(leaf.as_decoded or leaf.name in ("UUID", "JSON") for leaf in leaves)
    return type.as_decoded or type.name in _CAST or is_unchanged


def direct_batch(plan: Plan, schema: pa.Schema, scans: Batches) -> pa.RecordBatch | None:
    """The result's rows. None if a scan is missing, or if it needs DuckDB after all."""
    if len(scans) < len(plan.scans):
        return None
    if plan.joins or plan.order:
        if (rows := _joined(plan.joins, scans)) is None or not _sort(plan, scans, rows):
            return None
        columns = [[row[ref] for row in rows[: plan.limit]] for ref in range(len(scans))]
        scans = {ref: _taken(scans[ref], each) for ref, each in enumerate(columns)}
    return _as(schema, (_values_of(column, scans) for column in plan.direct))


def totals_batch(plan: Plan, schema: pa.Schema, groups: pa.RecordBatch) -> pa.RecordBatch | None:
    """The row of a query of aggregate calls. None if DuckDB must tell a sum of 0 from NULL."""
    totals = [groups.column(name) for name in plan.totals]
    if len(groups) != 1 or any(total.to_pylist() == [0] for total in totals):
        return None
    return _as(schema, totals)


def _as(schema: pa.Schema, columns: Iterable[pa.Array]) -> pa.RecordBatch:
    pairs = zip(columns, schema.types, strict=True)
    cast = [each if each.type == type else each.cast(type, safe=False) for each, type in pairs]
    return pa.RecordBatch.from_arrays(cast, schema=schema)


def _values_of(column: ColumnRef, scans: Batches) -> pa.Array:
    return nested_column(scans[column.ref], column.names)


def distinct_values(column: ColumnRef, scans: Batches) -> list[Any]:
    return sorted(set(_values_of(column, scans).to_pylist()) - {None})


def _joined(steps: tuple[JoinStep, ...], scans: Batches) -> Positions | None:
    rows: Positions = [(at,) for at in range(scans[0].num_rows)]
    for left, right, is_outer in steps:
        by_key: dict[Any, list[int | None]] = {}
        for at, key in enumerate(_values_of(right, scans).to_pylist()):
            by_key.setdefault(key, []).append(at)
        by_key.pop(None, None)
        keys = _values_of(left, scans).to_pylist()
        unmatched: list[int | None] = [None] if is_outer else []
        joined: Positions = []
        for row in rows:
            own = row[left.ref]
            partners = unmatched if own is None else by_key.get(keys[own], unmatched)
            joined += [(*row, partner) for partner in partners]
            if len(joined) > MAX_ROWS:
                return None
        rows = joined
    return rows


def _sort(plan: Plan, scans: Batches, rows: Positions) -> bool:
    """Sorts the rows, with NULLs last. False if a key is NaN."""
    for column, descends in reversed(plan.order):
        values = _values_of(column, scans)
        keys = (
            values.view(pa.int64()) if column.type.kind is Kind.TIMESTAMP else values
        ).to_pylist()
        if column.type.kind is Kind.DOUBLE and any(key and math.isnan(key) for key in keys):
            return False
        rows.sort(key=functools.partial(_sort_key, keys, column.ref, descends), reverse=descends)
    return True


def _sort_key(keys: list[Any], ref: int, descends: bool, row: tuple[int | None, ...]) -> Any:
    at = row[ref]
    key = None if at is None else keys[at]
    return (not descends,) if key is None else (descends, key)


def _taken(batch: pa.RecordBatch, positions: list[int | None]) -> pa.RecordBatch:
    if positions == list(range(len(positions))):
        return batch.slice(0, len(positions))
    return batch.take(position_array(positions))
