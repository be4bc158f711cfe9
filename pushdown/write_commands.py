"""Plans an UPDATE or DELETE as one MongoDB command, if its filter and values can be pushed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bson import Int64, ObjectId

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Constant,
    Expr,
    FunctionCall,
    Unpushable,
    columns,
)
from mongosql.pushdown.analysis.scopes import has_only
from mongosql.pushdown.mql.expression_translator import ExpressionTranslator
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.mql.values import MqlValue, joined, not_null
from mongosql.pushdown.passes.choose_collation import choose_collation
from mongosql.pushdown.passes.push_filters import push_filters
from mongosql.pushdown.passes.widen_filters import widen_filters
from mongosql.pushdown.planner_state import PlannerState
from mongosql.pushdown.statistics import Document, StatisticsProvider
from mongosql.schema import INTEGERS, BsonType, Kind, Type, dotted


class UpdatedField(NamedTuple):
    """A field that is assigned to."""

    path: tuple[str, ...]
    type: Type
    stored: frozenset[BsonType]  # The BSON types that it is known to hold.
    nullable: bool


class ServerExpression(NamedTuple):
    """An aggregation expression that the server evaluates on the document before the update."""

    expression: Any
    increment: float | None  # Set if it only adds this to the field, unless that is null.


class Append(NamedTuple):
    """Adds constant items to the array that the field holds."""

    items: str  # The SQL of their list.
    at_front: bool


class WriteCommand(NamedTuple):
    """The parts of an `updateMany` or `deleteMany` that does the whole statement."""

    filter: Document
    options: Document
    values: list[ServerExpression | Append | None]  # For each target; None for a constant.
    fault: Any  # An expression that is true of documents which the command would get wrong.
    may_cause_fault: bool  # The command's own changes can make `fault` true of a document.
    by_id: bool  # It names one `_id`.
    other_types: OtherTypes  # What has widened the filter.
    warnings: Sequence[str] = ()


def as_command(
    query: AnalyzedQuery,
    parameters: Mapping[str, Any],
    stats: StatisticsProvider,
    targets: Sequence[UpdatedField],
) -> WriteCommand | None:
    """`query` selects the assigned values from the rows that are to change."""
    state = PlannerState(query, parameters, stats, "max", compute=True)
    scope = query.top
    is_plain = scope and has_only(scope.select, "expressions", "from_", "where")
    if not (scope and is_plain) or len(state.builders) > 1:
        return None
    choose_collation(state)
    push_filters(state)
    widen_filters(state)
    if not (builder := state.sole_builder(scope)):
        return None
    translator = ExpressionTranslator(state.constants, builder.table, builder.collated)
    filter = builder.other_types.widen(builder.filter)
    exprs = map(query.expr_builder(scope), scope.select.expressions)
    try:
        builder.require(filter)
        values = [_value(translator, *pair) for pair in zip(exprs, targets, strict=False)]
        tested = [c for conjunct in scope.conjuncts for c in columns(query.conditions[conjunct])]
        translator.expect_to_fit(
            [c for c in tested if c.path != ("_id",) or not _lists_ids(filter)]
        )
    except Unpushable:
        return None
    arrays = [t.path for t, value in zip(targets, values, strict=True) if isinstance(value, Append)]
    others = [{"$not": [{"$isArray": [f"${dotted(path)}"]}]} for path in arrays]
    fault = translator.fault(joined("$or", others))
    may_cause_fault = bool(translator.hazards)
    by_id = "$eq" in builder.filter.get("_id", ()) and "_id" in filter
    return WriteCommand(
        filter,
        builder.options,
        values,
        fault,
        may_cause_fault,
        by_id,
        builder.other_types,
        builder.warnings,
    )


def _lists_ids(filter: Document) -> bool:
    """Whether each `_id` that passes is sure to match. It is never an array, and 5 equals "5"."""
    tests = filter.get("_id", {})
    values = tests.get("$in", [tests.get("$eq")])
    return "$eq" in tests or all(type(value) in (int, str, ObjectId) for value in values)


def _value(
    translator: ExpressionTranslator, expr: Expr, target: UpdatedField
) -> ServerExpression | Append | None:
    path, type, stored, nullable = target
    if len(path) > 1:  # Its parents must be documents.
        translator.stored(ColumnRef(0, path, path, type), type.decoding.holds)
    if isinstance(expr, Constant):
        return None
    if type.kind is Kind.LIST and dotted(path) and (append := _append(expr, path)):
        return append
    value = translator.value(expr)
    results = list(_results(expr))
    moved = [result for result in results if isinstance(result, ColumnRef)]
    if any(column.element for column in moved):
        raise Unpushable("it moves a part of an array")
    is_computed = any(isinstance(result, FunctionCall) for result in results)
    converted = _converted(translator, value, target, is_computed)
    if type.kind in (Kind.INTEGER, Kind.DOUBLE):
        kept = frozenset({BsonType.DOUBLE}) if type.kind is Kind.DOUBLE else stored
        if is_computed and kept == INTEGERS:
            kept = frozenset({BsonType.INT})
        for column in moved:  # The conversion would change the BSON type of any other number.
            translator.stored(column, kept)
    if not nullable:
        translator.hazards.append(({"$not": [not_null(value)]}, "the field may not be null"))
    if missing := [{"$eq": [{"$type": f"${c.key}"}, "missing"]} for c in moved]:
        is_lost = {"$and": [{"$not": [not_null(value)]}, {"$or": missing}]}
        if isinstance(expr, ColumnRef) and len(path) == 1:
            return ServerExpression({"$cond": [missing[0], "$$REMOVE", converted]}, None)
        translator.hazards.append((is_lost, "a missing field would become null"))
    return ServerExpression({"$ifNull": [converted, None]}, _increment(value, target))


def _append(expr: Expr, path: tuple[str, ...]) -> Append | None:
    match expr:
        case FunctionCall("append" | "list_concat" | "||", (ColumnRef() as old, Constant(sql))):
            at_front = False
        case FunctionCall("prepend" | "list_concat" | "||", (Constant(sql), ColumnRef() as old)):
            at_front = True
        case _:
            return None
    items = f"[{sql}]" if expr.name in ("append", "prepend") else sql
    return Append(items, at_front) if old.path == path and not old.element else None


def _increment(value: MqlValue, target: UpdatedField) -> float | None:
    """The constant that `$inc` takes to store the same number, of the same BSON type."""
    match value.expression:
        case {"$add": [{"$literal": int(amount) | float(amount)}, field]}:
            pass
        case {"$add": [field, {"$literal": int(amount) | float(amount)}]}:
            pass
        case {"$subtract": [field, {"$literal": int(amount) | float(amount)}]}:
            amount = -amount
        case _:
            return None
    own = f"${dotted(target.path)}"
    if field not in (own, {"$toDouble": own}) or value.type.kind is not target.type.kind:
        return None
    if target.type.kind is Kind.DOUBLE:
        return float(amount)
    if abs(amount) >= 2**31:  # It would make an int a long, whatever the sum.
        return None
    return Int64(amount) if target.stored == {BsonType.LONG} else int(amount)


def _results(expr: Expr) -> Iterator[Expr]:
    """Yields the expressions whose value this one may return unchanged."""
    if isinstance(expr, FunctionCall) and expr.name in ("coalesce", "case"):
        results = expr.args if expr.name == "coalesce" else (*expr.args[1::2], expr.args[-1])
        yield from (inner for result in results for inner in _results(result))
    else:
        yield expr


def _converted(
    translator: ExpressionTranslator, value: MqlValue, target: UpdatedField, is_computed: bool
) -> Any:
    _, type, stored, _ = target
    if (
        type.name == "DOUBLE"
        and value.type.kind in (Kind.INTEGER, Kind.DOUBLE)
        and BsonType.DECIMAL not in stored
    ):
        return {"$toDouble": value.expression}
    narrower = (value.type.name, type.name) == ("INTEGER", "BIGINT")
    if (value.type.name != type.name and not narrower) or not stored <= value.type.decoding.holds:
        raise Unpushable("DuckDB must cast the value")
    if type.kind is not Kind.INTEGER:
        return value.expression
    if stored == {BsonType.LONG}:
        return {"$toLong": value.expression}
    # A long that fits an int stays a long in MongoDB's arithmetic, and a validator may want an int.
    fits = {"$convert": {"input": value.expression, "to": "int", "onError": value.expression}}
    if stored == {BsonType.INT}:
        translator.hazards.append(({"$eq": [{"$type": fits}, "long"]}, "it outgrows an int"))
    return fits if is_computed or stored == {BsonType.INT} else value.expression
