import re

import pytest
from bson import json_util

import mongosql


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
