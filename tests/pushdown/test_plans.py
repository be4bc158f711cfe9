import pickle
import re
import tomllib
from datetime import datetime

import pytest
from paths import FIXTURES

import mongosql
from mongosql.pushdown import planner

CASES = tomllib.loads((FIXTURES / "plans.toml").read_text("utf-8"))


@pytest.fixture(scope="module")
def con(uri, client):
    person = {"name": "Ann", "age": 1, "height": 1.5, "born": datetime(2000, 1, 1), "tags": ["a"]}
    client.plans.people.insert_one({**person, "address": {"city": "Oslo", "zip": "1"}})
    client.plans.orders.insert_one(
        {"buyer": "Ann", "total": 2, "items": [{"sku": "a", "count": 1}]}
    )
    with mongosql.connect(uri, "plans", pushdown="max") as con:
        yield con


def explained(con, sql):
    return "\n".join(value for _, value in con.execute(f"EXPLAIN {sql}"))


@pytest.mark.parametrize("case", CASES["case"], ids=lambda case: case["sql"][:60])
def test_plan(con, case):
    text = explained(con, case["sql"])
    sent = re.findall(
        r"^pipeline: (.*)", re.sub(r'\["binData", .*?]', "OTHERS", text), re.MULTILINE
    )
    assert len(sent) == len(case["pipelines"])
    for part in case["pipelines"]:
        assert any(part in pipeline for pipeline in sent), text
    if "verdicts" in case:
        assert sorted(re.findall(r" -> (\w+),", text)) == sorted(case["verdicts"]), text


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


def test_a_plan_can_be_pickled(con, monkeypatch):
    plans, plan = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *given: plans.append(plan(*given)) or plans[-1])
    con.execute("SELECT count(*) FROM people JOIN orders ON buyer = name WHERE age = 1")
    assert pickle.loads(pickle.dumps(plans[0])) == plans[0]
