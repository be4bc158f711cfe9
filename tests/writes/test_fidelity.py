"""Writes store a value as what it is, and keep a value that they only move as it was stored."""

import uuid
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa
from bson import Binary, DatetimeMS, Decimal128, Int64, ObjectId, encode
from bson.binary import UuidRepresentation
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from odd_documents import COUNT, RARE, fill

import mongosql
from mongosql.scan.bson import decoder

pytestmark = pytest.mark.filterwarnings("ignore::mongosql.Warning")

DAY = datetime(2024, 3, 1, 12)
KEY = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")


def stored(collection, id):
    return bytes(collection.with_options(DEFAULT_RAW_BSON_OPTIONS).find_one({"_id": id}).raw)


@pytest.mark.parametrize("seen", [True, False], ids=["in the sample", "outside it"])
def test_a_stray_string_does_not_make_values_text(connect, sampling, db, mode, seen):
    fill(db.t, {"n": 1, "d": DAY}, {"n": "n/a", "d": "n/a"})
    con = connect(autocommit=True, pushdown=mode) if seen else sampling(pushdown=mode)
    con.execute("FROM t").fetchall()
    con.execute("UPDATE t SET d = coalesce(d, '2000-01-01')")
    assert db.t.count_documents({"d": DAY}) == COUNT - 1
    con.execute("UPDATE t SET n = 5, d = TIMESTAMP '2026-01-01' WHERE _id = 1")
    con.execute("INSERT INTO t VALUES (-1, ?, ?), (-2, 2.5, DATE '2026-01-01')", [5, DAY])
    assert [db.t.find_one(id) for id in (1, -1, -2, RARE)] == [
        {"_id": 1, "n": 5, "d": datetime(2026, 1, 1)},
        {"_id": -1, "n": 5, "d": DAY},
        {"_id": -2, "n": 2.5, "d": datetime(2026, 1, 1)},
        {"_id": RARE, "n": "n/a", "d": "n/a"},
    ]


GIFT = {"n": 1, "gift": True}


@pytest.mark.parametrize(
    ("usual", "rare", "value", "expected"),
    [
        (["x"], [5, True, DAY, "x"], "list_append(v, 'new')", [5, True, DAY, "x", "new"]),
        ([{"n": 1}], [GIFT, {"n": 0}], "list_filter(v, lambda i: i.n > 0)", [GIFT]),
        ([{"n": 1}], [GIFT], "list_append(v, {n: 2})", None),
        (
            [{"n": 1}],
            [GIFT, {"n": 2}],
            "list_transform(v, lambda i: struct_update(i, n := i.n + 1))",
            [{"n": 2, "gift": True}, {"n": 3}],
        ),
        (
            {"n": 1, "m": 1},
            {"n": 1, "at": Int64(7)},
            "struct_update(v, n := 2)",
            {"n": 2, "at": Int64(7)},
        ),
        (
            [b"a"],
            [Binary(b"b", 9), Binary(b"c", 128)],
            "list_reverse(v)",
            [Binary(b"c", 128), Binary(b"b", 9)],
        ),
        ([DAY], [DatetimeMS(4 * 10**14), DAY], "v[1:1]", [DatetimeMS(4 * 10**14)]),
    ],
)
def test_an_update_keeps_what_it_only_moves(sampling, db, mode, usual, rare, value, expected):
    fill(db.t, {"v": usual}, {"v": rare})
    sampling(pushdown=mode).execute(f"UPDATE t SET v = {value} WHERE _id = {RARE}")
    assert stored(db.t, RARE) == encode({"_id": RARE, "v": expected or [GIFT, {"n": 2}]})


def test_values_that_sql_cannot_tell_apart_are_refused(sampling, db):
    fill(db.t, {"v": ["a"]}, {"v": [5, "5", "b"]})
    with pytest.raises(
        mongosql.DataError, match='"v" holds stored values of the types int and string'
    ):
        sampling().execute("UPDATE t SET v = list_append(list_reverse(v), 'c')")
    assert db.t.count_documents({"v": "c"}) == 0


@pytest.mark.parametrize(
    "query",
    [
        "SELECT _id, t AS whole FROM t",
        "SELECT _id, {_id: _id, v: first(v), raw: first(raw)} AS whole FROM t GROUP BY _id",
        "SELECT _id, {_id: _id, v: a.v, raw: b.raw} AS whole FROM t a JOIN t b USING (_id)",
    ],
)
def test_a_copy_keeps_values_that_it_packs_into_a_struct(sampling, db, query):
    fill(db.t, {"v": 1, "raw": b"a"}, {"v": "s", "raw": Binary(b"b", 9)})
    sampling().execute(f"CREATE TABLE u AS {query}")
    assert [found["whole"] for found in db.u.find().sort("_id")] == list(db.t.find())


def test_an_upsert_keeps_what_it_copies(sampling, db):
    fill(db.t, {"v": 1, "raw": b"a"}, {"v": DAY, "raw": Binary(b"b", 9)})
    fill(db.u, {"v": 0, "raw": b""}, {"v": "x", "raw": b""})
    sampling().execute(
        "INSERT INTO u FROM t ON CONFLICT DO UPDATE SET v = excluded.v, raw = coalesce(excluded.raw, raw)"
    )
    assert list(db.u.find()) == list(db.t.find())


def test_a_binary_parameter_keeps_its_subtype(connect, db):
    con = connect(autocommit=True)
    db.t.insert_one({"_id": 1, "v": b""})
    con.execute("INSERT INTO t VALUES (2, ?)", [Binary(b"a", 9)])
    con.execute("UPDATE t SET v = ? WHERE _id = 1", [Binary(b"b", 128)])
    assert [found["v"] for found in db.t.find()] == [Binary(b"b", 128), Binary(b"a", 9)]


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t (_id, one, several, box, word) VALUES (1, $id, $ids, $box, $word)",
        "INSERT INTO t BY NAME SELECT 1 _id, $id one, $ids several, $box box, $word word",
        "UPDATE t SET one = $id, several = $ids, box = $box, word = $word",
    ],
)
def test_an_object_id_parameter_is_kept_in_a_field_without_a_type(connect, db, sql):
    id, word = ObjectId("ab" * 12), "cd" * 12
    db.create_collection("t")
    if sql.startswith("UPDATE"):
        db.t.insert_one({"_id": 1, "one": None, "several": [], "box": {"n": 0}, "word": None})
    given = {"id": id, "ids": [id], "box": {"n": 1, "ref": id}, "word": word}
    connect(autocommit=True).execute(sql, given)
    assert list(db.t.find_one().values()) == [1, *given.values()]


def test_an_object_id_parameter_is_text_in_a_field_of_text(connect, db):
    db.t.insert_one({"_id": 1, "v": "a"})
    connect(autocommit=True).execute("UPDATE t SET v = ?", [ObjectId("ab" * 12)])
    assert db.t.distinct("v") == ["ab" * 12]


@pytest.mark.parametrize("old", [None, [], [1], [1, "b"]], ids=str)
def test_a_list_parameter_does_not_turn_numbers_into_text(connect, db, old):
    db.t.insert_one({"_id": 1, "v": old})
    con = connect(autocommit=True)
    with pytest.raises(mongosql.DataError):
        con.execute("UPDATE t SET v = ?", [[5, "a"]])
    assert db.t.find_one()["v"] == old
    con.execute("UPDATE t SET v = ?::JSON", ['[5, "a"]'])
    assert db.t.find_one()["v"] == [5, "a"]


LEGACY = {
    "pythonLegacy": UuidRepresentation.PYTHON_LEGACY,
    "javaLegacy": UuidRepresentation.JAVA_LEGACY,
    "csharpLegacy": UuidRepresentation.CSHARP_LEGACY,
}


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("name", LEGACY)
@pytest.mark.mostly_slow
def test_legacy_uuids(sampling, db, mode, monkeypatch, name, compiled):
    def legacy(number):
        return Binary.from_uuid(uuid.UUID(int=KEY.int + number), LEGACY[name])

    if not compiled:
        monkeypatch.setattr(decoder, "COMPILED", False)
    fill(db.t, lambda n: {"k": legacy(n % 2)}, {"k": Binary.from_uuid(KEY)})
    con = sampling(uuidRepresentation=name, pushdown=mode)
    assert con.execute("SELECT count(*) FROM t WHERE k = ?", [KEY]).fetchall() == [
        (COUNT // 2 + 1,)
    ]
    assert con.execute("SELECT count(*) FROM t WHERE k <> ?", [KEY]).fetchall() == [
        (COUNT // 2 - 1,)
    ]
    assert con.execute("SELECT count(DISTINCT k), min(k) FROM t").fetchall() == [(2, KEY)]
    con.execute("CREATE TABLE copy AS SELECT _id, coalesce(k, uuid()) AS k FROM t")
    assert list(db.copy.find()) == list(db.t.find())
    con.execute(f"CREATE TABLE declared (k UUID); INSERT INTO declared VALUES ('{KEY}')")
    con.execute("CREATE TABLE made AS SELECT ? AS k", [KEY])
    assert db.declared.find_one()["k"] == db.made.find_one()["k"] == legacy(0)
    assert con.execute("FROM declared WHERE k = ?", [KEY]).fetchall() == [(KEY,)]
    assert sampling().execute("SELECT k FROM t WHERE _id = 0").fetchall() == [(bytes(legacy(0)),)]


@pytest.fixture
def engine(uri, db):
    url = uri.replace("mongodb", "mongosql", 1).replace("/?", f"/{db.name}?")
    return sa.create_engine(url, poolclass=sa.pool.NullPool)


@pytest.mark.parametrize("options", [{}, {"chunksize": 1}, {"method": "multi"}])
def test_to_sql_stores_values_as_what_they_are(engine, con, db, options):
    rows = [
        {"n": 1, "box": None, "tags": None, "raw": None, "price": None, "v": None, "s": "a"},
        {
            "n": 2,
            "box": {"a": 1},
            "tags": ["x"],
            "raw": b"\1",
            "price": Decimal("1.5"),
            "v": [0.5],
            "s": "b",
        },
        {
            "n": 3,
            "box": {"b": DAY},
            "tags": [1, "1"],
            "raw": b"",
            "price": Decimal("0.125"),
            "v": [1.0],
            "s": "c",
        },
    ]
    frame = pd.DataFrame(rows)
    frame["v"] = [None, np.array([0.5]), np.array([1.0])]
    frame.to_sql("t", engine, index=False, **options)
    frame[2:].to_sql("t", engine, index=False, if_exists="append", **options)
    for row in rows[1:]:
        row["price"] = Decimal128(row["price"])
    assert list(db.t.find({}, {"_id": False})) == [*rows, rows[2]]
    read = con.execute("FROM t WHERE n = 2")
    assert [column.name for column in read.description] == list(frame)
    assert read.fetchall() == [(2, {"a": 1, "b": None}, ["x"], b"\1", Decimal("1.5"), [0.5], "b")]


def test_to_sql_does_not_add_display_text_to_a_column_of_text(engine, db):
    pd.DataFrame({"v": ["a"]}).to_sql("t", engine, index=False)
    with pytest.raises(Exception, match='"v" holds text, and cannot take a value of type dict'):
        pd.DataFrame({"v": [{"a": 1}]}).to_sql("t", engine, index=False, if_exists="append")
    assert db.t.count_documents({}) == 1


@pytest.mark.parametrize(
    "values",
    [
        [{"a": 1}, {"b": "x", "at": DAY}, None],
        [{"a": 1}, {"a": "1"}],
        [{"a": 1}, {"b": 2}],
        [[1, "a"], [{"id": ObjectId()}]],
        [{"a": 1}, "text"],
        [{"a": 1}] * 5001 + [{"a": 1, "rare": 2}] + [{"a": 1}] * 5000,
    ],
    ids=lambda values: str(values[-2:])[:20],
)
def test_a_frames_containers_are_stored_as_they_are(connect, db, values):
    con = connect(autocommit=True)
    con.register("frame", pd.DataFrame({"_id": range(len(values)), "v": values}))
    con.execute("CREATE TABLE t AS FROM frame")
    assert [found["v"] for found in db.t.find().sort("_id")] == values


def test_fixed_size_lists(connect, db):
    con, vectors = connect(autocommit=True), [[0.5, 1.0], None]
    con.register("frame", pa.table({"v": pa.array(vectors, pa.list_(pa.float32(), 2))}))
    db.inferred.insert_one({"v": [1]})
    con.execute("CREATE TABLE t AS FROM frame; INSERT INTO inferred BY NAME FROM frame")
    assert [found["v"] for found in db.t.find()] == vectors
    assert [found["v"] for found in db.inferred.find()] == [[1], *vectors]


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {'coalesce(' * 40}o{', NULL)' * 40} AS o FROM t",
        f"SELECT {'CASE WHEN n < 0 THEN NULL ELSE ' * 60}o{' END' * 60} AS o FROM t",
        f"SELECT o, {' + '.join(['n'] * 400)} AS n, {' || '.join(['o'] * 400)} AS s FROM t",
        " UNION ALL ".join(f"SELECT o FROM t WHERE n = {n}" for n in range(60)),
        "WITH c0 AS (FROM t)"
        + "".join(f", c{n + 1} AS (SELECT if(n > 0, o, o) AS o, n FROM c{n})" for n in range(30))
        + " FROM c30",
    ],
    ids=["coalesce", "case", "operators", "union", "ctes"],
)
@pytest.mark.mostly_slow
def test_a_value_is_kept_through_long_generated_sql(con, db, query):
    stored = ObjectId()
    db.t.insert_one({"o": stored, "n": 1})
    con.execute(f"CREATE TABLE u AS {query}")
    con.commit()
    assert [document["o"] for document in db.u.find()] == [stored]


@pytest.mark.parametrize(
    ("sql", "table", "stored"),
    [
        ("UPDATE t SET n = coalesce(n, 2) WHERE n = 7", "t", "7"),
        ("INSERT INTO inferred FROM t WHERE n = 7", "inferred", "7"),
        ("CREATE VIEW v AS FROM t WHERE n = 7; INSERT INTO inferred FROM v", "inferred", "7"),
        ("CREATE TEMP TABLE v AS FROM t WHERE n = 7; INSERT INTO inferred FROM v", "inferred", "7"),
        ("CREATE TABLE declared AS FROM t WHERE n = 7", "declared", "7"),
    ],
)
def test_a_stray_that_is_read_as_a_number_is_moved_as_stored(sampling, db, sql, table, stored):
    fill(db.t, {"n": 1}, {"n": "7"})
    db.inferred.insert_one({"_id": -1, "n": 1})
    sampling(autocommit=True).execute(sql)
    assert db[table].find_one(RARE)["n"] == stored
