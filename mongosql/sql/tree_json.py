"""Syntax trees to and from JSON, at any depth that DuckDB allows.

Python's `json` recurses, and gives up on a chain such as `a + b + c` of some 300 operators.
"""

import json
import re
from typing import Any

from mongosql.sql.syntax import Syntax

_PIECE = re.compile(r"""[{}]|(?:[^{}"]++|"(?:[^"\\]++|\\.)*+")++""")


def from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        pass
    # Each object is read when it closes, with NaN standing for the objects inside it.
    unclosed: list[tuple[list[str], list[Syntax]]] = [([], [])]
    for piece in _PIECE.findall(text):
        if piece == "{":
            unclosed[-1][0].append("NaN")
            unclosed.append(([], []))
        unclosed[-1][0].append(piece)
        if piece == "}":
            node = _read(*unclosed.pop())
            unclosed[-1][1].append(node)
    return _read(*unclosed.pop())


def _read(pieces: list[str], inner: list[Syntax]) -> Any:
    return json.loads("".join(pieces), parse_constant=lambda _: inner.pop(0))


def to_json(tree: Syntax) -> str:
    try:
        return json.dumps(tree, check_circular=False)
    except RecursionError:
        pass
    pieces = []
    pending: list[Any] = [("", tree, "")]  # Values, with the text before and after each.
    while pending:
        before, value, after = pending.pop()
        if not (value and isinstance(value, dict | list)):
            pieces += [before, json.dumps(value), after]
            continue
        if isinstance(value, dict):
            opening, closing = "{}"
            members = [[f", {json.dumps(key)}: ", inner, ""] for key, inner in value.items()]
        else:
            opening, closing = "[]"
            members = [[", ", inner, ""] for inner in value]
        members[0][0] = before + opening + members[0][0].removeprefix(", ")
        members[-1][2] = closing + after
        pending += reversed(members)
    return "".join(pieces)
