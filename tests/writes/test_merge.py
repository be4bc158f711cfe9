"""MERGE INTO does what DuckDB's does, keeps stored values, and takes effect whole or not at all."""

from concurrent.futures import ThreadPoolExecutor

import bson
import duckdb
import pyarrow as pa
import pymongo
import pytest
from bson import Decimal128, Int64, ObjectId
from odd_documents import COUNT, RARE, fill
from services import SERVICES

import mongosql
from mongosql.writes.send import writer

TARGET = [(1, 1, [1, 2]), (2, 2, None), (4, 4, [])]
SOURCE = [(1, 5, [5]), (2, 0, []), (3, 7, None), (5, None, [9])]
ON = "MERGE INTO t USING s ON t._id = s._id"
UPSERT = "WHEN MATCHED THEN UPDATE SET n = t.n + s.n WHEN NOT MATCHED THEN INSERT (_id, n) VALUES (s.id, s.n)"
STATEMENTS = [
    f"{ON} WHEN MATCHED AND s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = t.n + s.n, l = s.l"
    " WHEN NOT MATCHED AND n > 0 THEN INSERT (_id, n) VALUES (_id, n)"
    " WHEN NOT MATCHED BY TARGET THEN INSERT VALUES (_id, DEFAULT, l)"
    " WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = -n RETURNING merge_action, *, t.n + 1 AS more",
    f"{ON} WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    f"{ON} WHEN MATCHED AND s.n > 0 THEN DO NOTHING WHEN MATCHED THEN UPDATE SET (n, l) = (8, [8])",
    f"{ON} WHEN NOT MATCHED BY SOURCE AND n = 4 THEN DELETE RETURNING t.*, lower(merge_action) AS a",
    f"{ON} WHEN MATCHED AND s.n > 9 THEN ERROR WHEN MATCHED THEN INSERT VALUES (t._id + 10, s.n, t.l)",
    f"{ON} WHEN MATCHED AND s.n > 9 THEN DELETE RETURNING merge_action, _id",
    f"{ON} WHEN MATCHED THEN DO NOTHING",
    "MERGE INTO t USING (SELECT n, _id FROM s) USING (_id)"
    " WHEN MATCHED THEN UPDATE BY NAME WHEN NOT MATCHED THEN INSERT BY NAME",
    "MERGE INTO t AS a USING (VALUES (1, 6, [6]), (9, 9, [9])) ON a._id = col0"
    " WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT",
    "MERGE INTO t USING s JOIN s AS z ON s._id = z._id + 1 ON t._id = s._id"
    " WHEN MATCHED THEN UPDATE SET n = z.n WHEN NOT MATCHED BY SOURCE THEN DELETE",
    f"WITH g AS (SELECT _id // 2 AS id, sum(n) AS n FROM s GROUP BY ALL) MERGE INTO t USING g AS s ON _id = id {UPSERT}",
    f"MERGE INTO t USING (SELECT _id + 1 AS id, n FROM t) s ON t._id = s.id {UPSERT}",
    "MERGE INTO t USING (SELECT 'N1' COLLATE nocase AS k) ON k = 'n' || n WHEN MATCHED THEN DELETE",
    "MERGE INTO t USING (SELECT 1 AS _id, NULL AS l) s USING (_id) WHEN MATCHED THEN UPDATE BY NAME",
    "MERGE INTO t USING range(3) ON _id = range WHEN MATCHED THEN"
    " UPDATE SET n = CASE WHEN n = 1 THEN (SELECT max(n) FROM s) END",
]


def load(db):
    for name, rows in (("t", TARGET), ("s", SOURCE)):
        db[name].insert_many(dict(zip(["_id", "n", "l"], row, strict=True)) for row in rows)


def in_duckdb(sql):
    """What the statement returns, and the rows that it leaves."""
    with duckdb.connect() as duck:
        for name, rows in (("t", TARGET), ("s", SOURCE)):
            duck.execute(f"CREATE TABLE {name} (_id BIGINT, n BIGINT, l BIGINT[])")
            duck.executemany(f"INSERT INTO {name} VALUES (?, ?, ?)", rows)
        names = [column[0] for column in duck.execute(sql).description]
        return (names, sorted(duck.fetchall())), duck.sql("FROM t ORDER BY 1").fetchall()


def stored(collection):
    return [bson.encode(document) for document in collection.find().sort("_id")]


@pytest.mark.parametrize("sql", STATEMENTS)
@pytest.mark.mostly_slow
def test_every_form_gives_duckdbs_rows(connect, db, sql):
    load(db)
    con = connect(autocommit=True)
    for setup in ("CREATE TEMP TABLE t AS FROM t", "DROP TABLE t"):
        con.execute(setup)
        cursor = con.execute(sql)
        returned = (["Count"], [(cursor.rowcount,)])
        if cursor.description:
            returned = ([column[0] for column in cursor.description], sorted(cursor.fetchall()))
        assert (returned, con.execute("FROM t ORDER BY 1").fetchall()) == in_duckdb(sql)


@pytest.mark.parametrize(
    ("source", "parameters"),
    [("f s", []), ("(VALUES (?, ?), (?, ?)) s(id, n)", [1, 5, 3, 7]), ("v s", []), ("m(?) s", [7])],
)
def test_the_source_can_be_any_table(con, db, source, parameters):
    load(db)
    con.register("f", pa.table({"id": [1, 3], "n": [5, 7]}))
    con.execute("CREATE TEMP MACRO m(x) AS TABLE SELECT _id AS id, n FROM s WHERE n IN (5, x)")
    con.execute("CREATE TEMP VIEW v AS FROM m(7)")
    con.execute(f"MERGE INTO t USING {source} ON t._id = s.id {UPSERT}", parameters)
    rows = con.execute("SELECT _id, n FROM t ORDER BY 1").fetchall()
    assert rows == [(1, 6), (2, 2), (3, 7), (4, 4)]
    con.rollback()
    assert db.t.distinct("n") == [1, 2, 4]


@pytest.mark.parametrize("source", ["s", "v", "(FROM s ORDER BY _id LIMIT 1000)", "kept"])
@pytest.mark.filterwarnings("ignore:.*is returned as text or JSON")
def test_moved_values_are_stored_as_they_were(sampling, db, source):
    usual = {"v": 1, "ref": ObjectId(), "doc": {"a": Int64(1)}}
    odd = {"v": "1", "ref": str(ObjectId()), "doc": {"a": 2, "b": [Decimal128("1.50")]}}
    fill(db.s, usual, {RARE: odd, RARE + 1: odd})
    db.t.insert_many({"_id": n, "v": 0, "ref": ObjectId(), "doc": {"a": 0}} for n in (1, RARE))
    con = sampling()
    con.execute("CREATE TEMP VIEW v AS FROM s")
    if source == "kept":
        con.execute("CREATE TEMP TABLE kept AS FROM s")
    cursor = con.execute(
        f"MERGE INTO t USING {source} AS x USING (_id)"
        " WHEN MATCHED THEN UPDATE BY NAME WHEN NOT MATCHED THEN INSERT BY NAME"
    )
    assert cursor.rowcount == COUNT
    assert stored(db.t) == stored(db.s)


def test_an_empty_collection_takes_the_sources_columns(sampling, db):
    fill(db.s, {"n": 1}, {"n": 2, "rare": ObjectId()})
    sql = "MERGE INTO new USING s USING (_id) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
    db.create_collection("new")
    sampling().execute(sql)
    assert stored(db.new) == stored(db.s)


def test_a_file_is_known_by_its_name(connect, db, tmp_path):
    db.t.insert_one({"_id": 1, "n": 0})
    (path := tmp_path / "new.csv").write_text("_id,n\n1,5\n2,6\n")
    connect(autocommit=True, external_access=True).execute(
        f"MERGE INTO t USING '{path}' ON t._id = new._id"
        " WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
    )
    assert list(db.t.find()) == [{"_id": 1, "n": 5}, {"_id": 2, "n": 6}]


def test_a_random_source_is_read_once(connect, db):
    db.t.insert_many({"_id": n, "n": 0} for n in range(200))
    connect(autocommit=True).execute(
        "MERGE INTO t USING (SELECT _id AS id FROM t WHERE random() < 0.5) s ON _id = id"
        " WHEN MATCHED THEN UPDATE SET n = 1 WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = 2"
    )
    assert db.t.distinct("n") == [1, 2]


def test_a_row_that_is_matched_twice_changes_once(connect, db):
    load(db)
    cursor = connect(autocommit=True).execute(
        "MERGE INTO t USING (VALUES (1, 1), (1, 1), (2, 1), (2, 0)) s(id, n) ON _id = id"
        " WHEN MATCHED AND s.n = 1 THEN UPDATE SET n = t.n + 1 WHEN MATCHED THEN DELETE"
    )
    assert cursor.rowcount == 2
    assert [(each["_id"], each["n"]) for each in db.t.find()] == [(1, 2), (4, 4)]


@pytest.mark.parametrize(
    ("clause", "error", "text"),
    [
        ("NOT MATCHED THEN INSERT (_id) VALUES (4)", mongosql.IntegrityError, "uplicate"),
        ("NOT MATCHED AND n = 7 THEN ERROR 'no ' || _id", mongosql.IntegrityError, ": no 3"),
        ("NOT MATCHED THEN INSERT (n) VALUES ('x')", mongosql.DataError, "'x'"),
        ("NOT MATCHED THEN INSERT (n) VALUES (t.n)", mongosql.ProgrammingError, '"t"'),
        ("NOT MATCHED THEN INSERT (n) VALUES (sum(n))", mongosql.ProgrammingError, "sum"),
        ("NOT MATCHED THEN DELETE", mongosql.ProgrammingError, "no row to DELETE"),
        ("MATCHED AND s.n = 0 THEN DO NOTHING", mongosql.ProgrammingError, "unreachable"),
        ("NOT MATCHED BY SOURCE THEN UPDATE SET l[1] = 1", mongosql.DataError, "length 0"),
        ("NOT MATCHED BY SOURCE THEN UPDATE SET _id = 9, n = 1", mongosql.IntegrityError, "_id"),
    ],
)
def test_a_failure_changes_nothing(connect, db, clause, error, text):
    load(db)
    before = stored(db.t)
    with pytest.raises(error, match=text):
        connect(autocommit=True).execute(f"{ON} WHEN MATCHED THEN DELETE WHEN {clause}")
    assert stored(db.t) == before


def test_a_merge_that_is_too_large_for_a_transaction_deletes_last(connect, db, monkeypatch):
    load(db)
    monkeypatch.setattr(writer, "ATOMIC_ROWS", 2)
    sql = f"{ON} WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (_id) VALUES (3)"
    with pytest.raises(mongosql.IntegrityError, match="1 row was written"):
        connect(autocommit=True).execute(sql)
    assert db.t.distinct("_id") == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["", "TEMPORARY"])
def test_all_parts_see_one_time(connect, kind):
    con = connect(autocommit=True)
    con.execute(
        f"CREATE {kind} TABLE t (_id INTEGER PRIMARY KEY, a TIMESTAMP, b TIMESTAMP DEFAULT now())"
    )
    con.execute("CREATE MACRO stamp() AS current_timestamp")
    con.execute("CREATE VIEW keys AS SELECT range AS k, now() AS seen FROM range(1, 3)")
    con.execute("INSERT INTO t (_id, a) SELECT 1, stamp()")
    [(given, default)] = con.execute("SELECT a, b FROM t").fetchall()
    assert given == default
    con.execute(
        "MERGE INTO t USING keys ON _id = k WHEN MATCHED THEN UPDATE SET a = stamp(), b = seen"
        " WHEN NOT MATCHED THEN INSERT (_id, a) VALUES (k, ago(INTERVAL 0 DAYS))"
    )
    [merged] = {time for row in con.execute("SELECT a, b FROM t").fetchall() for time in row}
    assert merged > given


def test_only_the_owners_rows_change(connect, db):
    alice, bob = (connect(principal=name, autocommit=True) for name in ("alice", "bob"))
    alice.execute(
        "CREATE MAPPING t (_id INTEGER, n INTEGER, owner VARCHAR)"
        " OPTIONS ('ownerColumn' = 'owner', 'checkExistence' = 'false')"
    )
    alice.execute("INSERT INTO t (_id, n) VALUES (1, 0), (2, 0)")
    bob.execute("INSERT INTO t (_id, n) VALUES (3, 0), (4, 0)")
    cursor = bob.execute(
        f"MERGE INTO t USING (VALUES (1, 1), (3, 1), (5, 1)) s(id, n) ON _id = id {UPSERT}"
        " WHEN NOT MATCHED BY SOURCE THEN DELETE"
    )
    assert cursor.rowcount == 3
    rows = [(each["_id"], each["n"], each["owner"]) for each in db.t.find()]
    assert rows == [(1, 0, "alice"), (2, 0, "alice"), (3, 1, "bob"), (5, 1, "bob")]
    assert len(bob.execute("EXPLAIN UPDATE t SET _readers = list_append(_readers, 'a')").fetchall())


def test_each_run_of_an_executemany_sees_the_earlier_ones(con, db):
    load(db)
    sql = f"MERGE INTO t USING (SELECT ? AS id, ? AS n) s ON _id = id {UPSERT}"
    assert con.executemany(sql, [(9, 1), (9, 2), (1, 1)]).rowcount == 3
    con.commit()
    assert [each["n"] for each in db.t.find()] == [2, 2, 4, 3]


@pytest.mark.slow
@pytest.mark.parametrize("service", SERVICES)
def test_managed_services_run_it(behind, db, service):
    load(db)
    _, con = behind(service, autocommit=True)
    con.execute(STATEMENTS[0])
    assert con.execute("FROM t ORDER BY 1").fetchall() == in_duckdb(STATEMENTS[0])[1]


@pytest.mark.slow
def test_a_standalone_server_runs_it(connect, standalone, db):
    with pymongo.MongoClient(standalone) as client:
        load(client[db.name])
    con = connect(uri=standalone, autocommit=True)
    con.execute(STATEMENTS[0])
    assert con.execute("FROM t ORDER BY 1").fetchall() == in_duckdb(STATEMENTS[0])[1]


def test_a_read_only_connection_refuses_it(connect, db):
    load(db)
    with pytest.raises(mongosql.ProgrammingError, match="read-only"):
        connect(read_only=True).execute(f"{ON} WHEN MATCHED THEN DELETE")


def test_only_the_keys_of_a_small_source_are_read(connect, db):
    db.t.insert_many({"_id": n, "n": 0} for n in range(5000))
    con = connect(autocommit=True)
    sql = f"MERGE INTO t USING (SELECT ? AS id, 1 AS n) s ON _id = id {UPSERT}"
    con.execute(sql, [1])
    db.command("profile", 2)
    con.execute(sql, [2])
    db.command("profile", 0)
    assert 0 < sum(each.get("docsExamined", 0) for each in db.system.profile.find()) < 100


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["(1)", "(1), (2)"])
def test_concurrent_merges_lose_no_update(connect, db, keys):
    db.t.insert_one({"_id": 0, "n": 0})
    sql = f"MERGE INTO t USING (SELECT col0 AS id, 1 AS n FROM (VALUES {keys})) s ON _id = id {UPSERT}"

    def count(con):
        return sum(con.execute(sql).rowcount for _ in range(3))

    with ThreadPoolExecutor(4) as threads:
        total = sum(threads.map(count, [connect(autocommit=True) for _ in range(4)]))
    assert total == sum(each["n"] for each in db.t.find()) == 12 * keys.count("(")
