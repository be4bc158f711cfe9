"""The real workers of a job as greenlets, in simulated time, over an unkind table and folder."""

import contextlib
import heapq
import io
import itertools
import random
from collections import Counter
from types import SimpleNamespace

import greenlet
from botocore.exceptions import ClientError

from mongosql.cli import export_parts
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.errors import OperationalError
from mongosql.leases.held_lease import Clock
from mongosql.leases.items import LeaseItems
from mongosql.leases.job import Job
from mongosql.leases.table import TableError
from mongosql.leases.worker import BEATS, LeaseWorker
from mongosql.sharing.shared_rows import _Delivery

LEASE = 10
CALM = 6 * LEASE  # Faults end then, so that every job can end.


class World:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.cells = chance.randint(1, 12)
        self.unkindness = chance.choice([0.02, 0.05, 0.15])
        self.now = 0.0
        self.events = Counter()
        self.table, self.folder = Table(self), Folder(self)
        self.plans, self.delivered = set(), Counter()
        self._queue, self._order, self._tasks = [], itertools.count(), []
        self._scheduler = greenlet.getcurrent()

    def happens(self, event, weight=1):
        happens = self.now < CALM and self.chance.random() < self.unkindness * weight
        self.events[event] += happens
        return happens

    def spawn(self, process, work, after=0):
        task = greenlet.greenlet(work, self._scheduler)
        task.process = process
        self._tasks.append(task)
        self.at(self.now + after, task)

    def at(self, time, what):
        heapq.heappush(self._queue, (time, next(self._order), what))

    def wait(self, seconds):
        """Here the process may also be paused, or die."""
        task = greenlet.getcurrent()
        if self.happens("pauses", 0.2):
            task.process.wakes = self.now + self.chance.uniform(0, 3 * LEASE)
        elif self.happens("crashes", 0.05):
            task.process.dead = True
            Process(self, task.process.role).start(self.chance.uniform(0, LEASE))
        self.at(self.now + seconds, task)
        self._scheduler.switch()

    def run(self):
        while self._queue:
            self.now, _, task = heapq.heappop(self._queue)
            assert self.now < 100 * LEASE, "the job does not end"
            if not isinstance(task, greenlet.greenlet):
                task()
            elif task.process.wakes > self.now:
                self.at(task.process.wakes, task)
            elif not task.process.dead:
                task.switch()
        for task in self._tasks:
            while task:
                task.throw()


def _failure(code):
    return ClientError({"Error": {"Code": code}}, "request")


class Table:
    """DynamoDB behind boto3, which sends a request again when it has had no reply."""

    def __init__(self, world):
        self._world = world
        self.items = {}
        self._owners, self._renewed = {}, {}

    def _request(self, apply):
        world = self._world
        while True:
            world.wait(world.chance.uniform(0, 0.05))
            if world.happens("throttled"):
                if world.happens("retries used up", 2):
                    names = ["ProvisionedThroughputExceededException", "InternalServerError"]
                    raise _failure(world.chance.choice(names))
                world.wait(world.chance.uniform(0, LEASE / 2))
            elif world.happens("late requests", 0.2):
                world.at(world.now + world.chance.uniform(0, 2 * LEASE), apply)
            else:
                reply = apply()
                world.wait(world.chance.uniform(0, 0.05))
                if not world.happens("lost replies"):
                    return reply
                if world.happens("retries used up", 2):
                    raise _failure("InternalServerError")

    def get_item(self, TableName, Key, ConsistentRead):
        key = Key["leaseKey"]["S"]
        return self._request(lambda: {"Item": self.items[key]} if key in self.items else {})

    def put_item(self, TableName, Item, ConditionExpression, ExpressionAttributeValues=None):
        key, writer = Item["leaseKey"]["S"], greenlet.getcurrent().process
        expected = (ExpressionAttributeValues or {}).get(":before")

        def apply():
            if self.items.get(key, {}).get("version") != expected:
                return False
            if "#lease#" in key:
                self._judge(key, self.items.get(key), Item, writer)
            self.items[key] = Item
            return True

        if not self._request(apply):
            raise _failure("ConditionalCheckFailedException")

    def _judge(self, key, old, new, writer):
        """By who really wrote and when, whatever the items say about their owners."""
        changed = {name for name in new if not old or old[name] != new[name]}
        now, events = self._world.now, self._world.events
        if "epoch" in changed:
            if old and old["state"]["S"] != "free":
                assert old["state"]["S"] != "finished"
                assert now - self._renewed[key] >= LEASE - 1e-9, "a live lease was taken"
                events["takeovers"] += 1
            assert not (old and "checkpoint" in changed)
            self._owners[key] = writer
        elif changed == {"version", "end", "cuts"}:
            assert int(new["end"]["N"]) >= int(old["claim"]["N"]), "claimed cells were split off"
            events["splits"] += 1
        else:
            assert self._owners[key] is writer, "a stale write was accepted"
            assert int(new["checkpoint"]["N"]) >= int(old["checkpoint"]["N"])
        if changed & {"epoch", "beat"}:
            self._renewed[key] = now

    def query(self, ExpressionAttributeValues, ConsistentRead, ExclusiveStartKey="", **arguments):
        prefix, chance = ExpressionAttributeValues[":prefix"]["S"], self._world.chance

        def page():
            keys = sorted(k for k in self.items if k.startswith(prefix) and k > ExclusiveStartKey)
            if not self._world.happens("short pages", 3):
                return {"Items": [self.items[key] for key in keys]}
            keys = keys[: chance.randint(0, len(keys))]
            last = max(keys, default=ExclusiveStartKey)
            return {"Items": [self.items[key] for key in keys], "LastEvaluatedKey": last}

        return self._request(page)


class Folder:
    def __init__(self, world):
        self._world = world
        self.files = {}

    def names(self):
        return list(self.files)

    @contextlib.contextmanager
    def create(self, name):
        self.files[name] = None
        yield (out := io.BytesIO())
        self._world.wait(0.1)
        self.files[name] = list(out.getvalue())

    def move(self, name, to):
        self._world.wait(0.1)
        if self._world.happens("failed moves", 0.5):
            raise OperationalError("The disk is full.")
        if name in self.files:
            assert to not in self.files, "a part was overwritten"
            self.files[to] = self.files.pop(name)
        assert self.files[to] is not None

    def remove(self, name):
        self.files.pop(name, None)


def write_cells(heading, schema, batches, out):
    """In place of Parquet."""
    return out.write(bytes(batch.cell for batch in batches))


class Process(Clock):
    """A worker, with a clock that agrees with no other. It also stands in for its `JobMember`."""

    def __init__(self, world, role):
        super().__init__()
        self.world, self.role = world, role
        self.dead, self.wakes = False, 0
        self._offset = world.chance.uniform(0, 1e4)
        self._pace = world.chance.choice([0.2, 1, 4])

    def now(self):
        return self.world.now + self._offset

    def sleep(self, seconds):
        self.world.wait(seconds * 3)

    def start(self, after):
        self.world.spawn(self, self._main, after)

    def _main(self):
        try:
            job = Job.join(
                LeaseItems(self.world.table, "table", "application", lambda _: self.sleep(0.1)),
                "job",
                "query",
                None,
            )
            self.worker = SimulatedWorker(job, LEASE, self)
            self.worker.random.seed(self.world.chance.random())
            self.role(self)
        except TableError:
            Process(self.world, self.role).start(1)

    def adopt_plan(self):
        def make():
            chance, cells = self.world.chance, self.world.cells
            self.world.wait(chance.uniform(0, 2))
            ends = {cells, *chance.choices(range(1, cells + 1), k=chance.randint(0, 2))}
            return chance.randbytes(8), tuple(sorted(ends))

        self.world.plans.add(self.worker.plan(make))

    def read(self, cells):
        self.world.wait(len(cells) * self._pace)
        if cells and self.world.happens("failed reads"):
            raise OperationalError("MongoDB is unreachable.")
        return Result(
            ResultSchema([], []), batches=[SimpleNamespace(cell=cell, num_rows=1) for cell in cells]
        )


class SimulatedWorker(LeaseWorker):
    def __enter__(self):
        process = self._clock

        def renew():
            process.world.wait(LEASE / BEATS)
            while not process.stopped.is_set():
                self.renew()
                process.world.wait(LEASE / BEATS)

        process.world.spawn(process, renew)

    def __exit__(self, *exception):
        self.stop()
        if not self._clock.dead:
            self.release()


def exports(process):
    tally = export_parts.export_shared(process, process.world.folder, lambda line: None)
    assert tally.rows == process.world.cells


def streams(process):
    for batch in _Delivery(process).batches():
        if hasattr(batch, "cell"):
            process.world.wait(0.1)
            process.world.delivered[batch.cell] += 1
