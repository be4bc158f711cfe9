import warnings

import duckdb
import odd_documents
import pyarrow as pa
import pytest
from answers import heading, same_rows
from bson import Binary, ObjectId

import mongosql
from mongosql import IntegrityError, ProgrammingError

ROWS = [{"_id": n, "a": n % 3, "o": {"k": [n]}} for n in range(6)]
STATEMENTS = """
CREATE TEMP VIEW v AS FROM src WHERE a > 0
CREATE TEMP MACRO m(x) AS x * 10
CREATE TEMP TABLE t (id INT PRIMARY KEY, n BIGINT DEFAULT 7 CHECK (n >= 0))
INSERT INTO t VALUES (1, m(1)), (2, (SELECT max(a) FROM src))
INSERT INTO t (id) SELECT _id + 10 FROM v
INSERT INTO t BY NAME SELECT 5 AS n, 3 AS id
INSERT OR IGNORE INTO t SELECT _id, a FROM src
WITH c AS (FROM src) INSERT INTO t SELECT _id, a FROM c ON CONFLICT DO UPDATE SET n = t.n + excluded.n
INSERT INTO t SELECT id + 100, n FROM t RETURNING id, m(n) AS m
UPDATE t SET n = n + v.a FROM v WHERE t.id = v._id
UPDATE T AS x SET n = m(n) WHERE x.id IN (SELECT min(id) FROM t) RETURNING *
WITH c AS (SELECT 101 AS k) DELETE FROM t USING c, src WHERE t.id = k + src.a
ALTER TABLE t ADD COLUMN s VARCHAR DEFAULT 'x'
ALTER TABLE t RENAME s TO label
DESCRIBE t
ALTER TABLE t RENAME TO t2
ALTER TABLE IF EXISTS t2 RENAME TO t
CREATE OR REPLACE TEMPORARY TABLE t (x) AS SELECT t.*, o, a, sum(n) OVER () FROM t JOIN src ON id = _id
CREATE TEMP TABLE IF NOT EXISTS t AS SELECT 1
TRUNCATE t
CREATE OR REPLACE TEMP TABLE t AS SELECT *, '{"a":1}'::JSON AS j, INTERVAL 1 DAY AS i FROM src
""".strip().splitlines()


def rows(con, sql, parameters=()):
    return con.execute(sql, parameters).fetchall()


def test_each_statement_does_what_it_does_in_duckdb(connect, db):
    db.src.insert_many(ROWS)
    con, duck = connect(read_only=True), duckdb.connect()
    duck.register("src", pa.Table.from_pylist(ROWS))
    for at, sql in enumerate(STATEMENTS):
        ours, theirs = con.execute(sql), duck.execute(sql)
        if "RETURNING" in sql or sql.startswith("DESCRIBE"):
            assert heading(ours) == heading(theirs)
            assert same_rows(ours.fetchall(), theirs.fetchall()), sql
        elif sql.startswith(("INSERT", "UPDATE", "WITH")):
            assert [(ours.rowcount,)] == theirs.fetchall(), sql
        if at > 1 and not sql.endswith("TO t2"):
            ours, theirs = con.execute("FROM t"), duck.execute("FROM t")
            assert heading(ours) == heading(theirs), sql
            assert same_rows(ours.fetchall(), theirs.fetchall()), sql
    assert db.list_collection_names() == ["src"]


def test_it_hides_a_collection_until_it_is_dropped(connect, db):
    db.t.insert_many(ROWS)
    db.other.insert_one({})
    con = connect(autocommit=True)
    for n in range(3):  # These prepare a plan for the collection.
        con.execute("INSERT INTO t (_id) VALUES (?)", [10 + n])
    con.execute("CREATE TEMP TABLE t AS FROM t WHERE _id < ?", [2])
    con.execute("INSERT INTO t (_id) VALUES (?)", [20])
    assert rows(con, f"SELECT count(*), (SELECT count(*) FROM {db.name}.t) FROM t") == [(3, 9)]
    assert rows(connect(), "SELECT count(*) FROM t") == [(9,)]
    con.execute("DELETE FROM t; DROP TABLE t, other")
    assert rows(con, "SELECT count(*) FROM t") == [(9,)]
    assert db.list_collection_names() == ["t"]


def test_a_failed_statement_changes_nothing(con):
    con.execute("CREATE TEMP TABLE t (n INT PRIMARY KEY)")
    assert con.cursor().executemany("INSERT INTO t VALUES (?)", [[1], [2]]).rowcount == 2
    with pytest.raises(IntegrityError):
        con.cursor().executemany("INSERT INTO t VALUES (?)", [[3], [1]])
    for sql in ("CREATE TEMP TABLE t (n INT)", "CREATE OR REPLACE TEMP TABLE t AS FROM nothing"):
        with pytest.raises(ProgrammingError):
            con.execute(sql)
    with pytest.raises(ProgrammingError, match="drop it first"):
        con.register("T", pa.table({"a": [1]}))
    con.unregister("t")
    assert rows(con, "FROM t ORDER BY n") == [(1,), (2,)]


def test_no_later_connection_finds_it(connect):
    with connect() as first:
        first.execute("CREATE TEMP TABLE t AS SELECT 'secret'")
    for sql in ("FROM t", "FROM memory.__temporary.t"):
        with pytest.raises(mongosql.Error, match="no table"):
            connect().execute(sql)


@pytest.mark.parametrize("source", ["top JOIN big USING (_id)", "big WHERE _id IN (FROM top)"])
def test_it_sends_object_ids_as_keys(connect, db, source):
    db.big.insert_many({"_id": ObjectId(), "n": n} for n in range(3000))
    con = connect(autocommit=True)
    con.execute("CREATE TEMP TABLE top AS SELECT _id FROM big WHERE n IN (5, 6)")
    sql = f"SELECT sum(n) FROM {source}"
    assert rows(con, sql) == [(11,)]
    assert "returned: 2 documents" in str(rows(con, f"EXPLAIN ANALYZE {sql}"))


def test_a_copy_through_it_keeps_object_ids(connect, db, mode):
    a, b = ObjectId(), ObjectId()
    db.src.insert_one({"_id": 1, "ref": a, "hex": str(b), "refs": [a, b], "o": {"ref": b}})
    con = connect(autocommit=True, pushdown=mode)
    con.execute("CREATE TEMP TABLE t AS SELECT *, lower(ref) AS computed FROM src")
    con.execute("CREATE TEMP TABLE u AS FROM t; ALTER TABLE u RENAME ref TO renamed")
    con.execute("ALTER TABLE u RENAME TO w; CREATE TABLE kept AS FROM w")
    assert db.kept.find_one() == {
        "_id": 1,
        "renamed": a,
        "hex": str(b),
        "refs": [a, b],
        "o": {"ref": b},
        "computed": str(a),
    }


@pytest.mark.parametrize(
    ("usual", "odd"), [(1, "n/a"), (ObjectId(), "none"), ({"k": [1]}, {"k": ["n/a"]})]
)
def test_a_copy_through_it_does_not_turn_values_into_text(sampling, db, usual, odd):
    odd_documents.fill(db.odd, {"n": usual}, {"n": odd})
    db.kept.insert_one({"_id": 1, "n": usual})
    con = sampling()
    with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
        con.execute("CREATE TEMP TABLE t AS FROM odd")
    con.execute(f"UPDATE kept SET n = (SELECT n FROM t WHERE _id = {odd_documents.RARE})")
    assert list(db.kept.find()) == [{"_id": 1, "n": odd}]
    con.execute("CREATE OR REPLACE TABLE kept AS FROM t")
    assert list(db.kept.find().sort("_id")) == list(db.odd.find())
    con.execute("CREATE TABLE texts AS SELECT _id, n::VARCHAR AS n FROM t")
    assert db.texts.count_documents({"n": {"$type": "string"}}) == db.odd.count_documents({})


def test_a_copy_through_it_keeps_binary_values_and_nulls(con, db):
    db.src.insert_one({"_id": 1, "blob": b"ab", "id": Binary(bytes(16), 4), "none": None})
    con.execute("CREATE TEMP TABLE t AS FROM src; CREATE TABLE kept AS FROM t")
    assert db.kept.find_one() == db.src.find_one()


def test_it_has_the_fields_that_the_sample_has_missed(sampling, db):
    odd_documents.fill(db.odd, {"n": 1}, {"n": 1.5, "rare": "here"})
    con = sampling()
    con.execute("CREATE TEMP TABLE t AS FROM odd")
    assert rows(con, "SELECT sum(n), max(rare) FROM t") == [(odd_documents.COUNT + 0.5, "here")]


def test_copy_goes_both_ways(connect, tmp_path):
    con, file = connect(read_only=True, external_access=True), tmp_path / "t.csv"
    con.execute(f"CREATE TEMP TABLE t AS SELECT 1 AS a, 'x' AS b; COPY t (b) TO '{file}'")
    assert con.execute(f"COPY t (b) FROM '{file}' (HEADER)").rowcount == 1
    assert rows(con, "FROM t") == [(1, "x"), (None, "x")]
