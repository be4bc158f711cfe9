"""Answers to the planner's questions. What was measured is kept for the process."""

import math
import os
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pymongo.errors import OperationFailure

from mongosql.capabilities import Capabilities
from mongosql.catalog.catalog import Catalog
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.options import Options
from mongosql.pushdown.cost.model import FAST_LINK, SMALL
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
from mongosql.scan.cursors import wire
from mongosql.schema import Table

PROBE_PIECE = 2**15
PROBE_PIECES = 32
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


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

    def link(self, table: Table) -> NetworkLink:
        if not self.measures:
            return FAST_LINK
        metadata = self._catalog.server(table.source).metadata
        return metadata.measurement(None, "link", lambda: self._probe(table))

    def _probe(self, table: Table) -> NetworkLink:
        """Time two replies that cost the server next to nothing and differ by a megabyte."""
        piece = secrets.token_urlsafe(PROBE_PIECE)[:PROBE_PIECE]

        def seconds(pieces: int) -> float:
            padding = {"$let": {"vars": {"p": piece}, "in": ["$$p"] * pieces}}
            return self._time(table, [{"$limit": 1}, {"$project": {"_id": 0, "p": padding}}])[0]

        try:
            empty = min(seconds(0), seconds(0))
            full = min(seconds(PROBE_PIECES), seconds(PROBE_PIECES))
        except OperationFailure:
            return FAST_LINK
        return NetworkLink(empty, PROBE_PIECE * PROBE_PIECES / max(full - empty, 1e-4))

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

        return self._catalog.measure_once(table, ("trial", repr(stages), documents), measure)

    def cores(self, table: Table) -> int:
        cores = os.cpu_count() or 1
        local = all(
            host in LOCAL_HOSTS for host, _ in self._catalog.server(table.source).client.nodes
        )
        return cores // 2 if local else cores  # A reader keeps a core busy at either end.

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
