"""The 22 TPC-H queries, beside pymongoarrow loading the columns that they name into DuckDB."""

import math
import re
import statistics
from pathlib import Path

import duckdb
import harness
import pymongo
from pymongoarrow.api import Schema, find_arrow_all

import mongosql


def read_queries(folder):
    if folder:
        return {path.stem: path.read_text() for path in sorted(Path(folder).glob("*.sql"))}
    with duckdb.connect() as duck:
        listed = duck.execute("INSTALL tpch; LOAD tpch; FROM tpch_queries()").fetchall()
    return {f"q{number:02}": sql for number, sql in listed}


def load_then_query(database, schemas, duck, sql):
    words = set(re.findall(r"\w+", sql))
    for name in schemas.keys() & words:
        named = {field.name: field.type for field in schemas[name] if field.name in words}
        duck.register(name, find_arrow_all(database[name], {}, schema=Schema(named)))
    return duck.execute(sql).fetchall()


def agree(ours, theirs):
    def same(a, b):
        return math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) else a == b

    def in_order(rows):
        return sorted(
            rows, key=lambda row: [f"{v:.6g}" if type(v) is float else str(v) for v in row]
        )

    pairs = zip(in_order(ours), in_order(theirs), strict=False)
    return len(ours) == len(theirs) and all(all(map(same, a, b)) for a, b in pairs)


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--queries", help="a folder of .sql files; else DuckDB's tpch extension")
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    queries, ratios = read_queries(options.queries), []
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        schemas = {
            name: find_arrow_all(database[name], {}, limit=1).schema for name in harness.INDEXES
        }
        with mongosql.connect(uri, database.name) as connection, duckdb.connect() as duck:
            for name, sql in queries.items():
                rows = {}
                contenders = {
                    "ours": lambda sql=sql, rows=rows: rows.update(
                        a=connection.execute(sql).fetchall()
                    ),
                    "theirs": lambda sql=sql, rows=rows: rows.update(
                        b=load_then_query(database, schemas, duck, sql)
                    ),
                }
                contenders["ours"]()  # It learns the schemas, and brings the data into the cache.
                ours, theirs = harness.race(contenders, options.runs, warm_up=0).values()
                assert agree(*rows.values()), f"{name} has other rows"
                ratios.append(theirs / ours)
                print(
                    f"{name}  {ours:7.3f} s  pymongoarrow {theirs:7.3f} s  {ratios[-1]:6.1f} x",
                    flush=True,
                )
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f} x, least {min(ratios):.1f} x")


if __name__ == "__main__":
    main()
