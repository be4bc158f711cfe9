"""Carries a PIVOT whose columns come from the data through DuckDB's syntax tree.

DuckDB gives a tree only for a PIVOT that lists its values. So `ON x` is read as
`ON __unlisted(x) IN (0)`, with `__unlisted((query))` for 0 if a query gives the values. Such a
PIVOT is written back piece by piece.
"""

import functools
from collections.abc import Callable

from mongosql.sql import syntax
from mongosql.sql.edits import Edit, Span, edited, insertion
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import quote
from mongosql.sql.tokens import Words, tokenize

UNLISTED = "__unlisted"

_ENDS = (")", "UNION", "EXCEPT", "INTERSECT", "ORDER BY", "LIMIT", "OFFSET", "GROUP BY")
_SUBQUERIES = ("SELECT", "FROM", "WITH", "VALUES", "( SELECT")


def with_values_listed(sql: str) -> str:
    words = Words(sql, tokenize(sql))
    edits: list[Edit] = []
    while not words.done:
        if not words.take("PIVOT", "PIVOT_WIDER"):
            words.take(".")  # A member may have any name.
            words.skip()
        elif columns := _after_on(words.copy()):
            for column_edits in columns.listed(functools.partial(_listing, columns)):
                edits += column_edits
    return edited(sql, edits)


def _after_on(words: Words) -> Words | None:
    """The place of a PIVOT's columns. They follow its last ON, since a join may have one too."""
    inside = words.copy()
    if inside.take("(") and inside.text_until("a table", "FOR", ")") and inside.sees("FOR"):
        return None  # The standard's form always lists its values.
    columns = None
    while not (words.done or words.sees(*_ENDS)):
        words.text_until("a table", "ON", *_ENDS)
        if words.take("ON"):
            columns = words.copy()
    return columns


def _listing(words: Words) -> list[Edit]:
    """Reads one column of a PIVOT, and returns the edits that give it a list of values."""
    start = words.offset
    words.text_until("a column", "IN", ",", "USING", *_ENDS)
    span = Span(start, words.consumed)
    if not words.take("IN"):
        return _around(span, f"{UNLISTED}(", ") IN (0)")
    is_query = words.sees(*(f"( {start}" for start in _SUBQUERIES))
    start = words.offset
    words.text_until("values", ",", "USING", *_ENDS)
    if not is_query:
        return []
    values = Span(start, words.consumed)
    return _around(span, f"{UNLISTED}(", ")") + _around(values, f"({UNLISTED}(", "))")


def _around(span: Span, before: str, after: str) -> list[Edit]:
    return [insertion(span.start, before), insertion(span.end, after)]


def is_unlisted(node: Syntax) -> bool:
    return any(map(unlisted_key, node.get("pivots", ())))


def unlisted_key(column: Syntax) -> Syntax | None:
    match column["pivot_expressions"]:
        case [{"arguments": [{"expression": dict(inner)}]} as call]:
            return inner if syntax.name_of(call) == (UNLISTED,) else None
    return None


def statement(pivot: Syntax, sql_of: Callable[[Syntax], str]) -> str:
    """The SQL of such a PIVOT. `sql_of` writes a query."""

    def listed(*expressions: Syntax) -> str:
        return sql_of(syntax.select(list(expressions))).removeprefix("SELECT ")

    def column_sql(column: Syntax) -> str:
        inner = unlisted_key(column)
        if inner is None:
            alone = {"type": "PIVOT", "source": syntax.table(("t",)), "pivots": [column]}
            alone["aggregates"] = [syntax.column(("a",))]
            return sql_of(syntax.select_all(alone)).partition(" FOR ")[2].removesuffix(")")
        query = value_query(column)
        return f"({listed(inner)}) IN ({sql_of(query)})" if query else listed(inner)

    source = sql_of(syntax.select_all(pivot["source"])).removeprefix("SELECT * FROM ")
    columns = ", ".join(map(column_sql, pivot["pivots"]))
    sql = f"PIVOT {source} ON {columns} USING {listed(*pivot['aggregates'])}"
    groups = ", ".join(map(quote, pivot["groups"]))
    return f"{sql} GROUP BY {groups}" if groups else sql


def value_queries(root: Syntax) -> list[Syntax]:
    """The queries that give the values of a PIVOT's column."""
    columns = (column for node in syntax.nodes(root) for column in node.get("pivots", ()))
    return [query for column in columns if (query := value_query(column))]


def value_query(column: Syntax) -> Syntax | None:
    match column["entries"]:
        case [{"star_expr": {"arguments": [{"expression": {"subquery": {"node": dict(query)}}}]}}]:
            return query
    return None
