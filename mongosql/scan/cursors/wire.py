"""Runs aggregations and yields their batches as raw BSON."""

import contextlib
import functools
import itertools
import re
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import bson
import pymongo
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.command_cursor import CommandCursor
from pymongo.errors import AutoReconnect, OperationFailure
from pymongo.read_concern import ReadConcern

from mongosql.capabilities import (
    LONG_PIPELINES,
    MAX_SHORT_PIPELINE,
    TRANSACTION_CURSORS,
    Capabilities,
    features_of,
)
from mongosql.errors import ScanLost
from mongosql.scan.bson import elements
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.mongo_client import Client, tracker_of
from mongosql.scan.client.refusals import CapabilityTracker
from mongosql.scan.client.retry import retried
from mongosql.scan.client.transaction_session import TransactionSession
from mongosql.scan.cursors import resume
from mongosql.scan.cursors.reply import RAW
from mongosql.scan.cursors.resume import Batches
from mongosql.scan.cursors.transaction_reads import TransactionReader

Stage = Mapping[str, Any]

# The first batch is small so that a query that needs few rows ends early. Later ones stay under
# the server's 16 MB, or decoding and DuckDB would have little to overlap with.
FIRST_BATCH = 2_000
LATER_BATCHES = 65_536

MAX_REPLY = 16 * 2**20  # bytes
# Each thread that has held a reply leaves as much memory with the allocator. So a long series of
# whole scans asks a nearby server for less at a time, which is no slower there.
SMALL_REPLY = 2**20
GUESSED_BYTES = 2_000  # of a document, before the first batch has shown their size
MAX_MILLIS = 2**31 - 1
MEMBER_TIMEOUT = 2  # seconds for the server that holds a cursor to be heard from again
OTHER_COLLECTION = 361  # The collection does not have the command's `collectionUUID`.
_PLAN_KILLED = 175
_GONE = re.compile("collection (dropped|renamed)")

VALUES: CodecOptions[dict[str, Any]] = CodecOptions(
    unicode_decode_error_handler="replace", datetime_conversion=DatetimeConversion.DATETIME_MS
)
EXTENDED_JSON = json_util.JSONOptions(
    json_mode=json_util.JSONMode.RELAXED, datetime_conversion=DatetimeConversion.DATETIME_AUTO
)
# PyMongo's reader checks little, so a malformed value may raise any of these.
JSON_FAULTS = (
    *(ValueError, TypeError, LookupError, AttributeError),
    *(ArithmeticError, AssertionError, BSONError),
)


def raw_collection(client: Client, database: str, name: str) -> Collection[Any]:
    return client.get_database(database, codec_options=RAW)[name]


@dataclass(frozen=True)
class AggregateRequest:
    """An aggregation, with options of the aggregate command such as `hint` and `collation`."""

    pipeline: Sequence[Stage]
    options: Mapping[str, Any] = field(default_factory=dict)
    resumed: resume.ResumeStrategy = resume.by_replay


@dataclass(frozen=True)
class CollectionReader:
    """Reads one collection for one statement. `options` and `prefix` apply to every request."""

    collection: Collection[Any]
    cancel_scope: CancelScope
    options: Mapping[str, Any] = field(default_factory=dict)
    prefix: Sequence[Stage] = ()
    shared: TransactionSession | None = None
    # Called with the options of each new cursor.
    on_open: Callable[[Mapping[str, Any]], object] | None = None
    # If the prefix unites collections: the prefix with which each of them is read by itself.
    members: Mapping[str, Sequence[Stage]] = field(default_factory=dict)
    has_unique_ids: bool = True  # A view or a pipeline may repeat an `_id`.
    is_timed: bool = True  # The server is told of the statement's timeout.
    batch_bytes: int = MAX_REPLY  # About how large a batch may be.

    @property
    def capabilities(self) -> Capabilities:
        return self._tracker.current

    @property
    def _tracker(self) -> CapabilityTracker:
        return tracker_of(self.collection.database.client)

    @property
    def is_far(self) -> bool:
        client = self.collection.database.client
        return isinstance(client, Client) and client.distance.is_far

    def with_small_replies(self) -> "CollectionReader":
        return self if self.is_far else replace(self, batch_bytes=SMALL_REPLY)

    @property
    def reads_each_member(self) -> bool:
        """Whether a request runs once on each collection, since the server cannot unite them."""
        return not self.capabilities.can_unite(len(self.members))

    def estimated_count(self) -> int | None:
        return estimated_count(self.collection)

    def batches(
        self, request: AggregateRequest, next_size: Callable[[], int] | None = None
    ) -> Batches:
        """Yield each batch as a BSON array, and whether the server has more.

        A lost cursor is replaced, except in a transaction.
        """

        def size(number: int) -> int:
            return next_size() if next_size else LATER_BATCHES if number else FIRST_BATCH

        if self.reads_each_member:
            return self._of_each_member(request, next_size)
        options = {**self.options, **request.options}
        fetch = functools.partial(self._fetch, options)
        if self.shared:
            self._try_features(options, request.pipeline)
            reader = TransactionReader(self.shared, self.collection, fetch, self.has_unique_ids)
            return reader.batches(request.pipeline, size)
        return request.resumed(fetch, request.pipeline, size)

    def _of_each_member(
        self, request: AggregateRequest, next_size: Callable[[], int] | None
    ) -> Batches:
        for name, prefix in self.members.items():
            collection = self.collection.database[name]
            one = replace(
                self, collection=collection, prefix=prefix, members={}, has_unique_ids=True
            )
            with contextlib.closing(one.batches(request, next_size)) as batches:
                yield from ((array, True) for array, _ in batches)

    def _try_features(self, options: Mapping[str, Any], pipeline: Sequence[Stage]) -> None:
        """A refusal would abort a transaction, so each new feature is first tried outside it."""

        def parse() -> None:  # With no batch to fill, the server reads nothing.
            self.collection.aggregate([*self.prefix, *pipeline], batchSize=0, **options).close()

        self._tracker.confirm(self._features(options, pipeline), lambda: retried(parse))

    def _features(self, options: Mapping[str, Any], pipeline: Sequence[Stage]) -> set[str]:
        """The features that a request needs. Of the prefix, only `$unionWith` counts.

        The rest of a prefix may be the user's pipeline, whose mistakes say nothing of the server.
        """
        found = features_of(pipeline, options) | (features_of(self.prefix) & {"$unionWith"})
        is_long = len(self.prefix) + len(pipeline) > MAX_SHORT_PIPELINE
        return found | {LONG_PIPELINES} if is_long else found

    def _open(
        self,
        session: ClientSession,
        options: Mapping[str, Any],
        pipeline: Sequence[Stage],
        size: int,
    ) -> CommandCursor[Any]:
        seconds = self.cancel_scope.server_time_limit() if self.is_timed else None
        if seconds and self.capabilities.has("maxTimeMS"):
            millis = min(int(seconds * 1000), options.get("maxTimeMS", MAX_MILLIS))
            options = {**options, "maxTimeMS": millis}

        def send() -> CommandCursor[Any]:
            with self._tracker.using(lambda: self._features(options, pipeline)):
                stages = [*self.prefix, *pipeline]
                return self.collection.aggregate(stages, session, batchSize=size, **options)

        try:
            return self.shared.send(send) if self.shared else send()
        except OperationFailure as failure:
            if failure.code == OTHER_COLLECTION:
                raise ScanLost(resume.REPLACED.format(self.collection.full_name)) from failure
            raise

    def _fetch(
        self, options: Mapping[str, Any], pipeline: Sequence[Stage], size: Callable[[int], int]
    ) -> Batches:
        client, shared = self.collection.database.client, self.shared
        lock = shared.lock if shared else contextlib.nullcontext()
        with self.cancel_scope.session(client, shared.session if shared else None) as session:
            count = self._fitting(size(0), GUESSED_BYTES)
            cursor = self._open(session, options, pipeline, count)
            try:
                if self.on_open:
                    self.on_open(options)
                for number in itertools.count(1):
                    with lock:
                        array = next(cursor, None)
                    if array is None:
                        return
                    yield array, bool(cursor.cursor_id)
                    self.cancel_scope.check()
                    if cursor.cursor_id:
                        count = self._fitting(size(number), len(array) / count)
                        cursor.batch_size(count)
                        _await_member(client, cursor.address)
            except OperationFailure as failure:
                self._tracker.learn(failure, {TRANSACTION_CURSORS} if shared else set())
                # A new cursor would read whichever collection has the name now.
                if self.on_open and failure.code == _PLAN_KILLED and _GONE.search(str(failure)):
                    raise ScanLost(resume.REPLACED.format(self.collection.full_name)) from failure
                raise
            finally:
                gone = cursor.cursor_id and cursor.address not in client.nodes
                with lock, pymongo.timeout(0.1 if gone else None):
                    cursor.close()

    def _fitting(self, count: int, document_bytes: float) -> int:
        """At most so many documents, and no more than fit in `batch_bytes`."""
        if self.batch_bytes >= MAX_REPLY:
            return count
        return min(count, int(self.batch_bytes / document_bytes) + 2)

    def documents(
        self, request: AggregateRequest, next_size: Callable[[], int] | None = None
    ) -> Generator[bytes]:
        with contextlib.closing(self.batches(request, next_size)) as arrays:
            for array, _ in arrays:
                for element in elements.elements(bytes(array)):
                    yield element.value


def estimated_count(collection: Collection[Any]) -> int | None:
    """The number of documents by the collection's metadata, or None if the server will not say."""
    plain = collection.with_options(read_concern=ReadConcern())  # It cannot count in a snapshot.
    with contextlib.suppress(OperationFailure), tracker_of(plain.database.client).using("count"):
        return retried(plain.estimated_document_count)
    return None


def _await_member(client: MongoClient[Any], address: tuple[str, int | None] | None) -> None:
    """Wait briefly for the server that holds a cursor to be reachable.

    PyMongo would wait for all of serverSelectionTimeoutMS, although another member could resume the
    scan.
    """
    deadline = time.monotonic() + MEMBER_TIMEOUT
    while address not in client.nodes:
        if time.monotonic() > deadline:
            raise AutoReconnect("the server that holds the cursor does not answer")
        time.sleep(0.05)


def as_values(document: bytes) -> dict[str, Any]:
    return bson.decode(document, VALUES)
