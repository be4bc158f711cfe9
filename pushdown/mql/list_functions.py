"""Translates SQL's functions of lists into aggregation expressions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mongosql import schema
from mongosql.pushdown.analysis.expressions import (
    EACH,
    TRUE,
    ColumnRef,
    Element,
    Expr,
    FunctionCall,
    Unpushable,
    call,
    quantified,
)
from mongosql.pushdown.analysis.lists import LIST_AGGREGATES
from mongosql.pushdown.mql.match import NAN
from mongosql.pushdown.mql.values import HUGEINT, MqlValue
from mongosql.schema import BsonType, Kind

if TYPE_CHECKING:
    from mongosql.pushdown.mql.expression_translator import ExpressionTranslator


def _values(translator: ExpressionTranslator, each: Expr) -> MqlValue:
    """A list's values, which are none for a NULL list, and the type of each."""
    assert isinstance(each, FunctionCall)
    element = quantified(each)[1]
    if each.args[1] == TRUE and (numbers := _numbers(translator, element, each.args[2])):
        return numbers
    _, name, inner = translator.elements(element)
    value = inner.value(each.args[2])
    translator.adopt(element, inner)
    mapped = {
        "input": translator.passing(element, each.args[1]),
        "as": name,
        "in": value.expression,
    }
    return MqlValue({"$map": mapped}, value.type)


def _numbers(translator: ExpressionTranslator, element: Element, item: Expr) -> MqlValue | None:
    """An array's integers, or one member of its elements, without a loop over them.

    All other types are greater than numbers, so the maximum shows any of them.
    """
    if not (isinstance(item, ColumnRef) and item.element == element and translator.only_reads):
        return None
    decoding = item.type.decoding
    is_plain = decoding.unseen and not (decoding.skips or decoding.casts or item.has_position)
    array = translator.stored(element.array, frozenset({BsonType.ARRAY})).expression
    if item.type.name != "BIGINT" or not (is_plain and isinstance(array, str)):
        return None
    values = array + item.key.removeprefix(element.array.key)
    translator.expect({"$max": values}, schema.INTEGERS)
    return MqlValue(values, schema.BIGINT)


def _size(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    [each] = expr.args
    assert isinstance(each, FunctionCall)
    element = quantified(each)[1]
    if not isinstance(each.args[2], ColumnRef):  # DuckDB may raise an error for it.
        _values(translator, each)
    field = translator.stored(element.array, frozenset({BsonType.ARRAY})).expression
    items = field if each.args[1] == TRUE else translator.passing(element, each.args[1])
    return MqlValue({"$cond": [{"$isArray": field}, {"$size": items}, None]}, schema.BIGINT)


def _of_list(translator: ExpressionTranslator, expr: FunctionCall) -> MqlValue:
    [each] = expr.args
    assert isinstance(each, FunctionCall)
    if expr.name == "list_count":
        known = call("and", each.args[1], call("not", call("is_null", each.args[2])))
        return _size(translator, call("size", call(EACH, each.args[0], known, each.args[0])))
    values, type, _ = _values(translator, each)
    if type.kind not in (Kind.INTEGER, Kind.DOUBLE) and (
        type.kind is not Kind.TIMESTAMP or expr.name in ("list_sum", "list_avg")
    ):
        raise Unpushable(f"MongoDB does not compute {expr.name} of {type.name} as SQL does")
    result: Any = {"$" + expr.name.removeprefix("list_"): values}
    if expr.name == "list_avg":
        return MqlValue(result, schema.DOUBLE)
    if expr.name != "list_sum":
        if type.kind is Kind.DOUBLE:
            translator.hazards.append(({"$in": [NAN, values]}, "MongoDB orders NaN otherwise"))
        return MqlValue(result, type)
    if type.kind is Kind.INTEGER:
        type = HUGEINT
        translator.hazards.append(
            ({"$eq": [{"$type": result}, "double"]}, "an integer may overflow")
        )
    total = {"$cond": [{"$gt": [{"$max": "$$all"}, None]}, {"$sum": "$$all"}, None]}
    return MqlValue({"$let": {"vars": {"all": values}, "in": total}}, type)


FUNCTIONS = {"size": _size, **dict.fromkeys(LIST_AGGREGATES, _of_list)}
