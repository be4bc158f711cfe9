"""The provider of a change stream. Without stopAt, each attempt's table is one batch of events."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mongosql.capabilities import Capabilities
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.sources.collections import CollectionInference
from mongosql.engine.sources.document_scan import DocumentScan
from mongosql.engine.sources.mongo_explain import pipeline_line
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.engine.sources.stream_bounds import bounds, open_stream
from mongosql.errors import NotSupportedError
from mongosql.inference.events import DOCUMENT_KEYS, documents_in, parse_position
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.event_requests import EventRequest, event_request
from mongosql.pushdown.plan import Plan, Scan, whole_scan
from mongosql.pushdown.statistics import Document, Statistics, Verdict
from mongosql.scan.bson import elements
from mongosql.scan.changes.change_stream import EventBatch
from mongosql.scan.changes.event_range import events_between, start_options
from mongosql.scan.changes.shards import ShardProof
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.scan.cursors.prefetcher import Prefetcher
from mongosql.schema import Table, TableSource, struct

WAIT = 1  # seconds for which the server holds a request while nothing happens
SHORT_WAIT = 0.02  # The same before stopAt, where only an empty reply shows the end.
QUEUED_BATCHES = 2


class ChangeStreamProvider(TableProvider):
    """Provides a change stream, whose filters MongoDB applies in the stream's pipeline."""

    def __init__(self, context: StatementContext, table: Table) -> None:
        self._context = context
        self._table = table

    def statistics(self) -> Statistics:
        return Statistics(1, None)  # So a join reads the events first, and can send their keys.

    def capabilities(self) -> Capabilities:
        return self._context.catalog.server(self._table.source).capabilities

    def verdict(self, filter: Document) -> Verdict:
        return Verdict.EXACT

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return _EventScan(scan, environment)

    def inference(self) -> SchemaInference | None:
        inferred = self._context.catalog.inferred_schema(self._table)
        return _EventInference(self._context, self._table, inferred) if inferred else None

    def stored_documents(self, environment: ScanEnvironment, key: str | None) -> Iterator[bytes]:
        if self._table.source.stop:
            yield from _every_event(self._context, self._table, [key] if key else [])


class _EventScan(DocumentScan):
    """A scan of the events up to stopAt, or else of the attempt's batch."""

    reader = "MongoDB"

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        environment = self._environment
        context = environment.context
        source = self.scan.table.source
        if source.stop:
            for filter in access.filters:
                request = _request(context, self.scan, filter)
                yield from self._decoded(_read(context, source, request, environment.cancel_scope))
        elif environment.events is not None:
            yield from self._decoded(array for array in [environment.events])
        else:
            raise NotSupportedError(
                "A change stream has no end, and this statement would wait for it; only a SELECT"
                " outside a transaction can follow one. The option stopAt gives it an end."
            )

    def explain(self, plan: Plan, access: AccessPath) -> Iterator[str]:
        source = self.scan.table.source
        options, stages = _request(self._environment.context, self.scan, access.filters[0])
        yield pipeline_line([{"$changeStream": options | _start_options(source)}, *stages])
        if source.stop:
            yield f"stops at: {source.stop}"


class _EventInference(SchemaInference):
    """Widens the schema of the watched collection from the documents inside its events."""

    def widen(self, documents: Iterable[bytes]) -> None:
        self._context.catalog.widen(self._table, documents_in(documents))

    def fits(self, document: bytes) -> bool:
        return all(map(super().fits, documents_in([document])))

    def analyze(self) -> None:
        if self._table.source.stop and not self.schema.blank:
            self.widen(_every_event(self._context, self._table, DOCUMENT_KEYS))

    def look_for(self, field: str | None, is_member: bool, mentioned: Set[str]) -> None:
        """A field at the top of the collection's documents is a member to the query."""
        if self.schema.blank or not (is_member or field is None):
            return
        table = replace(self._table, row=self.schema.row)
        collection = CollectionInference(self._context, table, self.schema)
        collection.look_for(field, False, mentioned)
        if field and not self.has_grown:
            collection.look_for(field, True, mentioned)
        if not self.has_grown:
            self.analyze()


def _request(context: StatementContext, scan: Scan, filter: Document) -> EventRequest:
    return event_request(scan, filter, context.catalog.server(scan.table.source).capabilities)


def _start_options(source: TableSource) -> dict[str, Any]:
    return start_options(parse_position(source.start, "startAt"))


def _read(
    context: StatementContext, source: TableSource, request: EventRequest, cancel_scope: CancelScope
) -> Generator[memoryview]:
    """The events up to stopAt, as BSON arrays."""

    def opened(start: Mapping[str, Any], stages: Sequence[wire.Stage]) -> Generator[EventBatch]:
        options = {**request.options, **start}
        return open_stream(context, source, options, stages, cancel_scope, SHORT_WAIT)

    server = context.catalog.server(source)
    shards = ShardProof(server.client, cancel_scope, 0, None) if server.is_sharded else None
    return events_between(opened, request.stages, *bounds(context, source), shards)


def _every_event(context: StatementContext, table: Table, keys: Sequence[str]) -> Iterator[bytes]:
    """The events up to stopAt. If there are `keys`, they have only the columns inside those."""
    fields = [field for field in table.row.fields if field.path]
    row = struct(field for field in fields if field.path[0] in keys or not keys)
    stages = ({"$project": dict.fromkeys(keys, 1)},) if keys else ()
    request = _request(context, replace(whole_scan(table, ""), row=row, stages=stages), {})
    with contextlib.closing(_read(context, table.source, request, context.cancel_scope)) as arrays:
        for array in arrays:
            yield from (element.value for element in elements.elements(bytes(array)))


def watch(context: StatementContext, scan: Scan) -> Prefetcher[EventBatch]:
    """Open an endless stream. Its batches are then fetched in the background."""
    source = scan.table.source
    options, stages = _request(context, scan, scan.references[0].match)
    options |= _start_options(source)
    batches = open_stream(context, source, options, stages, context.cancel_scope, WAIT)
    first = next(batches)

    def with_events() -> Generator[EventBatch]:
        with contextlib.closing(batches):
            yield first
            yield from (batch for batch in batches if batch.array)

    prefetcher = Prefetcher[EventBatch](context.cancel_scope, QUEUED_BATCHES)
    prefetcher.start(with_events())
    return prefetcher
