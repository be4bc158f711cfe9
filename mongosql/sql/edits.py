"""Replaces spans of SQL text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_JOINED = re.compile(r"""[\w$'"]{2}""")


class Span(NamedTuple):
    """A range of character offsets in the SQL text."""

    start: int
    end: int


class Edit(NamedTuple):
    """A replacement for a span of the SQL text."""

    span: Span
    text: str


def insertion(offset: int, sql: str) -> Edit:
    return Edit(Span(offset, offset), sql)


def edited(sql: str, edits: Iterable[Edit]) -> str:
    """Replace whole tokens, with a space wherever the new text would join its neighbour."""

    def apart(edit: Edit) -> Edit:
        (start, end), text = edit
        before = " " if _JOINED.fullmatch(sql[max(start - 1, 0) : start] + text[:1]) else ""
        after = " " if _JOINED.fullmatch(text[-1:] + sql[end : end + 1]) else ""
        return Edit(edit.span, before + text + after)

    return spliced(sql, map(apart, edits))


def spliced(sql: str, edits: Iterable[Edit]) -> str:
    """Replace characters. An edit that lies inside another is covered by it.

    Insertions at one offset keep their order, and come before a replacement that starts there.
    """

    def place(edit: Edit) -> tuple[int, bool, int]:
        start, end = edit.span
        return start, end > start, -end

    pieces, position = [], 0
    for (start, end), text in sorted(edits, key=place):
        if start >= position:
            pieces += [sql[position:start], text]
            position = end
    return "".join([*pieces, sql[position:]])
