"""`auto` beside pushing and not pushing a GROUP BY, on loopback and at 100 Mbit/s and 20 ms."""

import contextlib
from unittest import mock
from urllib.parse import urlsplit

import harness
import slowlink

import mongosql
from mongosql.pushdown import planner

QUERIES = {
    "one key, one sum": "SELECT l_returnflag, sum(l_quantity) FROM lineitem GROUP BY 1",
    "long key, count": "SELECT l_shipinstruct, l_shipmode, count(*) FROM lineitem GROUP BY ALL",
    "many groups": "SELECT o_custkey, max(o_totalprice) FROM orders GROUP BY 1",
}
WITHOUT_GROUPING = [step for step in planner.LATER_PASSES if step is not planner.push_group_by]


def compare(uri, database, runs):
    with (
        mongosql.connect(uri, database) as auto,
        mongosql.connect(uri, database, pushdown="max") as most,
    ):
        for name, sql in QUERIES.items():

            def run(connection, passes=None, sql=sql):
                # Without that one pass the projection is still pushed, unlike with pushdown="off".
                # Another alias keeps that plan apart from `auto`'s in the plan cache.
                sql = sql.replace(" GROUP BY", " AS kept GROUP BY") if passes else sql
                patch = mock.patch.object(planner, "LATER_PASSES", passes)
                with patch if passes else contextlib.nullcontext():
                    connection.execute(sql).fetchall()

            contenders = {
                "pushed": lambda: run(most),
                "not pushed": lambda: run(auto, WITHOUT_GROUPING),
                "auto": lambda: run(auto),
            }
            pushed, kept, chosen = harness.race(contenders, runs).values()
            choice = (
                "pushes" if "$group" in auto.execute(f"EXPLAIN {sql}").fetchone()[1] else "does not"
            )
            print(
                f"  {name:<18} pushed {pushed:6.2f} s  not pushed {kept:6.2f} s"
                f"  auto {chosen:6.2f} s ({choice})  {chosen / min(pushed, kept):.2f} x the better"
            )


def main():
    parser = harness.arguments(__doc__)
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    with harness.server(options) as uri:
        database = harness.load_tpch(uri, options.scale)
        print("loopback")
        compare(uri, database, options.runs)
        print("100 Mbit/s, 20 ms")
        with slowlink.proxy(urlsplit(uri).port, 100, 0.020) as port:
            compare(f"mongodb://127.0.0.1:{port}/?directConnection=true", database, options.runs)


if __name__ == "__main__":
    main()
