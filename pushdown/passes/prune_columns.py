"""Narrows the row type of each scan to the columns and members that the query uses."""

from mongosql.pushdown.planner_state import PlannerState


def prune_columns(state: PlannerState) -> None:
    for builder in state.builders:
        builder.row = state.query.used_rows[builder.number]
