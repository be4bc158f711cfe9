"""A statement's syntax tree, tied to its text.

sqlglot is used to find the parts of a query and never to write it: its output renames columns and
can change meaning. A plan edits the user's own text, so it needs to know where each node stands.
What an expression means is asked of DuckDB's parser.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB

from mongosql.sql.edits import Edit, Span, spliced
from mongosql.sql.syntax import ExpressionParser, Syntax

if TYPE_CHECKING:
    Node = exp.Expr
else:
    Node = getattr(exp, "Expr", exp.Expression)  # The base class was renamed in sqlglot 30.

# Stands for the $ of a parameter. sqlglot then reads a name, and records where names stand.
PARAMETER = "\u01c2"

LONG = 200  # items of IN

_DIALECT = DuckDB()
_REACH = 10  # How many tokens without a position may begin or end a node.
# sqlglot takes a tenth of a millisecond and kilobytes for each item, so it sees one string instead.
_ITEM = re.compile(r"-?\d++(?:\.\d++)?|'(?:[^']++|'')*+'|\$\w++", re.ASCII)
_LONG_LIST = re.compile(
    rf"\s*(?:(?:{_ITEM.pattern})\s*,\s*){{{LONG},}}+(?:{_ITEM.pattern})\s*(?=\))", re.ASCII
)
_STAND_IN = re.compile("'([0-9a-f]{64} +)'")
# Nodes that have no position, and that sqlglot writes as it has read them.
_KEYWORDS = (exp.Boolean, exp.Null, exp.Not, exp.Paren, exp.And, exp.Or, exp.CurrentDate)
_BRACKETS = {
    **dict.fromkeys([TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE], 1),
    **dict.fromkeys([TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE], -1),
}


class ParsedSQL:
    """A statement's text and sqlglot tree, with the means to find each node in the text."""

    def __init__(
        self,
        sql: str,
        parameters: Iterable[int],
        lists: Iterable[int],
        parser: ExpressionParser | None,
    ) -> None:
        """With the offsets of $ signs and of IN's lists.

        `root` is None without a parser, or if sqlglot gives up.
        """
        self.sql = sql
        self._parser = parser
        long = {at: found[0] for at in lists if (found := _LONG_LIST.match(sql, at))}
        self._long = {_stand_in(text): text for text in long.values()}  # By their stand-ins.
        edits = [
            Edit(Span(at, at + len(text)), f"'{_stand_in(text)}'") for at, text in long.items()
        ]
        self._shortened = spliced(sql, edits)
        edits += [Edit(Span(at, at + 1), PARAMETER) for at in parameters]
        self._masked = spliced(sql, edits)
        self._syntax: dict[int, Syntax | None] = {}
        self._conjuncts: dict[int, Syntax | None] = {}
        self._spans: dict[int, Span | None] = {}
        self._tokens: list[Token] = []
        self.root: Node | None = None
        if parser:
            with contextlib.suppress(Exception):  # Any failure of sqlglot's costs only speed.
                self._tokens = _DIALECT.tokenize(self._masked)
                self.root = _DIALECT.parser().parse(self._tokens, self._masked)[0]
        self._token_at = {token.start: index for index, token in enumerate(self._tokens)}
        steps = (_BRACKETS.get(token.token_type, 0) for token in self._tokens)
        self._depths = list(itertools.accumulate(steps, initial=0))

    def parameter(self, node: Node) -> str | None:
        """The name or number of the parameter, if the node is one."""
        start = node.this.meta.get("start") if type(node) is exp.Column else None
        if start is None or self.sql[start] != "$" or node.args.get("table"):
            return None
        return node.name[1:].lower()

    def long_list(self, string: str) -> list[str] | None:
        """The text of each item, if the string stands in for a long list."""
        text = self._long.get(string)
        return _ITEM.findall(text) if text else None

    def syntax(self, node: Node) -> Syntax | None:
        """DuckDB's parse of the node's text."""
        if id(node) not in self._syntax:
            span = self.span(node)
            sql = self._shortened[span.start : span.end] if span else self.exactly(node)
            self._syntax[id(node)] = (
                self._parser.parse_expression(sql) if self._parser and sql else None
            )
        return self._syntax[id(node)]

    def conjunct(self, node: Node) -> Syntax | None:
        """DuckDB's parse of a conjunct, if it divides the whole condition as sqlglot does."""
        if id(node) not in self._conjuncts:
            clause = node
            while isinstance(clause.parent, exp.And | exp.Paren):
                clause = clause.parent
            nodes, parsed = split_conjuncts(clause), _split_syntax(self.syntax(clause))
            alike = parsed if len(parsed) == len(nodes) else [None] * len(nodes)
            self._conjuncts |= zip(map(id, nodes), alike, strict=True)
        return self._conjuncts.get(id(node))

    def written(self, expression: Syntax) -> str | None:
        """A part of what `syntax` gave, as SQL."""
        sql = self._parser.write_expression(expression) if self._parser else None
        return sql and _STAND_IN.sub(lambda found: self._long.get(found[1], found[0]), sql)

    def column_name(self, item: Node) -> str | None:
        """The name that DuckDB gives an item of a select list that has no alias."""
        sql = self.exactly(item)
        parsed = self._parser.parse_expression(sql) if self._parser and sql else None
        return self._parser.write_expression(parsed) if self._parser and parsed else None

    def function_name(self, node: Node) -> str:
        """As the user wrote it, in lower case."""
        if isinstance(node, exp.Anonymous):
            return node.name.lower()
        if isinstance(node, exp.Func) and "start" in node.meta:
            return self.sql[node.meta["start"] : node.meta["end"] + 1].strip('"').lower()
        return node.key

    def of(self, node: Node) -> str:
        """The node's own text where it can be found, for people to read."""
        span = self.span(node)
        return (
            self.sql[span.start : span.end] if span else node.sql(_DIALECT).replace(PARAMETER, "$")
        )

    def exactly(self, node: Node) -> str | None:
        """Text that is sure to mean what the node's did."""
        sure = self.span(node) or all(isinstance(inner, _KEYWORDS) for inner in node.walk())
        return self.of(node) if sure else None

    def span(self, node: Node) -> Span | None:
        if id(node) not in self._spans:
            self._spans[id(node)] = self._find(node)
        return self._spans[id(node)]

    def token(self, offset: int, step: int = 0) -> Token | None:
        """The token that starts at an offset, or the one so many tokens after it."""
        index = self._token_at[offset] + step if offset in self._token_at else -1
        return self._tokens[index] if 0 <= index < len(self._tokens) else None

    def brackets(self, bracket: Token) -> Span:
        """The span of a bracket and its partner, with all that lies between them."""
        at = self._token_at[bracket.start]
        first, last = self._balanced(at, at)
        return Span(self._tokens[first].start, self._tokens[last].end + 1)

    def _balanced(self, first: int, last: int) -> tuple[int, int]:
        """Widens a range of tokens until it has both brackets of every pair of which it has one."""
        depth = min(self._depths[first : last + 2])
        while self._depths[first] > depth:
            first -= 1
        while self._depths[last + 1] > depth:
            last += 1
        return first, last

    def is_implied(self, node: Node) -> bool:
        """Whether it is the star that sqlglot adds to a query that has FROM and no SELECT."""
        return isinstance(node, exp.Star) and self.sql[node.meta.get("start", 0)] != "*"

    def _anchors(self, node: Node) -> list[int]:
        written = (inner for inner in node.walk() if not self.is_implied(inner))
        starts = (inner.meta.get("start") for inner in written)
        return [self._token_at[start] for start in starts if start in self._token_at]

    def _find(self, node: Node) -> Span | None:
        """Only names and literals have positions: widen from them until the tokens parse alike."""
        anchors = self._anchors(node)
        if not anchors:
            return None
        first, last = self._balanced(min(anchors), max(anchors))
        keywords = sum(1 for _ in node.find_all(exp.Boolean, exp.Null))  # Each with an operator.
        reach = min(_REACH + 3 * keywords, 10 * _REACH)
        for extra in range(2 * reach):
            for before in range(max(extra - reach, 0), min(extra, reach, first) + 1):
                start, stop = first - before, last + 1 + extra - before
                if stop <= len(self._tokens) and self._parses_as(node, start, stop):
                    return Span(self._tokens[start].start, self._tokens[stop - 1].end + 1)
        return None

    def _parses_as(self, node: Node, start: int, stop: int) -> bool:
        if not self._depths[start] == self._depths[stop] == min(self._depths[start:stop]):
            return False
        try:
            tokens = self._tokens[start:stop]
            return _DIALECT.parser().parse_into(exp.Condition, tokens, self._masked)[0] == node
        except Exception:  # Not only its own errors: tokens that end too soon give an IndexError.
            return False


def _stand_in(text: str) -> str:
    """A string that is as long in its quotes, and equals another only if their lists do."""
    return hashlib.sha256(text.encode()).hexdigest().ljust(len(text) - 2)


def split_conjuncts(condition: Node | None) -> list[Node]:
    found, pending = [], [condition] if condition else []
    while pending:
        node = pending.pop()
        while isinstance(node, exp.Paren):
            node = node.this
        if isinstance(node, exp.And):
            pending += [node.expression, node.this]
        else:
            found.append(node)
    return found


def _split_syntax(condition: Syntax | None) -> list[Syntax | None]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in _split_syntax(child)]
    return [condition]


def name_span(names: Iterable[Node]) -> Span:
    metas = [name.meta for name in names]
    return Span(min(meta["start"] for meta in metas), max(meta["end"] for meta in metas) + 1)
