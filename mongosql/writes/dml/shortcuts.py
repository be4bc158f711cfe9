"""What the shortcuts of writes in autocommit share, and the one for an INSERT of a single row."""

import time
from abc import abstractmethod
from collections.abc import Callable

from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure

from mongosql.engine.context.shortcut import Parameters, Shortcut
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.scan.client.refusals import first_error, is_refusal, is_throttled
from mongosql.scan.cursors.wire import OTHER_COLLECTION
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import written_before

LIFETIME = 10  # seconds, after which the BSON types of the columns are looked up again
_IMMUTABLE_FIELD = 66


class WriteShortcut(Shortcut):
    """Sends one command, whose writes are built from the parameters."""

    needs_identity = True  # An insert would create a collection that has been dropped.

    def __init__(self, context: StatementContext, write: WriteStatement, target: WriteTarget):
        self._table = target.table()
        super().__init__(context.catalog, {write.table: self._table})
        context.catalog.remember(write.table, target.resolved, self._table)
        self._collection = target.raw_collection
        self._until = time.monotonic() + min(LIFETIME, context.session.options.schema_ttl)

    def _send(
        self, parameters: Parameters, running: RunningStatement, session: ClientSession
    ) -> Result | None:
        if self._catalog.transaction.is_enabled or time.monotonic() > self._until:
            return None
        assert running.direct_call
        running.direct_call.identity, running.written = self._identities[self._table.identity], 0
        self._catalog.transaction.wrote(self._table.source)
        try:
            count = self._write(parameters, session)
        except OperationFailure as error:
            running.written = written_before(error)
            is_stale = first_error(error).code in (OTHER_COLLECTION, _IMMUTABLE_FIELD)
            if running.written or not (is_stale or is_refusal(error) or is_throttled(error)):
                raise
            count = None
        running.written = count
        return None if count is None else Result(rowcount=count)

    @abstractmethod
    def _write(self, parameters: Parameters, session: ClientSession) -> int | None:
        """The number of rows. None if it has written nothing, and the general path must run."""


def may_take_shortcut(context: StatementContext, target: WriteTarget) -> bool:
    """Whether a write on this table can do without the checks of the general path."""
    if context.catalog.transaction.is_enabled or len(context.sets) > 1 or target.owner:
        return False
    is_known = bool(target.shape.tags) and target.resolved.stored  # Else its BSON types may change.
    is_acknowledged = target.collection.write_concern.acknowledged
    return is_known and is_acknowledged and target.server.deployment.verifies_identity is not False


class RowInsert(WriteShortcut):
    """Inserts the document that `encode` makes of the parameters."""

    def __init__(
        self,
        context: StatementContext,
        write: WriteStatement,
        target: WriteTarget,
        encode: Callable[[Parameters], bytes | None],
    ) -> None:
        super().__init__(context, write, target)
        self._encode = encode

    def _write(self, parameters: Parameters, session: ClientSession) -> int | None:
        if not (document := self._encode(parameters)):
            return None
        self._collection.insert_one(RawBSONDocument(document), session=session)
        return 1
