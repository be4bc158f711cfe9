"""The planner's passes, in order."""

from collections.abc import Mapping
from typing import Any

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.passes.assembly import assemble
from mongosql.pushdown.passes.filters import (
    admit_other_types,
    carry_constants,
    choose_collation,
    push_filters,
)
from mongosql.pushdown.passes.group_by import push_grouping
from mongosql.pushdown.passes.limits import push_limits
from mongosql.pushdown.passes.native_tables import leave_native_tables
from mongosql.pushdown.passes.partial_aggregates import reduce_on_workers
from mongosql.pushdown.passes.projection import read_columns
from mongosql.pushdown.passes.scan_order import find_feeds, order_reads
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.planner_state import Mode, PlannerState, SharedScan
from mongosql.pushdown.statistics import StatisticsProvider


def _one_read_each(state: PlannerState) -> None:
    state.reads = [SharedScan([builder], builder.row) for builder in state.builders]


PASSES = (
    read_columns,
    choose_collation,
    push_filters,
    carry_constants,
    admit_other_types,
    push_limits,
    push_grouping,
    reduce_on_workers,
    _one_read_each,
    find_feeds,
    order_reads,
    leave_native_tables,
)
# With pushdown off MongoDB sends whole documents, and the decoder skips what is not used.
PASSES_WHEN_OFF = (read_columns, _one_read_each, leave_native_tables)
# A change stream takes no stage but a filter and a projection.
_NOT_FOR_STREAMS = (push_limits, push_grouping, reduce_on_workers)


def plan(
    query: AnalyzedQuery,
    parameters: Mapping[str, Any],
    stats: StatisticsProvider,
    mode: Mode,
    compute: bool = True,
) -> Plan:
    endless = any(table.traits.is_endless for table in query.tables.values())
    state = PlannerState(query, parameters, stats, mode, compute and not endless)
    for step in PASSES_WHEN_OFF if mode == "off" else PASSES:
        if not (endless and step in _NOT_FOR_STREAMS):
            step(state)
    return assemble(state)
