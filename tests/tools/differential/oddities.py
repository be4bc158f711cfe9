"""Values that a sample misses, each with the wider column that the documented rules make for it."""

import math
from typing import NamedTuple

from bson import Decimal128, Int64
from differential import tables


class Oddity(NamedTuple):
    field: str  # The top-level field that the odd documents have otherwise.
    kind: str  # Of the columns that queries should favour.
    stored: object
    # SQL for the odd value, and for the column's other values once an odd document has been read.
    reading: tuple


def wider(field, kind, stored, value, type):
    return Oddity(field, kind, stored, (f"({value})::{type}", f"{field}::{type}"))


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
    wider("ns", "int", [2.5, 1], "[2.5, 1]", "DOUBLE[]"),
    wider("st", "int", {"p": 1, "extra": 7}, "{p: 1, q: NULL, extra: 7}", MEMBERS),
    Oddity("rare", "int", 7, ("7::BIGINT", "NULL")),
]
