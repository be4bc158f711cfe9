"""Three ways to write a join on an array of references, for 20,000 by 100,000 documents."""

import functools
import random

import harness
import pymongo

import mongosql

CUSTOMERS, ACCOUNTS, PER_CUSTOMER = 20_000, 100_000, 5
SELECT = "SELECT count(*), sum(c._id * a.balance) FROM customers c"
FORMS = {
    "unnest": f"{SELECT}, unnest(c.accounts) AS u(id) JOIN accounts a ON a._id = u.id",
    "list_contains": f"{SELECT} JOIN accounts a ON list_contains(c.accounts, a._id)",
    "= ANY": f"{SELECT} JOIN accounts a ON a._id = ANY(c.accounts)",
}


def load(database) -> list[tuple[int, int]]:
    """The answer. No array repeats an id, for which `unnest` would give another row."""
    chance = random.Random(0)
    balances = [chance.randrange(10_000) for _ in range(ACCOUNTS)]
    arrays = [chance.sample(range(ACCOUNTS), PER_CUSTOMER) for _ in range(CUSTOMERS)]
    database.client.drop_database(database)
    database.accounts.insert_many({"_id": n, "balance": b} for n, b in enumerate(balances))
    database.customers.insert_many({"_id": n, "accounts": ids} for n, ids in enumerate(arrays))
    total = sum(n * balances[id] for n, ids in enumerate(arrays) for id in ids)
    return [(CUSTOMERS * PER_CUSTOMER, total)]


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client.bench_array_join
        expected = load(database)
        with mongosql.connect(uri, database.name) as connection:

            def run(sql):
                rows = connection.execute(sql).fetchall()
                assert rows == expected, (sql, rows, expected)

            contenders = {name: functools.partial(run, sql) for name, sql in FORMS.items()}
            seconds = harness.race(contenders, options.runs)
    harness.report(seconds, "unnest")
    print(f"slowest to fastest: {max(seconds.values()) / min(seconds.values()):.2f} x")


if __name__ == "__main__":
    main()
