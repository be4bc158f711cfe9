"""The shortcut for a lookup or a top-N by an index, alone or joined to a few other rows."""

import time

import pyarrow as pa
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.catalog.recent_tables import TRUSTED_SECONDS
from mongosql.engine.context.shortcut import Parameters, Shortcut
from mongosql.engine.execute.executor import Executor
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.engine.scans.direct_results import (
    MAX_ROWS,
    direct_batch,
    direct_schema,
    distinct_values,
)
from mongosql.engine.sources.one_command import OneCommand
from mongosql.engine.sources.vanished_fields import has_vanished, paths_of
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.parameter_keys import FixedParameters
from mongosql.pushdown.lookup_filter import Keys, refilter
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson.decoder import row_decoder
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


class _Read:
    """One scan of the plan as a single command, without a cursor. It is a `find` if it can be."""

    def __init__(self, query: AnalyzedQuery, plan: Plan, scan: Scan, client: Client) -> None:
        self.scan = scan
        self.command = OneCommand(scan, plan.looked_up_by(scan))
        names = [name for stage in scan.stages for name in stage]
        is_plain = not (scan.top_n or self.command.looked_up) and len(set(names)) == len(names)
        self._is_find = is_plain and _FIND_OPTIONS.keys() >= set(names)
        self._filter = refilter(query, scan, widens=self._is_find)
        self._inner_filters = [refilter(query, inner, False) for inner in self.command.looked_up]
        self.paths = set(paths_of(query.scanned_rows[scan.references[0].number]))
        self.confirmed_until = 0.0  # Until then, its fields are taken to exist.
        self._client = client
        collection, size = scan.table.source.collection, MAX_ROWS + 1
        self._fixed: Document = {"aggregate": collection, "cursor": {"batchSize": size}}
        if self._is_find:
            self._fixed = {"find": collection, "batchSize": size}
            self._fixed |= {_FIND_OPTIONS[k]: v for stage in scan.stages for k, v in stage.items()}
        self._fixed |= scan.options
        if client.read_concern.level:
            self._fixed["readConcern"] = client.read_concern.document

    def message(self, parameters: Parameters, keys: Keys) -> Document | None:
        """None if the plan does not hold for these parameters."""
        if (filter := self._filter(parameters, keys)) is None:
            return None
        if self._is_find:
            return {**self._fixed, "filter": filter}
        inner = [
            found for each in self._inner_filters if (found := each(parameters, {})) is not None
        ]
        if len(inner) < len(self._inner_filters):
            return None
        return {**self._fixed, "pipeline": self.command.request(filter, inner).pipeline}

    def send(self, message: Document, session: ClientSession) -> memoryview | None:
        """The matching documents as a BSON array, or None if they do not fit in one batch."""
        source = self.scan.table.source
        cursor = self._client.read_once(source.database, message, session, RAW)["cursor"]
        if cursor["id"]:
            kill = {"killCursors": source.collection, "cursors": [cursor["id"]]}
            self._client.read_once(source.database, kill, session, RAW)
            return None
        return cursor["firstBatch"][0] if cursor["firstBatch"] else memoryview(EMPTY)


class Lookup(Shortcut):
    """Sends the plan's scans as single commands, with their filters for the new parameters.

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
        self._reads = [_Read(bound.query, plan, scan, self._server.client) for scan in plan.scans]
        # Whole columns of one table are decoded straight to Python values, at these positions.
        layout = self._reads[0].command.layout
        names: list[Name] = [(name,) for name in layout.schema.names]
        direct = [column.names for column in plan.direct]
        is_flat = not (plan.joins or plan.order) and set(names) >= set(direct)
        self._decode_rows = row_decoder(layout) if is_flat else None
        self._positions = list(map(names.index, direct)) if is_flat and direct != names else []

    def _send(
        self, parameters: Parameters, running: RunningStatement, session: ClientSession
    ) -> Result | None:
        if not self._fixed.match(parameters):
            return None
        try:
            return self._result(parameters, running, session)
        except PyMongoError as error:
            if error.timeout or running.cancel_scope.reason:
                raise
            return None  # The general path retries, or says why it cannot.

    def _result(
        self, parameters: Parameters, running: RunningStatement, session: ClientSession
    ) -> Result | None:
        batches: dict[int, pa.RecordBatch] = {}
        for read in self._reads:
            [reference] = read.scan.references
            if reference.number not in batches:
                keys = {f: distinct_values(f.source, batches) for f in reference.runtime_filters}
                if (message := read.message(parameters, keys)) is None:
                    return None
                if identity := self._identities[read.scan.table.identity]:
                    message["collectionUUID"] = identity
                if (array := read.send(message, session)) is None:
                    return None
                is_confirmed = time.monotonic() < read.confirmed_until
                if is_confirmed and (result := self._as_rows(array)):
                    return result
                if (found := read.command.batches(array)) is None:
                    return None
                batches |= found
            if not self._has_its_fields(read, batches[reference.number], running):
                return None
        if (batch := direct_batch(self._plan, self._schema, batches)) is None:
            return None
        documents = [len(batches[scan.references[0].number]) for scan in self._plan.scans]
        if self._plan.is_cut_short(len(batch), documents):
            return None
        return Result(self._result_schema, self._schema, [batch] if batch else [], len(batch))

    def _has_its_fields(
        self, read: _Read, batch: pa.RecordBatch, running: RunningStatement
    ) -> bool:
        if time.monotonic() >= read.confirmed_until:
            unseen = read.paths.difference(paths_of(read.scan.row, batch.to_struct_array()))
            if has_vanished(self._catalog, running.cancel_scope, read.scan.table, unseen):
                return False
            read.confirmed_until = time.monotonic() + TRUSTED_SECONDS
        return True

    def _as_rows(self, array: memoryview) -> Result | None:
        if not self._decode_rows or (rows := self._decode_rows(array)) is None:
            return None
        if self._positions:
            rows = [tuple([row[at] for at in self._positions]) for row in rows]
        plan, schema, [read] = self._plan, self._schema, self._reads
        result = Result(self._result_schema, schema, (), len(rows))
        result.converted = (
            rows,
            lambda: direct_batch(plan, schema, read.command.batches(array) or {}),
        )
        return result
