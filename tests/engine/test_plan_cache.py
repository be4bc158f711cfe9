"""A query is planned once for values that need the same plan, and again when its tables change."""

from datetime import datetime, timedelta

import pytest
from odd_documents import RARE, fill, outcome

import mongosql
from mongosql.pushdown import planner

JOIN = "SELECT count(*), sum(u.v) FROM t JOIN u ON u.k = t._id WHERE t.g = {}"


@pytest.fixture
def plans(monkeypatch):
    """The SQL of each plan that has been made afresh."""
    made, assemble = [], planner.assemble
    monkeypatch.setattr(planner, "assemble", lambda state: made.append(1) or assemble(state))
    return made


@pytest.fixture
def tables(db):
    db.t.insert_many({"_id": n, "g": n % 5} for n in range(20))
    db.u.insert_many({"k": n, "v": n} for n in range(20))


def expected(group):
    return [(4, sum(range(group, 20, 5)))]


def test_literals_parameters_and_connections_share_a_plan(connect, tables, plans):
    for group in range(5):
        assert connect().execute(JOIN.format(group)).fetchall() == expected(group)
    assert len(plans) == 1
    for group in range(5):
        assert connect().execute(JOIN.format("?"), [group]).fetchall() == expected(group)
    assert len(plans) == 2


def test_a_value_with_another_verdict_gets_its_own_plan(con, tables, plans):
    for value, rows in [
        (1, expected(1)),
        (None, [(0, None)]),
        ("2", expected(2)),
        (3, expected(3)),
    ]:
        assert con.execute(JOIN.format("?"), [value]).fetchall() == rows
    assert len(plans) == 3


def test_a_new_index_schema_or_mapping_ends_a_plan(con, db, tables, plans):
    changes = [
        "CREATE INDEX by_k ON u (k)",
        "DROP INDEX by_k",
        "CREATE TEMPORARY MAPPING u (k BIGINT, v INTEGER)",
        "CREATE MAPPING t (_id BIGINT, g DOUBLE)",
    ]
    con.execute(JOIN.format(0))
    for number, change in enumerate(changes, 1):
        con.execute(change)
        assert con.execute(JOIN.format(number)).fetchall() == expected(number)
    assert len(plans) == 4  # Without its index, the table has its first plan again.


def test_values_outside_filters_are_not_cached_over(con, tables):
    for count in (2, 3):
        rows = con.execute("SELECT _id FROM t ORDER BY _id LIMIT ?", [count]).fetchall()
        assert rows == [(n,) for n in range(count)]
    for key, type in [("a", "BIGINT"), ("b", "VARCHAR")]:
        cursor = con.execute("SELECT struct_extract({'a': g, 'b': 'x'}, ?) FROM t", [key])
        assert cursor.description[0][1] == type
    for value, type in [(1, "INTEGER"), (2**40, "BIGINT"), ("x", "VARCHAR")]:
        assert con.execute("SELECT ? FROM t", [value]).description[0][1] == type


def test_a_cached_plan_has_the_time_of_each_run(connect, db):
    con, now = connect(pushdown="max"), datetime(1970, 1, 1)
    for number, sql in enumerate(
        [
            "SELECT count(*) FROM t WHERE seen <= now()::TIMESTAMP",
            "SELECT sum(CASE WHEN seen <= date_trunc('millisecond', now()::TIMESTAMP) THEN 1 ELSE 0 END) FROM t",
        ]
    ):
        for count in (2 * number + 1, 2 * number + 2):
            now = con.execute("SELECT now()::TIMESTAMP").fetchone()[0] - timedelta(milliseconds=1)
            db.t.insert_one({"seen": now})
            assert con.execute(sql).fetchall() == [(count,)]


def test_a_cached_plan_meets_an_odd_document(sampling, db):
    fill(db.t, lambda n: {"g": n % 2, "v": n}, {"g": 7, "v": "text"})
    con = sampling()
    assert con.execute("SELECT count(v) FROM t WHERE g = 0").fetchall() == [(200,)]
    assert outcome(con, "SELECT v FROM t WHERE g = 3") == ([], [])
    rows, [warning] = outcome(con, "SELECT v FROM t WHERE g = 7")
    assert rows == [("text",)]
    assert f"_id {RARE} " in warning


def test_a_collection_that_was_just_replaced_or_dropped_is_noticed(con, db, tables, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 100)
    sql = "SELECT * FROM t WHERE g + 1 > {} ORDER BY _id LIMIT 1"
    assert [con.execute(sql.format(n)).fetchall() for n in range(3)][-1] == [(2, 2)]
    db.other.insert_one({"_id": 0, "g": 9.5})
    db.other.rename("t", dropTarget=True)
    assert con.execute(sql.format(1)).fetchall() == [(0, 9.5)]
    con.execute(sql.format(1))
    db.t.drop()
    with pytest.raises(mongosql.ProgrammingError, match='no table "t"'):
        con.execute(sql.format(1))
