"""A job in the lease table: its record, its plan and its leases."""

import dataclasses
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, TypeVar
from urllib.parse import quote

from mongosql import errors
from mongosql.leases.items import Item, LeaseItems, checked_name
from mongosql.leases.lease import ROOT, Lease, LeaseLost
from mongosql.leases.table import EXPIRES, JOB, KEY

EXPANSION = 2


@dataclass(frozen=True)
class JobRecord:
    """The stored item that identifies a job and holds its outcome."""

    fingerprint: str
    # A random id that is part of the keys of the job's other items. TTL deletes items late and in
    # any order, and a later job of the same name must not find them.
    run: str
    state: Literal["running", "done", "failed"] = "running"
    version: int = 1
    error: str = ""
    rows: int = 0
    parts: int = 0
    # How views and macros were spelled for the fingerprint. The first release stored no number.
    expansion: int = 1


class JobProgress(NamedTuple):
    """How much of a job has been delivered."""

    share: float  # The fraction of the cells that are delivered.
    rows: int
    parts: int

    @classmethod
    def of(cls, leases: Iterable[Lease]) -> Self:
        work = [lease for lease in leases if lease.start != ROOT]
        cells = max((lease.end for lease in work), default=1)
        return cls(
            sum(lease.checkpoint - lease.start for lease in work) / cells,
            sum(lease.rows for lease in work),
            sum(lease.parts for lease in work),
        )


Stored = TypeVar("Stored", JobRecord, Lease)


class Job:
    """A named job, through which workers read and change its record, plan and leases."""

    def __init__(
        self, items: LeaseItems, name: str, record: JobRecord, keep_days: float | None
    ) -> None:
        self._items = items
        self.name = name
        self.record = record
        self._keep_days = keep_days
        self._prefix = _key(name, record.run)

    @classmethod
    def find(cls, items: LeaseItems, name: str, keep_days: float | None = None) -> Self | None:
        item = items.get(_key(checked_name(name, "a job"), "job"))
        return cls(items, name, _as(JobRecord, item), keep_days) if item else None

    @classmethod
    def join(
        cls,
        items: LeaseItems,
        name: str,
        fingerprint: str,
        keep_days: float | None,
        is_expanded: bool = False,
    ) -> Self:
        """The fingerprint of a query with views or macros cannot be compared with an older one."""
        while (job := cls.find(items, name, keep_days)) is None:
            record = JobRecord(fingerprint, secrets.token_hex(4), expansion=EXPANSION)
            items.put({KEY: _key(name, "job"), JOB: name, **vars(record)})
        is_comparable = not is_expanded or job.record.expansion == EXPANSION
        if is_comparable and job.record.fingerprint != fingerprint:
            raise errors.ProgrammingError(
                f'There is already a job "{name}" with another query, other parameters or another'
                " kind of output; give this one another name."
            )
        return job

    def is_done(self) -> bool:
        """Whether the job has finished. If the job has failed, raise its error."""
        if self.record.state == "running":
            current = Job.find(self._items, self.name)
            if current is None or current.record.run != self.record.run:
                raise errors.OperationalError(
                    f'The job "{self.name}" is gone from the lease table.'
                )
            self.record = current.record
        if self.record.state == "failed":
            kind, _, message = self.record.error.partition(": ")
            raise (errors.DataError if kind == "DataError" else errors.OperationalError)(
                f'The job "{self.name}" has failed, and a new try needs another name: {message}'
            )
        return self.record.state == "done"

    def close(self, leases: list[Lease], error: str = "") -> None:
        """Mark the job done or failed, unless another worker already has.

        The items get their expiry time only now, so they last however long the job takes.
        """
        _, rows, parts = JobProgress.of(leases)
        state: Literal["failed", "done"] = "failed" if error else "done"
        record = replace(self.record, state=state, version=2, error=error, rows=rows, parts=parts)
        expiry = {}
        if self._keep_days is not None:
            expiry = {EXPIRES: int(time.time() + self._keep_days * 86_400)}
        written = self._items.put(self._item(_key(self.name, "job"), vars(record) | expiry))
        if written:
            self.record = record
        elif not (current := Job.find(self._items, self.name)) or current.record != record:
            return
        if expiry:
            others = self._items.starting_with(f"{self._prefix}#")
            self._items.overwrite([item | expiry for item in others])

    def store_plan(self, epoch: int, body: bytes) -> str:
        """Store a plan and return its key.

        The plan takes effect once the root lease names that key.
        """
        key = f"{self._prefix}#plan#{epoch}"
        self._items.put(self._item(key, {"version": 1, "body": body}))
        return key

    def plan(self, root: Lease) -> bytes | None:
        item = self._items.get(root.staged)
        return bytes(item["body"]) if item else None

    def root(self) -> Lease:
        return self._stored(ROOT) or Lease.new(ROOT, 0)

    def leases(self) -> list[Lease]:
        """All leases of the job. They cover each cell once, although they are not one snapshot."""
        items = self._items.starting_with(f"{self._prefix}#lease#")
        stored = {item["start"]: _as(Lease, item) for item in items}
        found = [stored.get(ROOT, Lease.new(ROOT, 0))]
        for lease in found:
            found += [stored.get(child.start, child) for child in lease.children()]
        return found

    def change(self, lease: Lease, step: Callable[[Lease], Lease]) -> Lease:
        """Apply `step` to a lease with a conditional write, and apply it again after a conflict.

        `lease` is the latest version that the caller knows.
        """
        while (wanted := step(lease)) != lease:
            wanted = replace(wanted, version=lease.version + 1)
            if self._items.put(self._item(self._lease_key(lease.start), vars(wanted))):
                return wanted
            if (current := self._stored(lease.start)) is None:
                raise LeaseLost
            lease = current
        return lease

    def _stored(self, start: int) -> Lease | None:
        item = self._items.get(self._lease_key(start))
        return _as(Lease, item) if item else None

    def _lease_key(self, start: int) -> str:
        return f"{self._prefix}#lease#{start:05}"

    def _item(self, key: str, fields: Item) -> Item:
        return {KEY: key, JOB: self.name, **fields}


def _key(job: str, rest: str) -> str:
    return f"{quote(job, safe='')}#{rest}"


def _as(kind: type[Stored], item: Item) -> Stored:
    names = (field.name for field in dataclasses.fields(kind))
    return kind(**{name: item[name] for name in names if name in item})
