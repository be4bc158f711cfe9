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
    """The stored state of a range of cells: its owner, its progress and its children.

    A cell is the smallest unit of a job's work. A child is a range that was split off for another
    worker.
    """

    start: int
    end: int
    checkpoint: int  # The cells before this one are delivered.
    claim: int  # The cells before this one are being read, and cannot be split off.
    cuts: tuple[int, ...] = ()  # The ends of the children, whose ranges follow on from `end`.
    # In the state "read", the owner has read every cell but has yet to deliver the rows.
    state: Literal["free", "taken", "read", "finished"] = "free"
    version: int = 0  # Counts writes. A child is stored only when it is first taken.
    owner: str = ""  # For a free or finished lease, the last owner.
    epoch: int = 0  # Counts owners. It is the fencing token against earlier owners.
    beat: int = 0  # The heartbeat, which counts renewals.
    milliseconds: int = 0  # The lease has expired when `beat` has not changed for this long.
    failures: int = 0  # Counts failures since the last checkpoint.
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
        """A value that changes whenever the lease is taken, renewed or released."""
        return self.epoch, self.beat, self.held

    @property
    def unclaimed(self) -> range:
        """The cells that could be split off as a child. The owner keeps at least one cell."""
        return range(max(self.claim, self.start + 1), self.end if self.state == "taken" else 0)

    def children(self) -> list["Lease"]:
        return [Lease.new(*ends) for ends in itertools.pairwise((self.end, *self.cuts))]

    def taken(self, seen: "Lease", owner: str, milliseconds: int) -> Self:
        """Give the lease to `owner`.

        `seen` is the lease as that worker found it, free or expired.
        """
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
        """Split off the cells from `at` on for another worker, if they are still unclaimed.

        The caller finds out from `children` whether the split happened.
        """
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
