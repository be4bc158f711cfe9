"""The planner's passes, in order."""

from collections.abc import Mapping
from typing import Any

from mongosql.pushdown.assembly import assemble
from mongosql.pushdown.facts import Facts
from mongosql.pushdown.filters import (
    admit_other_types,
    carry_constants,
    choose_collation,
    push_filters,
)
from mongosql.pushdown.grouping import push_grouping
from mongosql.pushdown.joins import find_feeds, order_reads
from mongosql.pushdown.limits import push_limits
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.planning import Mode, Planning, Read
from mongosql.pushdown.projection import read_columns
from mongosql.pushdown.query import Query
from mongosql.pushdown.reduction import reduce_on_workers


def _one_read_each(planning: Planning) -> None:
    planning.reads = [Read([draft], draft.row) for draft in planning.drafts]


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
)
# With pushdown off MongoDB sends whole documents, and the decoder skips what is not used.
PASSES_WHEN_OFF = (read_columns, _one_read_each)
# A change stream takes no stage but a filter and a projection.
_NOT_FOR_STREAMS = (push_limits, push_grouping, reduce_on_workers)


def plan(
    query: Query, parameters: Mapping[str, Any], facts: Facts, mode: Mode, compute: bool = True
) -> Plan:
    endless = any(table.place.start for table in query.tables.values())
    planning = Planning(query, parameters, facts, mode, compute and not endless)
    for step in PASSES_WHEN_OFF if mode == "off" else PASSES:
        if not (endless and step in _NOT_FOR_STREAMS):
            step(planning)
    return assemble(planning)
