"""Frames and files send join keys, and other tables skip the parts that a filter rules out."""

import contextlib

import bson
import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from answers import same_rows

ORDERS = pa.table({"_id": range(6000), "sku": [f"s{n % 2000}" for n in range(6000)]})
WANTED = pd.DataFrame(
    {"id": [5, 7, 7, None], "sku": ["s1", "s2", None, "none"], "keep": [True, False, True, True]}
).convert_dtypes()


@contextlib.contextmanager
def commands(db):
    """The list is filled with the aggregations that the server ran on the database."""
    db.command("profile", 2)
    seen = []
    yield seen
    db.command("profile", 0)
    seen += db.system.profile.find({"command.aggregate": {"$exists": True}})
    db.system.profile.drop()


@pytest.fixture
def tables(db, tmp_path):
    db.orders.insert_many(ORDERS.to_pylist())
    db.orders.create_index("sku")
    WANTED.to_csv(tmp_path / "wanted.csv", index=False)
    WANTED.to_parquet(tmp_path / "wanted.parquet")
    rows = pa.table(WANTED).to_pylist()
    (tmp_path / "wanted.bson").write_bytes(b"".join(map(bson.encode, rows)))
    return {
        "frame": "wanted",
        "csv": f"'{tmp_path}/wanted.csv'",
        "read_csv": f"read_csv('{tmp_path}/wanted.csv', header = true)",
        "read_parquet": f"read_parquet('{tmp_path}/*.parquet')",
        "read_bson": f"read_bson('{tmp_path}/wanted.bson')",
    }


@pytest.mark.parametrize("kind", ["frame", "csv", "read_csv", "read_parquet", "read_bson"])
@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("SELECT o._id, w.keep FROM {} w JOIN orders o ON o._id = w.id", []),
        ("SELECT _id, id FROM {} JOIN orders USING (sku) WHERE keep = ?", [True]),
        ("SELECT * FROM {} AS w LEFT JOIN orders o ON o.sku = w.sku", []),
        ("SELECT _id FROM orders WHERE _id IN (SELECT id FROM {})", []),
    ],
)
@pytest.mark.mostly_slow
def test_join_keys_reach_mongodb(connect, db, tables, kind, sql, parameters):
    con = connect(external_access=True)
    con.register("wanted", WANTED)
    with duckdb.connect() as duck:
        expected = (
            duck.register("orders", ORDERS)
            .register("wanted", WANTED)
            .execute(sql.format("wanted"), parameters)
            .fetchall()
        )
    con.execute(sql.format(tables[kind]), parameters)  # The first run also draws samples.
    with commands(db) as seen:
        assert same_rows(con.execute(sql.format(tables[kind]), parameters).fetchall(), expected)
    assert 0 < sum(command["docsExamined"] + command["keysExamined"] for command in seen) < 40


@pytest.mark.parametrize(("kind", "alias"), [("csv", "wanted"), ("read_csv", "read_csv")])
def test_a_file_keeps_the_name_that_duckdb_gives_it(connect, tables, mode, kind, alias):
    sql = f"SELECT {alias}.id FROM {tables[kind]} JOIN orders ON orders._id = {alias}.id WHERE {alias}.keep"
    assert sorted(connect(external_access=True, pushdown=mode).execute(sql)) == [(5,), (7,)]


def test_a_frame_does_not_narrow_the_kept_side_of_an_outer_join(con, tables):
    con.register("wanted", WANTED)
    sql = "SELECT count(*) FROM orders o LEFT JOIN wanted w ON o._id = w.id"
    assert con.execute(sql).fetchall() == [(6001,)]


@pytest.mark.parametrize(
    ("test", "read"),
    [
        ("_collection = 'e_2'", [2]),
        ("_collection IN ('e_1', 'e_3') AND n > 0", [1, 3]),
        ("_collection >= 'e_2' AND _collection <> 'e_3'", [2]),
        ("_collection LIKE 'e!_3%' ESCAPE '!'", [3]),
        ("_collection = 'e_1' OR n = 2", [1, 2, 3]),
        ("_collection = 'other'", [1]),
    ],
)
def test_read_collections_reads_only_the_collections_that_can_match(con, db, test, read):
    for n in (1, 2, 3):
        db[f"e_{n}"].insert_one({"n": n})
    sql = f"SELECT n FROM read_collections('e_*') WHERE {test}"
    union = "(SELECT 'e_' || range AS _collection, range AS n FROM range(1, 4))"
    assert sorted(con.execute(sql)) == duckdb.sql(f"SELECT n FROM {union} WHERE {test}").fetchall()
    with commands(db) as seen:
        con.execute(sql)
    command, *confirmations = [entry["command"] for entry in seen]
    assert len(confirmations) == ("other" in test)  # No row shows that the fields still exist.
    others = [stage["$unionWith"]["coll"] for stage in command["pipeline"] if "$unionWith" in stage]
    assert [command["aggregate"], *others] == [f"e_{n}" for n in read]


@pytest.mark.parametrize(
    "test", ["table_name = 't2'", "table_name IN ('t2', 'none') AND column_name = 'c2'"]
)
def test_information_schema_samples_only_the_tables_that_are_asked_for(con, db, test):
    for n in range(5):
        db[f"t{n}"].insert_one({"_id": 1, f"c{n}": n})
    with commands(db) as seen:
        rows = con.execute(
            f"SELECT column_name FROM information_schema.columns WHERE {test}"
        ).fetchall()
    assert rows[-1] == ("c2",)
    assert {entry["command"]["aggregate"] for entry in seen} == {"t2"}
