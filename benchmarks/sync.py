"""Sync one collection into DuckDB, beside a PyMongo `watch` loop that applies nothing."""

import multiprocessing
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC
from pathlib import Path

import duckdb
import harness
import pymongo
from bson import ObjectId, Timestamp

import mongosql

DATABASE = "bench_sync"
SQL = "SELECT _id, number, status, amount FROM orders WHERE status != 'void'"
DOCUMENTS = 100_000
STEP = 10_000
STEADY_RATE, STEADY_SECONDS = 2_000, 10


def order(number):
    status = "void" if number % 10 == 0 else "open"
    return {
        "_id": ObjectId(),
        "number": number,
        "status": status,
        "amount": number / 4,
        "note": "x" * 80,
    }


def change(orders, count, first):
    """A third each of inserts, updates and deletes, so the collection keeps its size."""
    for start in range(first, first + count // 3, STEP):
        orders.insert_many(map(order, range(start + DOCUMENTS, start + DOCUMENTS + STEP)))
        middle = start + DOCUMENTS // 2
        orders.update_many(
            {"number": {"$gte": middle, "$lt": middle + STEP}}, {"$inc": {"amount": 1}}
        )
        orders.delete_many({"number": {"$gte": start, "$lt": start + STEP}})
    return first + count // 3


def now(client):
    moment = client.admin.command("hello")["operationTime"]
    return Timestamp(moment.time, moment.inc + 1)


def catch_up(uri, path):
    """In a new process, for its peak memory."""
    with mongosql.connect(uri, DATABASE) as connection:
        started = time.perf_counter()
        done = connection.sync(SQL, into=path, table="orders", key="_id", once=True)
        seconds = time.perf_counter() - started
        peak = harness.peak_megabytes()
        totals = "SELECT count(*), sum(amount) FROM {}"
        with duckdb.connect(path) as copy:
            assert (
                copy.sql(totals.format("orders")).fetchall()
                == connection.execute(totals.format(f"({SQL})")).fetchall()
            )
    return done.changes, seconds, peak


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(*arguments).result()


def backlog(uri, orders, path, count, first):
    start = now(orders.database.client)
    first = change(orders, count, first)
    orders.database.client.admin.command("fsync")
    _, seconds, peak = in_new_process(catch_up, uri, path)
    started = time.perf_counter()
    with orders.watch(start_at_operation_time=start) as stream:
        for _ in range(count):
            stream.next()
    bare = time.perf_counter() - started
    print(
        f"  {count:>9,} changes: watch {count / bare:7,.0f}/s, sync {count / seconds:7,.0f}/s,"
        f" {bare / seconds:.2f} x, peak {peak:.0f} MB"
    )
    return first


def write_steadily(uri):
    with pymongo.MongoClient(uri) as client:
        started = time.monotonic()
        for tick in range(STEADY_SECONDS * 50):
            time.sleep(max(started + tick / 50 - time.monotonic(), 0))
            client[DATABASE].orders.insert_many(order(-1) for _ in range(STEADY_RATE // 50))


def lags(uri, orders, path):
    stop, ours, bare = threading.Event(), [], []
    with mongosql.connect(uri, DATABASE) as connection:
        options = {"stop": stop, "on_progress": lambda done: ours.append(done.lag)}
        threading.Thread(target=lambda: (in_new_process(write_steadily, uri), stop.set())).start()
        connection.sync(SQL, into=path, table="orders", key="_id", **options)
    with orders.watch() as stream:
        threading.Thread(target=in_new_process, args=(write_steadily, uri)).start()
        for _ in range(STEADY_RATE * STEADY_SECONDS):
            bare.append(-stream.next()["wallTime"].replace(tzinfo=UTC).timestamp() + time.time())
    for name, seconds in [("watch", bare), ("sync", ours)]:
        print(
            f"  lag of {name} at {STEADY_RATE:,}/s:"
            f" median {statistics.median(seconds):.3f} s, most {max(seconds):.3f} s"
        )


def main():
    parser = harness.arguments(__doc__)
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    with (
        harness.server(options) as uri,
        pymongo.MongoClient(uri) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        client.drop_database(DATABASE)
        orders, path, first = client[DATABASE].orders, Path(folder, "copy.duckdb"), 0
        orders.create_index("number")
        orders.insert_many(map(order, range(DOCUMENTS)))
        in_new_process(catch_up, uri, path)
        for count in [30_000, 300_000] * options.runs:
            first = backlog(uri, orders, path, count, first)
        lags(uri, orders, path)
        client.drop_database(DATABASE)


if __name__ == "__main__":
    main()
