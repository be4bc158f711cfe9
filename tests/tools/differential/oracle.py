"""What each use of a field of several kinds gives, worked out from the stored value alone.

Nothing here uses the driver or DuckDB. A test gives True, False, None or MISMATCH.
"""

import contextlib
import json
import re
from datetime import datetime
from decimal import Decimal

from bson import Decimal128, ObjectId

MISMATCH = object()
UNDEFINED = object()
CONTAINERS = {"document", "array"}
_KINDS = {
    "boolean": bool,
    "number": int | float | Decimal128,
    "text": str | ObjectId,
    "time": datetime,
    "document": dict,
    "array": list,
}


def kind(value):
    return next((name for name, classes in _KINDS.items() if isinstance(value, classes)), None)


def scalar(value):
    """A value that Python can compare with the others of its kind."""
    if kind(value) == "number":
        return float(str(value))
    return str(value) if kind(value) == "text" else value


def spelling(value):
    return str(value).lower() if kind(value) == "boolean" else str(value)


def _extended(value):
    if isinstance(value, datetime):
        return {"$date": f"{value.isoformat()}Z"}
    if value is UNDEFINED:
        return {"$undefined": True}
    return {"$oid" if isinstance(value, ObjectId) else "$numberDecimal": str(value)}


def form_of(values):
    """How a field with these values is returned."""
    kinds = set(map(kind, values)) - {None}
    return "own" if len(kinds) < 2 else "json" if kinds & CONTAINERS else "text"


def returned(value, form):
    if not kind(value):
        return None
    if form == "json" or kind(value) in CONTAINERS:
        return json.dumps(value, default=_extended, separators=(",", ":"))
    return spelling(value) if form == "text" else scalar(value)


def as_double(value, form):
    """TRY_CAST, which sees the returned form."""
    if kind(value) == "boolean":
        return None if form == "text" else float(value)
    if not (form == "json" and isinstance(value, Decimal128)):
        with contextlib.suppress(ValueError):
            return float(str(value))
    return None


def _spells(text, value):
    if kind(value) == "number":
        return text == f"{Decimal(str(value)).normalize():f}"
    if kind(value) == "time" and re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\dZ?)?", text):
        return datetime.fromisoformat(text.removesuffix("Z")) == value
    return kind(value) == "boolean" and text == spelling(value)


def same(value, other, is_literal=True):
    """A string in the statement has no kind of its own, so it also stands for what it spells."""
    if not kind(value) or kind(value) in CONTAINERS:
        return False
    if kind(value) == kind(other):
        return scalar(value) == scalar(other)
    if isinstance(other, str):
        return spelling(value) == other or (is_literal and _spells(other, value))
    return isinstance(value, str) and _spells(value, other)


def matching(value, matches):
    """An equality or a pattern, given as a test of one scalar."""
    if kind(value) == "array" and any(matching(i, matches) for i in value if kind(i) != "array"):
        return MISMATCH
    return kind(value) not in CONTAINERS and matches(value) if kind(value) else None


def as_text(value, function):
    if kind(value) in CONTAINERS:
        return MISMATCH
    return function(spelling(value)) if kind(value) else None


def as_kind(value, wanted, function):
    if kind(value) == wanted:
        return function(scalar(value))
    return MISMATCH if kind(value) else None


def as_list(value):
    return value if kind(value) == "array" else [value] if kind(value) else None


def member(value, name):
    if kind(value) == "array":
        holders = [item for item in value if kind(item) == "document" and kind(item.get(name))]
        return MISMATCH if holders else None
    return value.get(name) if kind(value) == "document" else None


def all_of(tests, is_filter):
    """A filter drops a row for which another condition is NULL, so no mismatch counts there."""
    order = [False, None, MISMATCH] if is_filter else [False, MISMATCH, None]
    return next((outcome for outcome in order if outcome in tests), True)


def any_of(tests):
    return next((outcome for outcome in (True, MISMATCH, None) if outcome in tests), False)


def negated(test):
    return not test if isinstance(test, bool) else test


def commonest(kinds, sampled):
    """Those among the kinds that the sample has most often."""
    counts = {name: sum(kind(value) == name for value in sampled) for name in kinds}
    return [name for name in sorted(kinds) if counts[name] == max(counts.values())]


def loosely(value):
    """The same for a value in each of the forms in which it can be returned."""
    if isinstance(value, str):
        for parse in (json.loads, datetime.fromisoformat):
            with contextlib.suppress(ValueError):
                return loosely(parse(value))
    if isinstance(value, dict):
        if value.keys() & {"$date", "$oid", "$numberDecimal", "$undefined"}:
            return None if "$undefined" in value else loosely(*value.values())
        members = ((name, loosely(inner)) for name, inner in sorted(value.items()))
        return {name: inner for name, inner in members if inner is not None}
    if isinstance(value, list):
        return list(map(loosely, value))
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    return float(value) if type(value) in (int, Decimal) else value
