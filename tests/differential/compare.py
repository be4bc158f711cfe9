"""Compare the driver in each mode with DuckDB, on random tables and queries.

python -m differential.compare FIRST_SEED SEEDS [URI]     (from tests/; 250 queries a seed)
"""

import contextlib
import gc
import logging
import random
import sys
import warnings
from collections import Counter

import duckdb
import pymongo
from answers import heading, same_rows
from differential import queries, tables

import mongosql
from mongosql import localserver

MODES = {"off": {}, "auto": {}, "max": {"readers": 2}}


class Arena:
    """The tables of one seed, in DuckDB and behind a connection for each mode."""

    def __init__(self, stack, uri, seed):
        self.chance = random.Random(seed)
        client = stack.enter_context(pymongo.MongoClient(uri))
        database = client[f"differential_{seed}"]
        client.drop_database(database)
        stack.callback(client.drop_database, database)
        self.duck = stack.enter_context(duckdb.connect(config={"threads": 1}))
        self.duck.execute("SET TimeZone = 'UTC'")
        setup = [
            sql for name in "tu" for sql in tables.load(self.chance, database, self.duck, name)
        ]
        self.connections = {}
        for mode, options in MODES.items():
            options = options if seed % 3 == 0 else {}
            connection = mongosql.connect(uri, database.name, pushdown=mode, **options)
            self.connections[mode] = stack.enter_context(connection)
            connection.execute(";".join(setup))

    def faults(self, sql, parameters=(), ordered=False):
        """None if DuckDB itself refuses the query or fails on some row."""
        try:
            expected = self.duck.execute(sql, parameters).fetchall()
        except duckdb.Error:
            return None
        found = []
        for mode, connection in self.connections.items():
            try:
                with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
                    cursor = connection.execute(sql, parameters)
                    rows = cursor.fetchall()
            except mongosql.DataError as error:
                # The plan decides which rows an expression meets before a filter drops them.
                if isinstance(error.__cause__, duckdb.DataError):
                    return None
                found.append(f"{mode}: {error!r}")
            except Exception as error:
                found.append(f"{mode}: {error!r}")
            else:
                if heading(cursor) != heading(self.duck) or not same_rows(rows, expected, ordered):
                    found.append(f"{mode}: {str(rows)[:200]} in place of {str(expected)[:200]}")
        return found


def run(uri, seed, count, tally):
    """Yields a report of each fault. Queries that have no answer are not counted."""
    with contextlib.ExitStack() as stack:
        arena = Arena(stack, uri, seed)
        goal = tally["compared"] + count
        while tally["compared"] < goal:
            query = queries.Query(arena.chance)
            faults = arena.faults(query.sql, query.parameters, query.ordered)
            tally["without an answer" if faults is None else "compared"] += 1
            if faults:
                tally["faults"] += 1
                yield "\n  ".join([f"seed {seed}: {query.sql!r} {query.parameters}", *faults])


def main(first, seeds, uri=None):
    logging.basicConfig()
    gc.set_threshold(50_000)
    tally = Counter(faults=0)
    with contextlib.nullcontext(uri) if uri else localserver.replica_set() as uri:
        for seed in range(int(first), int(first) + int(seeds)):
            for report in run(uri, seed, 250, tally):
                print(report, flush=True)
            print(f"after seed {seed}: {dict(tally)}", file=sys.stderr, flush=True)
    return tally["faults"]


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
