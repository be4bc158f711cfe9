"""The provider of a change stream. In each attempt, its table is one batch of events."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence

import pyarrow as pa

from mongosql.capabilities import Capabilities
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.sources.document_scan import DocumentScan
from mongosql.engine.sources.mongo_explain import pipeline_line
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.errors import NotSupportedError
from mongosql.inference.events import WHOLE_DATABASE, documents_in, stream_options
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.endless_queries import event_stages
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.statistics import Document, Statistics, Verdict
from mongosql.scan.changes import change_stream
from mongosql.scan.cursors import wire
from mongosql.scan.cursors.prefetcher import Prefetcher
from mongosql.schema import Table, TableSource

WAIT = 1  # seconds for which the server holds a request while nothing happens
QUEUED_BATCHES = 2


class ChangeStreamProvider(TableProvider):
    """Provides a change stream, whose filters MongoDB applies in the stream's pipeline."""

    def __init__(self, context: StatementContext, table: Table) -> None:
        self._context = context
        self._table = table

    def statistics(self) -> Statistics:
        return Statistics(1, None)  # A batch of events is most often small.

    def capabilities(self) -> Capabilities:
        return self._context.catalog.server(self._table.source).capabilities

    def verdict(self, filter: Document) -> Verdict:
        return Verdict.EXACT

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return _EventScan(scan, environment)

    def inference(self) -> SchemaInference | None:
        inferred = self._context.catalog.inferred_schema(self._table)
        return _EventInference(self._context, self._table, inferred) if inferred else None


class _EventScan(DocumentScan):
    """A scan that decodes the attempt's batch of events."""

    reader = "MongoDB"

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        if (events := self._environment.events) is None:
            raise NotSupportedError(
                "A change stream has no end, and this statement would wait for it; only a SELECT"
                " outside a transaction can follow one."
            )
        yield from self._decoded(array for array in [events])

    def explain(self, plan: Plan, access: AccessPath) -> Iterator[str]:
        start = {"$changeStream": stream_options(self.scan.table.source.start)}
        yield pipeline_line([start, *event_stages(plan)])


class _EventInference(SchemaInference):
    """Widens the schema of the watched collection from the documents inside its events."""

    def widen(self, documents: Iterable[bytes]) -> None:
        self._context.catalog.widen(self._table, documents_in(documents))

    def fits(self, document: bytes) -> bool:
        return all(map(super().fits, documents_in([document])))


def watch(
    context: StatementContext, source: TableSource, stages: Sequence[wire.Stage]
) -> Prefetcher[change_stream.EventBatch]:
    """Open the stream. Its batches are then fetched in the background."""
    server = context.catalog.server(source)
    if server.is_standalone:
        raise NotSupportedError(
            "A change stream needs a replica set, and this server is standalone."
        )
    is_of_database = source.collection == WHOLE_DATABASE
    names = [source.database] if is_of_database else [source.database, source.collection]
    options = stream_options(source.start)
    batches = change_stream.watch(server.client, names, options, stages, context.cancel_scope, WAIT)
    first = next(batches)

    def with_events() -> Generator[change_stream.EventBatch]:
        with contextlib.closing(batches):
            yield first
            yield from (batch for batch in batches if batch.array)

    prefetcher = Prefetcher[change_stream.EventBatch](context.cancel_scope, QUEUED_BATCHES)
    prefetcher.start(with_events())
    return prefetcher
