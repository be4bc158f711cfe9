"""Types and fields that the sample missed reach the result, whatever MongoDB is left to do."""

import math
import warnings
from datetime import datetime

import bson
import duckdb
import pytest
from bson import Decimal128, ObjectId
from bson.raw_bson import RawBSONDocument
from odd_documents import COUNT, RARE, fill, outcome
from servers import examined, idle_cursors

import mongosql

KEY = ObjectId("0123456789abcdef01234567")


@pytest.mark.parametrize(
    ("usual", "odd", "test"),
    [
        (ObjectId(bytes(12)), str(KEY), f"v = '{KEY}'"),
        (ObjectId(bytes(12)), str(KEY), f"v >= '{KEY}'"),
        ("a", KEY, f"v IN ('{KEY}', 'b')"),
        ("a", 5, "v = '5'"),
        ("a", 55, "v LIKE '5%'"),
        ("a", 55, "contains(v, '5')"),
        ("a", datetime(2024, 1, 2), "v = '2024-01-02 00:00:00'"),
        (1, math.nan, "v > 5"),
        (1, 19.99, "v = 19.99"),
        (1, 19.99, "v >= 19.99"),
        (1, 2.5, "v = '2.5'"),
        (Decimal128("1.00"), 19.99, "v >= 19.99"),
        (0.0, Decimal128("0.1"), "v = 0.1"),
        (0.0, Decimal128("0.1"), "v >= 0.1"),
        ([1], [math.nan], "EXISTS (FROM unnest(v) z(e) WHERE e > 5)"),
        (["a"], [5], "list_contains(v, '5')"),
    ],
    ids=str,
)
@pytest.mark.parametrize("indexed", [False, True])
def test_a_filter_passes_what_another_type_makes_a_match(sampling, db, usual, odd, test, indexed):
    fill(db.t, {"v": usual}, {"v": odd})
    if indexed:
        db.t.create_index("v")
    for mode in ("off", "max"):
        assert outcome(sampling(pushdown=mode), f"SELECT _id FROM t WHERE {test}")[0] == [(RARE,)]
    with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
        assert sampling().execute(f"DELETE FROM t WHERE {test}").rowcount == 1
    assert db.t.find_one(RARE) is None


def test_a_value_that_passes_only_for_its_type_is_no_row(sampling, mode, db):
    fill(db.t, {"s": "m"}, {7: {"s": 5}})
    sql = "SELECT count(*) FROM (SELECT _id FROM t WHERE s > 'a' LIMIT 1000 OFFSET 50)"
    assert outcome(sampling(pushdown=mode, on_mismatch="null"), sql)[0] == [(COUNT - 51,)]
    with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
        sampling(pushdown=mode, on_mismatch="null").execute("DELETE FROM t WHERE s > 'a'")
    assert db.t.distinct("_id") == [7]


def test_an_id_of_another_type_is_not_deleted_by_a_range(sampling, db):
    db.t.insert_many({"_id": n} for n in range(10))
    con = sampling()
    con.execute("DESCRIBE t")
    db.t.insert_one({"_id": "settings"})
    with pytest.raises(mongosql.DataError, match='"settings"'):
        con.execute("DELETE FROM t WHERE _id > 5")
    assert db.t.count_documents({}) == 11


@pytest.mark.parametrize("key", [ObjectId, int], ids=["objectId", "int"])
def test_a_join_key_stored_as_text_keeps_its_customer(sampling, mode, db, key):
    ids = [ObjectId(bytes([n]) * 12) if key is ObjectId else n for n in range(3)]
    db.customers.insert_many({"_id": value} for value in ids)
    fill(db.orders, {"customer": ids[0]}, {"customer": str(ids[1])})
    db.orders.create_index("customer")
    with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
        sampling(pushdown=mode).execute(
            "DELETE FROM customers c WHERE NOT EXISTS (FROM orders o WHERE o.customer = c._id)"
        )
    assert db.customers.distinct("_id") == ids[:2]


def test_a_field_that_another_client_has_migrated(sampling, mode, db):
    db.t.insert_many({"_id": n, "code": str(n), "day": datetime(2024, 1, 1)} for n in range(9))
    db.t.create_index("code")
    con, sql = sampling(pushdown=mode), "SELECT _id FROM t WHERE code = ?"
    assert [con.execute(sql, ["5"]).fetchall() for _ in range(2)] == [[(5,)]] * 2
    db.t.update_many({}, [{"$set": {"code": {"$toInt": "$code"}, "day": {"$toString": "$day"}}}])
    assert con.execute(sql, ["5"]).fetchall() == [(5,)]
    with pytest.raises(mongosql.DataError, match='"day"'):
        con.execute("SELECT count(*) FROM t WHERE day > DATE '2023-01-01'")


@pytest.mark.parametrize(
    ("sql", "most"),
    [
        ("FROM t WHERE k = 7", 1),
        ("FROM t WHERE _id IN (7, 8)", 2),
        ("FROM t WHERE k BETWEEN 7 AND 9", 3),
        ("FROM t WHERE k > 396", 3),
        ("FROM t WHERE s LIKE 's39_'", 11),
        ("FROM t WHERE s >= 's98'", 2),
        ("FROM t WHERE shop = 1 AND x > 390", 5),
        ("FROM t WHERE shop = 1 ORDER BY x DESC LIMIT 3", 4),
        ("FROM t WHERE k > 300 ORDER BY k LIMIT 3", 4),
        ("FROM t WHERE sparse > 397", 2),
        ("FROM t WHERE hashed = 7", 1),
        ("FROM t WHERE present = 7", 1),
        ("FROM t WHERE state = 'open' AND email = 's7'", 1),
        ("FROM t WHERE own = 7", 1),
        ("FROM t WHERE own > 396", 3),
        ("FROM t WHERE own < 3", 3),
    ],
)
def test_indexed_filters_stay_indexed(sampling, db, sql, most):
    numbers = ["k", "x", "sparse", "hashed", "present", "own"]
    db.t.insert_many(
        {
            "_id": n,
            **dict.fromkeys(numbers, n),
            "s": f"s{n}",
            "email": f"s{n}",
            "shop": n % 2,
            "state": "open",
        }
        for n in range(COUNT)
    )
    for key in ["k", "s", [("shop", 1), ("x", 1)], [("hashed", "hashed")]]:
        db.t.create_index(key)
    db.t.create_index("sparse", sparse=True)
    db.t.create_index("present", partialFilterExpression={"present": {"$exists": True}})
    db.t.create_index("email", partialFilterExpression={"state": "open"})
    con = sampling()
    con.execute("CREATE UNIQUE INDEX ON t (own)")
    con.execute(sql)
    db.command("profile", 2)
    con.execute(sql)
    db.command("profile", 0)
    reads = list(db.system.profile.find({"ns": db.t.full_name, "docsExamined": {"$exists": True}}))
    assert 0 < sum(read["docsExamined"] for read in reads) <= most
    assert sum(read["keysExamined"] for read in reads) <= most + 12


def test_pages_keep_a_row_of_another_type(sampling, db):
    fill(db.t, lambda n: {"k": n}, {7: {"k": math.nan}, RARE: {"k": 149.5}})
    db.t.create_index("k")
    ids, token = [], None
    while token or not ids:
        page = sampling().page("SELECT _id, k FROM t", order_by="k", size=50, after=token)
        ids, token = ids + [row[0] for row in page.rows], page.token
    assert (sorted(ids), ids[-1]) == (list(range(COUNT)), 7)


def test_sync_keeps_a_row_of_another_type(sampling, db, tmp_path):
    fill(db.t, {"customer": KEY}, {"customer": ObjectId()})
    sql, file = f"SELECT _id FROM t WHERE customer = '{KEY}'", tmp_path / "copy.duckdb"
    sampling().sync(sql, into=file, table="t", key="_id", once=True)
    db.t.update_one({"_id": 7}, {"$set": {"customer": str(KEY)}})
    sampling().sync(sql, into=file, table="t", key="_id", once=True)
    with duckdb.connect(file) as copy:
        assert copy.execute("SELECT count(*) FROM t").fetchall() == [(COUNT - 1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t",
        f"FROM t WHERE _id = {RARE}",
        "SELECT * EXCLUDE (_id) FROM t ORDER BY a DESC LIMIT 1",
        "SELECT t.* FROM t JOIN (SELECT 2 AS a) USING (a)",
        "SELECT DISTINCT COLUMNS(*) FROM (FROM t)",
        "UPDATE t SET a = 2 WHERE a = 2 RETURNING *",
    ],
)
@pytest.mark.parametrize("options", [{}, {"schema_ttl": 0}], ids=str)
def test_a_star_has_fields_and_members_that_the_sample_missed(sampling, mode, db, sql, options):
    odd = {"a": 2, "refund": 30, "box": {"w": 1, "h": 2}, "items": [{"n": 1, "gift": True}]}
    fill(db.t, {"a": 1, "box": {"w": 1}, "items": [{"n": 1}]}, odd)
    rows = sampling(pushdown=mode, row_factory=dict, **options).execute(sql).fetchall()
    [row] = [row for row in rows if row["a"] == 2]
    assert row | {"_id": RARE} == odd | {"_id": RARE}


def test_a_whole_struct_has_them_too_and_a_member_does_not_ask(sampling, mode, db):
    fill(db.t, {"box": {"w": 1}}, {"box": {"w": 1, "h": 2}, "refund": 30})
    con = sampling(pushdown=mode)
    con.execute("SELECT box.w FROM t")
    assert con.execute("DESCRIBE t").fetchall()[1][1] == "STRUCT(w BIGINT)"
    assert ({"w": 1, "h": 2},) in con.execute("SELECT box FROM t").fetchall()


def test_a_repeated_lookup_and_a_partial_mapping_have_them(sampling, db):
    fill(db.t, {"a": 1}, {"a": 1, "refund": 30})
    con = sampling()
    con.execute("CREATE TEMP MAPPING t (*, a INTEGER)")
    rows = [con.execute("FROM t WHERE _id = ?", [n]).fetchone() for n in (1, 2, RARE)]
    assert rows == [(1, 1), (2, 1), (RARE, 30, 1)]


def test_a_flattened_table_has_them(sampling, db):
    fill(db.t, {"m": {"a": [1]}, "e": {}}, {"m": {"a": [1, 2], "b": 3}, "e": 4})
    con = sampling(row_factory=dict)
    con.execute("CREATE TEMP MAPPING t OPTIONS ('flatten' = 'all')")
    row = con.execute(f"FROM t WHERE _id = {RARE}").fetchone()
    assert row == {"_id": RARE, "m.a.0": 1, "m.a.1": 2, "m.b": 3, "e": 4}


def test_a_field_in_each_document_is_learned_in_one_pass(connect, db):
    db.t.insert_many({"_id": n, f"f{n // 10}": n} for n in range(6000))
    assert len(connect(sample_size=10).execute("FROM t").description) == 601


def with_bad_text(db, document):
    fill(db.t, {"note": "fine", "box": {"k": "fine"}}, {RARE + 1: {}})
    db.t.delete_one({"_id": RARE})
    data = bson.encode({"_id": RARE, **document}).replace(b"?", b"\xe9")
    db.t.insert_many([RawBSONDocument(data)])


@pytest.mark.parametrize(
    ("document", "sql", "field"),
    [
        ({"note": "caf?"}, "SELECT note FROM t", "note"),
        ({"note": "caf?"}, "SELECT upper(note), count(*) FROM t GROUP BY 1", "note"),
        ({"box": {"k": "caf?"}}, "FROM t", "box.k"),
        ({"box": {"caf?": 1}}, "FROM t", "box.caf\ufffd"),
        ({"caf?": 1}, "FROM t", "caf\ufffd"),
    ],
)
@pytest.mark.parametrize("sample_size", [20, 1000])
def test_invalid_utf8_is_named(sampling, mode, db, document, sql, field, sample_size):
    with_bad_text(db, document)
    named = rf'{db.name}.t, the field "{field}" of the document with _id {RARE} .* not valid UTF-8'
    with pytest.raises(mongosql.DataError, match=named):
        sampling(pushdown=mode, sample_size=sample_size).execute(sql)
    with pytest.warns(mongosql.Warning, match=f"as NULL: 1 in .*{named}"):
        sampling(pushdown=mode, sample_size=sample_size, on_mismatch="null").execute(sql)


@pytest.mark.parametrize(("handler", "text"), [("replace", "caf\ufffd"), ("ignore", "caf")])
def test_pymongos_handler_mends_invalid_utf8(sampling, mode, db, handler, text):
    with_bad_text(db, {"note": "caf?", "box": {"k": "caf?"}})
    con = sampling(pushdown=mode, unicode_decode_error_handler=handler)
    assert con.execute("FROM t WHERE note LIKE '%af%'").fetchall() == [(RARE, text, {"k": text})]
    assert con.execute("SELECT min(note) FROM t").fetchall() == [(text,)]


def test_analyze_says_what_it_changed(sampling, db):
    fill(db.t, {"n": 1, "x": 0.5, "same": 1}, {"n": "many", "x": 2**60, "refund": True})
    con = sampling()
    assert con.execute("ANALYZE t").fetchall() == [
        ("t", "n", "BIGINT", "VARCHAR"),
        ("t", "x", "DOUBLE", "DECIMAL(38,1)"),
        ("t", "refund", None, "BOOLEAN"),
    ]
    assert con.execute("ANALYZE").fetchall() == []


def test_profile_counts_the_types_at_each_path(sampling, db):
    usual = {"amount": 1.5, "tags": ["a", "b"], "seen": {"2024-01-01": 1, "2024-01-02": 1}}
    fill(
        db.t, usual, {7: {"amount": None, "box": {"w": 1}}, RARE: {"amount": "12.50", "tags": [5]}}
    )
    assert sampling().execute("FROM profile('t')").fetchall() == [
        ("_id", 400, 0, 0, {"int": 400}, {}),
        ("amount", 400, 0, 1, {"double": 398, "string": 1}, {"string": str(RARE)}),
        ("tags", 399, 1, 0, {"array": 399}, {}),
        ("tags[]", 797, None, 0, {"string": 796, "int": 1}, {"int": str(RARE)}),
        ("seen", 398, 2, 0, {"object": 398}, {}),
        ("seen.*", 796, None, 0, {"int": 796}, {}),
        ("box", 1, 399, 0, {"object": 1}, {"object": "7"}),
        ("box.w", 1, 0, 0, {"int": 1}, {}),
    ]


@pytest.mark.parametrize("size", ["50", "sample_size := 50"])
def test_profile_takes_a_sample_size(con, db, size):
    fill(db.t, {"a": 1}, {"a": 1})
    sql = f"SELECT present FROM profile('{db.name}.t', {size}) p WHERE p.path = 'a'"
    assert con.execute(sql).fetchall() == [(50,)]


def test_profile_stays_a_name_and_refuses_bad_arguments(con, db):
    db.profile.insert_one({"a": 1})
    con.execute("INSERT INTO profile(a) VALUES (2)")
    assert con.execute(
        "WITH x AS (FROM profile), profile(b) AS (SELECT 1) SELECT sum(a) FROM x"
    ).fetchall() == [(3,)]
    for call, message in [
        ("'none'", "no table"),
        ("'profile', 0", "from 1"),
        ("", "name in quotes"),
    ]:
        with pytest.raises(mongosql.ProgrammingError, match=message):
            con.execute(f"FROM profile({call})")


@pytest.mark.parametrize("readers", [1, 3])
@pytest.mark.parametrize("cursor_is_lost", [False, True])
def test_a_collection_that_is_swapped_during_a_read(connect, client, db, readers, cursor_is_lost):
    for name in ("t", "staging"):
        db[name].insert_many({"_id": n, "v": name, "pad": "x" * 4000} for n in range(25_000))
    rows = []
    cursor = connect(buffer_size=10**5, readers=readers).execute("FROM t")
    for idle in idle_cursors(db) if cursor_is_lost else ():
        db.command("killCursors", "t", cursors=[idle["cursor"]["cursorId"]])
    db.staging.rename("t", dropTarget=True)
    with pytest.raises(mongosql.OperationalError, match="dropped or replaced"):
        rows.extend(row[1] for row in cursor)
    assert set(rows) == {"t"}


def test_an_index_that_is_rebuilt_as_partial(connect, db):
    db.t.insert_many({"_id": n, "k": n, "live": n % 2 == 1} for n in range(10))
    db.t.create_index("k", name="by_k")
    con, sql = connect(pushdown="max"), "SELECT k FROM t ORDER BY k LIMIT 2"
    assert "along the index by_k" in con.execute(f"EXPLAIN {sql}").fetchone()[1]
    db.t.drop_index("by_k")
    db.t.create_index("k", name="by_k", partialFilterExpression={"live": True})
    assert con.execute(sql).fetchall() == [(0,), (1,)]


def test_a_partial_index_hides_no_value_of_another_type(sampling, db, mode):
    fill(db.t, lambda n: {"k": n, "live": True}, {"k": "5", "live": "true"})
    db.t.create_index("k", partialFilterExpression={"k": {"$gt": 0}, "live": True})
    sql = "SELECT _id FROM t WHERE k = 5 AND live = true ORDER BY _id"
    assert outcome(sampling(pushdown=mode), sql)[0] == [(5,), (RARE,)]


def test_a_declared_type_lets_a_partial_index_serve(con, db):
    db.t.insert_many({"_id": n, "k": n, "live": True} for n in range(6000))
    db.t.create_index("k", partialFilterExpression={"live": True})
    sql = "SELECT _id FROM t WHERE k = 5 AND live"
    with pytest.warns(mongosql.Warning, match='partial index .* "live" may hold other types'):
        assert con.execute(sql).fetchall() == [(5,)]
    with pytest.warns(mongosql.Warning, match="partial index"):
        assert con.execute("DELETE FROM t WHERE k = 6 AND live").rowcount == 1
    con.commit()
    con.execute("CREATE MAPPING t (*, live BOOLEAN)")
    assert con.execute(sql).fetchall() == [(5,)]
    assert examined(db, lambda: con.execute(sql)) == 1


def test_a_rare_field_under_an_alias_of_its_own_name(sampling, db, mode):
    fill(db.t, {"n": 1}, {"n": 1, "rare": 5})
    assert sampling(pushdown=mode).execute("SELECT max(rare) AS rare FROM t").fetchall() == [(5,)]


def test_a_computed_filter_deletes_no_long_that_it_cannot_judge(sampling, db, mode):
    fill(db.t, lambda n: {"y": n + 0.5}, {"y": 2**53 + 1})
    assert sampling(pushdown=mode).execute("DELETE FROM t WHERE y * 2 < 5").rowcount == 2
    assert db.t.find_one(RARE)


def test_one_scan_serves_tests_of_an_array_and_of_its_elements(sampling, db, mode):
    fill(db.t, lambda n: {"k": n % 2, "tags": ["a"]}, {"k": 1})
    sql = "SELECT count(*) FROM t a ANTI JOIN t b ON a.k = b.k AND b.tags IS NULL WHERE 'a' = ANY(a.tags)"
    assert sampling(pushdown=mode).execute(sql).fetchall() == [(COUNT // 2,)]


@pytest.mark.parametrize(
    ("keys", "where"),
    [("k", "k = 123"), ("k", "k IN (123, -1)"), ("k, j", "k = 123 AND j = 123")],
)
def test_a_unique_index_finds_other_types(sampling, db, keys, where):
    fill(db.t, lambda n: {"k": n, "j": n}, {7: {}, 9: {}, RARE: {"k": str(RARE), "j": RARE}})
    sampling().execute(f"CREATE UNIQUE INDEX ON t ({keys})")
    con, sql = sampling(), f"SELECT _id FROM t WHERE {where}"
    assert [outcome(con, sql)[0] for _ in range(3)] == [[(RARE,)]] * 3
    assert examined(db, lambda: con.execute(sql)) == 1
    assert len(list(db.t.list_indexes())) == 2  # PyMongo can decode its filter.
    with pytest.raises(mongosql.DataError, match=f"_id {RARE}"):
        sampling().execute("SELECT _id FROM t WHERE k < 3")


def test_a_unique_index_for_numbers_alone_hides_no_text(sampling, db):
    fill(db.t, lambda n: {"k": n}, {"k": str(RARE)})
    numbers = {"$and": [{"k": {"$gte": -math.inf}}]}
    db.t.create_index("k", unique=True, partialFilterExpression=numbers)
    assert outcome(sampling(), f"SELECT _id FROM t WHERE k = {RARE}")[0] == [(RARE,)]
