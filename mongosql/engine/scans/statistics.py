"""Answers to the planner's questions. What was measured is kept for the process."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pymongo.errors import OperationFailure

from mongosql.capabilities import Capabilities
from mongosql.catalog.catalog import Catalog
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.inference.search import first_match
from mongosql.options import Options
from mongosql.pushdown.cost.model import DISTANT_SPEED, FAST_LINK, SMALL
from mongosql.pushdown.mql.elements import NO_ARRAY
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import (
    Document,
    FoldedConstants,
    NetworkLink,
    PipelineTrial,
    Statistics,
    Verdict,
)
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.distance import uncompressed
from mongosql.scan.cursors import wire
from mongosql.schema import Table

PROBE_PIECE = 2**12
PROBE_PIECES = 128


@dataclass
class TableStatistics:
    """The planner's `StatisticsProvider`. It asks each table's provider, or measures the server."""

    _catalog: Catalog
    _options: Options
    _cancel_scope: CancelScope
    _providers: ProviderRegistry
    evaluate: Callable[[str], FoldedConstants | None]
    # If false it times nothing: it assumes a fast link, and that each pipeline is too slow.
    measures: bool = True

    def statistics(self, table: Table) -> Statistics:
        return self._providers.of(table).statistics()

    def capabilities(self, table: Table) -> Capabilities:
        return self._providers.of(table).capabilities()

    def verdict(self, table: Table, filter: Document) -> Verdict:
        return self._providers.of(table).verdict(filter)

    def sample(self, table: Table, unbiased: bool = False) -> DocumentSample:
        return self._providers.of(table).sample(unbiased)

    def holds_only_arrays(self, table: Table, key: str) -> bool:
        def search() -> bool:
            reader = self._catalog.open_reader(table.source, self._cancel_scope, aside=True)
            return first_match(reader, {key: NO_ARRAY}) == []

        schema = self._catalog.inferred_schema(table)
        if not (schema and table.traits.runs_pipelines) or table.traits.is_stream:
            return False
        return self._catalog.measure_once(table, ("arrays", key, schema.made), search)

    def link(self, table: Table, measures: bool = True) -> NetworkLink:
        if not (self.measures and table.traits.runs_pipelines):
            return FAST_LINK
        server = self._catalog.server(table.source)
        distance = server.client.distance
        if not distance.is_far:
            return FAST_LINK
        speed = DISTANT_SPEED
        if measures:
            speed = server.metadata.measurement(None, "link", lambda: self._probe(table))
        return NetworkLink(distance.round_trip, speed, distance.compresses)

    def _probe(self, table: Table) -> float:
        """The link's speed, from a reply of 0.5 MB that costs the server next to nothing."""
        distance = self._catalog.server(table.source).client.distance
        padding = {"$let": {"vars": {"p": " " * PROBE_PIECE}, "in": ["$$p"] * PROBE_PIECES}}
        stages: list[Document] = [{"$limit": 1}, {"$project": {"_id": 0, "p": padding}}]
        try:
            with uncompressed():
                seconds = min(self._time(table, stages)[0] for _ in range(2))
        except OperationFailure:
            return DISTANT_SPEED
        return PROBE_PIECE * PROBE_PIECES / max(seconds - distance.round_trip, 5e-4)

    def trial(self, table: Table, stages: Sequence[Document], documents: int) -> PipelineTrial:
        too_slow = PipelineTrial(documents, math.inf, documents, documents // 2)
        if not self.measures:
            return too_slow

        def run(count: int) -> tuple[float, int]:
            seconds, counted = self._time(table, [{"$limit": count}, *stages, {"$count": "n"}])
            return seconds, counted[0]["n"] if counted else 0

        def measure() -> PipelineTrial:
            try:
                fixed, _ = run(1)
                (first, half), (second, whole) = run(documents // 2), run(documents)
            except OperationFailure:
                return too_slow
            # Whatever disturbs a measurement makes it longer.
            return PipelineTrial(
                documents, max(min((first - fixed) * 2, second - fixed), 0), whole, half
            )

        # A grouping takes about as long with other constants.
        is_grouping = any("$group" in stage for stage in stages)
        what = repr(_without_constants(stages) if is_grouping else stages)
        return self._catalog.measure_once(table, ("trial", what, documents), measure)

    def cores(self, table: Table, is_shared: bool = True) -> int:
        cores = os.cpu_count() or 1
        is_local = self._catalog.server(table.source).client.distance.is_on_this_machine
        return cores // 2 if is_local and is_shared else cores  # A reader works at either end.

    def runs_on_workers(self, table: Table) -> bool:
        if self._options.executor is None or self._catalog.transaction.shared:
            return False
        plain = not (table.keeps_collation or table.collated or table.source.server or table.zone)
        return plain and bool(self._options.readers or self.statistics(table).documents > SMALL)

    def _time(self, table: Table, stages: list[Document]) -> tuple[float, list[dict[str, Any]]]:
        reader = self._catalog.open_reader(table.source, self._cancel_scope)
        reader = replace(reader, shared=None)  # A failure would abort the transaction.
        started = time.perf_counter()
        documents = list(reader.documents(wire.AggregateRequest(stages)))
        return time.perf_counter() - started, list(map(wire.as_values, documents))


def _without_constants(part: Any) -> Any:
    if isinstance(part, dict):
        return {
            key: inner if key == "unit" else _without_constants(inner)
            for key, inner in part.items()
        }
    if isinstance(part, list | tuple):
        return list(map(_without_constants, part))
    return part if isinstance(part, str) and part.startswith("$") else None
