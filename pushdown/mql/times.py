"""Builds filters on times: dates, epochs, and the times in ObjectIds."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from bson import DatetimeMS, ObjectId

from mongosql.pushdown.analysis.expressions import ColumnRef, Unpushable
from mongosql.pushdown.mql import periods
from mongosql.pushdown.mql.clock import Clock
from mongosql.pushdown.mql.constants import EXACT_NUMBER
from mongosql.pushdown.mql.match import MAX_RANGES, NEVER, Match, all_of, any_of
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.schema import INTEGERS, ZONED, BsonType, Casts, Kind, Type, aliases

NOT_ONLY_IDS = "the field holds other types than ObjectIds"
CLOCK_CHANGE = "the clocks change near that time"
EPOCH_ROUNDING = "an epoch's fraction is rounded"
LONG_LIST = "its list is too long to become ranges"
MAX_LOCAL_RANGES = 20  # DuckDB is asked for the offsets of each.

Side = Callable[[str, int], Match]  # The filter for `$gte` or `$lt` and a millisecond.


class _Span(NamedTuple):
    """The milliseconds at which a value may be reached, and those at which it may be passed."""

    starts: set[int]
    ends: set[int]


def has_other_forms(type: Type) -> bool:
    """Whether `OtherTypes` adds ranges of Timestamps or of strings to each range of its dates."""
    is_date = type.kind is Kind.TIMESTAMP and not type.decoding.epoch
    return is_date and (
        type.decoding.casts is Casts.ALL or BsonType.TIMESTAMP in type.decoding.holds
    )


def compare(
    column: ColumnRef, operator: str, folded: FoldedConstants, period: str, clock: Clock
) -> Match:
    type = column.type
    is_time = folded.type in ("DATE", "TIMESTAMP", ZONED)
    if not (EXACT_NUMBER.fullmatch(folded.type) if period == "year" else is_time):
        raise Unpushable(f"DuckDB compares it as {folded.type}")
    if type.kind is not Kind.TIMESTAMP:
        return _object_id_times(column, operator, folded, period, clock)
    if type.name == "DATE":
        if period not in ("", "date", "year"):
            raise Unpushable("it rounds a date twice")
        period = period or "date"
    is_instant = type.name == ZONED
    is_direct = not (period or type.decoding.epoch or has_other_forms(type))
    is_alike = is_instant == (folded.type == ZONED) or not clock.table.has_local_times
    if is_direct and is_alike and operator in ("in", "not in"):
        dates = [DatetimeMS(value // 1000) for value in folded.values if value % 1000 == 0]
        return _listed(column.key, operator, dates)
    side = functools.partial(_epoch_bound if type.decoding.epoch else _date_bound, column)
    return _periods(operator, folded, period, side, clock, is_instant)


def _listed(key: str, operator: str, dates: list[DatetimeMS]) -> Match:
    if operator == "not in":
        return Match({key: {"$nin": [*dates, None]}})
    return Match({key: {"$in": dates} if dates[1:] else {"$eq": dates[0]}}) if dates else NEVER


def _date_bound(column: ColumnRef, comparison: str, millis: int) -> Match:
    return Match({column.key: {comparison: DatetimeMS(millis)}})


def _epoch_bound(column: ColumnRef, comparison: str, millis: int) -> Match:
    """A millisecond's margin covers the fractions."""
    unit = column.type.decoding.epoch
    if column.type.decoding.holds <= INTEGERS:
        return Match({column.key: {comparison: -(-millis // unit)}})
    wider = millis + (1 if comparison == "$lt" else -1)
    return Match({column.key: {comparison: wider / unit}}, EPOCH_ROUNDING)


def _object_id_times(
    column: ColumnRef, operator: str, folded: FoldedConstants, period: str, clock: Clock
) -> Match:
    if column.type.name != "VARCHAR" or BsonType.OBJECT_ID not in column.type.decoding.holds:
        raise Unpushable("the field is not known to hold ObjectIds")
    side = functools.partial(_object_id_bound, column.key)
    match = _periods(operator, folded, period, side, clock, is_instant=True)
    # The text of these may be that of an ObjectId.
    others = column.type.decoding.holds - {BsonType.OBJECT_ID}
    if not others or match == NEVER:
        return match
    return any_of([match, Match({column.key: {"$type": aliases(others)}}, NOT_ONLY_IDS)])


def _object_id_bound(key: str, comparison: str, millis: int) -> Match:
    """The ObjectIds whose time is at least (`$gte`) or before (`$lt`) a millisecond.

    Their first four bytes are unsigned seconds since 1970, and MongoDB orders them by their bytes.
    """
    second = max(-(-millis // 1000), 0)
    if second >= 2**32:  # The seconds end in 2106.
        return Match({key: {"$lte": ObjectId("f" * 24)}}) if comparison == "$lt" else NEVER
    if second == 0 and comparison == "$lt":
        return NEVER
    return Match({key: {comparison: ObjectId(f"{second:08x}".ljust(24, "0"))}})


def _periods(
    operator: str, folded: FoldedConstants, period: str, side: Side, clock: Clock, is_instant: bool
) -> Match:
    """Each is a range of milliseconds, since these functions never decrease as time goes on."""

    def span(value: Any) -> _Span:
        if is_instant and folded.type == ZONED and period in ("", "trunc_second"):
            return _Span(*({bound} for bound in periods.span(period, value)))
        walls = clock.walls(value) if folded.type == ZONED else {value}
        starts, ends = zip(*(periods.span(period, wall) for wall in walls), strict=True)
        return _Span(stored(set(starts)), stored(set(ends)))

    def stored(walls: set[int]) -> set[int]:
        if not is_instant:
            return walls
        return {instant // 1000 for wall in walls for instant in clock.instants(wall * 1000)}

    def since(bounds: set[int]) -> Match:
        return side("$gte", min(bounds)).inexact(CLOCK_CHANGE if len(bounds) > 1 else "")

    def before(bounds: set[int]) -> Match:
        return side("$lt", max(bounds)).inexact(CLOCK_CHANGE if len(bounds) > 1 else "")

    values = folded.values
    if len(values) > (MAX_LOCAL_RANGES if clock.table.has_local_times else MAX_RANGES):
        if operator != "in":
            raise Unpushable(LONG_LIST)
        hull = [since(span(min(values)).starts), before(span(max(values)).ends)]
        return all_of(hull).inexact(LONG_LIST)
    spans = list(map(span, values))
    if operator == "in":
        ranges = ((since(a), before(b), min(a) < max(b)) for a, b in spans)
        return any_of(all_of([a, b]) for a, b, is_open in ranges if is_open or a.why_inexact)
    if operator == "not in":
        return all_of(any_of([before(starts), since(ends)]) for starts, ends in spans)
    [(starts, ends)] = spans
    return (before if "<" in operator else since)(starts if operator in ("<", ">=") else ends)
