"""Maps DuckDB's types to MySQL's, and converts their values for the wire protocol."""

import functools
import math
import re
import struct
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from mysql_mimic.charset import CharacterSet
from mysql_mimic.results import ResultColumn
from mysql_mimic.types import ColumnDefinition, ColumnType, str_len

from mongosql.dbapi.bridge.charsets import Charset
from mongosql.dbapi.json_text import as_json

MAX_DOCUMENT = 2**24 - 1  # bytes; also the size of a mediumtext
FLOATING = 31  # The protocol's `decimals` for a floating-point column.


class ColumnOrigin(NamedTuple):
    """The table's column that a column of a result shows. Drivers pass it on to tools."""

    database: str = ""
    alias: str = ""
    table: str = ""
    name: str = ""
    is_key: bool = False


class MysqlType(NamedTuple):
    """A MySQL column type, as both SQL and the wire protocol describe it."""

    sql: str
    code: ColumnType
    length: int
    decimals: int = 0
    precision: int | None = None
    # Converts a value to one that mysql-mimic encodes correctly.
    convert: Callable[[Any], Any] | None = None

    @property
    def name(self) -> str:
        return self.sql.partition("(")[0]

    @property
    def is_text(self) -> bool:
        return self.name in ("varchar", "mediumtext", "json")

    @functools.lru_cache(1000)  # noqa: B019
    def encoder(self, name: str) -> ResultColumn:
        write = _TEXT_FORMS.get(self.code)
        as_text = write and functools.partial(write, self.decimals)
        as_bytes = _time_bytes if self.code is ColumnType.TIME else None
        return ResultColumn(name, self.code, text_encoder=as_text, binary_encoder=as_bytes)

    @functools.lru_cache(1000)  # noqa: B019
    def definition(
        self, name: str, origin: ColumnOrigin | None, charset: Charset, listing: bool = False
    ) -> bytes:
        origin = origin or ColumnOrigin()
        flags = ColumnDefinition(0) if self.is_text else ColumnDefinition.BINARY_FLAG
        flags |= ColumnDefinition.BLOB_FLAG * (self.code is ColumnType.BLOB)
        flags |= ColumnDefinition.PRI_KEY_FLAG * origin.is_key
        names = "def", origin.database, origin.alias, origin.table, name, origin.name or name
        number = charset.number if self.is_text else CharacterSet.binary
        fixed = struct.pack("<BHIBHB2x", 12, number, self.length, self.code, flags, self.decimals)
        return b"".join(str_len(charset.encode(each)) for each in names) + fixed + b"\0" * listing


def _double_text(decimals: int, column: ResultColumn, number: float) -> bytes:
    if "e" not in (text := repr(number)) and abs(number) < 1e15:
        return text.removesuffix(".0").encode()
    exact = Decimal(text).normalize()  # It spells NaN and Infinity as Java clients can parse them.
    is_plain = not math.isfinite(number) or (abs(number) >= 1e-15 and number % 1)
    return (f"{exact:f}" if is_plain else f"{exact:e}".replace("+", "")).encode()


def _fraction(decimals: int, micros: int) -> str:
    """At least so many digits of a second, and all that are not zero."""
    digits = f"{micros:06}".rstrip("0").ljust(decimals, "0")
    return digits and f".{digits}"


def _datetime_text(decimals: int, column: ResultColumn, value: datetime) -> bytes:
    return (value.isoformat(" ", "seconds") + _fraction(decimals, value.microsecond)).encode()


def _time_parts(value: time | timedelta) -> tuple[bool, int, int, int, int, int]:
    """The sign, days, hours, minutes, seconds and microseconds."""
    if isinstance(value, time):
        return False, 0, value.hour, value.minute, value.second, value.microsecond
    size = abs(value)
    hours, seconds = divmod(size.seconds, 3600)
    return size != value, size.days, hours, *divmod(seconds, 60), size.microseconds


def _time_text(decimals: int, column: ResultColumn, value: time | timedelta) -> bytes:
    is_negative, days, hours, minutes, seconds, micros = _time_parts(value)
    fraction = _fraction(decimals, micros)
    return f"{'-' * is_negative}{days * 24 + hours:02}:{minutes:02}:{seconds:02}{fraction}".encode()


def _time_bytes(column: ResultColumn, value: time | timedelta) -> bytes:
    return struct.pack("<B?I3BI", 12, *_time_parts(value))


def _without_zone(value: datetime) -> datetime:
    return value.replace(tzinfo=None)  # The connection's zone is UTC.


def _decimal(precision: int, scale: int) -> MysqlType:
    sql, length = f"decimal({precision},{scale})", precision + 1 + bool(scale)
    convert = "{:f}".format if scale else None
    return MysqlType(sql, ColumnType.NEWDECIMAL, length, scale, precision, convert)


def varchar(length: int) -> MysqlType:
    return MysqlType(f"varchar({length})", ColumnType.VAR_STRING, 4 * length)


_TEXT_FORMS: dict[ColumnType, Callable[[int, ResultColumn, Any], bytes]] = {
    ColumnType.DOUBLE: _double_text,
    ColumnType.DATETIME: _datetime_text,
    ColumnType.TIME: _time_text,
}
TEXT = varchar(16_383)  # Of a computed text or a key. The length is not enforced.
STORED_TEXT = MysqlType("mediumtext", ColumnType.BLOB, 4 * MAX_DOCUMENT)
_JSON = MysqlType("json", ColumnType.JSON, 2**32 - 1)
_DOUBLE = MysqlType("double", ColumnType.DOUBLE, 22, FLOATING, 22)
_DATETIME = MysqlType("datetime(6)", ColumnType.DATETIME, 26, 6)
_TYPES = {
    "BOOLEAN": MysqlType("tinyint(1)", ColumnType.TINY, 1, 0, 3),
    **dict.fromkeys(
        ["TINYINT", "UTINYINT", "SMALLINT", "USMALLINT", "INTEGER"],
        MysqlType("int", ColumnType.LONG, 11, 0, 10),
    ),
    **dict.fromkeys(["UINTEGER", "BIGINT"], MysqlType("bigint", ColumnType.LONGLONG, 20, 0, 19)),
    **dict.fromkeys(["UBIGINT", "HUGEINT", "UHUGEINT"], _decimal(39, 0)),
    **dict.fromkeys(["FLOAT", "DOUBLE"], _DOUBLE),
    "DATE": MysqlType("date", ColumnType.DATE, 10),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], _DATETIME),
    "TIMESTAMP WITH TIME ZONE": _DATETIME._replace(convert=_without_zone),
    **dict.fromkeys(
        ["TIME", "TIME WITH TIME ZONE", "INTERVAL"], MysqlType("time(6)", ColumnType.TIME, 17, 6)
    ),
    "BLOB": MysqlType("longblob", ColumnType.BLOB, 2**32 - 1),
    "JSON": _JSON,
    "UUID": varchar(36),
}


@functools.lru_cache(1000)
def mysql_type(sql: str, text: MysqlType = TEXT) -> MysqlType:
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", sql):
        return _decimal(int(digits[1]), int(digits[2]))
    if sql.endswith("]") or sql.startswith(("STRUCT", "MAP")):
        return _JSON._replace(convert=as_json)
    return _TYPES.get(sql, text)
