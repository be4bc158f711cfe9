"""Bounds the first key of ORDER BY with LIMIT by a sampled value, where no index has the order.

MongoDB tests a bound much sooner than it sorts in SQL's order. DuckDB sorts the rows within the
bound, and if they are too few, the query starts again with a wider one.
"""

import math
from typing import Any

from bson import DatetimeMS

from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, Unpushable, call
from mongosql.pushdown.mql.constants import EPOCH, MICROSECOND, PLAIN
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder

MAX_SHARE = 0.1  # of the documents that pass the scan's filter


def bound_top_n(
    state: PlannerState, builder: ScanBuilder, column: ColumnRef, descends: bool, rows: int
) -> None:
    """NULLs must come last. It raises Unpushable if the sample has no such bound."""
    if column.has_position or column.type.decoding.skips:
        raise Unpushable("MongoDB cannot test a bound for its first rows")
    sample = state.stats.sample(builder.table)
    is_plain = PLAIN.get(column.type.name)
    values = [_as_python(value) for value in sample.values(column.key, builder.filter)]
    values = [v for v in values if is_plain and is_plain(v)]
    # With few rows, the sampled documents alone are enough. The others make more of them likely.
    likely = math.ceil(3 * rows * len(sample) / max(builder.costs.documents, 1)) + 10
    rank = min(rows, likely) * state.read_ahead
    if rank > len(values) * (MAX_SHARE if state.mode == "auto" else 1):
        raise Unpushable("the sample shows no bound for its first rows")
    bound = sorted(values, reverse=descends)[rank - 1]
    test = call(">=" if descends else "<=", column, Constant("", (bound,)))
    filter = state.filter_translator(builder).match(test).filter
    if not filter or column.type.decoding.casts or builder.capabilities.is_encrypted:
        raise Unpushable("MongoDB cannot test a bound for its first rows")
    wide = OtherTypes({column.key: column.type}, builder.table.casts, negated={column.key: ""})
    builder.stages.append({"$match": wide.widen(filter)})
    builder.bounded = math.ceil(builder.costs.documents * rank / len(sample))
    builder.staged = True
    builder.notes.append(f"a bound from the sample is likely to leave the first {rows} rows")


def _as_python(value: object) -> Any:
    if isinstance(value, DatetimeMS) and 0 <= int(value) < 2**45:
        return EPOCH + int(value) * 1000 * MICROSECOND
    return value if isinstance(value, int | float) and math.isfinite(value) else None
