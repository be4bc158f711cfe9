"""Checks that a query can run batch by batch on a change stream that has no end."""

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.row_by_row import check_divisible, check_row_by_row
from mongosql.schema import Table


def endless_table(query: AnalyzedQuery | None) -> Table:
    """Returns the change stream. Raises Unpushable unless the query can run batch by batch."""
    top = query and query.top
    if not (query and top):
        raise Unpushable("it is not a single SELECT")
    mentions = [(source, table) for source, table in query.scopes.refs if table.traits.is_endless]
    if len(mentions) != 1 or any(query.tables[name].traits.is_endless for name in query.unplanned):
        raise Unpushable("it must read one change stream once, by its plain name")
    [(source, table)] = mentions
    check_row_by_row(query, top, "limit")
    check_divisible(query, source, top)
    return table
