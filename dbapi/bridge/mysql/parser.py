"""Parses a client's MySQL statement with sqlglot."""

import itertools
import re
from collections.abc import Iterator

import sqlglot
from sqlglot import exp
from sqlglot.dialects.mysql import MySQL
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokens import Token, TokenType  # type: ignore[attr-defined]

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.pushdown.analysis.parsed_sql import Node

MAX_NAME = 255  # characters of a result's column

_OPENING = r"(?is)^(?:\s|/\*[^!].*?\*/|(?:--\s|#)[^\n]*\n)*+"
# Rewrites of syntax that sqlglot does not know into equivalents that it does.
_REWRITES = [
    (re.compile(_OPENING + pattern), replacement)
    for pattern, replacement in [
        (r"/\*!\d*(.*?)\*/[\s;]*$", r"\1"),
        (r"REPLACE\b", "INSERT OR REPLACE"),
        (r"SHOW\s+(?:KEYS|INDEXES)\b", "SHOW INDEX"),
        (r"(SHOW\s+(?:FULL\s+)?)FIELDS\b", r"\1COLUMNS"),
    ]
]
_AFTER_SELECT_LIST = {
    *(TokenType.FROM, TokenType.WHERE, TokenType.LIMIT, TokenType.ORDER_BY, TokenType.SEMICOLON),
    *(TokenType.UNION, TokenType.EXCEPT, TokenType.INTERSECT, TokenType.GROUP_BY),
}


def decoded(data: bytes) -> str:
    """Decode a client's text. Invalid UTF-8 is kept, since it may be part of a binary string."""
    return data.decode(errors="surrogateescape")


class ParsedStatement:
    """One MySQL statement as a syntax tree, with its `?` parameters named p0, p1 and so on."""

    def __init__(self, data: bytes) -> None:
        sql = decoded(data)
        for pattern, replacement in _REWRITES:
            sql = pattern.sub(replacement, sql, 1)
        try:
            tokens = MySQL().tokenize(sql)
            marks = [token for token in tokens if token.token_type is TokenType.PLACEHOLDER]
            ends = itertools.pairwise([-1, *(mark.start for mark in marks), len(sql)])
            pieces = [sql[before + 1 : end] for before, end in ends]
            named = pieces[0] + "".join(f" :p{n} {piece}" for n, piece in enumerate(pieces[1:]))
            trees = [
                t for t in sqlglot.parse(named, "mysql") if t and not isinstance(t, exp.Semicolon)
            ]
        except SqlglotError as error:
            found = error.errors[0] if isinstance(error, ParseError) and error.errors else None
            location = f" near '{found['highlight']}' on line {found['line']}" if found else ""
            raise MysqlError(
                ErrorCode.SYNTAX, f"There is an error in the SQL syntax{location}."
            ) from None
        if len(trees) != 1:
            raise MysqlError(ErrorCode.SYNTAX, "The bridge takes one statement at a time.")
        [self.tree], self.parameters = trees, len(marks)
        _name_columns(self.tree, list(_select_list(sql, tokens)))


def _select_list(sql: str, tokens: list[Token]) -> Iterator[str]:
    """The source text of each item in the first select list that is outside all parentheses."""
    depth = 0
    item: list[Token] | None = None
    for token in tokens:
        kind = token.token_type
        depth += (kind is TokenType.L_PAREN) - (kind is TokenType.R_PAREN)
        if item is None:
            item = [] if kind is TokenType.SELECT and not depth else None
        elif depth or not (kind is TokenType.COMMA or kind in _AFTER_SELECT_LIST):
            if item or kind is not TokenType.DISTINCT:
                item.append(token)
        elif kind is TokenType.COMMA and item:
            yield sql[item[0].start : item[-1].end + 1]
            item = []
        else:
            break
    if item:
        yield sql[item[0].start : item[-1].end + 1]


def _name_columns(tree: Node, texts: list[str]) -> None:
    """Alias each result column by its source text, as MySQL does.

    DuckDB would use the translation.
    """
    while isinstance(tree, exp.SetOperation | exp.Subquery):
        tree = tree.this
    if not isinstance(tree, exp.Select):
        return
    if len(texts) != len(tree.expressions):
        texts = [item.sql("mysql") for item in tree.expressions]
    items = []
    for item, text in zip(tree.expressions, texts, strict=True):
        name = item.name if item.is_string else text
        name = name[:MAX_NAME].encode(errors="replace").decode().replace("\0", "") or "''"
        has_name = isinstance(item, exp.Alias | exp.Column) or item.is_star
        items.append(
            item if has_name else exp.Alias(this=item, alias=exp.to_identifier(name, True))
        )
    tree.set("expressions", items)
