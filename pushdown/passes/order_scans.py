"""Orders the scans, and chooses which runtime filters each scan waits for."""

import math

from mongosql.pushdown.cost.model import SMALL_COLLECTION
from mongosql.pushdown.passes.join_order import MAX_REFERENCES, JoinEstimator
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder

STAGED_ROWS = 200_000  # Scans of up to this many rows run in parallel, before DuckDB starts.


def order_scans(state: PlannerState) -> None:
    """Greedily takes the cheapest scan next, counting the keys that earlier scans can send it."""
    if len(state.builders) < 2:
        return
    estimator = JoinEstimator(state)
    pending, done = state.scans, list[ScanBuilder]()
    state.scans = []
    while pending:
        scan = min(pending[:MAX_REFERENCES], key=lambda scan: estimator.of(scan, done).seconds)
        pending.remove(scan)
        state.scans.append(scan)
        estimate, costs = estimator.of(scan, done), scan.builders[0].costs
        scan.rows = math.ceil(estimate.selectivity * costs.documents)
        scan.examined = estimate.examined
        scan.builders[0].staged |= scan.rows <= STAGED_ROWS or len(scan.builders) > 1
        takes_keys = scan.builders[0].table.traits.runs_pipelines
        if takes_keys and (costs.documents > SMALL_COLLECTION or state.mode == "max"):
            for builder in scan.builders:
                builder.runtime_filters = estimator.filters_worth_waiting_for(
                    builder, done, estimate.seconds
                )
        done += scan.builders
    for builder in done:
        for join in builder.runtime_filters:
            state.builders[join.source.ref].staged = True
