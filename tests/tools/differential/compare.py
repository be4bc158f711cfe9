"""Compare the driver in each mode with DuckDB, on random tables and statements.

tests/tools/run differential.compare FIRST_SEED SEEDS [URI]     (50 statements a seed)
"""

import contextlib
import gc
import itertools
import json
import logging
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

import duckdb
import pymongo
from answers import OBJECTID_TIMESTAMP, heading, same_rows
from differential import elements, queries, spellings, tables, writes
from differential.oddities import ODDITIES

import mongosql
from mongosql import localserver
from mongosql.sql.literals import lift_literals
from mongosql.sql.statements import Statement

MODES = {"off": {}, "auto": {}, "max": {"readers": 2}, "cached": {"readers": 2}}
QUERIES = 50  # for each seed
WRITE_SHARE = 0.2
WRITES = (writes.Write, writes.Write, writes.Write, elements.ElementWrite)
NEW_SHARE = 0.25  # of the queries, which also run on a new connection


class Answer(NamedTuple):
    heading: list
    rows: list


def answer(connection, query, spelling="inline"):
    """That of a DELETE is the rows that it leaves, and it is undone."""
    sql = spellings.spelled(connection, query, spelling)
    if not query.deletes:
        cursor = connection.execute(sql, query.parameters)
        return Answer(heading(cursor), cursor.fetchall())
    connection.execute("BEGIN")
    try:
        connection.execute(sql, query.parameters)
        cursor = connection.execute("SELECT _id FROM t")
        return Answer(heading(cursor), cursor.fetchall())
    finally:
        connection.execute("ROLLBACK")


def duckdbs(duck, query):
    with contextlib.suppress(duckdb.Error):
        return answer(duck, query)


def plain(value):
    """The same for a value, for its text, and for its equal in a wider type."""
    if isinstance(value, str):
        for parse in (json.loads, datetime.fromisoformat):
            with contextlib.suppress(ValueError):
                return plain(parse({"nan": "NaN"}.get(value, value).replace("inf", "Infinity")))
    if isinstance(value, int | float | Decimal):
        return float(value) + 0.0
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items()) if item is not None}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, datetime):
        return str(value.replace(tzinfo=None))
    return value if value is None else str(value)


class Arena:
    """The tables of one seed, in DuckDB and behind a connection for each mode."""

    def __init__(self, stack, uri, seed, proxy=None, kind=None):
        """`kind` is a class of queries to draw, in place of the usual queries and writes."""
        self.kind = kind
        self.chance = chance = random.Random(seed)
        self.uri, self.stack, self.seed = proxy or uri, stack, seed
        client = stack.enter_context(pymongo.MongoClient(uri))
        self.database = client[f"differential_{seed}"]
        client.drop_database(self.database)
        stack.callback(client.drop_database, self.database)
        self.oddity = ODDITIES[seed // 3 % len(ODDITIES)] if seed % 3 else None
        odd = chance.choice("tttu")
        self.tables = {
            name: tables.load(chance, self.database, name, self.oddity if name == odd else None)
            for name in "tu"
        }
        if kind and self.tables["t"].is_stored and seed % 2:
            self.database.t.create_index([("items.k", 1), ("items.v", 1)])
        self.usual = self._duck(lambda table: table.usual)
        self.whole = self.usual
        if oddity := self.oddity:
            self.whole = self._duck(lambda table: table.read_as(*oddity.reading))
            self.widened = self._duck(lambda table: table.read_as(*oddity.reading, odd_rows=False))
        self.cache = stack.enter_context(tempfile.TemporaryDirectory())
        self.used = {mode: stack.enter_context(self.connect(mode)) for mode in MODES}
        for name in self.tables:  # Or the sample has met an odd document.
            described = [
                c.execute(f"DESCRIBE {name}").fetchall() for c in (self.used["off"], self.usual)
            ]
            assert len({tuple(sorted(row[:2] for row in rows)) for rows in described}) == 1

    def _duck(self, sql_of):
        duck = self.stack.enter_context(duckdb.connect(config={"threads": 1}))
        duck.execute(f"SET TimeZone = 'UTC'; {OBJECTID_TIMESTAMP}")
        for name, table in self.tables.items():
            duck.register("stored", table.rows)
            duck.execute(f"CREATE TABLE {name} AS {sql_of(table)}")
        return duck

    def connect(self, mode):
        options = MODES[mode] if self.seed % 5 == 0 else {}
        options = options | ({"cache": self.cache} if mode == "cached" else {"pushdown": mode})
        connection = mongosql.connect(
            self.uri, self.database.name, autocommit=True, sample_size=tables.SAMPLE, **options
        )
        connection.execute(";".join(sql for table in self.tables.values() for sql in table.setup))
        for name, table in self.tables.items() if self._reads_views(mode) else ():
            if not table.setup:  # A temporary mapping has the name.
                connection.execute(f"CREATE TEMP VIEW {name} AS FROM {self.database.name}.{name}")
        connection.execute(spellings.VIEWS_OF_TABLES)
        return connection

    def _reads_views(self, mode):
        return mode == "auto" and self.seed % 4 == 3

    def twins(self):
        """Two queries that differ only in their constants, so that the second meets cached plans."""
        focus, seed = self.oddity and (self.oddity.kind, self.oddity.field), self.chance.random()
        is_stored = self.tables["t"].is_stored
        is_write = is_stored and self.chance.random() < WRITE_SHARE
        kind = random.Random(f"kind {seed}").choice(WRITES) if is_write else queries.Query
        return [(self.kind or kind)(seed, focus, is_stored, twin) for twin in (False, True)]

    def _lifting_faults(self, query):
        """Whether the statement's template gets the verdicts and pipelines of its own text."""
        lifted = not (query.parameters or query.deletes) and lift_literals(query.sql)
        if not lifted:
            return []
        session, plans = self.used["max"]._session, []
        for sql, values in [(query.sql, {}), (lifted.statement.sql, lifted.values)]:

            def explain(whole, sql=sql, values=values):
                statement = Statement.of(f"EXPLAIN {sql}")
                return session.dispatch(session.context(whole.execution, statement, [values]))

            lines = "\n".join(text for _, text in session.rows(session.run(explain)).take(None))
            plans.append(sorted(re.findall(r"-> \w+, tested|^pipeline: .*", lines, re.MULTILINE)))
        return [] if plans[0] == plans[1] else [f"lifted: {plans[1]} in place of {plans[0]}"]

    def faults(self, query, tally):
        """None if DuckDB itself refuses the query or fails on some row.

        Each mode runs another spelling of it, on the connection that ran the earlier statements.
        """
        if isinstance(query, WRITES):
            return self._write_faults(query, tally)
        usual = duckdbs(self.usual, query)
        if usual is None:
            return None
        right = self._right_answers(query, usual)
        if not right:
            return None
        found, answers = [], {}
        runs = self._runs(query, ["inline", *spellings.MOVED])
        with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            if self.chance.random() < NEW_SHARE:
                mode, _, _ = self.chance.choice(runs)
                runs.append((f"new {mode}", stack.enter_context(self.connect(mode)), "inline"))
            for name, connection, spelling in runs:
                name = name if spelling == "inline" else f"{name} through a {spelling}"
                try:
                    answers[name] = answer(connection, query, spelling)
                    if spelling != "inline":
                        answers[name] = _with_names_of(usual, answers[name])
                except Exception as error:
                    if why := self._excuse(error, query, spelling):
                        tally[why] += 1
                    else:
                        found.append(f"{name}: {error!r}")
            if "max" in answers and not self.oddity:
                found += self._lifting_faults(query)
        # As where DuckDB rounds a list's items to the column. Only a mode that widens sees that.
        by_type = len(right) > 1 and not self._agree(right[1], right[0], usual, query)
        tally["changed by the wider type alone"] += by_type
        first = next(iter(answers.values()), None)
        for name, given in answers.items():
            if given is not first and repr(given) == repr(first):
                continue
            if not any(self._agree(given, other, usual, query) for other in right):
                found.append(
                    f"{name}: {str(given.rows)[:200]} in place of {str(right[0].rows)[:200]}"
                )
            elif not (by_type or self._agree(given, first, usual, query)):
                found.append(f"{name}: {str(given.rows)[:200]} differs from {next(iter(answers))}")
        if found and self._depends_on_order(query, usual):
            tally["DuckDB's own answer depends on the order of rows"] += 1
            return []
        return found

    def _runs(self, statement, wanted):
        """Deals the modes out to the spellings. Twins get the same, to meet each other's plans."""
        writes_to_t = statement.deletes or isinstance(statement, WRITES)
        modes = [mode for mode in MODES if not (writes_to_t and self._reads_views(mode))]
        random.Random(statement.seed).shuffle(modes)
        pairs = zip(itertools.cycle(modes), wanted, strict=False)
        return [(mode, self.used[mode], spelling) for mode, spelling in pairs]

    def _write_faults(self, write, tally):
        """Each spelling must store DuckDB's values, keep those that it moves, and store one BSON."""
        own, other = (
            dict(row[:2] for row in self.usual.sql(f"DESCRIBE {n}").fetchall())
            for n in ("t", write.table)
        )
        declared = own if self.tables["t"].setup else None
        converted = {name for name in own if own[name] != other[name]}
        if "onMismatch" in str(self.tables[write.table].setup):
            converted = set(own)
        expected = _rows(self.whole, write, declared)
        if expected is None or _rows(self.usual, write, own) is None:
            return None  # DuckDB would refuse to compute a value, or to store it in its column.
        if any(type(v) is int and not -(2**63) <= v < 2**63 for row in expected for v in row):
            return None  # BSON has no such integer.
        try:
            actions = write.actions(self.whole) if write.is_merge else None
        except duckdb.Error:
            return None
        collection = self.database.t
        before, sources = (writes.documents(self.database[name]) for name in ("t", write.table))
        wanted = ["inline", *spellings.MOVED]
        wanted.append(
            self.chance.choice(["temporary table", "scalar macro"][: 1 + write.is_update])
        )
        wanted.append(random.Random(write.seed).choice(list(spellings.OUT_OF_ROW)))
        found, outcomes = [], {}
        for mode, connection, spelling in self._runs(write, wanted):
            name = f"{mode} {spelling}"
            try:
                with warnings.catch_warnings(action="ignore"):
                    sql = spellings.spelled(connection, write, spelling)
                    connection.execute(sql, () if "temporary" in spelling else write.parameters)
            except Exception as error:
                if why := self._excuse(error, write, spelling):
                    tally[why] += 1
                else:
                    found.append(f"{name}: {error!r}")
                if writes.documents(collection) != before:
                    found.append(f"{name}: it failed, and changed documents")
            else:
                outcomes[name] = writes.documents(collection)
            if outcomes.get(name) != before:
                collection.delete_many({})
                collection.insert_many(before.values())
        first = next(iter(outcomes), None)
        for name, after in outcomes.items():
            differences = list(writes.differences(after, outcomes[first]))
            # A new number is a double on a connection that has seen the odd document's double.
            wider = self.oddity and self.oddity.field
            if others := [each for each in differences if each[1] != wider]:
                found.append(f"{name}: differs from {first} in {others[0]}")
            elif differences or name == first:
                tally["changed by the wider type alone"] += bool(differences)
                if isinstance(write, elements.ElementWrite):
                    wrong = elements.faults(write, expected, before, after, _is_alike, not declared)
                else:
                    rows, kept = writes.after_actions(actions, expected, before)
                    wrong = writes.faults(write, rows, kept, sources, after, _is_alike, converted)
                found += [f"{name}: {fault}" for fault in itertools.islice(wrong, 3)]
        tally["writes"] += 1
        tally["MERGE"] += write.sql.startswith("MERGE")
        tally["assignments to elements"] += isinstance(write, elements.ElementWrite)
        return found

    def _depends_on_order(self, query, usual):
        """A correlated subquery takes 0.0 and -0.0 for one value, whichever comes first."""
        backwards = self._duck(lambda table: f"FROM ({table.usual}) ORDER BY _id DESC")
        other = duckdbs(backwards, query)
        return other and not same_rows(other.rows, usual.rows, query.ordered)

    def _right_answers(self, query, usual):
        if not self.oddity:
            return [usual]
        if not (whole := duckdbs(self.whole, query)):
            return []
        # The column keeps its type as long as no odd document counts.
        without = duckdbs(self.widened, query)
        if without and query.deletes:  # It must have left the odd rows, which these tables lack.
            odd = [(id,) for id in self.tables["t"].odd_ids]
            usual, without = (each._replace(rows=each.rows + odd) for each in (usual, without))
        is_unaffected = without and same_rows(without.rows, whole.rows, query.ordered)
        return [whole, usual] if is_unaffected else [whole]

    def _agree(self, left, right, usual, query):
        """Only an odd document may change a column's type, or add a column."""
        if left.heading == right.heading and same_rows(left.rows, right.rows, query.ordered):
            return True
        retyped = self.oddity and not left.heading == right.heading == usual.heading
        return bool(retyped) and same_rows(_loosely(left), _loosely(right), query.ordered)

    def _excuse(self, error, query, spelling):
        """Why a mode may raise where another gives rows."""
        is_unbound = isinstance(error.__cause__, duckdb.BinderException)
        if is_unbound and "macro" in spelling and self._is_no_macro(query):
            return "DuckDB cannot make a macro of it"
        if not isinstance(error, mongosql.DataError):
            return None
        # The plan decides which rows an expression meets before a filter drops them.
        if isinstance(error.__cause__, duckdb.DataError) and self._can_fail(query):
            return "failed on a row that another plan drops"
        return None

    def _is_no_macro(self, query):
        """DuckDB binds a new macro with NULL for each parameter, which may give other types."""
        try:
            spellings.spelled(self.usual, query, "macro")
        except duckdb.BinderException:
            return True
        return False

    def _can_fail(self, query):
        """Whether DuckDB fails to compute some part of the query on some row of the tables."""
        return any(
            _fails(duck, f"SELECT count({part}) FROM {source}", query.parameters)
            for duck in (self.usual, self.whole)
            for part, source in query.parts()
        )


def _rows(duck, write, declared):
    with contextlib.suppress(duckdb.Error):
        return duck.execute(write.oracle(declared), write.parameters).fetchall()


def _is_alike(stored, value):
    if type(value) is date and isinstance(stored, datetime):
        stored = stored.date()
    return same_rows([(plain(stored),)], [(plain(value),)])


def _with_names_of(usual, given):
    """A table's columns have distinct names, unlike those of a result."""
    if len(given.heading) != len(usual.heading):
        return given
    pairs = zip(usual.heading, given.heading, strict=True)
    names = [
        (old if re.fullmatch(rf"{re.escape(old)}(_\d+)+", new) else new, type)
        for (old, _), (new, type) in pairs
    ]
    return Answer(names, given.rows)


def _fails(duck, sql, parameters):
    every = ", ".join(f"${number}" for number in range(1, len(parameters) + 1))
    try:
        duck.execute(f"SELECT {every + ',' if every else ''} * FROM ({sql})", parameters).fetchall()
    except duckdb.DataError:
        return True
    except duckdb.Error:
        pass
    return False


def _loosely(given):
    """With the column of a rare field last, whether or not the answer has it."""
    names = [name for name, _ in given.heading]
    rows = [dict(enumerate(map(plain, row))) for row in given.rows]
    rare = names.index("rare") if "rare" in names else None
    return [(last, *row.values()) for row in rows for last in [row.pop(rare, None)]]


def run(uri, seed, count, tally, proxy=None, kind=None):
    """Yields a report of each fault. Queries that have no answer are not counted.

    The driver connects through the URI `proxy`, if there is one.
    """
    with contextlib.ExitStack() as stack:
        arena = Arena(stack, uri, seed, proxy, kind)
        goal = tally["compared"] + count
        twins = itertools.chain.from_iterable(iter(arena.twins, None))
        while tally["compared"] < goal:
            query = next(twins)
            faults = arena.faults(query, tally)
            tally["without an answer" if faults is None else "compared"] += 1
            if faults:
                tally["faults"] += 1
                odd = arena.oddity and (arena.oddity.field, arena.oddity.stored)
                yield "\n  ".join([f"seed {seed} {odd}: {query.sql!r} {query.parameters}", *faults])


def main(run, count, first, seeds, uri=None):
    logging.basicConfig()
    gc.set_threshold(50_000)
    tally = Counter(faults=0)
    with contextlib.nullcontext(uri) if uri else localserver.replica_set() as uri:
        for seed in range(int(first), int(first) + int(seeds)):
            for report in run(uri, seed, count, tally):
                print(report, flush=True)
            print(f"after seed {seed}: {dict(tally)}", file=sys.stderr, flush=True)
    return tally["faults"]


if __name__ == "__main__":
    sys.exit(bool(main(run, QUERIES, *sys.argv[1:])))
