"""DuckDB's lexer, and a token reader for the statements that the driver parses itself."""

import copy
import itertools
import re
import string
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

import duckdb

from mongosql.errors import ProgrammingError
from mongosql.sql.duckdb_parser import reserved_words
from mongosql.sql.text import fold, quote

T = TypeVar("T")

_NESTING = dict.fromkeys(["(", "[", "{", "CASE"], 1) | dict.fromkeys([")", "]", "}", "END"], -1)
# DuckDB's parser treats these characters as spaces, but its lexer does not.
_WIDE_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
_QUOTED = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*\"""")


class Token(NamedTuple):
    """A token's text, its offset in the statement, and its kind."""

    text: str
    start: int
    kind: str  # identifier, keyword, operator, string_const or numeric_const

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(sql: str) -> list[Token]:
    """The tokens of a statement, without its comments."""
    spaced = _WIDE_SPACE.sub(" ", sql)
    data = spaced.encode()
    starts = [(offset, kind.name) for offset, kind in duckdb.tokenize(spaced)]
    tokens = []
    position = len(data[: starts[0][0]].decode()) if starts else 0
    for (offset, kind), (following, _) in itertools.pairwise([*starts, (len(data), "")]):
        text = data[offset:following].decode()
        if text and kind != "comment":  # The lexer gives a stray dollar sign twice.
            end = position + len(text.rstrip(string.whitespace))
            tokens.append(Token(sql[position:end], position, kind))
        position += len(text)
    return tokens


def identifier(name: str) -> str:
    """A name for people to read and type, in quotes only if it needs them."""
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and fold(name) not in reserved_words()
    return name if is_plain else quote(name)


class Words:
    """A cursor over a statement's tokens, for recursive-descent parsing.

    Keywords are matched by their text, so no word is reserved.
    """

    def __init__(self, sql: str, tokens: list[Token]) -> None:
        self.sql = sql
        self._tokens = tokens
        self._at = 0

    @property
    def done(self) -> bool:
        return self._at >= len(self._tokens)

    @property
    def offset(self) -> int:
        return len(self.sql) if self.done else self._tokens[self._at].start

    @property
    def consumed(self) -> int:
        """The offset at which the last token that was consumed ends."""
        return self._tokens[self._at - 1].end

    @property
    def rest(self) -> str:
        return "" if self.done else self.sql[self._tokens[self._at].start : self._tokens[-1].end]

    def copy(self) -> "Words":
        return copy.copy(self)

    def from_start(self) -> "Words":
        return Words(self.sql, self._tokens)

    def sees(self, *phrases: str) -> str | None:
        """The first of the phrases that comes next in the statement, without consuming it."""
        first = "" if self.done else self._tokens[self._at].text.upper()
        for phrase in phrases:
            if phrase.startswith(first):
                wanted = phrase.split()
                coming = self._tokens[self._at : self._at + len(wanted)]
                if [token.text.upper() for token in coming] == wanted:
                    return phrase
        return None

    def take(self, *phrases: str) -> str | None:
        """Like `sees`, but consume the phrase that was found."""
        phrase = self.sees(*phrases)
        self._at += len(phrase.split()) if phrase else 0
        return phrase

    def skip(self) -> None:
        self._at += 1

    def expect(self, *phrases: str) -> str:
        return self.take(*phrases) or self.fail(" or ".join(phrases))

    def end(self) -> None:
        if not self.done:
            self.fail("the end of the statement")

    def fail(self, expected: str) -> NoReturn:
        if self.done:
            raise ProgrammingError(f"Syntax error: expected {expected}, but the statement ends.")
        token = self._tokens[self._at]
        line = self.sql.count("\n", 0, token.start) + 1
        # Quoted text may hold a password.
        found = "quoted text" if {"'", '"'} & set(token.text) else f'"{token.text}"'
        raise ProgrammingError(
            f"Syntax error on line {line}: expected {expected}, but found {found}."
        )

    def name(self, what: str = "a name") -> str:
        """Consume an identifier, a keyword, or text in single or double quotes."""
        text = "" if self.done else self._tokens[self._at].text
        if _QUOTED.fullmatch(text):
            text = text[1:-1].replace(text[0] * 2, text[0])
        elif not text or self._tokens[self._at].kind not in ("identifier", "keyword"):
            self.fail(what)
        elif text.startswith('"'):
            self.fail("a closing quote")
        self._at += 1
        return text

    def dotted_name(self, what: str = "a name") -> list[str]:
        parts = [self.name(what)]
        while self.take("."):
            parts.append(self.name(what))
        return parts

    def text_until(self, what: str, *phrases: str) -> str:
        """Consume and return the source text up to one of the phrases, outside of any brackets."""
        first, depth = self._at, 0
        while not self.done and (depth or not self._sees_clause(phrases, first)):
            text = self._tokens[self._at].text.upper()
            depth += _NESTING.get(text, 0) if text[0] in "([{}])" or not self._follows(".") else 0
            self._at += 1
        if self._at == first:
            self.fail(what)
        return self.sql[self._tokens[first].start : self._tokens[self._at - 1].end]

    def _follows(self, *texts: str) -> bool:
        return self._at > 0 and self._tokens[self._at - 1].text.upper() in texts

    def _sees_clause(self, phrases: tuple[str, ...], first: int) -> bool:
        found = self.sees(*phrases)
        in_operator = found == "FROM" and self._follows("DISTINCT")
        return bool(found) and not (self._at > first and (in_operator or self._follows(".")))

    def listed(self, item: Callable[[], T]) -> list[T]:
        """Parse a comma-separated list, calling `item` for each entry."""
        items = [item()]
        while self.take(",") and not (self.done or self.sees(")")):
            items.append(item())
        return items

    def bracketed(self, item: Callable[[], T]) -> list[T]:
        """Parse a comma-separated list in parentheses."""
        self.expect("(")
        items = self.listed(item)
        self.expect(")")
        return items
