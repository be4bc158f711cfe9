"""Divides a statement's writes into commands, and applies the table's ownership to them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import ReturnDocument
from pymongo.client_session import ClientSession

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.materialized import CHUNK_BYTES
from mongosql.errors import OperationalError
from mongosql.scan.bson import compiled
from mongosql.writes.send.sender import DocumentChange, WriteSender, as_request
from mongosql.writes.send.target import WriteTarget

T = TypeVar("T")

BATCH = 5_000
INSERTS_PER_COMMAND = 30_000  # Each command waits some milliseconds for its write concern.


class ConcurrentChange(OperationalError):
    """A document changed between the read that selected it and the write."""


class DocumentWriter(WriteSender):
    """Sends the writes of one attempt at a statement, and collects their count and documents."""

    def __init__(self, context: StatementContext, target: WriteTarget, returns: bool) -> None:
        super().__init__(context, target)
        self.returns = returns
        self.returned: list[bytes] = []
        self.last_identity: int | None = None
        self._owner = target.owner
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

    def insert(self, documents: Iterable[bytes]) -> None:
        """Insert documents in chunks. Each chunk is sent while the next one is being encoded."""

        def prepare(chunk: list[bytes]) -> list[RawBSONDocument]:
            if self._owner:
                chunk = [self._owner.stamped(document, self._transaction_id) for document in chunk]
            if (
                compiled.AVAILABLE
            ):  # So many objects would set off one full collection after another.
                return compiled.untracked(RawBSONDocument, chunk)
            return list(map(RawBSONDocument, chunk))

        def send(chunk: list[RawBSONDocument]) -> None:
            self.send_batch(chunk)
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
        for chunk in self._in_commands(map(self._restricted_to_owner, changes), _size, BATCH):
            with self._using_features_of(chunk[0]):
                self.send_batch([as_request(change, **change.options) for change in chunk])

    def change_each(self, changes: Iterable[DocumentChange]) -> None:
        """Apply changes to single documents. Raise `ConcurrentChange` if any no longer matches."""
        wanted = self.count
        for options, run in itertools.groupby(
            map(self._restricted_to_owner, changes), lambda c: c.options
        ):
            for chunk in self._in_commands(run, _size, BATCH):
                wanted += len(chunk)
                if self.returns:
                    for change in chunk:
                        self._change_and_fetch(change)
                else:
                    with self._using_features_of(chunk[0]):
                        self.send_batch(list(map(as_request, chunk)), **options)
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


def _send_in_background(chunks: Iterable[T], send: Callable[[T], None]) -> None:
    with ThreadPoolExecutor(1, "mongosql") as sender:
        sending: Future[None] | None = None
        try:
            for chunk in chunks:
                if sending:
                    sending.result()
                sending = sender.submit(send, chunk)
        finally:
            if sending:
                sending.result()


def _size(change: DocumentChange) -> int:
    return len(bson.encode({"q": change.filter, "u": change.update}))
