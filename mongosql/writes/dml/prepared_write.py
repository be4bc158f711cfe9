"""What the prepared plans of writes share, and the plan of an INSERT with VALUES."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from bson.raw_bson import RawBSONDocument
from pymongo.collection import Collection
from pymongo.errors import OperationFailure, PyMongoError

from mongosql.engine.context.prepared import Outcome, Parameters, PlanRun, PreparedPlan
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.scan.client.refusals import first_error, is_refusal, is_throttled
from mongosql.scan.cursors.wire import OTHER_COLLECTION
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.returning import PreparedReturning
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import written_before

T = TypeVar("T")
Encode = Callable[[Parameters], list[bytes] | None]  # It gives None unless the values are plain.

LIFETIME = 10  # seconds, after which the BSON types of the columns are looked up again
IMMUTABLE_FIELD = 66


class Written(NamedTuple):
    """What a command has done."""

    rows: int
    documents: list[bytes]  # They are needed only for RETURNING.


class PreparedWrite(PreparedPlan):
    """Sends one command, whose writes are built from the parameters."""

    writes = True
    needs_identity = True  # An insert would create a collection that has been dropped.
    is_atomic = True  # If the server throttles its command, it says how far that came.
    repeatable_codes: tuple[int, ...] = (OTHER_COLLECTION, IMMUTABLE_FIELD)

    def __init__(self, context: StatementContext, write: WriteStatement, target: WriteTarget):
        self._table = target.table()
        super().__init__({write.table: self._table}, context.execution)
        context.catalog.remember(write.table, target.resolved, self._table)
        self._collection = target.raw_collection
        self._returning = PreparedReturning(context, write, target) if write.returning else None
        self._until = time.monotonic() + min(LIFETIME, context.session.options.schema_ttl)

    def _send(self, run: PlanRun) -> Outcome:
        written = self._write(run) if time.monotonic() < self._until else None
        run.catalog.transaction.unfinished = None
        if not run.shared:
            run.running.written = written and written.rows
        elif written:
            run.catalog.transaction.wrote(self._table.source)
        if written and self._returning:
            return self._returning(written.documents)
        return written and Result(rowcount=written.rows)

    def _command(
        self, run: PlanRun, send: Callable[[Collection[Any]], T], names_uuid: bool = True
    ) -> T:
        transaction = run.catalog.transaction
        call = run.running.direct_call
        assert call
        if run.shared:
            transaction.unfinished = self._table.source
        else:
            transaction.wrote(self._table.source)
            run.running.written = 0
        call.identity = self._identities[self._table.identity] if names_uuid else None
        try:
            return run.send(lambda: send(self._collection))
        finally:
            call.identity = None

    def _may_repeat(self, run: PlanRun, error: PyMongoError) -> bool:
        if run.shared or not isinstance(error, OperationFailure):
            return bool(run.shared)
        run.running.written = written = written_before(error)
        is_refused = is_refusal(error) or (is_throttled(error) and self.is_atomic)
        if written or not (is_refused or first_error(error).code in self.repeatable_codes):
            return False
        run.running.written = None
        return True

    @abstractmethod
    def _write(self, run: PlanRun) -> Written | None:
        """None if it has written nothing, and the general path must run."""


def may_prepare(context: StatementContext, target: WriteTarget) -> bool:
    """Whether a write on this table can do without the checks of the general path."""
    if (
        len(context.sets) > 1
        or target.owner
        or target.is_explained
        or context.session.mode == "off"
    ):
        return False
    is_known = bool(target.shape.tags) and target.resolved.stored  # Else its BSON types may change.
    is_acknowledged = target.collection.write_concern.acknowledged
    return is_known and is_acknowledged and target.server.deployment.verifies_identity is not False


class PreparedInsert(PreparedWrite):
    """Inserts the documents that `encode` makes of the parameters."""

    def __init__(
        self, context: StatementContext, write: WriteStatement, target: WriteTarget, encode: Encode
    ) -> None:
        super().__init__(context, write, target)
        self._encode = encode
        self.is_atomic = len(write.rows) == 1

    def _write(self, run: PlanRun) -> Written | None:
        if not (encoded := self._encode(run.parameters)):
            return None
        documents = list(map(RawBSONDocument, encoded))
        if len(documents) == 1:
            self._command(run, lambda to: to.insert_one(documents[0], session=run.session))
        else:
            self._command(run, lambda to: to.insert_many(documents, session=run.session))
        return Written(len(encoded), encoded)
