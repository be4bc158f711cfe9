"""A lease on a range of a job's cells, and every change that can happen to it.

A change is a function from the stored lease to the next. It is written only if nothing else was
written in between, and is otherwise applied again to what is there now. A write that seems to have
failed may have succeeded, so each function leaves alone a lease that it has already changed.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Literal, Self

ROOT = -1  # The cell that stands for planning. Its lease's children are the job's partitions.
MAX_FAILURES = 5


class LeaseLost(Exception):
    """Another worker has the lease."""


@dataclass(frozen=True)
class Lease:
    start: int
    end: int
    checkpoint: int  # The cells before it are delivered.
    claim: int  # Those before it are being read, and cannot be split off.
    cuts: tuple[int, ...] = ()  # The ends of its children, which follow on from its own end.
    # "read" is read to its end, by a worker that has yet to deliver the rows.
    state: Literal["free", "taken", "read", "finished"] = "free"
    version: int = 0  # Counts writes. A child is stored only when it is first taken.
    owner: str = ""  # The last, if it is free or finished.
    epoch: int = 0  # Counts owners, and fences off the earlier ones.
    beat: int = 0  # Counts renewals.
    milliseconds: int = 0  # It has expired when the beat has stood still for so long.
    failures: int = 0  # Since the last checkpoint.
    error: str = ""
    staged: str = ""  # What the last checkpoint has committed to, such as a file.
    rows: int = 0
    parts: int = 0

    @classmethod
    def new(cls, start: int, end: int) -> Self:
        return cls(start, end, checkpoint=start, claim=start)

    @property
    def held(self) -> bool:
        return self.state in ("taken", "read")

    @property
    def pulse(self) -> tuple[int, int, bool]:
        return self.epoch, self.beat, self.held

    @property
    def unclaimed(self) -> range:
        """The cells that could become a child. The owner keeps one at least."""
        return range(max(self.claim, self.start + 1), self.end if self.state == "taken" else 0)

    def children(self) -> list["Lease"]:
        return [Lease.new(*ends) for ends in itertools.pairwise((self.end, *self.cuts))]

    def taken(self, seen: "Lease", owner: str, milliseconds: int) -> Self:
        """`seen` is the lease as it was found free or expired."""
        if (self.owner, self.epoch) == (owner, seen.epoch + 1):
            return self
        if self.pulse != seen.pulse or self.state == "finished":
            raise LeaseLost
        died = f"OperationalError: Its worker {self.owner} stopped renewing the lease."
        return replace(
            self,
            state="taken",
            owner=owner,
            epoch=self.epoch + 1,
            milliseconds=milliseconds,
            claim=self.checkpoint,
            failures=self.failures + self.held,
            error=died if self.held else self.error,
        )

    def split(self, at: int) -> Self:
        """By another worker. Whether there is now a child at `at`, `children` says."""
        return replace(self, end=at, cuts=(self.end, *self.cuts)) if at in self.unclaimed else self

    def renewed(self) -> Self:
        return replace(self, beat=self.beat + 1) if self.held else self

    def claimed(self, to: int) -> Self:
        return replace(self, claim=max(self.claim, min(to, self.end)))

    def checkpointed(self, to: int, rows: int, staged: str) -> Self:
        if self.checkpoint >= to:
            return self
        counts = replace(self, rows=self.rows + rows, parts=self.parts + bool(staged))
        return replace(counts, checkpoint=to, staged=staged, failures=0, error="")

    def read(self) -> Self:
        assert self.claim == self.end
        return replace(self, state="read")

    def finished(self) -> Self:
        assert self.checkpoint == self.end
        return replace(self, state="finished")

    def published(self, plan: str, ends: tuple[int, ...]) -> Self:
        return replace(self, state="finished", checkpoint=self.end, staged=plan, cuts=ends)

    def released(self, error: str = "", failures: int = 0) -> Self:
        if not self.held:
            return self
        return replace(
            self, state="free", error=error or self.error, failures=self.failures + failures
        )
