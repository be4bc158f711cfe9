"""Runs aggregations and yields their batches as raw BSON."""

import contextlib
import functools
import itertools
import re
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import bson
import pymongo
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import AutoReconnect, OperationFailure

from mongosql.errors import ScanLost
from mongosql.scan import elements, resume
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.reply import RAW
from mongosql.scan.resume import Batches

Client = MongoClient[dict[str, Any]]
Stage = Mapping[str, Any]

# The first batch is small so that a query that needs few rows ends early. Later ones stay under
# the server's 16 MB, or decoding and DuckDB would have little to overlap with.
FIRST_BATCH = 2_000
LATER_BATCHES = 65_536

MEMBER_TIMEOUT = 2  # seconds for the server that holds a cursor to be heard from again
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


class TransactionSession(NamedTuple):
    """A transaction's session, with the lock that limits it to one command at a time."""

    session: ClientSession
    lock: threading.Lock
    is_sharded: bool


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

    def batches(
        self, request: AggregateRequest, next_size: Callable[[], int] | None = None
    ) -> Batches:
        """Yield each batch as a BSON array, and whether the server has more.

        A lost cursor is replaced, except in a transaction.
        """

        def size(number: int) -> int:
            return next_size() if next_size else LATER_BATCHES if number else FIRST_BATCH

        fetch = functools.partial(self._fetch, {**self.options, **request.options})
        pipeline = [*self.prefix, *request.pipeline]
        if self.shared and self.shared.is_sharded:
            pipeline = _with_ordered_limit(pipeline, len(self.prefix))
        if self.shared:  # A transaction does not survive the loss of its cursor.
            return fetch(pipeline, size)
        return request.resumed(fetch, pipeline, size)

    def _fetch(
        self, options: Mapping[str, Any], pipeline: Sequence[Stage], size: Callable[[int], int]
    ) -> Batches:
        client = self.collection.database.client
        borrowed, lock, _ = self.shared or (None, contextlib.nullcontext(), False)
        with self.cancel_scope.session(client, borrowed) as session:
            with lock:
                cursor = self.collection.aggregate(pipeline, session, batchSize=size(0), **options)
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
                        cursor.batch_size(size(number))
                        _await_member(client, cursor.address)
            except OperationFailure as failure:
                # A new cursor would read whichever collection has the name now.
                if self.on_open and failure.code == _PLAN_KILLED and _GONE.search(str(failure)):
                    raise ScanLost(resume.REPLACED.format(self.collection.full_name)) from failure
                raise
            finally:
                gone = cursor.cursor_id and cursor.address not in client.nodes
                with lock, pymongo.timeout(0.1 if gone else None):
                    cursor.close()

    def documents(
        self, request: AggregateRequest, next_size: Callable[[], int] | None = None
    ) -> Generator[bytes]:
        with contextlib.closing(self.batches(request, next_size)) as arrays:
            for array, _ in arrays:
                for element in elements.elements(bytes(array)):
                    yield element.value


def _with_ordered_limit(pipeline: list[Stage], start: int) -> list[Stage]:
    """Sort by `_id` before the first `$skip` or `$limit` from `start` on, if nothing else sorts.

    When a router reaches a limit, it kills the shards' cursors, and a kill that interrupts a shard
    aborts the transaction. To merge in order, the router must first wait for every shard.
    """
    for position, stage in enumerate(pipeline):
        if "$sort" in stage:
            break
        if position >= start and stage.keys() & {"$skip", "$limit"}:
            return [*pipeline[:position], {"$sort": {"_id": 1}}, *pipeline[position:]]
    return pipeline


def _await_member(client: Client, address: tuple[str, int | None] | None) -> None:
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
    values: dict[str, Any] = bson.decode(document, VALUES)
    return values
