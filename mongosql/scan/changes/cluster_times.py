"""A cluster time as an integer that sorts in time order, with the seconds in its upper half."""

from bson import Timestamp

SECOND = 1 << 32


def as_number(moment: Timestamp) -> int:
    return moment.time * SECOND + moment.inc


def as_timestamp(moment: int) -> Timestamp:
    return Timestamp(*divmod(moment, SECOND))


def as_text(moment: int) -> str:
    """A cluster time in hexadecimal, as it appears in a resume token."""
    return f"{moment:016X}"
