"""Data that is large in one respect is read rightly, and past a limit it is refused."""

import json
import sys

import duckdb
import pymongo
import pytest
import sizes
from answers import heading, same_rows

import mongosql
from mongosql import DataError, NotSupportedError, OperationalError, ProgrammingError

REFUSALS = {"refused_columns": 200, "refused_values": 300, "refused_document": 400}  # MB


@pytest.fixture(scope="module")
def uri():
    with sizes.server() as uri:
        yield uri


@pytest.fixture(scope="module")
def client(uri):
    with pymongo.MongoClient(uri) as client:
        yield client


@pytest.mark.parametrize("name", [name for name in sizes.CASES if name not in REFUSALS])
@pytest.mark.parametrize("part", [10, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.mostly_slow
def test_a_size(connect, db, name, part):
    case = sizes.CASES[name]
    case.load(db, case.size // part)
    case.check(connect(**case.options), case.size // part)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("name", REFUSALS)
@pytest.mark.slow
def test_a_refusal_takes_little_memory(uri, db, name):
    case = sizes.CASES[name]
    case.load(db, case.size)
    assert sizes.measure(uri, db.name, name, case.size)[1] < REFUSALS[name]


@pytest.mark.parametrize(
    "items",
    [
        [*map(str, range(-150, 150))],
        [*map(str, range(300)), "2.5", "99999999999999999999999"],
        [f"'{n}'" for n in range(300)],
        [*map(str, range(300)), "NULL"],
    ],
    ids=["integers", "numbers", "strings", "null"],
)
def test_a_long_list_means_what_it_does_in_duckdb(connect, db, mode, items):
    db.t.insert_many([{"n": 1, "s": "it's, )"}, {"n": -7, "s": "7"}, {"n": 900, "s": "x"}, {}])
    rows = "(VALUES (1::BIGINT, 'it''s, )'), (-7, '7'), (900, 'x'), (NULL, NULL)) t(n, s)"
    texts = ", ".join([*(f"'{n}'" for n in range(300)), "'it''s, )'"])
    con, numbers = connect(pushdown=mode), ", ".join(items)
    for sql in [
        f"SELECT n FROM {{}} WHERE n IN ({numbers})",
        f"SELECT n FROM {{}} WHERE n NOT IN ({numbers}) OR s IN ({texts})",
        f"SELECT n IN ({numbers}), count(*) FROM {{}} GROUP BY n IN ({numbers})",
    ]:
        ours, theirs = con.execute(sql.format("t")), duckdb.connect().execute(sql.format(rows))
        assert heading(ours) == heading(theirs)
        assert same_rows(ours.fetchall(), theirs.fetchall())


def test_a_long_list_is_still_pushed_down(con, db):
    db.t.insert_one({"_id": 1})
    plan = con.execute(f"EXPLAIN FROM t WHERE _id IN ({', '.join('?' * 300)})", range(300))
    assert "-> exact" in plan.fetchone()[1]


def test_more_values_than_a_command_holds_are_left_to_duckdb(con, db):
    db.t.insert_many({"k": f"{n:01000}"} for n in range(3))
    wanted = [f"{n:01000}" for n in range(1, 20_000)]
    assert con.execute("SELECT count(*) FROM t WHERE k IN ?", [wanted]).fetchall() == [(2,)]
    with pytest.raises(DataError, match="16 MB"):
        con.execute("DELETE FROM t WHERE k IN ?", [wanted])


def test_one_document_with_very_many_keys_inside(con, db):
    db.t.insert_one({"seen": {f"k{n}": n for n in range(100_000)}})
    assert con.execute("SELECT cardinality(seen), seen['k9'] FROM t").fetchall() == [(100_000, 9)]


@pytest.mark.parametrize(
    ("documents", "limit"),
    [
        (lambda: ({f"k{n}": 1} for n in range(30_000)), "10,000"),
        (lambda: ({f"d{n}": {f"k{m}": m for m in range(1000)}} for n in range(300)), "50,000"),
    ],
    ids=["one each", "nested"],
)
@pytest.mark.slow
def test_too_many_fields(con, db, documents, limit):
    db.t.insert_many(documents())
    with pytest.raises(NotSupportedError, match=f"more than {limit} different fields.*MAPPING"):
        con.execute("ANALYZE t")
    mapped = "CREATE TEMPORARY MAPPING t (k1 BIGINT); SELECT count(*) FROM t"
    assert con.execute(mapped).fetchall() == [(db.t.count_documents({}),)]


@pytest.mark.parametrize(
    ("sql", "value", "error", "message"),
    [
        ("INSERT INTO t (text) VALUES (?)", lambda: "x" * 2**24, DataError, "16 MB"),
        ("INSERT INTO t (text) VALUES (?)", lambda: "x" * 2**25, DataError, "16 MB"),
        ("UPDATE t SET more = ?", lambda: "x" * 2**23, DataError, "16 MB"),
        ("UPDATE t SET j = ?", lambda: json.dumps(sizes.nested(190, 1)), DataError, "nested"),
        (
            "INSERT INTO t (j) VALUES (?)",
            lambda: json.dumps(sizes.nested(190, 1)),
            DataError,
            "nested",
        ),
        (
            "INSERT INTO t (j) VALUES (?)",
            lambda: json.dumps(sizes.nested(250, 1)),
            DataError,
            "nested",
        ),
        ("INSERT INTO t (j) VALUES (?)", lambda: "[" * 5000 + "]" * 5000, mongosql.Error, "nested"),
    ],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else "",
)
def test_a_document_past_mongodbs_limits(connect, db, sql, value, error, message):
    db.t.insert_one(before := {"_id": 1, "text": "x" * 2**23})
    con = connect(autocommit=True)
    con.execute("CREATE TEMPORARY MAPPING t (text VARCHAR, more VARCHAR, j JSON)")
    with pytest.raises(error, match=message) as caught:
        con.execute(sql, [value()])
    assert len(str(caught.value)) < 300
    assert list(db.t.find()) == [before]


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        (lambda: f"SELECT '{'x' * 2**24}'", ProgrammingError, "longer than 16,777,216"),
        (lambda: f"CREATE TEMP MAPPING t (a INT{'[]' * 70}); FROM t", NotSupportedError, "deep"),
    ],
)
def test_sql_past_a_limit(con, db, sql, error, message):
    db.t.insert_one({})
    with pytest.raises(error, match=message):
        con.execute(sql())


def test_what_cannot_spill_names_the_option(connect):
    with pytest.raises(OperationalError, match="memory_limit"):
        connect(memory_limit="50MB").execute("SELECT list(range) FROM range(100000000)")


def test_a_chain_of_operators_too_deep_for_pythons_json(con, db):
    db.t.insert_one({"n": 2})
    con.execute("CREATE TEMPORARY MACRO twice(x) AS 2 * x")
    sql = f"""SELECT twice(n){" + n" * 400} AS total, '}}"{{' AS braces FROM t"""
    assert con.execute(sql).fetchall() == [(804, '}"{')]
