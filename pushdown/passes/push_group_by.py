"""Pushes GROUP BY, DISTINCT and aggregates into a `$group` stage.

MongoDB groups at least as finely as SQL does and DuckDB combines its groups, so parts of a
collection can be grouped apart. Each group carries the key columns of one of its documents. The
user's key expressions therefore stay as written, and only aggregate calls are replaced.
"""

from dataclasses import replace
from datetime import datetime

from sqlglot import exp

from mongosql import schema
from mongosql.capabilities import WHOLE_PIPELINES
from mongosql.pushdown.aggregation import Aggregation
from mongosql.pushdown.analysis.column_names import is_plain_star, name_of
from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Constant,
    Expr,
    FunctionCall,
    Unpushable,
    columns,
    walk,
)
from mongosql.pushdown.analysis.scopes import SelectScope, has_only
from mongosql.pushdown.mql.accumulators import Accumulators
from mongosql.pushdown.mql.expression_translator import COLLATION, NATIVE, ExpressionTranslator
from mongosql.pushdown.mql.match import Match, any_of
from mongosql.pushdown.plan import FAULT
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.statistics import Document
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.sql.edits import Edit
from mongosql.sql.parsed_sql import Node, split_conjuncts
from mongosql.sql.text import quote

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP)
_HOURS_OR_MORE = {"date", "year", "month", "day", "hour"}
_HOURS_OR_MORE |= {f"trunc_{unit}" for unit in ("year", "quarter", "month", "week", "day", "hour")}
# Since then, every zone's offset and every change of it has been a whole quarter of an hour.
_REGULAR_ZONES = datetime(2012, 1, 1)


def push_group_by(state: PlannerState) -> None:
    for scope in state.query.scopes:
        builder = state.sole_builder(scope)
        if builder and (scope.has("distinct") or state.query.names.is_aggregation(scope)):
            with builder.trying("DuckDB groups"):
                _ServerGrouping(state, scope, builder).push()


def _takes_only_hours(expr: Expr, column: ColumnRef) -> bool:
    """Whether the expression uses a column of dates only for its local hour, day or longer."""
    if isinstance(expr, FunctionCall):
        is_coarse = expr.name in _HOURS_OR_MORE and expr.args == (column,)
        is_date = column.type.is_instant and not column.type.decoding.epoch
        return is_date and (is_coarse or all(_takes_only_hours(a, column) for a in expr.args))
    return isinstance(expr, Constant) or (isinstance(expr, ColumnRef) and expr != column)


def _quarter_hour(moment: object) -> Document:
    """A key whose instants share their local hour in every zone."""
    start = {"$subtract": [moment, {"$mod": [{"$toLong": moment}, 15 * 60_000]}]}
    is_regular = {"$eq": [{"$type": moment}, "date"]}, {"$gte": [moment, _REGULAR_ZONES]}
    return {"$cond": [{"$and": list(is_regular)}, start, {"$ifNull": [moment, None]}]}


class _ServerGrouping(Aggregation):
    """Builds the `$group` stage of one SELECT, and the edits that make DuckDB combine groups."""

    def __init__(self, state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> None:
        super().__init__(state, scope, builder)
        self._translator = ExpressionTranslator(state.constants, builder.table, builder.collated)
        self._accumulators = Accumulators(self._translator, builder.number)
        self._keys: Document = {}
        self._carried: dict[tuple[str, ...], Field] = {}  # By the names of the table's column.

    def push(self) -> None:
        self._check_shape()
        calls = self._calls()
        for key in self._key_nodes():
            self._add_key(key)
        for call in calls:
            self._add_call(call)
        self._check_uses(calls)
        self._remove_filters()
        group = {"_id": self._keys or None, **self._accumulators.fields}
        if fault := self._translator.fault():
            group[FAULT] = {"$max": fault}
        builder, stages = self._builder, [{"$group": group}]
        builder.require(stages)
        # A bare count moves nothing, and the server has quick ways to it.
        if self._keys or self._accumulators.does_more_than_count:
            self._state.weigh(builder, stages)
        if builder.capabilities.has(WHOLE_PIPELINES) and (having := self._having()):
            stages.append({"$match": any_of([having, Match({FAULT: {"$eq": True}})]).filter})
            builder.divisible = False
        partials = self._accumulators.partials
        fields = [*self._carried.values(), *partials, Field(FAULT, (FAULT,), schema.BOOLEAN)]
        select = [
            f"{self._rebuilt((f.name,), f.type)} AS {quote(f.name)}" for f in builder.row.fields
        ]
        select += [f"{quote(f.name)}::{f.type.sql} AS {quote(f.name)}" for f in partials]
        builder.stages += stages
        builder.output = schema.struct(fields), ", ".join(select)
        builder.notes.append("MongoDB groups, and DuckDB combines its groups")
        self._state.edits += self._edits

    def _add_key(self, node: Node) -> None:
        expr, inputs = self._to_expr(node), self._columns_in(node)
        if isinstance(expr, FunctionCall) and (key := self._computed_key(expr)):
            self._keys[f"k{len(self._keys)}"] = key
            for column in inputs:
                self._carry(column, as_key=False)
            return
        self._same_groups &= isinstance(expr, ColumnRef) or not inputs
        for column in inputs:
            is_binned = self._builder.table.has_local_times and _takes_only_hours(expr, column)
            if is_binned:
                moment = self._translator.value(column).expression
                self._keys[f"k{len(self._keys)}"] = _quarter_hour(moment)
            self._carry(column, as_key=not is_binned)

    def _computed_key(self, expr: FunctionCall) -> Document | None:
        attempt = ExpressionTranslator(
            self._state.constants, self._builder.table, self._builder.collated
        )
        try:
            value = attempt.value_or_truth(expr)
        except Unpushable:
            return None
        if self._builder.collated and value.type.kind is Kind.TEXT:
            raise Unpushable(COLLATION)
        self._translator.value_or_truth(expr)
        return {"$ifNull": [value.expression, None]}

    def _carry(self, column: ColumnRef, as_key: bool) -> None:
        type, name = column.type, f"__key{len(self._carried)}"
        holds = type.decoding.holds
        if type.kind in _CONTAINERS or column.may_reach_others:
            raise Unpushable(f"MongoDB does not group {type.name} as SQL does")
        if self._builder.collated and BsonType.STRING in holds and as_key:
            raise Unpushable(COLLATION)
        # 5 and 5.0 are one group to MongoDB and two texts to SQL.
        safe = holds - {BsonType.DOUBLE, BsonType.DECIMAL} if type.kind is Kind.TEXT else holds
        value = self._translator.stored(column, safe).expression
        path: tuple[str, ...] = (name,)
        if as_key:
            native = type.name in NATIVE and holds <= NATIVE[type.name].decoding.holds
            self._same_groups &= (native and type.kind is not Kind.DOUBLE) or len(holds) == 1
            path = ("_id", f"k{len(self._keys)}")
            self._keys[path[1]] = {"$ifNull": [value, None]}
        elif column.names not in self._carried:
            self._accumulators.fields[name] = {"$first": value}
        self._carried.setdefault(column.names, Field(name, path, type))

    def _add_call(self, node: Node) -> None:
        call = node.this if isinstance(node, exp.Filter) else node
        name, argument = self._text.function_name(call), call.this
        test = node.expression.this if isinstance(node, exp.Filter) else None
        if isinstance(argument, exp.Distinct) and name in ("count", "sum", "avg", "min", "max"):
            for key in [*argument.expressions, *([test] if test else [])]:
                self._add_key(key)
            self._same_groups = False
            return
        span = self._text.span(node)
        if span is None or not has_only(call, "this", "big_int") or isinstance(argument, str):
            raise Unpushable(f"{name} is DuckDB's")
        expr = None if argument is None or is_plain_star(argument) else self._own_expr(argument)
        sql, total = self._accumulators.add(name, expr, self._own_expr(test) if test else None)
        self._edits.append(Edit(span, f"({sql})"))
        if total:
            self._to_expr.known.append((self._text.syntax(node), total))

    def _own_expr(self, node: Node) -> Expr:
        expr = self._to_expr(node)
        if any(column.ref != self._builder.number for column in columns(expr)):
            raise Unpushable("an aggregate depends on another table")
        return expr

    def _check_uses(self, calls: list[Node]) -> None:
        """Columns that no group carries become NULL, so none may be used outside an aggregate."""
        inside = {id(node) for call in calls for node in call.walk()}
        for node in self._nodes():
            if id(node) in inside or not name_of(node) or name_of(node.parent or node):
                continue
            after = node.find_ancestor(exp.Order, exp.Having, exp.Select)
            if self._is_alias(node) and after and after.parent is self._scope.select:
                continue
            column = self._names.column(node, self._scope)
            if column and column.ref == self._builder.number and column.names not in self._carried:
                raise Unpushable(f"{self._text.of(node)} is not among its keys")

    def _remove_filters(self) -> None:
        """The columns that MongoDB has tested are not sent, so it must check their types."""
        for conjunct in self._scope.conjuncts:
            if self._text.span(conjunct.condition) is None:
                raise Unpushable("a filter cannot be taken out of the query's text")
        for conjunct in self._builder.matches:
            for column in columns(self._state.query.conditions[conjunct]):
                if column.ref == self._builder.number and self._builder.matches[conjunct].filter:
                    self._translator.stored(column, column.type.decoding.holds)

    def _having(self) -> Match | None:
        having = self._scope.select.args.get("having")
        # Without keys, SQL makes a group even of no rows.
        if not (having and self._keys and self._same_groups):
            return None
        totals = {total for _, total in self._to_expr.known}
        conditions = replace(self._state.filter_translator(self._builder), collated=False)
        parsed = map(self._text.conjunct, split_conjuncts(having.this))
        exprs = [
            expr
            for expr in map(self._to_expr.of, parsed)
            if totals.issuperset(columns(expr))
            # IS NULL is unsafe, since MongoDB's sum of nothing is 0.
            if not any(isinstance(e, FunctionCall) and e.name == "is_null" for e in walk(expr))
        ]
        match = conditions.match(FunctionCall("and", tuple(exprs)))
        return match if match.filter else None

    def _rebuilt(self, names: tuple[str, ...], type: Type) -> str:
        """A column of the table, from what the groups carry of it."""
        if names in self._carried:
            return f"{quote(self._carried[names].name)}::{type.sql}"
        if not any(carried[: len(names)] == names for carried in self._carried):
            return f"NULL::{type.sql}"
        members = (
            f"{quote(f.name)} := {self._rebuilt((*names, f.name), f.type)}" for f in type.fields
        )
        return f"struct_pack({', '.join(members)})"
