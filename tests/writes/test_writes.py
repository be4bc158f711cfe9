import threading
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from bson import Binary, Decimal128, Int64, ObjectId

import mongosql
from mongosql import DataError, IntegrityError, NotSupportedError, ProgrammingError

A, B = ObjectId("aa" * 12), ObjectId("bb" * 12)


@pytest.fixture
def con(connect):
    return connect(autocommit=True)


def stored(collection, ids=True):
    return list(collection.find({}, None if ids else {"_id": False}).sort("_id"))


def commands(db, run):
    """The writes that the server sees: each with its kind, and whether it may affect many."""
    db.command("profile", 2)
    run()
    db.command("profile", 0)
    seen = list(db.system.profile.find({"op": {"$in": ["insert", "update", "remove"]}}))
    db.system.profile.drop()
    return [
        (op["op"], op["command"].get("multi") or op["command"].get("limit") == 0) for op in seen
    ]


def test_insert_forms(con, db):
    db.t.insert_one({"_id": 0, "name": "a", "n": 1})
    assert con.execute("INSERT INTO t VALUES (1, '01', 2), (2, 3, DEFAULT)").rowcount == 2
    assert (
        con.execute("INSERT INTO t (n, _id) SELECT n * 10, _id + 10 FROM t WHERE n > 1").rowcount
        == 1
    )
    assert (
        con.execute(
            "WITH w AS (SELECT ? AS x) INSERT INTO t BY NAME SELECT x AS name, 20 _id FROM w",
            ["$x"],
        ).rowcount
        == 1
    )
    assert con.execute("INSERT INTO t FROM t WHERE false").rowcount == 0
    assert stored(db.t)[1:] == [
        {"_id": 1, "name": "01", "n": 2},
        {"_id": 2, "name": "3", "n": None},
        {"_id": 11, "n": 20},
        {"_id": 20, "name": "$x"},
    ]


def test_an_id_is_made_up_and_returned(con, db):
    db.t.insert_one({"n": 1, "at": datetime(2000, 1, 1)})
    cursor = con.execute(
        "INSERT INTO t VALUES (2, '2024-01-01 00:00:00.123456') RETURNING *, n + 1 AS m"
    )
    document = db.t.find_one({"n": 2})
    assert cursor.fetchall() == [
        (str(document["_id"]), 2, datetime(2024, 1, 1, 0, 0, 0, 123000), 3)
    ]
    assert isinstance(document["_id"], ObjectId)


def test_an_empty_collection_takes_any_columns(connect, db):
    db.create_collection("t")
    con = connect()
    con.execute("INSERT INTO t (n, box) VALUES (1, {w: 1.5, tags: ['a']})")
    assert con.execute("SELECT n, box.w FROM t").fetchall() == [(1, Decimal("1.5"))]
    con.commit()
    assert stored(db.t, False) == [{"n": 1, "box": {"w": Decimal128("1.5"), "tags": ["a"]}}]


def test_an_inferred_type_does_not_round_what_is_written(con, db):
    db.t.insert_one({"_id": 1, "n": 10, "p": Decimal128("1.5"), "box": {"w": 1}, "none": None})
    con.execute("INSERT INTO t VALUES (2, 1.25, 2.125, {w: 0.5, h: 2}, 7)")
    con.execute("UPDATE t SET n = n * 1.05 WHERE _id = 1")
    assert stored(db.t) == [
        {"_id": 1, "n": 10.5, "p": Decimal128("1.5"), "box": {"w": 1}, "none": None},
        {"_id": 2, "n": 1.25, "p": Decimal128("2.125"), "box": {"w": 0.5, "h": 2}, "none": 7},
    ]


@pytest.mark.parametrize("mapped", [False, True])
def test_fields_keep_their_bson_types(connect, db, mode, mapped):
    one, two = uuid.UUID(int=1), uuid.UUID(int=2)
    db.t.insert_one(
        {
            "_id": A,
            "ref": A,
            "u": Binary.from_uuid(one),
            "p": Decimal128("1.50"),
            "big": Int64(1),
            "x": 1.0,
            "refs": [A],
        }
    )
    con = connect(autocommit=True, pushdown=mode)
    if mapped:
        con.execute(
            "CREATE MAPPING t (_id TEXT, ref TEXT, u TEXT, p DOUBLE, big INT, x DECIMAL(9, 2), refs TEXT[])"
        )
    con.execute("INSERT INTO t VALUES ($1, $1, $2, 2.25, 2, 2, [$1])", [B, two])
    con.execute(
        "UPDATE t SET ref = $1, u = $2, p = p + 0.75, big = big + 1, x = 2, refs = [$1] WHERE _id = $3",
        [B, two, A],
    )
    same = {
        "ref": B,
        "u": Binary.from_uuid(two),
        "p": Decimal128("2.25"),
        "big": 2,
        "x": 2,
        "refs": [B],
    }
    assert stored(db.t, False) == [same, same]
    assert (
        db.t.count_documents(
            {"_id": {"$type": "objectId"}, "big": {"$type": "long"}, "x": {"$type": "double"}}
        )
        == 2
    )


def test_each_document_keeps_its_own_kind_of_id(con, db):
    db.t.insert_many([{"_id": 1, "ref": A}, {"_id": 2, "ref": str(A)}])
    con.execute("UPDATE t SET ref = ?", [str(B)])
    assert [document["ref"] for document in stored(db.t)] == [B, str(B)]


def test_fields_outside_the_mapping_survive(connect, db, mode):
    db.t.insert_many(
        [
            {"_id": 1, "a": {"n": 1, "kept": 1}, "s": {"w": 1, "kept": 1}, "xy": [1, 2], "kept": 1},
            {"_id": 2, "a": None},
        ]
    )
    con = connect(autocommit=True, pushdown=mode)
    con.execute(
        """CREATE MAPPING t (_id INT, n INT EXTERNAL NAME "a.n", s STRUCT(w INT), y INT EXTERNAL NAME "xy.1", "$k.g" TEXT)"""
    )
    assert (
        con.execute("""UPDATE t SET (n, s) = (n + 1, {w: 5}), y = 9, "$k.g" = '$n' """).rowcount
        == 2
    )
    con.execute("SINK INTO t (_id, n, y) VALUES (1, 7, 8), (3, 7, 8)")
    assert stored(db.t) == [
        {
            "_id": 1,
            "a": {"n": 7, "kept": 1},
            "s": {"w": 5, "kept": 1},
            "xy": [1, 8],
            "kept": 1,
            "$k.g": "$n",
        },
        {"_id": 2, "a": {"n": None}, "s": {"w": 5}, "xy": [None, 9], "$k.g": "$n"},
        {"_id": 3, "a": {"n": 7}, "xy": [None, 8]},
    ]
    assert con.execute("""DELETE FROM t WHERE "$k.g" = '$n' """).rowcount == 2


def test_an_exact_filter_is_one_command(con, db):
    db.t.insert_many({"_id": n, "n": n, "s": "ab"} for n in range(10))
    run = con.execute
    assert commands(db, lambda: run("UPDATE t SET n = n + 1, s = s || 'c' WHERE n >= 5")) == [
        ("update", True)
    ]
    assert commands(db, lambda: run("DELETE FROM t WHERE s = 'ab' AND n > 1")) == [("remove", True)]
    assert (
        commands(db, lambda: run("UPDATE t SET s = reverse(s) WHERE n < 2"))
        == [("update", False)] * 2
    )
    assert run("SELECT s, sum(n) FROM t GROUP BY s ORDER BY s").fetchall() == [
        ("abc", 40),
        ("ba", 1),
    ]
    assert run("UPDATE t SET s = 'ba' WHERE n < 2").rowcount == 2  # Matched, though unchanged.


def test_a_mismatch_is_not_taken_for_a_match(con, db):
    db.t.insert_many([{"_id": 1, "n": 4}, {"_id": 2, "n": [4, 5]}])
    con.execute("CREATE TEMP MAPPING t (n BIGINT)")
    with pytest.raises(DataError, match="_id 2"):
        con.execute("DELETE FROM t WHERE n = 4")
    con.execute("CREATE OR REPLACE TEMP MAPPING t (n BIGINT) OPTIONS ('onMismatch' = 'null')")
    with pytest.warns(mongosql.Warning):
        assert con.execute("DELETE FROM t WHERE n = 4").rowcount == 1
    assert stored(db.t) == [{"_id": 2, "n": [4, 5]}]


def test_joins_subqueries_and_returning(con, db):
    db.t.insert_many({"_id": n, "n": n} for n in range(4))
    db.u.insert_many([{"k": 1, "v": 10}, {"k": 1, "v": 10}, {"k": 2, "v": 20}])
    cursor = con.execute("UPDATE t AS a SET a.n = n + v FROM u WHERE k = a._id RETURNING a._id, n")
    assert (cursor.rowcount, sorted(cursor)) == (2, [(1, 11), (2, 22)])
    assert con.execute("DELETE FROM t USING u WHERE k = n - 10 RETURNING n").fetchall() == [(11,)]
    assert (
        con.execute("DELETE FROM t WHERE n IS DISTINCT FROM (SELECT max(n) FROM t)").rowcount == 2
    )
    assert con.execute("TRUNCATE u").rowcount == 3
    assert stored(db.t) == [{"_id": 2, "n": 22}]


def test_upserts(con, db):
    db.t.insert_one({"_id": 1, "code": "a", "n": 1, "other": True})
    con.execute("CREATE MAPPING t (code TEXT, n BIGINT) OPTIONS ('idColumn' = 'code')")
    assert con.execute("SINK INTO t VALUES ('a', 2), ('b', 1), ('b', 3)").rowcount == 3
    add = "INSERT INTO t VALUES (?, ?) ON CONFLICT (code) DO UPDATE SET n = n + excluded.n"
    assert con.executemany(add, [("a", 1), ("c", 1), ("a", 1), ("c", 1)]).rowcount == 4
    assert con.execute(f"{add} WHERE t.n > 3 RETURNING *", ["b", 1]).fetchall() == []
    assert con.execute(f"{add} WHERE t.n > 3 RETURNING *", ["a", 1]).fetchall() == [("a", 5)]
    assert con.execute("INSERT OR IGNORE INTO t VALUES ('a', 0), ('d', 7), ('d', 8)").rowcount == 1
    assert con.execute("FROM t ORDER BY code").fetchall() == [
        ("a", 5),
        ("b", 3),
        ("c", 2),
        ("d", 7),
    ]
    assert db.t.find_one({"code": "a"})["other"]


def test_executemany_writes_in_bulk(con, db):
    con.execute("CREATE TABLE t (k INT PRIMARY KEY, x DOUBLE, s TEXT, j JSON)")
    rows = [(n, n if n % 2 else n / 2, None if n % 3 else str(n)) for n in range(3000)]
    assert commands(
        db, lambda: con.executemany("INSERT INTO t (k, x, s) VALUES (?, ?, ?)", iter(rows))
    ) == [("insert", False)]
    assert con.execute("SELECT k, x, s FROM t ORDER BY k").fetchall() == rows
    sets = [
        {"k": 0, "s": 1, "j": {"a": 1}},
        {"k": 1, "s": 1.5, "j": {"b": [2]}},
        {"k": -1, "s": "", "j": 1},
    ]
    assert con.executemany("UPDATE t SET s = :s, j = :j WHERE k = :k", sets).rowcount == 2
    assert con.execute("SELECT s, j FROM t WHERE k < 2 ORDER BY k").fetchall() == [
        ("1", '{"a":1}'),
        ("1.5", '{"b":[2]}'),
    ]
    assert con.executemany("UPDATE t SET k = k - ? WHERE k <= 0", [[1], [2]]).rowcount == 2
    assert con.executemany("DELETE FROM t WHERE k = ?", [[-3], [-3], [1]]).rowcount == 2
    assert con.executemany("DELETE FROM t WHERE k = ?", []).rowcount == 0


def test_every_declared_type_comes_back(con):
    row = {
        "TINYINT": -5,
        "UBIGINT": 2**62,
        "FLOAT": 0.5,
        "DECIMAL(38, 30)": Decimal("12345.5"),
        "BOOLEAN": False,
        "BLOB": b"\0\xff",
        "UUID": uuid.UUID(int=7),
        "DATE": date(1, 2, 3),
        "TIME": time(1, 2, 3, 4),
        "INTERVAL": timedelta(days=1, microseconds=1),
        "ENUM('a', 'b')": "b",
        "JSON": '{"at":{"$date":"2024-01-01T00:00:00Z"}}',
        "MAP(VARCHAR, DATE)": {"$a.b": date(2024, 1, 1)},
        "STRUCT(a UUID[], b TIME)[]": [{"a": [uuid.UUID(int=1), None], "b": time(1)}, None],
    }
    con.execute(f"CREATE TABLE t ({', '.join(f'c{n} {type}' for n, type in enumerate(row))})")
    con.execute(f"INSERT INTO t VALUES ({', '.join('?' * len(row))})", list(row.values()))
    assert con.execute("FROM t WHERE c8 > TIME '01:00' AND c10 = 'b'").fetchall() == [
        tuple(row.values())
    ]


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        (
            "INSERT INTO t VALUES (1, 'b')",
            IntegrityError,
            r"Duplicate key in .*\.t \(index _id_\): \{ _id: 1 \}\. 0 rows",
        ),
        (
            "INSERT INTO t VALUES (2, 'long')",
            IntegrityError,
            "validator refuses a row: name: .*maxLength",
        ),
        ("INSERT INTO t VALUES (2, 'b'), ('x', 'c')", DataError, "convert"),
        ("INSERT INTO t (nme) VALUES ('b')", ProgrammingError, 'did you mean "name"'),
        ("INSERT INTO t (name, NAME) VALUES ('b', 'c')", ProgrammingError, "given twice"),
        ("INSERT INTO t VALUES (2, 'b', 3)", ProgrammingError, "3 values for 2 columns"),
        ("INSERT INTO t VALUES (2, 'b') RETURNING nme", ProgrammingError, 'no column "nme"'),
        ("INSERT INTO t VALUES (2, repeat('x', 17000000))", DataError, "too large"),
        ("INSERT INTO v VALUES (2, 'b')", NotSupportedError, "view"),
        ("INSERT INTO tt VALUES (2, 'b')", ProgrammingError, 'no table "tt"'),
        ("UPDATE t SET _id = 5", IntegrityError, "_id change"),
        ("UPDATE t SET name = 'b' WHERE", ProgrammingError, "expected a condition"),
        ("UPDATE t SET name = 'b' WHERE nme = 1", ProgrammingError, 'did you mean "name"'),
        ("DELETE FROM t WHERE _id = 1 LIMIT 0 OFFSET", ProgrammingError, "(?i)syntax"),
        ("DELETE FROM t WHERE false UNION SELECT 1", ProgrammingError, "(?i)syntax"),
        ("UPDATE t SET name = max(name)", ProgrammingError, "(?i)aggregate"),
    ],
    ids=lambda value: str(value)[:45],
)
def test_a_bad_write_changes_nothing(con, db, sql, error, message):
    properties = {"_id": {"bsonType": "int"}, "name": {"bsonType": "string"}}
    properties["name"] |= {} if "repeat" in sql else {"maxLength": 2}
    db.create_collection("t", validator={"$jsonSchema": {"properties": properties}})
    db.create_collection("v", viewOn="t", pipeline=[])
    db.t.insert_one({"_id": 1, "name": "a"})
    with pytest.raises(error, match=message):
        con.execute(sql)
    assert stored(db.t) == [{"_id": 1, "name": "a"}]


def test_a_partly_applied_statement_says_how_far_it_came(con, db):
    db.t.insert_many({"_id": n, "k": n} for n in (7000, 7001, 7002))
    db.t.create_index("k", unique=True)
    with pytest.raises(IntegrityError, match=r"\. 7,000 rows were written\.$"):
        con.execute("INSERT INTO t SELECT range, range FROM range(20000)")
    assert db.t.count_documents({}) == 7003
    with pytest.raises(IntegrityError, match=r"\. 1 row was written\.$"):
        con.execute("UPDATE t SET k = -1 WHERE _id >= 7000")


def test_a_row_that_changes_in_between_is_not_overwritten(con, db, monkeypatch):
    db.t.insert_many({"_id": n, "s": "ab"} for n in range(3))
    change_each = mongosql.writes.send.writer.DocumentWriter.change_each

    def after_another_writer(writer, changes):
        db.t.update_one({"_id": 1}, {"$set": {"s": "theirs"}})
        change_each(writer, changes)

    monkeypatch.setattr(
        "mongosql.writes.send.writer.DocumentWriter.change_each", after_another_writer
    )
    with pytest.raises(
        mongosql.OperationalError, match=r"changed 1 of the rows.* 2 rows were written"
    ):
        con.execute("UPDATE t SET s = reverse(s)")
    assert [document["s"] for document in stored(db.t)] == ["ba", "theirs", "ba"]


@pytest.mark.parametrize("autocommit", [True, False])
def test_no_increment_is_lost(connect, db, autocommit):
    connect().execute("CREATE TABLE t (k TEXT PRIMARY KEY, n DECIMAL(9, 1))")
    seen = []

    def count(con):
        for _ in range(10):
            sql = "INSERT INTO t VALUES ('a', 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
            seen.append(con.execute(sql).fetchone()[0])
            con.commit()

    threads = [
        threading.Thread(target=count, args=[connect(autocommit=autocommit)]) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(1, 31))


def test_write_concern_is_honoured(connect, db):
    db.t.insert_one({"_id": 0})
    with pytest.raises(
        mongosql.OperationalError, match=r"write concern was not met.*1 row was written"
    ):
        connect(autocommit=True, w=2).execute("INSERT INTO t VALUES (1)")
    assert connect(autocommit=True, w=0).execute("INSERT INTO t VALUES (2)").rowcount == -1


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t VALUES (2, 2)",
        "SINK INTO t VALUES (1, 2)",
        "WITH w AS (SELECT 1) UPDATE t SET n = 2",
        "SELECT 1; DELETE FROM t",
        "TRUNCATE t",
        "COPY t FROM 'any.csv'",
        "CREATE TABLE u (n INT)",
        "CREATE TABLE u AS FROM t",
        "ALTER TABLE t DROP n",
        "DROP TABLE t",
        "CREATE INDEX ON t (n)",
        "DROP INDEX n_1",
        "CREATE MAPPING t",
        "DROP MAPPING t",
    ],
)
def test_read_only_refuses_every_write(connect, db, sql):
    db.t.insert_one({"_id": 1, "n": 1})
    with pytest.raises(ProgrammingError, match="read-only"):
        connect(read_only=True, external_access=True).execute(sql)
    assert (db.list_collection_names(), stored(db.t)) == (["t"], [{"_id": 1, "n": 1}])


def test_arrow_is_loaded_through_a_registered_frame(con, db):
    con.execute("CREATE TABLE t (n BIGINT, s TEXT)")
    con.register("frame", pa.table({"n": range(12_000), "s": ["a", None] * 6_000}))
    assert con.execute("INSERT INTO t FROM frame").rowcount == 12_000
    assert con.execute("SELECT count(*) FROM (FROM t EXCEPT ALL FROM frame)").fetchall() == [(0,)]


def test_a_time_series_takes_the_changes_that_mongodb_allows(connect, db):
    db.create_collection("t", timeseries={"timeField": "at", "metaField": "m"})
    db.t.insert_many({"at": datetime(2024, 1, 1), "m": {"site": s, "n": 1}} for s in "aab")
    con = connect(autocommit=True)
    assert con.execute("UPDATE t SET m.site = 'c' WHERE m.site = 'a'").rowcount == 2
    assert con.execute("DELETE FROM t WHERE m.site = 'b'").rowcount == 1
    assert [each["m"] for each in db.t.find()] == [{"site": "c", "n": 1}] * 2
