"""Chooses whether each scan compares strings by the collection's collation or by code point."""

from mongosql.pushdown.analysis.expressions import (
    QUANTIFIERS,
    Expr,
    FunctionCall,
    columns,
)
from mongosql.pushdown.planner_state import PlannerState
from mongosql.schema import BsonType, dotted


def choose_collation(state: PlannerState) -> None:
    """SQL compares strings as the simple collation does, but that cannot use a collated index."""
    for builder in state.builders:
        if not builder.table.collated:
            continue
        exprs = filter(_is_equality, state.query.conditions.values())
        equated = [column for expr in exprs for column in columns(expr)]
        equated += [target for _, target in state.query.join_equalities]
        own = (column for column in equated if column.ref == builder.number)
        keys = [dotted(c.path) for c in own if BsonType.STRING in c.type.decoding.holds]
        builder.collated = builder.table.keeps_collation or any(
            builder.costs.indexes is None or builder.costs.indexes_on(key) for key in keys if key
        )


def _is_equality(expr: Expr) -> bool:
    return isinstance(expr, FunctionCall) and expr.name in ("=", "in", *QUANTIFIERS)
