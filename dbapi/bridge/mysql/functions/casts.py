"""CAST, CONVERT and COLLATE."""

import re
from dataclasses import replace

from mongosql.dbapi.bridge.mysql import conversions
from mongosql.dbapi.bridge.mysql.functions.table import function
from mongosql.dbapi.bridge.mysql.operators import UNSIGNED, unsigned
from mongosql.dbapi.bridge.mysql.values import (
    DATES,
    MAX_DIGITS,
    NUMBERS,
    Kind,
    Value,
    build,
    decimal_type,
    like,
    unsupported,
)
from mongosql.sql.duckdb_parser import parse_type

_TYPE = re.compile(r"(\w+)(?: INTEGER| INT| PRECISION)?(?: ?\( ?(\d+) ?(?:, ?(\d+) ?)?\))?(.*)")
_UNICODE = re.compile(r"( (CHARACTER SET|CHARSET) UTF8\w*)?")


@function("CAST")
def cast(value: Value, type: Value) -> Value:
    """The parser gives the type as text in upper case."""
    if not (found := _TYPE.fullmatch(type.literal)) or not _UNICODE.fullmatch(found[4]):
        unsupported(f"a cast to {type.literal}")
    name, size = found[1], int(found[2]) if found[2] else None
    match name:
        case "SIGNED" if value.kind in NUMBERS and (value.kind is not Kind.DECIMAL or value.scale):
            return conversions.to_int(value)
        case "SIGNED":
            signed = f"(CASE WHEN @0 < {UNSIGNED // 2} THEN @0 ELSE @0 - {UNSIGNED} END)::BIGINT"
            return build(Kind.INT, signed, unsigned(value))
        case "UNSIGNED":
            return build(Kind.DECIMAL, f"@0::{decimal_type(0)}", unsigned(value))
        case "DECIMAL" | "DEC":
            return _decimal(value, size or 10, int(found[3] or 0))
        case "FLOAT" if (size or 0) <= 24:  # MySQL shows six digits of it.
            double = conversions.to_double(value)
            return like(double, "printf('%.6g', @0::FLOAT)::DOUBLE", double)
        case "DOUBLE" | "REAL" | "FLOAT":
            return conversions.to_double(value)
        case "CHAR" | "NCHAR":
            is_binary = value.kind is Kind.BINARY
            text = (
                build(Kind.TEXT, "decode(@0)", value) if is_binary else conversions.to_text(value)
            )
            text = text if size is None else like(text, f"left(@0, {size})", text)
            return replace(text, is_coercible=not found[4], is_parameter=False)
        case "BINARY" if size is None:
            return conversions.to_binary(value)
        case "DATE":
            return conversions.to_date(value)
        case "DATETIME" if value.kind is Kind.DATE:
            return replace(conversions.to_datetime(value), scale=size or 0)
        case "DATETIME":
            return conversions.with_scale(conversions.to_datetime(value), size or 0)
        case "TIME":
            return conversions.with_scale(conversions.to_time(value), size or 0)
        case "YEAR" if value.kind in DATES:
            return build(Kind.INT, "year(@0)", value)
        case "YEAR" if value.kind is Kind.INT:
            short = "WHEN @0 BETWEEN 1 AND 99 THEN @0 + if(@0 < 70, 2000, 1900)"
            years = f"CASE WHEN @0 = 0 OR @0 BETWEEN 1901 AND 2155 THEN @0 {short} END"
            return build(Kind.INT, years, value)
        case "JSON":
            return build(Kind.JSON, "@0::JSON" if value.kind is Kind.TEXT else "to_json(@0)", value)
        case "BINARY" | "YEAR":
            unsupported(f"this cast to {type.literal}")
    return build(Kind.OTHER, f"@0::{parse_type(type.literal)}", value)  # MySQL lacks the type.


def _decimal(value: Value, precision: int, scale: int) -> Value:
    """MySQL gives a number that is too large the type's largest value."""
    number = conversions.to_decimal(value, scale)
    if precision >= MAX_DIGITS:
        return number
    most = f"'{'9' * (precision - scale) or '0'}.{'9' * scale}'::{decimal_type(scale)}"
    return like(number, f"!greatest(least(@0, {most}), -({most}))", number)
