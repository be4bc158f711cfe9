"""`ObjectId(...)` and `ISODate(...)`, as MongoDB's shell prints them, rewritten as plain SQL.

An ObjectId reads as hex text, so a call becomes that text, which the planner sends to an index like
any other. A comment marks the expression, so that a write can store the value as an ObjectId.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from mongosql.errors import DataError, ProgrammingError
from mongosql.sql.edits import Edit, Span, spliced
from mongosql.sql.names import AS_DATE
from mongosql.sql.tokens import Token, tokenize

FUNCTIONS = ("objectid", "isodate")
MAX_NESTING = 4

MARK = "(/*ObjectId*/"
_OF_NAMED = f"{MARK}lower(CAST("
_HEX = "[0-9a-fA-F]{24}"
_NOT_HEX = "ObjectId takes 24 hexadecimal digits, unlike "
# The text before and after an argument that is not a literal. The lambda computes it only once.
_AROUND = {
    "objectid": (
        f"{MARK}list_transform([CAST(",
        f" AS VARCHAR)], lambda __id: CASE WHEN regexp_full_match(__id, '{_HEX}') THEN lower(__id)"
        f" WHEN __id IS NOT NULL THEN error('{_NOT_HEX}''' || left(__id, 50) || '''') END)[1])",
    ),
    "isodate": (f"{AS_DATE}(timezone('UTC', CAST(", " AS TIMESTAMPTZ)))"),
}
_WITHOUT_ARGUMENT = {
    "objectid": f"{MARK}printf('%08x%.16s', epoch_ms(now()) // 1000, md5(uuid()::VARCHAR)))",
    "isodate": f"{AS_DATE}(timezone('UTC', now()))",
}
# After any other word, the name is that of a table, as in `INSERT INTO objectid (a)`.
_BEFORE_A_VALUE = {
    *(
        "SELECT",
        "DISTINCT",
        "ALL",
        "WHERE",
        "ON",
        "BY",
        "HAVING",
        "QUALIFY",
        "RETURNING",
        "DEFAULT",
    ),
    *("AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "CASE", "WHEN", "THEN", "ELSE"),
}


def rewritten_literal(tokens: list[Token], at: int) -> Iterator[Edit]:
    """The edits for the call whose name is this token."""
    close = _closing(tokens, at + 1)
    if not _is_call(tokens, at, close):
        return
    function, inner = tokens[at].text.lower(), tokens[at + 2 : close]
    whole = Span(tokens[at].start, tokens[close].end)
    if not inner:
        yield Edit(whole, _WITHOUT_ARGUMENT[function])
    elif len(inner) == 1 and (sql := _constant(function, inner[0].text)):
        yield Edit(whole, sql)
    else:
        before, after = _AROUND[function]
        # The planner can evaluate these forms, and `checked_object_id` tests their values.
        if function == "objectid" and [token.text for token in inner] == ["?"]:
            before = MARK
            after = ")"
        elif function == "objectid" and len(inner) == 2 and inner[0].text in ("$", ":"):
            before, after = _OF_NAMED, " AS VARCHAR)))"  # Its other uses must keep their case.
        yield Edit(Span(whole.start, inner[0].start), before)
        yield Edit(Span(inner[-1].end, whole.end), after)


def _closing(tokens: list[Token], opening: int) -> int:
    """The limit on nesting keeps the searches of all calls linear in the statement's length."""
    calls = [0]  # How many of the open brackets are those of our functions, at each depth.
    for at in range(opening, len(tokens)):
        if tokens[at].text == "(":
            calls.append(calls[-1] + (tokens[at - 1].text.lower() in FUNCTIONS))
            if calls[-1] > MAX_NESTING:
                raise ProgrammingError("Calls of ObjectId or ISODate are nested too deeply.")
        elif tokens[at].text == ")":
            calls.pop()
            if len(calls) == 1:
                return at
    raise ProgrammingError("Syntax error: expected ), but the statement ends.")


def _is_call(tokens: list[Token], at: int, close: int) -> bool:
    before = [token.text.upper() for token in tokens[max(at - 2, 0) : at]]
    after = [token.text.upper() for token in tokens[close + 1 : close + 3]]
    if not before or after in (["AS", "("], ["AS", "MATERIALIZED"], ["AS", "NOT"]):
        return False
    if before[-1] == "ON" and "INDEX" in (token.text.upper() for token in tokens[1:3]):
        return False
    is_operator = tokens[at - 1].kind == "operator" and before[-1] not in (".", ")")
    return is_operator or before[-1] in _BEFORE_A_VALUE or before == ["DISTINCT", "FROM"]


def _constant(function: str, argument: str) -> str | None:
    """Text in double quotes, as older shells print it, is a column unless it is a valid value."""
    if len(argument) < 2 or argument[0] not in "'\"":
        return None
    text = argument[1:-1]
    if function == "objectid" and re.fullmatch(_HEX, text):
        return f"{MARK}'{text.lower()}')"
    if function == "isodate":
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return f"{AS_DATE}(CAST('{moment}' AS TIMESTAMP))"
    if argument[0] == '"':
        return None
    if function == "objectid":
        raise DataError(f"{_NOT_HEX}{text[:50]!r}.")
    raise DataError(f"ISODate takes a time such as '2025-03-01T12:00:00Z', unlike {text[:50]!r}.")


def object_id_parameters(sql: str, parameters: Mapping[int, str]) -> dict[str, bool]:
    """The parameters that are the argument of ObjectId, and whether each has no other use."""
    return {
        name: sql.endswith(MARK, 0, at)
        for at, name in parameters.items()
        if sql.endswith((MARK, _OF_NAMED), 0, at)
    }


def checked_object_id(value: Any, lowers: bool) -> Any:
    if value is not None and not (isinstance(value, str) and re.fullmatch(_HEX, value)):
        raise DataError(f"{_NOT_HEX}{value!r:.52}.")
    return value.lower() if value and lowers else value


def with_object_ids_as(sql: str, replacement: str) -> str | None:
    """The SQL with another expression in place of each ObjectId, or None if it has none."""
    tokens = tokenize(sql) if MARK in sql else []
    edits = list[Edit]()
    for at, token in enumerate(tokens):
        if sql.startswith(MARK, token.start) and not (edits and token.start < edits[-1].span.end):
            edits.append(Edit(Span(token.start, tokens[_closing(tokens, at)].end), replacement))
    return spliced(sql, edits) if edits else None


def as_typed(sql: str) -> str:
    """The SQL for a message, without the marks."""
    return sql.replace(MARK, "ObjectId(")
