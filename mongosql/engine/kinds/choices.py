"""The checks in a rewritten query, and what a statement learns when one of them fails."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mongosql.kinds import ValueKind
from mongosql.schema import BsonType
from mongosql.sql.names import MISMATCH

MAX_QUOTED = 1000  # bytes of a stored value that DuckDB's error brings back
_FAILURE = re.compile(rf"{MISMATCH} (\d+) ([0-9A-F]+)")


class Check(NamedTuple):
    """A use of a mixed field that some values do not fit."""

    fields: tuple[int, ...]
    need: str  # What the statement does or needs, with {0} for the field, and any cure after "; ".
    candidates: tuple[ValueKind, ...] = ()  # It can take any one of these.


class Failure(NamedTuple):
    """A check that has failed, and the value for which it did."""

    check: int
    tag: BsonType
    data: bytes | None  # None for a long value, or one that the query has computed.

    @classmethod
    def in_error(cls, error: BaseException) -> Failure | None:
        if not (found := _FAILURE.search(str(error).partition("\n")[0])):
            return None
        stored = bytes.fromhex(found[2])
        is_whole = 1 < len(stored) < MAX_QUOTED
        return cls(int(found[1]), BsonType(stored[0]), stored[1:] if is_whole else None)


@dataclass
class KindChoices:
    """What the earlier attempts at a statement have found. Checks go by their numbers."""

    met: dict[int, tuple[ValueKind, ...]] = field(default_factory=dict)  # The chosen one first.
    failures: dict[tuple[int, ValueKind], Failure] = field(default_factory=dict)
    nulled: set[int] = field(default_factory=set)  # Checks that are off, for on_mismatch="null".
    is_final: bool = False  # The query cannot start again to take another kind.
    notice: str = ""  # About the first value that was read as NULL.

    @property
    def key(self) -> tuple[object, ...]:
        return *self.met.items(), *sorted(self.nulled), self.is_final

    def rivals(self, number: int, candidates: Sequence[ValueKind]) -> Sequence[ValueKind]:
        """For a check that is off: the kinds that the use would take instead if they got there."""
        if self.is_final or number not in self.nulled:
            return ()
        if number not in self.met:
            return candidates[1:]
        return list(itertools.takewhile(lambda kind: kind is not self.met[number][0], candidates))

    def rarest(self, failure: Failure, check: Check) -> Failure:
        """Of the values that a use has met, the one that its error should name."""
        if ValueKind.of_tag(failure.tag) not in check.candidates:
            return failure
        return self.failures[failure.check, self.met[failure.check][-1]]

    def choose_again(self, failure: Failure, check: Check) -> bool:
        """Notes that the value got there. False if the use cannot take its kind instead."""
        number, kind = failure.check, ValueKind.of_tag(failure.tag)
        self.failures[number, kind] = failure
        if kind not in check.candidates:
            return False
        met = {kind, *self.met.get(number, ())}
        self.met[number] = tuple(each for each in check.candidates if each in met)
        return len(met) == 1
