"""Translates SQL's functions of times into aggregation expressions."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bson import DatetimeMS

from mongosql import schema
from mongosql.pushdown.analysis.expressions import FunctionCall, Unpushable
from mongosql.pushdown.mql import periods
from mongosql.pushdown.mql.values import DATE, LOCAL_TIME, MqlValue
from mongosql.schema import Kind

if TYPE_CHECKING:
    from mongosql.pushdown.mql.expression_translator import ExpressionTranslator

_PARTS = {part: f"${part}" for part in ("year", "month", "hour", "minute", "second")}
_PARTS["day"] = "$dayOfMonth"
_TRUNCATIONS = [f"trunc_{unit}" for unit in (*_PARTS, "quarter", "week")]
_DIFFERENCES = (*_PARTS, "quarter", "millisecond")
_FORMAT = re.compile(r"(?:[^%\0]|%[YmdHMSj%])*")


def _in_utc(translator: ExpressionTranslator, moment: MqlValue) -> MqlValue:
    if moment.type.kind is not Kind.TIMESTAMP:
        raise Unpushable(f"DuckDB casts {moment.type.name} to a time")
    if translator.is_local(moment):
        raise Unpushable(LOCAL_TIME)
    return moment


def _strftime(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    moment = _in_utc(translator, translator.value(expr.args[0])).expression
    format = translator.constants.value("VARCHAR", expr.args[1])
    if not (format and _FORMAT.fullmatch(format)):
        raise Unpushable("MongoDB lacks a part of its format")
    within = _within_calendar(translator, moment, DatetimeMS)
    text = {"$dateToString": {"date": within, "format": {"$literal": format}}}
    return MqlValue(text, schema.VARCHAR)


def _within_calendar(
    translator: ExpressionTranslator, value: Any, of_millis: Callable[[int], object]
) -> Any:
    """The value, if it lies in the years 1 to 9999."""
    early = {"$lt": [value, of_millis(periods.FIRST)]}
    late = {"$gt": [value, of_millis(periods.LAST)]}
    is_outside = {"$and": [{"$gt": [value, None]}, {"$or": [early, late]}]}
    translator.hazards.append((is_outside, "a time may lie outside the years 1 to 9999"))
    return {"$cond": [is_outside, None, value]}


def _epoch_ms(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    value = translator.value(expr.args[0])
    if value.type.kind is Kind.TIMESTAMP:
        return MqlValue({"$toLong": value.expression}, schema.BIGINT)
    if value.type.name not in ("BIGINT", "INTEGER"):
        raise Unpushable(f"DuckDB casts {value.type.name} to a number")
    millis = _within_calendar(translator, value.expression, int)
    return MqlValue({"$toDate": {"$toLong": millis}}, schema.TIMESTAMP)


def _date_diff(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    """Both count the boundaries between the times, but DuckDB not for weeks."""
    unit = str(translator.constants.value("VARCHAR", expr.args[0])).lower().removesuffix("s")
    start, end = (_in_utc(translator, moment) for moment in translator.together(expr.args[1:]))
    if unit not in _DIFFERENCES:
        raise Unpushable(f"MongoDB counts the unit {unit} otherwise")
    operands = {"startDate": start.expression, "endDate": end.expression, "unit": unit}
    return MqlValue({"$dateDiff": operands}, schema.BIGINT)


def _of_time(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    moment = _in_utc(translator, translator.value(expr.args[0]))
    if expr.name in _PARTS:
        return MqlValue({_PARTS[expr.name]: moment.expression}, schema.BIGINT)
    unit = "day" if expr.name == "date" else expr.name.removeprefix("trunc_")
    week = {"startOfWeek": "monday"} if unit == "week" else {}
    result = {"$dateTrunc": {"date": moment.expression, "unit": unit, **week}}
    type = moment.type if moment.type.is_instant else schema.TIMESTAMP
    return MqlValue(result, DATE if expr.name == "date" else type)


FUNCTIONS = {
    **dict.fromkeys([*_PARTS, *_TRUNCATIONS, "date"], _of_time),
    "strftime": _strftime,
    "epoch_ms": _epoch_ms,
    "date_diff": _date_diff,
}
