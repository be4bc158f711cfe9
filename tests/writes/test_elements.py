"""An assignment to an element changes that element, and leaves all else as it is stored."""

import copy
from concurrent.futures import ThreadPoolExecutor

import bson
import pytest
from bson import Int64, ObjectId
from odd_documents import COUNT, RARE, fill

import mongosql

REF = ObjectId("a" * 24)
ORDER = {
    "_id": 1,
    "at": 2,
    "items": [{"qty": 1, "ref": REF, "big": Int64(1)}, {"qty": 2}, None],
    "grid": [[1, 2], [3]],
    "ship": {"stops": [{"tags": ["a", "b"]}]},
    "mixed": [5, "5", 5.5],
}
CASES = [
    ("items[1].qty = 5", [], {("items", 0, "qty"): 5}),
    ("items[-2].qty = items[-2].qty + 5", [], {("items", 1, "qty"): 7}),
    ("items[?].big = ?", [2, 5], {("items", 1, "big"): Int64(5)}),
    ('items["at" - 1].qty = NULL, "at" = 3', [], {("items", 0, "qty"): None, ("at",): 3}),
    ("items[2].ref = items[1].ref", [], {("items", 1, "ref"): REF}),
    (f"items[2].ref = '{REF}'", [], {("items", 1, "ref"): REF}),
    ("items[2e0].qty = 4", [], {("items", 1, "qty"): 4}),
    ("items[3].qty = 4", [], {("items", 2): {"qty": 4}}),
    ("items[2] = NULL", [], {("items", 1): None}),
    (
        "items[1] = items[2], items[2] = items[1]",
        [],
        {("items", 0): ORDER["items"][1], ("items", 1): ORDER["items"][0]},
    ),
    ("grid[1][-1] = 9, grid[2] = [7, 8]", [], {("grid", 0, 1): 9, ("grid", 1): [7, 8]}),
    ("t.ship.stops[1].tags[2] = 'c'", [], {("ship", "stops", 0, "tags", 1): "c"}),
    ("mixed[3] = mixed[2]", [], {("mixed", 2): "5"}),
]


def changed(changes):
    document = copy.deepcopy(ORDER)
    for (*parents, last), value in changes.items():
        inner = document
        for key in parents:
            inner = inner[key]
        inner[last] = value
    return bson.encode(document)


@pytest.mark.parametrize(("assignments", "parameters", "changes"), CASES)
@pytest.mark.mostly_slow
def test_only_the_element_changes(connect, db, assignments, parameters, changes):
    con = connect(autocommit=True)
    statements = [
        f"UPDATE t SET {assignments} WHERE _id = 1",
        f"INSERT INTO t (_id) VALUES (1) ON CONFLICT DO UPDATE SET {assignments}",
        f"MERGE INTO t USING (SELECT 1 AS id) ON _id = id WHEN MATCHED THEN UPDATE SET {assignments}",
    ]
    for sql in statements:
        db.t.replace_one({}, ORDER, upsert=True)
        assert con.execute(sql, parameters).rowcount == 1
        assert bson.encode(db.t.find_one()) == changed(changes), sql
    db.t.replace_one({}, ORDER)
    con.execute("CREATE TEMP TABLE kept AS FROM t")
    con.execute(f"UPDATE kept AS t SET {assignments}", parameters)
    con.execute(statements[0], parameters)
    assert con.execute("FROM kept").fetchall() == con.execute("FROM t").fetchall()
    con.execute("DELETE FROM t; INSERT INTO t FROM kept")
    assert bson.encode(db.t.find_one()) == changed(changes)


@pytest.mark.parametrize("table", ["t", "kept"])
@pytest.mark.parametrize(
    ("assignments", "text"),
    [
        ("l[2] = 0", "length 1 has no element 2"),
        ("l[-2] = 0", "length 1 has no element -2"),
        ("l[0] = 0", "has no element 0"),
        ("l[NULL] = 0", "NULL is not an integer"),
        ("l[1.5] = 0", "is not an integer"),
        ("other[1] = 0", "missing or null"),
        ("l[1] = 0, l[-1] = NULL", "same element"),
    ],
)
def test_an_element_that_is_not_there_stops_the_statement(connect, db, table, assignments, text):
    db.t.insert_many([{"_id": 1, "l": [1, 2], "other": [1]}, {"_id": 2, "l": [3]}])
    con = connect(autocommit=True)
    con.execute("CREATE TEMP TABLE kept AS FROM t")
    with pytest.raises(mongosql.DataError, match=text):
        con.execute(f"UPDATE {table} SET {assignments}")
    rows = con.execute(f"FROM {table} ORDER BY 1").fetchall()
    assert rows == [(1, [1, 2], [1]), (2, [3], None)]


def test_a_row_that_an_upsert_skips_needs_no_element(connect, db):
    db.t.insert_many([{"_id": 1, "l": [1, 2]}, {"_id": 2, "l": []}])
    connect(autocommit=True).execute(
        "INSERT INTO t VALUES (1, [7]), (2, [8]) ON CONFLICT DO UPDATE"
        " SET l[2] = excluded.l[1] WHERE len(l) > 1"
    )
    assert [each["l"] for each in db.t.find()] == [[1, 7], []]


def test_what_the_sample_missed_is_kept(sampling, db):
    odd = {RARE: {"items": [{"qty": 1, "note": REF}, "gift"]}, RARE + 1: {"items": {"qty": 1}}}
    fill(db.t, {"items": [{"qty": 1}]}, odd)
    assert sampling().execute("UPDATE t SET items[1].qty = 5").rowcount == COUNT
    assert db.t.find_one(RARE)["items"] == [{"qty": 5, "note": REF}, "gift"]
    assert db.t.find_one(RARE + 1)["items"] == {"qty": 5}
    before = list(db.t.find())
    with pytest.raises(mongosql.DataError, match=f'_id {RARE}: .* string has no member "qty"'):
        sampling().execute("UPDATE t SET items[-1].qty = 6")
    assert list(db.t.find()) == before
    sampling().execute(f"UPDATE t SET items[1].note = '{REF}' WHERE _id = 1")
    assert db.t.find_one(1)["items"] == [{"qty": 5, "note": REF}]


def test_a_field_of_several_kinds_is_read_as_in_a_query(connect, db):
    values = [[1, 2], "x", {"k": [1]}]
    db.t.insert_many({"_id": id, "v": value} for id, value in enumerate(values))
    con = connect(autocommit=True)
    con.execute("UPDATE t SET v[1] = 9 WHERE _id < 2; UPDATE t SET v.k[1] = 8 WHERE _id = 2")
    assert [each["v"] for each in db.t.find()] == [[9, 2], 9, {"k": [8]}]


def test_a_subscript_may_be_a_key_or_call_a_macro(connect, db):
    db.t.insert_one({"_id": 1, "items": [{"qty": 1}, {"qty": 2}]})
    con = connect(autocommit=True)
    con.execute("CREATE TEMP MACRO after(x) AS x + 1")
    con.execute(f"UPDATE {db.name}.t SET items[after({db.name}.t._id)]['qty'] = 7")
    assert db.t.find_one()["items"] == [{"qty": 1}, {"qty": 7}]


def test_a_declared_table_casts_the_value(connect, db):
    con = connect(autocommit=True)
    con.execute("CREATE TABLE t (l INTEGER[] NOT NULL, m MAP(VARCHAR, INTEGER), n INTEGER)")
    con.execute("INSERT INTO t VALUES ([1, 2], MAP {'a': 1}, 1)")
    sql = "UPDATE t SET l[1] = '7', l[2] = NULL, m[?] = 2, m['0'] = 3 RETURNING l, m"
    assert con.execute(sql, ["b.c"]).fetchall() == [([7, None], {"a": 1, "b.c": 2, "0": 3})]
    with pytest.raises(mongosql.ProgrammingError, match='"n" has no elements'):
        con.execute("UPDATE t SET n[1] = 1")


@pytest.mark.slow
def test_concurrent_writers_lose_nothing(connect, db):
    db.t.insert_one({"_id": 1, "l": [0, 0]})

    def count(number):
        con = connect(autocommit=True)
        for _ in range(4):
            con.execute("UPDATE t SET l[$1] = l[$1] + 1 WHERE _id = 1", [number % 2 + 1])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(4)))
    assert db.t.find_one()["l"] == [8, 8]
