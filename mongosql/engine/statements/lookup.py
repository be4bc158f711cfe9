"""The shortcut for a lookup by an indexed key, alone or joined to a few rows of other tables."""

import time

import pyarrow as pa
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.catalog.recent_tables import TRUSTED_SECONDS
from mongosql.engine.context.shortcut import Parameters, Shortcut
from mongosql.engine.execute.executor import Executor
from mongosql.engine.results.result import Result, Row
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.engine.scans.direct_results import (
    MAX_ROWS,
    direct_batch,
    direct_schema,
    distinct_values,
)
from mongosql.engine.sources.vanished_fields import has_vanished, paths_of
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.parameter_keys import FixedParameters
from mongosql.pushdown.lookup_filter import refilter
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson.decoder import decoder, row_decoder
from mongosql.scan.bson.layout import empty_batch, layout_of
from mongosql.scan.client.mongo_client import Client
from mongosql.scan.cursors.reply import EMPTY, RAW
from mongosql.sql.names import Name

_FIND_OPTIONS = {"$skip": "skip", "$limit": "limit", "$project": "projection"}


def offer_lookup(executor: Executor, rows: int) -> None:
    """After a query has given so many rows, leaves a shortcut for it if it is a small lookup."""
    context, plan, bound = executor.attempt.context, executor.plan, executor.bound
    needs_snapshot = context.session.options.snapshot or executor.attempt.environment.snapshots
    if needs_snapshot or not (plan.repeatable and context.is_plain_query):
        return
    sources = [scan.table.source for scan in plan.scans]
    read = max([rows, *(scan.documents for scan in executor.attempt.scans.created)])
    if read > MAX_ROWS or any(
        s.server != sources[0].server or context.catalog.prefix(s) for s in sources
    ):
        return

    def shortcut() -> Shortcut | None:
        schema = direct_schema(plan, bound.result_schema)
        return Lookup(executor, schema) if schema else None

    context.offer_shortcut(shortcut)


class _Find:
    """One scan of the plan as a single find command, without a cursor."""

    def __init__(self, query: AnalyzedQuery, scan: Scan, client: Client) -> None:
        self.scan = scan
        self.filter = refilter(query, scan)
        self.paths = set(paths_of(query.scanned_rows[scan.references[0].number]))
        self.confirmed_until = 0.0  # Until then, its fields are taken to exist.
        self.layout = layout_of(scan.row, scan.table.text_errors)
        self._client = client
        self._command = {"find": scan.table.source.collection, "batchSize": MAX_ROWS + 1}
        self._command |= {_FIND_OPTIONS[k]: v for stage in scan.stages for k, v in stage.items()}
        self._command |= scan.options
        if client.read_concern.level:
            self._command["readConcern"] = client.read_concern.document

    def send(self, filter: Document, session: ClientSession, identity: object) -> memoryview | None:
        """The matching documents as a BSON array, or None if they do not fit in one batch."""
        source, command = self.scan.table.source, {**self._command, "filter": filter}
        if identity:
            command["collectionUUID"] = identity
        cursor = self._client.read_once(source.database, command, session, RAW)["cursor"]
        if cursor["id"]:
            kill = {"killCursors": source.collection, "cursors": [cursor["id"]]}
            self._client.read_once(source.database, kill, session, RAW)
            return None
        return cursor["firstBatch"][0] if cursor["firstBatch"] else memoryview(EMPTY)

    def batch(self, array: memoryview) -> pa.RecordBatch | None:
        """None if a document does not fit the schema."""
        decoded = list(decoder(self.layout)(array))
        if not all(part.is_whole for part in decoded) or len(decoded) > 1:
            return None
        return decoded[0].batch if decoded else empty_batch(self.layout.schema)


class Lookup(Shortcut):
    """Sends the plan's scans as find commands, with their filters for the new parameters.

    Each table of a join is looked up by the keys of those that were read before it.
    """

    def __init__(self, executor: Executor, schema: pa.Schema) -> None:
        attempt, bound, plan = executor.attempt, executor.bound, executor.plan
        super().__init__(attempt.context.catalog, bound.tables)
        assert bound.query
        self.needs_identity = bool(plan.joins)
        self._plan = plan
        self._result_schema = bound.result_schema
        self._schema = schema
        self._fixed = FixedParameters(bound.query, attempt.parameters)
        self._finds = [_Find(bound.query, scan, self._server.client) for scan in plan.scans]
        # Whole columns of one table are decoded straight to Python values, at these positions.
        names: list[Name] = [(name,) for name in self._finds[0].layout.schema.names]
        direct = [column.names for column in plan.direct]
        is_flat = not plan.joins and set(names) >= set(direct)
        self._decode_rows = row_decoder(self._finds[0].layout) if is_flat else None
        self._positions = list(map(names.index, direct)) if is_flat and direct != names else []

    def _send(
        self, parameters: Parameters, running: RunningStatement, session: ClientSession
    ) -> Result | None:
        if not self._fixed.match(parameters):
            return None
        batches: dict[int, pa.RecordBatch] = {}
        for find in self._finds:
            [reference] = find.scan.references
            keys = {f: distinct_values(f.source, batches) for f in reference.runtime_filters}
            filter = find.filter(parameters, keys)
            if filter is None or (array := self._read(find, filter, running, session)) is None:
                return None
            if self._decode_rows and (rows := self._decode_rows(array)) is not None:
                return self._converted(rows, array)
            if (batch := find.batch(array)) is None:
                return None
            batches[reference.number] = batch
        if (batch := direct_batch(self._plan, self._schema, batches)) is None:
            return None
        return Result(self._result_schema, self._schema, [batch] if batch else [], len(batch))

    def _read(
        self, find: _Find, filter: Document, running: RunningStatement, session: ClientSession
    ) -> memoryview | None:
        table = find.scan.table
        try:
            array = find.send(filter, session, self._identities[table.identity])
            if array is None or time.monotonic() < find.confirmed_until:
                return array
            if (batch := find.batch(array)) is None:
                return None
            unseen = find.paths.difference(paths_of(find.scan.row, batch.to_struct_array()))
            if has_vanished(self._catalog, running.cancel_scope, table, unseen):
                return None
        except PyMongoError as error:
            if error.timeout or running.cancel_scope.reason:
                raise
            return None  # The general path retries, or says why it cannot.
        find.confirmed_until = time.monotonic() + TRUSTED_SECONDS
        return array

    def _converted(self, rows: list[Row], array: memoryview) -> Result:
        if self._positions:
            rows = [tuple([row[at] for at in self._positions]) for row in rows]
        plan, schema, [find] = self._plan, self._schema, self._finds
        result = Result(self._result_schema, schema, (), len(rows))
        result.converted = rows, lambda: direct_batch(plan, schema, {0: find.batch(array)})
        return result
