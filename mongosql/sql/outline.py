"""Where a statement names tables, calls functions and lists its result's columns.

This is read from the tokens, since neither parser at hand gives positions for all of DuckDB's SQL.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import duckdb

from mongosql.sql.duckdb_parser import check_syntax
from mongosql.sql.edits import Span
from mongosql.sql.names import Name
from mongosql.sql.text import fold
from mongosql.sql.tokens import Token, Words, tokenize

_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
# At the start of a statement or a subquery, a table follows these words.
_BEFORE_A_TABLE = {
    *("PIVOT", "UNPIVOT", "PIVOT_WIDER", "PIVOT_LONGER", "TABLE", "UPDATE"),
    *("DESCRIBE", "DESC", "SUMMARIZE", "SHOW"),
}
_QUERY_STARTS = {"SELECT", "FROM", "WITH", "VALUES", *_BEFORE_A_TABLE}
_OTHER_CLAUSES = {
    *("WHERE", "GROUP", "HAVING", "QUALIFY", "WINDOW", "ORDER", "LIMIT", "OFFSET", "FETCH"),
    "RETURNING",
}
_SET_OPERATIONS = ("UNION", "EXCEPT", "INTERSECT")
_BEFORE_A_QUERY = (*_SET_OPERATIONS, "ALL", "DISTINCT", "NAME", ")")
_NO_CLAUSES = {("WITHIN", "GROUP"), ("*", "EXCEPT")}
_WITH_OWN_FROM = ("TRIM", "EXTRACT", "SUBSTRING", "OVERLAY")  # As in extract(year FROM day).


class Mention(NamedTuple):
    """A table or a table function in FROM. Positions are indexes of tokens."""

    name: Name
    first: int
    stop: int
    has_alias: bool
    bracket: int | None = None  # The one that opens a function's arguments.


class Call(NamedTuple):
    """A call of a scalar or aggregate function."""

    name: str
    at: int  # The index of the name's token.
    stop: int


class Item(NamedTuple):
    """An item of a select list."""

    first: int
    stop: int


@dataclass
class _Level:
    """The state of the walk inside one pair of brackets."""

    start: int
    clause: str = ""  # with, select, from, other, or nothing at the start of a query.
    expects_table: bool = False
    ctes: set[str] = field(default_factory=set)
    next_cte: str = ""  # It is in scope once its query has ended.
    is_recursive: bool = False
    item: int | None = None  # Where the current item of a select list starts.


class Outline:
    """The parts of one statement or expression. It is shared, and must not be changed."""

    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.tokens: list[Token] = tokenize(sql)
        self.words = [*(token.text.upper() for token in self.tokens), "", ""]  # [-1] is "" too.
        self.partners = _partners(self.words)
        self.tables: list[Mention] = []  # Those that are not CTEs.
        self.calls: list[Call] = []
        self.items: list[Item] = []
        self.cte_names: set[str] = set()
        self._levels = [_Level(0)]
        at = 0
        while at < len(self.tokens):
            at = self._step(at)
        self._end_item(at)

    def span(self, first: int, stop: int) -> Span:
        return Span(self.tokens[first].start, self.tokens[stop - 1].end)

    def name_at(self, at: int) -> str:
        return Words(self.sql, self.tokens[at : at + 1]).name()

    def is_name(self, at: int) -> bool:
        return 0 <= at < len(self.tokens) and self.tokens[at].kind in ("identifier", "keyword")

    def arguments(self, bracket: int) -> list[tuple[int, int]]:
        """The first token and the end of each argument."""
        found, first, at, end = [], bracket + 1, bracket + 1, self.partners[bracket]
        while at <= end:
            if self.words[at] == "," or at == end:
                found += [(first, at)] if first < at else []
                first = at + 1
            at = self.partners[at] + 1 if self.words[at] in _OPENING else at + 1
        return found

    def operand_start(self, last: int) -> int:
        """The first token of an operand such as `a.b[1].f(x)`, given its last."""
        at = last
        while True:
            if self.words[at] in _CLOSING:
                at = self.partners[at]
                follows = self.words[at - 1] in _CLOSING or self._is_plain_name(at - 1)
                if follows or self.words[at - 2] == "." or self._is_call(at - 1):
                    at -= 1
                    continue
            if self.words[at - 1] not in (".", "::"):
                return at - (self.words[at - 1] == "$")
            at -= 2

    def subquery_around(self, at: int) -> int | None:
        """The first token of the outermost subquery that holds the token."""
        starts = (
            n + 1 for n, end in self.partners.items() if n < at < end and self.words[n] == "("
        )
        return min((first for first in starts if self.words[first] in _QUERY_STARTS), default=None)

    def _is_call(self, at: int) -> bool:
        return self.words[at] in ("CAST", "TRY_CAST", "LEFT", "RIGHT") and self.words[at + 1] == "("

    def _is_plain_name(self, at: int) -> bool:
        """Whether the token can be a column or a function, rather than a word of SQL's own."""
        return self.is_name(at) and self.words[at] not in ("BY", "BETWEEN") and self._is_alias(at)

    def _is_alias(self, at: int) -> bool:
        if at >= len(self.tokens):
            return False
        kind = self.tokens[at].kind
        return _may_be_alias(self.words[at]) if kind == "keyword" else kind == "identifier"

    def _step(self, at: int) -> int:
        """Reads the token, and returns the index of the next one to read."""
        level, word, before = self._levels[-1], self.words[at], self.words[at - 1]
        if word in _OPENING:
            inner = _Level(at + 1, "own from" if before in _WITH_OWN_FROM else "")
            if level.expects_table and self.words[at + 1] not in _QUERY_STARTS:  # A join.
                inner.clause, inner.expects_table = "from", True
            level.expects_table = False
            self._levels.append(inner)
        elif word in _CLOSING and len(self._levels) > 1:
            self._end_item(at)
            opening, outer = self._levels.pop().start - 1, self._levels[-1]
            if outer.clause == "with" and self.words[opening - 1] in ("AS", "MATERIALIZED"):
                outer.ctes.add(outer.next_cte)
                outer.clause = "with" if self.words[at + 1] == "," else ""
        elif word == ",":
            self._end_item(at)
            level.item = at + 1 if level.clause == "select" else None
            level.expects_table = level.clause == "from"
        elif level.clause == "with":
            self._read_cte_name(at)
        elif before in (".", "AS", "$") or not self._starts_clause(at):
            if level.expects_table and (self.is_name(at) or word.startswith("'")):
                return self._read_table(at)
            is_alias = before == ")" and level.clause != "select"  # As in `(VALUES (1)) t(a)`.
            is_named = is_alias or before in ("AS", "::", "$") or self.words[at + 1] != "("
            if self.is_name(at) and not is_named:
                self.calls.append(Call(self.name_at(at), at, self.partners[at + 1] + 1))
        return at + 1

    def _read_cte_name(self, at: int) -> None:
        level = self._levels[-1]
        if self.words[at - 1 : at + 1] == ["WITH", "RECURSIVE"]:
            level.is_recursive = True
        elif self.words[at - 1] in ("WITH", "RECURSIVE", ","):
            level.next_cte = fold(self.name_at(at))
            self.cte_names.add(level.next_cte)
            level.ctes |= {level.next_cte} if level.is_recursive else set()

    def _starts_clause(self, at: int) -> bool:
        """Moves on to the clause that the token starts, if it starts one."""
        level, (before, word, after) = self._levels[-1], (self.words[at + n] for n in (-1, 0, 1))
        is_first = at == level.start or before in (*_BEFORE_A_TABLE, *_BEFORE_A_QUERY)
        is_first &= not level.clause or level.expects_table
        compares = before == "DISTINCT" and self.words[at - 2] in ("IS", "NOT")
        if level.clause == "own from" or compares or (before, word) in _NO_CLAUSES:
            return False
        if word in ("FROM", "JOIN", "LATERAL") or (
            word == "USING" and self._is_using_of_delete(at)
        ):
            clause = "from"
        elif word == "SELECT":
            clause = "select"
        elif word == "WITH" and (at == level.start or before in _BEFORE_A_TABLE):
            clause = "with"
        elif word in _SET_OPERATIONS:
            clause = ""
        elif word in _OTHER_CLAUSES or (is_first and word in (*_BEFORE_A_TABLE, "VALUES")):
            clause = "other"
        else:
            return False
        self._end_item(at)
        level.clause, level.expects_table = clause, clause == "from" or word in _BEFORE_A_TABLE
        if clause == "select":
            level.item = at + 1 + (after in ("ALL", "DISTINCT"))
            if self.words[level.item] == "ON":
                level.item = self.partners[level.item + 1] + 1
        return True

    def _is_using_of_delete(self, at: int) -> bool:
        level = self._levels[-1]
        return level.clause == "from" and self.words[at + 1] not in ("(", "SAMPLE")

    def _read_table(self, first: int) -> int:
        if self.words[first + 1] == ":":  # An alias, as in `FROM o: orders`.
            return first + 2
        self._levels[-1].expects_table, stop = False, first + 1
        while self.words[stop] == "." and self.is_name(stop + 1):
            stop += 2
        name = tuple(map(self.name_at, range(first, stop, 2)))
        bracket = stop if self.words[stop] == "(" else None
        end = stop if bracket is None else self.partners[bracket] + 1
        is_followed = self.words[end] == "AS" or self._is_alias(end)
        is_cte = len(name) == 1 and any(fold(name[0]) in level.ctes for level in self._levels)
        if bracket is not None or not is_cte:
            has_alias = is_followed or self.words[first - 1] == ":"
            self.tables.append(Mention(name, first, end, has_alias, bracket))
        return stop + (bracket is None and self._is_alias(stop))

    def _end_item(self, stop: int) -> None:
        level = self._levels[-1]
        if level.item is not None and level.item < stop:
            self.items.append(Item(level.item, stop))
        level.item = None


def _partners(words: list[str]) -> dict[int, int]:
    """For each bracket, the index of the other one. The text must have passed DuckDB's parser."""
    partners, unclosed = {}, []
    for at, word in enumerate(words):
        if word in _OPENING:
            unclosed.append(at)
        elif word in _CLOSING:
            partners[at] = unclosed.pop()
            partners[partners[at]] = at
    return partners


@functools.cache
def _may_be_alias(keyword: str) -> bool:
    try:
        check_syntax(f"FROM t {keyword}")
    except duckdb.ParserException:
        return False
    return keyword != "SET"  # It follows the table of an UPDATE.
