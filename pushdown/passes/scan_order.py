"""The order of scans, the keys that earlier ones may send to later ones, and shared scans."""

import itertools
import math
from collections.abc import Iterable, Sequence

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.cost.model import ReadEstimate
from mongosql.pushdown.cost.selectivity import UNKNOWN_SHARE
from mongosql.pushdown.passes.projection import narrowed
from mongosql.pushdown.plan import RuntimeFilter
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder, SharedScan
from mongosql.schema import Kind, dotted

STAGED_ROWS = 200_000  # Scans of up to this many rows are read side by side, ahead of DuckDB.
NOT_WORTH_WAITING = 300  # documents; a collection of so few is read at once, without keys
# The searches take a high power of these counts. TPC-H names at most nine tables in a query.
MAX_MENTIONS = 20  # of tables; with more, no keys are sent and no scan is shared
MAX_EFFORT = 250  # mentions times feeds; past it, each mention has its own scan

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP, Kind.STORED)


def find_feeds(state: PlannerState) -> None:
    for source, target in state.query.links if len(state.builders) <= MAX_MENTIONS else ():
        if {source.type.kind, target.type.kind} & set(_CONTAINERS) or not dotted(target.path):
            continue
        try:
            common = state.constants.beside([source.type.sql, target.type.sql], []).type
        except Unpushable:
            continue
        scale = max(source.type.scale, target.type.scale)
        if common.startswith("DECIMAL") and not common.endswith(f",{scale})"):
            continue  # The common type would round one side.
        # In a list DuckDB would cast a string to the other type, as it does in a comparison.
        if (source.type.kind is Kind.TEXT) == (target.type.kind is Kind.TEXT):
            state.runtime_filters.append(RuntimeFilter(source, target, common))


def order_reads(state: PlannerState) -> None:
    """Cheapest first, given what the reads before it may have shown about its keys."""
    if len(state.reads) < 2:
        return
    forecast = _Forecast(state)
    _share_scans(state, forecast)
    pending, done = state.reads, list[ScanBuilder]()
    state.reads = []
    while pending:
        read = min(pending[:MAX_MENTIONS], key=lambda read: forecast.of(read, done).seconds)
        pending.remove(read)
        state.reads.append(read)
        estimate, costs = forecast.of(read, done), read.builders[0].costs
        read.rows = math.ceil(estimate.share * costs.documents)
        read.staged |= read.rows <= STAGED_ROWS or len(read.builders) > 1
        takes_keys = read.builders[0].table.traits.runs_pipelines
        if takes_keys and (costs.documents > NOT_WORTH_WAITING or state.mode == "max"):
            for builder in read.builders:
                builder.runtime_filters = forecast.useful(builder, done, estimate.seconds)
        done += read.builders
    sources = {
        runtime_filter.source.ref for builder in done for runtime_filter in builder.runtime_filters
    }
    for read in state.reads:
        read.staged |= any(builder.number in sources for builder in read.builders)


def _share_scans(state: PlannerState, forecast: "_Forecast") -> None:
    def loss(first: SharedScan, second: SharedScan, merged: SharedScan) -> float:
        others = [builder for builder in state.builders if builder not in merged.builders]
        apart = min(
            forecast.of(a, others).seconds + forecast.of(b, others + a.builders).seconds
            for a, b in [(first, second), (second, first)]
        )
        return forecast.of(merged, others).seconds - apart

    mentions = len(state.builders)
    while mentions <= MAX_MENTIONS and mentions * len(state.runtime_filters) <= MAX_EFFORT:
        choices = [
            (loss(first, second, merged), first, second, merged)
            for first, second in itertools.combinations(state.reads, 2)
            if (merged := _merged(state, first, second))
        ]
        if not choices or min(choice[0] for choice in choices) >= 0:
            return
        _, first, second, merged = min(choices, key=lambda choice: choice[0])
        state.reads = [read for read in state.reads if read not in (first, second)] + [merged]


def _merged(state: PlannerState, first: SharedScan, second: SharedScan) -> SharedScan | None:
    builders = sorted(first.builders + second.builders, key=lambda builder: builder.number)
    table, collated = builders[0].table, builders[0].collated
    if not table.traits.runs_pipelines:
        return None
    if not all(d.plain and d.table == table and d.collated == collated for d in builders):
        return None
    wanted = [name for builder in builders for name in state.query.demands[builder.number]]
    return SharedScan(builders, narrowed(table.row, wanted))


class _Forecast:
    """Assumes that a table which keeps some part of its rows keeps that part of those it joins."""

    def __init__(self, state: PlannerState) -> None:
        self._state = state
        self._shares = {builder: builder.costs.share(builder.filter) for builder in state.builders}
        self._index_shares = {d: d.costs.index_share(d.filter) for d in state.builders}

    def of(self, read: SharedScan, known: Sequence[ScanBuilder]) -> ReadEstimate:
        shares, index_shares = [], set()  # Equal shares are taken for the same keys.
        for builder in read.builders:
            kept = {
                runtime_filter: self._kept(runtime_filter, known)
                for runtime_filter in self._into(builder, known)
            }
            indexed = [
                kept[runtime_filter]
                for runtime_filter in kept
                if builder.costs.indexes_on(runtime_filter.target.key)
            ]
            by_column = {
                runtime_filter.target: kept[runtime_filter]
                for runtime_filter in sorted(kept, key=kept.__getitem__)[::-1]
            }
            shares.append(self._shares[builder] * math.prod(by_column.values()))
            index_shares.add(min([self._index_shares[builder] or 1.0, *indexed]))
        return read.builders[0].costs.read(read.row, _either(shares), _either(index_shares))

    def useful(
        self, builder: ScanBuilder, known: Sequence[ScanBuilder], seconds: float
    ) -> list[RuntimeFilter]:
        """A forecast can miss, so keys are also awaited where that takes little time."""
        builders = self._state.builders
        return [
            runtime_filter
            for runtime_filter in self._into(builder, known)
            if self._state.mode == "max"
            or self._kept(runtime_filter, known) < 0.5
            or self.of(
                SharedScan([builders[runtime_filter.source.ref]], builder.row), known
            ).seconds
            < seconds / 50
        ]

    def _into(self, builder: ScanBuilder, known: Iterable[ScanBuilder]) -> list[RuntimeFilter]:
        numbers = {other.number for other in known}
        runtime_filters = self._state.runtime_filters if not builder.limited else []
        return [
            f for f in runtime_filters if f.target.ref == builder.number and f.source.ref in numbers
        ]

    def _kept(self, runtime_filter: RuntimeFilter, known: Sequence[ScanBuilder]) -> float:
        """The part of the source's rows that its filters, and those of tables beyond it, leave."""
        builders = self._state.builders
        reached = [builders[runtime_filter.source.ref]]
        for builder in reached:
            others = [
                d for d in known if d not in reached and d.number != runtime_filter.target.ref
            ]
            reached += dict.fromkeys(builders[f.source.ref] for f in self._into(builder, others))
        return math.prod(map(self._own_share, reached))

    def _own_share(self, builder: ScanBuilder) -> float:
        if builder.limited:
            return 1 / math.sqrt(builder.costs.documents + 1)
        unsent = any(
            not match.filter and self._state.query.subjects(conjunct) == {builder.number}
            for conjunct, match in builder.matches.items()
        )
        part = builder.table.within.share if builder.table.within else 1
        return part * self._shares[builder] * (UNKNOWN_SHARE if unsent else 1)


def _either(shares: Iterable[float]) -> float:
    return 1 - math.prod(1 - min(share, 1) for share in shares)
