"""Random writes, commits and rollbacks, here and on a DuckDB table."""

from decimal import Decimal

import duckdb
import pytest
from answers import same_rows
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from services import SERVICES

import mongosql

TABLE = "CREATE TABLE t (k INTEGER PRIMARY KEY, n BIGINT, s VARCHAR DEFAULT 'd', p DECIMAL(9, 2) NOT NULL, l INTEGER[])"
KEYS = st.integers(0, 7)
NUMBERS = st.sampled_from([None, 0, 1, 2, -3, 2**62])
TEXTS = st.sampled_from([None, "", "a", "é", "$s", "a'b"])
PRICES = st.sampled_from([Decimal(0), Decimal("1.25"), Decimal("0.125"), 3])
ROWS = st.tuples(KEYS, NUMBERS, TEXTS, PRICES, st.sampled_from([None, [], [1, None]]))
WHERE = st.sampled_from(
    [
        *["true", "k = 1", "k > 3", "n <> 1", "n IS NULL", "s LIKE 'a%'", "p > 1", "k % 2 = 0"],
        *["reverse(s) = 'a'", "list_contains(l, 1)", "n < k OR s = ''", "k IN (SELECT n FROM t)"],
    ]
)
SET = st.sampled_from(
    [
        *["n = 1", "n = NULL", "n = k", "n = n + k", "n = n * 2", "s = upper(s)", "s = s || 'x'"],
        *["s = DEFAULT", "s = n", "p = p * 1.5", "p = NULL", "l = [k]", "n = len(s), s = n"],
    ]
)
CONFLICT = st.sampled_from(
    [
        *["", "ON CONFLICT DO NOTHING", "ON CONFLICT (k) DO UPDATE SET n = n + excluded.n"],
        "ON CONFLICT DO UPDATE SET s = excluded.s, p = t.p + 1 WHERE excluded.n > 0",
    ]
)


@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.slow
def test_the_table_stays_equal_to_duckdbs(connect, mode):
    compare_with_duckdb(connect(pushdown=mode), connect())


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.slow
def test_the_table_stays_equal_behind_a_service(behind, connect, service):
    compare_with_duckdb(behind(service)[1], connect())


def compare_with_duckdb(con, observer):
    class Writes(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            con.execute("DROP TABLE IF EXISTS t").execute(TABLE)
            self.duck = duckdb.connect(config={"threads": 1}).execute(TABLE)
            self.committed = self.duck.cursor()
            self.duck.begin()

        def both(self, sql, parameters=(), returning=False):
            sql += " RETURNING k, n, s, p" * returning
            try:
                expected = self.duck.execute(sql, parameters).fetchall()
            except (duckdb.ConstraintException, duckdb.DataError) as error:
                kind = (
                    mongosql.DataError
                    if isinstance(error, duckdb.DataError)
                    else mongosql.IntegrityError
                )
                with pytest.raises(kind):
                    con.execute(sql, parameters)
                return self.rollback()
            cursor = con.execute(sql, parameters)
            assert cursor.rowcount == (len(expected) if returning else expected[0][0])
            assert not returning or same_rows(cursor.fetchall(), expected)
            return None

        @rule(
            rows=st.lists(ROWS, min_size=1, max_size=4), conflict=CONFLICT, returning=st.booleans()
        )
        def insert(self, rows, conflict, returning):
            values = ", ".join(["(?, ?, ?, ?, ?)"] * len(rows))
            returning &= "WHERE" not in conflict  # DuckDB also returns the rows that it skips.
            self.both(
                f"INSERT INTO t VALUES {values} {conflict}",
                [v for row in rows for v in row],
                returning,
            )

        @rule(where=WHERE, how=st.sampled_from(["OR REPLACE", "OR IGNORE"]))
        def insert_from_itself(self, where, how):
            self.both(f"INSERT {how} INTO t (k, p) SELECT (k + 1) % 8, p FROM t WHERE {where}")

        @rule(assignment=SET, where=WHERE, returning=st.booleans())
        def update(self, assignment, where, returning):
            self.both(f"UPDATE t SET {assignment} WHERE {where}", (), returning)

        @rule(where=WHERE.filter(lambda where: where != "true"), returning=st.booleans())
        def delete(self, where, returning):
            self.both(f"DELETE FROM t WHERE {where}", (), returning)

        @rule()
        def commit(self):
            con.commit()
            self.duck.commit().begin()

        @rule()
        def rollback(self):
            con.rollback()
            self.duck.rollback().begin()

        @invariant()
        def equal(self):
            for ours, theirs in [(con, self.duck), (observer, self.committed)]:
                assert same_rows(
                    ours.execute("FROM t").fetchall(), theirs.execute("FROM t").fetchall()
                )

        def teardown(self):
            con.rollback()
            self.duck.close()

    run_state_machine_as_test(Writes, settings=settings(max_examples=12, stateful_step_count=30))
