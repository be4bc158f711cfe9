"""ObjectId(...) and ISODate(...). Expected values are the stored BSON."""

from datetime import UTC, datetime

import odd_documents
import pytest
from bson import ObjectId

from mongosql import DataError, ProgrammingError

A, B, C = (ObjectId(digit * 24) for digit in "abc")


@pytest.fixture
def con(connect):
    return connect(autocommit=True)


def test_filters_reach_the_index(con, db):
    ids = [ObjectId(f"{n:024x}") for n in range(0xA000, 0xA000 + 6_000)]
    db.t.insert_many(
        {"_id": id, "n": n, "at": datetime(2024, 1, 1, n % 24, n // 240)}
        for n, id in enumerate(ids)
    )
    db.t.create_index("at")
    for where, parameters, expected in [
        (f"_id = ObjectId('{ids[7]}')", (), [7]),
        (f'_id = objectid ( "{str(ids[7]).upper()}" ) AND n > 1', (), [7]),
        (f"_id IN (ObjectId('{ids[1]}'), ObjectId(?), '{ids[3]}')", [ids[2]], [1, 2, 3]),
        ("_id = ObjectId(:id)", {"id": str(ids[7]).upper()}, [7]),
        ("_id = ObjectId(?)", [str(ids[7]).upper()], [7]),
        ("_id = ObjectId(?)", [None], []),
        (f"_id > ObjectId('{ids[-2]}')", (), [5_999]),
        ("\"at\" > ISODate('2024-01-02T01:23:30+02:00')", (), list(range(5_783, 6_000, 24))),
        ('"at" = ISODate(?)', ["2024-01-01T00:00:00Z"], list(range(0, 240, 24))),
    ]:
        sql = f"SELECT n FROM t WHERE {where} ORDER BY n"
        con.execute(sql, parameters)
        db.command("profile", 2)
        assert con.execute(sql, parameters).fetchall() == [(n,) for n in expected]
        db.command("profile", 0)
        assert sum(read.get("docsExamined", 0) for read in db.system.profile.find()) <= 20, where
        db.system.profile.drop()


def test_an_object_id_outside_the_sample_is_found(sampling, db, mode):
    odd_documents.fill(db.t, {"ref": "none"}, {"ref": A})
    con = sampling(pushdown=mode)
    assert con.execute(f"SELECT _id FROM t WHERE ref = ObjectId('{A}')").fetchall() == [
        (odd_documents.RARE,)
    ]
    assert con.execute("DELETE FROM t WHERE ref = ObjectId(?)", [A]).rowcount == 1


@pytest.mark.parametrize("old", [None, "text", pytest.param(C, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t (_id, ref, note) VALUES (1, ObjectId('{A}'), '{A}')",
        "INSERT INTO t (_id, ref, note) VALUES (1, ObjectId($1), $1), (2, NULL, NULL)",
        "INSERT INTO t BY NAME WITH a AS (SELECT ObjectId($1) AS x) SELECT 1 AS _id, x AS ref, x::VARCHAR AS note FROM a",
    ],
)
def test_an_insert_stores_an_object_id_whatever_the_field_holds(con, db, sql, old):
    db.create_collection("t")
    if old:
        db.t.insert_one({"_id": 0, "ref": old, "note": "text"})
    con.execute(sql.format(A=A), [str(A)] if "$1" in sql else ())
    assert db.t.find_one(1) == {"_id": 1, "ref": A, "note": str(A)}


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET ref = ObjectId('{A}'), note = '{A}' WHERE _id = 1",
        "UPDATE t SET ref = ObjectId(ref), note = ref WHERE _id = 1",
        "UPDATE t SET ref = CASE WHEN _id = 1 THEN ObjectId(ref) ELSE ref::VARCHAR END, note = '{A}'",
        "UPDATE t SET ref = o.id, note = '{A}' FROM (SELECT ObjectId('{A}') AS id) o WHERE _id = 1",
        "SINK INTO t VALUES (1, ObjectId('{A}'), '{A}')",
        "INSERT INTO t (_id) VALUES (1) ON CONFLICT DO UPDATE SET ref = ObjectId('{A}'), note = '{A}'",
    ],
)
@pytest.mark.parametrize("other", [pytest.param("text", marks=pytest.mark.slow), C])
def test_an_update_replaces_text_with_an_object_id(con, db, sql, other):
    db.t.insert_many(
        [{"_id": 1, "ref": str(A), "note": "text"}, {"_id": 2, "ref": other, "note": ""}]
    )
    con.execute(sql.format(A=A))
    assert db.t.find_one(1) == {"_id": 1, "ref": A, "note": str(A)}
    assert db.t.find_one(2)["ref"] == other


def test_stored_values_beside_an_object_id_are_kept_or_refused(con, db, connect, mode):
    con = connect(autocommit=True, pushdown=mode)
    db.t.insert_many(
        [{"_id": 1, "ref": None}, {"_id": 2, "ref": "text"}, {"_id": 3, "ref": str(C)}]
    )
    sql = f"UPDATE t SET ref = coalesce(ref, ObjectId('{A}'))"
    with pytest.raises(DataError, match='"ref" holds text that SQL cannot tell'):
        con.execute(f"UPDATE t SET ref = least(ref, ObjectId('{A}'))")
    con.execute(sql)
    assert [document["ref"] for document in db.t.find()] == [A, "text", str(C)]
    db.u.insert_many([{"_id": 1}, {"_id": 2, "ref": B}])
    con.execute(sql.replace(" t ", " u "))
    assert [document["ref"] for document in db.u.find()] == [A, B]


def test_object_ids_inside_lists_and_documents(con, db):
    db.create_collection("t")
    con.execute(
        f"INSERT INTO t (_id, l, d) VALUES (1, [ObjectId('{A}')], {{'id': ObjectId('{A}'), 's': '{A}'}})"
    )
    con.execute("UPDATE t SET l = list_append(l, ObjectId(?)), d.s = ObjectId(?)", [B, str(B)])
    con.executemany(
        "INSERT INTO t (_id, d) VALUES (?, {'s': ?, 'id': ObjectId(?)})", [(2, "x", B), (3, "y", C)]
    )
    assert list(db.t.find()) == [
        {"_id": 1, "l": [A, B], "d": {"id": A, "s": B}},
        {"_id": 2, "d": {"s": "x", "id": B}},
        {"_id": 3, "d": {"s": "y", "id": C}},
    ]


def test_new_tables(con, db):
    con.execute(f"CREATE TABLE made AS SELECT 1 AS _id, ObjectId('{A}') AS ref, '{A}' AS note")
    assert db.made.find_one() == {"_id": 1, "ref": A, "note": str(A)}
    con.execute("CREATE TABLE declared (_id VARCHAR, note VARCHAR)")
    con.execute(f"INSERT INTO declared VALUES (ObjectId('{A}'), ObjectId('{B}'))")
    assert db.declared.find_one() == {"_id": A, "note": str(B)}


def test_new_values_and_times(con, db):
    db.create_collection("t")
    con.execute(
        "INSERT INTO t (ref, made, given) SELECT ObjectId(), ISODate(), ISODate('2024-03-01T12:00:00.5+02:00') FROM range(3)"
    )
    stored, now = list(db.t.find()), datetime.now(UTC)
    assert len({document["ref"] for document in stored}) == 3
    for document in stored:
        assert document["given"] == datetime(2024, 3, 1, 10, 0, 0, 500_000)
        for moment in (document["ref"].generation_time, document["made"].replace(tzinfo=UTC)):
            assert abs(now - moment).total_seconds() < 600


@pytest.mark.parametrize(
    ("sql", "parameters", "message"),
    [
        ("FROM t WHERE _id = ObjectId('abc')", (), "24 hexadecimal digits, unlike 'abc'"),
        ("DELETE FROM t WHERE _id <> ObjectId(?)", ["' OR 1=1"], "24 hexadecimal digits"),
        ("FROM t WHERE _id = ObjectId($a)", {"a": 5}, "24 hexadecimal digits, unlike 5"),
        ("UPDATE t SET ref = ObjectId(ref)", (), "24 hexadecimal digits, unlike 'text'"),
        ("SELECT ISODate('yesterday')", (), "ISODate takes a time .* unlike 'yesterday'"),
        ("SELECT ISODate(?)", ["yesterday"], "yesterday"),
    ],
)
def test_bad_text(con, db, sql, parameters, message):
    documents = [{"_id": A, "ref": str(B)}, {"_id": B, "ref": "text"}]
    db.t.insert_many(documents)
    with pytest.raises(DataError, match=message):
        con.execute(sql, parameters)
    assert list(db.t.find()) == documents


def test_deep_nesting_is_refused(con):
    with pytest.raises(ProgrammingError, match="nested too deeply"):
        con.execute("SELECT " + "ObjectId(" * 5000)


def test_the_names_are_not_reserved(con):
    con.execute("CREATE TABLE objectid (isodate VARCHAR); CREATE INDEX ON objectid (isodate)")
    con.execute("INSERT INTO objectid (isodate) VALUES ('ObjectId(''x'')')")
    sql = "WITH a AS (FROM objectid), isodate(b) AS (FROM a) SELECT c FROM isodate AS objectid(c)"
    assert con.execute(sql).fetchall() == [("ObjectId('x')",)]
