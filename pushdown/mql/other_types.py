"""Widen a filter so that it also passes what a value of another type could make a match.

A filter is written for the types that the sample showed. A document that passes only the wider
filter does not fit the schema, so the scan notices it and the statement starts again.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from bson import UUID_SUBTYPE, Binary, DatetimeMS, Decimal128, ObjectId, Timestamp

from mongosql.pushdown.mql import brackets, elements, periods
from mongosql.pushdown.mql.ciphertext import or_ciphertext
from mongosql.pushdown.mql.comparisons import stored_forms
from mongosql.pushdown.mql.constants import EPOCH, MICROSECOND
from mongosql.pushdown.mql.elements import ELEM_MATCH, NO_ARRAY
from mongosql.pushdown.mql.match import (
    ALWAYS,
    MAX_RANGES,
    NAN,
    Match,
    all_of,
    any_of,
    with_each_test,
)
from mongosql.pushdown.mql.times import has_other_forms
from mongosql.pushdown.statistics import Document
from mongosql.schema import MAX_PRECISION, NUMBERS, SCALARS, BsonType, Casts, Kind, Type, aliases
from mongosql.uuids import with_legacy_forms

# Each is a range of an index. An array is not, since it is indexed by its elements, and a
# symbol lies among the strings.
_BRACKETS = SCALARS - {BsonType.SYMBOL} | {BsonType.BINARY, BsonType.TIMESTAMP, BsonType.OBJECT}
_DAY = 86_400_000  # milliseconds
_LOWER, _UPPER = {"$gt", "$gte"}, {"$lt", "$lte"}


@dataclass(frozen=True)
class OtherTypes:
    """The fields of one scan that may hold other types than their columns."""

    types: Mapping[str, Type] = field(default_factory=dict)  # Of those columns, by path.
    casts: bool = False  # Any of them may come to cast every string that it can.
    unindexed: frozenset[str] = frozenset()
    is_encrypted: bool = False  # Any field may be stored as ciphertext.
    unique: frozenset[str] = frozenset()  # Those that the index of a CREATE UNIQUE INDEX tests.
    is_collated: bool = False
    lone: frozenset[str] = frozenset()  # The arrays in whose place there may be a single value.
    zone: str = ""
    # The paths that no index serves, each with the innermost array on it, or else with "".
    negated: Mapping[str, str] = field(default_factory=dict)

    def widen(self, filter: Document, except_key: str = "") -> Document:
        """The wider filter. Tests of the path `except_key` stay as they are."""
        if len(filter) == 1 and not except_key and (equality := self._equality(filter)):
            return equality

        def widened(key: str, tests: Document) -> Match:
            match = Match({key: tests}) if key == except_key else self._widened(key, tests, "")
            return Match(with_each_test(match.filter, _by_range)) if key in self.unique else match

        wider = with_each_test(filter, widened) if self.types else filter
        if len(self.unique.intersection(filter)) > 1:
            # Each branch must show that it lies within the compound index.
            parts = [widened(key, filter[key]).filter for key in filter if key in self.unique]
            branches = [part.get("$or", [part]) for part in parts]
            rest = with_each_test(
                {k: t for k, t in filter.items() if k not in self.unique}, widened
            )
            if math.prod(map(len, branches)) <= MAX_RANGES:
                combined = (all_of(map(Match, each)) for each in itertools.product(*branches))
                wider = all_of([Match(rest), any_of(combined)]).filter
        return or_ciphertext(wider) if self.is_encrypted else wider

    def _equality(self, filter: Document) -> Document | None:
        """What `widen` gives for the commonest filter, one equality with a key, at less cost."""
        [(key, tests)] = filter.items()
        value = tests.get("$eq") if isinstance(tests, dict) and len(tests) == 1 else None
        if not (isinstance(value, int | str | ObjectId) and (type := self.types.get(key))):
            return None
        if self.casts or type.decoding.casts or self.is_encrypted or key in self.unique:
            return None
        others = _spellings(type, value, True, self.zone)
        return {key: {"$in": [value, *others]}} if others else filter

    def _widened(self, key: str, tests: Document, array: str) -> Match:
        """`array` is the path of the innermost `$elemMatch` around the tests, or else ""."""
        matches = [Match({key: choice}) for choice in self._choices(key, tests, array)]
        if ELEM_MATCH in tests and key in self.lone:
            # A value that is no array counts as a list of one, which `$elemMatch` does not find.
            one = self._of_one_element(key, tests[ELEM_MATCH])
            is_indexed = not self.unindexed.issuperset(elements.keys_in(one))
            matches.append(all_of([Match({key: NO_ARRAY}), Match(one) if is_indexed else ALWAYS]))
        return any_of(matches)

    def _of_one_element(self, array: str, test: Document) -> Document:
        filter = elements.unwrapped(array, test)
        return with_each_test(filter, lambda key, tests: self._widened(key, tests, array))

    def _choices(self, key: str, tests: Document, array: str) -> list[Document]:
        """Sets of tests, of which a value must pass one. No two are merged, so none can be lost.

        The first has all of `tests`. The others pass only what `tests` was not written for.
        """
        type = self.types.get(key)
        if type and self.negated.get(key) == array and (negation := _by_negation(tests, type)):
            return [negation]
        own, *others = self._of_type(key, tests, type) if type else [tests]
        if not (test := tests.get(ELEM_MATCH)):
            return [own, *others]
        if elements.is_of_scalars(test):
            first, *inner = self._choices(key, test, key)
            inner += [NO_ARRAY] if ELEM_MATCH in test and key in self.lone else []
        else:
            first = elements.relative(key, self._of_one_element(key, test))
            inner = []
        return [own | {ELEM_MATCH: first}, *({ELEM_MATCH: each} for each in inner), *others]

    def _of_type(self, key: str, tests: Document, type: Type) -> list[Document]:
        equal = [tests[name] for name in ("$in",) if name in tests]
        equal += [[tests["$eq"]]] if tests.get("$eq") is not None else []
        unlisted = type.decoding.casts is Casts.ALL or (self.casts and type.is_castable)
        unlisted |= type.kind is Kind.TIMESTAMP and sum(map(len, equal)) > MAX_RANGES
        if tests.keys() & {*_LOWER, *_UPPER, "$regex"} or (equal and unlisted):
            forms = self._other_forms(type, tests) if has_other_forms(type) else {}
            others = _other_brackets(type, tests, forms.keys())
            return [tests, *itertools.chain(*forms.values()), *others]
        if not equal:
            return [tests, *self._beside_null(key, tests, type.decoding.unseen)]
        if not (spellings := _all_spellings(type, equal[-1], self.zone)):
            return [tests]
        if {"$in", "$eq"} <= tests.keys():
            return [tests, {"$in": spellings}]
        rest = {name: value for name, value in tests.items() if name not in ("$eq", "$in")}
        return [{"$in": [*equal[0], *spellings], **rest}]

    def _other_forms(self, type: Type, tests: Document) -> dict[BsonType, list[Document]]:
        """The ranges of Timestamps and of ISO 8601 strings that go with a range of dates."""
        bounds = {name: int(v) for name, v in tests.items() if isinstance(v, DatetimeMS)}
        forms: dict[BsonType, list[Document]] = {}
        if not bounds or not bounds.keys() <= {"$gte", "$lt"}:  # They are another reading's.
            return forms
        low, high = bounds.get("$gte", periods.FIRST), bounds.get("$lt", periods.LAST)
        rest = {name: value for name, value in tests.items() if name not in bounds}
        if BsonType.TIMESTAMP in type.decoding.holds:
            first = max(-(-low // 1000), 0)
            end = min(-(-high // 1000), 2**32)
            seconds = (
                {"$gte": Timestamp(first, 0), "$lte": Timestamp(end - 1, 2**32 - 1)}
                if first < end
                else {}
            )
            forms[BsonType.TIMESTAMP] = [rest | seconds] if seconds else []
        if type.decoding.casts is Casts.ALL and not self.is_collated:
            # An offset moves a time by less than a day, and spaces may come first.
            days = {"$gte": _day(low - _DAY), "$lt": f"{_day(high + _DAY)}~"}
            forms[BsonType.STRING] = [days, {"$gte": "\t", "$lt": "!"}]
        return forms

    def _beside_null(self, key: str, tests: Document, unseen: Set[BsonType]) -> list[Document]:
        """Tests for the values on which MongoDB and SQL disagree whether they are null."""
        is_null = tests.get("$eq", True) is None and elements.passes_null({key: tests})
        if is_null and (BsonType.UNDEFINED in unseen or not unseen):
            in_array: list[Document] = [{"$exists": False}] if "." in key else []
            return [{"$type": ["undefined"]}, *in_array]
        is_negation = tests.keys() <= {"$ne", "$nin", "$not"}
        if BsonType.ARRAY not in unseen or not is_negation or ELEM_MATCH in tests.get("$not", ()):
            return []
        # MongoDB takes an array that has a null for null.
        if key in self.unindexed:
            return [{"$type": ["array"]}]
        return [] if tests == {"$ne": None} else [{"$elemMatch": {"$eq": None}}]


def _by_negation(tests: Document, type: Type) -> Document | None:
    """One test for a number's lower bound and all other types. It is quicker than an `$or`."""
    [(name, bound), *others] = tests.items()
    is_number = type.decoding.holds <= NUMBERS and type.decoding.unseen
    if others or name not in _LOWER or not is_number:
        return None
    return {"$not": {"$lte" if name == "$gt" else "$lt": bound}, "$ne": None}


def _by_range(key: str, tests: Document) -> Match:
    return any_of(Match({key: test}) for test in brackets.within_ranges(tests))


def _day(millis: int) -> str:
    within = min(max(millis, periods.FIRST), periods.LAST)
    return (EPOCH + within * 1000 * MICROSECOND).date().isoformat()


def by_path(tested: Iterable[tuple[str, Type]]) -> dict[str, Type]:
    """An array and its elements have one path, and it is the elements that are compared."""
    return dict(
        sorted(tested, key=lambda pair: (pair[1].kind is not Kind.LIST, pair[1].decoding.casts))
    )


def _other_brackets(type: Type, tests: Document, covered: Set[BsonType]) -> list[Document]:
    """Tests for the values that no range of the column's own type holds."""
    unseen = _BRACKETS if type.decoding.casts else type.decoding.unseen
    numeric = type.kind in (Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL)
    names = _bracket_names(unseen, type.decoding.holds.union(covered), numeric)
    found: list[Document] = [{"$type": list(names)}] if names else []
    # A DOUBLE has its own test for NaN, which is above every number in SQL.
    unbounded = tests.keys() & _LOWER and not tests.keys() & _UPPER
    if numeric and unbounded and type.kind is not Kind.DOUBLE and type.decoding.unseen & NUMBERS:
        found.append({"$eq": NAN})
    return found


@functools.lru_cache
def _bracket_names(
    unseen: frozenset[BsonType], covered: frozenset[BsonType], numeric: bool
) -> tuple[str, ...]:
    names = set(aliases(unseen & _BRACKETS)) - set(aliases(covered))
    if numeric or names >= set(aliases(NUMBERS)):
        names = names - set(aliases(NUMBERS)) | (set() if numeric else {"number"})
    return tuple(sorted(names))


def _all_spellings(type: Type, values: list[Any], zone: str) -> list[Any]:
    if len(values) > MAX_RANGES:
        return [other for value in values for other in _spellings(type, value, False, zone)]
    others = (other for value in values for other in _spellings(type, value, True, zone))
    return list({repr(other): other for other in others}.values())


def _spellings(type: Type, value: Any, few: bool, zone: str) -> list[Any]:
    """The values of other types that may be read as this one. A long list gets only the usual."""
    unseen = type.decoding.unseen
    if type.name == "VARCHAR" or isinstance(value, str | ObjectId):  # A path has many readings.
        if isinstance(value, ObjectId):
            return [str(value)] if BsonType.STRING in unseen else []
        others = (unseen - NUMBERS if type.decoding.holds & NUMBERS else unseen) | {BsonType.STRING}
        forms = stored_forms(value, others)[1:] if isinstance(value, str) else []
        if isinstance(value, str) and BsonType.DATE in unseen:
            forms += [date for date in _dates_spelled(value, zone) if date not in forms]
        return with_legacy_forms(forms, type.decoding.legacy_uuids)
    if BsonType.STRING not in unseen:
        return []
    if isinstance(value, bool):
        return [str(value).lower(), int(value)]
    if isinstance(value, Binary):
        return [str(value.as_uuid())] if value.subtype == UUID_SUBTYPE else []
    if isinstance(value, DatetimeMS):
        return _time_spellings(int(value))
    if isinstance(value, int) and type.kind is Kind.INTEGER:
        return [str(value)]
    number = value.to_decimal() if isinstance(value, Decimal128) else Decimal(repr(value))
    if not number.is_finite() or abs(number.adjusted()) > MAX_PRECISION:
        return []
    whole, _, fraction = f"{number:f}".partition(".") if number else ("0", "", "")
    # Padded forms are not read as the number, but passing them makes that an error and no loss.
    padded = (fraction.rstrip("0").ljust(places, "0") for places in range(3 if few else 1))
    return list(dict.fromkeys(f"{whole}.{digits}".rstrip(".") for digits in padded))


def _dates_spelled(text: str, zone: str) -> list[DatetimeMS]:
    """The dates that a string in a statement stands for, if its field turns out to have dates."""
    try:
        moment = datetime.fromisoformat(text.strip()) if text.lstrip()[4:5] == "-" else None
    except ValueError:
        return []
    if moment is None:
        return []
    instants = [moment.replace(tzinfo=UTC), *([moment] if moment.tzinfo else [])]
    if zone and not moment.tzinfo:
        instants += [moment.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1)]
    millis = ((each - EPOCH.replace(tzinfo=UTC)) // MICROSECOND // 1000 for each in instants)
    return list(map(DatetimeMS, dict.fromkeys(millis)))


def _time_spellings(millis: int) -> list[str]:
    if not periods.FIRST <= millis <= periods.LAST:
        return []
    moment = EPOCH + millis * 1000 * MICROSECOND
    precisions = ["milliseconds", "microseconds"] + ([] if millis % 1000 else ["seconds"])
    texts = [moment.isoformat(gap, precision) for gap in "T " for precision in precisions]
    day = [] if millis % 86_400_000 else [moment.date().isoformat()]
    return [*day, *texts, *(f"{text}Z" for text in texts)]
