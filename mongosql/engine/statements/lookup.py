"""The shortcuts for a lookup by an indexed key, alone or joined to a few rows of other tables."""

import time

import pyarrow as pa
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.catalog.recent_tables import TRUSTED_SECONDS
from mongosql.engine.context.shortcut import Parameters, Shortcut
from mongosql.engine.execute.direct_results import as_batch, direct_batch, direct_schema
from mongosql.engine.execute.executor import Executor
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.engine.scans.small_join import MAX_ROWS, distinct_values, join_rows
from mongosql.engine.sources.vanished_fields import has_vanished, paths_of
from mongosql.pushdown.analysis.parameter_keys import FixedParameters
from mongosql.pushdown.lookup_filter import refilter
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson.decoder import decoder, row_decoder
from mongosql.scan.bson.layout import empty_batch, layout_of, nested_column
from mongosql.scan.cursors.find_command import FindCommand
from mongosql.sql.names import Name


def offer_lookup(executor: Executor, rows: int) -> None:
    """After a query has given so many rows, leaves a shortcut for it if it is a small lookup."""
    context, plan, bound = executor.attempt.context, executor.plan, executor.bound
    needs_snapshot = context.session.options.snapshot or executor.attempt.environment.snapshots
    if needs_snapshot or not (plan.repeatable and context.is_plain_query):
        return
    sources = [scan.table.source for scan in plan.scans]
    read = max([rows, *(scan.report.documents for scan in executor.attempt.scans.created)])
    if read > MAX_ROWS or any(
        s.server != sources[0].server or context.catalog.prefix(s) for s in sources
    ):
        return

    def shortcut() -> Shortcut | None:
        schema = direct_schema(plan, bound.result_schema)
        return (Lookup if plan.small_join else PointLookup)(executor, schema) if schema else None

    context.offer_shortcut(shortcut)


class _ScanLookup:
    """One scan of the plan as a find command."""

    def __init__(self, executor: Executor, scan: Scan) -> None:
        assert executor.bound.query
        source = scan.table.source
        client = executor.attempt.context.catalog.server(source).client
        self.scan = scan
        self.filter = refilter(executor.bound.query, scan)
        self.find = FindCommand(
            client, source.database, source.collection, scan.stages, scan.options, MAX_ROWS
        )
        self.paths = set(paths_of(executor.bound.query.used_rows[scan.references[0].number]))
        self.confirmed_until = 0.0  # Until then, its fields are taken to exist.
        self.layout = layout_of(scan.row, scan.table.text_errors)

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
        attempt, bound = executor.attempt, executor.bound
        super().__init__(attempt.context.catalog, bound.tables)
        assert bound.query
        self._plan = executor.plan
        self.needs_identity = bool(self._plan.small_join)
        self._result_schema = bound.result_schema
        self._schema = schema
        self._fixed = FixedParameters(bound.query, attempt.parameters)
        self._scans = [_ScanLookup(executor, scan) for scan in executor.plan.scans]

    def _send(
        self, parameters: Parameters, running: RunningStatement, session: ClientSession
    ) -> Result | None:
        try:
            self._cancel_scope = running.cancel_scope
            return self._read(parameters, session) if self._fixed.match(parameters) else None
        except PyMongoError as error:
            if error.timeout or running.cancel_scope.reason:
                raise
            return None  # The general path retries, or says why it cannot.

    def _find(
        self, lookup: _ScanLookup, filter: Document | None, session: ClientSession
    ) -> memoryview | None:
        identity = self._identities[lookup.scan.table.identity]
        array = None if filter is None else lookup.find(filter, session, identity)
        if array is None or time.monotonic() < lookup.confirmed_until:
            return array
        if (batch := lookup.batch(array)) is None:
            return None
        unseen = lookup.paths.difference(paths_of(lookup.scan.row, batch.to_struct_array()))
        if has_vanished(self._catalog, self._cancel_scope, lookup.scan.table, unseen):
            return None
        lookup.confirmed_until = time.monotonic() + TRUSTED_SECONDS
        return array

    def _read(self, parameters: Parameters, session: ClientSession) -> Result | None:
        batches: dict[int, pa.RecordBatch] = {}
        for lookup in self._scans:
            [reference] = lookup.scan.references
            keys = {
                sent: distinct_values(nested_column(batches[sent.source.ref], sent.source.names))
                for sent in reference.runtime_filters
            }
            array = self._find(lookup, lookup.filter(parameters, keys), session)
            if array is None or (batch := lookup.batch(array)) is None:
                return None
            batches[reference.number] = batch
        arrays = join_rows(self._plan, batches)
        return None if arrays is None else self._result(as_batch(arrays, self._schema))

    def _result(self, batch: pa.RecordBatch) -> Result:
        return Result(self._result_schema, self._schema, [batch] if batch else [], len(batch))


class PointLookup(Lookup):
    """A query of one table. Its rows are decoded straight to Python values."""

    def __init__(self, executor: Executor, schema: pa.Schema) -> None:
        super().__init__(executor, schema)
        [self._only] = self._scans
        direct = [column.names for column in self._plan.direct]
        self._decode_rows = row_decoder(self._only.layout)
        names: list[Name] = [(name,) for name in self._only.layout.schema.names]
        self._positions = list(map(names.index, direct)) if set(names) >= set(direct) else []
        self._in_order = direct == names

    def _read(self, parameters: Parameters, session: ClientSession) -> Result | None:
        if (array := self._find(self._only, self._only.filter(parameters, {}), session)) is None:
            return None
        rows = self._decode_rows(array) if self._positions else None
        if rows is None:
            batch = self._batch(array)
            return None if batch is None else self._result(batch)
        result = Result(self._result_schema, self._schema, (), len(rows))
        if not self._in_order:
            rows = [tuple([row[at] for at in self._positions]) for row in rows]
        result.converted = rows, lambda: self._batch(array)
        return result

    def _batch(self, array: memoryview) -> pa.RecordBatch | None:
        batch = self._only.batch(array)
        return None if batch is None else direct_batch(batch, self._plan, self._schema)
