"""Sends write commands to one collection, in the transaction if there is one, and counts rows."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pymongo
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteMany, DeleteOne, UpdateMany, UpdateOne
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, OperationFailure

from mongosql.capabilities import UPDATE_PIPELINES, features_of
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import OperationalError
from mongosql.pushdown.mql.match import NEVER
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.kills import can_kill_sessions
from mongosql.scan.client.refusals import first_error, is_throttled
from mongosql.scan.client.retry import unthrottled
from mongosql.writes.send.target import WriteTarget

T = TypeVar("T")

_COUNTS = ("nInserted", "nMatched", "nRemoved")
_THROTTLED_MIDWAY = (
    "The server throttled an update of many documents, and may have changed some of them; check"
    " the data before you repeat it."
)

Update = Document | list[Document] | None  # None deletes.


class DocumentChange(NamedTuple):
    """An update or a delete, with its filter and its command options."""

    filter: Document
    update: Update
    options: Document
    is_single: bool = False  # The filter names one `_id`, so PyMongo may retry the write.


class WriteSender:
    """Sends the commands of one attempt at a statement."""

    def __init__(self, context: StatementContext, target: WriteTarget) -> None:
        self.target = target
        self.count = 0
        self._source = target.source
        self._client = target.server.client
        self._collection = target.raw_collection
        self._transaction = context.catalog.transaction
        self._execution = context.execution
        self.acknowledged = self._collection.write_concern.acknowledged

    def _send(self, command: Callable[[ClientSession | None], T]) -> T:
        """Send one write command, and send it again while the server throttles it."""
        shared, client = self._transaction.shared, self._client
        cancel_scope = self._execution.cancel_scope
        if shared:
            self._transaction.unfinished = self._source
        else:
            self._transaction.wrote(self._source)
            self._add_count(0)
        # PyMongo sends maxTimeMS with a write only under its own timeout, which alters retries.
        is_timed = cancel_scope.server_time_limit() and not can_kill_sessions(client)

        def attempt() -> T:
            with (
                cancel_scope.session(client, shared.session if shared else None) as session,
                pymongo.timeout(cancel_scope.server_time_limit())
                if is_timed
                else contextlib.nullcontext(),
                client.tracker.using(frozenset),
            ):
                return command(session if self.acknowledged else None)

        return shared.send(attempt) if shared else unthrottled(attempt)

    def send_batch(self, requests: Sequence[Any], **options: Any) -> None:
        """Send writes that fit in one command. After throttling, only the rest is sent again."""
        remaining = list(requests)

        def command(session: ClientSession | None) -> int:
            try:
                if isinstance(remaining[0], RawBSONDocument):
                    self._collection.insert_many(remaining, session=session)
                    return len(remaining)
                result = self._collection.bulk_write(remaining, session=session, **options)
            except BulkWriteError as error:
                self._add_count(written_before(error))
                if is_throttled(error):
                    del remaining[: first_error(error).position]
                    if isinstance(remaining[0], UpdateMany):
                        self._client.tracker.learn(error)
                        raise OperationalError(_THROTTLED_MIDWAY) from error
                raise
            return result.matched_count + result.deleted_count if self.acknowledged else 0

        self._add_count(self._send(command))

    @contextlib.contextmanager
    def _using_features_of(self, change: DocumentChange) -> Iterator[None]:
        """A refusal would abort a transaction, so each new feature is first tried outside it."""
        tracker = self._client.tracker
        features = features_of([change.filter, change.update], change.options)
        features |= {UPDATE_PIPELINES} if isinstance(change.update, list) else set()
        if self._transaction.shared:
            harmless = DocumentChange({"$and": [NEVER.filter, change.filter]}, change.update, {})
            request = [as_request(harmless, collation=change.options.get("collation"))]
            trial = functools.partial(
                self._collection.bulk_write, request, let=change.options.get("let")
            )
            tracker.confirm(features, lambda: unthrottled(trial))
        with tracker.using(lambda: features):
            yield

    def _add_count(self, count: int) -> None:
        self.count += count
        if not self._transaction.shared:
            self._execution.written = (self._execution.written or 0) + count


def written_before(error: OperationFailure) -> int:
    """The rows that a command is known to have written before it failed."""
    return sum((error.details or {}).get(key, 0) for key in _COUNTS)


def as_request(
    change: DocumentChange, **options: Any
) -> UpdateOne | UpdateMany | DeleteOne | DeleteMany:
    if change.update:
        update = UpdateOne if change.is_single else UpdateMany
        return update(change.filter, change.update, **options)
    return (DeleteOne if change.is_single else DeleteMany)(change.filter, **options)
