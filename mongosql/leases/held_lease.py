"""The owner's side of a lease: renewing it, claiming cells and checkpointing."""

import threading
import time
from collections.abc import Callable

from mongosql.errors import OperationalError
from mongosql.leases.job import Job
from mongosql.leases.lease import Lease, LeaseLost


class Clock:
    """A worker's monotonic clock and stop signal. Its time is never compared with another's."""

    def __init__(self) -> None:
        self.stopped = threading.Event()

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise OperationalError("The statement was cancelled.")


class HeldLease:
    """A lease that this worker owns.

    Every write raises `LeaseLost` if the lease has had another owner since. A second thread may
    renew the lease while the first works.
    """

    def __init__(self, job: Job, seen: Lease, owner: str, seconds: float, clock: Clock) -> None:
        self._job = job
        self._clock = clock
        self._lock = threading.Lock()
        self._seconds = seconds
        self._valid_until = clock.now() + seconds
        self.lease = job.change(seen, lambda lease: lease.taken(seen, owner, int(seconds * 1000)))
        self._epoch = self.lease.epoch
        self._claimed = self.lease.claim

    def change(self, step: Callable[[Lease], Lease]) -> Lease:
        def fenced(lease: Lease) -> Lease:
            if lease.epoch != self._epoch:
                self._valid_until = 0
                raise LeaseLost
            return step(lease)

        changed = self._job.change(self.lease, fenced)
        with self._lock:
            self.lease = max(self.lease, changed, key=lambda lease: lease.version)
        return changed

    def renew(self) -> None:
        began = self._clock.now()
        self.change(Lease.renewed)
        self._valid_until = began + self._seconds

    def check(self) -> None:
        """If the lease may have expired, renew it now or raise `LeaseLost`."""
        if self._clock.now() >= self._valid_until:
            self.renew()

    def claim(self, count: int) -> range:
        """Claim the next `count` cells to read.

        At the end of the range there are fewer, or none.
        """
        start = self._claimed
        self._claimed = self.change(lambda lease: lease.claimed(start + count)).claim
        return range(start, self._claimed)

    def checkpoint(self, rows: int, staged: str = "") -> None:
        """Record that the rows of all claimed cells have been delivered."""
        self.change(lambda lease: lease.checkpointed(self._claimed, rows, staged))
