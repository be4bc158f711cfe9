"""Translates DuckDB's regular expressions (RE2) into MongoDB's (PCRE), where both mean the same.

PCRE backtracks, and a filter takes a string on which it gives up for one that does not match. So a
translation also says up to what length of a string that cannot happen.
"""

import re
from typing import NamedTuple

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.mql.patterns import MAX_LENGTH

MAX_STEPS = 200_000  # from one starting point. PCRE's own limit is fifty times that.
MAX_COUNT = 1_000  # RE2's limit for {n}.
SHORTEST_BOUND = 50  # characters. With a lower one, few strings could be tested.
LONGEST_BOUND = 20_000

_TOKEN = re.compile(
    r"(?P<set>\[\^?(?:[^\]\[\\]|\\.)+\])|(?P<escape>\\.)|(?P<open>\((?:\?:)?)"
    r"|(?P<repeat>(?:[*+?]|\{(?P<least>\d{1,4})(?P<comma>,(?P<most>\d{1,4})?)?\})\??)|.",
    re.DOTALL,
)
_SET_ITEM = re.compile(r"(\\.|.)(?:-(\\.|.))?", re.DOTALL)
# RE2's classes are ASCII's, and its spaces lack the vertical tab.
_CLASSES = {r"\d": "0-9", r"\w": "0-9A-Za-z_", r"\s": r"\t\n\f\r "}
_CONTROLS = {r"\t": "\t", r"\n": "\n", r"\r": "\r", r"\f": "\f"}
_ANCHORS = {"^": r"\A", "$": r"\z", r"\A": r"\A", r"\z": r"\z", r"\b": r"\b"}
_ALSO_FOLDS_TO = {"k": "\u212a", "s": "\u017f"}
_UNUSUAL = "MongoDB may read its regular expression otherwise"


class Regex(NamedTuple):
    """A pattern in PCRE's syntax."""

    pattern: str
    longest: int | None  # If set, PCRE may give up on a longer string.
    prefix: str  # Each string that matches begins with it.


class _Part(NamedTuple):
    """A part of a pattern, and how much PCRE may have to try for it."""

    pattern: str
    ways: int = 1
    loops: int = 0  # Each multiplies the ways by the string's length.


def translate(text: str, options: str, is_whole: bool) -> Regex:
    """With `is_whole`, the pattern must match all of a string."""
    if len(text) > MAX_LENGTH or "\0" in text or options not in ("", "c", "i"):
        raise Unpushable(_UNUSUAL)
    ignores_case = options == "i" or text.startswith("(?i)")
    text = text.removeprefix("(?i)")
    parser = _Parser(text, ignores_case)
    whole = parser.alternatives()
    if parser.tokens:
        raise Unpushable(_UNUSUAL)
    longest = None
    if whole.loops or whole.ways > MAX_STEPS:
        longest = min(int((MAX_STEPS / whole.ways) ** (1 / max(whole.loops, 1))), LONGEST_BOUND)
        if longest < SHORTEST_BOUND:
            raise Unpushable("MongoDB may give up on its regular expression")
    start = re.match(r"[\w ]*(?![*?{])", text.removeprefix("^"))
    has_prefix = (is_whole or text[:1] == "^") and "|" not in text and not ignores_case
    pattern = rf"\A(?:{whole.pattern})\z" if is_whole else whole.pattern
    return Regex(pattern, longest, start[0] if start and has_prefix else "")


class _Parser:
    """Reads the syntax that is common, and refuses all else."""

    def __init__(self, text: str, ignores_case: bool) -> None:
        self.tokens = list(_TOKEN.finditer(text))[::-1]
        self._ignores_case = ignores_case

    def _sees(self, *texts: str) -> bool:
        return bool(self.tokens) and self.tokens[-1][0] in texts

    def alternatives(self) -> _Part:
        parts = [self._sequence()]
        while self._sees("|"):
            self.tokens.pop()
            parts.append(self._sequence())
        pattern = "|".join(part.pattern for part in parts)
        return _Part(pattern, sum(part.ways for part in parts), max(part.loops for part in parts))

    def _sequence(self) -> _Part:
        whole = _Part("")
        while self.tokens and not self._sees("|", ")"):
            part = self._repeated()
            pattern = whole.pattern + part.pattern
            whole = _Part(pattern, whole.ways * part.ways, whole.loops + part.loops)
        return whole

    def _repeated(self) -> _Part:
        if self._sees(*_ANCHORS):
            return _Part(_ANCHORS[self.tokens.pop()[0]])
        atom = self._atom()
        if not (self.tokens and self.tokens[-1]["repeat"]):
            return atom
        repeat = self.tokens.pop()
        pattern = atom.pattern + repeat[0]
        if repeat[0][0] == "?":
            return _Part(pattern, atom.ways + 1, atom.loops)
        least = int(repeat["least"] or 0)
        most = int(repeat["most"] or least)
        if atom.ways > 1 or atom.loops or not least <= most <= MAX_COUNT:
            raise Unpushable("MongoDB may give up on its regular expression")
        if repeat["most"] or (repeat["least"] and not repeat["comma"]):
            return _Part(pattern, most - least + 1)
        return _Part(pattern, loops=1)

    def _atom(self) -> _Part:
        token = self.tokens.pop()
        text = token[0]
        if token["open"]:
            inner = self.alternatives()
            if not self._sees(")"):
                raise Unpushable(_UNUSUAL)
            self.tokens.pop()
            return inner._replace(pattern=f"(?:{inner.pattern})")
        if token["repeat"] or text in ("[", "{", "\\"):
            raise Unpushable(_UNUSUAL)
        if text == ".":
            return _Part(r"[^\n]")
        if token["set"]:
            negation = "^" if text[1] == "^" else ""
            items = _SET_ITEM.findall(text[1 + len(negation) : -1])
            return _Part(f"[{negation}{''.join(self._range(*item) for item in items)}]")
        if text.lower() in _CLASSES:
            return _Part(f"[{'^' * text[1].isupper()}{self._range(text.lower(), '')}]")
        members = self._range(text, "")
        return _Part(f"[{members}]" if self._ignores_case else members)

    def _range(self, first: str, last: str) -> str:
        """The members of a set that one character, class or range stands for."""
        if first in _CLASSES and not last:
            others = _ALSO_FOLDS_TO.values() if self._ignores_case and first == r"\w" else ()
            return _CLASSES[first] + "".join(others)
        low, high = _character(first), _character(last or first)
        if low > high or (self._ignores_case and not high.isascii()):
            raise Unpushable(_UNUSUAL)
        members = re.escape(low) + (f"-{re.escape(high)}" if last else "")
        if self._ignores_case:
            letters = filter(str.isalpha, map(chr, range(ord(low), ord(high) + 1)))
            members += "".join(c.swapcase() + _ALSO_FOLDS_TO.get(c.lower(), "") for c in letters)
        return members


def _character(text: str) -> str:
    if len(text) > 1 and text not in _CONTROLS and (text[1].isalnum() or not text.isascii()):
        raise Unpushable(_UNUSUAL)
    return _CONTROLS.get(text, text[-1])
