"""Joins a few rows in Python. DuckDB takes milliseconds to start any query, however small."""

from array import array
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from mongosql.pushdown.plan import JoinStep, Plan, ScanColumn
from mongosql.scan.bson.layout import nested_column

MAX_ROWS = 2_000  # of each scan, and of the result

Positions = list[tuple[int | None, ...]]  # For each joined row, its position in every scan.


def join_rows(plan: Plan, scans: Mapping[int, pa.RecordBatch]) -> list[pa.Array] | None:
    """The result's columns, or None if it has too many rows. `scans` is by table reference."""
    if not (join := plan.small_join) or len(scans) < len(plan.scans):
        return None

    def stored(column: ScanColumn) -> pa.Array:
        return nested_column(scans[column.ref], column.names)

    rows: Positions = [(at,) for at in range(scans[0].num_rows)]
    for step in join.steps:
        longer = _joined(rows, step, stored(step.left).to_pylist(), stored(step.right).to_pylist())
        if longer is None:
            return None
        rows = longer
    positions = [_as_array([row[ref] for row in rows]) for ref in range(len(scans))]
    if join.order:
        import pyarrow.compute as pc

        keys = [stored(column).take(positions[column.ref]) for column, _ in join.order]
        ways = [
            (str(at), "descending" if d else "ascending") for at, (_, d) in enumerate(join.order)
        ]
        order = pc.sort_indices(pa.record_batch(keys, [name for name, _ in ways]), ways)
        positions = [each.take(order) for each in positions]
    taken = [scans[ref].take(each) for ref, each in enumerate(positions)]
    return [nested_column(taken[column.ref], column.names) for column in plan.direct]


def distinct_values(keys: pa.Array) -> list[Any]:
    return sorted(set(keys.to_pylist()) - {None})


def _as_array(positions: list[int | None]) -> pa.Array:
    """From buffers, since `pa.array` would import pandas."""
    values = pa.py_buffer(array("q", [at or 0 for at in positions]))
    valid = sum(1 << row for row, at in enumerate(positions) if at is not None)
    bits = pa.py_buffer(valid.to_bytes(len(positions) // 8 + 1, "little"))
    return pa.Array.from_buffers(pa.int64(), len(positions), [bits, values])


def _joined(rows: Positions, step: JoinStep, left: list[Any], right: list[Any]) -> Positions | None:
    by_key: dict[Any, list[int | None]] = {}
    for at, key in enumerate(right):
        by_key.setdefault(key, []).append(at)
    by_key.pop(None, None)
    unmatched: list[int | None] = [None] if step.is_outer else []
    joined: Positions = []
    for row in rows:
        own = row[step.left.ref]
        partners = unmatched if own is None else by_key.get(left[own], unmatched)
        joined += [(*row, partner) for partner in partners]
        if len(joined) > MAX_ROWS:
            return None
    return joined
