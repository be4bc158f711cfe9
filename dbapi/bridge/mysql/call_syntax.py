"""Rewrites a statement's text so that every function of MySQL's is a plain call with a marked name.

sqlglot would turn many calls into nodes of its own, with other arguments and formats, and
differently in each release. It leaves a call of an unknown name as it is. The special forms of
MySQL's grammar, such as `INTERVAL 1 DAY` and ODBC's escapes, become such calls too.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sqlglot.tokens import Token, TokenType  # type: ignore[attr-defined]

from mongosql.dbapi.bridge.mysql.functions.aggregates import AGGREGATES
from mongosql.dbapi.bridge.mysql.functions.date_arithmetic import UNITS
from mongosql.dbapi.bridge.mysql.functions.table import FUNCTIONS, UNTRANSLATED
from mongosql.errors import ProgrammingError
from mongosql.sql.text import literal

MARK = "__MY_"
OF_SESSION = {"DATABASE", "SCHEMA", "USER", "CURRENT_USER", "SESSION_USER", "SYSTEM_USER"}
OF_SESSION |= {"VERSION", "CONNECTION_ID", "LAST_INSERT_ID"}

_NAMES = {*FUNCTIONS, *AGGREGATES, *UNTRANSLATED, *OF_SESSION}
_NAMES |= {"IF", "CONVERT", "DATE_ADD", "DATE_SUB"}
_WITHOUT_PARENTHESES = {"CURRENT_USER", "LOCALTIME", "LOCALTIMESTAMP"} | {
    f"{zone}_{kind}" for zone in ("CURRENT", "UTC") for kind in ("DATE", "TIME", "TIMESTAMP")
}
_BEFORE_A_TABLE = {".", "INTO", "INSERT", "IGNORE", "AS"}
_AFTER_SELECT_LIST = {"FROM", "WHERE", "LIMIT", "ORDER BY", "GROUP BY", "HAVING", ";"}
_AFTER_SELECT_LIST |= {"UNION", "EXCEPT", "INTERSECT"}
_SELECT_OPTIONS = ("DISTINCT", "DISTINCTROW", "ALL", "STRAIGHT_JOIN", "HIGH_PRIORITY")
_QUOTED = {
    TokenType.STRING,
    TokenType.NATIONAL_STRING,
    TokenType.IDENTIFIER,
    TokenType.HEX_STRING,
    TokenType.BIT_STRING,
}
_CLOSING = {"(": ")", "{": "}", "[": "]"}
_ODBC_LITERALS = {"D": "DATE", "T": "TIME", "TS": "TIMESTAMP"}


@dataclass(frozen=True)
class _Item:
    """A token, or all that a pair of brackets encloses."""

    word: str  # In upper case. It is empty for a quoted token, and the opening bracket for a group.
    text: str
    start: int = 0
    end: int = 0
    inner: "list[_Item] | None" = None


Items = list[_Item]


def _call(name: str, *arguments: str) -> str:
    return f"{MARK}{name}({', '.join(arguments)})"


def _split(items: Items, *words: str) -> list[Items]:
    cuts = [-1, *(at for at, item in enumerate(items) if item.word in words), len(items)]
    return [items[before + 1 : end] for before, end in itertools.pairwise(cuts)]


def _words(items: Items) -> str:
    """A type or a unit as a string literal."""
    words = (f"({_words(item.inner)[1:-1]})" if item.inner else item.word for item in items)
    return literal(" ".join(words).replace("SQL_TSI_", "").replace("\\", ""))


class CallRewriter:
    """`text` is the new statement. Each SELECT in it has a comment with its number."""

    def __init__(self, sql: str, tokens: list[Token]) -> None:
        self._sql = sql
        self.parameters = 0  # Each `?` becomes `:p0`, `:p1` and so on.
        self.select_lists: list[list[str]] = []  # The source text of each SELECT's items.
        self.text = self._render(self._grouped(iter(tokens), ""))

    def _grouped(self, tokens: Iterator[Token], closing: str) -> Items:
        items: Items = []
        for token in tokens:
            word = "" if token.token_type in _QUOTED else " ".join(token.text.upper().split())
            item = _Item(word, self._sql[token.start : token.end + 1], token.start, token.end + 1)
            if closing and word == closing:
                return [*items, item]
            if word in _CLOSING:
                *inner, last = self._grouped(tokens, _CLOSING[word])
                item = replace(item, end=last.end, inner=inner)
            elif word == "?":
                item = replace(item, text=f" :p{self.parameters} ")
                self.parameters += 1
            elif MARK in token.text.upper() and token.token_type is not TokenType.STRING:
                raise ProgrammingError(f"A name may not have {MARK} in it.")
            items.append(item)
        if closing:
            raise ProgrammingError(f"There is an error in the SQL syntax: {closing} is missing.")
        return items

    def _render(self, items: Items) -> str:
        pieces, at = [], 0
        while at < len(items):
            gap = " " if at and items[at].start > items[at - 1].end else ""
            text, after = self._rewritten(items, at)
            is_new = after > at + 1 or text != items[at].text
            pieces.append(f" {text} " if is_new and items[at].inner is None else gap + text)
            at = after
        return "".join(pieces)

    def _rewritten(self, items: Items, at: int) -> tuple[str, int]:
        """The text for what starts at an item, and the position after it."""
        item, second, third, fourth = [*items[at : at + 4], *[_Item("", "")] * 3][:4]
        word, before = item.word, items[at - 1].word if at else ""
        if item.inner is not None:
            inside = self._escape(item.inner) if word == "{" else None
            return inside or f"{word}{self._render(item.inner)}{_CLOSING[word]}", at + 1
        if before in (".", "@", "@@"):
            return item.text, at + 1
        if before in ("THEN", "ELSE") and (word, third.word) == ("@", ":="):
            after = _end_of_branch(items, at)
            return f"({self._render(items[at:after])})", after
        has_commas = len(_split(second.inner or [], ",")) > 1
        if word == "INTERVAL" and not has_commas and (end := _unit_after(items, at)):
            return _call(
                "DURATION", self._render(items[at + 1 : end]), _words([items[end]])
            ), end + 1
        names_columns = (third.word, fourth.word) == ("AS", "(") or (before in _BEFORE_A_TABLE)
        is_call = word in _NAMES and second.word == "(" and (word != "MOD" or has_commas)
        if is_call and not names_columns:
            return self._function(word, second.inner or []), at + 2
        if word in _WITHOUT_PARENTHESES and before != "AS":
            return _call(word), at + 1
        is_string_next = second.text[:1] in ("'", '"') and not second.word
        if word in ("DATE", "TIME", "TIMESTAMP") and is_string_next:
            return _call(word, second.text), at + 2
        test = third if second.word == "NOT" else second
        if word == "IS" and test.word in ("NULL", "TRUE", "FALSE", "UNKNOWN"):
            end = at + 2 + (test is third)
            return f"<=> {_call('IS', _words(items[at + 1 : end]))}", end
        has_operand = second.text and second.word not in (",", ";")
        if word in ("!", "BINARY") and has_operand and before not in ("NAMES", "SET"):
            operand = self._render(items[at + 1 : (end := _end_of_operand(items, at + 1))])
            return f"(NOT {operand})" if word == "!" else _call("CAST", operand, "'BINARY'"), end
        if (word, second.word) == ("RESPECT", "NULLS"):
            return "", at + 2
        if word == "SELECT":
            self.select_lists.append(self._select_list(items[at + 1 :]))
            return f"SELECT /* {len(self.select_lists) - 1} */", at + 1
        return {"&&": "AND", "||": "OR", "DISTINCTROW": "DISTINCT"}.get(word, item.text), at + 1

    def _select_list(self, items: Items) -> list[str]:
        listed = itertools.takewhile(lambda item: item.word not in _AFTER_SELECT_LIST, items)
        own = itertools.dropwhile(
            lambda item: item.word in _SELECT_OPTIONS or item.word.startswith("SQL_"), listed
        )
        return [self._sql[each[0].start : each[-1].end] for each in _split(list(own), ",") if each]

    def _escape(self, items: Items) -> str | None:
        """ODBC's {d '...'}, {fn ...}, {oj ...} and {escape '...'}."""
        word, rest = items[0].word if items else "", items[1:]
        if word in _ODBC_LITERALS and len(rest) == 1:
            return f" {_call(_ODBC_LITERALS[word], rest[0].text)} "
        forms = {"FN": " ({}) ", "OJ": " {} ", "ESCAPE": " ESCAPE {} "}
        if word in forms and rest and rest[0].word != ":":
            return forms[word].format(self._render(rest))
        return None

    def _function(self, name: str, items: Items) -> str:
        if not items:
            return _call(name)
        if name in AGGREGATES:
            return self._aggregate(name, items)
        if name in ("CAST", "CONVERT", "CHAR"):
            return self._conversion(name, items)
        if name in ("EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF", "GET_FORMAT"):
            return _call(name, _words(items[:1]), self._render(items[2:]))
        if name == "TRIM":
            return self._trim(name, items)
        commas = {"SUBSTRING": ("FROM", "FOR"), "SUBSTR": ("FROM", "FOR"), "POSITION": ("IN",)}
        return _call(name, *map(self._render, _split(items, *commas.get(name, ()))))

    def _conversion(self, name: str, items: Items) -> str:
        value, *charset = _split(items, "USING")
        if name == "CHAR":
            call = _call(name, self._render(value))
            return _call("CAST", call, "'CHAR'") if charset else call
        if charset:
            is_binary = _words(charset[0]) == "'BINARY'"
            target = charset[0] if is_binary else [_Item("CHAR CHARSET", ""), *charset[0]]
            return _call("CAST", self._render(value), _words(target))
        value, *type = _split(items, "AS" if name == "CAST" else ",")
        return _call("CAST", self._render(value), *map(_words, type))

    def _trim(self, name: str, items: Items) -> str:
        *removed, value = _split(items, "FROM")
        if not removed:
            return _call(name, self._render(value))
        has_side = bool(removed[0]) and removed[0][0].word in ("BOTH", "LEADING", "TRAILING")
        side, what = _words(removed[0][:has_side]), self._render(removed[0][has_side:]) or "' '"
        return _call(name, side, what, self._render(value))

    def _aggregate(self, name: str, items: Items) -> str:
        """DISTINCT and each key of ORDER BY become arguments that are calls."""
        is_distinct, has_option = items[0].word == "DISTINCT", items[0].word in ("DISTINCT", "ALL")
        items, *separator = _split(items[has_option:], "SEPARATOR")
        values, *order = _split(items, "ORDER BY")
        arguments = [] if [item.word for item in values] == ["*"] else [self._render(values)]
        if name == "GROUP_CONCAT":
            arguments.insert(0, self._render(separator[0]) if separator else "','")
        if order:
            for key in _split(order[0], ","):
                direction = key.pop().word if key and key[-1].word in ("ASC", "DESC") else "ASC"
                arguments.append(_call(direction, self._render(key)))
        return _call(name, *arguments, *[_call("DISTINCT")] * is_distinct)


def _unit_after(items: Items, at: int) -> int | None:
    """The position of the unit that ends an INTERVAL."""
    for end in range(at + 2, len(items)):
        is_name = items[end - 1].word == "." or (
            end + 1 < len(items) and items[end + 1].word == "("
        )
        if items[end].word in UNITS and not is_name:
            return end
        if items[end].word == ",":
            break
    return None


def _end_of_operand(items: Items, at: int) -> int:
    """The position after a literal, a name, a call or a group, with any signs before it."""
    while at + 1 < len(items) and items[at].word in ("-", "+", "!", "~", "@", "@@", "BINARY"):
        at += 1
    while at + 2 < len(items) and items[at + 1].word == ".":
        at += 2
    is_call = at + 1 < len(items) and items[at].inner is None and items[at + 1].word == "("
    return at + 1 + is_call


def _end_of_branch(items: Items, at: int) -> int:
    """The position after one result of a CASE."""
    depth = 0
    for end in range(at, len(items)):
        if not depth and items[end].word in ("WHEN", "ELSE", "END"):
            return end
        depth += {"CASE": 1, "END": -1}.get(items[end].word, 0)
    return len(items)
