"""Has MongoDB find the first rows of each group, for DISTINCT ON and for a bound on `row_number`.

MongoDB sends candidates, and the user's SQL picks among them as written. Its groups are finer than
SQL's: they also keep apart the sort keys of different BSON types, which it orders otherwise.
"""

from typing import Any, NamedTuple

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import name_of
from mongosql.pushdown.analysis.expr_builder import ExprBuilder
from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, Expr, Reach, Unpushable
from mongosql.pushdown.analysis.inputs import Inputs, Term
from mongosql.pushdown.analysis.routes import Route, routes_to
from mongosql.pushdown.analysis.scopes import ROW_BY_ROW, SelectScope, has_only
from mongosql.pushdown.cost.model import SMALL
from mongosql.pushdown.mql.expression_translator import ExpressionTranslator
from mongosql.pushdown.mql.group_keys import GroupKeys
from mongosql.pushdown.mql.match import NAN
from mongosql.pushdown.mql.ordering import ordered_types
from mongosql.pushdown.passes.push_top_n import selected
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.projection import projection
from mongosql.pushdown.statistics import Document
from mongosql.schema import Kind
from mongosql.sql.parsed_sql import Node, split_conjuncts
from mongosql.sql.text import fold

MAX_ROWS = 100  # of each group

_AFTERWARDS = ("qualify", "order", "limit", "offset", "distinct")
# How many rows pass a comparison with the row's number, beyond the constant.
_BOUNDS: dict[type, int] = {exp.EQ: 0, exp.LTE: 0, exp.LT: -1}


class _FirstRows(NamedTuple):
    """Only so many rows of each group have an effect on a SELECT."""

    keys: list[Node]
    order: list[tuple[Node, bool]]  # Each key, and whether it descends.
    rows: int


def push_first_rows(state: PlannerState) -> None:
    names = state.query.names
    for scope in state.query.scopes:
        windows = [node for node in scope.own_nodes() if isinstance(node, exp.Window)]
        if not (windows or scope.has("distinct")) or names.is_aggregation(scope):
            continue
        route = _sole_route(state, scope)
        builder = route and state.builders[route.ref]
        if not (route and builder) or (state.mode == "auto" and builder.passing <= SMALL):
            continue
        with builder.trying("DuckDB finds the first rows of each group"):
            found = _by_number(state, scope, windows) if windows else _by_distinct_on(scope)
            if found:
                _push(state, scope, route, found)


def _sole_route(state: PlannerState, scope: SelectScope) -> Route | None:
    """The table whose documents are the SELECT's rows, one to one."""
    names = state.query.names
    if not has_only(scope.select, *ROW_BY_ROW, *_AFTERWARDS) or not state.compute:
        return None
    for route in routes_to(scope, names):
        builder = state.builders[route.ref]
        is_sole = all(len(s.sources) == 1 and not names.unnesting_nodes(s) for s in route.scopes)
        if is_sole and state.exact.issuperset(route.conjuncts) and builder.is_filter_only:
            return route if builder.table.traits.runs_pipelines else None
    return None


def _by_distinct_on(scope: SelectScope) -> _FirstRows | None:
    on = scope.select.args["distinct"].args.get("on")
    order = scope.select.args.get("order")
    if not (on and order) or scope.has("qualify"):
        return None
    keys = [selected(scope, key) for key in on.expressions or [on]]
    ordered = [
        (selected(scope, item.this), bool(item.args.get("desc"))) for item in order.expressions
    ]
    return _FirstRows(keys, ordered, 1)


def _by_number(
    state: PlannerState, scope: SelectScope, windows: list[exp.Window]
) -> _FirstRows | None:
    [window, *others] = windows
    is_plain = has_only(window, "this", "partition_by", "order", "over") and not others
    if not (is_plain and state.query.text.function_name(window.this) == "row_number"):
        return None
    if not (order := window.args.get("order")) or not (rows := _bound(state, scope, window)):
        return None
    ordered = [(item.this, bool(item.args.get("desc"))) for item in order.expressions]
    return _FirstRows(window.args.get("partition_by") or [], ordered, rows)


def _bound(state: PlannerState, scope: SelectScope, window: Node) -> int:
    """The greatest number that QUALIFY or the query around lets through, or else 0."""
    names = state.query.names
    qualify = scope.select.args.get("qualify")
    alias = fold(window.parent.alias) if isinstance(window.parent, exp.Alias) else None

    def in_qualify(subject: Node) -> bool:
        name = name_of(subject) or ()
        is_alias = tuple(map(fold, name)) == (alias,) and not names.resolve(name, scope)
        return subject is window or is_alias

    def outside(subject: Node, outer: SelectScope) -> bool:
        found = (name := name_of(subject)) and names.resolve(name, outer)
        definition = name and found and names.definition(found[0], name)
        return bool(definition and definition.value is window and not definition.sources[1:])

    own = split_conjuncts(qualify and qualify.this)
    tests = [(test, scope) for test in own if type(test) in _BOUNDS and in_qualify(test.this)]
    if len(scope.readers) == 1 and not scope.has("limit", "offset", "distinct"):
        outer = scope.readers[0].scope
        others = (
            c.condition for c in outer.conjuncts if c.in_where and type(c.condition) in _BOUNDS
        )
        if outer.reach.get(scope.readers[0]) is Reach.FULL:
            tests += [(test, outer) for test in others if outside(test.this, outer)]
    for test, home in tests:
        limit = ExprBuilder(names, home, None)(test.expression)
        if isinstance(limit, Constant) and (number := state.constants.value("BIGINT", limit)):
            state.has_filter_values |= home is not scope and not limit.literal
            return number + _BOUNDS[type(test)] if 0 < number <= MAX_ROWS else 0
    return 0


def _push(state: PlannerState, scope: SelectScope, route: Route, first: _FirstRows) -> None:
    builder = state.builders[route.ref]
    inputs = Inputs(state.query, route)
    if any(map(state.query.names.is_volatile, scope.select.walk())):
        raise Unpushable("it has a function that needs every row")

    def new_translator() -> ExpressionTranslator:
        return ExpressionTranslator(state.constants, builder.table, builder.collated)

    keys = GroupKeys(inputs, route.ref, state.constants, new_translator)
    for key in first.keys:
        keys.cover(Term(key, scope))
    classes: list[Any] = []
    order: Document = {}
    for node, is_descending in first.order:
        if node not in first.keys:
            field = _sort_field(builder, inputs.expr(Term(node, scope)), new_translator())
            order.setdefault(field.key, -1 if is_descending else 1)
            classes.append({"$type": f"${field.key}"})
            if field.type.kind is Kind.DOUBLE:
                classes.append({"$eq": [f"${field.key}", NAN]})
    if not order:
        raise Unpushable("it has no order within a group")
    group: Any = keys.keys | {f"c{at}": each for at, each in enumerate(classes)}
    if fault := keys.translator.fault():  # Each document that is at fault is a group.
        group = {"$cond": [fault, "$$ROOT", group]}
    kept = projection(builder.table, builder.row, state.stats, state.mode)
    sent = (
        {key: f"${key}" for key, is_sent in kept[0]["$project"].items() if is_sent} if kept else {}
    )
    if any(type.kind is Kind.STORED for type in builder.row.walk()):
        sent = {}  # A write must know a missing field from a null one.
    top = {"n": first.rows, "sortBy": order, "output": sent or "$$ROOT"}
    stages: list[Document] = [
        {"$group": {"_id": group, "rows": {"$topN": top}}},
        {"$unwind": "$rows"},
        {"$replaceRoot": {"newRoot": "$rows"}},
    ]
    builder.require(stages)
    state.weigh(builder, stages)
    builder.stages += stages
    builder.staged = True
    builder.notes.append("MongoDB finds the first rows of each group")


def _sort_field(builder: ScanBuilder, key: Expr, translator: ExpressionTranslator) -> ColumnRef:
    if not isinstance(key, ColumnRef) or key.element:
        raise Unpushable("it is not ordered by stored fields")
    tags = ordered_types(key, builder.collated)
    type = key.type
    translator.stored(key, tags)
    if translator.is_narrower:
        raise Unpushable(f"MongoDB does not order {type.name} as SQL does")
    return key
