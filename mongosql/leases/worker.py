"""One process's part in a job: finding leases, keeping them, and giving them up."""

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

BEATS = 3  # renewals in the time of one lease; a step of work is meant to take as long as one
# Leases that all idle workers together read in a second: about half of what DynamoDB gives one
# partition key.
LEASES_A_SECOND = 20_000
LONGEST_NAP = 5  # seconds without a look at whether the job has ended
MAX_ERROR = 1000  # characters

Planner = Callable[[], tuple[bytes, tuple[int, ...]]]  # To a plan, and the ends of its partitions.


class LeaseWorker:
    """As a context manager it renews its leases, and releases those that it has at the end."""

    def __init__(self, job: Job, seconds: float, clock: Clock | None = None) -> None:
        self.job = job
        self.name = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"
        self.random = random.Random()
        self._seconds = seconds
        self._clock = clock or Clock()
        self._held: dict[int, HeldLease] = {}
        self._known: list[Lease] = []
        self._pulses: dict[int, tuple[object, float]] = {}  # Each with when it was first seen.
        self._step = 1
        self._renewer = threading.Thread(target=self._keep, name="mongosql", daemon=True)

    def plan(self, make: Planner) -> bytes | None:
        """The one that some worker has published, or None if the job is done."""
        while True:
            root = self.job.root()
            body = self.job.plan(root) if root.state == "finished" else None
            if self.job.is_done():
                return None
            if body is not None:
                return body
            if root.state == "finished":
                raise errors.OperationalError(f'The plan of the job "{self.job.name}" is gone.')
            if holding := self._take_any([root]):
                with self.working(holding):
                    self._publish(holding, *make())
            else:
                self._clock.sleep(self._glance)

    def _publish(self, holding: HeldLease, body: bytes, ends: tuple[int, ...]) -> None:
        key = self.job.store_plan(holding.lease.epoch, body)
        holding.change(lambda lease: lease.published(key, ends))

    def next(self) -> HeldLease | None:
        """Waits for work. None when the job is done, or when only delivering is left to do."""
        while unfinished := self.survey():
            others = [lease for lease in unfinished if lease.start not in self._held]
            if holding := self._take_any(others) or self._split_any(others):
                return holding
            if self._held and all(lease.state == "read" for lease in others):
                return None  # Their owners would wait for this one, as it would for them.
            self._idle()
        return None

    def survey(self) -> list[Lease]:
        """The leases that are not finished. Without any, the job is closed."""
        # The record is read last, as leases that have expired with it would look new.
        self._known = self.job.leases()
        if self.job.is_done():
            return []
        for lease in self._known:
            holding = self._held.get(lease.start)
            if holding and lease.epoch > holding.lease.epoch:
                del self._held[lease.start]
        unfinished = [lease for lease in self._known if lease.state != "finished"]
        if not unfinished:
            self.job.close(self._known)
            self.job.is_done()
        return unfinished

    def steps(self, holding: HeldLease) -> Iterator[range]:
        while cells := holding.claim(self._step):
            began = self._clock.now()
            yield cells
            fitting = len(cells) * self._seconds / BEATS / max(self._clock.now() - began, 1e-3)
            self._step = max(min(int(fitting), 4 * self._step), 1)
            if self.job.is_done():  # It raises if the job has failed meanwhile.
                raise LeaseLost

    @contextlib.contextmanager
    def working(self, holding: HeldLease) -> Iterator[None]:
        """A lost lease ends the block quietly. So does a failure, which is left on the lease."""
        try:
            with contextlib.suppress(LeaseLost):
                yield
        except errors.Error as error:
            ended = self.job.record.state != "running" or self._clock.stopped.is_set()
            if ended or isinstance(error, TableError):
                raise
            self._give_up(holding, error)
        if holding.lease.state != "read":
            del self._held[holding.lease.start]

    def _give_up(self, holding: HeldLease, error: errors.Error) -> None:
        hopeless = isinstance(error, errors.DataError | errors.SnapshotExpired)
        text = f"{type(error).__name__}: {error}"[:MAX_ERROR]
        with contextlib.suppress(LeaseLost):
            count = MAX_FAILURES if hopeless else 1
            failures = holding.change(lambda lease: lease.released(text, count)).failures
            if failures < MAX_FAILURES:
                log.warning("A partition has failed and will be tried again: %s", error)
                self._clock.sleep(self._seconds * 2 ** (failures - MAX_FAILURES))

    def tally(self) -> JobProgress:
        """At least so much is done. It costs no request."""
        own = {start: holding.lease for start, holding in self._held.items()}
        return JobProgress.of(own.get(lease.start, lease) for lease in self._known)

    def _take_any(self, leases: list[Lease]) -> HeldLease | None:
        available = [lease for lease in leases if self._is_available(lease)]
        self.random.shuffle(available)
        # A partition that fails is tried to its end before the others are.
        for lease in sorted(available, key=lambda lease: -lease.failures):
            if lease.failures + lease.held >= MAX_FAILURES:
                self.job.close(self._known, lease.error)
                self.job.is_done()
            elif holding := self._take(lease):
                return holding
        return None

    def _is_available(self, lease: Lease) -> bool:
        now = self._clock.now()
        pulse, since = self._pulses.get(lease.start, (None, now))
        if pulse != lease.pulse:
            self._pulses[lease.start] = lease.pulse, (since := now)
        return not lease.held or now - since >= lease.milliseconds / 1000

    def _take(self, lease: Lease) -> HeldLease | None:
        with contextlib.suppress(LeaseLost):
            holding = HeldLease(self.job, lease, self.name, self._seconds, self._clock)
            self._held[lease.start] = holding
            # After a long stall, a lease that is not stored may be one that TTL has deleted.
            if lease.version or not self.job.is_done():
                return holding
            del self._held[lease.start]
        return None

    def _split_any(self, leases: list[Lease]) -> HeldLease | None:
        """Not always the longest, or all idle workers would go for the same."""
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
    def _glance(self) -> float:
        return min(self._seconds / 10, 1)

    def _idle(self) -> None:
        workers = len({lease.owner for lease in self._known})
        seconds = max(self._glance, workers * len(self._known) / LEASES_A_SECOND)
        naps = math.ceil(seconds / LONGEST_NAP)
        for nap in range(naps):
            if nap and self.job.is_done():
                return
            self._clock.sleep(seconds / naps)

    def renew(self) -> None:
        for holding in list(self._held.values()):
            with contextlib.suppress(LeaseLost, TableError):  # `Holding.check` acts on it.
                holding.renew()

    def release(self) -> None:
        for holding in list(self._held.values()):
            with contextlib.suppress(LeaseLost, TableError):  # Then it expires.
                holding.change(Lease.released)

    def _keep(self) -> None:
        while not self._clock.stopped.wait(self._seconds / BEATS):
            self.renew()
        self.release()

    def stop(self) -> None:
        """From any thread."""
        self._clock.stopped.set()

    def __enter__(self) -> Self:
        self._renewer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self._renewer is not threading.current_thread():
            self._renewer.join(self._seconds)
