"""Awaited lookups beside PyMongo's asynchronous `find_one`, and how long the event loop stalls."""

import asyncio
import itertools
import time

import harness
import pymongo
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import mongosql

DATABASE = "bench_asynchronous"
DOCUMENTS = 200_000
REPEATS = 200  # in one turn
LOOKUP = "SELECT * FROM orders WHERE _id = ?"


def load(uri):
    with pymongo.MongoClient(uri) as client:
        orders = client[DATABASE].orders
        if orders.estimated_document_count() != DOCUMENTS:
            orders.drop()
            orders.insert_many(
                {"_id": n, "customer": n % 997, "status": "paid", "total": n / 8, "note": "x" * 40}
                for n in range(DOCUMENTS)
            )


def compare(runner, lookups, runs):
    """The first lookup is the baseline. Each gets the same keys, and new ones in every turn."""

    def repeated(lookup):
        keys = itertools.cycle(range(0, DOCUMENTS, 7))

        async def turn():
            for key in itertools.islice(keys, REPEATS):
                assert await lookup(key) == key

        return lambda: runner.run(turn())

    seconds = harness.race({name: repeated(lookup) for name, lookup in lookups.items()}, runs)
    baseline = next(iter(seconds.values()))
    for name, taken in seconds.items():
        print(f"  {name:<46}{taken / REPEATS * 1000:8.2f} ms {taken / baseline:6.2f} x")


async def longest_stall(work):
    """The longest time for which a task that only sleeps is kept waiting during the work."""
    task = asyncio.ensure_future(work)
    longest = 0.0
    while not task.done():
        started = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - started)
    await task
    return longest


def measure(runner, uri, runs):
    client = pymongo.AsyncMongoClient(uri)
    orders = client[DATABASE].orders
    connection = runner.run(mongosql.AsyncConnection.connect(uri, DATABASE))
    engine = create_async_engine(
        "mongosql://", async_creator=lambda: mongosql.AsyncConnection.connect(uri, DATABASE)
    )
    pooled = runner.run(engine.connect().start())
    statement = sa.text(LOOKUP.replace("?", ":key"))

    async def find_one(key):
        return (await orders.find_one({"_id": key}))["_id"]

    async def awaited(key):
        cursor = await connection.execute(LOOKUP, [key])
        return (await cursor.fetchone())[0]

    async def through_sqlalchemy(key):
        return await pooled.scalar(statement, {"key": key})

    async def read_all():
        async for _ in await connection.execute("FROM orders"):
            pass

    lookups = {
        "PyMongo's asynchronous find_one": find_one,
        "mongosql": awaited,
        "mongosql through SQLAlchemy": through_sqlalchemy,
    }
    compare(runner, lookups, runs)
    for name, work in {"find().to_list()": orders.find().to_list, "async for": read_all}.items():
        stall = min(runner.run(longest_stall(work())) for _ in range(3))
        print(f"  {f'longest stall of the loop in {name}':<46}{stall * 1000:8.2f} ms")
    for close in (pooled.close, engine.dispose, connection.close, client.close):
        runner.run(close())


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, asyncio.Runner() as runner:
        load(uri)
        measure(runner, uri, options.runs)


if __name__ == "__main__":
    main()
