"""Pushes LIMIT and OFFSET into a scan, with the sort if there is an ORDER BY."""

from sqlglot import exp

from mongosql.capabilities import WHOLE_PIPELINES
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.scopes import SelectScope, has_only
from mongosql.pushdown.passes.push_top_n import push_top_n
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.sql.edits import Edit
from mongosql.sql.parsed_sql import Node

MAX_ROWS = 2**31 - 1


def push_limits(state: PlannerState) -> None:
    for scope in state.query.scopes:
        builder = scope.has("limit") and state.scan_behind(scope, "limit", "offset", "order")
        if builder:
            with builder.trying("DuckDB applies the limit"):
                _push(state, scope, builder)


def _push(state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> None:
    limit, offset = scope.select.args["limit"], scope.select.args.get("offset")
    count = _number(state, scope, limit)
    skipped = _number(state, scope, offset) if offset else 0
    if count == 0:
        return  # MongoDB has no such limit, and DuckDB reads nothing.
    if not builder.capabilities.has(WHOLE_PIPELINES):
        raise Unpushable("the server reads each collection by itself")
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
    builder.limited, builder.divisible = True, False


def _may_pass_mismatches(builder: ScanBuilder) -> bool:
    """Whether a document with a value of an unexpected type may pass the filter."""
    filter, guessed = builder.filter, builder.other_types
    listed = all(key[0] != "$" and tests.keys() <= {"$eq", "$in"} for key, tests in filter.items())
    return bool(guessed.types) and not (listed and guessed.widen(filter) == filter)


def _number(state: PlannerState, scope: SelectScope, clause: Node) -> int:
    key = "count" if isinstance(clause, exp.Fetch) else "expression"
    options = clause.args.get("limit_options")
    if not has_only(clause, key, "direction", "limit_options") or (
        options and not has_only(options, "rows")
    ):
        raise Unpushable("it is not a plain number of rows")
    node = clause.args.get(key)
    expr = state.query.expr_builder(scope)(node) if node else None
    number = state.constants.value("BIGINT", expr) if expr else None
    if number is None or not 0 <= number <= MAX_ROWS:
        raise Unpushable("it is not a plain number of rows")
    return int(number)
