"""The connections of a process share a client and what it has learned, within one login."""

import threading

import deployments
import pytest
from odd_documents import COUNT, RARE, SAMPLE, fill, outcome
from servers import eventually
from services import Service

import mongosql
from mongosql.catalog import deployment


def columns(con, table="t"):
    return {row[0]: row[1] for row in con.execute(f"DESCRIBE {table}")}


def client_of(con):
    return con._session.deployment.client


def test_a_new_connection_samples_and_measures_nothing_again(behind, connect, db):
    db.t.insert_many({"_id": n, "g": n % 7} for n in range(6000))
    db.u.insert_many({"k": n} for n in range(6000))
    proxy, first = behind(Service)
    sql = "SELECT count(*) FROM t JOIN u ON k = t._id WHERE g = 0"
    assert first.execute(sql).fetchall() == [(858,)]
    first.close, _ = int, first.close()
    proxy.commands.clear()
    assert connect(uri=proxy.uri).execute(sql).fetchall() == [(858,)]
    # After a write, even the server's own, a new connection reads two more times for each table.
    assert len(proxy.sent("aggregate")) in (2, 4, 6)
    db.t.insert_one({"_id": 6000, "g": 1})
    proxy.commands.clear()
    assert connect(uri=proxy.uri).execute(sql).fetchall() == [(858,)]
    assert len(proxy.sent("aggregate")) == 6
    assert not [command for command in proxy.commands if "client" in command]  # No handshake.


@pytest.mark.parametrize("sample_size", [SAMPLE, 1000])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda t: t.insert_one({"_id": COUNT, "new": True}), {"v": "VARCHAR", "old": "BIGINT", "new": "BOOLEAN"}),
        (lambda t: t.update_one({"_id": 1}, {"$set": {"v": 1}}), {"v": "BIGINT", "old": "BIGINT"}),
        (lambda t: t.update_many({}, {"$rename": {"old": "new"}}), {"v": "VARCHAR", "new": "BIGINT"}),
        (lambda t: t.delete_many({}) and t.insert_many({"_id": n, "x": 0.5} for n in range(COUNT)), {"x": "DOUBLE"}),
    ],
    ids=["added", "mended", "renamed", "rewritten"],
)  # fmt: skip
def test_a_new_connection_sees_what_a_new_sample_would(connect, db, sample_size, change, expected):
    fill(db.t, lambda n: {"v": n, "old": n}, {1: {"v": "text"}})
    assert columns(connect(sample_size=sample_size))["v"] == "VARCHAR"
    change(db.t)
    assert columns(connect(sample_size=sample_size)) == {"_id": "BIGINT", **expected}


def test_what_a_connection_adds_to_a_schema_stays_its_own(sampling, db):
    fill(db.t, {"v": 1}, {"v": 1.5, "rare": 1})
    first, second = sampling(), sampling()
    assert outcome(first, f"FROM t WHERE _id = {RARE}")[0] == [(RARE, 1.5, 1)]
    assert columns(second) == columns(sampling()) == {"_id": "BIGINT", "v": "BIGINT"}


def test_uncommitted_and_hidden_documents_show_in_no_other_schema(connect, db):
    db.create_collection("t")
    writer = connect()
    writer.execute("INSERT INTO t (secret) VALUES (1)")
    assert "secret" in columns(writer)
    assert "secret" not in columns(connect())
    db.notes.insert_many([{"owner": "ann", "hers": 1}, {"owner": "bob", "his": 1}])
    connect().execute(
        "CREATE MAPPING notes OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')"
    )
    for principal, own in [("ann", "hers"), ("bob", "his")]:
        assert columns(connect(principal=principal), "notes").keys() == {"_id", "owner", own}


def test_only_equal_arguments_share_a_client(connect):
    assert client_of(connect()) is client_of(connect(database="other", timeout=5))
    assert client_of(connect()) is not client_of(connect(appName="other"))
    for options in [{"authMechanism": "MONGODB-AWS"}, {"authmechanism": "MONGODB-X509"}]:
        address = deployment.ServerAddress("mongodb://127.0.0.1:9", tuple(options.items()))
        acquired = [deployment.acquire(address) for _ in range(2)]
        assert acquired[0] is not acquired[1]


def test_an_idle_client_is_closed(connect, client, monkeypatch):
    def sockets():
        stages = [{"$currentOp": {"idleConnections": True}}, {"$match": {"appName": "idle"}}]
        return list(client.admin.aggregate(stages))

    monkeypatch.setattr(deployment, "IDLE_SECONDS", 0.5)
    with connect(appName="idle") as con:
        shared = client_of(con)
    with connect(appName="idle") as con:
        assert client_of(con) is shared
        assert sockets()
    eventually(lambda: not sockets())
    assert connect(appName="idle").execute("SELECT 1").fetchall() == [(1,)]


def test_threads_share_plans_and_schemas(uri, db):
    fill(db.t, lambda n: {"g": n % 4}, {"g": 9, "rare": 1})
    answers = {}

    def work(group):
        for turn in range(5):
            with mongosql.connect(uri, db.name, sample_size=SAMPLE) as con:
                sql = f"SELECT count(*), min(b._id) FROM (FROM t WHERE g = {group}) a JOIN t b USING (_id)"
                answers[group, turn] = con.execute(sql).fetchone()

    threads = [threading.Thread(target=work, args=[group]) for group in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert answers == {(g, turn): (100 - (g == RARE % 4), g) for g in range(4) for turn in range(5)}


def test_logins_learn_nothing_from_each_other():
    with deployments.with_logins() as (server, root):
        root.shop.t.insert_one({"_id": 1, "secret": 1})
        for name, role in [("ann", "readAnyDatabase"), ("bob", "clusterMonitor")]:
            root.admin.command("createUser", name, pwd=name, roles=[role])

        def describe(name, password=None):
            with mongosql.connect(
                server.uri, "shop", username=name, password=password or name
            ) as con:
                return columns(con)

        assert "secret" in describe("ann")
        with pytest.raises(mongosql.Error) as refused:
            describe("bob")
        assert "secret" not in str(refused.value)
        with pytest.raises(mongosql.OperationalError, match="refused the login"):
            describe("ann", "wrong")
        root.admin.command("revokeRolesFromUser", "ann", roles=["readAnyDatabase"])
        with pytest.raises(mongosql.Error):
            describe("ann")
        root.admin.command("dropUser", "ann")
        with pytest.raises(mongosql.OperationalError, match="refused the login"):
            describe("ann")
        root.admin.command("createUser", "ann", pwd="ann", roles=["readAnyDatabase"])
        assert "secret" in describe("ann")
