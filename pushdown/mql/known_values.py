"""Whether a filter can pass any row in which some text columns have known values.

A provider uses it to skip the parts of its table that a filter rules out, such as the collections
of `read_collections`. Strings are compared as SQL compares them.
"""

import operator
from collections.abc import Mapping
from typing import Any

from mongosql.pushdown.statistics import Document

_COMPARISONS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}


def may_pass(filter: Document, known: Mapping[str, str]) -> bool:
    """False only if no such row passes. A test that is not understood is taken to pass."""
    for key, tests in filter.items():
        if key in ("$and", "$or"):
            parts = (may_pass(part, known) for part in tests)
            if not (all(parts) if key == "$and" else any(parts)):
                return False
        elif key in known and not all(_passes(known[key], *test) for test in tests.items()):
            return False
    return True


def _passes(value: str, test: str, operand: Any) -> bool:
    if test in ("$eq", "$in"):
        return value in (operand if test == "$in" else [operand])
    if test in ("$ne", "$nin"):
        return value not in (operand if test == "$nin" else [operand])
    if test in _COMPARISONS and isinstance(operand, str):
        return bool(_COMPARISONS[test](value, operand))
    return True
