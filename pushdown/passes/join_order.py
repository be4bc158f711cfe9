"""Estimates the cost of a scan, given the scans that run before it and send it their keys."""

import math
from collections.abc import Iterable, Sequence

from mongosql.pushdown.cost.model import FIRST_BATCH, ReadEstimate
from mongosql.pushdown.plan import RuntimeFilter
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder, SharedScan
from mongosql.pushdown.selectivity import DEFAULT_SELECTIVITY

# With more table references than this, no runtime filter is sent and no scan is shared, because
# planning time grows with a high power of the count. TPC-H has at most nine in a query.
MAX_REFERENCES = 20


class JoinEstimator:
    """Estimates scans that receive runtime filters.

    It assumes that a filter which keeps 10% of a table also keeps 10% of the rows joined to it.
    """

    def __init__(self, state: PlannerState) -> None:
        self._state = state
        self._selectivities = {
            builder: builder.costs.selectivity(builder.filter) for builder in state.builders
        }
        self._index_selectivities = {b: b.costs.index_selectivity(b.filter) for b in state.builders}
        for builder in (builder for builder in state.builders if builder.limit):
            share = builder.limit / max(builder.costs.documents, 1)
            if builder.top_n:
                self._index_selectivities[builder] = share / max(
                    self._selectivities[builder], share
                )
            self._selectivities[builder] = min(self._selectivities[builder], share)

    def of(self, scan: SharedScan, known: Sequence[ScanBuilder]) -> ReadEstimate:
        selectivities, index_selectivities = [], set()  # Equal values count as the same keys.
        for builder in scan.builders:
            kept = {
                join: self._kept_fraction(join, known) for join in self._incoming(builder, known)
            }
            indexed = [kept[join] for join in kept if builder.costs.indexes_on(join.target.key)]
            by_column = {
                join.target: kept[join] for join in sorted(kept, key=kept.__getitem__)[::-1]
            }
            selectivities.append(self._selectivities[builder] * math.prod(by_column.values()))
            index_selectivities.add(min([self._index_selectivities[builder] or 1.0, *indexed]))
        return scan.builders[0].costs.read(
            scan.row, _union_selectivity(selectivities), _union_selectivity(index_selectivities)
        )

    def filters_worth_waiting_for(
        self, builder: ScanBuilder, known: Sequence[ScanBuilder], seconds: float
    ) -> list[RuntimeFilter]:
        """Returns the runtime filters that are selective, or whose source is quick to read."""
        builders = self._state.builders
        round_trip = builder.costs.round_trip
        is_one_batch = builder.costs.documents <= FIRST_BATCH and not any(b.limit for b in known)
        if self._state.mode == "auto" and is_one_batch and builder.costs.is_far:
            return []  # It is read whole sooner than it could wait for keys.
        return [
            join
            for join in self._incoming(builder, known)
            if self._state.mode == "max"
            or self._kept_fraction(join, known) < 0.5
            or self.of(SharedScan([builders[join.source.ref]], builder.row), known).seconds
            + round_trip
            < seconds / 50
        ]

    def _incoming(self, builder: ScanBuilder, known: Iterable[ScanBuilder]) -> list[RuntimeFilter]:
        numbers = {other.number for other in known}
        runtime_filters = self._state.runtime_filters if not builder.limited else []
        return [
            f for f in runtime_filters if f.target.ref == builder.number and f.source.ref in numbers
        ]

    def _kept_fraction(self, join: RuntimeFilter, known: Sequence[ScanBuilder]) -> float:
        """Returns the fraction of the source's rows left by its own filters and its joins."""
        builders = self._state.builders
        reached = [builders[join.source.ref]]
        for builder in reached:
            others = [b for b in known if b not in reached and b.number != join.target.ref]
            reached += dict.fromkeys(
                builders[f.source.ref] for f in self._incoming(builder, others)
            )
        return math.prod(map(self.own_selectivity, reached))

    def has_own_test(self, builder: ScanBuilder) -> bool:
        """Whether a condition on the table alone is left to DuckDB."""
        return any(
            not match.filter and self._state.query.subjects(conjunct) == {builder.number}
            for conjunct, match in builder.matches.items()
        )

    def own_selectivity(self, builder: ScanBuilder) -> float:
        if builder.limited:
            return 1 / math.sqrt(builder.costs.documents + 1)
        unsent = self.has_own_test(builder)
        part = builder.table.within.share if builder.table.within else 1
        return part * self._selectivities[builder] * (DEFAULT_SELECTIVITY if unsent else 1)


def _union_selectivity(selectivities: Iterable[float]) -> float:
    return 1 - math.prod(1 - min(selectivity, 1) for selectivity in selectivities)
