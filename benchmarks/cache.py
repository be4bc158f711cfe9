"""TPC-H with the cache, beside no cache and DuckDB's own tables, and what filling it costs."""

import contextlib
import functools
import itertools
import multiprocessing
import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import duckdb
import harness
import pymongo
from tpch import agree, read_queries

import mongosql

CHANGED = 100  # documents before each query
FILLS = [
    "SELECT l_quantity FROM lineitem",
    "SELECT l_quantity, l_extendedprice, l_discount, l_shipdate FROM lineitem",
    "SELECT * FROM lineitem",
    "SELECT * FROM orders",
]


def changer(database):
    """Returns a function that rewrites the comments of random documents of a query's tables."""
    chance, serial = random.Random(1), itertools.count()
    draw = [{"$sample": {"size": 20_000}}, {"$project": {"_id": 1}}]
    ids = {name: [d["_id"] for d in database[name].aggregate(draw)] for name in harness.INDEXES}
    sizes = {name: database[name].estimated_document_count() for name in ids}
    comments = {n: next(k for k in database[n].find_one() if "comment" in k) for n in ids}

    def change(sql, spread=True):
        """The documents are in the query's largest table, or divided among all its tables."""
        names = sorted(ids.keys() & set(re.findall(r"\w+", sql)), key=sizes.get)
        names, left = names if spread else names[-1:], CHANGED
        for at, name in enumerate(names):
            chosen = chance.sample(ids[name], min(left // (len(names) - at), len(ids[name])))
            update = {"$set": {comments[name]: f"changed {next(serial)}"}}
            left -= database[name].update_many({"_id": {"$in": chosen}}, update).modified_count

    return change


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run_all(uri, database, folder, queries):
    with mongosql.connect(uri, database, cache=folder) as connection:
        for sql in queries.values():
            connection.execute(sql).fetchall()


def returned_to_new_process(uri, database, folder, queries):
    def returned():
        return database.command("serverStatus")["metrics"]["document"]["returned"]

    before = returned()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(run_all, uri, database.name, folder, queries).result()
    return returned() - before


def tpch(options, uri, database, plain, folder):
    queries = read_queries(options.queries)
    with duckdb.connect() as duck, mongosql.connect(uri, database.name, cache=folder) as cached:
        for name in harness.INDEXES:
            duck.register("loaded", plain.execute(f"FROM {name}").fetch_record_batch())
            duck.execute(f"CREATE TABLE {name} AS FROM loaded")
        run_all(uri, database.name, folder, queries)  # The queries fill the cache by themselves.
        count = returned_to_new_process(uri, database, folder, queries)
        print(f"MongoDB returned {count:,} documents to a new process on the filled folder")
        engines, times = {"uncached": plain, "cached": cached, "DuckDB": duck}, {}
        for name, sql in queries.items():
            runs = {k: lambda e=e, sql=sql: e.execute(sql).fetchall() for k, e in engines.items()}
            assert agree(runs["cached"](), runs["uncached"]()), f"{name} has other rows"
            # Whatever follows a scan of MongoDB finds the CPU's caches cold, so those go first.
            times[name] = harness.race({"uncached": runs.pop("uncached")}, options.runs, warm_up=0)
            times[name] |= harness.race(runs, options.runs)
        mean = report(times)
        print(f"  {mean['uncached'] / mean['cached']:.1f} times as fast as without the cache")
        print(f"  {mean['cached'] / mean['DuckDB']:.2f} times DuckDB's time")
        change = changer(database)
        for where, spread in [("in its largest table", False), ("among its tables", True)]:
            for name, sql in queries.items():
                times[name] = after_changes(
                    options, engines, sql, functools.partial(change, sql, spread)
                )
            mean = report(times)
            ratio = mean["uncached"] / mean["cached"]
            print(f"  {ratio:.1f} times as fast with {CHANGED} documents changed {where}")


def after_changes(options, engines, sql, change):
    rows, taken = {}, {"cached": [], "uncached": []}
    for _ in range(options.runs):
        change()
        for kind, seconds in taken.items():
            started = time.perf_counter()
            rows[kind] = engines[kind].execute(sql).fetchall()
            seconds.append(time.perf_counter() - started)
        assert agree(*rows.values()), f"The rows differ after a change: {sql}"
    return {kind: statistics.median(seconds) for kind, seconds in taken.items()}


def report(times):
    """Prints milliseconds, and returns the geometric means in seconds."""
    kinds = next(iter(times.values()))
    mean = {kind: statistics.geometric_mean(t[kind] for t in times.values()) for kind in kinds}
    for name, taken in (times | {"all": mean}).items():
        print(name, *(f" {kind} {t * 1000:7.1f}" for kind, t in taken.items()), flush=True)
    return mean


def fills(options, uri, database, plain, folder):
    def read(connection, sql):
        return sum(map(len, connection.execute(sql).fetch_record_batch()))

    with mongosql.connect(uri, database.name, cache=folder) as cached:
        for sql in FILLS:
            taken = {plain: [], cached: []}
            for _ in range(options.runs):
                cached.execute(f"UNCACHE {sql.split()[-1]}")
                for connection, seconds in taken.items():
                    seconds.append(timed(functools.partial(read, connection, sql)))
                assert "fresh" in str(cached.execute(f"EXPLAIN {sql}").fetchall())
            without, filling = map(statistics.median, taken.values())
            print(f"{sql}: {without:.2f} s, filling {filling:.2f} s, {filling / without:.2f} x")


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--queries", help="a folder of .sql files; else DuckDB's tpch extension")
    options = parser.parse_args()
    with harness.server(options) as uri, contextlib.ExitStack() as stack:
        client = stack.enter_context(pymongo.MongoClient(uri))
        database = client[harness.load_tpch(uri, options.scale)]
        plain = stack.enter_context(mongosql.connect(uri, database.name))
        for part in (tpch, fills):
            with tempfile.TemporaryDirectory() as folder:
                part(options, uri, database, plain, folder)


if __name__ == "__main__":
    main()
