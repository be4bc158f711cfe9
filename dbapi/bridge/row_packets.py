"""A batch of rows as the protocol's packets, made a column at a time by Arrow's kernels.

`MysqlType.encoder` defines the bytes of a value, and encodes the types that have no kernel here.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType
from mysql_mimic.types import ColumnType

from mongosql.dbapi.bridge.columns import MysqlType
from mongosql.dbapi.column_text import EXACT, FLOATS, ColumnWriter, PythonValues, times

_BYTES = pa.large_binary()
_FIXED = {ColumnType.TINY: pa.int8(), ColumnType.LONG: pa.int32()}
_FIXED |= {ColumnType.LONGLONG: pa.int64(), ColumnType.DOUBLE: pa.float64()}
_SHORT = 251  # A length below it takes one byte.

Encode = Callable[
    [Any], bytes
]  # It gives the bytes of a value, with their length if they have one.


class ColumnPacker:
    """Encodes one column of a result. `is_utf8` says that its text needs no other character set."""

    def __init__(
        self,
        type: DuckDBPyType,
        shown: MysqlType,
        encode: Encode,
        values: PythonValues,
        is_utf8: bool,
    ) -> None:
        self._type = type
        self._shown = shown
        self._encode = encode
        self._values = values
        self._is_utf8 = is_utf8

    def cells(self, array: pa.Array, binary: bool) -> pa.Array:
        """The bytes of each value in a row, or NULL."""
        code = self._shown.code
        if binary and code in _FIXED:
            return _little_endian(array.cast(_FIXED[code]))
        if binary and self._type.id == "timestamp" and times(array) is not None:
            return _binary_times(array)
        is_text = not (binary and code in (ColumnType.DATE, ColumnType.DATETIME))
        texts = self._texts(array) if is_text else None
        return self._by_python(array) if texts is None else _with_lengths(texts.cast(_BYTES))

    def _texts(self, array: pa.Array) -> pa.Array | None:
        type = self._type
        if type.id == "blob" or (type.id == "varchar" and self._is_utf8):
            return array
        if type.id == "boolean":
            return array.cast(pa.int8()).cast(pa.string())
        if type.id in EXACT or type.id in FLOATS:
            texts = (array.cast(pa.float64()) if type.id in FLOATS else array).cast(pa.string())
            is_plain = not pc.any(pc.match_substring_regex(texts, r"[a-zE]|^-?0\.0000")).as_py()
            return texts if is_plain else None
        is_whole = type.id == "timestamp" and self._shown.decimals == 6
        if (is_whole or type.id == "date") and times(array) is not None:
            return array.cast(pa.string())
        if type.id in ("list", "struct") and self._is_utf8 and "JSON" not in str(type):
            return ColumnWriter(self._values).cell(array, type)
        return None

    def _by_python(self, array: pa.Array) -> pa.Array:
        values = self._values(array, self._type)
        return pa.array(
            [None if value is None else self._encode(value) for value in values], _BYTES
        )


def packed_rows(batch: pa.RecordBatch, packers: Sequence[ColumnPacker], binary: bool) -> pa.Array:
    """The payload of each row's packet."""
    cells = [each.cells(array, binary) for each, array in zip(packers, batch.columns, strict=True)]
    null = _constant(b"" if binary else b"\xfb")
    start = [_constant(b"\0"), *_null_bitmap(cells)] if binary else []
    return _joined(*start, *(pc.coalesce(each, null) for each in cells))


def framed(payloads: pa.Array, sequence: int) -> pa.Array:
    """Each payload behind its packet's header. None may need a second packet."""
    numbers = pc.cumulative_sum(pa.repeat(1, len(payloads)), sequence - 1)
    headers = pc.bit_wise_or(pc.binary_length(payloads), pc.shift_left(numbers, 24))
    return _joined(_little_endian(headers.cast(pa.uint32(), safe=False)), payloads)


def _null_bitmap(cells: Sequence[pa.Array]) -> list[pa.Array]:
    """Its first two bits are unused."""
    parts = [pa.repeat(0, len(cells[0]))] * ((len(cells) + 9) // 8)
    for at, each in enumerate(cells, 2):
        if each.null_count:
            parts[at // 8] = pc.add(parts[at // 8], pc.if_else(each.is_null(), 1 << at % 8, 0))
    return [_little_endian(part.cast(pa.uint8())) for part in parts]


def _with_lengths(values: pa.Array) -> pa.Array:
    lengths = pc.binary_length(values)
    heads = _little_endian(lengths.cast(pa.uint8(), safe=False))
    longest = pc.max(lengths).as_py() or 0
    for least, mark, size in [(_SHORT, b"\xfc", 2), (2**16, b"\xfd", 3), (2**24, b"\xfe", 8)]:
        if longest >= least:
            longer = _joined(_constant(mark), pc.binary_slice(_little_endian(lengths), 0, size))
            heads = pc.if_else(pc.less(lengths, least), heads, longer)
    return _joined(heads, values)


def _binary_times(array: pa.Array) -> pa.Array:
    """Each in the longest form, of 11 bytes."""
    small = (part(array) for part in (pc.month, pc.day, pc.hour, pc.minute, pc.second))
    micros = pc.add(pc.multiply(pc.millisecond(array), 1000), pc.microsecond(array))
    parts = [pc.year(array).cast(pa.uint16()), *(each.cast(pa.uint8()) for each in small)]
    return _joined(_constant(b"\x0b"), *map(_little_endian, [*parts, micros.cast(pa.uint32())]))


def _little_endian(numbers: pa.Array) -> pa.Array:
    return numbers.view(pa.binary(numbers.type.byte_width)).cast(_BYTES)


@functools.cache
def _constant(data: bytes) -> pa.Scalar:
    return pa.scalar(data, _BYTES)


def _joined(*pieces: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, _constant(b""))
