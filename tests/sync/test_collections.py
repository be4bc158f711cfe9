"""A sync of whole collections: which tables it keeps, and how they follow drift."""

import json
import logging
import random
import re
import threading
from datetime import datetime

import duckdb
import pymongo
import pytest
from bson import Decimal128, Int64, ObjectId
from odd_documents import COUNT, SAMPLE, fill
from servers import eventually
from stores import kinds
from warehouse import Warehouse, filled, source

import mongosql
from mongosql import localserver
from mongosql.scan.cursors import wire

pytestmark = pytest.mark.snapshots

ORDER = {"to": {"city": "Lima"}, "price": Decimal128("10.5"), "n": 1, "gift": None}
ITEMS = [{"sku": "a", "lots": [1, 2]}, {"sku": "b", "lots": []}]


@pytest.fixture(params=kinds("duckdb"))
def warehouse(request):
    return Warehouse(request.param, request)


@pytest.fixture(params=kinds("duckdb")[:3])
def tables(request):
    """A target with columns."""
    return Warehouse(request.param, request)


@pytest.fixture
def file(request):
    return Warehouse("duckdb", request)


@pytest.fixture(autouse=True)
def shop(db):
    db.orders.insert_many({"_id": n, **ORDER, "items": ITEMS} for n in range(4))
    db.users.insert_many({"_id": ObjectId(), "name": name} for name in "abc")


def test_new_collections_join_and_dropped_ones_are_kept(warehouse, db, running, recwarn):
    with running(warehouse):
        assert warehouse.tables() == source(db)
        db.refunds.insert_one({"_id": 1, "why": {"code": 2}})
        db.orders.delete_one({"_id": 0})
        eventually(lambda: warehouse.tables() == source(db))
        before = source(db)
        db.users.rename("people")
        eventually(lambda: warehouse.tables() == before | source(db))
        assert [str(each.message) for each in recwarn if each.category is mongosql.Warning] == [
            f'{db.name}.users was dropped or renamed, so "users" is kept as it is until that is back.'
        ]
        db.people.delete_one({})
        db.people.rename("users")
        db.orders.aggregate([{"$limit": 1}, {"$out": "refunds"}])
        eventually(lambda: source(db).items() <= warehouse.tables().items())


def test_collections_of_a_distant_server_are_read_at_once(warehouse, db, sync_all, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.server.Server.is_far", True)
    monkeypatch.setattr("mongosql.sync.steps.MAX_AT_ONCE", 3)
    monkeypatch.setattr("mongosql.sync.snapshot.SMALL", 3)  # Only `orders` is larger.
    db.a.insert_many([{"_id": 1, "v": 1}, {"_id": 2, "w": [1]}])
    db.create_collection("empty")
    db.wide.insert_one({"_id": 1} | {f"f{n}": n for n in range(10_001)})
    for _ in range(2):
        with pytest.warns(mongosql.Warning, match="wide is skipped"):
            sync_all(warehouse)
        assert warehouse.tables() == {n: rows for n, rows in source(db).items() if n != "wide"}
        db.a.update_one({"_id": 1}, {"$set": {"v": 2}})
        db.later.insert_one({"_id": ObjectId()})


def test_a_database_that_is_dropped_and_restored_is_followed(file, db, running, recwarn):
    with running(file):
        db.client.drop_database(db)
        eventually(lambda: len(recwarn) >= 2)
        db.users.insert_one({"_id": 1})
        eventually(lambda: file.tables()["users"] == [{"_id": 1}])
        assert len(file.tables()["orders"]) == 4


def test_a_collection_that_was_away_meanwhile_is_loaded_again(file, db, sync_all):
    sync_all(file)
    db.users.rename("_away")
    db["_away"].delete_one({})
    db["_away"].rename("users")
    sync_all(file)
    assert file.tables() == source(db)


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ("o*", ["orders"]),
        ("~o*", ["users"]),
        ("orders, u?ers", ["orders", "users"]),
        (["*s", "~u*"], ["orders"]),
    ],
)
def test_patterns(file, db, sync_all, patterns, names):
    sync_all(file, patterns)
    assert file.tables() == source(db, names=names)
    db.orders.delete_one({})
    db.users.delete_one({})
    sync_all(file)
    assert file.tables() == source(db)


def test_what_cannot_be_followed_is_named_and_skipped(file, db, con, sync_all):
    db.create_collection("readings", timeseries={"timeField": "at"})
    db.create_collection("log", capped=True, size=4096)
    db.create_collection("names", viewOn="users", pipeline=[])
    db.theirs.insert_one({"_id": 1})
    db.keyless.insert_one({"_id": 1, "a": 1})
    con.execute("CREATE MAPPING keyless (a INTEGER)")
    file.run("CREATE TABLE theirs AS SELECT 'mine' AS owner")
    with pytest.warns(mongosql.Warning) as warned:
        sync_all(file)
    reasons = dict(re.match(r".*\.(\w+) is skipped. (.*)", str(w.message)).groups() for w in warned)
    words = {
        "readings": "time series",
        "log": "capped",
        "names": "a view",
        "theirs": "no sync",
        "keyless": "_id",
    }
    assert reasons.keys() == words.keys()
    assert all(word in reasons[name] for name, word in words.items())
    assert file.tables() == source(db, names=["orders", "users"])
    assert file.run("FROM theirs") == [("mine",)]


DRIFT = [
    {"$set": {"price": Decimal128("9.55")}},
    {"$set": {"n": 2.5}},
    {"$set": {"note": "new", "to.zip": 15}},
    {"$set": {"gift": {"for": "ann"}}},
    {"$set": {"items.0.size": {"w": 2}, "tags": ["x", "y"]}},
    {"$set": {"n": "many"}},
    {"$set": {"items.1.sku": 7}},
    {"$set": {"to": "pickup"}},
    {"$unset": {"items": ""}},
]


@pytest.mark.parametrize("flatten", [pytest.param(False, marks=pytest.mark.slow), True])
def test_drift_never_stops_it(tables, db, running, flatten):
    with running(tables, flatten=flatten):
        for number, change in enumerate(DRIFT):
            db.orders.update_one({"_id": number % 4}, change)
            eventually(lambda: tables.tables() == source(db, flatten))


def test_a_wider_type_or_a_new_field_writes_only_the_changed_rows(file, db, sync_all):
    sync_all(file)
    for change in DRIFT[:5]:
        db.orders.update_one({"_id": 1}, change)
        assert sync_all(file).rows == 1
        assert file.tables() == source(db)
    assert file.types("orders").items() >= {"price": "DECIMAL(38,2)", "n": "DOUBLE"}.items()
    db.orders.update_one({"_id": 1}, DRIFT[5])
    assert sync_all(file).rows == 4  # The other collection is not loaded again.


def test_a_double_does_not_round_the_long_integers_of_other_rows(file, db, sync_all):
    db.orders.update_one({"_id": 0}, {"$set": {"n": Int64(2**60 + 1)}})
    sync_all(file)
    db.orders.update_one({"_id": 1}, {"$set": {"n": 0.5}})
    sync_all(file)
    assert file.run("SELECT n::HUGEINT FROM orders WHERE _id = 0") == [(2**60 + 1,)]


def test_the_columns_and_tables_of_a_field_that_changed_its_kind_stay(tables, db, sync_all):
    sync_all(tables, flatten=True)
    db.orders.update_many({}, {"$set": {"to": 5, "items": "none", "n": {"a": 1}}})
    for _ in range(2):
        sync_all(tables, flatten=True)
        assert filled(tables.tables()) == source(db, True)
        assert tables.run(f'SELECT count("to.city") FROM {tables.prefix}orders') == [(0,)]
        assert tables.tables()["orders_items_lots"] == []
        db.orders.delete_one({})
    db.orders.update_many({}, {"$set": {"items": ITEMS}})
    sync_all(tables, flatten=True)
    assert tables.tables() == source(db, True)


@pytest.mark.parametrize("is_far", [False, True])
def test_numbers_that_no_type_holds_beside_documents_are_flattened_as_text(
    file, db, sync_all, monkeypatch, is_far
):
    monkeypatch.setattr("mongosql.catalog.server.Server.is_far", is_far)
    values = [Decimal128("1.5"), Decimal128("NaN"), {"k": 1}]
    db.t.insert_many({"_id": n, "v": value, "a": [value]} for n, value in enumerate(values))
    sync_all(file, "t", flatten=True)
    expected = [("1.5", None), ("NaN", None), (None, 1)]
    assert file.run('SELECT v, "v.k" FROM t ORDER BY _id') == expected
    assert file.run('SELECT a, "a.k" FROM t_a ORDER BY _id') == expected


def test_a_new_member_of_a_mixed_field_gets_its_column(file, db, sync_all):
    db.orders.update_one({"_id": 0}, {"$set": {"to": "pickup"}})
    sync_all(file, flatten=True)
    db.orders.update_one({"_id": 1}, {"$set": {"to.zip": 15}})
    sync_all(file, flatten=True)
    assert file.tables() == source(db, True)


def test_an_odd_document_outside_the_sample(file, db, connect):
    fill(db.t, {"a": {"x": 1}}, {"a": {"x": "text", "rare": [1]}})
    connect(sample_size=SAMPLE).sync(collections="t", flatten=True, into=file.into, once=True)
    assert file.tables() == source(db, True, ["t"])
    assert len(file.tables()["t"]) == COUNT


@pytest.mark.parametrize("flatten", [False, True])
def test_ids_of_other_shapes(tables, db, sync_all, flatten):
    ids = {"empty": [], "null": [None, 1], "mixed": [1, "a"], "pair": [{"a": 1, "b": 2}, {"a": 1}]}
    for name, each in ids.items():
        db.create_collection(name)
        for id in each:
            db[name].insert_one({"_id": id, "list": [1]})
    for change in [
        lambda name: None,
        lambda name: db[name].update_many({}, {"$push": {"list": 2}}),
        lambda name: db[name].insert_one({"_id": {"a": 5, "c": 1} if name == "pair" else 5}),
        lambda name: db[name].delete_one({}),
    ]:
        for name in ids:
            change(name)
        sync_all(tables, list(ids), flatten=flatten)
        assert tables.tables() == source(db, flatten, list(ids))


def test_two_ids_with_one_sql_value_are_an_error_and_no_loss(file, db, sync_all):
    sync_all(file)
    db.orders.insert_one({"_id": "1"})
    with pytest.raises(mongosql.IntegrityError, match=r'"1" in several rows.*"orders"'):
        sync_all(file)
    assert len(file.tables()["orders"]) == 4


def test_no_two_tables_get_one_name(file, db, sync_all):
    db.orders_items.insert_one({"_id": 1})
    db.Users.insert_one({"_id": 2})
    with pytest.warns(mongosql.Warning, match="is taken"):
        sync_all(file, flatten=True)
    db.orders_items_lots.insert_one({"_id": 3})
    with pytest.warns(mongosql.Warning, match='called "orders_items_lots_1"'):
        sync_all(file, flatten=True)
    sizes = {name: len(rows) for name, rows in file.tables().items()}
    assert sizes == {
        "orders": 4,
        "orders_items": 1,
        "orders_items_1": 8,
        "orders_items_lots": 8,
        "orders_items_lots_1": 1,
        "Users": 1,
        "users_1": 3,
    }


def test_another_choice_of_flattening_needs_a_restart(file, db, sync_all):
    sync_all(file, flatten=True)
    with pytest.raises(mongosql.ProgrammingError, match=r"flattening.*--restart"):
        sync_all(file)
    sync_all(file, restart=True)
    assert filled(file.tables()) == source(db)


def test_a_mapping_gives_a_collection_its_columns(file, db, con, sync_all):
    con.execute(
        'CREATE MAPPING orders (id INTEGER EXTERNAL NAME _id, city VARCHAR EXTERNAL NAME "to.city")'
    )
    sync_all(file)
    db.orders.update_one({"_id": 1}, {"$set": {"to.city": "Oslo", "new": 1}})
    assert sync_all(file).rows == 1
    assert file.run("FROM orders WHERE id < 2 ORDER BY id") == [(0, "Lima"), (1, "Oslo")]


def test_a_mapping_that_keeps_the_inferred_columns_is_followed(file, db, con, sync_all):
    db.t.insert_one({"_id": 1, "seen": 5000})
    for mapping, expected in [
        ("DROP MAPPING IF EXISTS t", 5000),
        ("CREATE MAPPING t (*, seen TIMESTAMP EPOCH SECONDS)", datetime(1970, 1, 1, 1, 23, 20)),
        (
            "CREATE OR REPLACE MAPPING t (*, seen TIMESTAMP EPOCH MILLISECONDS)",
            datetime(1970, 1, 1, 0, 0, 5),
        ),
        ("DROP MAPPING t", 5000),
    ]:
        con.execute(mapping)
        sync_all(file, "t")
        assert file.run("SELECT seen FROM t") == [(expected,)]
        assert sync_all(file, "t").rows == 0


def test_a_time_zone_gives_instants(file, db, connect):
    db.t.insert_one({"_id": 1, "at": {"first": ObjectId().generation_time}})
    for _ in range(2):
        connect(timezone="Asia/Tokyo").sync(
            collections="t", flatten=True, into=file.into, once=True
        )
        db.t.update_one({}, {"$currentDate": {"at.second": True}})
    assert set(file.types("t").values()) == {"BIGINT", "TIMESTAMP WITH TIME ZONE"}


def test_status_gives_rows_and_lag(file, db, uri, run, sync_all):
    def status(*more):
        return run("sync", uri, "-d", db.name, "--into", file.into, "--status", *more).stdout

    assert status() == "No sync has made a table there.\n"
    sync_all(file, flatten=True)
    db.orders.delete_one({})
    db.users.drop()
    listed = {each.pop("table"): each for each in json.loads(status("--format", "json"))}
    assert {name: (each["rows"], each["state"]) for name, each in listed.items()} == {
        "orders": (4, "behind"),
        "orders_items": (8, "behind"),
        "orders_items_lots": (8, "behind"),
        "users": (3, "dropped"),
    }
    assert listed["orders"]["lag"] > 0
    with pytest.warns(mongosql.Warning, match="dropped"):
        sync_all(file, flatten=True)
    assert status("--collections", "o*").startswith("orders: 3 rows, lag 0.0 s, current, as of 20")


@pytest.mark.parametrize(
    ("into", "message"),
    [
        ("t.parquet", "cannot keep a .parquet file"),
        ("T.CSV", "cannot keep a .CSV file"),
        ("no/t.duckdb", "folder .*no does not exist"),
        ("sqlite:///no/t.db", "folder .*no does not exist"),
        ("sqlite://", "must be a DuckDB file"),
        (".", "is a folder"),
        ("notes", "cannot be opened"),
    ],
)
def test_what_is_no_target_is_refused(con, tmp_path, monkeypatch, into, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("text" * 5000)
    with pytest.raises(mongosql.ProgrammingError, match=message):
        con.sync(collections="*", into=into, once=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_a_schema_is_made_and_a_copy_with_a_dotted_name_goes_on(con, db, tmp_path):
    path = tmp_path / "raw.duckdb"
    options = {"into": path, "key": "_id", "once": True}
    con.sync("FROM users", table="raw.old", schema="main", **options)
    db.users.delete_one({})
    assert con.sync("FROM users", table="raw.old", **options)[:2] == (1, 0)
    con.sync("FROM users", table="raw.new", **options)
    con.sync(collections="orders", schema="raw", into=path, once=True)
    with duckdb.connect(path) as copy:
        sql = "SELECT schema_name, table_name FROM duckdb_tables() WHERE table_name[1] != '_'"
        assert set(copy.sql(sql).fetchall()) == {
            ("main", "raw.old"),
            ("raw", "new"),
            ("raw", "orders"),
        }


def test_indexes_survive_a_new_type(tables, db, sync_all):
    sync_all(tables)
    tables.run(f"CREATE INDEX mine ON {tables.prefix}orders (n)")
    for change in (DRIFT[1], DRIFT[5]):
        db.orders.update_one({}, change)
        sync_all(tables)
    tables.run(f"DROP INDEX {tables.prefix}mine")
    assert tables.tables() == source(db)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "mongodb"])
def test_a_load_that_outlasts_its_snapshot_ends_consistent(tmp_path, caplog, monkeypatch, kind):
    """The server sleeps at each batch, and money moves between the collections meanwhile."""
    monkeypatch.setattr(wire, "SMALL_REPLY", wire.MAX_REPLY)
    caplog.set_level(logging.INFO, "mongosql.sync")
    options = [
        "--setParameter=minSnapshotHistoryWindowInSeconds=1",
        "--setParameter=enableTestCommands=1",
        "--syncdelay=1",
    ]
    sql = "SELECT b.kind, sum(a.n + b.n) AS n FROM a JOIN b USING (_id) GROUP BY ALL"
    with localserver.replica_set(*options) as uri, pymongo.MongoClient(uri) as client:
        for name in "ab":
            client.d[name].insert_many(
                {"_id": n, "n": 10, "kind": 0, "pad": "x" * 900} for n in range(20_000)
            )
        done, chance = threading.Event(), random.Random(1)

        def transfer():
            with client.start_session() as session:
                while not done.wait(0.01):
                    with session.start_transaction():
                        for name, amount in [("a", 1), ("b", -1)]:
                            change = {"$inc": {"n": amount}, "$set": {"kind": chance.randrange(3)}}
                            client.d[name].update_one(
                                {"_id": chance.randrange(20_000)}, change, session=session
                            )

        writer = threading.Thread(target=transfer)
        writer.start()
        data = {
            "failCommands": ["getMore"],
            "namespace": "d.a",
            "blockConnection": True,
            "blockTimeMS": 3000,
        }
        client.admin.command("configureFailPoint", "failCommand", mode="alwaysOn", data=data)
        into = tmp_path / "w.duckdb" if kind == "duckdb" else uri.replace("/?", "/copy?")
        try:
            with mongosql.connect(uri, "d") as con:
                con.sync(collections="*", into=into, once=True)
                con.sync(sql, into=into, table="kinds", key="kind", once=True)
        finally:
            done.set()
            writer.join()
        if kind == "duckdb":
            with duckdb.connect(into) as copy:
                columns = {name: copy.table(name)["n"].fetchall() for name in ("a", "b", "kinds")}
        else:
            columns = {
                name: [(d["n"],) for d in client.copy[name].find()] for name in ("a", "b", "kinds")
            }
    totals = {name: sum(int(str(n)) for (n,) in rows) for name, rows in columns.items()}
    assert totals["a"] > 200_000
    assert (totals["a"] + totals["b"], totals["kinds"]) == (400_000, 400_000)
    assert caplog.text.count("d.a is copied to a temporary file") == 2


@pytest.mark.slow
def test_rows_that_are_too_wide_for_the_memory_of_a_load(file, db, sync_all):
    db.wide.insert_many({"_id": n, "text": random.randbytes(4_000_000).hex()} for n in range(30))
    sync_all(file, "wide")
    assert file.run("SELECT count(*), min(length(text)) FROM wide") == [(30, 8_000_000)]
