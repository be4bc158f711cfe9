"""On a sharded cluster, a copy is used for as long as `max_staleness` allows its proof."""

import contextlib
import re
import threading
import uuid

import deployments
import pymongo
import pytest
from cached import data_files, is_cached, notes, rows
from servers import eventually, failing

import mongosql
from mongosql.cache import id_index

pytestmark = pytest.mark.slow

SUM = "SELECT count(*), sum(n) FROM t"
NEVER_STALE = 1e-6  # seconds
CACHE_WORK = "changeStream|currentOp|atClusterTime"


@pytest.fixture(scope="module")
def cluster():
    with deployments.two_shards(has_secondary=True) as cluster:
        yield cluster


@pytest.fixture
def db(cluster):
    """Through the second router. In `t`, a negative `k` is on one shard and any other on the other."""
    with pymongo.MongoClient(cluster.routers[1].uri) as client:
        db = client[f"test_{uuid.uuid4().hex}"]
        client.admin.command("enableSharding", db.name, primaryShard="left")
        client.admin.command("shardCollection", db.t.full_name, key={"k": 1})
        client.admin.command("split", db.t.full_name, middle={"k": 0})
        client.admin.command("moveChunk", db.t.full_name, find={"k": 0}, to="right")
        db.t.insert_many({"_id": k, "k": k, "n": 1} for k in range(-200, 200))
        yield db


@pytest.fixture
def caching(cluster, db, folder, spy):
    """Connects through the first router, which hears nothing of the other's writes."""
    with contextlib.ExitStack() as stack:

        def connect(max_staleness, uri=cluster.routers[0].uri):
            options = {"autocommit": True, "sample_size": 20, "event_listeners": [spy]}
            return stack.enter_context(
                mongosql.connect(uri, db.name, cache=folder, max_staleness=max_staleness, **options)
            )

        yield connect


def stored_sum(db):
    values = [document["n"] for document in db.t.find()]
    return [(len(values), sum(values))]


def reads_all(spy):
    """Whether a scan or a load has read `t`, as opposed to a read by ids."""
    pipelines = [str(each["pipeline"]) for each in spy.commands if each.get("aggregate") == "t"]
    return any("$changeStream" not in text and "$match" not in text for text in pipelines)


def test_without_max_staleness_mongodb_is_read(caching, db, folder):
    cached = caching(0)
    assert rows(cached, SUM) == stored_sum(db)
    assert "needs max_staleness" in notes(cached, SUM)["t"]
    assert not data_files(folder)


def test_a_proof_is_used_without_a_command_until_the_connection_writes(caching, cluster, db, spy):
    cached = caching(1000, cluster.uri)
    before = stored_sum(db)
    assert rows(cached, SUM) == before
    db.t.insert_one({"_id": 1000, "k": 5, "n": 5})
    spy.clear()
    assert (rows(cached, SUM), spy.commands) == (before, [])
    for k in (-1, 1, -2, 2):
        cached.execute("UPDATE t SET n = n + 1 WHERE k = ?", [k])
        spy.clear()
        assert (rows(cached, SUM), reads_all(spy)) == (stored_sum(db), False)


def test_an_expired_proof_is_renewed_from_the_stream(caching, db, spy):
    cached = caching(NEVER_STALE)
    rows(cached, SUM)
    assert reads_all(spy)
    for write in [
        lambda: db.t.insert_one({"_id": 1000, "k": -1, "n": 5}),
        lambda: db.t.update_many({"k": {"$in": [-3, 3]}}, {"$inc": {"n": 1}}),
        lambda: db.t.update_one({"k": 7}, {"$set": {"k": -7, "n": 9}}),
        lambda: db.client.admin.command("moveChunk", db.t.full_name, find={"k": -1}, to="right"),
        lambda: db.t.delete_one({"k": -9}),
        lambda: None,
    ]:
        write()
        spy.clear()
        assert (rows(cached, SUM), reads_all(spy)) == (stored_sum(db), False)
    db.t.drop()
    db.t.insert_one({"n": 3})
    assert rows(cached, SUM) == stored_sum(db)
    assert is_cached(cached, SUM)


@pytest.mark.parametrize("staleness", [NEVER_STALE, 0.5])
def test_a_transaction_across_shards_never_shows_in_part(caching, db, staleness):
    db.u.insert_one({"_id": 0, "n": 0})
    db.create_collection("other", viewOn="u", pipeline=[])
    total = "SELECT (SELECT sum(n) FROM t) + (SELECT sum(n) FROM other)"
    stop = threading.Event()

    def move(session):
        db.t.update_one({"k": -1}, {"$inc": {"n": -3}}, session=session)
        db.t.update_one({"k": 1}, {"$inc": {"n": 2}}, session=session)
        db.u.update_one({"_id": 0}, {"$inc": {"n": 1}}, session=session)

    def transfer():
        with db.client.start_session() as session:
            while not stop.wait(0.02):
                session.with_transaction(move)

    cached, mover = caching(staleness), threading.Thread(target=transfer)
    mover.start()
    try:
        totals = set()
        while db.u.find_one()["n"] < 40 or not totals:
            totals.update(rows(cached, total))
    finally:
        stop.set()
        mover.join()
    assert totals == {(400,)}
    assert notes(cached, total)["t"].startswith("400 rows")


@pytest.mark.parametrize("has_index", [False, True])
def test_two_shards_have_the_same_ids(caching, db, monkeypatch, has_index):
    if has_index:
        monkeypatch.setattr(id_index, "index_pays", lambda rows, sought: rows > 0)
        monkeypatch.setattr(id_index, "BATCH_ROWS", 7)
    db.t.insert_many({"_id": k, "k": -k - 1000, "n": 2} for k in range(20))
    cached = caching(NEVER_STALE)
    rows(cached, SUM)
    db.t.update_many({"k": {"$gte": 0, "$lt": 20}}, {"$inc": {"n": 5}})
    assert rows(cached, SUM) == stored_sum(db)
    stored = sorted((document["k"], document["n"]) for document in db.t.find())
    assert sorted(rows(cached, "SELECT k, n FROM t")) == stored
    db.t.update_one({"k": 5}, {"$set": {"n": {"not": "a number"}}})
    negative = [n for k, n in stored if k < 0]
    assert rows(cached, f"{SUM} WHERE k < 0") == [(len(negative), sum(negative))]


def test_a_shard_that_commits_nothing(caching, cluster, db, spy, folder, monkeypatch):
    patient, cached = caching(1000), caching(NEVER_STALE)
    before = rows(patient, SUM)
    files = data_files(folder)
    with deployments.without_commits(cluster.shards[1]):
        db.t.with_options(write_concern=pymongo.WriteConcern(w=1)).insert_one({"k": 1, "n": 5})
        assert rows(cached, SUM) == stored_sum(db)
        spy.clear()
        assert rows(cached, SUM) == stored_sum(db)
        assert not re.search(CACHE_WORK, str(spy.commands))
        assert "every shard" in notes(cached, SUM)["t"]
        assert (rows(patient, SUM), data_files(folder)) == (before, files)
    monkeypatch.setattr("mongosql.cache.lag.QUIET_SECONDS", 0)
    spy.clear()
    eventually(lambda: is_cached(cached, SUM))
    assert (rows(cached, SUM), reads_all(spy)) == (stored_sum(db), False)


def test_a_lagging_analytics_node(caching, cluster, db, spy, folder, monkeypatch):
    cached = caching(NEVER_STALE, f"{cluster.routers[0].uri}&readPreference=secondaryPreferred")
    before = stored_sum(db)
    assert (rows(cached, SUM), is_cached(cached, SUM)) == (before, True)
    files = data_files(folder)
    with deployments.stalled(cluster.secondary):
        db.t.insert_one({"k": 1, "n": 5})
        assert rows(cached, SUM) == before
        spy.clear()
        assert (rows(cached, SUM), data_files(folder)) == (before, files)
        assert not re.search(CACHE_WORK, str(spy.commands))
    monkeypatch.setattr("mongosql.cache.lag.QUIET_SECONDS", 0)
    spy.clear()
    eventually(lambda: is_cached(cached, SUM))
    assert (rows(cached, SUM), reads_all(spy)) == (stored_sum(db), False)


def test_the_copy_is_kept_when_a_router_restarts(caching, cluster, db, folder):
    rows(caching(1000), SUM)
    files = data_files(folder)
    cluster.routers[0].stop()
    cluster.routers[0].start()
    cached = caching(1000)
    assert (rows(cached, SUM), data_files(folder)) == (stored_sum(db), files)
    assert is_cached(cached, SUM)


def test_a_write_while_one_shard_ran_standalone(caching, cluster, db):
    cached, shard = caching(NEVER_STALE), cluster.shards[0]
    assert (rows(cached, SUM), is_cached(cached, SUM)) == ([(400, 400)], True)
    command = shard._command
    shard.stop(gently=True)
    shard._command = [each for each in command if each not in ("--shardsvr", "--replSet=left")]
    shard.start()
    with pymongo.MongoClient(shard.uri) as alone:
        alone[db.name].t.update_one({"_id": -1}, {"$set": {"n": 8}})
    shard.stop(gently=True)
    shard._command = command
    shard.start()
    assert stored_sum(db) == [(400, 407)]
    eventually(lambda: "restarted" not in notes(cached, SUM)["t"], 60)
    assert (rows(cached, SUM), is_cached(cached, SUM)) == ([(400, 407)], True)


def test_a_login_that_may_not_list_transactions(caching, cluster):
    cached = caching(1000)
    rows(cached, "SELECT n FROM t LIMIT 1")
    with (
        pymongo.MongoClient(cluster.routers[0].uri) as router,
        failing(router, ["aggregate"], errorCode=13, namespace="admin.$cmd.aggregate"),
    ):
        assert "inprog" in notes(cached, SUM)["t"]
