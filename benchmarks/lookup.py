"""A repeated parameterised lookup by an indexed key, beside find_one."""

import random

import harness
import pymongo

import mongosql

LOOKUPS = 2_000


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        orders = database.orders
        keys = random.Random(1).sample(
            orders.distinct("o_orderkey", {"o_orderkey": {"$lt": 600_000}}), LOOKUPS
        )
        with mongosql.connect(uri, database.name) as connection:
            sql = "SELECT * FROM orders WHERE o_orderkey = ?"
            assert connection.execute(sql, keys[:1]).fetchone()[1] == keys[0]
            contenders = {
                "find_one": lambda: [orders.find_one({"o_orderkey": key}) for key in keys],
                "mongosql": lambda: [connection.execute(sql, [key]).fetchone() for key in keys],
            }
            print(f"{LOOKUPS:,} lookups")
            harness.report(harness.race(contenders, options.runs), "find_one")


if __name__ == "__main__":
    main()
