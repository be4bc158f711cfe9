"""Translates SQL's functions of text into aggregation expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mongosql import schema
from mongosql.pushdown.analysis.expressions import FunctionCall, Unpushable
from mongosql.pushdown.mql.values import MqlValue, not_null
from mongosql.schema import Type

if TYPE_CHECKING:
    from mongosql.pushdown.mql.expression_translator import ExpressionTranslator


def _of_string(
    translator: ExpressionTranslator, expr: FunctionCall, build: Callable[[Any], Any], type: Type
) -> MqlValue:
    """These operators refuse null, or take it for an empty string."""
    text = translator.typed(expr.args[0], "VARCHAR")
    result = build({"$ifNull": [text.expression, ""]})
    return MqlValue({"$cond": [not_null(text), result, None]}, type)


def _length(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    return _of_string(translator, expr, lambda text: {"$strLenCP": text}, schema.BIGINT)


def _change_case(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    def change(text: Any) -> Any:
        beyond_ascii = {"$ne": [{"$strLenCP": text}, {"$strLenBytes": text}]}
        translator.hazards.append((beyond_ascii, "MongoDB changes the case of ASCII letters only"))
        return {"$toLower" if expr.name == "lower" else "$toUpper": text}

    return _of_string(translator, expr, change, schema.VARCHAR)


def _substring(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    numbers = [translator.constants.value("BIGINT", number) for number in expr.args[1:]]
    start, length = [1, *numbers] if expr.name == "left" else [*numbers, 2**30][:2]
    if start is None or length is None or not (0 < start <= 2**30 and 0 <= length <= 2**30):
        raise Unpushable("it counts characters from the end")
    return _of_string(
        translator, expr, lambda text: {"$substrCP": [text, start - 1, length]}, schema.VARCHAR
    )


def _concatenate(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    parts = [translator.typed(part, "VARCHAR").expression for part in expr.args]
    if expr.name == "concat":
        parts = [{"$ifNull": [part, ""]} for part in parts]
    return MqlValue({"$concat": parts}, schema.VARCHAR)


def _replace(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    text = translator.typed(expr.args[0], "VARCHAR")
    old, new = (translator.typed(each, "VARCHAR") for each in expr.args[1:])
    if old.nullable or not old.expression["$literal"]:
        raise Unpushable("MongoDB replaces an empty string otherwise")
    operands = {"input": text.expression, "find": old.expression, "replacement": new.expression}
    return MqlValue({"$replaceAll": operands}, schema.VARCHAR)


FUNCTIONS = {
    "length": _length,
    **dict.fromkeys(["lower", "upper"], _change_case),
    **dict.fromkeys(["substring", "left"], _substring),
    **dict.fromkeys(["||", "concat"], _concatenate),
    "replace": _replace,
}
