"""Pushes LIMIT and OFFSET into a scan, with the sort if there is an ORDER BY."""

import contextlib
import math

from sqlglot import exp

from mongosql.capabilities import WHOLE_PIPELINES
from mongosql.pushdown.analysis.expressions import Reach, Unpushable
from mongosql.pushdown.analysis.routes import Route, routes_to
from mongosql.pushdown.analysis.scopes import ROW_BY_ROW, SelectScope, has_only
from mongosql.pushdown.passes.join_order import JoinEstimator
from mongosql.pushdown.passes.push_top_n import is_ordered_by, push_top_n
from mongosql.pushdown.planner_state import MAX_ROWS, PlannerState, ScanBuilder
from mongosql.pushdown.selectivity import DEFAULT_SELECTIVITY
from mongosql.sql.edits import Edit

MAX_SHARE = 0.05  # of the documents that pass a scan's filter, for a limit that may not suffice


def push_limits(state: PlannerState) -> None:
    for scope in state.query.scopes:
        builder = scope.has("limit") and state.scan_behind(scope, "limit", "offset", "order")
        if builder:
            with builder.trying("DuckDB applies the limit"):
                _push(state, scope, builder)
        elif scope.has("limit") and scope.has("order"):
            _push_below_joins(state, scope)
    if state.max_rows and (top := state.query.top):
        _push_max_rows(state, top, state.max_rows + 1)


def _push_max_rows(state: PlannerState, top: SelectScope, enough: int) -> None:
    """Any documents will do, whatever the order, since they are all there are or else too many."""
    builder = state.scan_behind(top, "order")
    if not (builder and builder.is_filter_only and builder.capabilities.has(WHOLE_PIPELINES)):
        return
    if builder.passing > enough:
        builder.stages.append({"$limit": enough})
        builder.limited = True
        builder.divisible = False


def _push_below_joins(state: PlannerState, scope: SelectScope) -> None:
    """The first rows of a join come from the first rows of the table that gives their order.

    If a join or a filter of DuckDB's may drop rows, more are read, and more again if need be.
    """
    names = state.query.names
    is_plain = has_only(scope.select, *ROW_BY_ROW, "order", "limit", "offset")
    has_window = any(isinstance(node, exp.Window) for node in scope.own_nodes())
    if not is_plain or has_window or names.is_aggregation(scope) or names.unnesting_nodes(scope):
        return
    for route in routes_to(scope, names):
        builder = state.builders[route.ref]
        if not (route.is_inner and builder.table.traits.runs_pipelines and builder.is_filter_only):
            continue
        with contextlib.suppress(Unpushable):
            if not is_ordered_by(state, scope, builder):
                continue
            count, skipped = _limits(state, scope, builder)
            keeps_rows = _keeps_rows(state, route)
            if not (count and (keeps_rows or scope is state.query.top)):
                continue
            with builder.trying("DuckDB applies the limit"):
                rows = skipped + count
                push_top_n(
                    state, scope, builder, rows if keeps_rows else _enough(state, builder, rows)
                )
                builder.limited = True
                builder.divisible = bool(builder.bounded)
                if not keeps_rows:
                    state.needed_rows = count
                    builder.notes.append("more rows are read if too few of these are left")


def _keeps_rows(state: PlannerState, route: Route) -> bool:
    """Whether each document that MongoDB sends gives at least one row."""
    for own in route.sources:
        scope = own.scope
        others = (source for source in scope.sources if source is not own)
        if any(scope.reach.get(source) is not Reach.NARROW for source in others):
            return False
        filters = (conjunct for conjunct in scope.conjuncts if conjunct.in_where)
        if scope.keeps_right or state.query.names.unnesting_nodes(scope):
            return False
        if not all(c in state.exact and c in state.builders[route.ref].matches for c in filters):
            return False
    return True


def _enough(state: PlannerState, builder: ScanBuilder, rows: int) -> int:
    """How many documents are likely to give so many rows."""
    estimator = JoinEstimator(state)
    others = (estimator.own_selectivity(other) for other in state.builders if other is not builder)
    share = max(math.prod(others), 1e-9)
    if estimator.has_own_test(builder):
        share *= DEFAULT_SELECTIVITY
    wanted = math.ceil((rows if share == 1 else 2 * rows + 10) / share * 1.2 * state.read_ahead)
    is_too_many = state.mode == "auto" and wanted > builder.passing * min(share, MAX_SHARE)
    if is_too_many or wanted > MAX_ROWS:
        raise Unpushable("too few of the first rows would pass its joins and filters")
    return wanted


def _limits(state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> tuple[int, int]:
    """The numbers of LIMIT and of OFFSET."""
    if not builder.capabilities.has(WHOLE_PIPELINES):
        raise Unpushable("the server reads each collection by itself")
    limit, offset = scope.select.args["limit"], scope.select.args.get("offset")
    count = state.row_count(scope, limit)
    if state.max_rows and scope is state.query.top:
        count = min(count, state.max_rows + 1)
    return count, state.row_count(scope, offset) if offset else 0


def _push(state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> None:
    count, skipped = _limits(state, scope, builder)
    offset = scope.select.args.get("offset")
    if count == 0:
        return  # MongoDB has no such limit, and DuckDB reads nothing.
    if scope.has("order"):
        push_top_n(state, scope, builder, skipped + count)
    elif not (offset and skipped):
        builder.stages.append({"$limit": count})
    elif _may_pass_mismatches(builder):
        builder.stages.append({"$limit": skipped + count})
        builder.applies_offset = False
        builder.notes.append(
            "DuckDB applies the offset, since a mismatch must not be skipped unseen"
        )
    elif span := state.query.text.span(offset.expression):
        state.edits.append(Edit(span, "0"))
        builder.stages += [{"$skip": skipped}, {"$limit": count}]
    else:
        raise Unpushable("its offset cannot be taken out of the query's text")
    builder.limited = True
    builder.divisible = bool(builder.bounded)


def _may_pass_mismatches(builder: ScanBuilder) -> bool:
    """Whether a document with a value of an unexpected type may pass the filter."""
    filter, guessed = builder.filter, builder.other_types
    listed = all(key[0] != "$" and tests.keys() <= {"$eq", "$in"} for key, tests in filter.items())
    return bool(guessed.types) and not (listed and guessed.widen(filter) == filter)
