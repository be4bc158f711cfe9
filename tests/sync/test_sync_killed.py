"""Syncs are killed again and again while money moves between accounts."""

import itertools
import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest
from stores import KINDS, Store, keep_in_sync, ordered

KILLS = 20
OWNERS, ACCOUNTS, EACH = 10, 60, 100
# The last column of each adds up to the same total at every moment.
SHAPES = {
    "flat": "SELECT _id, balance FROM accounts WHERE balance != 0",
    "nested": "SELECT o._id, o.name, list({id: a._id, balance: a.balance} ORDER BY a._id) AS accounts, sum(a.balance) AS balance FROM owners o JOIN accounts a ON a.owner = o._id GROUP BY ALL",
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


def survive_kills(bank, uri, stores, kills=KILLS):
    """`stores` has one for each shape."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["stores", "pandas", "mongosql.sync.targets.postgresql"])
    done, reaping = (
        threading.Event(),
        threading.Lock(),
    )  # `start` also reaps other threads' children.

    def kill_repeatedly(name):
        chance, store = random.Random(name), stores[name]
        for number in range(kills):
            ours, theirs = processes.Pipe()
            process = processes.Process(
                target=keep_in_sync,
                args=(uri, bank.db.name, SHAPES[name], store.into, store.table, theirs),
            )
            with reaping:
                process.start()
            theirs.close()
            if number % 4 != 1:  # The others die while they start.
                ours.recv()
            time.sleep(chance.uniform(0, 0.3))
            process.kill()
            with reaping:
                process.join()
            ours.close()
            assert process.exitcode == -9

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
    with ThreadPoolExecutor(7) as threads:
        readers = [threads.submit(keep_reading, name) for name in SHAPES]
        writer = threads.submit(bank.keep_writing, done)
        try:
            list(threads.map(kill_repeatedly, SHAPES))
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
