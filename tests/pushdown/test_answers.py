import tomllib
import warnings

import duckdb
import pytest
from answers import OBJECTID_TIMESTAMP, heading, same_rows
from bson import json_util
from paths import FIXTURES

import mongosql

CASES = tomllib.loads((FIXTURES / "answers.toml").read_text("utf-8"))


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect() as duck:
        yield duck.execute(f"SET TimeZone = 'UTC'; {OBJECTID_TIMESTAMP}")


def prepare(db, case, connect, mode):
    db.client.drop_database(db)
    name = "base" if "view" in case else "t"
    collection = db.create_collection(name, **json_util.loads(case.get("create", "{}")))
    collection.insert_many(json_util.loads(case["documents"]))
    for key in case.get("indexes", ()):
        collection.create_index(key)
    if "view" in case:
        db.create_collection("t", viewOn=name, pipeline=json_util.loads(case["view"]))
    con = connect(pushdown=mode, **case.get("options", {}))
    for statement in case.get("before", ()):
        con.execute(statement)
    if "later" in case:
        con.execute("DESCRIBE t")
        collection.insert_many(json_util.loads(case["later"]))
    return con


def load(duck, case):
    if "table" in case:
        duck.execute(f"CREATE OR REPLACE TABLE t AS FROM {case['table']}")
        if "_id" in duck.table("t").columns:
            duck.execute("ALTER TABLE t ALTER _id TYPE BIGINT")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.mostly_slow
def test_the_answer_is_duckdbs(name, mode, db, connect, duck):
    case, con = CASES[name], None
    load(duck, case)
    for sql in case["queries"]:
        if con is None or "later" in case:
            con = prepare(db, case, connect, mode)
        if "error" in case:
            with pytest.raises(getattr(mongosql, case["error"])):
                con.execute(sql)
            continue
        with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
            cursor = con.execute(sql)
        expected = duck.execute(sql).fetchall()
        assert heading(cursor) == heading(duck), sql
        assert same_rows(cursor.fetchall(), expected, " ORDER BY" in sql.rpartition(")")[2]), sql


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mongosql.Warning")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "error" not in case])
def test_carrying_stored_values_changes_no_answer(name, db, connect, duck):
    case = CASES[name]
    load(duck, case)
    for query in case["queries"]:
        sql = f"CREATE OR REPLACE TEMP TABLE kept AS {query}\n; FROM kept"
        cursor = prepare(db, case, connect, "auto").execute(sql)
        expected = duck.execute(sql).fetchall()
        assert heading(cursor) == heading(duck), query
        assert same_rows(cursor.fetchall(), expected), query


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT unnamed_subquery.n FROM (SELECT n, _id FROM s) WHERE _id = 3",
        "SELECT unnamed_subquery FROM (SELECT n, _id FROM s) WHERE _id = 3",
        "SELECT unnamed_subquery2.n FROM (SELECT _id FROM s) JOIN (FROM s) USING (_id)",
        "SELECT unnamed_subquery2.n FROM (VALUES (1)), (SELECT n, _id FROM s)",
        "SELECT unnamed_subquery2.m FROM (FROM (SELECT _id FROM s)), LATERAL (SELECT n AS m FROM s)",
    ],
)
def test_a_subquery_without_an_alias_has_duckdbs_name(con, db, sql):
    db.s.insert_many({"_id": n, "n": n + 10} for n in range(5))
    with duckdb.connect() as duck:
        duck.execute("CREATE TABLE s AS SELECT range AS _id, range + 10 AS n FROM range(5)")
        expected = sorted(duck.execute(sql).fetchall(), key=repr)
    assert sorted(con.execute(sql).fetchall(), key=repr) == expected
