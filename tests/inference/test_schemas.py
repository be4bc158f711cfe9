import random
import uuid
from datetime import datetime

import pytest
from bson import Binary, Code, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp

import mongosql


def columns(con, table="t"):
    return {name: type for name, type, *_ in con.execute(f"DESCRIBE {table}")}


@pytest.mark.parametrize(
    ("values", "type"),
    [
        ([1, Int64(2)], "BIGINT"),
        ([1, 2.5], "DOUBLE"),
        ([Decimal128("1.25"), 3], "DECIMAL(38,2)"),
        ([Decimal128("1E+30"), Decimal128("1E-30")], "VARCHAR"),
        ([Decimal128("NaN")], "VARCHAR"),
        ([True], "BOOLEAN"),
        ([datetime(2024, 1, 1)], "TIMESTAMP"),
        ([ObjectId(bytes(12)), "a"], "VARCHAR"),
        ([Binary.from_uuid(uuid.UUID(int=7))], "UUID"),
        ([b"a", Binary(b"b", 128)], "BLOB"),
        ([{}, {"b": 1}, {"a": [1.5]}], "STRUCT(b BIGINT, a DOUBLE[])"),
        ([[], [[1]]], "BIGINT[][]"),
        ([{f"a{n:023}": n} for n in range(5)], "MAP(VARCHAR, BIGINT)"),
        ([1, "a", True], "VARCHAR"),
        ([1, [1]], "JSON"),
        ([{}], "JSON"),
        ([Regex("a"), Timestamp(1, 1), Code("f"), MinKey()], "JSON"),
        ([None], "VARCHAR"),
    ],
    ids=str,
)
def test_the_type_of_sampled_values(con, db, values, type):
    db.t.insert_many({"v": value} for value in values)
    assert columns(con) == {"_id": "VARCHAR", "v": type}
    assert con.execute("SELECT v FROM t").rowcount == len(values)


def test_a_validator_gives_the_schema(con, db):
    properties = {
        "n": {"bsonType": ["int", "long", "null"]},
        "state": {"enum": ["open", "shut", None]},
        "either": {"anyOf": [{"bsonType": "int"}, {"bsonType": "double"}]},
        "lines": {"bsonType": "array", "items": {"properties": {"at": {"bsonType": "date"}}}},
        "price": {"bsonType": "decimal"},
        "open": {"bsonType": "object"},
    }
    db.create_collection("t", validator={"$jsonSchema": {"properties": properties}})
    db.t.insert_one({"_id": 1, "price": Decimal128("1.5"), "open": {"a": True}, "other": 1})
    assert columns(con) == {
        "_id": "BIGINT",
        "n": "BIGINT",
        "state": "VARCHAR",
        "either": "DOUBLE",
        "lines": 'STRUCT("at" TIMESTAMP)[]',
        "price": "DECIMAL(38,1)",
        "open": "STRUCT(a BOOLEAN)",
    }
    db.t.insert_one({"_id": 2, "n": "old"}, bypass_document_validation=True)
    with pytest.raises(mongosql.DataError, match=r'"n" of the document with _id 2 .* string'):
        con.execute("SELECT n FROM t")


@pytest.fixture
def large(db):
    """Its 777th document is an odd one, which a sample of 20 misses."""
    documents = [{"_id": n, "n": n, "box": {"w": 1}, "p": Decimal128("1")} for n in range(9000)]
    documents[7777] |= {
        "n": "many",
        "rare": True,
        "box": {"w": 1, "h": 2.5},
        "p": Decimal128("0.25"),
    }
    documents[-1]["last"] = 1
    db.t.insert_many(random.Random(1).sample(documents, len(documents)))


def test_a_sample_has_both_ends_and_is_always_the_same(connect, large):
    seen = [list(columns(connect(sample_size=20))) for _ in range(3)]
    assert seen == [["_id", "n", "box", "p", "last"]] * 3


def test_analyze_learns_what_the_sample_missed(connect, large):
    con = connect(sample_size=20)
    con.execute("ANALYZE t")
    assert columns(con) == {
        "_id": "BIGINT",
        "n": "VARCHAR",
        "box": "STRUCT(w BIGINT, h DOUBLE)",
        "p": "DECIMAL(38,2)",
        "last": "BIGINT",
        "rare": "BOOLEAN",
    }


def test_mismatches_as_null_give_one_warning_with_their_count(con, db):
    db.t.insert_many({"n": "x" if n % 1000 == 0 else n} for n in range(5000))
    con.execute("CREATE TEMPORARY MAPPING t (n BIGINT) OPTIONS ('onMismatch' = 'null')")
    with pytest.warns(mongosql.Warning, match=f"5 in {db.name}.t") as caught:
        assert con.execute("SELECT count(n) FROM t").fetchall() == [(4995,)]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_document_that_a_filter_excludes_is_not_inspected(con, db):
    db.t.insert_many([{"_id": 1, "n": 1}, {"_id": 2, "n": "x"}])
    con.execute("CREATE TEMPORARY MAPPING t (_id BIGINT, n BIGINT)")
    assert con.execute("SELECT n FROM t WHERE _id = 1").fetchall() == [(1,)]


def test_the_cache_expires(connect, db):
    db.t.insert_one({"_id": 1})
    kept, expiring = connect(), connect(schema_ttl=0)
    assert columns(kept) == columns(expiring)
    db.t.insert_one({"_id": 2, "n": 1})
    assert (list(columns(kept)), list(columns(expiring))) == (["_id"], ["_id", "n"])


def test_an_empty_collection(con, db):
    db.create_collection("t")
    assert con.execute("FROM t").fetchall() == []
    db.t.insert_one({"_id": 1, "n": 2})
    assert con.execute("FROM t").fetchall() == [(1, 2)]


def test_names_of_tables(con, db, client):
    other = client[f"{db.name}_Other"]
    for collection in (db["logs.2024"], db["Mixed Case"], db.same, db.Same, other.t):
        collection.insert_one({"name": collection.name})
    for written, name in {
        'logs."2024"': "logs.2024",
        '"logs.2024"': "logs.2024",
        f'{db.name}."mixed case"': "Mixed Case",
        "Same": "Same",
        f"{db.name}_other.T": "t",
    }.items():
        assert con.execute(f"SELECT name FROM {written} WHERE name > ''").fetchall() == [(name,)]
    assert con.execute(f"SELECT {other.name}.t.name FROM {other.name}.t, same").fetchall() == [
        ("t",)
    ]
    assert list(columns(con, f"{other.name}.t")) == ["_id", "name"]
    with pytest.raises(mongosql.ProgrammingError, match="ambiguous"):
        con.execute("FROM SAME")
    with pytest.raises(mongosql.NotSupportedError, match="cannot tell"):
        con.execute("FROM same a, Same b")
    client.drop_database(other)


def test_listing_tables_and_columns(con, db):
    db.t.insert_one({"_id": 1, "p": Decimal128("1.5")})
    db.create_collection("v", viewOn="t", pipeline=[{"$project": {"_id": 1}}])
    con.execute("CREATE TEMPORARY MAPPING m EXTERNAL NAME t (p DOUBLE)")
    assert con.execute("SHOW TABLES").fetchall() == [("m",), ("t",), ("v",)]
    sql = """SELECT table_name, table_type, column_name, data_type, numeric_scale
        FROM information_schema.tables JOIN information_schema.columns USING (table_schema, table_name)
        WHERE table_schema = ? ORDER BY table_name, ordinal_position"""
    assert con.execute(sql, [db.name]).fetchall() == [
        ("m", "BASE TABLE", "p", "DOUBLE", None),
        ("t", "BASE TABLE", "_id", "BIGINT", None),
        ("t", "BASE TABLE", "p", "DECIMAL(38,1)", 1),
        ("v", "VIEW", "_id", "BIGINT", None),
    ]


def test_a_mapping_is_replaced_only_when_asked(con, db):
    db.t.insert_one({"a": 1, "b": 2})
    con.execute("CREATE TEMPORARY MAPPING t (a BIGINT) TYPE Mongo OBJECT TYPE Collection")
    with pytest.raises(mongosql.ProgrammingError, match="OR REPLACE"):
        con.execute("CREATE TEMPORARY MAPPING T (b BIGINT)")
    con.execute("CREATE TEMPORARY MAPPING IF NOT EXISTS t (b BIGINT)")
    assert con.execute("FROM t").fetchall() == [(1,)]
    con.execute("CREATE OR REPLACE TEMPORARY MAPPING t (b BIGINT)")
    assert con.execute("FROM t").fetchall() == [(2,)]


def test_a_view_that_fails_hides_no_other_table(con, db):
    db.t.insert_one({"s": "n/a"})
    db.command("create", "v", viewOn="t", pipeline=[{"$project": {"n": {"$toInt": "$s"}}}])
    sql = "SELECT table_name, column_name FROM information_schema.columns"
    assert con.execute(sql).fetchall() == [("t", "_id"), ("t", "s")]
