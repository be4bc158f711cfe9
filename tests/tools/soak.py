"""Eight threads read, write and abandon cursors, while the primary steps down every minute.

tests/tools/run soak [MINUTES]     (it fails on a wrong answer, a leftover or growth)
"""

import gc
import random
import statistics
import sys
import threading
import time
from collections import Counter

import deployments
import duckdb
import psutil
import pyarrow as pa
import pymongo
from answers import same_rows

import mongosql
from mongosql.catalog.deployment import IDLE_SECONDS

THREADS = 8
ORDERS = [
    {"_id": n * 7919 % 20_000, "who": n % 200, "total": n % 97 + 0.5, "note": "x" * 100}
    for n in range(20_000)
]
PEOPLE = [{"_id": n, "name": f"person {n % 70}"} for n in range(200)]
ACCOUNTS = 50
QUERIES = [
    "SELECT who, total FROM orders WHERE _id = ?",
    "SELECT who, count(*), sum(total) FROM orders WHERE total > ? / 2 GROUP BY who",
    "SELECT name, median(total) FROM people p JOIN orders ON who = p._id WHERE who <= ? GROUP BY name",
    "SELECT _id, total FROM orders WHERE who <> ? ORDER BY _id DESC LIMIT 20",
]
STREAMS = ["SELECT _id, note FROM orders", "SELECT _id + 0, upper(note) FROM orders"]
MOST_GROWTH = 1.1  # of the last quarter's median over the second's


class Worker:
    def __init__(self, number, uri, answers, calm):
        self.number, self.uri, self.answers, self.calm = number, uri, answers, calm
        self.chance = random.Random(number)
        self.tally = Counter()
        self.faults = []
        self.least = self.most = (
            0  # What its counter can be, given the writes that were not confirmed.
        )
        self.logged = 0
        self.con = self.connect()

    def connect(self):
        options = {"readers": self.chance.choice([None, 3]), "snapshot": self.number % 2}
        return mongosql.connect(self.uri, "soak", buffer_size="100KB", autocommit=True, **options)

    def run(self, done):
        steps = {
            self.query: 40,
            self.stream: 5,
            self.abandon: 10,
            self.count: 15,
            self.log: 15,
            self.transfer: 15,
            self.reconnect: 1,
        }
        while not done.is_set():
            [step] = self.chance.choices(list(steps), steps.values())
            try:
                step()
                self.tally[step.__name__] += 1
            except Exception as error:
                # A write may be refused during an election. A read has to get through.
                if isinstance(error, mongosql.OperationalError) and step in (
                    self.count,
                    self.log,
                    self.transfer,
                ):
                    self.tally["writes that failed"] += 1
                else:
                    self.faults.append(f"{step.__name__}: {error!r}"[:500])
                self.con.rollback()

    def query(self):
        sql, value = self.chance.choice(QUERIES), self.chance.randrange(200)
        rows = self.con.execute(sql, [value]).fetchall()
        assert same_rows(rows, self.answers[sql, value]), (sql, value)

    def stream(self):
        ids = []
        for batch in self.con.execute(self.chance.choice(STREAMS)).fetch_record_batch(4000):
            ids += batch[0].to_pylist()
            time.sleep(0.05)
        assert sorted(ids) == list(range(len(ORDERS))), f"{len(ids)} rows"

    def abandon(self):
        cursor = self.con.execute(self.chance.choice(STREAMS))
        assert len(cursor.fetchmany(10)) == 10
        self.chance.choice([cursor.close, cursor.cancel, lambda: None])()

    def count(self):
        self.most += 1
        sql = self.chance.choice(["n + 1", "n + sign(n + 1)"])  # MongoDB computes only the first.
        self.con.execute(f"UPDATE counters SET n = {sql} WHERE _id = ?", [self.number])
        self.least += 1
        [(n,)] = self.con.execute("SELECT n FROM counters WHERE _id = ?", [self.number])
        assert self.least <= n <= self.most, (self.least, n, self.most)
        self.least = n

    def log(self):
        self.logged += 1
        own = [self.number, self.logged]
        self.con.execute("INSERT INTO log (worker, n) VALUES (?, ?)", own)
        found = self.con.execute("SELECT count(*) FROM log WHERE worker = ? AND n = ?", own)
        assert found.fetchall() == [(1,)]
        self.con.execute("DELETE FROM log WHERE worker = ? AND n < ?", own)

    def transfer(self):
        self.con.execute("BEGIN")
        for amount in (5, -5):
            account = self.chance.randrange(ACCOUNTS)
            self.con.execute(
                "UPDATE accounts SET money = money + ? WHERE _id = ?", [amount, account]
            )
        assert self.con.execute("SELECT sum(money), count(*) FROM accounts").fetchall() == [
            (0, ACCOUNTS)
        ]
        self.con.rollback() if self.chance.random() < 0.2 else self.con.commit()

    def reconnect(self):
        """A former primary may write a session down again after its client has ended it."""
        if self.calm.is_set():
            self.con.close()
            self.con = self.connect()


def load(uri):
    """Gives DuckDB's answers."""
    with pymongo.MongoClient(uri, w=3) as client:
        client.soak.orders.insert_many(ORDERS)
        client.soak.people.insert_many(PEOPLE)
        client.soak.accounts.insert_many({"_id": n, "money": 0} for n in range(ACCOUNTS))
        client.soak.counters.insert_many({"_id": n, "n": 0} for n in range(THREADS))
        client.soak.log.insert_one({"worker": -1, "n": 0})
    with duckdb.connect() as oracle:
        for name, rows in [("orders", ORDERS), ("people", PEOPLE)]:
            oracle.from_arrow(pa.Table.from_pylist(rows)).create(name)
        return {
            (sql, n): oracle.execute(sql, [n]).fetchall() for sql in QUERIES for n in range(200)
        }


def held(deployment):
    """Cursors and transactions on any member, and sessions on record."""
    found = Counter(cursors=0, transactions=0, sessions=0)
    for member in deployment.members:
        with pymongo.MongoClient(member.uri) as client, client.start_session() as own:
            for op in client.admin.aggregate(
                [{"$currentOp": {"idleCursors": True, "idleSessions": True}}], own
            ):
                found["cursors"] += op["type"] == "idleCursor" and op["ns"].startswith("soak.")
                found["transactions"] += "transaction" in op
    with pymongo.MongoClient(deployment.primary().uri) as client, client.start_session() as own:
        time.sleep(3)  # For the sessions of these very clients.
        others = {"_id.id": {"$ne": own.session_id["id"]}}
        found["sessions"] = client.config.system.sessions.count_documents(others, own)
    return found


def soak(minutes, period=60):
    """What went wrong."""
    # So that a member writes down its sessions, and forgets those that were ended, within a second.
    with deployments.three_members("--setParameter=logicalSessionRefreshMillis=1000") as deployment:
        answers, process = load(deployment.uri), psutil.Process()
        done, calm = threading.Event(), threading.Event()
        workers = [Worker(number, deployment.uri, answers, calm) for number in range(THREADS)]
        threads = [threading.Thread(target=worker.run, args=[done]) for worker in workers]
        for thread in threads:
            thread.start()
        samples, started, elections = [], time.monotonic(), 0
        try:
            while (now := time.monotonic() - started) < minutes * 60:
                calm.set() if abs(now % period - period / 2) > period / 6 else calm.clear()
                if now > (elections + 0.5) * period:
                    deployment.step_down()
                    elections += 1
                    print(f"{now:5.0f} s, MB, threads and files: {samples[-1]}", flush=True)
                samples.append(
                    (process.memory_info().rss >> 20, process.num_threads(), process.num_fds())
                )
                time.sleep(1)
        finally:
            done.set()
            for thread in threads:
                thread.join()
        gc.collect()
        time.sleep(3)
        while_open = held(deployment)
        for worker in workers:
            worker.con.close()
        time.sleep(IDLE_SECONDS + 3)
        own = {"threads": sum("mongo" in thread.name for thread in threading.enumerate())}
        left = {**held(deployment), **own}
        left.update(cursors=while_open["cursors"], transactions=while_open["transactions"])
    faults = [fault for worker in workers for fault in worker.faults]
    print(f"{elections} elections, {dict(sum((w.tally for w in workers), Counter()))}")
    print(f"wrong: {len(faults)}, left: {dict(left)}")
    faults += [f"{count} {what} are left" for what, count in left.items() if count]
    quarter = len(samples) // 4
    for what, series in zip(["MB", "threads", "files"], zip(*samples, strict=True), strict=True):
        medians = [statistics.median(series[n * quarter : (n + 1) * quarter]) for n in range(4)]
        print(f"{what} in each quarter: {medians}")
        faults += [f"{what} have grown"] * (medians[3] > medians[1] * MOST_GROWTH)
    return faults


if __name__ == "__main__":
    faults = soak(*map(float, sys.argv[1:] or [20]))
    print(*faults[:20], sep="\n")
    sys.exit(bool(faults))
