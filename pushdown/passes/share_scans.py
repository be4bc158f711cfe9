"""Merges scans of the same collection where one scan is estimated to cost less than two."""

import itertools
import math
from dataclasses import replace

from mongosql.pushdown.analysis.used_columns import EVERYTHING, narrowed
from mongosql.pushdown.passes.join_order import MAX_REFERENCES, JoinEstimator
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder, SharedScan
from mongosql.schema import struct
from mongosql.sql.text import fold

MAX_SEARCH_SIZE = 250  # References times runtime filters. Above it, no scan is shared.


def share_scans(state: PlannerState) -> None:
    if len({builder.table.source.collection for builder in state.builders}) == len(state.builders):
        return
    estimator = JoinEstimator(state)

    def loss(first: SharedScan, second: SharedScan, merged: SharedScan) -> float:
        pair = first.builders[0].number, second.builders[0].number
        is_same = {pair, pair[::-1]} <= set(state.query.same_documents)
        if is_same and first.builders[0].filter == second.builders[0].filter:
            return -math.inf
        others = [builder for builder in state.builders if builder not in merged.builders]
        apart = min(
            estimator.of(a, others).seconds + estimator.of(b, others + a.builders).seconds
            for a, b in [(first, second), (second, first)]
        )
        return estimator.of(merged, others).seconds - apart

    references = len(state.builders)
    while (
        references <= MAX_REFERENCES and references * len(state.runtime_filters) <= MAX_SEARCH_SIZE
    ):
        choices = [
            (loss(first, second, merged), first, second, merged)
            for first, second in itertools.combinations(state.scans, 2)
            if (merged := _merged(state, first, second))
        ]
        if not choices or min(choice[0] for choice in choices) >= 0:
            return
        _, first, second, merged = min(choices, key=lambda choice: choice[0])
        state.scans = [scan for scan in state.scans if scan not in (first, second)] + [merged]


def _merged(state: PlannerState, first: SharedScan, second: SharedScan) -> SharedScan | None:
    builders = sorted(first.builders + second.builders, key=lambda builder: builder.number)
    table, collated = builders[0].table, builders[0].collated
    if not table.traits.runs_pipelines:
        return None
    if not all(b.is_filter_only and b.collated == collated for b in builders):
        return None
    if any(builder.table != table for builder in builders):
        return _merged_rows(state, builders)
    wanted = [name for builder in builders for name in state.query.used_parts[builder.number]]
    return SharedScan(builders, narrowed(table.row, wanted))


def _merged_rows(state: PlannerState, builders: list[ScanBuilder]) -> SharedScan | None:
    """For tables that show one collection with other columns, as the bridge's tables do."""
    table = builders[0].table
    if any(replace(builder.table, row=table.row) != table for builder in builders):
        return None
    if any(EVERYTHING in state.query.used_parts[builder.number] for builder in builders):
        return None
    used = [field for builder in builders for field in builder.row.fields]
    by_name = {fold(field.name): field for field in used}
    if any(by_name[fold(field.name)] != field for field in used):
        return None
    # A name that one of them lacks must not get a meaning there.
    for builder in builders:
        names = {path[0] for path in state.query.used_parts[builder.number]}
        if any(name in by_name and not builder.table.row.field(name) for name in names):
            return None
    whole = {
        fold(field.name): builder.table.row.field(field.name) or field
        for builder in builders
        for field in builder.row.fields
    }
    return SharedScan(
        builders, struct(by_name.values()), replace(table, row=struct(whole.values()))
    )
