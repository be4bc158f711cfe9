import contextlib
import json
import math
import sqlite3
import subprocess
import sys
import threading
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import duckdb
import pymongo
import pytest
from bson import Binary, Decimal128, ObjectId
from odd_documents import COUNT, RARE, SAMPLE, fill
from paths import FIXTURES
from servers import eventually
from stores import Store, kinds, ordered

import mongosql
from mongosql import localserver
from mongosql.sync.targets.mongodb import MongoTarget

pytestmark = pytest.mark.snapshots

FLAT = "SELECT _id, upper(name) AS name FROM users WHERE age > 20"
NESTED = "SELECT u._id, u.name, list(a.city ORDER BY a._id) FILTER (a._id IS NOT NULL) AS cities FROM users u LEFT JOIN addresses a ON a.user_id = u._id GROUP BY u._id, u.name"
JOINED = "SELECT a._id, a.city, u.name FROM addresses a JOIN users u ON u._id = a.user_id"


@pytest.fixture(params=kinds("duckdb"))
def store(request):
    return Store(request.param, request)


@pytest.fixture
def file(request):
    return Store("duckdb", request)


@pytest.fixture(autouse=True)
def people(db):
    db.users.insert_many(
        {"_id": n, "name": f"user {n}", "age": 18 + n, "boss": n // 2} for n in range(6)
    )
    db.addresses.insert_many(
        {"_id": n, "user_id": n % 4, "city": f"city {n % 3}"} for n in range(8)
    )
    db.cities.insert_many({"_id": n, "name": f"city {n}", "size": n} for n in range(3))


@pytest.fixture
def sync(connect):
    """One run on a new connection."""

    def sync(store, sql, key="_id", **options):
        with connect() as con:
            return con.sync(
                sql, into=store.into, table=store.table, key=key, **{"once": True, **options}
            )

    return sync


def expected(db, sql):
    """DuckDB's answer on the same documents, and its columns."""
    with duckdb.connect() as oracle:
        for name in ("users", "addresses", "cities"):
            documents = json.dumps(list(db[name].find()))
            oracle.execute(
                f"CREATE TABLE {name} AS SELECT unnest(from_json(?, '{oracle.execute('SELECT json_structure(?)', [documents]).fetchone()[0]}'), max_depth := 2)",
                [documents],
            )
        return ordered(oracle.execute(sql).fetchall()), [column[0] for column in oracle.description]


def assert_current(store, db, sql):
    rows, columns = expected(db, sql)
    assert store.rows(columns) == rows


CHANGES = [
    lambda db: db.addresses.insert_one({"_id": 20, "user_id": 5, "city": "city 1"}),
    lambda db: db.addresses.update_one({"_id": 1}, {"$set": {"city": "city 2"}}),
    lambda db: db.addresses.update_one({"_id": 3}, {"$set": {"user_id": 4}}),
    lambda db: db.addresses.delete_many({"user_id": 2}),
    lambda db: db.users.update_many(
        {"_id": {"$in": [1, 3]}}, {"$set": {"name": "renamed", "age": 20}}
    ),
    lambda db: (
        db.users.delete_one({"_id": 0}),
        db.cities.update_one({"_id": 1}, {"$set": {"name": "gone"}}),
    ),
    lambda db: (
        db.users.insert_one({"_id": 0, "name": "back", "age": 40, "boss": 5}),
        db.cities.update_one({"_id": 2}, {"$inc": {"size": 5}}),
    ),
]


@pytest.mark.parametrize("sql", [FLAT, NESTED, JOINED], ids=["flat", "nested", "joined"])
def test_each_change_reaches_the_target(store, db, sync, sql):
    sync(store, sql)
    assert_current(store, db, sql)
    with following(sync, store, sql):
        for change in CHANGES:
            change(db)
            rows, columns = expected(db, sql)
            eventually(lambda rows=rows, columns=columns: store.rows(columns) == rows)


@contextlib.contextmanager
def following(sync, store, sql, fails=False, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(sync, store, sql, once=False, stop=stop, **options)
        try:
            yield running
        finally:
            stop.set()
            if not fails:
                running.result()


@pytest.mark.parametrize(
    "sql",
    [
        "FROM users WHERE age > 19",
        "SELECT u.*, a.city, FROM users u JOIN addresses a USING (_id) ORDER BY 1 -- the end",
        "SELECT u.* EXCLUDE (age), list(a ORDER BY a._id) AS homes FROM users u JOIN addresses a ON a.user_id = u._id GROUP BY ALL",
        "SELECT u._id, count(*) AS n FROM users u, addresses a WHERE a.user_id = u._id GROUP BY 1 HAVING n > 1",
        "SELECT _id, (SELECT list(city ORDER BY _id) FROM addresses WHERE user_id = users._id) AS cities FROM users",
        "WITH homes AS (SELECT user_id, count(*) AS n FROM addresses GROUP BY user_id) SELECT _id, n FROM users LEFT JOIN homes ON user_id = _id",
        "SELECT a._id, u.name, c.size FROM users u JOIN addresses a ON a.user_id = u._id LEFT JOIN cities c ON c.name = a.city",
        "SELECT u._id, max(c.size) AS size FROM users u JOIN addresses a ON a.user_id = u._id JOIN cities c ON c.name = a.city GROUP BY ALL",
        "SELECT * EXCLUDE (age) FROM (SELECT * FROM users WHERE age > 19) WHERE boss > 0",
        "WITH named AS (SELECT _id + 1 AS _id, name FROM users) FROM named",
        "SELECT u._id, b.name FROM users u LEFT JOIN users b ON b._id = u.boss",
        "SELECT _id FROM users u WHERE NOT EXISTS (FROM addresses WHERE user_id = u._id)",
    ],
)
@pytest.mark.mostly_slow
def test_other_spellings_of_the_shapes(file, db, sync, sql):
    sync(file, sql)
    for number, change in enumerate(CHANGES):
        change(db)
        if number % 3 == 0:
            sync(file, sql)
            assert_current(file, db, sql)


def test_a_restart_repeats_nothing(file, db, sync):
    assert sync(file, FLAT)[:2] == (0, 3)
    db.users.update_one({"_id": 5}, {"$set": {"name": "new"}})
    done = sync(file, FLAT)
    assert (done.changes, done.rows, done.lag > 0) == (1, 1, True)
    assert sync(file, f"\n{FLAT};")[:2] == (0, 0)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT 1 AS _id, count(*) FROM users", "needs a GROUP BY"),
        ("SELECT boss AS _id, count(*) FROM users GROUP BY ROLLUP (1)", "grouping sets"),
        ("SELECT name COLLATE NOCASE AS _id, count(*) FROM users GROUP BY 1", "COLLATE"),
        ("SELECT count(*) AS n, n + 1 AS _id FROM users GROUP BY boss", "is an aggregate"),
        ("SELECT DISTINCT _id FROM users", "DISTINCT"),
        ("FROM users LIMIT 3", "LIMIT"),
        ("SELECT _id, rank() OVER (ORDER BY age) FROM users", "window"),
        ("SELECT _id, random() FROM users", "random.* changes while"),
        ("SELECT _id, current_date FROM users", "changes while"),
        ("SELECT _id FROM users UNION SELECT _id FROM cities", "single SELECT"),
        (
            "SELECT u._id FROM users u FULL JOIN addresses a ON a.user_id = u._id",
            "every row has a document",
        ),
        (
            "SELECT u._id FROM users u JOIN cities c ON c.size > u.age",
            '"c" is not joined by an equality',
        ),
        ("SELECT _id FROM users WHERE age > (SELECT avg(age) FROM users)", "not joined"),
        ("SELECT _id, to_json(u) FROM users u", "name the columns"),
        (
            "SELECT max(a._id) AS _id FROM users u JOIN addresses a ON a.user_id = u._id GROUP BY u.age",
            "is an aggregate",
        ),
        ("FROM adults", "not a plain collection"),
        ("SELECT range AS _id FROM range(3)", "collections alone"),
    ],
)
def test_other_shapes_are_refused_with_the_reason(file, db, sync, sql, reason):
    db.create_collection("adults", viewOn="users", pipeline=[])
    with pytest.raises(mongosql.NotSupportedError, match=reason):
        sync(file, sql)


def test_keys_may_change_but_not_collide(store, db, sync):
    sql = "SELECT name, age FROM users"
    sync(store, sql, "name")
    for n, name in [(1, "user 2"), (2, "user 1"), (3, "other")]:
        db.users.update_one({"_id": n}, {"$set": {"name": name}})
    sync(store, sql, "name")
    assert_current(store, db, sql)
    db.users.update_one({"_id": 5}, {"$set": {"name": None}})
    sync(store, sql, "name")
    assert_current(store, db, sql)
    before = store.rows(["name", "age"])
    for name in ["user 0", None]:
        db.users.update_one({"_id": 4}, {"$set": {"name": name}})
        with pytest.raises(mongosql.IntegrityError, match=r"several rows|(?i:unique|duplicate)"):
            sync(store, sql, "name")
        assert store.rows(["name", "age"]) == before
    db.users.delete_many({"_id": {"$gte": 4}})
    sync(store, sql, "name")
    assert_current(store, db, sql)


def test_a_key_must_tell_the_groups_apart(file, sync):
    with pytest.raises(mongosql.IntegrityError, match=r'"boss" has the value "\d" in several rows'):
        sync(file, "SELECT boss, count(*) AS n FROM users GROUP BY boss, age", "boss")


def test_ids_of_every_type(file, db, sync):
    ids = [
        1,
        "1",
        2.5,
        None,
        ObjectId(),
        {"a": [1, {"b": "$x"}]},
        datetime(1950, 1, 1),
        Decimal128("3.10"),
        Binary.from_uuid(uuid.uuid4()),
        b"\0",
        2**60,
        True,
    ]
    db.t.insert_many({"_id": id, "n": n, "v": 0} for n, id in enumerate(ids))
    sync(file, "SELECT n, v FROM t", "n")
    db.t.update_many({"n": {"$gt": 0}}, {"$inc": {"v": 1}})
    assert sync(file, "SELECT n, v FROM t", "n").rows == len(ids) - 1
    assert file.rows([]) == ordered([n, int(n > 0)] for n in range(len(ids)))
    db.t.delete_many({"n": {"$gt": 0}})
    sync(file, "SELECT n, v FROM t", "n")
    assert file.rows([]) == [[0, 0]]


def test_values_keep_their_types(store, db, sync):
    id, text = ObjectId(), "$x'; DROP --%s é"
    document = {
        "_id": id,
        "d": Decimal128("12.25"),
        "t": datetime(2020, 1, 2, 3),
        "b": b"\0\1",
        "f": 0.1,
        "o": {"k": [id]},
        "50% 'off'": text,
    }
    db.t.insert_one(document)
    sync(store, "FROM t")
    db.t.update_one({}, {"$set": {"f": 0.2}})
    sync(store, "FROM t")
    if store.kind == "mongodb":
        assert db[store.table].find_one() == document | {"f": 0.2}
    else:
        moment = "2020-01-02 03:00:00.000000" if store.kind == "sqlite" else document["t"]
        assert store.rows([]) == [[str(id), 12.25, moment, b"\0\1", 0.2, {"k": [str(id)]}, text]]


@pytest.mark.parametrize("value", [float("nan"), Decimal128(Decimal("0.12345678901234567890"))])
def test_sqlite_rounds_nothing_silently(request, db, sync, value):
    db.t.insert_one({"_id": 1, "x": value})
    with pytest.raises(mongosql.DataError, match='cast "x" to VARCHAR'):
        sync(Store("sqlite", request), "FROM t")


def test_a_transaction_of_many_batches_and_oplog_entries_is_applied_whole(file, db, client, sync):
    sql, counts = "SELECT _id FROM users", set()
    sync(file, sql)
    with (
        following(sync, file, sql, on_progress=lambda done: counts.add(done.rows)),
        client.start_session() as session,
    ):
        documents = [{"_id": n, "name": "x" * 900} for n in range(10, 25_010)]
        session.with_transaction(lambda session: db.users.insert_many(documents, session=session))
        eventually(lambda: 25_000 in counts)
    assert counts <= {0, 25_000}


def test_the_later_of_two_syncs_takes_over(store, db, sync):
    started = threading.Event()
    with following(sync, store, FLAT, fails=True, on_progress=lambda _: started.set()) as first:
        started.wait(30)
        with pytest.raises(mongosql.ProgrammingError, match="another query"):
            sync(store, JOINED)
        db.users.update_one({"_id": 4}, {"$set": {"name": "first"}})
        eventually(lambda: store.rows(["_id", "name"]) == expected(db, FLAT)[0])
        sync(store, FLAT)
        before = store.rows(["_id", "name"])
        db.users.update_one({"_id": 4}, {"$set": {"name": "second"}})
        with pytest.raises(mongosql.OperationalError, match="taken over"):
            first.result(30)
    assert store.rows(["_id", "name"]) == before


def test_a_table_of_someone_elses_is_left_alone(store, sync):
    store.make_foreign()
    with pytest.raises(mongosql.ProgrammingError, match="no sync has made"):
        sync(store, FLAT, restart=True)
    assert store.rows(["_id"]) == [[1]]


def test_drift_needs_no_restart(store, db, sync):
    def recreate():
        db.users.rename("old")
        db.users.insert_many(db.old.find({"_id": {"$gt": 2}}))

    sql = "FROM users"
    sync(store, sql)
    for change in [lambda: db.users.update_many({}, {"$mul": {"age": 1.5}}), recreate, store.drop]:
        change()
        sync(store, sql)
        assert_current(store, db, sql)


def test_a_column_that_was_added_in_the_target_is_not_lost(file, db, sync):
    sync(file, FLAT)
    file.run(f"ALTER TABLE {file.table} ADD note VARCHAR DEFAULT 'mine'")
    with pytest.raises(mongosql.DataError, match=r'"note" was added.*--restart'):
        sync(file, FLAT)
    assert file.rows([])[0][-1] == "mine"
    sync(file, FLAT, restart=True)
    assert_current(file, db, FLAT)


@pytest.mark.parametrize("sql", [FLAT, JOINED], ids=["flat", "joined"])
def test_a_dropped_collection_is_reported_and_awaited(file, db, sync, sql, recwarn):
    before, started = expected(db, sql)[0], threading.Event()
    users = list(db.users.find({"_id": {"$gt": 2}}))
    with following(sync, file, sql, on_progress=lambda _: started.set()):
        started.wait(30)
        db.users.delete_one({"_id": 3})
        eventually(lambda: file.rows([]) != before)
        before = file.rows([])
        db.users.drop()
        eventually(lambda: any("users was dropped" in str(each.message) for each in recwarn))
        assert file.rows([]) == before
        db.users.insert_many(users)
        eventually(lambda: file.rows([]) == expected(db, sql)[0])
    db.users.drop()
    with pytest.raises(mongosql.DataError, match="cannot catch up"):
        sync(file, sql)


def test_a_mismatch_that_changes_no_column_costs_only_a_load(file, db, sync):
    db.users.update_many({}, {"$set": {"name": None}})
    sync(file, FLAT)
    db.users.update_one({"_id": 5}, {"$set": {"name": "first"}})
    sync(file, FLAT)
    assert_current(file, db, FLAT)


def test_a_changed_mapping(file, db, con, sync):
    con.execute("CREATE MAPPING users (_id INTEGER, name VARCHAR, age INTEGER)")
    sync(file, FLAT)
    db.users.update_one({"_id": 5}, {"$set": {"age": 30.5}})
    with pytest.raises(mongosql.DataError, match=r"_id 5.*does not fit INTEGER.*left as it was"):
        sync(file, FLAT)
    con.execute("CREATE OR REPLACE MAPPING users (_id INTEGER, name VARCHAR, age DOUBLE)")
    sync(file, FLAT)
    assert_current(file, db, FLAT)


def test_a_mapping_that_would_lose_a_column_asks_for_a_restart(file, con, sync):
    sync(file, "FROM users")
    con.execute("CREATE MAPPING users (_id INTEGER, name VARCHAR)")
    with pytest.raises(mongosql.DataError, match=r'lose its column "(age|boss)".*--restart'):
        sync(file, "FROM users")
    assert len(file.rows([])[0]) == 4
    sync(file, "FROM users", restart=True)
    assert file.rows([])[0] == [0, "user 0"]


def test_too_many_changes_for_a_transaction_become_a_load(request, db, sync, monkeypatch):
    store = Store("mongodb", request)
    monkeypatch.setattr(MongoTarget, "most", 2)
    sync(store, JOINED)
    db[store.table].create_index("city")
    db.users.update_many({"_id": {"$lt": 2}}, {"$set": {"name": "x"}})
    assert sync(store, JOINED).rows == 8
    assert_current(store, db, JOINED)
    assert "city_1" in db[store.table].index_information()


def test_changes_older_than_the_snapshots_and_then_the_oplog(tmp_path):
    options = [
        "--oplogSize=1",
        "--syncdelay=1",
        "--setParameter=minSnapshotHistoryWindowInSeconds=1",
    ]
    with (
        localserver.replica_set(*options) as uri,
        pymongo.MongoClient(uri) as client,
        mongosql.connect(uri, "d") as con,
    ):

        def sync(**options):
            con.sync(
                "FROM t", into=tmp_path / "copy.duckdb", table="t", key="_id", once=True, **options
            )
            with duckdb.connect(tmp_path / "copy.duckdb") as copy:
                return copy.execute("SELECT sum(n) FROM t").fetchone()[0]

        def has_expired(moment):
            client.d.other.insert_one({})
            try:
                client.d.command(
                    "find", "t", readConcern={"level": "snapshot", "atClusterTime": moment}
                )
            except pymongo.errors.OperationFailure:
                return True

        def has_rolled_over(moment):
            client.d.other.insert_one({"padding": "x" * 200_000})
            with contextlib.suppress(pymongo.errors.OperationFailure):
                return client.local["oplog.rs"].find_one()["ts"] > moment

        client.d.t.insert_many({"_id": n, "n": 0} for n in range(3))
        assert sync() == 0
        client.d.t.update_many({}, {"$inc": {"n": 1}})
        moment = client.admin.command("hello")["operationTime"]
        eventually(lambda: has_expired(moment))
        assert sync() == 3
        client.d.t.update_many({}, {"$inc": {"n": 1}})
        moment = client.admin.command("hello")["operationTime"]
        eventually(lambda: has_rolled_over(moment), 60)
        assert sync() == 6
        con.execute(
            "CREATE MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream OPTIONS ('startAt' = '2020-01-01')"
        )
        with pytest.raises(mongosql.OperationalError, match="oplog no longer"):
            con.execute("FROM c").fetchone()


def test_a_state_of_format_1_goes_on_and_a_later_one_is_refused(file, db, sync):
    sync(file, JOINED)
    stored = FIXTURES.joinpath("sync-format-1.json").read_text().replace("DATABASE", db.name)
    file.run(f"UPDATE _mongosql_sync SET definition = $${stored}$$")
    db.users.update_one({"_id": 1}, {"$set": {"name": "new"}})
    assert sync(file, JOINED).rows == 2
    assert_current(file, db, JOINED)
    file.run("""UPDATE _mongosql_sync SET definition = '{"format": 4}'""")
    with pytest.raises(mongosql.NotSupportedError, match="upgrade"):
        sync(file, JOINED, restart=True)


@pytest.mark.parametrize(
    "into",
    [
        "postgresql+psycopg://u:s3cret@127.0.0.1:9/d",
        "postgresql+psycopg://u:a@s3cret@127.0.0.1:9/d",
        "nosuch://u:s3cret@h/d",
        "u:s3cret@h/d",
        "a b://u:s3cret@h:x/d",
        "mongodb://u:a@s3cret@127.0.0.1:9/d",
    ],
)
def test_a_bad_target_shows_no_password(uri, db, into, tmp_path):
    command = [
        sys.executable,
        "-m",
        "mongosql",
        "sync",
        uri,
        FLAT,
        "-d",
        db.name,
        "--table",
        "t",
        "--key",
        "_id",
        "--once",
        "--into",
        into,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stderr.startswith("Error: ")
    assert "s3cret" not in done.stderr


def test_a_new_column_or_member_is_added_by_itself(store, db, connect):
    fill(db.t, {"a": {"x": 1}, "gone": None}, {"a": {"x": 1}})

    def sync(*columns):
        """The odd row, from its second column on."""
        with connect(sample_size=SAMPLE) as con:
            con.sync("FROM t", into=store.into, table=store.table, key="_id", once=True)
        rows = store.rows(["_id", *columns])
        assert len(rows) == COUNT
        return next(row[1:] for row in rows if row[0] == RARE)

    sync()
    db.t.update_one({"_id": RARE}, {"$set": {"a.y": 2, "b": "new"}})
    assert sync("a", "gone", "b") == [{"x": 1, "y": 2}, None, "new"]
    db.t.update_one({"_id": RARE}, {"$unset": {"b": ""}, "$set": {"c": 1, "gone": 5}})
    assert sync("a", "gone", "b", "c") == [{"x": 1, "y": 2}, 5, None, 1]


def test_a_field_that_was_renamed_before_the_load_is_no_column(connect, db, file):
    con = connect()
    con.execute("FROM users").fetchall()
    db.users.update_many({}, {"$rename": {"name": "title"}})
    with pytest.raises(mongosql.ProgrammingError, match="name"):
        con.sync(
            "SELECT _id, name FROM users", into=file.into, table=file.table, key="_id", once=True
        )
    con.sync("FROM users", into=file.into, table=file.table, key="_id", once=True)
    with duckdb.connect(file.into) as copy:
        assert set(copy.table(file.table).columns) == {"_id", "title", "age", "boss"}


def test_a_new_column_keeps_the_indexes_of_a_sql_table(db, sync, request):
    store = Store("sqlite", request)
    sync(store, "FROM users")
    with contextlib.closing(sqlite3.connect(store.into.removeprefix("sqlite:///"))) as copy:
        copy.execute(f"CREATE INDEX mine ON {store.table} (age)")
        db.users.update_one(
            {"_id": 1}, {"$set": {"box 5%": {"x": [float("nan"), -math.inf], "s": "NaN"}}}
        )
        sync(store, "FROM users")
        [(box,)] = copy.execute(
            f'SELECT "box 5%" FROM {store.table} INDEXED BY mine WHERE age = 19'
        )
    assert box == '{"x":["NaN","-Infinity"],"s":"NaN"}'


@pytest.mark.parametrize("ids", [[1, "a", ObjectId()], [Binary(b"a", 9), b"b", Binary(b"c", 5)]])
@pytest.mark.parametrize("sql", ["FROM t", "SELECT _id AS id, n FROM t"])
def test_keys_of_any_type_stay_as_stored_in_mongodb(db, sync, request, ids, sql):
    store, key = Store("mongodb", request), "id" if "id" in sql else "_id"
    db.t.insert_many({"_id": id, "n": 0} for id in ids)
    copy = db.client[pymongo.uri_parser.parse_uri(store.into)["database"]][store.table]
    for change in [
        lambda: None,
        lambda: db.t.update_many({}, {"$inc": {"n": 1}}),
        lambda: db.t.delete_many({"_id": {"$in": ids[::2]}}),
    ]:
        change()
        with warnings.catch_warnings(action="ignore"):
            sync(store, sql, key)
        assert list(copy.find({}, ["n"]).sort("_id")) == list(db.t.find().sort("_id"))


def test_one_load_replaces_the_rest_of_a_long_backlog(file, db, sync, monkeypatch):
    sync(file, FLAT)
    for module in ("sync.loop", "scan.changes.change_feed"):
        monkeypatch.setattr(f"mongosql.{module}.ROUND", 10)
    monkeypatch.setattr("mongosql.sync.loop.BATCH", 10)
    monkeypatch.setattr("mongosql.scan.changes.change_stream.BATCH", 10)
    for _ in range(200):
        db.users.update_many({}, {"$inc": {"age": 1}})
    assert sync(file, FLAT).changes < 1200
    assert_current(file, db, FLAT)


@pytest.mark.parametrize("kind", kinds("duckdb", "mongodb"))
def test_a_key_may_have_several_columns_and_nulls(request, db, sync, kind):
    store = Store(kind, request)
    sql = "SELECT _id, tag, n FROM t LEFT JOIN unnest(tags) AS u(tag) ON true"
    db.t.insert_many([{"_id": 1, "tags": ["a", "b,c"], "n": 1}, {"_id": 2, "tags": [], "n": 1}])
    for change in [{"$inc": {"n": 1}}, {"$push": {"tags": '"'}}, {"$set": {"tags": []}}]:
        db.t.update_many({}, change)
        sync(store, sql, ["_id", "tag"])
        rows = [[d["_id"], tag, d["n"]] for d in db.t.find() for tag in d["tags"] or [None]]
        if kind == "mongodb":
            rows = [[{"_id": id, "tag": tag}, tag, n] for id, tag, n in rows]
        assert sorted(store.rows(["_id", "tag", "n"]), key=str) == sorted(rows, key=str)
