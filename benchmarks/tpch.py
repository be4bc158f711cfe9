"""The 22 TPC-H queries, beside pymongoarrow with DuckDB, Trino, or a new connection each."""

import contextlib
import functools
import math
import re
import statistics
from pathlib import Path

import duckdb
import harness
import pymongo

import mongosql


def read_queries(folder):
    if folder:
        return {path.stem: path.read_text() for path in sorted(Path(folder).glob("*.sql"))}
    with duckdb.connect() as duck:
        listed = duck.execute("INSTALL tpch; LOAD tpch; FROM tpch_queries()").fetchall()
    return {f"q{number:02}": sql for number, sql in listed}


@contextlib.contextmanager
def new_connection(uri, database):
    def query(sql):
        with mongosql.connect(uri, database.name) as connection:
            return connection.execute(sql).fetchall()

    yield query


@contextlib.contextmanager
def pymongoarrow(uri, database):
    """Loads the columns that a query names into DuckDB, and runs the query there."""
    from pymongoarrow.api import Schema, find_arrow_all

    schemas = {name: find_arrow_all(database[name], {}, limit=1).schema for name in harness.INDEXES}

    def query(sql):
        words = set(re.findall(r"\w+", sql))
        for name in schemas.keys() & words:
            named = {field.name: field.type for field in schemas[name] if field.name in words}
            duck.register(name, find_arrow_all(database[name], {}, schema=Schema(named)))
        return duck.execute(sql).fetchall()

    with duckdb.connect() as duck:
        yield query


@contextlib.contextmanager
def trino(uri, database):
    import trino_server

    def query(sql):
        """Trino does not compare a timestamp with text, and has no type called STRING."""
        typed = re.sub(r"(?i)(?<!date )(?<!cast\()('\d{4}-\d\d-\d\d')", r"DATE \1", sql)
        typed = re.sub(
            r"CAST\((\w+) AS STRING\)", r"format_datetime(\1, 'yyyy-MM-dd HH:mm:ss')", typed
        )
        return connection.cursor().execute(typed.strip().rstrip(";")).fetchall()

    with trino_server.connection(uri, database.name) as connection:
        yield query
    database["_schema"].drop()


RIVALS = {"new-connection": new_connection, "pymongoarrow": pymongoarrow, "trino": trino}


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
    parser.add_argument("--against", choices=RIVALS, default="pymongoarrow")
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    queries, ratios = read_queries(options.queries), []
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        with (
            mongosql.connect(uri, database.name) as connection,
            RIVALS[options.against](uri, database) as rival,
        ):
            for name, sql in queries.items():
                contenders = {
                    "ours": lambda sql=sql: connection.execute(sql).fetchall(),
                    "theirs": functools.partial(rival, sql),
                }
                # This run learns the schemas, and brings the data into the cache.
                assert agree(*(run() for run in contenders.values())), f"{name} has other rows"
                ours, theirs = harness.race(contenders, options.runs, warm_up=0).values()
                ratios.append(theirs / ours)
                times = f"{ours:7.3f} s  {options.against} {theirs:7.3f} s"
                print(f"{name}  {times}  {ratios[-1]:6.2f} x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f} x, least {min(ratios):.2f} x, most {max(ratios):.2f} x")


if __name__ == "__main__":
    main()
