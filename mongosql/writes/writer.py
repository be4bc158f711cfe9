"""Sends a statement's writes, in the transaction if there is one, and counts them."""

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument
from pymongo import DeleteMany, DeleteOne, ReturnDocument, UpdateMany, UpdateOne
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, PyMongoError

from mongosql.engine.context import StatementContext
from mongosql.engine.results.materialized import CHUNK_BYTES
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, OperationalError
from mongosql.pushdown.statistics import Document
from mongosql.writes.returning import returning
from mongosql.writes.syntax import WriteStatement
from mongosql.writes.target import WriteTarget

BATCH = 5_000
RETRY_TIMEOUT = 10  # seconds for which a statement is retried after write conflicts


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
        self.returns = returns
        self.count = 0
        self.returned: list[bytes] = []
        self.last_identity: int | None = None
        self._context = context
        self._transaction = context.catalog.transaction
        self._owner = target.owner
        self._transaction_id = self._transaction.current_id() if self._owner else ""
        self._collection = target.collection.with_options(DEFAULT_RAW_BSON_OPTIONS)
        self.acknowledged = self._collection.write_concern.acknowledged

    @contextlib.contextmanager
    def _session(self) -> Iterator[ClientSession | None]:
        shared, client = self._transaction.shared, self.target.server.client
        if shared:
            self._transaction.unfinished = self.target.source
        else:
            self._transaction.wrote(self.target.source)
            self._add_count(0)
        with self._context.cancel_scope.session(
            client, shared.session if shared else None
        ) as session:
            try:
                yield session if self.acknowledged else None
            except BulkWriteError as error:
                self._add_count(
                    sum(error.details[key] for key in ("nInserted", "nMatched", "nRemoved"))
                )
                raise

    def _add_count(self, count: int) -> None:
        self.count += count
        if not self._transaction.shared:
            self._context.execution.written = (self._context.execution.written or 0) + count

    def insert(self, documents: Iterable[bytes]) -> None:
        """Insert documents in chunks. Each chunk is sent while the next one is being encoded."""

        def send(chunk: list[bytes]) -> None:
            if self._owner:
                chunk = [self._owner.stamped(document, self._transaction_id) for document in chunk]
            with self._session() as session:
                self._collection.insert_many(map(RawBSONDocument, chunk), session=session)
            self._add_count(len(chunk))
            self.returned += chunk if self.returns else ()

        with ThreadPoolExecutor(1, "mongosql") as sender:
            sending: Future[None] | None = None
            try:
                for chunk in _chunks(documents):
                    if sending:
                        sending.result()
                    sending = sender.submit(send, chunk)
            finally:
                if sending:
                    sending.result()
        self.target.notice_documents()

    def change_all(self, changes: Sequence[DocumentChange]) -> None:
        """Apply each change to every document that its filter matches."""
        self._bulk(
            [
                _request(change, **change.options)
                for change in map(self._restricted_to_owner, changes)
            ]
        )

    def change_each(self, changes: Iterable[DocumentChange]) -> None:
        """Apply changes to single documents. Raise `ConcurrentChange` if any no longer matches."""
        wanted = self.count
        for options, run in itertools.groupby(
            map(self._restricted_to_owner, changes), lambda c: c.options
        ):
            while chunk := list(itertools.islice(run, 1 if self.returns else BATCH)):
                wanted += len(chunk)
                if self.returns:
                    self._change_and_fetch(chunk[0])
                else:
                    self._bulk(list(map(_request, chunk)), **options)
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

    def _bulk(self, requests: Sequence[Any], **options: Any) -> None:
        with self._session() as session:
            result = self._collection.bulk_write(requests, session=session, **options)
        self._add_count(result.matched_count + result.deleted_count if self.acknowledged else 0)

    def _change_and_fetch(self, change: DocumentChange) -> None:
        with self._session() as session:
            if change.update:
                document = self._collection.find_one_and_update(
                    change.filter,
                    change.update,
                    return_document=ReturnDocument.AFTER,
                    session=session,
                    **change.options,
                )
            else:
                document = self._collection.find_one_and_delete(
                    change.filter, session=session, **change.options
                )
        if document is not None:
            self._add_count(1)
            self.returned.append(bytes(document.raw))


def _request(
    change: DocumentChange, **options: Any
) -> UpdateOne | UpdateMany | DeleteOne | DeleteMany:
    if change.update:
        update = UpdateOne if change.is_single else UpdateMany
        return update(change.filter, change.update, **options)
    return (DeleteOne if change.is_single else DeleteMany)(change.filter, **options)


def _chunks(documents: Iterable[bytes]) -> Iterator[list[bytes]]:
    chunk, size = [], 0
    for document in documents:
        chunk.append(document)
        if (size := size + len(document)) >= CHUNK_BYTES or len(chunk) == BATCH:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def perform(
    context: StatementContext,
    write: WriteStatement,
    body: Callable[[DocumentWriter], None],
    target: WriteTarget | None = None,
) -> Result:
    """Run a write statement, and retry it after a conflict if it has not yet had any effect."""
    transaction, deadline = context.catalog.transaction, time.monotonic() + RETRY_TIMEOUT
    target = target or WriteTarget(context, write.table)
    if target.source.server and transaction.is_enabled:
        raise NotSupportedError(
            f'"{target.name}" is on another server than the transaction; use autocommit.'
        )
    if write.returning and not target.blank:
        returning(context, write, target, [])
    for tries in itertools.count():
        writer = DocumentWriter(context, target, bool(write.returning))
        try:
            transaction.open()
            body(writer)
            break
        except (ConcurrentChange, PyMongoError) as error:
            if transaction.shared:
                label = isinstance(error, PyMongoError) and error.has_error_label(
                    "TransientTransactionError"
                )
                can_retry = (
                    label
                    and getattr(error, "code", None) not in _NOT_TRANSIENT_CODES
                    and not transaction.has_earlier_work
                )
            else:
                can_retry = isinstance(error, ConcurrentChange) and not writer.count
            if not can_retry or time.monotonic() > deadline:
                raise
            transaction.fail()
            time.sleep(random.uniform(0, min(0.002 * 2**tries, 0.1)))
            context.cancel_scope.check()
    result = returning(context, write, target, writer.returned) if write.returning else Result()
    result.lastrowid = writer.last_identity
    result.rowcount = writer.count if writer.acknowledged else -1
    if transaction.shared:
        transaction.wrote(target.source)
    transaction.unfinished = None
    return result


_NOT_TRANSIENT_CODES = (251, 290, 388)  # These are labelled as transient, but would happen again.
