"""Server replies whose batch of documents is left as raw bytes."""

import re
import struct
from collections import deque
from collections.abc import ItemsView, Iterator, Sequence
from typing import Any

import bson
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument

from mongosql.scan.bson import elements
from mongosql.schema import BsonType

EMPTY = bson.encode({})
_KEY = re.compile(rb"[^\0]*\0")
_USUAL_START = re.compile(rb"(?s).{4}\x03cursor\0(.{4})\x04(firstBatch|nextBatch)\0")
_LENGTH = struct.Struct("<i")
_ENVELOPE: CodecOptions[dict[str, Any]] = CodecOptions(unicode_decode_error_handler="replace")
_EXACT: CodecOptions[RawBSONDocument] = CodecOptions(
    document_class=RawBSONDocument, datetime_conversion=bson.DatetimeConversion.DATETIME_MS
)


class RawReply(RawBSONDocument):
    """A reply that shows PyMongo a batch of one item: the bytes of the whole array.

    PyMongo then builds no object per document, and still does all else that a cursor needs: read
    preference and concern, retries, sending getMore to the server that holds the cursor, closing.
    """

    __slots__ = ("_fields",)

    def __init__(self, data: bytes, codec_options: CodecOptions[Any] | None = None) -> None:
        super().__init__(data, codec_options)
        view = memoryview(data)
        location = _locate_batch(view)
        if location is None:
            self._fields = bson.decode(view, _ENVELOPE)
            return
        cursor, key, start = location
        stop = start + _LENGTH.unpack_from(view, start)[0]
        envelope = bytearray().join([view[:start], EMPTY, view[stop:]])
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


def exact_value(document: bytes, key: str, text_errors: str = "strict") -> Any:
    """A field's value in a form that encodes back to the same BSON type."""
    return bson.decode(document, _EXACT.with_options(unicode_decode_error_handler=text_errors))[key]


def last_id(array: memoryview, text_errors: str = "strict") -> Any:
    """The `_id` of the last document in a batch."""
    return exact_value(deque(elements.elements(bytes(array)), 1)[0].value, "_id", text_errors)


def _locate_batch(reply: memoryview) -> tuple[int, bytes, int] | None:
    """The offset of the reply's cursor document, and the key and offset of its batch."""
    if usual := _USUAL_START.match(reply):
        return usual.start(1), bytes(usual[2]), usual.end()
    cursor = _locate(reply, 0, (b"cursor",))
    batch = cursor and _locate(reply, cursor[1], (b"firstBatch", b"nextBatch"))
    return (cursor[1], *batch) if cursor and batch else None


def _locate(view: memoryview, document: int, keys: Sequence[bytes]) -> tuple[bytes, int] | None:
    """The key and value offset of a document's first element that has one of the keys."""
    at, end = document + 4, document + elements.length(view, document) - 1
    while at < end and (found := _KEY.match(view, at + 1)):
        key, start = bytes(found.group())[:-1], found.end()
        at = elements.value_end(view, BsonType(view[at]), start, end)
        if key in keys:
            return key, start
    return None


RAW: CodecOptions[Any] = CodecOptions(document_class=RawReply)
