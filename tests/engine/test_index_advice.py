"""EXPLAIN's advice runs as it is given, and the server then uses the index."""

import json

import pytest

import mongosql

ROWS = 4000


@pytest.fixture(scope="module")
def shop(client):
    shop = client.advised
    shop.people.insert_many({"_id": n, "name": f"p{n}"} for n in range(50))
    shop["order lines"].insert_many(
        {
            "_id": n,
            "order": f"o{n}",
            "kind": n % 2,
            "person": n % 50,
            "total": n * 1.5,
            "to": {"zip": n},
            "tags": [f"t{n}"],
            "items": [{"sku": f"s{n}"}],
        }
        for n in range(ROWS)
    )
    yield shop
    client.drop_database(shop)


@pytest.fixture
def con(uri, shop):
    with mongosql.connect(uri, shop.name, autocommit=True) as con:
        yield con
    shop["order lines"].drop_indexes()


def planned(con, sql, options="FORMAT JSON"):
    [(_, text)] = con.execute(f"EXPLAIN ({options}) {sql}").fetchall()
    return json.loads(text)


def advised(plan):
    return [advice["sql"] for scan in plan["scans"] for advice in scan.get("advice", ())]


@pytest.mark.parametrize(
    ("rest", "keys"),
    [
        ("WHERE \"order\" = 'o7'", ['"order"']),
        ("WHERE total > 5990 AND kind = 1", ["kind, total"]),
        ('WHERE "to".zip < 5 ORDER BY total LIMIT 3', ['"to".zip']),
        ('WHERE "to".zip > 5 AND kind = 1 ORDER BY total DESC LIMIT 3', ['kind, total, "to".zip']),
        ("WHERE total = 3 OR 't1' IN tags", ["total", "tags"]),
        ("WHERE EXISTS (FROM unnest(items) u(i) WHERE i.sku = 's7')", ["items.sku"]),
        ("JOIN people p ON p._id = person WHERE name = 'p7'", ["person"]),
        ("WHERE kind = 1", []),
        ("WHERE _id = 7 AND total = 1", []),
        ("WHERE person = 7 LIMIT 1", []),
        ("ORDER BY total", []),
    ],
)
def test_the_advised_index_is_used(con, rest, keys):
    sql = f'SELECT o._id FROM "order lines" o {rest}'
    advice = advised(planned(con, sql))
    assert advice == [f'CREATE INDEX ON "order lines" ({each})' for each in keys]
    if advice:
        assert all(each in str(con.execute(f"EXPLAIN {sql}").fetchall()) for each in advice)
        con.execute(";".join(advice))
        plan = planned(con, sql, "ANALYZE, FORMAT JSON")
        assert not advised(plan)
        assert plan["scans"][-1]["examined"] <= ROWS / 50


def test_one_index_does_not_get_two_arrays(con):
    sql = "FROM \"order lines\" WHERE 't1' IN tags AND items[1].sku = 's1'"
    [advice] = advised(planned(con, sql))
    con.execute(advice)


def test_advice_has_the_names_of_a_mapping_also_through_a_view(con):
    con.execute(
        """CREATE TEMP MAPPING m EXTERNAL NAME "order lines" (code BIGINT EXTERNAL NAME "to.zip");
        CREATE TEMP VIEW v AS SELECT code AS c FROM m"""
    )
    sql = "FROM v WHERE c = 7"
    [advice] = advised(planned(con, sql))
    con.execute(advice)
    assert planned(con, sql, "ANALYZE, FORMAT JSON")["scans"][0]["indexes"] == ["to.zip_1"]


def test_json_has_the_pipeline_and_the_verdicts_as_data(con):
    plan = planned(con, "SELECT upper(name) FROM people WHERE _id = 7")
    [scan] = plan["scans"]
    assert scan["table"] == "advised.people"
    assert "_id" in scan["pipelines"][0][0]["$match"]
    assert scan["filters"] == [{"sql": "_id = 7", "verdict": "exact", "why": None}]
    assert "upper(name)" in plan["duckdb"]["sql"]
    assert con.execute("EXPLAIN (SELECT 1)").fetchall() == [("duckdb", "(SELECT 1)")]
    with pytest.raises(mongosql.ProgrammingError, match="JSON"):
        con.execute("EXPLAIN (FORMAT YAML) SELECT 1")
