"""A lease as its owner has it."""

import threading
import time
from collections.abc import Callable

from mongosql.errors import OperationalError
from mongosql.leases.job import Job
from mongosql.leases.lease import Lease, LeaseLost


class Clock:
    """A worker's own time, which is never compared with another's."""

    def __init__(self) -> None:
        self.stopped = threading.Event()

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise OperationalError("The statement was cancelled.")


class HeldLease:
    """Every write raises Lost if the lease has had another owner since. One thread may renew."""

    def __init__(self, job: Job, seen: Lease, owner: str, seconds: float, clock: Clock) -> None:
        self._job = job
        self._clock = clock
        self._lock = threading.Lock()
        self._seconds = seconds
        self._sure_until = clock.now() + seconds
        self.lease = job.change(seen, lambda lease: lease.taken(seen, owner, int(seconds * 1000)))
        self._epoch = self.lease.epoch
        self._claimed = self.lease.claim

    def change(self, step: Callable[[Lease], Lease]) -> Lease:
        def fenced(lease: Lease) -> Lease:
            if lease.epoch != self._epoch:
                self._sure_until = 0
                raise LeaseLost
            return step(lease)

        changed = self._job.change(self.lease, fenced)
        with self._lock:
            self.lease = max(self.lease, changed, key=lambda lease: lease.version)
        return changed

    def renew(self) -> None:
        began = self._clock.now()
        self.change(Lease.renewed)
        self._sure_until = began + self._seconds

    def check(self) -> None:
        """Work goes on past the lease's time only if it can be renewed here and now."""
        if self._clock.now() >= self._sure_until:
            self.renew()

    def claim(self, count: int) -> range:
        """The next cells to read. They are fewer, or none, at the end of the range."""
        start = self._claimed
        self._claimed = self.change(lambda lease: lease.claimed(start + count)).claim
        return range(start, self._claimed)

    def checkpoint(self, rows: int, staged: str = "") -> None:
        """All that was claimed is delivered."""
        self.change(lambda lease: lease.checkpointed(self._claimed, rows, staged))
