"""The names of time zones."""

import zoneinfo
from functools import cache


@cache
def _names() -> dict[str, str]:
    return {
        name.lower(): name for name in zoneinfo.available_timezones() - {"Factory", "localtime"}
    }


def zone_name(given: str) -> str | None:
    """The IANA name as it is properly written, or None if there is no such zone."""
    return "UTC" if given.upper() == "UTC" else _names().get(given.lower())
