"""Moves `FROM t, unnest(t.items) AS u(i)` into the select list of the view on `t`.

DuckDB takes an UNNEST in FROM for a correlated subquery. With a filter or a join beside it, it
then joins the arrays to themselves, which takes longer than the scan.
"""

from sqlglot import TokenType, exp

from mongosql.pushdown.analysis.column_names import picks_columns
from mongosql.pushdown.analysis.expressions import ColumnRef, Reach
from mongosql.pushdown.analysis.scopes import FromItem
from mongosql.pushdown.analysis.used_columns import EVERYTHING
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.schema import column_path
from mongosql.sql.edits import Edit, Span
from mongosql.sql.parsed_sql import ParsedSQL
from mongosql.sql.text import fold, quote


def unnest_in_scans(state: PlannerState) -> None:
    for scan in state.scans:
        [builder, *others] = scan.builders
        if others or builder.output or not builder.table.traits.runs_pipelines:
            continue
        if EVERYTHING in state.query.used_parts[builder.number]:
            continue
        for source in builder.source.scope.sources:
            if not builder.unnest:  # Two in one select list would be paired by position.
                _move(state, builder, source)


def _move(state: PlannerState, builder: ScanBuilder, source: FromItem) -> None:
    scope = source.scope
    node = source.node
    is_plain = isinstance(node, exp.Unnest) and source.unnested and not node.args.get("offset")
    is_inner = all(scope.reach.get(each) is Reach.FULL for each in (source, builder.source))
    if not (is_plain and is_inner and len(source.column_names) == 1) or scope.keeps_right:
        return
    item = state.query.names.unnested(source)
    [name] = source.column_names
    if not (isinstance(item, ColumnRef) and item.ref == builder.number and not item.elements[1:]):
        return
    found = column_path(builder.row, item.names)
    span = _span(state.query.text, source)
    if not (found and span) or builder.row.field(name) or _is_named_otherwise(source, name):
        return
    array = ".".join(map(quote, item.names))
    builder.unnest = f"unnest({array}::{found[1].sql}) AS {quote(name)}"
    state.edits.append(Edit(span, f"(SELECT 1 AS __one) AS {quote(source.alias)}"))


def _is_named_otherwise(source: FromItem, column: str) -> bool:
    """Whether the query may reach the element by anything but its column's bare name."""
    if fold(column) in source.scope.using:
        return True
    for node in source.scope.select.walk():
        is_declared = isinstance(node.parent, exp.TableAlias)
        if isinstance(node, exp.Identifier) and fold(node.name) == source.alias and not is_declared:
            return True
        if picks_columns(node) and node.find_ancestor(exp.Select) is source.scope.select:
            return True
    return False


def _span(text: ParsedSQL, source: FromItem) -> Span | None:
    """From UNNEST to the bracket after the column's name."""
    array = source.unnested and text.span(source.unnested)
    first = text.token(array.start, -2) if array else None
    last = text.token(source.node.args["alias"].columns[0].meta.get("start", -1), 1)
    if not (first and last and first.token_type is TokenType.UNNEST):
        return None
    return Span(first.start, last.end + 1) if last.token_type is TokenType.R_PAREN else None
