"""A value of a result as JSON."""

import base64
import json
import math
from datetime import date, time
from decimal import Decimal
from typing import Any


def as_json(value: Any) -> str:
    """The standard encoder would round a Decimal, and write NaN, which is not JSON."""
    if isinstance(value, dict):
        return (
            "{"
            + ",".join(f"{as_json(str(key))}:{as_json(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    if isinstance(value, date | time | bytes):
        value = base64.b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()
    return json.dumps(value, ensure_ascii=False, default=str)
