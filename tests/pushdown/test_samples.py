"""USING SAMPLE and TABLESAMPLE, where the server's sample would differ from DuckDB's."""

import duckdb
import pytest
from cached import is_cached, notes, rows
from servers import failing
from services import Service, failure, keys_in

COUNT = 6000
DISTINCT = "SELECT count(*), count(DISTINCT n) FROM t USING SAMPLE {}"


@pytest.fixture(autouse=True)
def numbers(db):
    db.t.insert_many({"_id": n, "n": n, "owner": "ab"[n >= 50]} for n in range(COUNT))


def test_where_filters_the_sample(con):
    [(passed,)] = rows(con, "SELECT count(*) FROM t WHERE n % 2 = 0 AND n >= 0 USING SAMPLE 200")
    assert 50 < passed < 150


def test_a_percentage_is_taken_once(connect):
    con, sql = connect(pushdown="max"), "SELECT count(n) FROM t TABLESAMPLE bernoulli(10%)"
    assert "$sampleRate" in rows(con, f"EXPLAIN {sql}")[0][1]
    assert 400 < rows(con, sql)[0][0] < 800


@pytest.mark.parametrize("sample", ["20 (reservoir, 7)", "1% (bernoulli, 7)"])
def test_a_seed_gives_duckdbs_sample_every_time(connect, tmp_path, sample):
    sql = f"SELECT n FROM t USING SAMPLE {sample}"
    each = [connect(readers=3, **more) for more in ({}, {"pushdown": "off"}, {"cache": tmp_path})]
    with duckdb.connect() as duck:
        duck.execute(f"CREATE TABLE t AS FROM range({COUNT}) r(n)")
        expected = sorted(rows(duck, sql))
    assert [sorted(rows(con, sql)) for con in each] == [expected] * 3


def test_a_document_that_is_drawn_twice_is_not_returned_twice(behind):
    class Repeating(Service):
        def passed_on(self, command, send):
            first, *rest = command.get("pipeline") or [{}]
            if first != {"$sample": {"size": 20}}:
                return NotImplemented
            again = {"$unionWith": {"coll": "t", "pipeline": [{"$limit": 1}]}}
            return send({**command, "pipeline": [{"$limit": 19}, again, *rest]})

    proxy, con = behind(Repeating)
    assert rows(con, DISTINCT.format(20)) == [(20, 20)]
    assert "$sample" in keys_in(proxy.commands)


@pytest.mark.parametrize(("stage", "size"), [("$sample", "20"), ("$sampleRate", "100%")])
def test_duckdb_draws_what_a_service_refuses(behind, stage, size):
    class Refusing(Service):
        def refusal(self, name, command):
            is_used = stage in keys_in(command)
            return failure(303, f"Feature not supported: {stage}") if is_used else None

    proxy, con = behind(Refusing, pushdown="max")
    count = 20 if size == "20" else COUNT
    assert rows(con, DISTINCT.format(size)) == [(count, count)]
    assert len(proxy.refused) == 1
    assert f"the server lacks {stage}" in rows(con, f"EXPLAIN {DISTINCT.format(size)}")[0][1]


def test_a_lost_cursor_starts_the_sample_again(connect, client):
    con, sql = connect(pushdown="max"), "SELECT n FROM t USING SAMPLE 3000"
    con.execute(f"EXPLAIN {sql}")
    with failing(client, ["getMore"], errorCode=43):
        drawn = rows(con, sql)
    assert len(drawn) == len(set(drawn)) == 3000


def test_an_owner_gets_a_full_sample_of_the_visible_documents(connect):
    options = "'ownerColumn' = 'owner', 'visibility' = 'own'"
    connect().execute(
        f"CREATE MAPPING mine EXTERNAL NAME t (n INT, owner TEXT) OPTIONS ({options})"
    )
    con = connect(principal="a", pushdown="max")
    assert rows(con, "SELECT count(*), max(n) < 50 FROM mine USING SAMPLE 20") == [(20, True)]


def test_a_sample_fills_no_copy_but_uses_one(connect, tmp_path):
    con, sql = connect(cache=tmp_path, autocommit=True), DISTINCT.format(20)
    assert rows(con, sql) == [(20, 20)]
    assert "reads too little" in notes(con, sql)["t"]
    con.execute("SELECT sum(n) FROM t").fetchall()
    assert is_cached(con, sql)
    assert len(rows(con, "SELECT n FROM t TABLESAMPLE 20")) == 20
