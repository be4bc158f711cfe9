"""Syncs are killed again and again while money moves between accounts."""

import contextlib
import itertools
import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pymongo
import pytest
from bson import Decimal128
from deployments import two_shards
from servers import eventually
from stores import KINDS, Store, keep_collections_in_sync, keep_in_sync, ordered
from warehouse import Warehouse, filled, source

import mongosql
from mongosql.scan.changes.shards import ShardProof

KILLS = 20
OWNERS, ACCOUNTS, EACH = 10, 60, 100
# The last column of each adds up to the same total at every moment.
SHAPES = {
    "flat": "SELECT _id, balance FROM accounts WHERE balance != 0",
    "nested": "SELECT o._id, o.name, list({id: a._id, balance: a.balance} ORDER BY a._id) AS accounts, sum(a.balance) AS balance FROM owners o JOIN accounts a ON a.owner = o._id GROUP BY ALL",
    "total": "SELECT o.name AS _id, sum(a.balance) AS balance FROM accounts a JOIN owners o ON o._id = a.owner GROUP BY 1",
    "joined": "SELECT a._id, o.name, a.balance FROM accounts a JOIN owners o ON o._id = a.owner",
}


class Bank:
    def __init__(self, db):
        self.db, self.chance, self.numbers = db, random.Random(8), itertools.count(1000)
        db.owners.insert_many({"_id": n, "name": f"owner {n}"} for n in range(OWNERS))
        db.accounts.insert_many(
            {"_id": n, "owner": n % OWNERS, "balance": EACH} for n in range(ACCOUNTS)
        )
        self.owners, self.accounts = list(range(OWNERS)), list(range(ACCOUNTS))

    def write(self, session):
        db, chance, new = self.db, self.chance, next(self.numbers)
        (a, b), owner = chance.sample(self.accounts, 2), chance.choice(self.owners)
        kind = chance.choice(
            ["transfer"] * 4 + ["replace account", "replace owner", "move", "rename"]
        )
        if kind == "transfer":
            amount = chance.choice([EACH, 7])
            db.accounts.update_one({"_id": a}, {"$inc": {"balance": -amount}}, session=session)
            db.accounts.update_one({"_id": b}, {"$inc": {"balance": amount}}, session=session)
        elif kind == "replace account":
            closed = db.accounts.find_one_and_delete({"_id": a}, session=session)
            db.accounts.insert_one({**closed, "_id": new, "owner": owner}, session=session)
            self.accounts[self.accounts.index(a)] = new
        elif kind == "replace owner":
            db.owners.delete_one({"_id": owner}, session=session)
            db.accounts.update_many({"owner": owner}, {"$set": {"owner": new}}, session=session)
            db.owners.insert_one({"_id": new, "name": "heir"}, session=session)
            self.owners[self.owners.index(owner)] = new
        elif kind == "move":
            db.accounts.update_one({"_id": a}, {"$set": {"owner": owner}}, session=session)
        else:
            db.owners.update_one({"_id": owner}, {"$set": {"name": f"name {new}"}}, session=session)

    def keep_writing(self, done):
        with self.db.client.start_session() as session:
            while not done.wait(0.02):
                with session.start_transaction():
                    self.write(session)

    def answer(self, sql):
        with duckdb.connect() as oracle:
            for name in ("owners", "accounts"):
                oracle.register(name, pa.Table.from_pylist(list(self.db[name].find())))
            return ordered(oracle.execute(sql).fetchall()), [
                column[0] for column in oracle.description
            ]


_STARTING = threading.Lock()  # `start` also reaps other threads' children.


def kill_repeatedly(sync, arguments, kills, seed, longest=0.3):
    """Runs `sync` in new processes, most of which are killed soon after their first commit."""
    processes, chance = multiprocessing.get_context("forkserver"), random.Random(seed)
    processes.set_forkserver_preload(["stores", "pandas", "mongosql.sync.targets.postgresql"])
    for number in range(kills):
        ours, theirs = processes.Pipe()
        process = processes.Process(target=sync, args=(*arguments, theirs))
        with _STARTING:
            process.start()
        theirs.close()
        if number % 4 != 1:  # The others die while they start.
            ours.recv()
        time.sleep(chance.uniform(0, longest))
        process.kill()
        with _STARTING:
            process.join()
        ours.close()
        assert process.exitcode == -9


def survive_kills(bank, uri, stores, kills=KILLS):
    """`stores` has one for each shape."""
    done = threading.Event()

    def kill(name):
        arguments = uri, bank.db.name, SHAPES[name], stores[name].into, stores[name].table
        kill_repeatedly(keep_in_sync, arguments, kills, name)

    def keep_reading(name):
        seen, columns = set(), bank.answer(SHAPES[name])[1]
        while not done.wait(0.1):
            rows = stores[name].rows(columns)
            assert sum(row[-1] for row in rows) == ACCOUNTS * EACH
            seen.add(str(rows))
        return len(seen)

    def catch_up():
        for name, store in stores.items():
            keep_in_sync(uri, bank.db.name, SHAPES[name], store.into, store.table, None)

    catch_up()
    with ThreadPoolExecutor(9) as threads:
        readers = [threads.submit(keep_reading, name) for name in SHAPES]
        writer = threads.submit(bank.keep_writing, done)
        try:
            list(threads.map(kill, SHAPES))
        finally:
            done.set()
        writer.result()
        assert all(reader.result() > kills / 4 for reader in readers)
    catch_up()
    for name, store in stores.items():
        rows, columns = bank.answer(SHAPES[name])
        assert store.rows(columns) == rows


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
@pytest.mark.snapshots
def test_no_change_is_lost_and_no_total_is_torn(request, uri, db, kind):
    survive_kills(Bank(db), uri, {name: Store(kind, request, name) for name in SHAPES})


class Ledgers:
    """Collections between which money moves, while they drift and new ones appear."""

    def __init__(self, db, names=("cash", "savings")):
        self.db, self.chance, self.names = db, random.Random(28), list(names)
        for name in names:
            db[name].insert_many({"_id": n, "balance": EACH, "log": []} for n in range(10))

    def transfer(self, session):
        chance, amount = self.chance, self.chance.randint(1, 9)
        for sign, name in zip((1, -1), chance.sample(self.names, 2), strict=True):
            entry = {"$each": [{"amount": sign * amount}], "$slice": -2}
            change = {"$inc": {"balance": sign * amount}, "$push": {"log": entry}}
            self.db[name].update_one({"_id": chance.randrange(10)}, change, True, session=session)

    def drift(self, number):
        chance = self.chance
        if number % 3 == 0 and len(self.names) < 6:
            self.names.append(f"fund{number}")
            self.db.create_collection(self.names[-1])
            return
        value = chance.choice([1, 0.5, Decimal128("1.25"), "text", {"a": 1}, {"b": {"c": 2}}])
        field = chance.choice([f"extra{number % 4}", f"box.m{number % 3}"])
        self.db[chance.choice(self.names)].update_one({}, {"$set": {field: value}})

    def keep_writing(self, done):
        with self.db.client.start_session() as session:
            for number in itertools.count(1):
                if done.wait(0.03):
                    return
                session.with_transaction(self.transfer)
                if number % 20 == 0:
                    self.drift(number // 20)


def each_commit_is_a_snapshot(ledgers, uri, warehouse, kills):
    db, done = ledgers.db, threading.Event()
    arguments = uri, db.name, warehouse.into, warehouse.schema

    def keep_comparing():
        seen = set()
        while not done.wait(0.05):
            moment, tables = warehouse.state()
            if moment not in seen:
                assert filled(tables) == filled(source(db, True, list(ledgers.names), moment))
                seen.add(moment)
        return len(seen)

    keep_collections_in_sync(*arguments, None)
    with ThreadPoolExecutor(2) as threads:
        reader, writer = threads.submit(keep_comparing), threads.submit(ledgers.keep_writing, done)
        try:
            kill_repeatedly(keep_collections_in_sync, arguments, kills, warehouse.kind, 1.5)
        finally:
            done.set()
        writer.result()
        assert reader.result() > kills / 2
    keep_collections_in_sync(*arguments, None)
    assert filled(warehouse.tables()) == filled(source(db, True))
    assert len(ledgers.names) > 2


@pytest.mark.parametrize("kind", ["duckdb", "postgresql"])
@pytest.mark.slow
@pytest.mark.snapshots
def test_each_commit_of_a_database_equals_the_source_at_its_time(request, uri, db, kind):
    each_commit_is_a_snapshot(Ledgers(db), uri, Warehouse(kind, request), KILLS)


@pytest.fixture(scope="module")
def cluster():
    with two_shards() as cluster:
        yield cluster


@pytest.fixture
def sharded(cluster, db):
    """Ledgers whose documents 0 to 4 are on the left shard, and the others on the right."""
    with pymongo.MongoClient(cluster.routers[0].uri) as client:
        client.admin.command("enableSharding", db.name, primaryShard="left")
        for name in (f"{db.name}.cash", f"{db.name}.savings"):
            client.admin.command("shardCollection", name, key={"_id": 1})
            client.admin.command("split", name, middle={"_id": 5})
            client.admin.command("moveChunk", name, find={"_id": 5}, to="right")
        yield Ledgers(client[db.name])


@pytest.mark.parametrize("kind", ["duckdb", "postgresql"])
@pytest.mark.slow
@pytest.mark.snapshots
def test_each_commit_equals_two_shards_at_its_time(request, cluster, sharded, kind):
    each_commit_is_a_snapshot(sharded, cluster.uri, Warehouse(kind, request), KILLS // 2)


@contextlib.contextmanager
def failing(server, command, mode, **how):
    with pymongo.MongoClient(server.uri) as client:
        data = {"failCommands": [command], "failInternalCommands": True, **how}
        client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
        yield
        client.admin.command("configureFailPoint", "failCommand", mode="off")


@pytest.mark.parametrize("may_list", [True, False], ids=["inprog", "no privilege"])
@pytest.mark.slow
@pytest.mark.snapshots
def test_a_shard_that_learns_late_of_a_commit_tears_nothing(
    request, cluster, sharded, may_list, caplog, monkeypatch
):
    warehouse, db, totals = Warehouse("duckdb", request), sharded.db, []
    if not may_list:  # The server's answer to a login without the privilege.
        run = ShardProof._run

        def refusing(self, database, *rest, **options):
            if database in ("admin", "config"):
                raise pymongo.errors.OperationFailure("not authorized", 13)
            return run(self, database, *rest, **options)

        monkeypatch.setattr(ShardProof, "_run", refusing)

    def check(_):
        tables = warehouse.tables()
        totals.append([sum(row["balance"] for row in tables[name]) for name in sharded.names])

    def transfer(session):
        db.cash.update_one({"_id": 0}, {"$inc": {"balance": 1}}, session=session)
        db.savings.update_one({"_id": 9}, {"$inc": {"balance": -1}}, session=session)

    stop = threading.Event()
    with mongosql.connect(cluster.routers[0].uri, db.name) as con, ThreadPoolExecutor(2) as threads:
        options = {"into": warehouse.into, "stop": stop, "on_progress": check}
        sync = threads.submit(con.sync, collections="*", **options)
        try:
            eventually(lambda: totals, 60)
            late = {"blockConnection": True, "blockTimeMS": 6000}
            with (
                failing(cluster.shards[1], "commitTransaction", {"times": 1}, **late),
                db.client.start_session() as session,
            ):
                committing = threads.submit(session.with_transaction, transfer)
                while not committing.done():  # Other writes keep the stream of both shards going.
                    db.cash.update_many({"_id": {"$in": [1, 8]}}, {"$inc": {"other": 1}})
                    time.sleep(0.1)
            eventually(lambda: totals[-1] == [1001, 999], 60)
        finally:
            stop.set()
        sync.result()
    assert {sum(each) for each in totals} == {2000}
    assert ("inprog" in caplog.text) != may_list
