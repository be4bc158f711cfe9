"""Filters on the elements of an array, as `$elemMatch`.

A filter on one element is written with whole paths, such as `items.price`, until it is wrapped.
"""

from collections.abc import Callable
from typing import Any

from mongosql.pushdown.mql.match import (
    MAX_RANGES,
    NAN,
    NEVER,
    Match,
    all_of,
    any_of,
    with_each_test,
)
from mongosql.pushdown.statistics import Document
from mongosql.schema import ANYTHING, BsonType, aliases

ELEM_MATCH = "$elemMatch"
# MongoDB tests the negation first, and so looks only at the first element of an array.
NO_ARRAY = {"$not": {ELEM_MATCH: {"$exists": True}}, "$type": aliases(ANYTHING - {BsonType.ARRAY})}
ONE_TEST = "$elemMatch cannot hold all of its tests"

_LOGICAL = ("$and", "$or")
_POSITIVE = {"$eq", "$in", "$lt", "$lte", "$gt", "$gte", "$regex"}


def keys_in(filter: Document) -> set[str]:
    parts = (part for key in _LOGICAL for part in filter.get(key, ()))
    return set(filter).difference(_LOGICAL).union(*map(keys_in, parts))


def is_of_scalars(test: Document) -> bool:
    """Whether an `$elemMatch` tests the element itself, and not its members."""
    return any(key[0] == "$" and key not in _LOGICAL for key in test)


def unwrapped(array: str, test: Document) -> Document:
    """The filter on one element that an `$elemMatch` holds."""
    return {array: test} if is_of_scalars(test) else _renamed(test, lambda key: f"{array}.{key}")


def relative(array: str, filter: Document) -> Document:
    """A filter on the members of one element, as an `$elemMatch` holds it."""
    return _renamed(filter, lambda key: key.removeprefix(f"{array}."))


def wrapped(array: str, filter: Document) -> Match:
    """Passes the documents in which one element passes the whole filter."""
    if filter == NEVER.filter:
        return NEVER
    if array not in keys_in(filter):
        return Match({array: {ELEM_MATCH: relative(array, filter)}})
    choices = _choices(array, filter)
    return any_of(Match({array: {ELEM_MATCH: tests}}, why) for tests, why in choices)


def some_element(array: str, filter: Document) -> Match:
    """The same, without `$elemMatch` for one test, which then finds a value that is no array."""
    return Match(of_any_element(filter)) if _is_one_test(filter) else wrapped(array, filter)


def of_any_element(filter: Document) -> Document:
    """Spells a test for NaN so that `all_of` keeps it beside a bound that another element meets."""

    def kept(key: str, tests: Document) -> Match:
        return Match({key: {"$in": [NAN]} if tests == {"$eq": NAN} else tests})

    return with_each_test(filter, kept)


def no_element(array: str, filter: Document) -> Match:
    if (match := wrapped(array, filter)).why_inexact:
        return Match({}, match.why_inexact)
    parts = match.filter.get("$or", [match.filter]) if match != NEVER else []
    return all_of(Match({array: {"$not": part[array]}}) for part in parts)


def passes_null(filter: Document) -> bool:
    """Whether a document without any field may pass."""

    def passes(key: str, tests: Any) -> bool:
        if key in _LOGICAL:
            return (all if key == "$and" else any)(map(passes_null, tests))
        return all(name == "$not" or (name, test) == ("$eq", None) for name, test in tests.items())

    return all(passes(*item) for item in filter.items())


def _is_one_test(filter: Document) -> bool:
    [(key, tests), *others] = filter.items()
    if others or key == "$and":
        return False
    if key == "$or":
        return all(map(_is_one_test, tests))
    values = tests.get("$in", tests.values())
    return len(tests) == 1 and tests.keys() <= _POSITIVE and None not in values


def _renamed(filter: Document, change: Callable[[str], str]) -> Document:
    renamed: Document = {}
    for key, tests in filter.items():
        if key in _LOGICAL:
            renamed[key] = [_renamed(part, change) for part in tests]
        else:
            renamed[change(key)] = tests
    return renamed


def _choices(array: str, filter: Document) -> list[Match]:
    """Sets of tests, of which a scalar must pass one. For scalars, `$elemMatch` has no `$or`."""
    factors = [_choices(array, part) for part in filter.get("$and", ())]
    if "$or" in filter:
        factors.append([choice for part in filter["$or"] for choice in _choices(array, part)])
    choices = [Match(filter.get(array, {}))]
    for factor in factors:
        if len(choices) * len(factor) > MAX_RANGES and choices[0].filter:
            return [choice.inexact(ONE_TEST) for choice in choices]
        choices = [_merged(first, second) for first in choices for second in factor]
    return choices


def _merged(first: Match, second: Match) -> Match:
    is_lost = any(first.filter.get(name, value) != value for name, value in second.filter.items())
    why = first.why_inexact or second.why_inexact or (ONE_TEST if is_lost else "")
    return Match(first.filter | second.filter, why)
