"""CREATE TABLE AS on the server, for a query that only selects whole documents.

The copy is checked against the source's schema afterwards, when nobody else changes it.
"""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pymongo import ReadPreference
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.field_check import FieldCheck
from mongosql.engine.execute.query import run_query
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.engine.sources.requests import scan_request
from mongosql.inference.columns import row_type
from mongosql.inference.exact import learn_everything
from mongosql.inference.shape import Shape
from mongosql.pushdown.plan import Scan
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, Origin, Table, TableSource
from mongosql.sql.statements import Statement
from mongosql.writes.send.target import WriteTarget

LEAST_DOCUMENTS = 5_000  # Fewer are copied sooner than the further commands take.
_INTERRUPTED = (50, 11601)  # Timed out, or killed.


class NotCopied(Exception):
    """The server would not copy the documents, or they do not all fit the table's columns."""


@dataclass(frozen=True)
class ServerCopy:
    """The documents of a table that an aggregation selects."""

    context: StatementContext
    result_schema: ResultSchema
    table: Table
    shape: Shape
    request: wire.AggregateRequest

    def fill(self, target: WriteTarget) -> Result:
        """Fills a new, empty collection. It raises NotCopied if the general way must be taken."""
        catalog = self.context.catalog
        scope = self.context.cancel_scope
        collection = target.raw_collection
        out = {"$out": {"db": collection.database.name, "coll": collection.name}}
        request = replace(self.request, pipeline=[*self.request.pipeline, out])
        with _unvalidated(collection):
            try:
                list(catalog.open_reader(self.table.source, scope).batches(request))
            except OperationFailure as failure:
                if failure.code in _INTERRUPTED:
                    raise
                raise NotCopied from failure
        if not self._fits(catalog.open_reader(target.source, scope)):
            raise NotCopied
        return Result(rowcount=collection.count_documents({}, hint="_id_"))

    def _fits(self, copied: wire.CollectionReader) -> bool:
        if copied.collection.find_one({"_id": None}):  # The table's validator forbids it.
            return False
        shape = copy.deepcopy(self.shape)
        learn_everything(copied, shape)
        return row_type(shape) == row_type(self.shape)


def server_copy(context: StatementContext, query: str) -> ServerCopy | None:
    """The query as such a copy, if it is one and is large enough to gain by it."""

    def planned(executor: Executor) -> ServerCopy | None:
        attempt = executor.attempt
        plan = executor.plan
        with contextlib.closing(attempt):
            if len(plan.scans) != 1 or not _selects_documents(executor, scan := plan.scans[0]):
                return None
            documents = attempt.stats.statistics(scan.table).documents
            if documents < LEAST_DOCUMENTS and context.session.mode != "max":
                return None
            reader = context.catalog.open_reader(scan.table.source, context.cancel_scope)
            access = attempt.scans.access(scan, {})
            inference = attempt.inference_of(scan.table)
            is_primary = reader.collection.read_preference == ReadPreference.PRIMARY
            if not (inference and is_primary) or reader.capabilities.is_encrypted:
                return None
            if len(access.filters) != 1:
                return None
            fields = FieldCheck(attempt, executor.bound)
            fields.start(scan.table.source)
            fields.finish()
            request = scan_request(replace(scan, stages=()), access.filters[0], access.options, {})
            shape = inference.schema.shape
            return ServerCopy(context, executor.bound.result_schema, scan.table, shape, request)

    if context.session.mode == "off" or context.catalog.transaction.shared:
        return None
    return run_query(context, Statement.of(query), planned)


def _selects_documents(executor: Executor, scan: Scan) -> bool:
    plan = executor.plan
    table = scan.table
    source = scan.table.source
    columns = [((field.name,), field.path) for field in table.row.fields]
    names = [(name,) for name in executor.bound.result_schema.names]
    return (
        table.origin is Origin.SAMPLE
        and table.stored
        and source == TableSource(source.database, source.collection)
        and not (table.mismatches_are_null or table.casts or table.text_errors != "strict")
        and not (plan.order or plan.limit is not None or scan.top_n or table.within)
        and all("$project" in stage for stage in scan.stages)
        and [(column.names, column.path) for column in plan.direct] == columns
        and names == [path for _, path in columns]
        and table.row.decoding.open == {()}
        and not any(
            type.decoding.kinds or BsonType.TIMESTAMP in type.decoding.holds
            for type in table.row.walk()
        )
    )


@contextlib.contextmanager
def _unvalidated(collection: Collection[Any]) -> Iterator[None]:
    """Validation takes longer than the copy. A user who may not switch it off waits for it."""

    def set_level(level: str) -> None:
        collection.database.command("collMod", collection.name, validationLevel=level)

    try:
        set_level("off")
    except OperationFailure:
        yield
    else:
        yield
        set_level("strict")
