"""The same work on each kind of deployment, and what is particular to each."""

import functools
import random
import socket
import threading
from collections import Counter
from urllib.parse import quote_plus

import deployments
import dns.rdata
import dns.resolver
import duckdb
import pyarrow as pa
import pymongo
import pytest
import sqlalchemy
from answers import same_rows
from bson import MaxKey, MinKey
from differential import compare
from servers import eventually, has_snapshots

import mongosql
from mongosql import localserver

COUNT = 3000
ORDERS = [{"_id": n * 7919 % COUNT, "who": n % 50, "total": n % 97 + 0.5} for n in range(COUNT)]
PEOPLE = [{"_id": n, "name": f"person {n % 20}"} for n in range(60)]
ALONE = [
    "FROM orders",
    "SELECT total FROM orders WHERE _id = 7",
    "SELECT total FROM orders WHERE _id = 7",  # The second time it goes another way.
    "SELECT who, count(*), sum(total) FROM orders WHERE total > 9 GROUP BY who",
    "SELECT _id FROM orders ORDER BY _id DESC LIMIT 5",
    "SELECT count(*) FROM orders",
]
JOINED = ["SELECT name, sum(total) FROM people p LEFT JOIN orders ON who = p._id GROUP BY name"]
WRITES = [
    "UPDATE orders SET total = total + 1 WHERE who < 10",
    "UPDATE orders SET total = len(name) FROM people WHERE who = people._id AND who = 11",
    "DELETE FROM orders WHERE who = 12 OR sqrt(total) > 9.8",
    "INSERT INTO orders VALUES (7, 1, 1.5), (-1, 2, 2.5) ON CONFLICT (_id) DO UPDATE SET total = 0.5",
]


@pytest.fixture
def oracle():
    with duckdb.connect() as oracle:
        oracle.execute("CREATE TABLE orders (_id BIGINT PRIMARY KEY, who BIGINT, total DOUBLE)")
        oracle.from_arrow(pa.Table.from_pylist(ORDERS)).insert_into("orders")
        oracle.from_arrow(pa.Table.from_pylist(PEOPLE)).create("people")
        yield oracle


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("mongosql.scan.cursors.wire.FIRST_BATCH", 50)
    monkeypatch.setattr("mongosql.scan.cursors.wire.LATER_BATCHES", 50)


def load(db, **concern):
    db = db.with_options(write_concern=pymongo.WriteConcern(**concern))
    for name, documents in [("orders", ORDERS), ("people", PEOPLE)]:
        db[name].delete_many({})
        db[name].insert_many(documents)


def check_reads(oracle, uri, queries=(*ALONE, *JOINED), **options):
    for how in [{"pushdown": "off"}, {"pushdown": "max"}, {"readers": 3}]:
        with mongosql.connect(uri, "shop", **how, **options) as con:
            for sql in queries:
                assert same_rows(con.execute(sql).fetchall(), oracle.execute(sql).fetchall()), sql
            assert ("orders",) in con.execute("SHOW TABLES").fetchall()
            assert [row[0] for row in con.execute("DESCRIBE orders")] == list(ORDERS[0])
            assert "documents" in str(con.execute(f"EXPLAIN ANALYZE {ALONE[3]}").fetchall())
            con.execute("ANALYZE orders")
            parts = con.partitions("SELECT _id FROM orders", 3)
            found = [row for part in parts for row in con.read_partition(part)]
            assert same_rows(found, oracle.execute("SELECT _id FROM orders").fetchall())


def check_everything(oracle, uri, **options):
    with pymongo.MongoClient(uri, **options) as client:
        load(client.shop)
    check_reads(oracle, uri, **options)
    with mongosql.connect(uri, "shop", **options) as con:
        for sql in WRITES:
            assert [(con.execute(sql).rowcount,)] == oracle.execute(sql).fetchall(), sql
        con.commit()
        assert same_rows(
            con.execute("FROM orders").fetchall(), oracle.execute("FROM orders").fetchall()
        )


def test_standalone(oracle, standalone):
    check_everything(oracle, standalone)


def test_srv(oracle, standalone, monkeypatch):
    port, asked = pymongo.uri_parser.parse_uri(standalone)["nodelist"][0][1], []
    records = {"SRV": f"0 0 {port} db.shop.test.", "TXT": '"authSource=admin"'}

    def resolve(name, kind, **_):
        asked.append(name)
        return [dns.rdata.from_text("IN", kind, records[kind])]

    real = socket.getaddrinfo
    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **more: real("127.0.0.1", *rest, **more)
    )
    check_everything(oracle, "mongodb+srv://cluster.shop.test/?tls=false")
    assert "_mongodb._tcp.cluster.shop.test" in asked
    engine = sqlalchemy.create_engine("mongosql+srv://cluster.shop.test/shop?tls=false")
    assert "orders" in sqlalchemy.inspect(engine).get_table_names()
    engine.dispose()


def test_an_srv_name_that_does_not_exist(monkeypatch):
    def resolve(name, kind, **_):
        raise dns.resolver.NXDOMAIN(qnames=[dns.name.from_text(name)])

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    with pytest.raises(
        mongosql.OperationalError, match=r"does not exist.*cluster\.shop\.test"
    ) as caught:
        mongosql.connect("mongodb+srv://ann:hunter2@cluster.shop.test/")
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
def test_tls_with_a_private_authority_and_a_client_certificate(oracle):
    with deployments.with_tls() as server:
        uri = f"mongodb://{server.address}/?tls=true"
        check_everything(
            oracle, f"{uri}&tlsCAFile={server.authority}", tlsCertificateKeyFile=server.client
        )
        for options, cause in [
            ({"tlsCertificateKeyFile": server.client}, "certificate verify failed"),
            ({"tlsCAFile": server.authority}, "Cannot reach"),
            (
                {"tlsCAFile": server.authority, "tlsCertificateKeyFile": server.stranger},
                "Cannot reach",
            ),
            ({"tlsCAFile": f"{server.authority}.absent"}, "No such file"),
        ]:
            with pytest.raises(mongosql.Error, match=cause):
                mongosql.connect(uri, serverSelectionTimeoutMS=300, **options)


@pytest.fixture(scope="module")
def guarded():
    with deployments.with_logins() as (server, root):
        yield server, root


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-1", "SCRAM-SHA-256"])
@pytest.mark.slow
def test_a_password_with_the_uris_own_characters(oracle, guarded, mechanism):
    (server, root), password = guarded, "p@s:s/w%40rd%"
    root.admin.command(
        "createUser",
        mechanism,
        pwd=password,
        roles=["readWriteAnyDatabase"],
        mechanisms=[mechanism],
    )
    rest = f"{mechanism}:{quote_plus(password)}@{server.address}/shop?authSource=admin"
    check_everything(oracle, f"mongodb://{rest}")
    with mongosql.connect(server.uri, "shop", username=mechanism, password=password) as con:
        assert con.execute("SELECT count(*) FROM people").fetchall() == [(60,)]
    engine = sqlalchemy.create_engine(f"mongosql://{rest}")
    assert "orders" in sqlalchemy.inspect(engine).get_table_names()
    engine.dispose()


def test_a_user_who_may_only_find_in_one_collection(oracle, guarded):
    server, root = guarded
    load(root.shop)
    privilege = {"resource": {"db": "shop", "collection": "orders"}, "actions": ["find"]}
    root.admin.command("createRole", "finder", privileges=[privilege], roles=[])
    root.admin.command("createUser", "finder", pwd="finder", roles=["finder"])
    login = {"username": "finder", "password": "finder"}
    check_reads(oracle, server.uri, ALONE, **login)
    with mongosql.connect(server.uri, "shop", buffer_size=0, **login) as con:
        assert con.execute("SHOW TABLES").fetchall() == [("orders",)]
        assert con.execute("SHOW DATABASES").fetchall() == [("shop",)]
        assert con.execute("SELECT count(*) FROM information_schema.columns").fetchall() == [(3,)]
        with pytest.raises(mongosql.OperationalError, match="refused access"):
            con.execute("DELETE FROM orders")
        with pytest.raises(mongosql.ProgrammingError, match='no table "people"'):
            con.execute("FROM people")
        con.execute("FROM orders").fetchone()
    assert root.admin.command("serverStatus")["metrics"]["cursor"]["open"]["total"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("version", ["5.0", "7.0", "8.0", localserver.NEWEST])
def test_a_release_of_mongodb(oracle, version):
    with localserver.replica_set(version=version) as uri:
        with pymongo.MongoClient(uri) as client:
            running = client.server_info()["version"]
        assert running > "8.1" if version == localserver.NEWEST else running.startswith(version)
        check_everything(oracle, uri)
        assert [fault for seed in range(3) for fault in compare.run(uri, seed, 60, Counter())] == []


@pytest.fixture(scope="module")
def three():
    with deployments.three_members() as deployment:
        yield deployment


@pytest.mark.slow
def test_three_members(oracle, three):
    check_everything(oracle, three.uri)


@pytest.mark.slow
def test_secondary_reads_leave_the_primary_alone(oracle, three):
    with pymongo.MongoClient(three.uri) as client:
        load(client.shop, w=3)
        client.shop.command("profile", 2)
        check_reads(oracle, three.uri, readPreference="secondary")
        client.shop.command("profile", 0)
        assert list(client.shop.system.profile.find({"command.profile": None})) == []
    with mongosql.connect(three.uri, "shop", readPreference="secondary") as con:
        con.execute("INSERT INTO people VALUES (-1, 'new')")
        assert con.execute("SELECT name FROM people WHERE _id < 0").fetchall() == [("new",)]


@pytest.mark.slow
@pytest.mark.parametrize("readers", [1, 3])
@pytest.mark.parametrize("preference", ["primary", "secondary"])
@pytest.mark.parametrize("fault", ["step down", "crash"])
def test_a_scan_outlives_the_member_that_serves_it(three, fault, preference, readers):
    with pymongo.MongoClient(three.uri) as client:
        load(client.shop, w=3)
    with mongosql.connect(
        three.uri, "shop", buffer_size=0, readers=readers, readPreference=preference
    ) as con:
        cursor = con.execute("SELECT _id FROM orders")
        found = cursor.fetchmany(300)
        # A cursor is not listed as idle while the driver fetches its next batch.
        serving = eventually(lambda: next(filter(open_cursors, three.members), None))
        three.step_down() if fault == "step down" else serving.stop()
        try:
            found += cursor.fetchall()
        finally:
            if fault == "crash":
                serving.start()
                three.settle()
    assert sorted(found) == [(n,) for n in range(COUNT)]
    eventually(lambda: not any(map(open_cursors, three.members)))


def open_cursors(process):
    with pymongo.MongoClient(process.uri) as client:
        stages = [
            {"$currentOp": {"idleCursors": True, "localOps": True}},
            {"$match": {"ns": "shop.orders", "type": "idleCursor"}},
        ]
        return list(client.admin.aggregate(stages))


@pytest.mark.slow
@pytest.mark.parametrize("autocommit", [True, False])
def test_writes_across_elections_count_once(three, autocommit):
    with pymongo.MongoClient(three.uri) as client:
        client.shop.counts.drop()
        client.shop.counts.insert_one({"_id": 0, "n": 0})
        elections = threading.Thread(target=three.step_down)
        elections.start()
        done = unsure = 0
        with mongosql.connect(three.uri, "shop", autocommit=autocommit) as con:
            while elections.is_alive() or done < 50:
                try:
                    con.execute("UPDATE counts SET n = n + 1")
                    con.commit()
                    done += 1
                except mongosql.OperationalError:
                    con.rollback()
                    unsure += autocommit
        assert done <= client.shop.counts.find_one()["n"] <= done + unsure


@pytest.fixture(scope="module")
def cluster():
    with deployments.two_shards() as cluster:
        yield cluster


def shard(cluster, key):
    """The orders lie on both shards, and the people on one."""
    with pymongo.MongoClient(cluster.uri) as client:
        client.drop_database("shop")
        client.admin.command("enableSharding", "shop")
        client.admin.command("movePrimary", "shop", to="left")
        client.admin.command("shardCollection", "shop.orders", key=key)
        if "hashed" not in key.values():
            middle = {name: MinKey() for name in key} | {next(iter(key)): 25}
            client.admin.command("split", "shop.orders", middle=middle)
            bounds = [middle, dict.fromkeys(key, MaxKey())]
            client.admin.command("moveChunk", "shop.orders", bounds=bounds, to="right")
        load(client.shop)
        assert (
            len(
                list(
                    client.shop.orders.aggregate(
                        [{"$collStats": {"count": {}}}, {"$match": {"count": {"$gt": 0}}}]
                    )
                )
            )
            == 2
        )


KEYS = [{"_id": "hashed"}, {"_id": 1}, {"who": 1, "_id": 1}]


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_two_shards_behind_two_routers(oracle, cluster, key):
    shard(cluster, key)
    check_everything(oracle, cluster.uri)
    if has_snapshots():
        check_reads(oracle, cluster.uri, snapshot=True)
    eventually(lambda: not any(map(open_cursors, [*cluster.routers, *cluster.shards])))


@pytest.mark.slow
def test_a_limit_does_not_abort_a_transaction_across_shards(cluster):
    shard(cluster, KEYS[0])
    with mongosql.connect(cluster.uri, "shop") as con:
        for _ in range(100):
            assert con.execute("UPDATE orders SET total = 0.5 WHERE who = 3").rowcount == 60
            assert len(con.execute("SELECT total FROM orders LIMIT 2").fetchall()) == 2
        con.commit()


@pytest.mark.slow
def test_random_queries_through_routers(cluster):
    assert list(compare.run(cluster.uri, 0, 100, Counter())) == []


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("readers", [None, 3])
def test_a_scan_outlives_its_router(cluster, key, readers):
    shard(cluster, key)
    with mongosql.connect(cluster.uri, "shop", buffer_size=0, readers=readers) as con:
        cursor = con.execute("SELECT _id FROM orders")
        found = cursor.fetchmany(300)
        serving = next(filter(open_cursors, cluster.routers))
        serving.stop()
        try:
            found += cursor.fetchall()
        finally:
            serving.start()
    assert sorted(found) == [(n,) for n in range(COUNT)]


@pytest.mark.slow
def test_shards_that_share_an_id(cluster):
    """MongoDB keeps `_id` unique only within a shard."""
    shard(cluster, KEYS[2])
    with pymongo.MongoClient(cluster.uri) as client:
        client.shop.orders.insert_many(
            [{"_id": -1, "who": who, "total": who**2} for who in (2, 49)]
        )
    with mongosql.connect(cluster.uri, "shop", readers=3) as con:
        sql = "SELECT who, total FROM orders WHERE _id = -1 ORDER BY who"
        assert con.execute("UPDATE orders SET total = sqrt(total) WHERE _id = -1").rowcount == 2
        assert con.execute(sql).fetchall() == [(2, 2.0), (49, 49.0)]


@pytest.mark.slow
@pytest.mark.snapshots
def test_a_copy_of_a_sharded_collection(cluster, tmp_path):
    shard(cluster, KEYS[0])
    chance, path = random.Random(0), str(tmp_path / "copy.duckdb")
    with pymongo.MongoClient(cluster.uri) as client, mongosql.connect(cluster.uri, "shop") as con:
        for _ in range(3):
            con.sync("FROM orders", into=path, table="copy", key="_id", once=True)
            with duckdb.connect(path) as copy:
                stored = [tuple(order.values()) for order in client.shop.orders.find()]
                assert same_rows(copy.execute("FROM copy").fetchall(), stored)
            client.shop.orders.update_many({"who": chance.randrange(50)}, {"$inc": {"total": 1}})
            client.shop.orders.delete_many({"who": chance.randrange(50)})


@pytest.mark.slow
@pytest.mark.snapshots
def test_a_copy_outlives_resharding_and_a_drop(cluster, tmp_path):
    shard(cluster, KEYS[1])
    path = str(tmp_path / "copy.duckdb")
    with pymongo.MongoClient(cluster.uri) as client, mongosql.connect(cluster.uri, "shop") as con:
        sync = functools.partial(
            con.sync, "FROM orders", into=path, table="copy", key="_id", once=True
        )
        sync()
        with pymongo.MongoClient(cluster.config.uri) as config:
            config.admin.command("setParameter", reshardingMinimumOperationDurationMillis=0)
        client.admin.command("reshardCollection", "shop.orders", key=KEYS[2], numInitialChunks=2)
        client.shop.orders.delete_many({"who": 0})
        sync()
        with duckdb.connect(path) as copy:
            assert copy.execute("SELECT count(*) FROM copy").fetchall() == [(COUNT - 60,)]
        client.shop.orders.drop()
        client.shop.orders.insert_many(ORDERS)
        sync()
        with duckdb.connect(path) as copy:
            assert copy.execute("SELECT count(*) FROM copy").fetchall() == [(COUNT,)]
