"""Values that a sample misses, each with the tables that the documented rules may make of them."""

import math
from datetime import datetime
from typing import NamedTuple

from bson import Decimal128, Int64
from differential import tables


class Oddity(NamedTuple):
    field: str  # The top-level field that the odd documents have otherwise.
    kind: str  # Of the columns that queries should favour.
    stored: object
    # Each reading is SQL for the odd value, and for all other values of that column.
    readings: list
    widens: bool = False  # Its one reading is kept, but only once an odd document has been read.


def wider(field, kind, stored, value, type):
    return Oddity(field, kind, stored, [(f"({value})::{type}", f"{field}::{type}")], True)


def stray(field, kind, stored, cast="NULL"):
    """It is text if the column is only returned. Else it is cast, an error, or of no account."""
    text = f"({field} + 0)::VARCHAR" if kind == "double" else f"{field}::VARCHAR"  # -0.0 is 0.0.
    return Oddity(field, kind, stored, [(f"'{stored}'", text), (cast, field)])


def container(field, kind, stored, json):
    return Oddity(field, kind, stored, [(f"'{json}'::JSON", f"to_json({field})"), ("NULL", field)])


ID = str(tables.IDS[3])
MEMBERS = "STRUCT(p BIGINT, q VARCHAR, extra BIGINT)"
ODDITIES = [
    wider("n", "int", math.nan, "'nan'", "DOUBLE"),
    wider("n", "int", 2.5, "2.5", "DOUBLE"),
    wider("n", "int", 0.1, "0.1", "DOUBLE"),
    wider("n", "int", 3.0, "3", "DOUBLE"),
    wider("n", "int", Decimal128("1.25"), "1.25", "DECIMAL(38,2)"),
    wider("i", "int", 2.0**62, 2**62, "DECIMAL(38,0)"),
    wider("d", "decimal", Decimal128("1.255"), "1.255", "DECIMAL(38,3)"),
    wider("d", "decimal", 0.1, "0.1", "DECIMAL(38,2)"),
    wider("d", "decimal", -1.01, "-1.01", "DECIMAL(38,2)"),
    wider("y", "double", Decimal128("0.1"), "0.1", "DECIMAL(38,2)"),
    wider("y", "double", Int64(2**53 + 1), 2**53 + 1, "DECIMAL(38,2)"),
    wider("o", "id", ID, f"'{ID}'", "VARCHAR"),
    wider("o", "id", "a", "'a'", "VARCHAR"),
    wider("s", "text", 1, "1", "VARCHAR"),
    wider("s", "text", 1.0, "'1.0'", "VARCHAR"),
    wider("s", "text", True, "true", "VARCHAR"),
    wider("w", "text", 2.5, "2.5", "VARCHAR"),
    wider("ns", "int", [2.5, 1], "[2.5, 1]", "DOUBLE[]"),
    wider("tags", "text", [1, "a"], "['1', 'a']", "VARCHAR[]"),
    wider("st", "int", {"p": 1, "extra": 7}, "{p: 1, q: NULL, extra: 7}", MEMBERS),
    Oddity("rare", "int", 7, [("7::BIGINT", "NULL")], True),
    stray("n", "int", "2", "2"),
    stray("n", "int", "-1", "-1"),
    stray("n", "int", "n/a"),
    stray("n", "int", "2.0"),
    stray("x", "double", "2.5", "2.5"),
    stray("x", "double", "2.50"),
    stray("d", "decimal", "1.25", "1.25"),
    stray("b", "bool", "true", "true"),
    stray("b", "bool", 0, "false"),
    stray("b", "bool", "unknown"),
    stray("ts", "time", "2024-02-29T12:30:00Z", "TIMESTAMP '2024-02-29 12:30:00'"),
    stray("ts", "time", "soon"),
    stray("n", "int", datetime(2024, 1, 1)),
    stray("g", "uuid", str(tables.UUIDS[1]), f"'{tables.UUIDS[1]}'::UUID"),
    container("n", "int", [1, 2], "[1,2]"),
    container("w", "text", {"k": 1}, '{"k":1}'),
    container("ns", "int", 1, "1"),
    container("st", "int", "none", '"none"'),
]
