"""How the dbt plugin writes a model, which needs no dbt to test."""

import pytest
from bson import Int64, ObjectId
from odd_documents import RARE, SAMPLE, fill

from mongosql import DataError, IntegrityError, ProgrammingError
from mongosql.dbapi.dbt_store import ModelOutput, store

ID = ObjectId()


def write(con, query, key=(), object_ids=(), collection="t"):
    store(con, ModelOutput(collection, query, list(key), list(object_ids)))
    con.commit()


def test_a_replacement_has_the_old_indexes_and_a_failed_one_changes_nothing(con, db):
    write(con, "SELECT 1 AS _id, 5 AS n")
    db.t.create_index("n", unique=True)
    with pytest.raises(IntegrityError):
        write(con, "SELECT range AS _id, 6 AS n FROM range(2)")
    assert list(db.t.find()) == [{"_id": 1, "n": 5}]
    write(con, f"SELECT '{ID}' AS _id, 7 AS n, [_id] AS refs, _id AS hex", object_ids=["REFS"])
    assert list(db.t.find()) == [{"_id": ID, "n": 7, "refs": [ID], "hex": str(ID)}]
    assert db.t.index_information()["n_1"]["unique"]
    assert sorted(db.list_collection_names()) == ["_mongosql_catalog", "t"]


def test_a_key_creates_a_table_and_then_upserts(con, db):
    write(con, "SELECT range AS k, 'old' AS s FROM range(2)", ["K"])
    write(con, "SELECT range AS k, 'new' AS s FROM range(1, 3)", ["K"])
    write(con, "SELECT range AS k FROM range(2, 4)", ["k"])
    assert {row["k"]: row.get("s") for row in db.t.find()} == {
        0: "old",
        1: "new",
        2: "new",
        3: None,
    }


def test_an_upsert_keeps_types_and_fields_outside_the_sample(connect, db):
    fill(db.t, {"ref": ObjectId(), "n": Int64(1)}, {"ref": None, "n": Int64(1), "rare": True})
    write(connect(sample_size=SAMPLE), f"SELECT {RARE} AS _id, '{ID}' AS ref, 2 AS n", ["_id"])
    changed = db.t.find_one(RARE)
    assert (changed, type(changed["n"])) == ({"_id": RARE, "ref": ID, "n": 2, "rare": True}, Int64)


def test_refusals_change_nothing(con, connect, db):
    con.execute("CREATE TABLE t AS SELECT 1 AS _id, 1 AS k")
    for query, settings, error, message in [
        ("SELECT 2 AS _id", {}, ProgrammingError, "not created by dbt"),
        ("SELECT 2 AS _id", {"collection": "T"}, ProgrammingError, "not created by dbt"),
        ("SELECT 2 AS _id", {"collection": "system.x"}, ProgrammingError, "reserved"),
        ("SELECT 2 AS _id", {"key": ["k"]}, ProgrammingError, 'no column "k"'),
        ("SELECT 2 AS _id", {"object_ids": ["k"]}, ProgrammingError, 'no column "k"'),
        ("SELECT 2 AS _id FROM range(2)", {"key": ["_id"]}, DataError, "repeated or NULL"),
        ("SELECT NULL::INT AS k", {"key": ["k"]}, DataError, "repeated or NULL"),
        ("SELECT 1 AS _id, 2 AS new", {"key": ["_id"]}, ProgrammingError, "ADD COLUMN"),
    ]:
        with pytest.raises(error, match=message):
            write(con, query, **settings)
    with pytest.raises(ProgrammingError, match="read-only"):
        write(connect(read_only=True), "SELECT 1 AS k", collection="u")
    assert list(db.t.find()) == [{"_id": 1, "k": 1}]
    assert sorted(db.list_collection_names()) == ["_mongosql_catalog", "t"]
