"""The types that MySQL's functions give to a parameter that arrives as a string."""

from collections.abc import Callable

from mongosql.dbapi.bridge.mysql.conversions import as_exact, as_moment, to_datetime, to_time
from mongosql.dbapi.bridge.mysql.values import Value, unsupported


def _with_date(value: Value) -> Value:
    if value.literal.count(":") and not as_moment(value).scale:
        unsupported("a parameter with a time of day here, which MySQL reads as a date")
    return to_datetime(value)


def _refused(value: Value) -> Value:
    unsupported("a bit operation on a string parameter, which MySQL reads as bytes")


# The conversion of a function's first argument.
_FIRST: dict[str, Callable[[Value], Value]] = {
    **dict.fromkeys(["ROUND", "TRUNCATE"], as_exact),
    **dict.fromkeys(["HOUR", "MINUTE", "SECOND", "MICROSECOND", "TIME", "TIME_FORMAT"], _with_date),
    **dict.fromkeys(["ADDTIME", "SUBTIME"], to_time),
    **dict.fromkeys(["BIT_COUNT", "BIT_AND", "BIT_OR", "BIT_XOR"], _refused),
}


def for_call(name: str, arguments: list[Value]) -> list[Value]:
    if arguments and arguments[0].is_parameter and name in _FIRST:
        return [_FIRST[name](arguments[0]), *arguments[1:]]
    return arguments
