"""Aggregation expressions with their SQL types."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bson import DatetimeMS

from mongosql import schema
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.schema import BsonType, Kind, Type, aliases

LOCAL_TIME = "MongoDB's rules for the time zone may be other than DuckDB's"

DATE = Type(Kind.TIMESTAMP, "DATE", schema.TIMESTAMP.decoding)
INTEGER = Type(
    Kind.INTEGER, "INTEGER", schema.Decoding(schema.INTEGERS), bounds=(-(2**31), 2**31 - 1)
)
# The SQL types that are computed with, and the BSON types that MongoDB treats as SQL does.
NATIVE = {
    type.name: type
    for type in (
        INTEGER,
        schema.BIGINT,
        schema.DOUBLE,
        schema.VARCHAR,
        schema.TIMESTAMP,
        schema.TIMESTAMPTZ,
        schema.BOOLEAN,
    )
}
HUGEINT = replace(schema.BIGINT, name="HUGEINT")  # Only its values that fit a long are computed.
RESULTS = NATIVE | {"DATE": DATE, "HUGEINT": HUGEINT}


class MqlValue(NamedTuple):
    """An aggregation expression and the SQL type of its value."""

    expression: Any  # NULL is null or missing.
    type: Type
    nullable: bool = True


def has_type(expression: Any, tags: frozenset[BsonType]) -> dict[str, Any]:
    return {"$in": [{"$type": expression}, [*aliases(tags), "null", "missing"]]}


def not_null(value: MqlValue) -> Any:
    return {"$gt": [value.expression, None]} if value.nullable else True


def joined(operator: str, tests: Sequence[Any]) -> Any:
    neutral = operator == "$and"
    needed = [test for test in tests if test is not neutral]
    return {operator: needed} if len(needed) > 1 else needed[0] if needed else neutral


def literal(value: Any, type: Type) -> MqlValue:
    if value is not None and type.kind is Kind.TIMESTAMP:
        if value % 1000 or abs(value) > 2**62:
            raise Unpushable("a time is infinite, or finer than a millisecond")
        value = DatetimeMS(value // 1000)
    if type is HUGEINT and value is not None and not type.bounds[0] <= value <= type.bounds[1]:
        raise Unpushable("a number has more digits than BSON keeps")
    return MqlValue({"$literal": value}, type, nullable=value is None)


def cast(value: MqlValue, type: Type) -> MqlValue:
    if type.kind is Kind.DOUBLE and value.type.kind is not Kind.DOUBLE:
        if not value.nullable:
            return literal(float(value.expression["$literal"]), type)
        return MqlValue({"$toDouble": value.expression}, type)
    return value._replace(type=type)
