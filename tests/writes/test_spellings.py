"""A write stores the same, and is as isolated, however it is spelled."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import duckdb
import pytest
from bson import Binary, Decimal128, Int64, ObjectId, encode
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from odd_documents import RARE, fill

import mongosql

pytestmark = pytest.mark.filterwarnings("ignore::mongosql.Warning")

ID = ObjectId()
DEFINITIONS = """
CREATE VIEW counts AS SELECT _id AS id, n AS current FROM t;
CREATE MACRO current_of(wanted) AS (SELECT n FROM t WHERE _id = wanted);
CREATE MACRO all_counts() AS TABLE SELECT _id AS id, n AS current FROM t;
CREATE MAPPING renamed EXTERNAL NAME t (id BIGINT EXTERNAL NAME _id, current BIGINT EXTERNAL NAME n)
"""
FROM = "UPDATE t SET n = c.current + 1 FROM {} AS c WHERE t._id = c.id"
INCREMENTS = {
    "inline": "UPDATE t SET n = n + 1 RETURNING _id",
    "cte": f"WITH own AS (SELECT _id AS id, n AS current FROM t) {FROM.format('own')}",
    "view": FROM.format("counts"),
    "macro": "UPDATE t SET n = current_of(_id) + 1",
    "table macro": FROM.format("all_counts()"),
    "mapping": FROM.format("renamed"),
    "view of MongoDB": FROM.format("own_view"),
    "pipeline": FROM.format(
        """read_pipeline('t', '[{"$project": {"id": "$_id", "current": "$n"}}]')"""
    ),
    "whole row": "UPDATE t SET n = (to_json(t) ->> 'n')::BIGINT + 1",
    "upsert": "INSERT OR REPLACE INTO t SELECT id, current + 1 FROM counts",
}


def stored(collection):
    found = collection.with_options(DEFAULT_RAW_BSON_OPTIONS).find().sort("_id")
    return [bytes(document.raw) for document in found]


@pytest.mark.parametrize("server", ["uri", pytest.param("standalone", marks=pytest.mark.slow)])
@pytest.mark.parametrize("spelling", INCREMENTS)
@pytest.mark.mostly_slow
def test_no_update_is_lost(connect, request, server, spelling):
    connections = [connect(uri=request.getfixturevalue(server), autocommit=True) for _ in range(4)]
    db = connections[0]._session.catalog.names.servers[""].client[connections[0]._session.database]
    request.addfinalizer(lambda: connections[0].execute("DROP TABLE t"))
    db.t.insert_one({"_id": 1, "n": 0})
    db.create_collection(
        "own_view", viewOn="t", pipeline=[{"$project": {"id": "$_id", "current": "$n"}}]
    )
    connections[0].execute(DEFINITIONS)

    def increment(connection):
        done = 0
        for _ in range(3):
            with contextlib.suppress(mongosql.OperationalError):
                done += connection.execute(INCREMENTS[spelling]).rowcount
        return done

    with ThreadPoolExecutor(4) as threads:
        done = sum(threads.map(increment, connections))
    assert db.t.find_one()["n"] == done > 3


def test_no_job_is_claimed_twice_through_a_cte(connect, db):
    db.q.insert_many({"_id": n, "worker": None if n else 0} for n in range(13))
    free = "WITH free AS (SELECT min(_id) AS id FROM q WHERE worker IS NULL)"
    sql = f"{free} UPDATE q SET worker = ? FROM free WHERE _id = free.id RETURNING _id"

    def work(number):
        con = connect(autocommit=True)
        return [job for _ in range(3) for (job,) in con.execute(sql, [number]).fetchall()]

    with ThreadPoolExecutor(4) as threads:
        jobs = [job for claimed in threads.map(work, range(4)) for job in claimed]
    assert sorted(jobs) == list(range(1, 13))


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO u VALUES (2, id_of('Ann'))",
        "INSERT INTO u VALUES (2, fixed()), (3, NULL)",
        "INSERT INTO u SELECT 2, id FROM constant",
        "INSERT INTO u SELECT 2, id FROM kept",
        "INSERT INTO u VALUES (1, NULL) ON CONFLICT DO UPDATE SET ref = id_of('Ann')",
        "WITH c AS (FROM t) INSERT INTO u VALUES (1, NULL) ON CONFLICT DO UPDATE SET ref = (SELECT _id FROM c)",
        "INSERT OR REPLACE INTO u VALUES (1, fixed())",
        "UPDATE u SET ref = id_of('Ann')",
        "UPDATE u SET ref = fixed() WHERE _id = 1",
        "UPDATE u SET ref = id FROM constant",
    ],
)
def test_an_object_id_from_a_macro_or_a_view_is_stored_as_one(connect, db, sql):
    db.t.insert_one({"_id": ID, "name": "Ann"})
    db.u.insert_one({"_id": 1, "ref": None})
    con = connect(autocommit=True)
    con.execute(f"""
        CREATE TEMP MACRO id_of(wanted) AS (SELECT _id FROM t WHERE name = wanted);
        CREATE TEMP MACRO fixed() AS ObjectId('{ID}');
        CREATE TEMP VIEW constant AS SELECT ObjectId('{ID}') AS id;
        CREATE TEMP TABLE kept (id VARCHAR); INSERT INTO kept VALUES (fixed())
    """)
    con.execute(sql)
    assert db.u.distinct("ref", {"ref": {"$ne": None}}) == [ID]


FIVES = [{"_id": 1, "v": 5, "keep": True}, {"_id": 2, "v": 5, "keep": False}]
FIVES += [{"_id": 3, "v": "5", "keep": True}, {"_id": 4, "keep": True}]
NONE = object()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("CASE WHEN keep THEN v ELSE '5' END", [5, "5", "5", NONE]),
        ("if(keep, v, NULL)", [5, None, "5", NONE]),
        ("coalesce(CASE WHEN keep THEN v END, '5')", [5, "5", "5", "5"]),
        ("CASE WHEN _id > 2 THEN '5' WHEN keep THEN CASE WHEN v::INT > 0 THEN v END END", [5, None, "5", "5"]),
        ("{old: v, new: '5'}", [*({"old": v, "new": "5"} for v in (5, 5, "5")), {"new": "5"}]),
        ("{old: v, new: '5'}.new", ["5"] * 4),
        ("list_append([v], '5')", [[5, "5"], [5, "5"], ["5", "5"], [None, "5"]]),
        ("['5'] || [v]", [["5", 5], ["5", 5], ["5", "5"], ["5", None]]),
        ("(SELECT o.v FROM t o WHERE o._id = 4 - t._id)", ["5", 5, 5, None]),
        ("(SELECT v FROM (SELECT '5' AS v))", ["5"] * 4),
        ("(SELECT v FROM frame)", ["5"] * 4),
        ("t.v", [5, 5, "5", NONE]),
    ],
)  # fmt: skip
def test_a_value_is_stored_as_what_the_expression_chose(connect, db, value, expected):
    db.t.insert_many(FIVES)
    con = connect(autocommit=True)
    con.register("frame", duckdb.connect().sql("SELECT '5' AS v").to_arrow_table())
    con.execute(f"CREATE TABLE u AS SELECT _id, {value} AS v FROM t")
    con.execute(f"CREATE TEMP TABLE kept AS SELECT _id, {value} AS v FROM t")
    con.execute("CREATE TABLE w AS FROM kept")
    con.execute(f"UPDATE t SET v = {value}")
    for collection in (db.t, db.u, db.w):
        found = [document.get("v", NONE) for document in collection.find().sort("_id")]
        assert repr(found) == repr(expected), collection.name


@pytest.mark.parametrize(
    "query",
    [
        "FROM t WHERE _id < 3 UNION ALL FROM t WHERE _id >= 3",
        "SELECT _id, v, raw FROM t WHERE _id < 3 UNION ALL BY NAME SELECT raw, v, _id FROM t WHERE _id >= 3",
        "WITH c AS (FROM t) SELECT a._id, b.v, a.raw FROM c a JOIN c b USING (_id)",
        "SELECT a AS _id, b AS v, c AS raw FROM (FROM t JOIN (SELECT _id FROM t) USING (_id)) x(a, b, c)",
        "SELECT * EXCLUDE (n) FROM (SELECT *, row_number() OVER () AS n FROM t) ORDER BY 1",
        "SELECT DISTINCT ON (_id) * REPLACE (coalesce(v, v) AS v) FROM t WHERE _id IN (SELECT _id FROM (FROM t UNION FROM t))",
        "FROM t NATURAL JOIN (SELECT _id FROM t)",
        "FROM t WHERE v IS NULL OR v.length() > 0",
        "SELECT whole._id, whole.v, whole['raw'] AS raw FROM (SELECT t AS whole FROM t)",
        "SELECT _id, x AS v, raw FROM (SELECT _id, v AS y, y AS x, raw FROM t)",
    ],
)  # fmt: skip
def test_a_copy_carries_each_row_through_the_query(connect, db, mode, query):
    values = [5, "5", Int64(5), None]
    db.t.insert_many({"_id": n, "v": v, "raw": Binary(b"a", 128 + n)} for n, v in enumerate(values))
    db.t.insert_one({"_id": 4})
    connect(autocommit=True, pushdown=mode).execute(f"CREATE TABLE u AS {query}")
    assert stored(db.u) == stored(db.t)


def test_a_long_stays_one_in_a_group(con, db):
    db.t.insert_many([{"user": Int64(1)}, {"user": Int64(1)}])
    con.execute("CREATE TABLE u AS SELECT user AS _id, count(*) AS n FROM t GROUP BY ALL")
    assert stored(db.u) == [encode({"_id": Int64(1), "n": 2})]


@pytest.mark.parametrize("other", [2.5, Int64(2), Decimal128("2.5")])
@pytest.mark.parametrize("value", ["n", "max(n)"])
def test_a_number_keeps_its_type_in_a_group(con, db, other, value):
    db.t.insert_many([{"_id": 1, "n": 1}, {"_id": 2, "n": other}])
    con.execute(f"CREATE TABLE u AS SELECT _id, {value} AS n FROM t GROUP BY ALL")
    assert stored(db.u) == stored(db.t)


@pytest.mark.parametrize("value", ["big - 9007199254740990", "n + 1", "if(big > 0, n + 1, n)"])
@pytest.mark.parametrize(
    "source", ["SET n = {}", "SET n = v FROM (SELECT _id AS id, {} AS v FROM t) WHERE _id = id"]
)
def test_a_computed_integer_is_a_long_only_if_it_needs_one(con, db, value, source):
    db.t.insert_many({"n": n, "big": 2**53 + 1} for n in (2, Int64(2)))
    con.execute(f"UPDATE t {source.format(value)}").connection.commit()
    assert [repr(document["n"]) for document in db.t.find()] == ["3", "3"]


def test_a_new_part_gets_its_type_from_the_field_also_after_a_temporary_table(connect, db):
    db.t.insert_one({"_id": 1, "x": 0.5, "ns": [1], "link": {"old": ID, "new": ID}})
    connect(autocommit=True).execute(f"""
        CREATE TEMP TABLE kept AS SELECT [x, 2] AS ns, {{old: link.old, new: '{ID}'}} AS link FROM t;
        UPDATE t SET ns = kept.ns, link = kept.link FROM kept
    """)
    assert stored(db.t) == [
        encode({"_id": 1, "x": 0.5, "ns": [0.5, 2], "link": {"old": ID, "new": ID}})
    ]


@pytest.mark.parametrize("number", [1, 1.5])
def test_an_edited_document_keeps_its_nulls_through_a_temporary_table(connect, db, number):
    boxes = [{"q": None, "p": number}, {"p": number, "q": ID}, {"p": number}]
    db.t.insert_many({"_id": n, "box": box, "boxes": [box]} for n, box in enumerate(boxes))
    connect(autocommit=True).execute("""
        CREATE TEMP TABLE kept AS SELECT _id, struct_update(box, p := 3) AS box FROM t;
        CREATE TEMP TABLE listed AS SELECT _id, [struct_update(box, p := 3)] AS boxes FROM t;
        UPDATE t SET box = kept.box FROM kept WHERE kept._id = t._id;
        UPDATE t SET boxes = listed.boxes FROM listed WHERE listed._id = t._id
    """)
    edited = [box | {"p": type(number)(3)} for box in boxes]
    expected = ({"_id": n, "box": box, "boxes": [box]} for n, box in enumerate(edited))
    assert stored(db.t) == list(map(encode, expected))


@pytest.mark.parametrize("source", ["(SELECT _id + 1, day FROM t)", "kept"])
def test_a_time_that_is_read_as_a_date_is_copied_whole_only_to_such_a_column(connect, db, source):
    evening, midnight = datetime(2024, 3, 1, 23, 59), datetime(2024, 3, 1)
    db.t.insert_one({"_id": 1, "day": evening})
    db.u.insert_one({"_id": 1, "day": evening})
    connect(autocommit=True).execute(f"""
        CREATE TEMP MAPPING t (_id BIGINT, day DATE);
        CREATE TEMP TABLE kept AS SELECT _id + 1, day FROM t;
        CREATE TABLE made AS FROM {source};
        INSERT INTO u FROM {source};
        INSERT INTO t FROM {source}
    """)
    assert db.t.find_one(2)["day"] == evening
    assert db.u.find_one(2)["day"] == midnight
    made = connect().execute("SELECT day::TIMESTAMP FROM made").fetchall()
    assert made == [(midnight,)]


def test_an_update_does_not_show_the_columns_that_the_driver_adds(connect, db):
    db.t.insert_many([{"_id": 1, "a": 1, "s": "x"}, {"_id": 2, "a": None, "s": "x"}])
    con = connect(autocommit=True)
    con.execute("UPDATE t SET s = to_json(t)::VARCHAR WHERE COLUMNS(*)::VARCHAR IN ('1', 'x')")
    assert db.t.distinct("s", {"_id": 1}) == ['{"_id":1,"a":1,"s":"x"}']


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET pay = {kind: 'bank', iban: 'X2'} WHERE _id = 1",
        "UPDATE t SET pay = {kind: 'bank', iban: 'X2'} WHERE _id = 1 RETURNING _id",
        "UPDATE t SET pay = {kind: 'bank', iban: o.pay.iban} FROM t o WHERE t._id = 1 AND o._id = 2",
        "UPDATE t SET pay = (SELECT pay FROM t WHERE _id = 2) WHERE _id = 1",
        "INSERT OR REPLACE INTO t VALUES (1, {kind: 'bank', iban: 'X2'})",
        "INSERT INTO t VALUES (1, {kind: 'bank', iban: 'X2'}) ON CONFLICT DO UPDATE SET pay = excluded.pay",
    ],
)  # fmt: skip
@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_struct_replaces_the_members_that_sql_shows(connect, db, sql, is_mapped):
    card = {"kind": "card", "card": "0000", "note": "n"}
    db.t.insert_many([{"_id": 1, "pay": card}, {"_id": 2, "pay": {"kind": "bank", "iban": "X2"}}])
    con = connect(autocommit=True)
    if is_mapped:
        con.execute("CREATE TEMP MAPPING t (_id INT, pay STRUCT(kind TEXT, card TEXT, iban TEXT))")
    con.execute(sql)
    members = {key: value for key, value in db.t.find_one(1)["pay"].items() if value is not None}
    assert members == {"kind": "bank", "iban": "X2"} | ({"note": "n"} if is_mapped else {})


def test_a_temporary_table_keeps_stored_values_through_its_own_writes(sampling, db):
    usual = {"v": 5, "raw": Binary(b"a", 128), "box": {"n": Int64(1)}}
    fill(db.t, usual, {"v": "5", "box": {"n": 1, "rare": ID}})
    con = sampling()
    con.execute(f"""
        CREATE TEMP TABLE kept (_id BIGINT PRIMARY KEY, v VARCHAR, raw BLOB);
        INSERT INTO kept SELECT _id, v, raw FROM t WHERE _id IN (0, 1, 2, 3, {RARE});
        INSERT INTO kept VALUES (-1, '5', NULL);
        UPDATE kept SET v = CASE WHEN _id = 1 THEN '5' ELSE v END;
        INSERT INTO kept SELECT 2, v, raw FROM kept WHERE _id = {RARE} ON CONFLICT DO UPDATE SET v = excluded.v;
        DELETE FROM kept WHERE _id = 3;
        ALTER TABLE kept ADD COLUMN box STRUCT(n BIGINT, rare VARCHAR);
        UPDATE kept SET box = t.box FROM t WHERE t._id = kept._id AND t._id IN (0, {RARE});
        CREATE TABLE u AS FROM kept
    """)
    raw = usual["raw"]
    expected = [
        {"_id": -1, "v": "5", "raw": None, "box": None},
        {"_id": 0, **usual},
        {"_id": 1, "v": "5", "raw": raw, "box": None},
        {"_id": 2, "v": "5", "raw": raw, "box": None},
        db.t.find_one(RARE),
    ]
    assert stored(db.u) == list(map(encode, expected))
    assert [column.name for column in con.execute("FROM kept").description] == ["_id", *usual]


def test_a_failed_executemany_leaves_a_temporary_table_as_it_was(con, db):
    db.t.insert_many([{"_id": 1, "ref": ID, "n": 1}])
    con.execute("CREATE TEMP TABLE kept AS FROM t")
    con.cursor().executemany("UPDATE kept SET n = n * ?", [[2], [3]])
    with pytest.raises(mongosql.DataError):
        con.cursor().executemany("UPDATE kept SET n = n * ?::INT, ref = 'x'", [["2"], ["two"]])
    con.execute("CREATE TABLE u AS FROM kept")
    assert db.u.find_one() == {"_id": 1, "ref": ID, "n": 6}


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE report SET top = (SELECT max(amount) FROM t)",
        "DELETE FROM report WHERE top < (SELECT max(amount) FROM t)",
        "INSERT INTO report VALUES ((SELECT max(amount) FROM t))",
        "CREATE TEMP TABLE kept AS FROM t; SELECT max(amount) FROM kept",
    ],
)
def test_a_temporary_table_does_not_order_a_stray_as_text(sampling, db, sql):
    fill(db.t, {"amount": 25000.0}, {"amount": "9"})
    con = sampling()
    con.execute("CREATE TEMP TABLE report AS SELECT 0::DOUBLE AS top")
    with pytest.raises(mongosql.DataError, match=r'"amount".*needs values of one kind'):
        con.execute(sql)
