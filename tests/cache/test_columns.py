"""Which statements fill the cache, which columns they keep, and what odd documents do to them."""

import odd_documents
import pytest
from cached import data_files, is_cached, notes, rows
from odd_documents import outcome

import mongosql
from mongosql.cache import copy_writer


def fields(cached):
    return {row[1]: sorted(row[2]) for row in rows(cached, "SHOW CACHE")}


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("SELECT * FROM t WHERE _id = 5", "an index finds the rows sooner"),
        ("SELECT sum(n) FROM t WHERE _id BETWEEN 5 AND 9", "an index finds the rows sooner"),
        ("SELECT * FROM t LIMIT 3", "reads too little"),
        ("SELECT n FROM t WHERE md5(s) > '0' LIMIT 3", "reads too little"),
        ("SELECT n FROM t ORDER BY _id DESC LIMIT 3", "an index finds the rows sooner"),
    ],
)
def test_a_statement_that_reads_little_fills_nothing(cached, con, t, folder, sql, why):
    assert rows(cached, sql) == rows(con, sql)
    assert why in notes(cached, sql)["t"]
    assert not data_files(folder)


def test_a_lookup_of_a_cached_table_keeps_its_prepared_plan(cached, t, spy):
    cached.execute("CACHE t")
    for id in range(3):
        spy.clear()
        assert rows(cached, "SELECT n FROM t WHERE _id = ?", [id]) == [(id,)]
    assert "t" in [command.get("find") for command in spy.commands]


def test_a_cached_table_sends_its_keys_to_a_lookup(cached, t, db, spy):
    db.big.insert_many({"_id": n, "v": -n} for n in range(6000))
    join = "SELECT sum(v) FROM t JOIN big ON big._id = n WHERE s = 's1' AND n < 20"
    rows(cached, join)
    spy.clear()
    assert (rows(cached, join), spy.documents) == ([(-(1 + 8 + 15),)], 3)
    assert list(fields(cached)) == ["t"]


def test_explain_loads_nothing(cached, t, folder):
    assert "loaded only when the statement runs" in notes(cached, "SELECT sum(n) FROM t")["t"]
    assert not data_files(folder)
    assert "400 rows of the copy" in str(rows(cached, "EXPLAIN ANALYZE SELECT sum(n) FROM t"))


@pytest.mark.parametrize("changed", [False, True])
def test_only_the_missing_columns_are_read(cached, t, spy, changed):
    rows(cached, "SELECT sum(n) FROM t")
    if changed:
        t.delete_many({"s": "s2"})
        t.update_many({"s": "s3"}, {"$set": {"n": -1, "s": "new", "d.x": 0}})
        rows(cached, "SELECT sum(n) FROM t")
    spy.clear()
    found = rows(cached, "SELECT n, s, d.x FROM t")
    assert sorted(found) == sorted((d["n"], d["s"], d["d"]["x"]) for d in t.find())
    assert spy.projections() == [{"_id", "s", "d"}]
    assert fields(cached) == {"t": ["d", "n", "s"]}


def test_a_struct_serves_queries_of_its_members(cached, t, spy):
    assert cached.execute("CACHE TABLE t").rowcount == 400
    spy.clear()
    assert rows(cached, "SELECT max(d.y), count(*) FROM t") == [("y", 400)]
    assert (rows(cached, "SELECT count(*) FROM t"), spy.documents) == ([(400,)], 0)


def test_a_new_field_shows_without_a_scan(cached, t, spy):
    rows(cached, "FROM t")
    t.update_one({"_id": 123}, {"$set": {"late": 1.5}})
    spy.clear()
    found = {row[0]: row[4] for row in rows(cached, "FROM t")}
    assert found == dict.fromkeys(range(400)) | {123: 1.5}
    assert spy.documents < 10
    assert rows(cached, "SELECT count(late) FROM t") == [(1,)]


ODD = [
    {"n": "n/a"},
    {"n": "123"},
    {"n": 1.5},
    {"n": [1]},
    {"n": None},
    {"n": 1, "extra": True},
    {"n": 1, "d": {"x": "text"}},
    {"n": 1, "d": {"x": 1, "z": 2}},
    {"n": 1, "d": [{"x": 1}]},
]
QUERIES = [
    "SELECT * FROM t ORDER BY 1",
    "SELECT sum(n) FROM t",
    "SELECT sum(n), sum(d.x) FROM t WHERE s = 'usual'",
    "SELECT n, count(*) FROM t GROUP BY n ORDER BY 2, max(_id)",
    "SELECT count(*) FROM t WHERE n = 123",
    "SELECT count(*) FROM t WHERE n IS NULL",
    "SELECT max(d.x) FROM t",
    "SELECT d FROM t WHERE s IS NULL",
]


def answer(connection, sql):
    try:
        return outcome(connection, sql)
    except mongosql.DataError as error:
        return str(error)


@pytest.mark.parametrize("on_mismatch", ["error", "null"])
@pytest.mark.parametrize(("odd", "comes_later"), [(odd, n % 2) for n, odd in enumerate(ODD * 2)])
@pytest.mark.mostly_slow
def test_an_odd_document_has_the_same_effect_as_without_the_cache(
    caching, sampling, db, odd, comes_later, on_mismatch, monkeypatch
):
    monkeypatch.setattr("mongosql.cache.cached_copy.FILTERED_BYTES", comes_later * 2**20)

    def usual(n):
        return {"n": n % 5, "s": "usual", "d": {"x": n}}

    odd_documents.fill(db.t, usual, usual(0) if comes_later else odd)
    cached, plain = caching(on_mismatch=on_mismatch), sampling(on_mismatch=on_mismatch)
    if comes_later:
        cached.execute("CACHE t")
        rows(plain, "FROM t")
        db.t.replace_one({"_id": odd_documents.RARE}, odd)
    for sql in QUERIES[::-1]:
        assert answer(cached, sql) == answer(plain, sql), sql
    db.t.delete_one({"_id": odd_documents.RARE})
    assert answer(cached, QUERIES[0]) == answer(plain, QUERIES[0])
    assert is_cached(cached, QUERIES[0])


def test_a_value_of_another_kind_costs_at_most_a_read_of_its_document(cached, db, spy):
    odd_documents.fill(db.t, lambda n: {"n": n}, {"n": "n/a"})
    outcome(cached, "SELECT n FROM t")
    spy.clear()
    found, _ = outcome(cached, "SELECT n FROM t")
    assert (("n/a",) in found, len(found)) == (True, 400)
    assert spy.documents <= 1


def test_an_error_that_only_the_copy_would_cause_is_avoided(cached, sampling, db):
    odd_documents.fill(db.t, lambda n: {"n": n, "k": n % 100}, {"n": "n/a", "k": 23})
    db.u.insert_many({"_id": n, "wanted": n == 5} for n in range(100))
    db.t.create_index("k")
    cached.execute("CACHE t; CACHE u")
    join = "SELECT sum(n) FROM t JOIN u ON u._id = k WHERE wanted"
    assert rows(cached, join) == rows(sampling(), join) == [(5 + 105 + 205 + 305,)]


def test_a_column_with_many_irregular_rows_is_read_from_mongodb(caching, db, monkeypatch):
    monkeypatch.setattr("mongosql.engine.execute.cache_router.FEWEST_IRREGULAR", 0)
    db.t.insert_many({"n": n if n % 2 else "x", "m": 1} for n in range(100))
    cached = caching(on_mismatch="null")
    cached.execute("CREATE TEMPORARY MAPPING t (n BIGINT, m BIGINT)")
    found, [warning] = outcome(cached, "SELECT sum(n), sum(m) FROM t")
    assert (found, "50 in" in warning) == ([(2500, 100)], True)
    assert "50 documents do not fit" in notes(cached, "SELECT sum(n) FROM t")["t"]
    assert is_cached(cached, "SELECT sum(m) FROM t")


def test_mappings_of_one_collection(cached, con, db, monkeypatch):
    monkeypatch.setattr(copy_writer, "HELD_BYTES", 0)
    db.t.insert_many(
        {"_id": n, "a": {"b": n, "c": [n, 1]}, "m": {str(n): 1.5}, "j": n if n % 2 else [n]}
        for n in range(50)
    )
    for connection in (cached, con):
        connection.execute(
            """CREATE TEMPORARY MAPPING m EXTERNAL NAME t (
                   _id INTEGER, b DECIMAL(9, 2) EXTERNAL NAME "a.b", c INTEGER EXTERNAL NAME "a.c.0");
               CREATE TEMPORARY MAPPING f EXTERNAL NAME t OPTIONS ('flatten' = 'all')"""
        )
    for step, sql in enumerate(
        ["FROM m", "FROM m JOIN t USING (_id)", "FROM f, m WHERE f._id = m._id"]
    ):
        db.t.update_one({"_id": step}, {"$set": {"a.b": -1}})
        assert rows(cached, f"{sql} ORDER BY 1") == rows(con, f"{sql} ORDER BY 1")
        assert is_cached(cached, sql)


def test_another_connections_mapping_and_validator_show(cached, con, t, db, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 0)
    monkeypatch.setattr("mongosql.catalog.metadata.MetadataCache.invalidate", lambda *_: None)
    monkeypatch.setattr("mongosql.catalog.server.QUICK", 100)
    kind = "SELECT DISTINCT typeof(n) FROM t"
    assert rows(cached, kind) == [("BIGINT",)]
    db.command(
        "collMod",
        "t",
        validator={"$jsonSchema": {"properties": {"n": {"bsonType": ["int", "double"]}}}},
    )
    assert rows(cached, kind) == [("DOUBLE",)]
    con.execute("CREATE MAPPING t (n SMALLINT)")
    assert rows(cached, kind) == [("SMALLINT",)]


def test_each_owner_has_a_copy_of_its_own(caching, con, db):
    db.t.insert_many({"_id": n, "owner": "ann" if n < 10 else "bob", "n": n} for n in range(30))
    total = "SELECT count(*), sum(n) FROM t"
    assert rows(caching(principal="ann"), total) == [(30, 435)]
    con.execute("CREATE MAPPING t OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')")
    ann, bob = caching(principal="ann"), caching(principal="bob")
    assert (rows(ann, total), rows(bob, total)) == ([(10, 45)], [(20, 390)])
    db.t.update_one({"_id": 9}, {"$set": {"owner": "bob"}})
    assert (rows(ann, total), rows(bob, total)) == ([(9, 36)], [(21, 399)])
    assert is_cached(ann, total)
    assert 21 not in [row[3] for row in rows(ann, "SHOW CACHE")]


def test_a_result_streams_from_the_copy(caching, t):
    cached = caching(buffer_size=0)
    rows(cached, "SELECT n FROM t")
    cursors = [cached.execute(f"SELECT {n} FROM t") for n in ("n", "n + 0")]
    t.delete_many({})
    assert rows(cached, "SELECT count(n) FROM t") == [(0,)]
    cached.execute("UNCACHE t")
    assert [cursor.fetchall() for cursor in cursors] == [[(n,) for n in range(400)]] * 2


def test_writes_and_copies_read_mongodb(cached, t, db, folder):
    cached.execute("CREATE TABLE u AS FROM t; UPDATE t SET n = (SELECT max(n) FROM u)")
    assert (db.u.count_documents({}), t.distinct("n"), data_files(folder)) == (400, [399], [])
