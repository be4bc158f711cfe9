"""The provider of a collection, a view, a mapping with a pipeline, or `read_collections`."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

import bson
from bson import Timestamp
from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from mongosql.capabilities import TRANSACTION_CURSORS, WHOLE_PIPELINES, Capabilities
from mongosql.catalog.unions import union_source
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.mismatches.reports import DocumentSource, identity
from mongosql.engine.sources.mongo_scan import MongoScan
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.inference import search
from mongosql.pushdown.mql.known_values import may_pass
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import Document, Statistics, Verdict
from mongosql.scan.bson import elements
from mongosql.scan.cursors import partitions, wire
from mongosql.schema import BsonType, Origin, Table, TableSource, dotted

SAMPLED = 500
SAMPLED_BYTES = 4 * 2**20
MAX_SEARCHED = 10  # documents of new types that change no column


class CollectionProvider(TableProvider):
    """Provides a collection. MongoDB applies its filters exactly, and can run any stage."""

    def __init__(self, context: StatementContext, table: Table, identity: object = None) -> None:
        """If `identity` is given, a scan fails unless the collection has that UUID."""
        self._context = context
        self._table = table
        self._options = {"collectionUUID": identity} if identity else {}

    def statistics(self) -> Statistics:
        documents, indexes = self._of_whole_collection()
        within = self._table.within
        return Statistics(int(documents * within.share) if within else documents, indexes)

    def _of_whole_collection(self) -> Statistics:
        table, source = self._table, self._table.source
        server = self._context.catalog.server(source)
        return server.statistics(source.database, source.collection, table.stored, table.identity)

    def capabilities(self) -> Capabilities:
        catalog, source = self._context.catalog, self._table.source
        known = catalog.server(source).capabilities
        if not known.can_unite(len(source.members)):
            known = known.without(WHOLE_PIPELINES)
        if catalog.transaction.shared and not known.has(TRANSACTION_CURSORS):
            known = known.without("$sort")  # The reader pages in the order of `_id`.
        return known

    def sample(self, unbiased: bool) -> DocumentSample:
        table = self._table
        inferred = self._context.catalog.inferred_schema(table)
        if not inferred and table.stored and self.statistics().documents < 100:
            return DocumentSample([])  # No choice of plan matters for so few.
        if inferred and not (unbiased and table.stored):
            return inferred.sample
        return self._context.catalog.measure_once(table, "sample", self._draw_sample)

    def _draw_sample(self) -> DocumentSample:
        """Draws by the best stage that works. Without a sample, the planner guesses."""
        stages: list[Document] = [{"$limit": SAMPLED}]
        if self._table.stored:
            stages.insert(0, {"$sample": {"size": SAMPLED}})
            # To draw more than a twentieth, $sample would sort whole documents.
            if (count := self._of_whole_collection().documents) <= 100 * SAMPLED:
                stages.insert(0, {"$match": {"$sampleRate": min(SAMPLED / max(count, 1), 1)}})
        for stage in stages:
            with contextlib.suppress(OperationFailure):
                return self._sample_by(stage)
        return DocumentSample([])

    def _sample_by(self, stage: Document) -> DocumentSample:
        context, documents, size = self._context, [], 0
        reader = context.catalog.open_reader(self._table.source, context.cancel_scope)
        reader = replace(reader, shared=None)  # A failure would abort the transaction.
        for document in reader.documents(wire.AggregateRequest([stage]), lambda: 100):
            documents.append(wire.as_values(document))
            if (size := size + len(document)) > SAMPLED_BYTES:
                break
        return DocumentSample(documents)

    def verdict(self, filter: Document) -> Verdict:
        return Verdict.EXACT

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        source = self._table.source
        read = _needed_members(source, scan) if source.members else source
        return MongoScan(scan, environment, self.reader(environment, read))

    def inference(self) -> SchemaInference | None:
        inferred = self._context.catalog.inferred_schema(self._table)
        return CollectionInference(self._context, self._table, inferred) if inferred else None

    def id_of_holder(
        self,
        path: tuple[str, ...],
        tag: BsonType,
        data: bytes | None,
        requests: Sequence[wire.AggregateRequest],
    ) -> str | None:
        context = self._context
        reader = context.catalog.open_reader(self._table.source, context.cancel_scope, aside=True)
        source = DocumentSource(reader, requests or [wire.AggregateRequest([])])
        value = elements.as_document([elements.Element(b"$eq", tag, data or b"")])
        is_comparable = data and tag is not BsonType.REGEX
        test = RawBSONDocument(value) if is_comparable else {"$type": tag.alias}
        with (
            contextlib.suppress(OperationFailure),
            contextlib.closing(source.having(path, test)) as found,
        ):
            return identity(next(found, None))
        return None

    def stored_documents(self, environment: ScanEnvironment, key: str | None) -> Iterator[bytes]:
        reader = self.reader(environment, self._table.source)
        reader = replace(reader, cancel_scope=self._context.cancel_scope)
        yield from reader.documents(wire.AggregateRequest([{"$project": {key: 1}}] if key else []))

    def reader(self, environment: ScanEnvironment, source: TableSource) -> wire.CollectionReader:
        """A reader of the documents that this statement sees."""
        reader = self._context.catalog.open_reader(source, environment.cancel_scope)
        reader = replace(reader, options=self._options, has_unique_ids=self._table.stored)
        if self._context.pinned:  # Its other readers are outside this connection's transaction.
            reader = replace(reader, shared=None)
        if self._table.within:
            part = {"$match": partitions.only(self._table.within)}
            reader = replace(reader, prefix=[part, *reader.prefix])
        if not reader.shared and (moment := self._snapshot_time(environment.snapshots)):
            concern = {"level": "snapshot", "atClusterTime": moment}
            reader = replace(reader, options={**self._options, "readConcern": concern})
        return reader

    def _snapshot_time(self, known: dict[str, Timestamp]) -> Timestamp | None:
        context, source = self._context, self._table.source
        if context.pinned and not source.server:
            return context.pinned.moment
        server = context.catalog.server(source)
        is_wanted = (
            context.session.options.snapshot or server.client.read_concern.level == "snapshot"
        )
        if is_wanted and source.server not in known:
            known[source.server] = server.cluster_time()
        return known.get(source.server)


def _needed_members(union: TableSource, scan: Scan) -> TableSource:
    """The source of `read_collections`, without the collections that the filters rule out."""
    wanted = [
        name
        for name in union.members
        if any(may_pass(mention.match, {union.member_column: name}) for mention in scan.references)
    ]
    # A pipeline needs a collection to start from, even if the filter passes nothing of it.
    return union_source(union, wanted or union.members[:1], union.member_column)


class CollectionInference(SchemaInference):
    """Asks the server for the documents that the sample has missed."""

    @property
    def _reader(self) -> wire.CollectionReader:
        context = self._context
        return context.catalog.open_reader(self._table.source, context.cancel_scope, aside=True)

    def widen(self, documents: Iterable[bytes]) -> None:
        self._context.catalog.widen(self._table, documents)

    def analyze(self) -> None:
        self.schema.analyze(self._reader)

    def look_for(self, field: str | None, is_member: bool, mentioned: Set[str]) -> None:
        if field and self._table.origin is Origin.SAMPLE:
            found = (
                search.with_field(r, self._table.row, field, is_member) for r in self._places(field)
            )
            self.widen(next(filter(None, found), []))
            if self.schema.blank and self._table.source.pipeline and not self._table.source.members:
                self.widen([bson.encode({field: None})])  # No hit has it, and none lacks it.
        if is_member or not field:
            self._look_for_types(mentioned)

    def _look_for_types(self, names: Set[str]) -> None:
        """A type that changes no column, such as undefined, must not hide one that does."""
        seen: set[bytes] = set()
        while not self.has_grown and len(seen) < MAX_SEARCHED:
            found = search.with_other_types(self._reader, self._table.row, self.schema.shape, names)
            if seen.issuperset(found):
                return
            self.widen(found)
            seen.update(found)

    def _places(self, field: str) -> Iterator[wire.CollectionReader]:
        """Where to look for a field: in the table, then in what its pipeline has filtered out."""
        yield self._reader
        context, source = self._context, self._table.source
        if source.pipeline and not source.members:
            having = [{"$match": {field: {"$exists": True}}}] if dotted((field,)) else []
            for first in (None, *having):
                yield context.catalog.open_unselected(source, context.cancel_scope, first)
