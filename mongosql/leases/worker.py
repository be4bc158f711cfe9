"""A worker in a shared job, which takes leases, renews them and releases them."""

import contextlib
import logging
import math
import os
import random
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Self

from mongosql import errors
from mongosql.leases.held_lease import Clock, HeldLease
from mongosql.leases.job import Job, JobProgress
from mongosql.leases.lease import MAX_FAILURES, Lease, LeaseLost
from mongosql.leases.table import TableError

log = logging.getLogger("mongosql.leases")

BEATS = 3  # Renewals per lease duration. A step of work is sized to take one renewal interval.
# How many leases all idle workers together read per second: about half of what DynamoDB allows for
# one partition key.
LEASE_READS_PER_SECOND = 20_000
MAX_SLEEP = 5  # seconds between checks of whether the job has ended
MAX_ERROR = 1000  # characters

# Returns a plan and the end of each partition.
Planner = Callable[[], tuple[bytes, tuple[int, ...]]]


class LeaseWorker:
    """One process's participation in a job.

    As a context manager, the worker renews its leases on a background thread and releases them on
    exit.
    """

    def __init__(self, job: Job, seconds: float, clock: Clock | None = None) -> None:
        self.job = job
        self.name = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"
        self.random = random.Random()
        self._seconds = seconds
        self._clock = clock or Clock()
        self._held: dict[int, HeldLease] = {}
        self._known: list[Lease] = []
        # Each lease's pulse, and when this worker first saw that pulse.
        self._pulses: dict[int, tuple[object, float]] = {}
        self._cells_per_step = 1
        self._renewer = threading.Thread(
            target=self._renew_until_stopped, name="mongosql", daemon=True
        )

    def plan(self, make: Planner) -> bytes | None:
        """The job's plan, or None if the job is done.

        If no worker has published a plan, the worker that takes the root lease calls `make`.
        """
        while True:
            root = self.job.root()
            body = self.job.plan(root) if root.state == "finished" else None
            if self.job.is_done():
                return None
            if body is not None:
                return body
            if root.state == "finished":
                raise errors.OperationalError(f'The plan of the job "{self.job.name}" is gone.')
            if held_lease := self._take_any([root]):
                with self.working(held_lease):
                    self._publish(held_lease, *make())
            else:
                self._clock.sleep(self._poll_interval)

    def _publish(self, held_lease: HeldLease, body: bytes, ends: tuple[int, ...]) -> None:
        key = self.job.store_plan(held_lease.lease.epoch, body)
        held_lease.change(lambda lease: lease.published(key, ends))

    def next(self) -> HeldLease | None:
        """Wait for a lease to work on. Return None if the job is done or only delivery remains."""
        while unfinished := self.survey():
            others = [lease for lease in unfinished if lease.start not in self._held]
            if held_lease := self._take_any(others) or self._split_any(others):
                return held_lease
            if self._held and all(lease.state == "read" for lease in others):
                return None  # Waiting would deadlock, since those owners wait for this worker.
            self._idle()
        return None

    def survey(self) -> list[Lease]:
        """Return the unfinished leases. If there are none, close the job."""
        # Read the job's record last: leases that TTL has deleted with it would look new.
        self._known = self.job.leases()
        if self.job.is_done():
            return []
        for lease in self._known:
            held_lease = self._held.get(lease.start)
            if held_lease and lease.epoch > held_lease.lease.epoch:
                del self._held[lease.start]
        unfinished = [lease for lease in self._known if lease.state != "finished"]
        if not unfinished:
            self.job.close(self._known)
            self.job.is_done()
        return unfinished

    def steps(self, held_lease: HeldLease) -> Iterator[range]:
        """Claim and yield ranges of cells, each sized to take about one renewal interval."""
        while cells := held_lease.claim(self._cells_per_step):
            began = self._clock.now()
            yield cells
            fitting = len(cells) * self._seconds / BEATS / max(self._clock.now() - began, 1e-3)
            self._cells_per_step = max(min(int(fitting), 4 * self._cells_per_step), 1)
            if self.job.is_done():  # Raises if the job has failed meanwhile.
                raise LeaseLost

    @contextlib.contextmanager
    def working(self, held_lease: HeldLease) -> Iterator[None]:
        """Wrap the work on a lease.

        Losing the lease ends the block without an error. So does a failure of the work, which is
        recorded on the lease.
        """
        try:
            with contextlib.suppress(LeaseLost):
                yield
        except errors.Error as error:
            ended = self.job.record.state != "running" or self._clock.stopped.is_set()
            if ended or isinstance(error, TableError):
                raise
            self._give_up(held_lease, error)
        if held_lease.lease.state != "read":
            del self._held[held_lease.lease.start]

    def _give_up(self, held_lease: HeldLease, error: errors.Error) -> None:
        is_permanent = isinstance(error, errors.DataError | errors.SnapshotExpired)
        text = f"{type(error).__name__}: {error}"[:MAX_ERROR]
        with contextlib.suppress(LeaseLost):
            count = MAX_FAILURES if is_permanent else 1
            failures = held_lease.change(lambda lease: lease.released(text, count)).failures
            if failures < MAX_FAILURES:
                kind = type(error).__name__  # Its text may quote values.
                log.warning("A partition has failed with %s, and will be tried again.", kind)
                self._clock.sleep(self._seconds * 2 ** (failures - MAX_FAILURES))

    def tally(self) -> JobProgress:
        """A lower bound on the job's progress, computed without a request to DynamoDB."""
        own = {start: held_lease.lease for start, held_lease in self._held.items()}
        return JobProgress.of(own.get(lease.start, lease) for lease in self._known)

    def _take_any(self, leases: list[Lease]) -> HeldLease | None:
        available = [lease for lease in leases if self._is_available(lease)]
        self.random.shuffle(available)
        # A failing partition uses up its retries before the others are started.
        for lease in sorted(available, key=lambda lease: -lease.failures):
            if lease.failures + lease.held >= MAX_FAILURES:
                self.job.close(self._known, lease.error)
                self.job.is_done()
            elif held_lease := self._take(lease):
                return held_lease
        return None

    def _is_available(self, lease: Lease) -> bool:
        now = self._clock.now()
        pulse, since = self._pulses.get(lease.start, (None, now))
        if pulse != lease.pulse:
            self._pulses[lease.start] = lease.pulse, (since := now)
        return not lease.held or now - since >= lease.milliseconds / 1000

    def _take(self, lease: Lease) -> HeldLease | None:
        with contextlib.suppress(LeaseLost):
            held_lease = HeldLease(self.job, lease, self.name, self._seconds, self._clock)
            self._held[lease.start] = held_lease
            # After a long stall, a lease that is not stored may be one that TTL has deleted.
            if lease.version or not self.job.is_done():
                return held_lease
            del self._held[lease.start]
        return None

    def _split_any(self, leases: list[Lease]) -> HeldLease | None:
        """Split another worker's lease and take the new child.

        The choice is random, weighted by size, so that idle workers do not all pick the longest
        lease.
        """
        if not (stragglers := [lease for lease in leases if lease.unclaimed]):
            return None
        [lease] = self.random.choices(stragglers, [len(lease.unclaimed) for lease in stragglers])
        at = lease.unclaimed[len(lease.unclaimed) // 2]
        with contextlib.suppress(LeaseLost):
            for child in self.job.change(lease, lambda current: current.split(at)).children():
                if child.start == at:
                    return self._take(child)
        return None

    @property
    def _poll_interval(self) -> float:
        return min(self._seconds / 10, 1)

    def _idle(self) -> None:
        workers = len({lease.owner for lease in self._known})
        seconds = max(self._poll_interval, workers * len(self._known) / LEASE_READS_PER_SECOND)
        sleeps = math.ceil(seconds / MAX_SLEEP)
        for number in range(sleeps):
            if number and self.job.is_done():
                return
            self._clock.sleep(seconds / sleeps)

    def renew(self) -> None:
        for held_lease in list(self._held.values()):
            # `HeldLease.check` handles a failed renewal.
            with contextlib.suppress(LeaseLost, errors.OperationalError):
                held_lease.renew()

    def release(self) -> None:
        for held_lease in list(self._held.values()):
            # An unreleased lease expires.
            with contextlib.suppress(LeaseLost, errors.OperationalError):
                held_lease.change(Lease.released)

    def _renew_until_stopped(self) -> None:
        while not self._clock.stopped.wait(self._seconds / BEATS):
            self.renew()
        self.release()

    def stop(self) -> None:
        """Stop the worker. Any thread may call this method."""
        self._clock.stopped.set()

    def __enter__(self) -> Self:
        self._renewer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self._renewer is not threading.current_thread():
            self._renewer.join(self._seconds)
