"""Recent translations, with placeholders for the constants that a WHERE compares with columns."""

import re
import time
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from mongosql.dbapi.bridge.columns import ColumnOrigin
from mongosql.sql.text import literal

PLACEHOLDER = "\0"  # It stands on both sides of a constant's number. A translated string has none.
MAX_TEMPLATES = 100
MAX_TEXT = 4000  # characters

_CONSTANT = re.compile(r"`[^`]*`|'([^']*)'|(?<![.$@])(\d{1,18})(?![\w.$])|[\w$]+")
_NEEDS_A_LEXER = re.compile(r"""["\\#\0]|/\*|--|''""")
_NOT_PLAIN = re.compile("[\0\udc80-\udcff]")


class StatementShape(NamedTuple):
    """A statement's text without its numbers and strings, and those followed by its parameters."""

    key: Hashable
    constants: list[Any]

    @classmethod
    def of(cls, sql: str, parameters: Sequence[Any]) -> "StatementShape | None":
        if len(sql) > MAX_TEXT or _NEEDS_A_LEXER.search(sql):
            return None
        constants: list[Any] = []

        def cut(found: re.Match[str]) -> str:
            if not found.lastindex:
                return found[0]
            constants.append(found[1] if found.lastindex == 1 else int(found[2]))
            return PLACEHOLDER * len(found[2]) if found[0].startswith("0") else PLACEHOLDER

        text = _CONSTANT.sub(cut, sql)
        constants += parameters
        return cls((text, *map(type, constants)), constants)


def fits_a_placeholder(value: Any) -> bool:
    if type(value) is str:
        return not _NOT_PLAIN.search(value)
    return type(value) is int and 0 <= value < 2**63


def filled(sql: str, constants: Sequence[Any]) -> str:
    pieces = sql.split(PLACEHOLDER)
    values = (constants[int(number)] for number in pieces[1::2])
    pieces[1::2] = [literal(value) if type(value) is str else str(value) for value in values]
    return "".join(pieces)


class Template(NamedTuple):
    """A translated query. It also serves other values of the constants that have `placeholders`."""

    sql: str
    constants: list[Any]
    placeholders: set[int]
    origins: Sequence[ColumnOrigin | None]
    scales: Sequence[int | None]
    until: float  # As long as the catalog trusts a table's name.

    def fits(self, constants: Sequence[Any]) -> bool:
        return time.monotonic() < self.until and all(
            fits_a_placeholder(new) if at in self.placeholders else repr(new) == repr(old)
            for at, (old, new) in enumerate(zip(self.constants, constants, strict=True))
        )
