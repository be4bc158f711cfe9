"""Leave frames and files to DuckDB, unless a join needs their keys beforehand."""

from mongosql.pushdown.planner_state import PlannerState


def skip_native_tables(state: PlannerState) -> None:
    """Such a table gets no scan in the plan, and its mention in the query's text is not edited."""
    senders = {sent.source.ref for builder in state.builders for sent in builder.runtime_filters}
    senders |= {builder.number for builder in state.builders if builder.is_read_twice}
    state.scans = [
        scan
        for scan in state.scans
        if not scan.builders[0].table.traits.is_native or scan.builders[0].number in senders
    ]
