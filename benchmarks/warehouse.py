"""Sync a database of 20 collections and a total: the load, the lag, and the peak of memory."""

import contextlib
import multiprocessing
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import harness
import pymongo
from bson import Decimal128

import mongosql

DATABASE = "bench_warehouse"
COLLECTIONS, DOCUMENTS = 20, 10_000
RATE, SECONDS, TICKS = 2_000, 20, 10  # changes a second, in so many batches for each collection
TOTAL_DOCUMENTS, DAYS = 1_000_000, 365
TOTAL = (
    "SELECT placed::DATE AS day, count(*) AS n, sum(total) AS s, max(total) AS m FROM t GROUP BY 1"
)


def order(number):
    return {
        "_id": number,
        "placed": datetime(2025, 1, 1) + timedelta(days=number % DAYS),
        "total": Decimal128(f"{number % 1000}.25"),
        "to": {"city": f"city {number % 97}", "street": f"{number} Long Street"},
        "items": [{"sku": f"sku {number + at}", "qty": at} for at in range(number % 4)],
    }


def fill(collection, numbers):
    for start in range(0, len(numbers), 50_000):
        collection.insert_many(map(order, numbers[start : start + 50_000]))


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(*arguments).result()


def load(uri, into, flatten):
    with mongosql.connect(uri, DATABASE) as connection:
        started = time.perf_counter()
        connection.sync(collections="c*", flatten=flatten, into=into, once=True, restart=True)
        return time.perf_counter() - started, harness.peak_megabytes()


def write_steadily(uri):
    """Half updates, a quarter inserts and a quarter deletes. Returns the rate that it reached."""
    chance, size = random.Random(), RATE // TICKS // COLLECTIONS
    with pymongo.MongoClient(uri) as client:
        started = time.monotonic()
        for tick in range(SECONDS * TICKS * COLLECTIONS):
            time.sleep(max(started + tick / TICKS / COLLECTIONS - time.monotonic(), 0))
            ids = [{"_id": id} for id in chance.sample(range(DOCUMENTS), size * 3 // 4)]
            new = [order(chance.randrange(10**9, 10**15)) for _ in range(size // 4)]
            updates = [pymongo.UpdateOne(id, {"$inc": {"total": 1}}, True) for id in ids]
            writes = [*map(pymongo.InsertOne, new), *updates]
            writes += [pymongo.DeleteOne({"_id": {"$gte": 10**9}})] * (size - len(writes))
            client[DATABASE][f"c{tick % COLLECTIONS}"].bulk_write(writes)
        return RATE * SECONDS / (time.monotonic() - started)


def lag(uri, into, flatten):
    stop, reports, rates = threading.Event(), [], []

    def write():
        rates.append(in_new_process(write_steadily, uri))
        stop.set()

    with mongosql.connect(uri, DATABASE) as connection:
        options = {"collections": "c*", "flatten": flatten, "into": into}
        connection.sync(**options, once=True, restart=True)
        threading.Thread(target=write).start()
        connection.sync(**options, stop=stop, on_progress=reports.append)
    lags = [report.lag for report in reports if report.lag]
    return rates[0], statistics.median(lags), max(lags)


def total(uri, db, into, runs):
    """The time from a change to its commit in a running sync, beside two ways to compute it all."""
    fill(db.t, range(TOTAL_DOCUMENTS))
    options = {"into": into, "table": "daily", "key": "day"}
    seconds = {"one change": [], "the query": [], "a load": []}
    with mongosql.connect(uri, DATABASE) as connection:
        for name, work in [
            ("a load", lambda: connection.sync(TOTAL, **options, once=True, restart=True)),
            ("the query", lambda: connection.execute(TOTAL).fetchall()),
        ] * runs:
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
        stop, committed = threading.Event(), threading.Semaphore(0)

        def change():
            for number in range(3 * runs):
                time.sleep(0.5)
                started = time.perf_counter()
                db.t.update_one({"_id": number}, {"$inc": {"total": 1}})
                committed.acquire()
                seconds["one change"].append(time.perf_counter() - started)
            stop.set()

        def report(progress):
            if progress.lag:
                committed.release()

        threading.Thread(target=change).start()
        connection.sync(TOTAL, **options, stop=stop, on_progress=report)
        with duckdb.connect(into) as copy:
            assert sorted(copy.sql("FROM daily").fetchall()) == sorted(connection.execute(TOTAL))
    print(f"A total of {DAYS} days over {TOTAL_DOCUMENTS:,} documents")
    harness.report({name: statistics.median(s) for name, s in seconds.items()}, "one change")


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--postgresql", help="A SQLAlchemy URL, as a second target.")
    parser.add_argument("--only", choices=["lag", "total", "memory"])
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        uri = stack.enter_context(harness.server(options))
        db = stack.enter_context(pymongo.MongoClient(uri))[DATABASE]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        targets = {"DuckDB": str(folder / "all.duckdb"), "PostgreSQL": options.postgresql}
        cases = [
            (name, into, flat) for name, into in targets.items() if into for flat in (False, True)
        ]
        db.client.drop_database(db)
        stack.callback(db.client.drop_database, db)
        if options.only in (None, "total"):
            total(uri, db, str(folder / "total.duckdb"), options.runs)
        for number in range(COLLECTIONS if options.only != "total" else 0):
            fill(db[f"c{number}"], range(DOCUMENTS))
        for name, into, flatten in cases if options.only in (None, "lag") else []:
            rate, median, most = lag(uri, into, flatten)
            print(
                f"{name}, flatten={flatten}: at {rate:,.0f} changes/s the median lag is"
                f" {median:.2f} s, and the longest {most:.2f} s"
            )
        for factor in (1, 10) if options.only in (None, "memory") else ():
            for number in range(COLLECTIONS):
                fill(db[f"c{number}"], range(DOCUMENTS, DOCUMENTS * factor))
            for name, into, flatten in cases:
                seconds, peak = in_new_process(load, uri, into, flatten)
                print(
                    f"{name}, flatten={flatten}: {COLLECTIONS * DOCUMENTS * factor:,} documents"
                    f" load in {seconds:.1f} s, with a peak of {peak:.0f} MB"
                )


if __name__ == "__main__":
    main()
