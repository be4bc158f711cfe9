import re

import pytest
from bson import json_util

import mongosql
from mongosql.pushdown.statistics import PipelineTrial


@pytest.fixture(scope="module")
def con(uri, client):
    client.plans.people.insert_one({"name": "Ann", "age": 1})
    with mongosql.connect(uri, "plans", pushdown="max") as con:
        yield con
    client.drop_database("plans")


def explained(con, sql):
    return "\n".join(value for _, value in con.execute(f"EXPLAIN {sql}"))


def test_explain_says_what_stays_in_duckdb_and_why(con):
    rows = dict(
        con.execute("EXPLAIN SELECT age FROM people WHERE age = ? AND reverse(name) = 'a'", [3])
    )
    assert (
        "reverse(name) = 'a' -> no, tested by DuckDB (reverse is DuckDB's)"
        in rows["scan plans.people"]
    )
    assert rows["duckdb"].endswith("WHERE TRUE AND reverse(name) = 'a'")


def test_off_sends_no_stage(uri, con):
    with mongosql.connect(uri, "plans", pushdown="off") as off:
        assert "pipeline: []\n" in explained(off, "SELECT count(*) FROM people WHERE age = 1")


def test_references_to_one_collection_share_a_scan(con):
    text = explained(con, "SELECT a.name, b.age FROM people a, people b WHERE a.age < b.age")
    assert text.count("pipeline:") == 1
    assert "one scan serves 2 references" in text


def test_explain_prints_the_pipeline_that_is_sent(con, client):
    sql = "SELECT name FROM people WHERE name = 'Ann' LIMIT 3"
    [printed] = re.findall(r"^pipeline: (.*)", explained(con, sql), re.MULTILINE)
    client.plans.command("profile", 2)
    try:
        assert con.execute(sql).fetchall() == [("Ann",)]
    finally:
        client.plans.command("profile", 0)
    sent = client.plans.system.profile.find({"command.aggregate": "people"})
    assert json_util.loads(printed) in [entry["command"]["pipeline"] for entry in sent]


def test_explain_says_that_a_table_is_hidden_from_the_planner(con):
    text = explained(con, "ANALYZE SUMMARIZE people")
    assert "pipeline: []" in text
    assert "it is read whole, since the planner cannot see its use" in text


def test_a_costly_grouping_is_divided_among_the_servers_cores(connect, db, monkeypatch):
    """The trial is given, so that the speed of the machine decides nothing."""
    db.t.insert_many({"k": n % 3, "s": "x" * 1000} for n in range(6000))
    trial = PipelineTrial(6000, 0.13, 3, 3)
    monkeypatch.setattr("mongosql.engine.scans.statistics.TableStatistics.trial", lambda *_: trial)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    con, sql = connect(), "SELECT k, sum(length(s)) FROM t GROUP BY k ORDER BY k"
    assert re.search(r"readers: \d+, each with a range", explained(con, sql))
    assert con.execute(sql).fetchall() == [(k, 2000 * 1000) for k in range(3)]
