"""Small statements, each repeated many times, beside the same work in PyMongo."""

import itertools
import random

import harness
import pymongo
from bson import ObjectId

import mongosql
from mongosql.engine import session

REPEATS = 200  # in one turn
LOOKUP = "SELECT * FROM orders WHERE o_orderkey = "
JOIN = "SELECT * FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE o_custkey = ?"
IN = "SELECT o_orderkey, o_totalprice FROM orders WHERE o_orderkey IN "


def compare(name, options, baseline, ours, values):
    """Both are called with each value. Every run has other values than the one before."""
    turns = [itertools.cycle(values), itertools.cycle(values)]

    def repeat(work, turn):
        return lambda: [work(value) for value in itertools.islice(turn, count)]

    count = min(REPEATS, len(values) // 2)
    contenders = {"baseline": repeat(baseline, turns[0]), "ours": repeat(ours, turns[1])}
    theirs, own = (s / count * 1000 for s in harness.race(contenders, options.runs).values())
    print(f"  {name:<46}{own:8.2f} ms, baseline {theirs:7.2f} ms {own / theirs:6.2f} x", flush=True)


def cost_of_comments(name, options, lookup, keys):
    """The baseline makes no outline of the statement, and so sends no comment."""
    values = itertools.cycle(keys)

    def commented():
        for key in itertools.islice(values, REPEATS):
            lookup(key)

    def plain():
        session.outline = lambda sql, statement: ""
        session.Session.traced = lambda self, text, running, work: work()
        commented()
        session.outline = outline
        del session.Session.traced

    outline = session.outline
    contenders = {"baseline": plain, "ours": commented}
    theirs, own = (s / REPEATS * 1000 for s in harness.race(contenders, 5 * options.runs).values())
    print(f"  {name:<46}{own:8.3f} ms, baseline {theirs:7.3f} ms {own / theirs:6.2f} x", flush=True)


def reads(options, uri, database):
    chance, orders = random.Random(1), database.orders
    every_key = [order["o_orderkey"] for order in orders.find({}, ["o_orderkey"])]
    keys = chance.sample(every_key, 5_000)
    customers = chance.sample(orders.distinct("o_custkey"), 400)

    def find_one(key):
        return orders.find_one({"o_orderkey": key})

    def two_finds(customer):
        own = {order["o_orderkey"]: order for order in orders.find({"o_custkey": customer})}
        items = database.lineitem.find({"l_orderkey": {"$in": list(own)}})
        return [(own[item["l_orderkey"]], item) for item in items]

    with (
        mongosql.connect(uri, database.name) as plain,
        mongosql.connect(uri, database.name, timeout=30) as timed,
    ):

        def by_literal(key):
            return plain.execute(f"{LOOKUP}{key}").fetchone()

        def by_parameter(connection):
            return lambda key: connection.execute(f"{LOOKUP}?", [key]).fetchone()

        def tagged(key):
            return plain.execute(f"/* route=/orders */ {LOOKUP}?", [key]).fetchone()

        def join(customer):
            return plain.execute(JOIN, [customer]).fetchall()

        def in_parameter(values):
            return plain.execute(f"{IN}?", [values[0]]).fetch_arrow_table()

        def in_literals(values):
            return plain.execute(f"{IN}({values[1]})").fetch_arrow_table()

        lists = [chance.sample(every_key, min(100_000, len(every_key))) for _ in range(2)]
        lists = [(values, ", ".join(map(str, values))) for values in lists]
        assert all(by_literal(key)[1] == by_parameter(timed)(key)[1] == key for key in keys[:9])
        assert all(len(join(customer)) == len(two_finds(customer)) for customer in customers[:9])
        assert len(in_literals(lists[0])) == len(in_parameter(lists[0])) == len(lists[0][0])

        compare("lookup with a literal / find_one", options, find_one, by_literal, keys)
        compare("lookup with a parameter / find_one", options, find_one, by_parameter(plain), keys)
        compare("the same with a timeout / find_one", options, find_one, by_parameter(timed), keys)
        cost_of_comments("lookup with / without its comment", options, by_parameter(plain), keys)
        cost_of_comments("the same with a leading SQL comment", options, tagged, keys)
        compare("a customer's orders and items / two finds", options, two_finds, join, customers)
        compare("IN of 100,000 literals / IN ?", options, in_parameter, in_literals, lists)


def writes(options, uri, concern):
    with (
        pymongo.MongoClient(uri, w=concern) as client,
        mongosql.connect(uri, "bench_statements", autocommit=True, w=concern) as connection,
    ):
        client.drop_database("bench_statements")
        rows = client.bench_statements.rows
        ids = [ObjectId() for _ in range(2_000)]
        rows.insert_many({"_id": id, "n": 0, "name": "first", "price": 0.5} for id in ids)
        numbers = itertools.count(1)
        compare(
            f"INSERT / insert_one, w={concern}",
            options,
            lambda n: rows.insert_one({"n": n, "name": "new", "price": 1.5}),
            lambda n: connection.execute(
                "INSERT INTO rows (n, name, price) VALUES (?, ?, ?)", [n, "new", 1.5]
            ),
            range(2_000),
        )
        compare(
            f"UPDATE by _id / update_one, w={concern}",
            options,
            lambda id: rows.update_one({"_id": id}, {"$set": {"n": next(numbers)}}),
            lambda id: connection.execute(
                "UPDATE rows SET n = ? WHERE _id = ?", [next(numbers), id]
            ),
            ids,
        )
        compare(
            f"UPDATE n = n + 1 by _id / $inc, w={concern}",
            options,
            lambda id: rows.update_one({"_id": id}, {"$inc": {"n": 1}}),
            lambda id: connection.execute("UPDATE rows SET n = n + 1 WHERE _id = ?", [id]),
            ids,
        )
        assert rows.count_documents({"name": "new"}) == 2 * (options.runs + 1) * REPEATS
        client.drop_database("bench_statements")


def main():
    parser = harness.arguments(__doc__)
    parser.set_defaults(runs=21)
    options = parser.parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        reads(options, uri, client[harness.load_tpch(uri, options.scale)])
        for concern in ("majority", 1):
            writes(options, uri, concern)


if __name__ == "__main__":
    main()
