"""LIMIT and OFFSET, alone and after ORDER BY."""

from sqlglot import exp

from mongosql.pushdown import ordering
from mongosql.pushdown.planning import Draft, Planning
from mongosql.pushdown.scopes import Scope, only
from mongosql.pushdown.terms import Unpushable
from mongosql.pushdown.text import Edit, Node

MAX_ROWS = 2**31 - 1


def push_limits(planning: Planning) -> None:
    for scope in planning.query.scopes:
        if not scope.has("limit") or not (draft := _beneath(planning, scope)):
            continue
        try:
            _push(planning, scope, draft)
        except Unpushable as refusal:
            draft.notes.append(f"DuckDB applies the limit: {refusal}")


def _beneath(planning: Planning, scope: Scope) -> Draft | None:
    """The collection that gives the SELECT a row for each document, also through subqueries."""
    clauses: tuple[str, ...] = ("limit", "offset", "order")
    while len(scope.sources) == 1 and planning.query.names.row_for_row(scope, *clauses):
        inner = scope.sources[0].inner
        if inner is None or not planning.exact.issuperset(scope.sites):
            return planning.sole_draft(scope)
        scope, clauses = inner, ()
    return None


def _push(planning: Planning, scope: Scope, draft: Draft) -> None:
    limit, offset = scope.select.args["limit"], scope.select.args.get("offset")
    count = _number(planning, scope, limit)
    skipped = _number(planning, scope, offset) if offset else 0
    if count == 0:
        return  # MongoDB has no such limit, and DuckDB reads nothing.
    if scope.has("order"):
        ordering.push_top(planning, scope, draft, skipped + count)
    elif not (offset and skipped):
        draft.stages.append({"$limit": count})
    elif _may_pass_misfits(draft):
        draft.stages.append({"$limit": skipped + count})
        draft.skips = False
        draft.notes.append("DuckDB applies the offset, since a misfit must not be skipped unseen")
    elif span := planning.query.text.span(offset.expression):
        planning.edits.append(Edit(span, "0"))
        draft.stages += [{"$skip": skipped}, {"$limit": count}]
    else:
        raise Unpushable("its offset cannot be taken out of the query's text")
    draft.limited, draft.divisible = True, False


def _may_pass_misfits(draft: Draft) -> bool:
    """Whether the filter passes more than some listed values, where other types may turn up."""
    filter, guessed = draft.filter, draft.other_types
    listed = all(key[0] != "$" and tests.keys() <= {"$eq", "$in"} for key, tests in filter.items())
    return bool(guessed.types) and not (listed and guessed.admitted(filter) == filter)


def _number(planning: Planning, scope: Scope, clause: Node) -> int:
    key = "count" if isinstance(clause, exp.Fetch) else "expression"
    options = clause.args.get("limit_options")
    if not only(clause, key, "direction", "limit_options") or (
        options and not only(options, "rows")
    ):
        raise Unpushable("it is not a plain number of rows")
    node = clause.args.get(key)
    term = planning.query.lowering(scope)(node) if node else None
    number = planning.constants.value("BIGINT", term) if term else None
    if number is None or not 0 <= number <= MAX_ROWS:
        raise Unpushable("it is not a plain number of rows")
    return int(number)
