"""CASE, and MySQL's functions that choose among their arguments."""

from collections.abc import Sequence

from mongosql.dbapi.bridge.mysql.conversions import (
    to_bool,
    to_date,
    to_datetime,
    to_double,
    to_text,
)
from mongosql.dbapi.bridge.mysql.functions.table import function, templates
from mongosql.dbapi.bridge.mysql.operators import compare, unify
from mongosql.dbapi.bridge.mysql.values import (
    DATES,
    NUMBERS,
    TEMPORAL,
    Kind,
    Value,
    build,
    like,
    unsupported,
)

templates({"ISNULL(any) -> bool": "@0 IS NULL"})


def case(conditions: Sequence[Value], results: Sequence[Value]) -> Value:
    """`results` has one value for each condition, and then that of ELSE."""
    results, count = unify(results), len(conditions)
    branches = " ".join(f"WHEN @{at} THEN @{count + at}" for at in range(count))
    return like(
        results[0], f"CASE {branches} ELSE @{2 * count} END", *map(to_bool, conditions), *results
    )


@function("COALESCE IFNULL")
def coalesce(first: Value, *others: Value) -> Value:
    values = unify([first, *others])
    return like(values[0], "coalesce(@*)", *values)


@function("NULLIF")
def null_if(value: Value, other: Value) -> Value:
    if value.kind is Kind.TEXT and value.is_constant and other.is_column and other.kind in NUMBERS:
        unsupported("NULLIF of a constant text and a column of numbers")
    if value.is_volatile:
        return like(value, "nullif(@0, @1)", value, other)
    return like(value, "CASE WHEN @1 THEN NULL ELSE @0 END", value, compare("=", value, other))


@function("GREATEST", "greatest")
@function("LEAST", "least")
def extreme(name: str, first: Value, second: Value, *others: Value) -> Value:
    values = [first, second, *others]
    values = unify(values) if any(each.is_parameter for each in values) else values
    kinds = {value.kind for value in values}
    if kinds & TEMPORAL and kinds & NUMBERS:
        unsupported(f"{name.upper()} of times and numbers")
    if not (kinds & DATES and Kind.TEXT in kinds):
        values = unify(values)
        return like(values[0], f"!{name}(@*)", *values)
    # The texts are compared as dates, and the result is text.
    moments = unify(list(map(to_datetime, values)))
    checked = (
        "CASE WHEN @0 IS NOT NULL THEN coalesce(@1, error('A text beside a date is no date')) END"
    )
    moments = [like(new, checked, old, new) for old, new in zip(values, moments, strict=True)]
    chosen = like(moments[0], f"!{name}(@*)", *moments)
    return to_text(chosen if Kind.DATETIME in kinds else to_date(chosen))


@function("INTERVAL")
def interval(value: Value, first: Value, *others: Value) -> Value:
    numbers = list(map(to_double, (value, first, *others)))
    below = " ".join(f"WHEN @0 < @{at} THEN {at - 1}" for at in range(1, len(numbers)))
    return build(
        Kind.INT,
        f"(CASE WHEN @0 IS NULL THEN -1 {below} ELSE {len(numbers) - 1} END)::BIGINT",
        *numbers,
    )
