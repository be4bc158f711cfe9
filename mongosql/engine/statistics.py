"""Answers to the planner's questions. What was measured is kept for the connection."""

import math
import os
import secrets
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pymongo.errors import OperationFailure

from mongosql.engine.state import SessionState
from mongosql.pushdown.cost.model import SMALL
from mongosql.pushdown.cost.selectivity import DocumentSample
from mongosql.pushdown.statistics import (
    Document,
    FoldedConstants,
    NetworkLink,
    PipelineTrial,
    Statistics,
)
from mongosql.scan import wire
from mongosql.scan.cancel_scope import CancelScope
from mongosql.schema import Table

T = TypeVar("T")

SAMPLED = 500
SAMPLED_BYTES = 4 * 2**20
PROBE_PIECE = 2**15
PROBE_PIECES = 32
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


class TableStatistics:
    def __init__(
        self,
        session: SessionState,
        cancel_scope: CancelScope,
        evaluate: Callable[[str], FoldedConstants | None],
    ) -> None:
        self._catalog = session.catalog
        self._measured = session.measured
        self._options = session.options
        self._cancel_scope = cancel_scope
        self._evaluate = evaluate

    def evaluate(self, list_sql: str) -> FoldedConstants | None:
        return self._evaluate(list_sql)

    def statistics(self, table: Table) -> Statistics:
        if (
            table.source.start
        ):  # Each run of the plan has a batch of events, most often a small one.
            return Statistics(1, None)
        documents, indexes = self._catalog.server(table.source).statistics(
            table.source.database, table.source.collection, table.stored
        )
        return Statistics(int(documents * (table.within.share if table.within else 1)), indexes)

    def sample(self, table: Table, unbiased: bool = False) -> DocumentSample:
        if table.source.start:
            return DocumentSample([])
        inferred_schema = self._catalog.inferred_schema(table)
        if not inferred_schema and table.stored and self.statistics(table).documents < 100:
            return DocumentSample([])  # No choice matters for so few.
        if inferred_schema and not (unbiased and table.stored):
            return inferred_schema.sample
        return self._once(("sample", table.source), lambda: self._draw(table))

    def _draw(self, table: Table) -> DocumentSample:
        stage: Document = {"$limit": SAMPLED}
        if table.stored:
            count = self.statistics(replace(table, within=None)).documents
            # To draw more than a twentieth, $sample would sort whole documents.
            rate = {"$match": {"$sampleRate": min(SAMPLED / max(count, 1), 1)}}
            stage = rate if count <= 100 * SAMPLED else {"$sample": {"size": SAMPLED}}
        documents, size = [], 0
        for document in self._channel(table).documents(wire.AggregateRequest([stage]), lambda: 100):
            documents.append(wire.as_values(document))
            if (size := size + len(document)) > SAMPLED_BYTES:
                break
        return DocumentSample(documents)

    def link(self, table: Table) -> NetworkLink:
        return self._once(("link", table.source.server), lambda: self._probe(table))

    def _probe(self, table: Table) -> NetworkLink:
        """Time two replies that cost the server next to nothing and differ by a megabyte."""
        piece = secrets.token_urlsafe(PROBE_PIECE)[:PROBE_PIECE]

        def seconds(pieces: int) -> float:
            padding = {"$let": {"vars": {"p": piece}, "in": ["$$p"] * pieces}}
            return self._time(table, [{"$limit": 1}, {"$project": {"_id": 0, "p": padding}}])[0]

        empty = min(seconds(0), seconds(0))
        full = min(seconds(PROBE_PIECES), seconds(PROBE_PIECES))
        return NetworkLink(empty, PROBE_PIECE * PROBE_PIECES / max(full - empty, 1e-4))

    def trial(self, table: Table, stages: Sequence[Document], documents: int) -> PipelineTrial:
        def run(count: int) -> tuple[float, int]:
            seconds, counted = self._time(table, [{"$limit": count}, *stages, {"$count": "n"}])
            return seconds, counted[0]["n"] if counted else 0

        def measure() -> PipelineTrial:
            try:
                fixed, _ = run(1)
                (first, half), (second, whole) = run(documents // 2), run(documents)
            except OperationFailure:
                return PipelineTrial(documents, math.inf, documents, documents // 2)
            # Whatever disturbs a measurement makes it longer.
            return PipelineTrial(
                documents, max(min((first - fixed) * 2, second - fixed), 0), whole, half
            )

        return self._once(("trial", table.source, repr(stages), documents), measure)

    def cores(self, table: Table) -> int:
        cores = os.cpu_count() or 1
        local = all(
            host in LOCAL_HOSTS for host, _ in self._catalog.server(table.source).client.nodes
        )
        return cores // 2 if local else cores  # A reader keeps a core busy at either end.

    def on_workers(self, table: Table) -> bool:
        if self._options.executor is None or self._catalog.transaction.shared:
            return False
        plain = not (table.keeps_collation or table.collated or table.source.server)
        return plain and bool(self._options.readers or self.statistics(table).documents > SMALL)

    def _time(self, table: Table, stages: list[Document]) -> tuple[float, list[dict[str, Any]]]:
        started = time.perf_counter()
        documents = list(self._channel(table).documents(wire.AggregateRequest(stages)))
        return time.perf_counter() - started, list(map(wire.as_values, documents))

    def _channel(self, table: Table) -> wire.CollectionReader:
        return self._catalog.channel(table.source, self._cancel_scope, aside=True)

    def _once(self, key: Hashable, measure: Callable[[], T]) -> T:
        known: T | None = self._measured.get(key)
        if known is None:
            known = self._measured[key] = measure()
        return known
