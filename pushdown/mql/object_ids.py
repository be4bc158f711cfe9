"""Turns a bound on the time of an ObjectId into a bound on the ObjectId itself.

Its first four bytes are the seconds since 1970, without a sign, and MongoDB orders it by its bytes.
"""

from bson import ObjectId

from mongosql.pushdown.mql.match import NEVER, Match

_SECONDS = 2**32  # They end in 2106.


def time_bound(key: str, comparison: str, millis: int) -> Match:
    """The ObjectIds whose time is at least (`$gte`) or before (`$lt`) a millisecond."""
    second = max(-(-millis // 1000), 0)
    if second >= _SECONDS:
        return Match({key: {"$lte": ObjectId("f" * 24)}}) if comparison == "$lt" else NEVER
    if second == 0 and comparison == "$lt":
        return NEVER
    return Match({key: {comparison: ObjectId(f"{second:08x}".ljust(24, "0"))}})
