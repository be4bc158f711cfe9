"""Lists the values of each PIVOT that leaves them to the data, so that its columns are known."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from mongosql.sql import pivots, query_tree, syntax
from mongosql.sql.query_tree import filled
from mongosql.sql.statements import Statement
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import literal

Ctes = tuple[list[Syntax], ...]  # Those of each enclosing query, the innermost first.


def with_pivot_values(statement: Statement, run: Callable[[Statement], pa.Table]) -> Statement:
    """A column without any value stays as it is, since SQL has no empty list."""
    tree = query_tree.read(statement.sql)
    for pivot, around in reversed(list(_unlisted_pivots(tree))):
        for column in pivot["pivots"]:
            if not (key := pivots.unlisted_key(column)):
                continue
            query = _values_of(pivot, column, key)
            for ctes in around:
                query = syntax.select_all(syntax.subquery(query)) | {"cte_map": {"map": ctes}}
            if values := run(query_tree.write(query)).column(0).drop_null().to_pylist():
                texts = (query_tree.read_expression(literal(v)) for v in dict.fromkeys(values))
                column["entries"] = [{"values": [], "star_expr": t, "alias": ""} for t in texts]
                column["pivot_expressions"] = [filled("$1::VARCHAR", key)]
    return query_tree.write(tree)


def _values_of(pivot: Syntax, column: Syntax, key: Syntax) -> Syntax:
    """The query for the names of the new columns, in the order that DuckDB gives them."""
    if given := pivots.value_query(column):
        return syntax.select([filled("#1::VARCHAR")], syntax.subquery(given))
    keys = syntax.subquery(syntax.select([filled("$1::VARCHAR", key)], pivot["source"]))
    return query_tree.read("SELECT DISTINCT #1 FROM t ORDER BY 1") | {"from_table": keys}


def _unlisted_pivots(root: Syntax) -> Iterator[tuple[Syntax, Ctes]]:
    """Each comes before those that it may read."""
    pending: list[tuple[Syntax, Ctes]] = [(root, ())]
    while pending:
        node, around = pending.pop()
        if pivots.is_unlisted(node):
            yield node, around
        ctes = node.get("cte_map", {}).get("map", [])
        pending += [(cte, (ctes[:at], *around)) for at, cte in enumerate(ctes)]
        inside = (ctes, *around) if ctes else around
        parts = syntax.children(node)
        pending += [(part, inside) for part in parts if part is not node.get("cte_map")]
