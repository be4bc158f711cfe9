"""Reuses a query's plan for other parameter values.

The planner translates the filters for every run. If they come out alike, apart from the values in
them, the later passes would decide the same again, so the earlier plan gets the new filters.
"""

import math
from collections.abc import Hashable, MutableMapping
from dataclasses import replace
from typing import NamedTuple

from mongosql.pushdown.cost.model import SMALL
from mongosql.pushdown.mql.match import Match
from mongosql.pushdown.plan import Plan, TableReference
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder

SELECTIVITY_STEP = 8  # A filter that keeps so many times more rows may need another plan.


class PlanCache(NamedTuple):
    """Where the plans of one query and one set of schemas are kept."""

    plans: MutableMapping[Hashable, Plan]
    context: Hashable  # All else that a plan depends on, such as the value of `LIMIT ?`.

    def key(self, state: PlannerState) -> Hashable:
        """The key for the filters that the planner has just translated."""
        summaries = () if state.mode == "off" else (_summary(state, b) for b in state.builders)
        return self.context, state.mode, state.copied, *summaries


def with_filters(plan: Plan, state: PlannerState | None) -> Plan:
    """The plan with the filters that the planner has just translated, or else with none."""

    def refiltered(reference: TableReference) -> TableReference:
        return replace(reference, match=state.builders[reference.number].filter if state else {})

    scans = (replace(s, references=tuple(map(refiltered, s.references))) for s in plan.scans)
    return replace(plan, scans=tuple(scans))


def _summary(state: PlannerState, builder: ScanBuilder) -> Hashable:
    """What the later passes may ask of one table reference."""
    costs, query, filter = builder.costs, state.query, builder.filter
    matches = [*builder.matches.values(), *(each.match for each in builder.propagated)]
    has_choices = costs.documents > SMALL and (len(state.builders) > 1 or query.is_blocking)
    has_offset = any(scope.has("offset") for scope in query.scopes)
    return (
        *(builder.capabilities, costs.indexes, costs.documents.bit_length()),
        tuple(map(_outline, matches)),
        builder.other_types.lone,
        has_choices and round(math.log(costs.selectivity(filter) + 1e-9, SELECTIVITY_STEP)),
        has_offset and builder.other_types.widen(filter) == filter,
    )


def _outline(match: Match) -> Hashable:
    """The filter's fields and operators without its values, and whether it is exact."""

    def of(value: object) -> Hashable:
        if isinstance(value, dict):
            return tuple(
                (key, bool(inner) if key in ("$in", "$nin") else of(inner))
                for key, inner in value.items()
            )
        return frozenset(map(of, value)) if isinstance(value, list) else None

    return of(match.filter), bool(match.why_inexact)
