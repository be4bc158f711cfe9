"""Finds the element that an assignment such as `items[i].qty = 5` means in one stored document."""

import itertools
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from mongosql.errors import DataError
from mongosql.schema import BsonType
from mongosql.writes.encoding.documents import NULL, MemberKey, Path, StoredValue


class Step(Enum):
    """A step of a path that each row's own subscript decides."""

    POSITION = auto()
    POSITION_OR_SELF = auto()  # A value that is no array counts as a list of one, as in a query.
    KEY = auto()  # of a document


Steps = tuple[str | Step, ...]


def resolved(steps: Steps, start: StoredValue | None, subscripts: Iterator[Any]) -> Path:
    """The keys that the steps take from the value `start`. It takes its subscripts in order."""
    path: list[str] = []
    value = start or NULL
    for step in steps:
        is_null = value.tag in (BsonType.NULL, BsonType.UNDEFINED)
        if step is Step.KEY or isinstance(step, str):
            key = next(subscripts) if step is Step.KEY else step
            if key is None:
                raise DataError("its key is NULL")
            if not (is_null or value.tag is BsonType.OBJECT):
                raise DataError(f'a value of the type {value.tag.alias} has no member "{key}"')
            path.append(MemberKey(key))
        elif is_null or value.tag is BsonType.ARRAY:
            length = None if is_null else len(value.members)
            path.append(str(position(next(subscripts), length)))
        elif step is Step.POSITION_OR_SELF:
            position(next(subscripts), 1)
            continue
        else:
            raise DataError(f"a value of the type {value.tag.alias} is no array")
        value = NULL if is_null else value.members.get(path[-1], NULL)
    return tuple(path)


def position(subscript: Any, length: int | None) -> int:
    """The element's position from 0. A subscript counts from 1, or from -1 at the end."""
    if length is None:
        raise DataError("the array is missing or null")
    if isinstance(subscript, float | Decimal) and subscript % 1 == 0:
        subscript = int(subscript)  # One fraction in a field makes all its numbers doubles.
    if type(subscript) is not int:
        shown = "NULL" if subscript is None else repr(subscript)
        raise DataError(f"the subscript {shown} is not an integer")
    if not 0 < abs(subscript) <= length:
        raise DataError(f"an array of length {length:,} has no element {subscript}")
    return subscript - 1 if subscript > 0 else length + subscript


def check_apart(paths: Sequence[Path]) -> None:
    for first, second in itertools.pairwise(sorted(paths)):
        if second[: len(first)] == first:
            raise DataError("two assignments give a value to the same element")
