"""Checks whether a query can run on each range of a collection separately."""

from sqlglot import exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import Reach, Unpushable
from mongosql.pushdown.analysis.scopes import (
    ROW_BY_ROW,
    FromItem,
    SelectScope,
    find_cte,
    has_only,
    table_name,
)
from mongosql.pushdown.statistics import StatisticsProvider
from mongosql.sql.names import Name
from mongosql.sql.text import fold

_CLAUSES = {
    "distinct": "DISTINCT",
    "order": "ORDER BY",
    "limit": "LIMIT",
    "offset": "OFFSET",
    "qualify": "QUALIFY",
    "sample": "a sample",
}


def table_to_split(query: AnalyzedQuery, stats: StatisticsProvider) -> Name:
    """Returns the largest table that can be split, or raises Unpushable with the reason."""
    top = query.scopes.inside(query.root)
    if top is None:
        raise Unpushable("it is not a single SELECT")
    check_row_by_row(query, top)
    sizes: dict[Name, int] = {}
    reasons = []
    for source in (s for scope in query.scopes for s in scope.sources if not s.inner):
        try:
            check_divisible(query, source, top)
            sizes |= _collection(query, source, stats)
        except Unpushable as reason:
            reasons.append(reason)
    if not sizes:
        raise reasons[0] if reasons else Unpushable("it reads no collection")
    return max(sizes, key=sizes.__getitem__)


def check_divisible(query: AnalyzedQuery, source: FromItem, top: SelectScope) -> None:
    """Raises Unpushable unless each row of the item gets to the SELECT `top` by itself."""
    scope = source.scope
    if scope is not top:
        if len(scope.readers) != 1:
            raise Unpushable("a subquery needs all rows at once")
        check_divisible(query, scope.readers[0], top)
        check_row_by_row(query, scope)
    if scope.reach.get(source) is not Reach.FULL:
        raise Unpushable(f'its join needs all of "{source.alias}" at once')


def check_row_by_row(query: AnalyzedQuery, scope: SelectScope, *allowed: str) -> None:
    if "group" not in allowed and query.names.is_aggregation(scope):
        raise Unpushable("an aggregate needs all rows at once")
    if any(isinstance(node, exp.Window) for node in scope.own_nodes()):
        raise Unpushable("a window function needs all rows at once")
    if not has_only(scope.select, *ROW_BY_ROW, *allowed):
        found = (text for key, text in _CLAUSES.items() if scope.has(key) and key not in allowed)
        clause = next(found, "a clause")
        raise Unpushable(f"{clause} needs all rows at once")


def _collection(
    query: AnalyzedQuery, source: FromItem, stats: StatisticsProvider
) -> dict[Name, int]:
    name = table_name(source.node) if isinstance(source.node, exp.Table) else None
    if source.ref is None or name is None:
        raise Unpushable(f'"{source.alias}" is not simply a collection')
    table = query.scopes.refs[source.ref][1]
    if not table.stored:
        raise Unpushable(
            f"{table.source} is a view, a pipeline or a time series, without _id ranges"
        )
    if table.source.server:
        raise Unpushable(f"{table.source} is on another server")
    mentions = [node for node in query.root.find_all(exp.Table) if not find_cte(node)]
    # SQL ignores case, so the tables of two such names must be the same.
    if sum(_folded(table_name(node) or ()) == _folded(name) for node in mentions) > 1:
        raise Unpushable(f"it reads {table.source} more than once")
    return {name: stats.statistics(table).documents}


def _folded(name: Name) -> Name:
    return tuple(map(fold, name))
