"""Maps DuckDB's types to MySQL's, and converts their values for the wire protocol."""

import math
import re
import struct
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple

from mysql_mimic import packets
from mysql_mimic.charset import CharacterSet
from mysql_mimic.results import ResultColumn
from mysql_mimic.types import ColumnDefinition, ColumnType

from mongosql.dbapi.json_text import as_json

MAX_TEXT = 16_383  # The varchar length that tools are told. It is not enforced.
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
        return self.code in (ColumnType.VAR_STRING, ColumnType.JSON)

    def encoder(self, name: str) -> ResultColumn:
        if self.code is ColumnType.TIME:
            return ResultColumn(
                name, self.code, text_encoder=_time_text, binary_encoder=_time_bytes
            )
        return ResultColumn(name, self.code)

    def definition(self, name: str, origin: ColumnOrigin | None, listing: bool = False) -> bytes:
        origin = origin or ColumnOrigin()
        flags = ColumnDefinition(0) if self.is_text else ColumnDefinition.BINARY_FLAG
        flags |= ColumnDefinition.PRI_KEY_FLAG * origin.is_key
        packet: bytes = packets.make_column_definition_41(
            CharacterSet.utf8mb4,
            schema=origin.database,
            table=origin.alias,
            org_table=origin.table,
            name=name,
            org_name=origin.name,
            character_set=CharacterSet.utf8mb4 if self.is_text else CharacterSet.binary,
            column_length=self.length,
            column_type=self.code,
            flags=flags,
            decimals=self.decimals,
            is_com_field_list=listing,
        )
        return packet


class _NonFiniteFloat(float):
    """NaN or an infinity, which MySQL lacks, spelled so that Java clients can parse it."""

    def __str__(self) -> str:
        return "NaN" if math.isnan(self) else "Infinity" if self > 0 else "-Infinity"


def _spelled(number: float) -> float:
    return number if math.isfinite(number) else _NonFiniteFloat(number)


def _time_parts(value: time | timedelta) -> tuple[bool, int, int, int, int, int]:
    """The sign, days, hours, minutes, seconds and microseconds."""
    if isinstance(value, time):
        return False, 0, value.hour, value.minute, value.second, value.microsecond
    size = abs(value)
    hours, seconds = divmod(size.seconds, 3600)
    return size != value, size.days, hours, *divmod(seconds, 60), size.microseconds


def _time_text(column: ResultColumn, value: time | timedelta) -> bytes:
    is_negative, days, hours, minutes, seconds, micros = _time_parts(value)
    fraction = f".{micros:06}" if micros else ""
    return f"{'-' * is_negative}{days * 24 + hours:02}:{minutes:02}:{seconds:02}{fraction}".encode()


def _time_bytes(column: ResultColumn, value: time | timedelta) -> bytes:
    return struct.pack("<B?I3BI", 12, *_time_parts(value))


def _without_zone(value: datetime) -> datetime:
    return value.replace(tzinfo=None)  # The connection's zone is UTC.


def _decimal(precision: int, scale: int) -> MysqlType:
    sql, length = f"decimal({precision},{scale})", precision + 1 + bool(scale)
    convert = "{:f}".format if scale else None
    return MysqlType(sql, ColumnType.NEWDECIMAL, length, scale, precision, convert)


TEXT = MysqlType(f"varchar({MAX_TEXT})", ColumnType.VAR_STRING, 4 * MAX_TEXT)
_JSON = MysqlType("json", ColumnType.JSON, 2**32 - 1)
_DOUBLE = MysqlType("double", ColumnType.DOUBLE, 22, FLOATING, 22, _spelled)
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
}


def mysql_type(sql: str) -> MysqlType:
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", sql):
        return _decimal(int(digits[1]), int(digits[2]))
    if sql.endswith("]") or sql.startswith(("STRUCT", "MAP")):
        return _JSON._replace(convert=as_json)
    return _TYPES.get(sql, TEXT)
