"""The planner: it runs the passes in order and assembles their decisions into a Plan."""

from collections.abc import Mapping
from typing import Any

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.assembly import assemble
from mongosql.pushdown.passes.choose_collation import choose_collation
from mongosql.pushdown.passes.find_runtime_filters import find_runtime_filters
from mongosql.pushdown.passes.group_on_workers import group_on_workers
from mongosql.pushdown.passes.hash_array_joins import hash_array_joins
from mongosql.pushdown.passes.look_up_joins import look_up_joins
from mongosql.pushdown.passes.order_scans import order_scans
from mongosql.pushdown.passes.propagate_filters import propagate_filters
from mongosql.pushdown.passes.push_filters import push_filters
from mongosql.pushdown.passes.push_first_rows import push_first_rows
from mongosql.pushdown.passes.push_group_by import push_group_by
from mongosql.pushdown.passes.push_limits import push_limits
from mongosql.pushdown.passes.push_samples import keep_samples_repeatable, push_samples
from mongosql.pushdown.passes.share_scans import share_scans
from mongosql.pushdown.passes.shorten_arrays import shorten_arrays
from mongosql.pushdown.passes.unnest_before_joins import unnest_before_joins
from mongosql.pushdown.passes.unnest_in_scans import unnest_in_scans
from mongosql.pushdown.passes.widen_filters import widen_filters
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.plan_cache import PlanCache, with_filters
from mongosql.pushdown.planner_state import PlannerState
from mongosql.pushdown.statistics import Mode, StatisticsProvider
from mongosql.schema import TableSource

# These run for every execution of a query. What the others decide can be cached.
FILTER_PASSES = (choose_collation, push_filters, propagate_filters, widen_filters)
LATER_PASSES = (
    push_samples,
    push_limits,
    find_runtime_filters,
    push_group_by,
    push_first_rows,
    group_on_workers,
    share_scans,
    shorten_arrays,
    order_scans,
    look_up_joins,
    keep_samples_repeatable,
    hash_array_joins,
    unnest_in_scans,
    unnest_before_joins,
)
# With pushdown off MongoDB sends whole documents, and the decoder skips what is not used.
PASSES_WHEN_OFF = (keep_samples_repeatable,)
PASSES_FOR_COPIES = (hash_array_joins, unnest_before_joins)
# A change stream takes no stage but a filter and a projection.
_NOT_FOR_STREAMS = (
    push_samples,
    push_limits,
    push_group_by,
    push_first_rows,
    group_on_workers,
    shorten_arrays,
    unnest_in_scans,
)


def plan(
    query: AnalyzedQuery,
    parameters: Mapping[str, Any],
    stats: StatisticsProvider,
    mode: Mode,
    compute: bool = True,
    cache: PlanCache | None = None,
    copied: frozenset[TableSource] = frozenset(),
    pushes: bool = True,
    read_ahead: int = 1,
    max_rows: int | None = None,
) -> Plan:
    """Plans a query. With `compute` false, no expression, group or sort is pushed.

    The collections in `copied` are read from their local copies. If these have all the rows that
    the query reads, `pushes` is false and nothing is translated for MongoDB. A limit below a join
    is `read_ahead` times its estimate. A result may be cut to one row more than `max_rows`.
    """
    has_stream = any(table.traits.is_stream for table in query.tables.values())
    passes = PASSES_WHEN_OFF if mode == "off" else LATER_PASSES if pushes else PASSES_FOR_COPIES
    pushing = mode if pushes else "off"
    state = PlannerState(
        query, parameters, stats, pushing, compute and not has_stream, copied, read_ahead, max_rows
    )
    if pushing != "off":
        for step in FILTER_PASSES:
            step(state)
    key = cache and (cache.key(state), mode)
    if cache and (known := cache.plans.get(key)):
        return with_filters(known, state)
    for step in passes:
        if not (has_stream and step in _NOT_FOR_STREAMS):
            step(state)
    made = assemble(state)
    if cache and not state.has_filter_values:
        cache.plans[key] = with_filters(made, None)  # They would keep large parameters alive.
    return made
