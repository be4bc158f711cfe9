"""Projects that dbt builds with the plugin, compared with DuckDB and with the stored BSON."""

import uuid
from datetime import datetime
from decimal import Decimal

import duckdb
import pymongo
import pytest
from bson import Binary, Decimal128, ObjectId, Regex, Timestamp
from odd_documents import RARE, SAMPLE, fill
from other_tools import run_tool, write_files

from mongosql import localserver

pytestmark = pytest.mark.slow

EXTERNAL = "materialized='external', plugin='mongo'"


@pytest.fixture
def project(tmp_path, address):
    """Writes a project, and returns a function that runs dbt in it."""

    def project(sources, models, config=f"{{sample_size: {SAMPLE}}}"):
        plugin = f"{{module: mongosql.dbapi.dbt, alias: mongo, config: {config}}}"
        output = f"{{type: duckdb, path: warehouse.duckdb, settings: {{threads: 2}}, plugins: [{plugin}]}}"
        tables = [{"name": name, "config": {"meta": meta}} for name, meta in sources.items()]
        source = {"name": "app", "config": {"meta": {"plugin": "mongo"}}, "tables": tables}
        files = {
            "dbt_project.yml": "{name: p, profile: p}",
            "profiles.yml": f"p: {{target: dev, outputs: {{dev: {output}}}}}",
            "models/sources.yml": str({"sources": [source]}),
        }
        write_files(tmp_path, files | {f"models/{name}.sql": sql for name, sql in models.items()})
        return lambda *command, **more: run_tool(
            tmp_path, "dbt", *command, **{"MONGOSQL_URI": address, **more}
        )

    return project


def in_warehouse(folder, sql):
    with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as duck:
        return duck.execute(sql).fetchall()


def test_an_incremental_model_of_two_collections(project, db, tmp_path):
    ids = db["the.people"].insert_many({"at": {"city": city}} for city in "ABA").inserted_ids

    def order(n, total="1.25"):
        return {"who": ids[n % 3], "total": Decimal128(total), "paid": n % 5 > 0}

    fill(db.orders, order, order(RARE, "0.125"))
    dbt = project(
        {
            "people": {"collection": "the.people"},
            "paid": {"query": "FROM orders WHERE paid = $paid", "params": {"paid": True}},
        },
        {
            "sales": """{{ config(materialized='incremental', unique_key='id') }}
            SELECT o._id AS id, who, p."at".city, total, {{ var('run') }} AS run
            FROM {{ source('app', 'paid') }} o JOIN {{ source('app', 'people') }} p ON p._id = who
            {% if is_incremental() %} WHERE o._id > (SELECT max(id) FROM {{ this }}) {% endif %}""",
            "totals": f"""{{{{ config({EXTERNAL}) }}}}
            SELECT who AS _id, city, sum(total) AS total FROM {{{{ ref('sales') }}}} GROUP BY ALL""",
            "spending": f"""{{{{ config({EXTERNAL}, unique_key='_id', meta=dict(collection='the.people')) }}}}
            SELECT who AS _id, count(*) AS orders FROM {{{{ ref('sales') }}}} GROUP BY ALL""",
        },
    )
    db["the.people"].update_many({}, {"$set": {"orders": 0}})
    for run in (1, 2):
        dbt("run", "--vars", f"run: {run}")
        people = {each["_id"]: each for each in db["the.people"].find()}
        expected = [
            (o["_id"], str(o["who"]), people[o["who"]]["at"]["city"], o["total"].to_decimal())
            for o in db.orders.find({"paid": True}, sort=[("_id", 1)])
        ]
        found = in_warehouse(tmp_path, "FROM sales ORDER BY id")
        assert found == [(*row, 1 if row[0] < 1000 else 2) for row in expected]
        totals = {each["_id"]: each["total"].to_decimal() for each in db.totals.find()}
        assert totals == {id: sum(r[3] for r in expected if r[1] == str(id)) for id in people}
        for id, person in people.items():
            assert person["orders"] == db.orders.count_documents({"paid": True, "who": id})
        if run == 1:
            new = db["the.people"].insert_one({"at": {"city": "C"}}).inserted_id
            db.orders.insert_many({"_id": n, **order(n), "who": new} for n in range(1000, 1010))
    assert len(totals) == 4


def test_types_pass_through_a_model(project, client, db, tmp_path):
    key = uuid.uuid4()
    usual = {
        "ref": ObjectId(),
        "at": datetime(2024, 1, 2, 3, 4, 5, 6000),
        "price": Decimal128("1.75"),
        "key": Binary.from_uuid(key),
        "data": b"\0\xff",
        "odd": Timestamp(1, 2),
        "big": 2**40,
        "box": {"keys": [Binary.from_uuid(key)], "odd": Regex("a", "i"), "it's": 0.5},
        "days": {"2024-01-01": 1, "2024-01-02": 2},
    }
    fill(db.t, usual, usual | {"odd": {"a": [ObjectId()]}})
    db.create_collection("nothing")
    copy = "{{ config(%s, %s) }} SELECT * FROM {{ source('app', '%s') }} WHERE %s"
    elsewhere = f"meta=dict(database='{db.name}_out', object_ids='ref')"
    project(
        {"t": {}, "viewed": {"collection": "t", "materialization": "view"}, "nothing": {}},
        {
            "whole": copy % (EXTERNAL, elsewhere, "t", "true"),
            "one": copy % (EXTERNAL, "alias='single'", "viewed", f"key = '{key}' AND _id = 1"),
            "blank": copy % (EXTERNAL, "format='csv'", "nothing", "true"),
        },
    )("run")
    out = client[f"{db.name}_out"]
    assert list(out.whole.find(sort=[("_id", 1)])) == list(db.t.find(sort=[("_id", 1)]))
    client.drop_database(out)
    assert list(db.single.find()) == [{"_id": 1, **usual, "ref": str(usual["ref"])}]
    assert "blank" in db.list_collection_names()
    assert not db.blank.count_documents({})
    sql = "SELECT DISTINCT key, price, typeof(odd) FROM app.t"
    assert in_warehouse(tmp_path, sql) == [(key, Decimal("1.75"), "JSON")]


def test_threads_share_a_source(project, db, tmp_path):
    db.t.insert_many({"_id": n} for n in range(150_000))  # More than one batch.
    total = "SELECT sum(_id) FROM {{ source('app', 't') }}"
    dbt = project({"t": {}}, dict.fromkeys("abcd", total))
    (tmp_path / "models" / "python.py").write_text(
        "def model(dbt, session):\n    return dbt.source('app', 't').sum('_id')"
    )
    dbt("run", "--threads", "5")
    assert in_warehouse(tmp_path, "FROM a, b, c, d, python") == [(sum(range(150_000)),) * 5]


def test_mistakes_are_named_and_change_nothing(project, db):
    db.t.insert_one({"_id": 1})
    sources = {
        "missing": {},
        "writing": {"query": "DELETE FROM t RETURNING *"},
        "both": {"query": "FROM t", "collection": "t"},
    }
    models = {f"m_{name}": f"FROM {{{{ source('app', '{name}') }}}}" for name in sources}
    dbt = project(sources, models | {"t": f"{{{{ config({EXTERNAL}) }}}} SELECT 2 AS _id"})
    output = dbt("run", code=1)
    for cause in ['no table "missing"', "read-only", "give only one", "not created by dbt"]:
        assert cause in output
    assert "needs a uri" in dbt("run", "-s", "t", code=1, MONGOSQL_URI="")
    assert list(db.t.find()) == [{"_id": 1}]


def test_no_password_is_in_the_logs_or_artifacts(project, tmp_path, tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("server"), {}
    models["m"] = f"{{{{ config({EXTERNAL}) }}}} FROM {{{{ source('app', 't') }}}}"
    with localserver.Process(localserver.find_mongod(), folder, ["--auth"]) as server:
        with pymongo.MongoClient(server.uri) as client:
            client.admin.command("createUser", "root", pwd="root", roles=["root"])
        with pymongo.MongoClient(server.uri, username="root", password="root") as client:
            roles = [{"role": "readWrite", "db": "d"}]  # The plugin needs no more.
            client.admin.command("createUser", "ann", pwd="hush-1", roles=roles)
        uri = f"mongodb://ann:hush-1@{server.address}/d?authSource=admin"
        with pymongo.MongoClient(uri) as client:
            client.d.t.insert_one({"_id": 1})
            dbt = project({"t": {}}, models, """{uri: "{{ env_var('DBT_ENV_SECRET_URI') }}"}""")
            output = dbt("--debug", "run", DBT_ENV_SECRET_URI=uri)
            output += dbt("run", DBT_ENV_SECRET_URI=uri)
            output += dbt("debug", "--connection", DBT_ENV_SECRET_URI=uri)
            output += dbt("docs", "generate", DBT_ENV_SECRET_URI=uri)
            assert "prints the password" not in output
            assert list(client.d.m.find()) == [{"_id": 1}]
        wrong = uri.replace("hush-1", "hush-2")
        output += project({"t": {}}, models, f"{{uri: '{wrong}'}}")("--debug", "run", code=1)
    assert "refused the login" in output
    assert "prints the password" in output
    assert "hush" not in output
    written = [p for p in tmp_path.rglob("*") if p.is_file() and p.name != "profiles.yml"]
    assert {"dbt.log", "manifest.json", "run_results.json"} <= {path.name for path in written}
    assert not [path for path in written if b"hush-" in path.read_bytes()]
