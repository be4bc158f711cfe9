"""The type objects and constructors of PEP 249."""

import datetime
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType


class TypeObject:
    """Equal to each type code of its kind. A type code is the name of a SQL type."""

    def __init__(self, name: str, *members: str) -> None:
        self._name = name
        self._members = members

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return self is other
        return other.partition("(")[0] in self._members and not other.endswith("]")

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"mongosql.{self._name}"


_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_TIMES = ("TIME", "TIMESTAMP")

STRING = TypeObject("STRING", "VARCHAR", "JSON", "UUID", "ENUM")
BINARY = TypeObject("BINARY", "BLOB")
NUMBER = TypeObject(
    "NUMBER",
    *_INTEGERS,
    *(f"U{name}" for name in _INTEGERS),
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "BOOLEAN",
)
DATETIME = TypeObject(
    "DATETIME",
    "DATE",
    *(name + suffix for name in _TIMES for suffix in ("", " WITH TIME ZONE", "_S", "_MS", "_NS")),
)
ROWID = TypeObject("ROWID")

Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
Binary = bytes


def DateFromTicks(ticks: float) -> datetime.date:
    return TimestampFromTicks(ticks).date()


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime.datetime:
    """In UTC, as MongoDB's dates are."""
    return datetime.datetime.fromtimestamp(ticks, datetime.UTC).replace(tzinfo=None)


class ColumnDescription(NamedTuple):
    """An item of `Cursor.description`."""

    name: str
    type_code: str
    display_size: None = None
    internal_size: None = None
    precision: int | None = None
    scale: int | None = None
    null_ok: bool = True

    @classmethod
    def of(cls, name: str, type: DuckDBPyType) -> "ColumnDescription":
        digits = [int(str(value)) for _, value in type.children] if type.id == "decimal" else []
        return cls(name, str(type), None, None, *digits)  # type: ignore[arg-type]
