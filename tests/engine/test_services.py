"""Queries behind proxies that refuse what Atlas, DocumentDB and Cosmos DB lack."""

from datetime import datetime, timedelta

import odd_documents
import pytest
from bson import ObjectId
from servers import eventually, operations
from services import SERVICES, Atlas, CosmosDB, DocumentDB5, DocumentDB8, Service, failure, keys_in

import mongosql
from mongosql.capabilities import Capabilities
from mongosql.scan.cursors import wire

COUNT = 6000  # Enough for the planner to measure.


def fill(db, count=COUNT):
    first = datetime(2024, 1, 1)
    db.t.insert_many(
        {"_id": n, "v": n, "made": first + timedelta(days=n % 60)} for n in range(count)
    )


def refusing(test, code=303, text="Feature not supported"):
    class Refusing(Service):
        def refusal(self, name, command):
            return failure(code, text) if test(name, command) else None

    return Refusing


def test_a_refused_operator_is_computed_by_duckdb_and_sent_once(behind, db):
    fill(db)
    proxy, con = behind(DocumentDB5, pushdown="max")
    months = "SELECT date_trunc('month', made), count(*) FROM t GROUP BY 1 ORDER BY 1"
    for _ in range(2):
        assert con.execute(months).fetchall() == [
            (datetime(2024, m, 1), n) for m, n in [(1, 3100), (2, 2900)]
        ]
    assert proxy.refused == ["Feature not supported: $dateTrunc"]
    assert "the server lacks $dateTrunc" in con.execute(f"EXPLAIN {months}").fetchone()[1]
    earlier = len(proxy.commands)
    assert con.execute("SELECT sum(v) FROM t WHERE v < 4").fetchall() == [(6,)]
    assert "$group" in keys_in(proxy.commands[earlier:])  # What it has is still pushed.


@pytest.mark.parametrize(
    "word",
    [
        "$sampleRate",
        "$sample",
        "$let",
        "$count",
        "$group",
        "$expr",
        "$regex",
        "hint",
        "count",
        "listIndexes",
        "maxTimeMS",
    ],
)
def test_a_refusal_that_names_nothing_fails_no_query(behind, db, word):
    fill(db)
    db.t.create_index("v")
    _, con = behind(
        refusing(lambda name, c: name != "hello" and word in keys_in(c)), readers=2, timeout=60
    )
    for sql, rows in [
        ("SELECT count(made) FROM t WHERE v >= 1000", [(COUNT - 1000,)]),
        (
            "SELECT v % 2, count(*) FROM t WHERE v + 1 > 0 GROUP BY 1 ORDER BY 1",
            [(0, 3000), (1, 3000)],
        ),
        ("SELECT v FROM t ORDER BY v DESC LIMIT 2", [(COUNT - 1,), (COUNT - 2,)]),
        ("SELECT max(v) FROM t WHERE v::VARCHAR LIKE '%98'", [(5998,)]),
    ]:
        assert con.execute(sql).fetchall() == rows


def test_a_server_is_known_by_its_version_and_its_hosts():
    assert Capabilities.of(25, ["cluster0.abc.mongodb.net"]) == Capabilities()
    assert not Capabilities.of(9, ["localhost"]).has("$dateTrunc")
    assert not Capabilities.of(13, ["a.cluster-b.us-east-1.docdb.amazonaws.com"]).has("$unionWith")
    assert Capabilities.of(21, ["shop.mongo.cosmos.azure.com"]).throttles


@pytest.mark.parametrize("service", [Atlas, DocumentDB8])
def test_many_collections_as_one_table(behind, db, service):
    for number in range(55):
        db[f"log_{number:02}"].insert_many([{"k": 0, "v": number}, {"k": 1, "v": 1}])
    proxy, con = behind(service, pushdown="max")
    logs = "read_collections('log_*')"
    for sql, rows in [
        (f"SELECT count(*) FROM (SELECT v FROM {logs} LIMIT 7 OFFSET 100)", [(7,)]),
        (
            f"SELECT k, count(*) FROM {logs} GROUP BY k HAVING count(*) > 50 ORDER BY k",
            [(0, 55), (1, 55)],
        ),
        (f"SELECT _collection FROM {logs} ORDER BY v DESC LIMIT 1", [("log_54",)]),
    ]:
        assert con.execute(sql).fetchall() == rows
    assert len(con.execute(f"SELECT v FROM {logs} LIMIT 3").fetchall()) == 3
    assert len(proxy.refused) == 1
    assert "collections: 55, each" in con.execute(f"EXPLAIN FROM {logs}").fetchone()[1]


@pytest.mark.parametrize("service", SERVICES)
def test_analyze_finds_a_field_outside_the_sample(behind, db, service):
    odd_documents.fill(db.t, {"v": 1}, {"v": 1.5, "rare": True})
    _, con = behind(service, sample_size=odd_documents.SAMPLE)
    con.execute("ANALYZE t")
    described = [row[:2] for row in con.execute("DESCRIBE t").fetchall()]
    assert described == [("_id", "BIGINT"), ("v", "DOUBLE"), ("rare", "BOOLEAN")]


@pytest.mark.parametrize("service", [DocumentDB8, CosmosDB])
def test_a_snapshot_is_refused_by_name(behind, db, service):
    fill(db, 10)
    _, con = behind(service, snapshot=True)
    with pytest.raises(mongosql.NotSupportedError, match="snapshot reads"):
        con.execute("SELECT v FROM t")


def test_a_server_that_tells_no_time_has_no_snapshot(behind, db):
    class Timeless(Service):
        def passed_on(self, command, send):
            return {key: value for key, value in send().items() if key != "operationTime"}

    fill(db, 10)
    with pytest.raises(mongosql.NotSupportedError, match="snapshot reads"):
        behind(Timeless, snapshot=True)[1].execute("SELECT v FROM t")


def test_a_transaction_reads_without_cursors(behind, db, monkeypatch):
    monkeypatch.setattr("mongosql.scan.cursors.transaction_reads.PAGE", 1700)
    fill(db)
    proxy, con = behind(DocumentDB5, pushdown="max")
    con.execute("DELETE FROM t WHERE _id = 0")
    assert sorted(con.execute("SELECT v FROM t").fetchall()) == [(n,) for n in range(1, COUNT)]
    assert len(set(con.execute("SELECT v, count(*) FROM t GROUP BY v").fetchall())) == COUNT - 1
    assert con.execute(
        "SELECT count(*) FROM t WHERE date_trunc('day', made) = made"
    ).fetchall() == [(COUNT - 1,)]
    assert con.execute("SELECT v FROM t ORDER BY v LIMIT 3000").fetchall()[-1] == (3000,)
    con.commit()
    assert db.t.count_documents({}) == COUNT - 1
    assert len(proxy.refused) == len(set(proxy.refused)) == 2


def test_a_scan_outlasts_throttling_of_every_getmore(behind, db):
    class Throttling(CosmosDB):
        def is_throttled(self, name, command):
            return name == "getMore" and command["batchSize"] == wire.LATER_BATCHES

    fill(db, 9000)
    _, con = behind(Throttling)
    assert sorted(con.execute("SELECT v FROM t").fetchall()) == [(n,) for n in range(9000)]


def test_endless_throttling_is_named(behind, db, monkeypatch):
    monkeypatch.setattr("mongosql.scan.client.retry.MAX_THROTTLED_ATTEMPTS", 3)
    fill(db, 10)
    proxy, con = behind(CosmosDB)
    proxy.share = 1
    with pytest.raises(mongosql.OperationalError, match="too frequent"):
        con.execute("SELECT v FROM t")


def test_atlas_lets_a_user_read_one_collection(behind, db):
    def is_forbidden(name, command):
        lists_all = name == "listCollections" and not command.get("authorizedCollections")
        return (
            lists_all or name == "listIndexes" or command[name] in ("_mongosql_catalog", "secret")
        )

    fill(db, 10)
    db.secret.insert_one({"v": 1})
    _, con = behind(
        refusing(is_forbidden, 8000, "user is not allowed to do action [find] on [a.b]")
    )
    assert con.execute("SELECT v FROM t WHERE v = 3").fetchall() == [(3,)]
    with pytest.raises(mongosql.OperationalError, match="refused access"):
        con.execute("SELECT v FROM secret")


def test_the_owner_is_the_user_of_the_uri_without_connection_status(behind, monkeypatch):
    proxy, con = behind(CosmosDB)
    server = con._session.catalog.names.servers[""]
    named = proxy.uri.replace("//", "//ann%40shop:secret@")
    monkeypatch.setattr(server.deployment, "address", type(server.deployment.address)(named, ()))
    assert server.user == "ann@shop"


class WithoutKills(Atlas):
    def refusal(self, name, command):
        return failure(115, "Not supported") if name == "killOp" else super().refusal(name, command)


@pytest.fixture
def slow_view(db):
    db.t.insert_many({"_id": n, "v": n} for n in range(3000))
    numbers = {"$range": [0, {"$add": [50_000, "$v"]}]}
    total = {"$reduce": {"input": numbers, "initialValue": 1, "in": {"$add": ["$$value", 1]}}}
    db.create_collection("slow", viewOn="t", pipeline=[{"$match": {"$expr": total}}])


@pytest.mark.parametrize("service", [Atlas, WithoutKills])
@pytest.mark.parametrize("table", ["slow", "declared"])
def test_a_timeout_stops_the_server_without_kill_sessions(behind, db, slow_view, service, table):
    proxy, con = behind(service, timeout=1)
    con.execute("CREATE TEMPORARY MAPPING declared EXTERNAL NAME slow (v BIGINT)")
    with pytest.raises(mongosql.OperationalError, match=r"timeout of 1 s\.$"):
        con.execute(f"SELECT v FROM {table}")
    assert not operations(db)
    assert len(proxy.sent("killSessions")) == 1


def test_a_stop_that_the_server_has_not_confirmed_is_reported(behind, db, monkeypatch):
    class Holding(WithoutKills):
        def passed_on(self, command, send):
            if "update" in command:
                eventually(lambda: released)
            return NotImplemented

    released = []
    fill(db, 10)
    proxy, con = behind(Holding, timeout=2, autocommit=True)
    with pytest.raises(mongosql.OperationalError, match=r"not confirmed the stop.*may still write"):
        con.execute("UPDATE t SET v = 0")
    released.append(True)
    assert 0 < proxy.sent("update")[0]["maxTimeMS"] < 2500
    eventually(lambda: db.t.count_documents({"v": 0}) == 10)


def test_kills_grow_rarer(behind, db, slow_view):
    class Deaf(Service):
        def refusal(self, name, command):
            return failure(1, "busy") if name == "killSessions" else None

    proxy, con = behind(Deaf, timeout=0.5)
    with pytest.raises(mongosql.OperationalError, match="timeout"):
        con.execute("SELECT v FROM slow")
    assert 0 < len(proxy.sent("killSessions")) < 10


@pytest.fixture
def indexes_required(client):
    yield lambda: client.admin.command("setParameter", notablescan=True)
    client.admin.command("setParameter", notablescan=False)


def test_a_server_that_requires_indexes(connect, db, indexes_required):
    fill(db)
    db.t.create_index("v")
    con = connect(autocommit=True)
    con.execute("CREATE TABLE other (a INTEGER)")
    indexes_required()
    con = connect(autocommit=True)
    assert con.execute("SELECT v FROM t WHERE _id = 5").fetchall() == [(5,)]
    assert len(con.execute("SELECT made FROM t WHERE v >= 10").fetchall()) == COUNT - 10
    assert con.execute("UPDATE t SET v = v + 1 WHERE _id = 0").rowcount == 1
    assert con.execute("CREATE TABLE copied AS FROM t").rowcount == COUNT
    with pytest.raises(mongosql.ProgrammingError, match="nothing"):
        con.execute("SELECT nothing FROM t")
    unindexed = "SELECT count(*) FROM t WHERE made = '2024-01-01'"
    with pytest.raises(mongosql.OperationalError, match="no index serves"):
        con.execute(unindexed)
    assert connect(pushdown="off").execute(unindexed).fetchall() == [(100,)]


def test_a_change_stream_with_opaque_tokens(behind, db):
    fill(db, 1)
    proxy, con = behind(DocumentDB8, timeout=30)
    mapping = "CREATE OR REPLACE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream"
    sql = "SELECT resumeToken, fullDocument.v FROM c WHERE fullDocument.v > 0"
    cursor = con.execute(mapping).execute(sql)
    proxy.lose_first_reply_to("getMore")
    db.t.insert_many({"_id": n, "v": n} for n in (1, 2))
    (token, first), (_, second) = cursor.fetchone(), cursor.fetchone()
    assert (first, second, proxy.lost) == (1, 2, ["getMore"])
    con.execute(f"{mapping} OPTIONS ('startAt' = '{token}')")
    assert con.execute(sql).fetchone()[1] == 2


def test_through_a_load_balancer(client, connect, db):
    class Balancer(Service):
        def passed_on(self, command, send):
            if not command.pop("loadBalanced", False):
                return NotImplemented
            return send(command) | {"serviceId": ObjectId(bytes(12))}

    fill(db)
    with Balancer(client.address) as proxy:
        balanced = proxy.uri.replace("directConnection", "loadBalanced")
        with connect(uri=balanced, timeout=60, readers=2) as con:
            assert len(con.execute("SELECT v FROM t").fetchall()) == COUNT
            assert con.execute("UPDATE t SET v = v * v WHERE v < 3").rowcount == 3
            assert len(con.execute("SELECT v FROM t").fetchall()) == COUNT
    assert db.t.find_one(2)["v"] == 4
