"""Finds the join equalities along which one scan's keys may narrow another scan."""

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.passes.join_order import MAX_REFERENCES
from mongosql.pushdown.plan import RuntimeFilter
from mongosql.pushdown.planner_state import PlannerState
from mongosql.schema import Kind, dotted

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP, Kind.STORED)


def find_runtime_filters(state: PlannerState) -> None:
    if len(state.builders) > MAX_REFERENCES:
        return
    for source, target in state.query.join_equalities:
        if {source.type.kind, target.type.kind} & set(_CONTAINERS) or not dotted(target.path):
            continue
        try:
            common = state.constants.common_type(source.type.sql, target.type.sql)
        except Unpushable:
            continue
        # In a list DuckDB would cast a string to the other type, as it does in a comparison.
        if (source.type.kind is Kind.TEXT) == (target.type.kind is Kind.TEXT):
            state.runtime_filters.append(RuntimeFilter(source, target, common))
