"""A value of a result as JSON."""

import base64
import json
import math
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from typing import Any

from duckdb.sqltypes import DuckDBPyType


def as_json(value: Any) -> str:
    """The standard encoder would round a Decimal, and write NaN, which is not JSON."""
    if isinstance(value, dict):
        members = (f"{as_json(str(key))}:{as_json(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    if isinstance(value, date | time | bytes):
        value = base64.b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()
    return value if type(value) is _Digits else json.dumps(value, ensure_ascii=False, default=str)


class _Digits(str):
    """A number of a JSON value, which is written again as it was."""


def json_encoder(type: DuckDBPyType) -> Callable[[Any], str]:
    """As `as_json`, but values of the type JSON are nested at any depth, and not quoted."""
    if "JSON" not in str(type):
        return as_json
    return lambda value: as_json(_parsed(value, type))


def _parsed(value: Any, type: Any) -> Any:
    if value is None:
        return None
    if type.id in ("list", "array"):
        return [_parsed(item, type.children[0][1]) for item in value]
    if type.id == "map":
        return {key: _parsed(item, type.children[1][1]) for key, item in value.items()}
    if type.id == "struct" and isinstance(value, dict):
        return {name: _parsed(value[name], inner) for name, inner in type.children}
    return json.loads(value, parse_float=_Digits) if str(type) == "JSON" else value
