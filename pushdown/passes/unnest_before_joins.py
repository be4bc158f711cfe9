"""Writes `t, unnest(t.ids) JOIN u` as `t CROSS JOIN unnest(t.ids) JOIN u`.

A comma binds weaker than JOIN, so DuckDB takes the whole join for a correlated subquery of `t`,
which is several times slower. The rows are the same unless a join keeps its right side's rows.
"""

import itertools

from sqlglot import Token, TokenType, exp

from mongosql.pushdown.analysis.column_names import Unresolved
from mongosql.pushdown.analysis.scopes import FromItem, has_only
from mongosql.pushdown.planner_state import PlannerState
from mongosql.sql.edits import Edit, Span
from mongosql.sql.parsed_sql import Node, ParsedSQL
from mongosql.sql.text import fold

_BEFORE_THE_ARRAY = (TokenType.L_PAREN, TokenType.UNNEST, TokenType.LATERAL)


def unnest_before_joins(state: PlannerState) -> None:
    for source in (source for scope in state.query.scopes for source in scope.sources):
        join = source.node.parent
        if source.unnested is None or not (isinstance(join, exp.Join) and _is_comma(join)):
            continue
        assert join.parent
        later = join.parent.args["joins"][(join.index or 0) + 1 :]
        joins = list(itertools.takewhile(lambda other: not _is_comma(other), later))
        is_safe = joins and all(_is_plain(other) for other in joins)
        comma = _comma_before(state.query.text, source.unnested) if is_safe else None
        if comma and _keeps_names(state, source, joins):
            state.edits.append(Edit(Span(comma.start, comma.end + 1), " CROSS JOIN "))


def _is_comma(join: exp.Join) -> bool:
    return has_only(join, "this")


def _is_plain(join: exp.Join) -> bool:
    is_left_to_right = join.side in ("", "LEFT") and has_only(join, "this", "on", "side", "kind")
    return is_left_to_right and not any(node.args.get("pivots") for node in join.walk())


def _comma_before(text: ParsedSQL, array: Node) -> Token | None:
    span = text.span(array)
    token = text.token(span.start, -1) if span else None
    while token and token.token_type in _BEFORE_THE_ARRAY:
        token = text.token(token.start, -1)
    return token if token and token.token_type is TokenType.COMMA else None


def _keeps_names(state: PlannerState, unnest: FromItem, joins: list[exp.Join]) -> bool:
    """Whether no name in the joins becomes ambiguous once they see the items before the comma."""
    sources = unnest.scope.sources
    earlier, aliases = sources[: sources.index(unnest)], {source.alias for source in sources}
    return not any(join.find(exp.Columns, exp.PositionalColumn) for join in joins) and all(
        state.query.names.output(source, column.parts[0].name) is Unresolved.ABSENT
        for join in joins
        for column in join.find_all(exp.Column)
        if not (column.table and fold(column.parts[0].name) in aliases)
        for source in earlier
    )
