"""Leave frames and files to DuckDB, unless they have join keys to send to MongoDB."""

from mongosql.pushdown.planner_state import PlannerState


def leave_native_tables(state: PlannerState) -> None:
    """Such a table gets no scan in the plan, and its mention in the query's text is not edited."""
    senders = {sent.source.ref for builder in state.builders for sent in builder.runtime_filters}
    state.reads = [
        read
        for read in state.reads
        if not read.builders[0].table.traits.is_native or read.builders[0].number in senders
    ]
