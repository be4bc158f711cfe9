"""Filters in MongoDB's query language, and how they combine."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mongosql.pushdown.statistics import Document

NAN = math.nan
MAX_RANGES = 200  # of an index, for one condition


class Match(NamedTuple):
    """A filter that passes every document whose row satisfies a condition.

    If `why_inexact` is empty, the filter passes no other document that fits the schema. A document
    with a type mismatch may pass or not. The scan reads the columns that a filter tests, so it
    notices those that pass.
    """

    filter: Document
    why_inexact: str = ""

    def inexact(self, why_inexact: str) -> "Match":
        """Returns the same filter, marked as passing more than the condition does."""
        return Match(self.filter, self.why_inexact or why_inexact)


ALWAYS = Match({})
NEVER = Match({"_id": {"$in": []}})


def operators(filter: Document) -> set[str]:
    """The keys of a filter and of its tests, also inside `$and` and `$or`."""
    parts = [*filter.get("$and", ()), *filter.get("$or", ())]
    parts += [test for test in filter.values() if isinstance(test, dict)]
    return set(filter).union(*map(operators, parts))


def all_of(matches: Iterable[Match]) -> Match:
    matches = list(matches)
    why_inexact = next((match.why_inexact for match in matches if match.why_inexact), "")
    filters = _flattened("$and", [match.filter for match in matches if match.filter])
    filters = _with_joined_bounds(filters)
    if NEVER.filter in filters:
        return NEVER
    merged: Document = {}
    rest = []
    for filter in _without_needless_nan(filters):
        for key, test in filter.items():
            if key not in merged:
                merged[key] = test
            elif not key.startswith("$") and not merged[key].keys() & test.keys():
                merged[key] = merged[key] | test
            elif merged[key] != test:
                rest.append({key: test})
    return Match({"$and": [merged, *rest]} if rest else merged, why_inexact)


def any_of(matches: Iterable[Match]) -> Match:
    matches = [match for match in matches if match.filter != NEVER.filter]
    why_inexact = next((match.why_inexact for match in matches if match.why_inexact), "")
    if ALWAYS in matches:
        return ALWAYS
    if not all(match.filter for match in matches):
        return Match({}, why_inexact)
    if not matches:
        return NEVER
    matches = [match for match in matches if not _has_its_nan(match.filter, matches)]
    if all(match.filter == matches[0].filter for match in matches):
        return Match(matches[0].filter, why_inexact)
    return Match({"$or": _flattened("$or", [match.filter for match in matches])}, why_inexact)


def _has_its_nan(filter: Document, others: list[Match]) -> bool:
    """Whether the filter only asks for NaN, which a negated bound among the others passes."""
    [(key, tests), *more] = filter.items()
    if more or not isinstance(tests, dict) or tests != {"$eq": NAN}:
        return False
    negations = (other.filter.get(key, {}) for other in others if len(other.filter) == 1)
    return any(
        tests.keys() == {"$not", "$ne"} and tests["$not"].keys() <= {"$lt", "$lte"}
        for tests in negations
    )


def with_each_test(filter: Document, change: Callable[[str, Any], Match]) -> Document:
    """The filter with another in place of each key and its tests, also inside `$and` and `$or`."""
    if filter == NEVER.filter:
        return filter
    parts = []
    for key, tests in filter.items():
        if key in ("$and", "$or"):
            inner = (Match(with_each_test(part, change)) for part in tests)
            parts.append(all_of(inner) if key == "$and" else any_of(inner))
        else:
            parts.append(change(key, tests))
    return all_of(parts).filter


def _flattened(operator: str, filters: list[Document]) -> list[Document]:
    return [
        part
        for filter in filters
        for part in (filter[operator] if filter.keys() == {operator} else [filter])
    ]


def or_nan(key: str, test: Document) -> Match:
    """NaN is greater than every number in SQL, and is in no range in MongoDB."""
    return Match({"$or": [{key: test}, {key: {"$eq": NAN}}]})


def _with_joined_bounds(filters: list[Document]) -> list[Document]:
    """Turns `(low OR other types) AND (high OR other types)` into one range of an index."""
    joined: list[Document] = []
    seen: dict[str, int] = {}
    for filter in filters:
        match filter:
            case {"$or": [bound, others]} if len(filter) == 1 and _tests_only_type(others):
                if (at := seen.setdefault(repr(others), len(joined))) < len(joined):
                    both = all_of([Match(joined[at]["$or"][0]), Match(bound)])
                    joined[at] = {"$or": [both.filter, others]}
                    continue
        joined.append(filter)
    return joined


def _tests_only_type(filter: Document) -> bool:
    return all(isinstance(test, dict) and test.keys() == {"$type"} for test in filter.values())


def _without_needless_nan(filters: list[Document]) -> list[Document]:
    """Below an upper bound there is no NaN, and a plain range makes one index scan."""
    bounded = [
        {key: {"$eq": NAN}}
        for filter in filters
        for key, test in filter.items()
        if not key.startswith("$") and test.keys() & {"$lt", "$lte"}
    ]
    return [
        filter["$or"][0]
        if len(filter) == 1 and len(filter.get("$or", ())) == 2 and filter["$or"][1] in bounded
        else filter
        for filter in filters
    ]
