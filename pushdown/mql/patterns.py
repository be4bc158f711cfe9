"""Translates LIKE and similar functions into ranges and regular expressions."""

import re
import sys
from enum import Enum

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.statistics import Document

MAX_LENGTH = 1_000  # MongoDB refuses a regular expression of 32 KB, and escaping makes ours grow.


class Wildcard(Enum):
    """A wildcard of a LIKE pattern."""

    ONE = "_"
    MANY = "%"


Pattern = list[str | Wildcard]

# Beyond A to Z, the characters that DuckDB lowers to an ASCII letter.
_ALSO_LOWERS_TO = {"k": "\u212a", "i": "\u0130"}


def parse(function: str, text: str, escape: str = "") -> Pattern:
    if len(text) > MAX_LENGTH or len(escape.encode()) > 1:
        raise Unpushable("its pattern is too long, or has an unusual escape")
    if function not in ("like", "ilike"):
        start: Pattern = [] if function == "starts_with" else [Wildcard.MANY]
        return [*start, *text, *([] if function == "ends_with" else [Wildcard.MANY])]
    pattern: Pattern = []
    characters = iter(text)
    for character in characters:
        if character != escape:
            pattern.append(Wildcard(character) if character in "%_" else character)
        elif escaped := next(characters, ""):
            pattern.append(escaped)
        else:
            raise Unpushable("its pattern ends with the escape character")
    return pattern


def prefix_range(pattern: Pattern) -> tuple[Document, bool]:
    """Bounds on the strings that match, and whether every string within them does."""
    prefix = ""
    for item in pattern:
        if isinstance(item, Wildcard):
            break
        prefix += item
    rest = pattern[len(prefix) :]
    if not rest:
        return {"$eq": prefix}, True
    if not prefix or ord(prefix[-1]) in (0xD7FF, sys.maxunicode):
        return {}, False
    bounds = {"$gte": prefix, "$lt": prefix[:-1] + chr(ord(prefix[-1]) + 1)}
    return bounds, set(rest) == {Wildcard.MANY}


def regex(pattern: Pattern, ignore_case: bool) -> str:
    """In PCRE's syntax. Each piece between two % is matched once, so no text makes it backtrack."""
    pieces = [""]
    for item in pattern:
        if item is Wildcard.MANY:
            pieces.append("")
        else:
            pieces[-1] += "." if isinstance(item, Wildcard) else _literal(item, ignore_case)
    if len(pieces) == 1:
        return rf"(?s)\A{pieces[0]}\z"
    first, *middle, last = pieces
    middle = [piece for piece in middle if piece]
    if not first and len(middle) + bool(last) <= 1:
        return "(?s)" + (rf"{last}\z" if last else "".join(middle))
    # (*COMMIT) fixes a piece at its first place, found by PCRE's quick search for a start.
    start = rf"\A{first}" if first else middle.pop(0) + "(*COMMIT)"
    return (
        "(?s)" + start + "".join(f"(?>.*?{p})" for p in middle) + (rf".*{last}\z" if last else "")
    )


def _literal(character: str, ignore_case: bool) -> str:
    if ignore_case and not character.isascii():
        raise Unpushable("MongoDB maps the case of letters beyond ASCII otherwise")
    if ignore_case and character.isalpha():
        lower = character.lower()
        return f"[{lower}{lower.upper()}{_ALSO_LOWERS_TO.get(lower, '')}]"
    return r"\x00" if character == "\0" else re.escape(character)
