"""Lifts the literals out of a statement, so that statements which differ only in them share a plan.

A literal is lifted only where it cannot affect a column's name or type: as an operand of a
comparison in WHERE or ON, as a value in SET, or in the single row of an INSERT.
"""

import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from cachetools import LRUCache

from mongosql.process_cache import ProcessCache
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.lifted_literals import PREFIX, Lifted, Scalar
from mongosql.sql.statements import MAX_LENGTH, MAX_TOKENS, Statement, split
from mongosql.sql.tokens import Token, tokenize

MAX_LITERALS = 1000  # A list counts as one.
MAX_TEXT = 2**16  # characters, apart from the literals
CACHED_CHARACTERS = 2**20

# The pattern does not know comments, so DuckDB's lexer must confirm each literal that it finds.
_STRING = r"'(?:[^']++|'')*+'"
_NUMBER = r"-?(?:0|[1-9]\d{0,17})(?:\.\d{1,18})?(?![\w.])"
_LITERAL = re.compile(
    rf"""\b(?i:IN)\s*\(\s*({_NUMBER}(?:\s*,\s*{_NUMBER})*+|{_STRING}(?:\s*,\s*{_STRING})*+)\s*\)"""
    rf"""|({_STRING}|(?<![\w.$]){_NUMBER})|"[^"]*+"|\w++""",
    re.ASCII,
)
_LIST = 1  # The pattern's group for the items of an IN.
_ITEM = re.compile(f"{_STRING}|{_NUMBER}", re.ASCII)

_OPENINGS = ("SELECT", "WITH", "FROM", "(", "INSERT", "UPDATE", "DELETE")
_NAMED_BY_VALUES = {"PIVOT", "PIVOT_WIDER", "UNPIVOT", "PIVOT_LONGER"}
_COMPARISONS = {"=", "==", "<>", "!=", "<", "<=", ">", ">=", "LIKE", "ILIKE", "BETWEEN", "AND"}
_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ")  # As in DATE '2024-01-31'.
_CLAUSES = {
    **{word: word for word in ("FROM", "WHERE", "ON", "SET", "VALUES")},
    **dict.fromkeys(["JOIN", "USING"], "FROM"),
    **dict.fromkeys(["UNION", "EXCEPT", "INTERSECT"], ""),
    **dict.fromkeys(["SELECT", "GROUP", "HAVING", "QUALIFY", "WINDOW", "ORDER", "LIMIT"], "other"),
    **dict.fromkeys(["OFFSET", "FETCH", "RETURNING", "CONFLICT"], "other"),
}


class LiftedStatement(NamedTuple):
    """A statement with parameters in place of some literals, and their values."""

    statement: Statement
    values: dict[str, Lifted]


class _Template(NamedTuple):
    """What to do with the literals of statements that are otherwise the same text."""

    statement: Statement | None  # None if no literal is lifted.
    lifted: dict[int, str]  # The name of each parameter, by the literal's position.
    kept: dict[int, str]  # The text of the others. The template fits only if they are the same.
    characters: int


_templates = ProcessCache[tuple[str, ...], _Template](
    LRUCache(CACHED_CHARACTERS, lambda template: template.characters + 500)
)


def lift_literals(sql: str) -> LiftedStatement | None:
    """Returns None for a statement that has nothing to lift, or has parameters of its own."""
    if len(sql) > MAX_LENGTH or "\0" in sql:
        return None
    proposed = (match for match in _LITERAL.finditer(sql) if match.lastindex)
    matches = itertools.islice(proposed, MAX_LITERALS + 1)
    spans = [(m.lastindex == _LIST, *m.span(m.lastindex or 0)) for m in matches]
    if not 0 < len(spans) <= MAX_LITERALS:
        return None
    texts = [sql[start:end] for _, start, end in spans]
    between = [sql[a[2] : b[1]] for a, b in itertools.pairwise([(0, 0, 0), *spans])]
    between.append(sql[spans[-1][2] :])
    # A string, a number and a negative number may be lexed differently in the same place.
    key = *between, "".join([text[0] if text[0] in "'-" else "0" for text in texts])
    template = _templates.get(key)
    if template is None or any(texts[at] != text for at, text in template.kept.items()):
        if sum(map(len, between)) > MAX_TEXT:
            return None
        template = _templates.put(key, _template(between, texts, [span[0] for span in spans]))
    if template.statement is None or (len(sql) > MAX_TOKENS and _has_too_many(texts, spans)):
        return None
    values = {
        name: _items(texts[at]) if spans[at][0] else _value(texts[at])
        for at, name in template.lifted.items()
    }
    return LiftedStatement(template.statement, values)


def _has_too_many(texts: list[str], spans: list[tuple[bool, int, int]]) -> bool:
    """Whether the lists may exceed the limit on a statement's tokens, which `split` checks."""
    lists = (text for text, (is_list, _, _) in zip(texts, spans, strict=True) if is_list)
    return 2 * sum(text.count(",") for text in lists) > MAX_TOKENS - MAX_TEXT


def literal_value(sql: str) -> Scalar | None:
    """The parameter that stands for a plain number or string. None for any other expression."""
    return _value(sql) if _ITEM.fullmatch(sql) else None


def _value(text: str) -> Scalar:
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    return Decimal(text) if "." in text else int(text)


def _items(text: str) -> list[Scalar]:
    if text[0] == "'" or "." in text:
        return list(map(_value, _ITEM.findall(text)))
    return list(map(int, text.split(",")))


def _template(between: list[str], texts: list[str], are_lists: list[bool]) -> _Template:
    """Lexes the statement, with only the first item of each list, and decides on each literal."""
    short, spans = between[0], []
    for text, following in zip(texts, between[1:], strict=True):
        first = next(_ITEM.finditer(text))[0]
        spans.append(Span(len(short), len(short) + len(first)))
        short += first + following
    context = _LiteralContext(tokenize(short))
    lifted: dict[int, str] = {}
    kept: dict[int, str] = {}
    edits = []
    for at, span in enumerate(spans):
        name = f"{PREFIX}{len(lifted) + 1}"
        if edit := context.lifting(span, name, are_lists[at]):
            lifted[at] = name
        else:
            kept[at], edit = texts[at], Edit(span, texts[at])
        edits.append(edit)
    characters = sum(map(len, [*between, *kept.values()]))
    is_clear = PREFIX not in "".join([*between, *kept.values()]).lower()
    if not (lifted and is_clear and context.is_liftable):
        return _Template(None, {}, kept, characters)
    statements = split(edited(short, [e for e in edits if e.text != short[slice(*e.span)]]))
    is_sound = len(statements) == 1 and [*statements[0].parameters.values()] == [*lifted.values()]
    return _Template(statements[0] if is_sound else None, lifted, kept, characters)


class _LiteralContext:
    """The clause that each token of a statement is in."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._words = [*(token.text.upper() for token in tokens), "", "", ""]  # [-1] is "" too.
        self._starting = {token.start: at for at, token in enumerate(tokens)}
        self._clauses = list(self._enclosing_clauses())
        self.is_liftable = self._words[0] in _OPENINGS and not _NAMED_BY_VALUES & {*self._words}
        rows = (self._words[at] for at, inside in enumerate(self._clauses) if inside == ("VALUES",))
        self._has_one_row = self._words[0] == "INSERT" and "," not in rows

    def _enclosing_clauses(self) -> Iterator[tuple[str, ...]]:
        """For each token, its clause at every level of brackets, from the outside in."""
        stack = [""]
        for at, word in enumerate(self._words[: len(self._tokens)]):
            if word in _CLAUSES and self._words[at - 1] not in (".", "AS", "DISTINCT"):
                stack[-1] = _CLAUSES[word]
            elif word == "," and stack[-1] == "ON" and stack[-2:-1] != ["ON"]:
                stack[-1] = "FROM"
            elif word in ("(", "[", "{"):
                stack.append(stack[-1])
            elif word in (")", "]", "}") and len(stack) > 1:
                stack.pop()
            yield tuple(stack)

    def lifting(self, span: Span, name: str, is_list: bool) -> Edit | None:
        """The edit that puts a parameter in place of the literal at `span`, if it may be lifted."""
        words, first = self._words, self._starting.get(span.start)
        if first is None:
            return None
        last = first + (words[first] == "-")
        if last >= len(self._tokens) or self._tokens[last].end != span.end:
            return None
        if not self._tokens[last].kind.endswith("_const"):
            return None
        edit = Edit(span, f"${name}")
        if words[first - 1] in _TYPES and words[first][0] == "'":
            first -= 1
            typed = Span(self._tokens[first].start, span.end)
            edit = Edit(typed, f"CAST(${name} AS {words[first]})")
        return edit if self._is_operand(first, last, is_list) else None

    def _is_operand(self, first: int, last: int, is_list: bool) -> bool:
        *outer, clause = self._clauses[first]
        words, before, after = self._words, first - 1, self._words[last + 1]
        if clause == "VALUES":
            is_value = words[before] in ("(", ",") and after in (",", ")")
            return self._has_one_row and outer == ["VALUES"] and is_value
        is_assigned = clause == "SET" and words[0] == "UPDATE"
        if not (is_assigned or clause in ("WHERE", "ON")) or {*outer} - {"", "FROM", "WHERE", "ON"}:
            return False
        if is_list:
            return words[before - 1 : first] == ["IN", "("]
        while words[before] in ("(", "CAST"):
            before -= 1
        is_keyword = last + 1 < len(self._tokens) and self._tokens[last + 1].kind == "keyword"
        # A minus sign binds less tightly than `::`, so that -5::TEXT is not a cast of -5.
        continues = after in ("::", "+", "-") and words[first] != "-"
        return (
            words[before] in _COMPARISONS or (is_assigned and words[before] in ("+", "-"))
        ) and (is_keyword or continues or after in ("", ";", ",", ")"))
