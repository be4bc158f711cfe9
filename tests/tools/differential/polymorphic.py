"""Compare the driver in each mode with oracles in Python, on mixed fields and on time zones.

tests/tools/run differential.polymorphic FIRST_SEED SEEDS [URI]     (100 statements a seed)
"""

import contextlib
import os
import random
import sys
import tempfile
import warnings
from datetime import UTC, datetime
from decimal import Decimal

import pymongo
from answers import same_rows
from differential import compare, oracle, spellings
from differential.uses import Events
from differential.zones import Times

import mongosql

MODES = ["off", "auto", "max", "cached"]
STATEMENTS = 100  # for each seed
FORGET_EVERY = 5  # statements, since a connection keeps each kind that a scan has met
SPELLINGS = ["inline"] * 6 + ["subquery", "subquery", *spellings.MOVED]


def exactly(value):
    """Only the type of a number is of no account."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return float(value) if type(value) in (int, Decimal) else value


def is_among(rows, answers, case, plain):
    def cells(rows):
        return [tuple(map(plain, row)) for row in rows]

    return any(same_rows(cells(rows), cells(answer), case.is_ordered) for answer in answers)


def difference(rows, case):
    if not case.answers:
        return f"{rows[:5]} in place of a mismatch"
    given, right = ([tuple(map(exactly, row)) for row in each] for each in (rows, case.answers[0]))
    extra = [row for row in given if row not in right]
    missing = [row for row in right if row not in given]
    return f"{extra[:5]} in place of {missing[:5]}" if extra or missing else f"{given} for {right}"


def forget_schemas(connection):
    """This has the effect of a new connection, at a fraction of its cost."""
    connection._session.catalog._inferred.clear()
    connection._session.catalog.invalidate()


def rows_of(connection, case, spelling):
    if case.check:
        connection.execute("BEGIN")
        try:
            connection.execute(case.sql, case.parameters)
            return connection.execute(case.check).fetchall()
        finally:
            connection.execute("ROLLBACK")
    sql = spellings.spelled(connection, case, spelling)
    return connection.execute(sql, case.parameters).fetchall()


def fault(connection, mode, case, spelling, is_whole, tally):
    """What is wrong with the outcome in one mode, if anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = rows_of(connection, case, spelling)
    except Exception as error:
        is_mismatch = isinstance(error, mongosql.DataError) and "on_mismatch" in str(error)
        if not (is_mismatch and (case.has_mismatch or case.excuse)):
            return repr(error)[:400]
        if not case.has_mismatch:
            tally[case.excuse] += 1
        return None
    if case.has_mismatch and mode == "off":
        return f"{rows[:5]} in place of a mismatch"
    if is_among(rows, case.answers, case, exactly):
        if case.has_mismatch:
            tally["the server left the mismatches out"] += 1
        return None
    may_miss_kinds = mode != "off" and not is_whole
    if may_miss_kinds and is_among(rows, case.in_other_forms, case, oracle.loosely):
        tally["returned in the form of the kinds that were read"] += 1
        return None
    return difference(rows, case)


def run(uri, seed, count, tally):
    """Yields a report of each fault. Each fifth seed is about time zones."""
    chance = random.Random(seed)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(pymongo.MongoClient(uri))
        database = client[f"polymorphic_{seed}_{os.getpid()}"]
        client.drop_database(database)
        stack.callback(client.drop_database, database)
        data = (Times if seed % 5 == 4 else Events)(chance, database)
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        connections = {}
        for mode in MODES:
            options = data.options | ({"cache": cache} if mode == "cached" else {"pushdown": mode})
            connection = mongosql.connect(uri, database.name, autocommit=True, **options)
            connections[mode] = stack.enter_context(connection)
            for sql in [*data.setup, spellings.VIEWS_OF_TABLES]:
                connection.execute(sql)
        for number in range(count):
            case = data.draw()
            spelling = chance.choice(SPELLINGS) if case.template else "inline"
            found = {}
            for mode, connection in connections.items():
                if not data.is_whole and number % FORGET_EVERY == 0:
                    forget_schemas(connection)
                if wrong := fault(connection, mode, case, spelling, data.is_whole, tally):
                    found.setdefault(wrong, []).append(mode)
            tally["compared"] += 1
            tally["with a mismatch"] += case.has_mismatch
            if found:
                tally["faults"] += 1
                sql = case.sql if spelling == "inline" else case.template.format(f"({case.source})")
                heading = f"seed {seed}.{number} {data.options} {spelling}: {sql} {case.parameters}"
                lines = (f"{', '.join(modes)}: {wrong}" for wrong, modes in found.items())
                yield "\n  ".join([heading, *lines])


if __name__ == "__main__":
    sys.exit(bool(compare.main(run, STATEMENTS, *sys.argv[1:])))
