"""Rewrites a sync's query so that it reads a part of its root collection."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from mongosql.pushdown.analysis.scopes import FromItem
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.parsed_sql import name_span
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.sql.tokens import Token, Words, tokenize

# PART is the table name for a collection, or for some of its documents. Its column ID holds `_id`.
PART, ID = "__part", "__source_id"

_AFTER_COLUMNS = ("FROM", "WHERE", "GROUP BY", "HAVING", "ORDER BY")


def on_part(statement: Statement, root: FromItem) -> str:
    return edited(statement.sql, [_renaming(root)])


def with_ids(statement: Statement, way: Sequence[FromItem], keeps_all_groups: bool = False) -> str:
    """The query on PART, in which each SELECT on the way to the root also selects ID.

    A GROUP BY groups by ID too. With `keeps_all_groups`, its HAVING is left out.
    """
    sql = statement.sql
    edits = [_renaming(way[-1])]
    offset = 0
    for item in reversed(way):
        if isinstance(item.node, exp.Table):
            offset = name_span(item.node.parts).start
        tokens = _select_around(sql, offset)
        edits += _selecting_id(sql, tokens)
        if keeps_all_groups and not (words := _at(sql, tokens, "HAVING", "ORDER BY")).done:
            edits.append(Edit(Span(words.offset, tokens[-1].end), ""))
        offset = tokens[0].start - 1
    return edited(sql, edits)


def _renaming(root: FromItem) -> Edit:
    node = root.node
    assert isinstance(node, exp.Table)
    return Edit(name_span(node.parts), PART + ("" if node.alias else f" AS {quote(node.name)}"))


def _select_around(sql: str, offset: int) -> list[Token]:
    """The tokens of the innermost query that has an offset within it."""
    tokens = tokenize(sql)
    opened = []
    for at, token in enumerate(tokens):
        if token.text == "(":
            opened.append(at + 1)
        elif token.text == ")":
            inner = tokens[opened.pop() : at]
            is_query = Words(sql, inner).sees("SELECT", "FROM", "WITH")
            if is_query and inner[0].start <= offset < token.start:
                return inner
    return tokens


def _selecting_id(sql: str, tokens: list[Token]) -> Iterator[Edit]:
    words = _at(sql, tokens, "SELECT")
    if words.take("SELECT"):  # Without SELECT, all columns are selected.
        start = words.offset
        columns = words.text_until("columns", *_AFTER_COLUMNS)
        end = start + len(columns)
        yield Edit(Span(end, end), f"{'' if columns.endswith(',') else ','} {ID} ")
    words = _at(sql, tokens, "GROUP BY")
    if words.take("GROUP BY") and not words.sees("ALL", "*"):
        yield Edit(Span(words.offset, words.offset), f"{ID}, ")


def _at(sql: str, tokens: list[Token], *clauses: str) -> Words:
    """A query's words from the first of these clauses on, or none if it has no such clause."""
    words = Words(sql, tokens)
    if not words.sees(*clauses):
        words.text_until(clauses[0], *clauses)
    return words
