"""Decodes the parameters of COM_STMT_EXECUTE."""

import io
import struct
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from mysql_mimic.types import ColumnType, read_str_len

from mongosql.dbapi.bridge.charsets import Charset
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError

UNSIGNED = 0x80

_NUMBERS: dict[int, str] = {
    ColumnType.TINY: "b",
    ColumnType.SHORT: "h",
    ColumnType.YEAR: "h",
    ColumnType.LONG: "i",
    ColumnType.INT24: "i",
    ColumnType.LONGLONG: "q",
    ColumnType.FLOAT: "f",
    ColumnType.DOUBLE: "d",
}


def read_values(
    data: io.BytesIO, count: int, types: bytes, sent: Mapping[int, bytes], charset: Charset
) -> tuple[list[Any], bytes]:
    """Read the parameters, and return them with their types.

    A client may omit the types if they are those of the last execution, which `types` holds.
    """
    if not count:
        return [], types
    nulls = int.from_bytes(data.read((count + 7) // 8), "little")
    if data.read(1) == b"\1":
        types = data.read(2 * count)
    values: list[Any] = []
    for at, (type, flags) in enumerate(struct.iter_unpack("BB", types)):
        if at not in sent and (nulls >> at & 1 or type == ColumnType.NULL):
            values.append(None)
        elif code := _NUMBERS.get(type):
            layout = struct.Struct(
                "<" + (code.upper() if flags & UNSIGNED and code in "bhiq" else code)
            )
            values += layout.unpack(data.read(layout.size))
        else:
            try:
                given = sent[at] if at in sent else read_str_len(data)
                read = _READERS.get(type)
                values.append(read(given) if read else _text(given, charset))
            except (ValueError, ArithmeticError) as error:
                raise MysqlError(
                    ErrorCode.DATA, f"Parameter {at + 1} is not a valid value."
                ) from error
    if len(values) != count:
        raise struct.error
    return values, types


def _text(data: bytes, charset: Charset) -> str | bytes:
    """Text if it is valid. Clients send binary data as strings, and MySQL ODBC text as BLOBs."""
    try:
        return data.decode(charset.codec)
    except UnicodeError:
        return data


def _datetime(data: bytes) -> datetime:
    return datetime(*struct.unpack("<H5BI", data.ljust(11, b"\0")))


def _duration(data: bytes) -> timedelta:
    negative, days, hours, minutes, seconds, micros = struct.unpack("<?I3BI", data.ljust(12, b"\0"))
    length = timedelta(days, seconds, micros, 0, minutes, hours)
    return -length if negative else length


_READERS: dict[int, Callable[[bytes], Any]] = {
    ColumnType.DATE: lambda data: _datetime(data).date(),
    ColumnType.TIME: _duration,
    **dict.fromkeys([ColumnType.DATETIME, ColumnType.TIMESTAMP], _datetime),
    **dict.fromkeys(
        [ColumnType.DECIMAL, ColumnType.NEWDECIMAL], lambda data: Decimal(data.decode())
    ),
}
