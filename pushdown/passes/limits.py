"""LIMIT and OFFSET, alone and after ORDER BY."""

from sqlglot import exp

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.parsed_sql import Edit, Node
from mongosql.pushdown.analysis.scopes import SelectScope, only
from mongosql.pushdown.passes import top_n_sort
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder

MAX_ROWS = 2**31 - 1


def push_limits(state: PlannerState) -> None:
    for scope in state.query.scopes:
        if not scope.has("limit") or not (builder := _beneath(state, scope)):
            continue
        try:
            _push(state, scope, builder)
        except Unpushable as refusal:
            builder.notes.append(f"DuckDB applies the limit: {refusal}")


def _beneath(state: PlannerState, scope: SelectScope) -> ScanBuilder | None:
    """The collection that gives the SELECT a row for each document, also through subqueries."""
    clauses: tuple[str, ...] = ("limit", "offset", "order")
    while len(scope.sources) == 1 and state.query.names.row_for_row(scope, *clauses):
        inner = scope.sources[0].inner
        if inner is None or not state.exact.issuperset(scope.conjuncts):
            return state.sole_builder(scope)
        scope, clauses = inner, ()
    return None


def _push(state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> None:
    limit, offset = scope.select.args["limit"], scope.select.args.get("offset")
    count = _number(state, scope, limit)
    skipped = _number(state, scope, offset) if offset else 0
    if count == 0:
        return  # MongoDB has no such limit, and DuckDB reads nothing.
    if scope.has("order"):
        top_n_sort.push_top(state, scope, builder, skipped + count)
    elif not (offset and skipped):
        builder.stages.append({"$limit": count})
    elif _may_pass_mismatches(builder):
        builder.stages.append({"$limit": skipped + count})
        builder.skips = False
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
    """Whether the filter passes more than some listed values, where other types may turn up."""
    filter, guessed = builder.filter, builder.other_types
    listed = all(key[0] != "$" and tests.keys() <= {"$eq", "$in"} for key, tests in filter.items())
    return bool(guessed.types) and not (listed and guessed.admitted(filter) == filter)


def _number(state: PlannerState, scope: SelectScope, clause: Node) -> int:
    key = "count" if isinstance(clause, exp.Fetch) else "expression"
    options = clause.args.get("limit_options")
    if not only(clause, key, "direction", "limit_options") or (
        options and not only(options, "rows")
    ):
        raise Unpushable("it is not a plain number of rows")
    node = clause.args.get(key)
    expr = state.query.lowering(scope)(node) if node else None
    number = state.constants.value("BIGINT", expr) if expr else None
    if number is None or not 0 <= number <= MAX_ROWS:
        raise Unpushable("it is not a plain number of rows")
    return int(number)
