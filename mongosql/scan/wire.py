"""Server cursors whose batches stay bytes."""

import contextlib
import re
import struct
import threading
from collections.abc import Callable, Generator, ItemsView, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import bson
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from mongosql.scan import elements
from mongosql.scan.control import Control
from mongosql.schema import Tag

Client = MongoClient[dict[str, Any]]
Stage = Mapping[str, Any]

# The first batch is small so that a query that needs few rows ends early. Later ones stay under
# the server's 16 MB, or decoding and DuckDB would have little to overlap with.
FIRST_BATCH = 2_000
LATER_BATCHES = 65_536

# A cursor that is gone, and the codes after which MongoDB's drivers retry a read.
_PASSING = {43, 175, 237, 6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}

_KEY = re.compile(rb"[^\0]*\0")
_USUAL_START = re.compile(rb"(?s).{4}\x03cursor\0(.{4})\x04(firstBatch|nextBatch)\0")
_LENGTH = struct.Struct("<i")
_EMPTY = bson.encode({})
_ENVELOPE: CodecOptions[dict[str, Any]] = CodecOptions(unicode_decode_error_handler="replace")
VALUES = _ENVELOPE.with_options(datetime_conversion=DatetimeConversion.DATETIME_MS)
EXTENDED_JSON = json_util.JSONOptions(
    json_mode=json_util.JSONMode.RELAXED, datetime_conversion=DatetimeConversion.DATETIME_AUTO
)


class Reply(RawBSONDocument):
    """A reply that shows PyMongo a batch of one item: the bytes of the whole array.

    PyMongo then builds no object per document, and still does all else that a cursor needs: read
    preference and concern, retries, sending getMore to the server that holds the cursor, closing.
    """

    __slots__ = ("_fields",)

    def __init__(self, data: bytes, codec_options: CodecOptions[Any] | None = None) -> None:
        super().__init__(data, codec_options)
        view = memoryview(data)
        place = _locate_batch(view)
        if place is None:
            self._fields = bson.decode(view, _ENVELOPE)
            return
        cursor, key, start = place
        stop = start + _LENGTH.unpack_from(view, start)[0]
        envelope = bytearray().join([view[:start], _EMPTY, view[stop:]])
        removed = len(view) - len(envelope)
        for at in (0, cursor):
            _LENGTH.pack_into(envelope, at, _LENGTH.unpack_from(view, at)[0] - removed)
        self._fields = bson.decode(envelope, _ENVELOPE)
        if removed:
            self._fields["cursor"][key.decode()] = [view[start:stop]]

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def get(self, key: str, default: Any = None) -> Any:
        return self._fields.get(key, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def items(self) -> ItemsView[str, Any]:
        return self._fields.items()


def _locate_batch(reply: memoryview) -> tuple[int, bytes, int] | None:
    """The start of the cursor document, and the key and start of its batch."""
    if usual := _USUAL_START.match(reply):
        return usual.start(1), bytes(usual[2]), usual.end()
    cursor = _locate(reply, 0, (b"cursor",))
    batch = cursor and _locate(reply, cursor[1], (b"firstBatch", b"nextBatch"))
    return (cursor[1], *batch) if cursor and batch else None


def _locate(view: memoryview, document: int, keys: Sequence[bytes]) -> tuple[bytes, int] | None:
    """The key and start of the first of a document's elements that has one of the keys."""
    at, end = document + 4, document + elements.length(view, document) - 1
    while at < end and (found := _KEY.match(view, at + 1)):
        key, start = bytes(found.group())[:-1], found.end()
        at = elements.value_end(view, Tag(view[at]), start, end)
        if key in keys:
            return key, start
    return None


_RAW: CodecOptions[Any] = CodecOptions(document_class=Reply)


def raw_collection(client: Client, database: str, name: str) -> Collection[Any]:
    return client.get_database(database, codec_options=_RAW)[name]


@dataclass(frozen=True)
class Request:
    """An aggregation, with options of the aggregate command such as `hint` and `collation`."""

    pipeline: Sequence[Stage]
    options: Mapping[str, Any] = field(default_factory=dict)


class Shared(NamedTuple):
    """A transaction's session. It serves one command at a time, under its lock."""

    session: ClientSession
    lock: threading.Lock


@dataclass(frozen=True)
class Channel:
    """A collection as one statement reads it. `options` and `prefix` go with every request."""

    collection: Collection[Any]
    control: Control
    options: Mapping[str, Any] = field(default_factory=dict)
    prefix: Sequence[Stage] = ()
    shared: Shared | None = None

    def batches(
        self, request: Request, next_size: Callable[[], int] | None = None
    ) -> Generator[tuple[memoryview, bool]]:
        """Each batch as a BSON array, and whether the server holds more."""
        options = {**self.options, **request.options}
        options["batchSize"] = next_size() if next_size else FIRST_BATCH
        borrowed, turn = self.shared or (None, contextlib.nullcontext())
        with self.control.session(self.collection.database.client, borrowed) as session:
            with turn:
                pipeline = [*self.prefix, *request.pipeline]
                cursor = self.collection.aggregate(pipeline, session, **options)
            try:
                while True:
                    with turn:
                        array = next(cursor, None)
                    if array is None:
                        return
                    yield array, bool(cursor.cursor_id)
                    self.control.check()
                    cursor.batch_size(next_size() if next_size else LATER_BATCHES)
            finally:
                with turn:
                    cursor.close()

    def documents(
        self, request: Request, next_size: Callable[[], int] | None = None
    ) -> Generator[bytes]:
        with contextlib.closing(self.batches(request, next_size)) as arrays:
            for array, _ in arrays:
                for element in elements.elements(bytes(array)):
                    yield element.value


def is_passing(error: PyMongoError) -> bool:
    """Whether the same read may well succeed on a new cursor."""
    if isinstance(error, OperationFailure):
        return error.code in _PASSING
    return isinstance(error, ConnectionFailure) and not error.timeout


def as_values(document: bytes) -> dict[str, Any]:
    values: dict[str, Any] = bson.decode(document, VALUES)
    return values


def as_array(documents: Iterable[bytes]) -> bytes:
    """Documents as a batch."""
    body = b"".join(b"\x03\0" + document for document in documents)
    return _LENGTH.pack(len(body) + 5) + body + b"\0"


class Finder:
    """A find command with the effect of some `$skip`, `$limit` and `$project` stages."""

    MOST = 100  # documents; the server's first batch holds one more

    def __init__(
        self,
        client: Client,
        database: str,
        name: str,
        stages: Sequence[Stage],
        options: Mapping[str, Any],
    ) -> None:
        self._client = client
        self._database = client.get_database(database)
        keys = {"$skip": "skip", "$limit": "limit", "$project": "projection"}
        self._command = {"find": name, **options}
        self._command |= {keys[key]: value for stage in stages for key, value in stage.items()}
        if client.read_concern.level:
            self._command["readConcern"] = client.read_concern.document

    def __call__(self, filter: Stage, control: Control) -> memoryview | None:
        """The documents as a BSON array, or None if they are more than one batch."""
        with control.session(self._client) as session:
            reply = self._database.command(
                {**self._command, "filter": filter},
                session=session,
                read_preference=self._client.read_preference,
                codec_options=_RAW,
            )
            cursor = reply["cursor"]
            if cursor["id"]:
                kill = {"killCursors": self._command["find"], "cursors": [cursor["id"]]}
                self._database.command(
                    kill, session=session, read_preference=self._client.read_preference
                )
                return None
        return cursor["firstBatch"][0] if cursor["firstBatch"] else memoryview(_EMPTY)
