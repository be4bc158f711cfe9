"""A statement's time, and the session's time zone."""

import re
import zoneinfo
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from mongosql.dbapi.bridge.mysql.values import Kind, Value, build, constant, like
from mongosql.zones import zone_name


class Clock(NamedTuple):
    """What NOW() and the functions of Unix times go by."""

    now: datetime  # in UTC
    zone: tzinfo


clock: ContextVar[Clock] = ContextVar("mongosql_clock")


def find_zone(name: str) -> tzinfo | None:
    """A zone by its name, or by an offset such as +02:00. None if MySQL would not know it."""
    if name.upper() in ("SYSTEM", "UTC"):
        return UTC
    if found := re.fullmatch(r"([-+])(\d{1,2}):([0-5]?\d)", name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3])) * int(f"{found[1]}1")
        return timezone(offset) if -timedelta(hours=14) < offset <= timedelta(hours=14) else None
    known = zone_name(name)
    return zoneinfo.ZoneInfo(known) if known else None


def from_utc(moment: Value, zone: tzinfo) -> Value:
    if (offset := zone.utcoffset(None)) is not None:
        return like(moment, "@0 + @1", moment, constant(offset)) if offset else moment
    return like(moment, "timezone(@1, timezone('UTC', @0))", moment, constant(str(zone)))


def to_utc(moment: Value, zone: tzinfo) -> Value:
    """As in MySQL, a time that occurs twice is the first, and one that is skipped ends the gap."""
    if (offset := zone.utcoffset(None)) is not None:
        return like(moment, "@0 - @1", moment, constant(offset)) if offset else moment
    before = "(timezone(@1, @0 - INTERVAL 3 HOUR) + INTERVAL 3 HOUR)"
    instant = (
        f"CASE WHEN timezone(@1, {before}) = @0 THEN {before}"
        " WHEN timezone(@1, timezone(@1, @0)) = @0 THEN timezone(@1, @0)"
        " ELSE timezone(@1, date_trunc('hour', @0)) "
        "+ to_microseconds(microsecond(@0) % 1000000) END"
    )
    template = f"timezone('UTC', {instant})"
    return build(Kind.DATETIME, template, moment, constant(str(zone)), scale=moment.scale)
