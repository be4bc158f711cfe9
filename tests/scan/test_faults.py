"""Cursors that are lost and connections that break, in the middle of reads and writes."""

import threading
from datetime import datetime

import deployments
import pymongo
import pytest
from bson import ObjectId
from relay import Relay
from servers import eventually, failing, idle_cursors, major_version

import mongosql

COUNT = 6000
EVERY = list(range(COUNT))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("mongosql.scan.cursors.wire.FIRST_BATCH", 100)
    monkeypatch.setattr("mongosql.scan.cursors.wire.LATER_BATCHES", 100)


def fill(db):
    """The natural order is not that of `_id`."""
    db.t.insert_many({"_id": n * 7919 % COUNT, "n": n} for n in EVERY)


def started(con, db, sql="SELECT n FROM t"):
    """A result of which some rows are out, while its cursors wait on the server."""
    cursor = con.execute(sql)
    rows = cursor.fetchmany(450)
    eventually(lambda: idle_cursors(db))
    return cursor, [n for (n,) in rows]


def kill_cursors(db):
    def kill():
        ids = [op["cursor"]["cursorId"] for op in idle_cursors(db)]
        return ids and db.command("killCursors", "t", cursors=ids)["cursorsKilled"]

    eventually(kill)


def rest(cursor):
    return [n for (n,) in cursor.fetchall()]


@pytest.mark.parametrize("readers", [1, 3])
def test_a_killed_cursor(connect, db, readers):
    fill(db)
    cursor, found = started(connect(buffer_size=0, readers=readers), db)
    for _ in range(4):
        kill_cursors(db)
        found += [n for (n,) in cursor.fetchmany(900)]
    assert sorted(found + rest(cursor)) == EVERY


@pytest.mark.parametrize("readers", [1, 3])
@pytest.mark.parametrize(
    "fault",
    [{"closeConnection": True}, *({"errorCode": code} for code in (43, 237, 11602))],
    ids=str,
)
def test_failures_of_getmore(connect, db, readers, fault):
    fill(db)
    cursor, found = started(connect(buffer_size=0, readers=readers, heartbeatFrequencyMS=500), db)
    with failing(db.client, ["getMore"], 3, **fault):
        assert sorted(found + rest(cursor)) == EVERY
    eventually(lambda: not idle_cursors(db))


def test_an_ordered_result_keeps_its_order(connect, db):
    fill(db)
    db.t.create_index("n")
    con = connect(pushdown="max", buffer_size=0)
    sql = "SELECT n FROM t ORDER BY n DESC LIMIT 5000"
    con.execute(sql)
    with failing(db.client, ["getMore", "aggregate"], 3, closeConnection=True):
        assert rest(con.execute(sql)) == EVERY[::-1][:5000]


@pytest.mark.parametrize(
    "command", ["aggregate", "find", "count", "listCollections", "listIndexes"]
)
def test_a_connection_that_breaks_before_the_scan(con, db, command):
    fill(db)
    with failing(db.client, [command], 3, closeConnection=True):
        assert con.execute("SELECT sum(n) FROM t WHERE _id >= 0").fetchall() == [(sum(EVERY),)]


def test_a_failure_that_lasts_is_raised_again_and_again(connect, db):
    fill(db)
    cursor, _ = started(connect(buffer_size=0), db)
    with (
        failing(db.client, ["getMore"], 1000, errorCode=43),
        pytest.raises(mongosql.OperationalError),
    ):
        cursor.fetchall()
    with pytest.raises(mongosql.OperationalError):
        cursor.fetchone()


@pytest.mark.parametrize("readers", [1, 2])
def test_a_scan_resumes_among_writes_and_ids_of_every_type(connect, db, monkeypatch, readers):
    monkeypatch.setattr("mongosql.scan.cursors.ledger.HELD_BYTES", 30_000)
    kinds = [lambda n: n, lambda n: f"${n}", lambda n: {"k": n}, lambda n: ObjectId(f"{n:024}")]
    kinds += [lambda n: n + 0.5, lambda n: datetime.fromtimestamp(n), lambda n: b"%d" % n]
    db.t.insert_many({"_id": kinds[n % len(kinds)](n), "n": n} for n in EVERY)
    cursor, found = started(connect(buffer_size=0, readers=readers), db)
    for _ in range(6):
        db.t.delete_many({"n": {"$in": found[:-300]}})
        db.t.update_many({"n": {"$in": found}}, {"$inc": {"n": COUNT}})
        kill_cursors(db)
        found += [n for (n,) in cursor.fetchmany(600)]
    assert sorted(found + rest(cursor)) == EVERY


def through_a_view(db):
    """Its documents need have no key, so it can only be replayed."""
    fill(db)
    db.create_collection("v", viewOn="t", pipeline=[{"$unset": "_id"}])
    return "SELECT n FROM v"


def test_a_view_is_resumed_if_it_starts_as_before(connect, db):
    cursor, found = started(connect(buffer_size=0), db, through_a_view(db))
    with failing(db.client, ["getMore"], 2, errorCode=43):
        assert found + rest(cursor) == EVERY


@pytest.mark.parametrize(
    ("table", "readers", "change"),
    [
        ("v", 1, lambda t: t.delete_one({"n": 5})),
        ("v", 1, lambda t: t.update_one({"n": 5}, {"$set": {"n": -1}})),
        ("t", 1, lambda t: t.drop()),
        ("t", 3, lambda t: t.drop()),
    ],
)
def test_a_scan_that_cannot_be_resumed_says_so(connect, db, table, readers, change):
    through_a_view(db)
    cursor, found = started(connect(buffer_size=0, readers=readers), db, f"SELECT n FROM {table}")
    change(db.t)
    db.client.admin.command("killSessions", [{"id": op["lsid"]["id"]} for op in idle_cursors(db)])
    with pytest.raises(mongosql.OperationalError, match="without missing or repeating rows"):
        found.extend(n for (n,) in cursor)
    assert len(found) == len(set(found))


def test_a_snapshot_is_resumed_whatever_has_changed(connect, db):
    cursor, found = started(connect(buffer_size=0, snapshot=True), db, through_a_view(db))
    db.t.delete_many({"n": {"$mod": [2, 0]}})
    with failing(db.client, ["getMore"], errorCode=43):
        assert found + rest(cursor) == EVERY


def test_a_statement_that_has_handed_out_nothing_starts_again(con, db):
    fill(db)
    sql = "SELECT count(*), median(n) FROM t"
    con.execute(sql)
    blocked = {"blockConnection": True, "blockTimeMS": 500, "errorCode": 43}
    deleter = threading.Thread(
        target=lambda: eventually(lambda: idle_cursors(db)) and db.t.delete_many({"n": {"$lt": 11}})
    )
    with failing(db.client, ["getMore"], **blocked):
        deleter.start()
        assert con.execute(sql).fetchall() == [(COUNT - 11, (11 + COUNT - 1) / 2)]
    deleter.join()


def test_a_transaction_does_not_outlive_its_cursor(con, db):
    fill(db)
    con.execute("DELETE FROM t WHERE _id = 0")
    with (
        failing(db.client, ["getMore"], skip=0, errorCode=43),
        pytest.raises(mongosql.OperationalError, match="aborted"),
    ):
        con.execute("SELECT n FROM t")
    con.rollback()
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(COUNT,)]


@pytest.fixture(scope="module")
def own_server():
    """It can be restarted, and ends a cursor that has been idle for a moment."""
    settings = [
        *(["enableTimeoutOfInactiveSessionCursors=true"] if major_version() >= 5 else []),
        "cursorTimeoutMillis=1500",
        "clientCursorMonitorFrequencySecs=1",
    ]
    with (
        deployments.single(*(f"--setParameter={setting}" for setting in settings)) as server,
        pymongo.MongoClient(server.uri, journal=True) as client,
    ):
        fill(client.shop)
        yield server, client.shop


@pytest.mark.parametrize("readers", [1, 3])
@pytest.mark.parametrize("fault", ["idle", "crash", "shutdown"])
@pytest.mark.slow
def test_an_expired_cursor_and_a_restart(own_server, readers, fault):
    server, db = own_server
    with mongosql.connect(server.uri, db.name, buffer_size=0, readers=readers) as con:
        cursor, found = started(con, db)
        if fault == "idle":
            eventually(lambda: not idle_cursors(db))
        else:
            server.stop(gently=fault == "shutdown")
        comeback = threading.Thread(target=None if fault == "idle" else server.start)
        comeback.start()
        assert sorted(found + rest(cursor)) == EVERY
        comeback.join()


@pytest.mark.slow
def test_a_server_that_stays_away(own_server):
    server, db = own_server
    with mongosql.connect(server.uri, db.name, buffer_size=0, serverSelectionTimeoutMS=300) as con:
        cursor, _ = started(con, db)
        server.stop()
        try:
            with pytest.raises(mongosql.OperationalError, match="Cannot reach MongoDB"):
                cursor.fetchall()
        finally:
            server.start()


BEFORE = [{"_id": n, "n": 0} for n in range(3)]
WRITES = {
    "INSERT INTO t (n) VALUES (7), (8)": [0, 0, 0, 7, 8],
    "INSERT INTO t (n) SELECT n + 1 FROM t": [0, 0, 0, 1, 1, 1],
    "UPDATE t SET n = n + 1": [1, 1, 1],
    "UPDATE t SET n = n + 1 WHERE _id = 1": [0, 0, 1],
    "UPDATE t SET n = n + 1 WHERE md5(_id::TEXT) > ''": [1, 1, 1],
    "UPDATE t SET n = n + 1 RETURNING n": [1, 1, 1],
    "INSERT INTO t VALUES (1, 5), (3, 5) ON CONFLICT DO UPDATE SET n = n + excluded.n": [
        0,
        0,
        5,
        5,
    ],
    "DELETE FROM t WHERE _id = (SELECT min(_id) FROM t)": [0, 0],
}


@pytest.mark.parametrize("sql", WRITES)
@pytest.mark.parametrize("setting", ["autocommit", "transaction", "standalone"])
@pytest.mark.mostly_slow
def test_a_write_whose_reply_is_lost_is_not_applied_twice(request, db, setting, sql):
    uri = request.getfixturevalue("standalone" if setting == "standalone" else "uri")
    with pymongo.MongoClient(uri) as client, Relay(client.address) as relay:
        table = client[db.name].t
        table.insert_many(BEFORE)
        with mongosql.connect(relay.uri, db.name, autocommit=setting != "transaction") as con:
            relay.lose_first_reply_to(
                "insert", "update", "delete", "findAndModify", "commitTransaction"
            )
            try:
                con.execute(sql)
                con.commit()
                failure = None
            except mongosql.OperationalError as error:
                failure = str(error)
                con.rollback()
        after = sorted(document["n"] for document in table.find())
    assert relay.lost
    if failure is None:
        assert after == WRITES[sql]
    elif setting == "transaction":
        assert after == [0, 0, 0]
    else:  # MongoDB cannot repeat this write safely, so nobody knows how far it came.
        assert "At least" in failure
        assert set(after) <= {0, *WRITES[sql]}
        assert sum(after) <= sum(WRITES[sql])
