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
# None is for the commonest kind. It also comes last, so that its error is the one reported.
_PREFERENCES = (None, ValueKind.NUMBER, ValueKind.TIME, ValueKind.TEXT, None)
_FAILURE = re.compile(rf"{MISMATCH} (\d+) ([0-9A-F]+)")


class Check(NamedTuple):
    """A use of a mixed field that some values do not fit."""

    fields: tuple[int, ...]
    need: str  # What the statement does or needs, with {0} for the field, and any cure after "; ".
    candidates: tuple[ValueKind, ...] = ()  # It can take any one of these.
    is_rough: bool = False  # It fails for any array in a join key, also one without a match.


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
    _first: dict[int, ValueKind] = field(default_factory=dict)  # The kind that was tried first.
    nulled: set[int] = field(default_factory=set)  # Checks that are off, for on_mismatch="null".
    is_final: bool = False  # The query cannot start again to take another kind.
    notice: str = ""  # About the first value that was read as NULL.
    has_options: bool = False  # Some use could take one of several kinds.
    unbound: int = 0  # How often the query could not be bound with the kinds that were chosen.
    # A join key has held an array. Its items are now looked up among the other side's keys.
    lists_keys: bool = False
    has_listed_pivots: bool = False  # The values for the columns of each PIVOT have been read.

    @property
    def key(self) -> tuple[object, ...]:
        return self.unbound, *self.met.items(), *sorted(self.nulled), self.is_final, self.lists_keys

    def preferred(self, candidates: Sequence[ValueKind]) -> list[ValueKind]:
        """The kinds that a use can take, in the order in which they are tried."""
        self.has_options |= len(candidates) > 1
        return sorted(candidates, key=lambda kind: kind is not _PREFERENCES[self.unbound])

    def try_others(self) -> bool:
        """After a binding error, such as that of `max(v) + 1` for text. False if none are left."""
        if switched := {n: kinds for n, kinds in self.met.items() if len(kinds) == 1}:
            for number, (kind,) in switched.items():
                self.met[number] = self._first[number], kind
            return True
        if not self.has_options or self.unbound + 1 == len(_PREFERENCES):
            return False
        self.unbound += 1
        return True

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
        return self.failures.get((failure.check, self.met[failure.check][-1]), failure)

    def choose_again(self, failure: Failure, check: Check) -> bool:
        """Notes that the value got there. False if the use cannot take its kind instead."""
        number = failure.check
        kind = ValueKind.of_tag(failure.tag)
        self.failures[number, kind] = failure
        self._first[number] = check.candidates[0] if check.candidates else kind
        if kind not in check.candidates:
            return False
        met = {kind, *self.met.get(number, ())}
        self.met[number] = tuple(each for each in check.candidates if each in met)
        return len(met) == 1
