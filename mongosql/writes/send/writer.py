"""Sends a statement's writes to one collection, in the transaction if there is one."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import bson
import pymongo
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteMany, DeleteOne, ReturnDocument, UpdateMany, UpdateOne
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError

from mongosql.capabilities import UPDATE_PIPELINES, features_of
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.materialized import CHUNK_BYTES
from mongosql.errors import OperationalError
from mongosql.pushdown.mql.match import NEVER
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson import compiled
from mongosql.scan.client.contexts import inherited_context
from mongosql.scan.client.kills import can_kill_sessions
from mongosql.scan.client.refusals import first_error, is_throttled
from mongosql.scan.client.retry import unthrottled
from mongosql.writes.send.target import WriteTarget

T = TypeVar("T")

BATCH = 5_000
INSERTS_PER_COMMAND = 30_000  # Each command waits some milliseconds for its write concern.
ATOMIC_ROWS = 100_000
ATOMIC_BYTES = 64 * 2**20

_NOT_TRANSIENT_CODES = (251, 290, 388)  # These are labelled as transient, but would happen again.
# IllegalOperation, CommandNotSupported, NotImplemented and OperationNotSupportedInTransaction.
_NO_TRANSACTION_CODES = (20, 115, 238, 263)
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


class ConcurrentChange(OperationalError):
    """A document changed between the read that selected it and the write."""


class DocumentWriter:
    """Sends the writes of one attempt at a statement, and collects their count and documents."""

    def __init__(self, context: StatementContext, target: WriteTarget, returns: bool) -> None:
        self.target = target
        self.count = 0
        self._client = target.server.client
        self._collection = target.raw_collection
        self._transaction = context.catalog.transaction
        self._execution = context.execution
        self.acknowledged = self._collection.write_concern.acknowledged
        self.returns = returns
        self.returned: list[bytes] = []
        self.actions: list[str] = []  # What a MERGE has done to each of those documents.
        self.last_identity: int | None = None
        self._owner = target.owner
        # Queryable Encryption takes one update or delete in a command.
        self._changes_at_once = 1 if target.resolved.description.encrypted_fields else BATCH
        self._transaction_id = self._transaction.current_id() if self._owner else ""

    def _in_commands(
        self, items: Iterable[T], size: Callable[[T], int], most: int
    ) -> Iterator[list[T]]:
        """Chunks that PyMongo does not split, so that a refused one has had no effect."""
        limits, chunk, total = self.target.server.hello, [], 0
        most = min(most, limits["maxWriteBatchSize"])
        most_bytes = min(CHUNK_BYTES, limits["maxMessageSizeBytes"] // 4)
        for item in items:
            chunk.append(item)
            if (total := total + size(item)) >= most_bytes or len(chunk) == most:
                yield chunk
                chunk, total = [], 0
        if chunk:
            yield chunk

    def atomically(self, send: Callable[[], None], rows: int, size: int) -> None:
        """In autocommit, sends some writes in a transaction of their own, if they fit into one.

        `rows` and `size` estimate their number and their bytes.
        """
        if not (1 < rows <= ATOMIC_ROWS and size <= ATOMIC_BYTES and self._may_begin()):
            send()
            return
        count = self.count
        try:
            with self._transaction.for_one_statement():
                self._transaction.open()
                send()
                self._transaction.wrote(self.target.source)
        except Exception as error:
            del self.returned[count:]
            del self.actions[count:]
            self.count = count
            if is_transaction_conflict(error):
                raise ConcurrentChange("Another writer is changing the same rows.") from error
            if not (isinstance(error, OperationFailure) and _refuses_transaction(error)):
                raise
            self._execution.cancel_scope.check()  # A stop also ends the transaction.
            send()
        else:
            self._execution.written = (self._execution.written or 0) + self.count - count

    def _may_begin(self) -> bool:
        target = self.target
        description = target.resolved.description
        is_plain = description.kind == "collection" and not target.source.server
        has_transactions = self.acknowledged and not target.server.is_standalone
        is_limited = target.server.capabilities.throttles  # Its transactions last only seconds.
        return is_plain and has_transactions and not (is_limited or self._transaction.is_enabled)

    def insert(self, documents: Iterable[bytes]) -> None:
        """Insert documents in chunks. Each chunk is sent while the next one is being encoded."""

        def prepare(chunk: list[bytes]) -> list[RawBSONDocument]:
            if self._owner:
                chunk = [self._owner.stamped(document, self._transaction_id) for document in chunk]
            if compiled.AVAILABLE:
                # So many objects would set off one full collection after another.
                return compiled.untracked(RawBSONDocument, chunk)
            return list(map(RawBSONDocument, chunk))

        def send(chunk: list[RawBSONDocument]) -> None:
            self._send_batch(chunk)
            self.returned += [bytes(document.raw) for document in chunk] if self.returns else ()

        chunks = map(prepare, self._in_commands(documents, len, INSERTS_PER_COMMAND))
        if isinstance(documents, list):  # There is nothing left to encode.
            for chunk in chunks:
                send(chunk)
        else:
            _send_in_background(chunks, send)
        self.target.notice_documents()

    def change_all(self, changes: Sequence[DocumentChange]) -> None:
        """Apply each change to every document that its filter matches."""
        for chunk in self._in_commands(
            map(self._restricted_to_owner, changes), _size, self._changes_at_once
        ):
            if self.returns:  # Each of them names one `_id`.
                for change in chunk:
                    self._change_and_fetch(change)
                continue
            with self._using_features_of(chunk[0]):
                self._send_batch([as_request(change, **change.options) for change in chunk])

    def change_each(self, changes: Iterable[DocumentChange]) -> None:
        """Apply changes to single documents. Raise `ConcurrentChange` if any no longer matches."""
        wanted = self.count
        for options, run in itertools.groupby(
            map(self._restricted_to_owner, changes), lambda c: c.options
        ):
            for chunk in self._in_commands(run, _size, self._changes_at_once):
                wanted += len(chunk)
                if self.returns:
                    for change in chunk:
                        self._change_and_fetch(change)
                else:
                    with self._using_features_of(chunk[0]):
                        self._send_batch(list(map(as_request, chunk)), **options)
        if self.count < wanted and self.acknowledged:
            raise ConcurrentChange(
                f"Another writer changed {wanted - self.count:,} of the rows after they were read,"
                " and those were left alone."
            )

    def _restricted_to_owner(self, change: DocumentChange) -> DocumentChange:
        """Add the owner to the filter, so that the server checks it atomically with the write."""
        return (
            change._replace(filter=self._owner.only_own(change.filter)) if self._owner else change
        )

    def _change_and_fetch(self, change: DocumentChange) -> None:
        def command(session: ClientSession | None) -> Any:
            options = {**change.options, "session": session}
            if not change.update:
                return self._collection.find_one_and_delete(change.filter, **options)
            return self._collection.find_one_and_update(
                change.filter, change.update, return_document=ReturnDocument.AFTER, **options
            )

        with self._using_features_of(change):
            document = self._send(command)
        if document is not None:
            self._add_count(1)
            self.returned.append(bytes(document.raw))

    def _send(self, command: Callable[[ClientSession | None], T]) -> T:
        """Send one write command, and send it again while the server throttles it."""
        shared, client = self._transaction.shared, self._client
        cancel_scope = self._execution.cancel_scope
        if shared:
            self._transaction.unfinished = self.target.source
        else:
            self._transaction.wrote(self.target.source)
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

    def _send_batch(self, requests: Sequence[Any], **options: Any) -> None:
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


def is_transaction_conflict(error: Exception) -> bool:
    is_lasting = getattr(error, "code", None) in _NOT_TRANSIENT_CODES
    label = "TransientTransactionError"
    return isinstance(error, PyMongoError) and error.has_error_label(label) and not is_lasting


def _refuses_transaction(error: OperationFailure) -> bool:
    """Whether the transaction was too long or too large, or the collection takes none."""
    return first_error(error).code in (*_NOT_TRANSIENT_CODES, *_NO_TRANSACTION_CODES)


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


def _send_in_background(chunks: Iterable[T], send: Callable[[T], None]) -> None:
    with ThreadPoolExecutor(1, "mongosql") as sender:
        sending: Future[None] | None = None
        try:
            for chunk in chunks:
                if sending:
                    sending.result()
                sending = sender.submit(inherited_context().run, send, chunk)
        finally:
            if sending:
                sending.result()


def _size(change: DocumentChange) -> int:
    return len(bson.encode({"q": change.filter, "u": change.update}))
