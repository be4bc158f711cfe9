"""Walk the elements of BSON bytes, checking every length."""

import struct
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from mongosql.errors import DataError
from mongosql.schema import EXACT_IN_DOUBLE, INT64, BsonType

# The milliseconds that a DuckDB TIMESTAMP can hold.
EARLIEST_DATE = -9_223_372_022_400_000
LATEST_DATE = 9_223_372_036_854_775

_INT32 = struct.Struct("<i")
_DOUBLE = struct.Struct("<d")
_TAGS = {tag.value: tag for tag in BsonType if tag <= BsonType.DECIMAL}
_TAGS |= {0xFF: BsonType.MIN_KEY, 0x7F: BsonType.MAX_KEY}
_TYPE_BYTES = {tag: byte for byte, tag in _TAGS.items()}
_TYPE_BYTES |= {BsonType.UUID: BsonType.BINARY, BsonType.FAR_DATE: BsonType.DATE}
_NOT_PLAIN = (BsonType.OBJECT, BsonType.ARRAY, BsonType.NULL)
_FIXED_SIZES = {
    **dict.fromkeys([BsonType.NULL, BsonType.UNDEFINED, BsonType.MIN_KEY, BsonType.MAX_KEY], 0),
    **dict.fromkeys([BsonType.DOUBLE, BsonType.DATE, BsonType.TIMESTAMP, BsonType.LONG], 8),
    BsonType.BOOL: 1,
    BsonType.INT: 4,
    BsonType.OBJECT_ID: 12,
    BsonType.DECIMAL: 16,
}
# For types that start with a length: the smallest valid length, and how many bytes it does not
# count.
_PREFIXED_SIZES = {
    **dict.fromkeys([BsonType.STRING, BsonType.CODE, BsonType.SYMBOL], (1, 4)),
    **dict.fromkeys([BsonType.OBJECT, BsonType.ARRAY], (5, 0)),
    BsonType.BINARY: (0, 5),
    BsonType.DB_POINTER: (1, 16),
    BsonType.CODE_WITH_SCOPE: (14, 0),
}


class Element(NamedTuple):
    """One key and value of a BSON document, with the value as undecoded bytes."""

    key: bytes
    tag: BsonType
    value: bytes


class InvalidText(DataError):
    """A string or a key is not UTF-8."""


def corrupt(problem: str) -> DataError:
    return DataError(f"A document is not valid BSON: {problem}.")


def elements(document: bytes) -> Iterator[Element]:
    """The elements of a document or array, in order."""
    end = len(document) - 1
    if end < 4 or length(document) != len(document) or document[end]:
        raise corrupt("a length is wrong")
    at = 4
    while at < end:
        tag = _TAGS.get(document[at])
        if tag is None:
            raise corrupt("a type is unknown")
        start = _after_nul(document, at + 1, end)
        stop = value_end(document, tag, start, end)
        value = document[start:stop]
        if tag is BsonType.BINARY and len(value) == 21 and value[4] == 4:
            tag = BsonType.UUID
        elif tag is BsonType.DATE and not EARLIEST_DATE <= integer(value) <= LATEST_DATE:
            tag = BsonType.FAR_DATE
        yield Element(document[at + 1 : start - 1], tag, value)
        at = stop


def by_key(
    documents: list[bytes], are_arrays: bool, enough: int
) -> dict[tuple[bytes, int], list[bytes]]:
    """The values in some documents, by their key and type. The items of arrays have no key.

    A document is read no further than `enough` values, if that is not 0. Neither is an array, if
    those are scalars of one type.
    """
    found: dict[tuple[bytes, int], list[bytes]] = {}
    for document in documents:
        tags = set()
        for count, (key, tag, value) in enumerate(elements(document), 1):
            found.setdefault((b"" if are_arrays else key, tag), []).append(value)
            tags.add(tag)
            if count == enough and (not are_arrays or (len(tags) == 1 and tag not in _NOT_PLAIN)):
                break
    return found


def find(document: bytes, key: bytes) -> Element | None:
    return next((element for element in elements(document) if element.key == key), None)


def as_document(members: Iterable[Element]) -> bytes:
    """The reverse of `elements`."""
    body = b"".join(b"%c%b\0%b" % (_TYPE_BYTES[tag], key, value) for key, tag, value in members)
    return (len(body) + 5).to_bytes(4, "little") + body + b"\0"


def as_array(documents: Iterable[bytes]) -> bytes:
    """Encode documents as a BSON array, the form of a batch."""
    body = b"".join(b"\x03\0" + document for document in documents)
    return (len(body) + 5).to_bytes(4, "little") + body + b"\0"


def value_end(data: bytes | memoryview, tag: BsonType, start: int, end: int) -> int:
    if tag is BsonType.REGEX:
        data = bytes(data)
        return _after_nul(data, _after_nul(data, start, end), end)
    size = _FIXED_SIZES.get(tag)
    if size is None:
        least, extra = _PREFIXED_SIZES[tag]
        if end - start < 4 or (stated := length(data, start)) < least:
            raise corrupt("a length is wrong")
        size = stated + extra
    if size > end - start:
        raise corrupt("a length is wrong")
    return start + size


def _after_nul(data: bytes, start: int, end: int) -> int:
    nul = data.find(0, start, end)
    if nul < 0:
        raise corrupt("a length is wrong")
    return nul + 1


def length(data: bytes | memoryview, at: int = 0) -> int:
    return int(_INT32.unpack_from(data, at)[0])


def integer(value: bytes) -> int:
    return int.from_bytes(value, "little", signed=True)


def seconds(value: bytes) -> int:
    """The time of a BSON Timestamp, without its counter."""
    return int.from_bytes(value[4:], "little")


def double(value: bytes) -> float:
    return float(_DOUBLE.unpack(value)[0])


def boolean(value: bytes) -> bool:
    if value[0] > 1:
        raise corrupt("a boolean is neither 0 nor 1")
    return value[0] == 1


def utf8(data: bytes, errors: str = "strict") -> str:
    try:
        return data.decode(errors=errors)
    except UnicodeDecodeError:
        raise InvalidText("A document holds text that is not valid UTF-8.") from None


def key(data: bytes) -> str:
    """Decode a key for use in a path. Invalid UTF-8 is escaped, so `RowLayout` can restore it."""
    return data.decode(errors="surrogateescape")


def string(value: bytes, errors: str = "strict") -> str:
    if value[-1]:
        raise corrupt("a length is wrong")
    return utf8(value[4:-1], errors)


def binary(value: bytes) -> bytes:
    # Subtype 2 repeats its length in front of the bytes.
    if value[4] != 2:
        return value[5:]
    if len(value) < 9 or length(value, 5) != len(value) - 9:
        raise corrupt("a length is wrong")
    return value[9:]


def number(tag: BsonType, value: bytes) -> Decimal:
    """Any BSON number as a Decimal.

    A double gives the shortest digits that identify it, unless those digits could be taken for a
    different 64-bit integer.
    """
    if tag is BsonType.DOUBLE:
        given = double(value)
        return Decimal(given if EXACT_IN_DOUBLE <= abs(given) <= -INT64[0] else repr(given))
    if tag is not BsonType.DECIMAL:
        return Decimal(integer(value))
    # PyMongo's Decimal128 raises on the non-canonical forms, which the specification reads as zero.
    bits = int.from_bytes(value, "little")
    sign = "-" if bits >> 127 else ""
    if (bits >> 123) & 0xF == 0xF:
        return Decimal("NaN" if (bits >> 122) & 1 else f"{sign}Infinity")
    if (bits >> 125) & 3 == 3:
        exponent, coefficient = (bits >> 111) & 0x3FFF, 0
    else:
        exponent, coefficient = (bits >> 113) & 0x3FFF, bits & (2**113 - 1)
    return Decimal(f"{sign}{coefficient if coefficient < 10**34 else 0}E{exponent - 6176}")


def digits(value: Decimal) -> tuple[int, int]:
    """How many digits a finite number needs before and after the point."""
    if not value:
        return 0, 0
    _, figures, exponent = value.as_tuple()
    zeros = len(figures) - len(bytes(figures).rstrip(b"\0"))
    return max(value.adjusted() + 1, 0), max(-int(exponent) - zeros, 0)
