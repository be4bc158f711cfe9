"""While members lag, a statement reads MongoDB without waiting, and the copy is kept."""

import contextlib
import uuid

import deployments
import pymongo
import pytest
from cached import data_files, is_cached, notes, rows
from pymongo import WriteConcern
from servers import eventually, idle_cursors

import mongosql

pytestmark = pytest.mark.slow

SUM = "SELECT count(*), sum(n) FROM t"


@pytest.fixture(scope="module")
def three():
    with deployments.three_members(chainingAllowed=False, electionTimeoutMillis=10_000) as three:
        yield three


@pytest.fixture
def secondaries(three):
    primary = three.primary()
    return [member for member in three.members if member is not primary]


@pytest.fixture
def t(three):
    """All members have its documents. Later writes wait only for the primary."""
    with pymongo.MongoClient(three.uri, w=1) as client:
        t = client[f"test_{uuid.uuid4().hex}"].t
        everywhere(t).insert_many({"_id": n, "n": 1} for n in range(400))
        yield t


@pytest.fixture
def caching(three, t, folder, spy):
    with contextlib.ExitStack() as stack:

        def connect(**options):
            usual = {"cache": folder, "autocommit": True, "timeout": 20, "event_listeners": [spy]}
            connection = mongosql.connect(three.uri, t.database.name, **usual | options)
            return stack.enter_context(connection)

        yield connect


@pytest.fixture
def analytics(three, secondaries):
    """The options of a connection that reads only the first secondary."""
    tag = f"n:{three.members.index(secondaries[0])}"
    return {"readPreference": "secondary", "readPreferenceTags": tag}


def everywhere(collection):
    return collection.with_options(write_concern=WriteConcern(w=3))


def stored_sum(member, t):
    with pymongo.MongoClient(member.uri, readPreference="nearest") as own:
        values = [document["n"] for document in own[t.database.name].t.find()]
    return [(len(values), sum(values))]


def reads_through_at_once(connection, spy, expected):
    spy.clear()
    assert rows(connection, SUM) in expected
    assert spy.count("hello") <= 4  # One for the latest write, and one for each member.
    assert not spy.streams()
    assert "atClusterTime" not in str(spy.commands)


def resumes_without_a_reload(connection, spy, t, changed):
    everywhere(t.database.other).insert_one({})
    spy.clear()
    eventually(lambda: is_cached(connection, SUM))
    values = [document["n"] for document in t.find()]
    assert (rows(connection, SUM), spy.documents) == ([(len(values), sum(values))], changed)


@pytest.mark.parametrize("written", ["t", "other"])
def test_a_lagging_analytics_node(caching, analytics, secondaries, t, spy, folder, written):
    cached = caching(**analytics)
    eventually(lambda: rows(cached, SUM) and is_cached(cached, SUM))
    files = data_files(folder)
    with deployments.stalled(secondaries[0]):
        t.database[written].insert_one({"n": 5})
        assert rows(cached, SUM) == stored_sum(secondaries[0], t)
        for _ in range(3):
            t.database[written].insert_one({"n": 5})
            reads_through_at_once(cached, spy, [stored_sum(secondaries[0], t)])
        assert "lags behind" in notes(cached, SUM)["t"]
        assert data_files(folder) == files
    resumes_without_a_reload(cached, spy, t, 4 if written == "t" else 0)


def test_one_of_two_secondaries_lags(caching, secondaries, t, spy):
    cached = caching(readPreference="secondary", localThresholdMS=1000)
    eventually(lambda: rows(cached, SUM) and is_cached(cached, SUM))
    with deployments.stalled(secondaries[0]):
        t.with_options(write_concern=WriteConcern(w=2)).insert_one({"n": 5})
        expected = [stored_sum(member, t) for member in secondaries]
        assert rows(cached, SUM) in expected
        for _ in range(10):
            reads_through_at_once(cached, spy, expected)
    resumes_without_a_reload(cached, spy, t, 1)


def test_a_member_that_the_connection_does_not_read_may_lag(caching, analytics, secondaries, t):
    connections = caching(), caching(**analytics)
    with deployments.stalled(secondaries[1]):
        for connection in connections:
            t.insert_one({"n": 5})
            assert rows(connection, SUM) == stored_sum(secondaries[0], t)
            assert is_cached(connection, SUM)


def test_without_a_majority(caching, three, secondaries, t, spy, folder):
    cached = caching()
    rows(cached, SUM)
    files = data_files(folder)
    with deployments.stalled(*secondaries):
        t.insert_one({"n": 5})
        spy.clear()
        assert rows(cached, SUM) == stored_sum(three.primary(), t)
        assert spy.count("hello") < 50
        for connection in (cached, cached, caching()):
            t.insert_one({"n": 5})
            reads_through_at_once(connection, spy, [stored_sum(three.primary(), t)])
        assert "has not reached a majority" in notes(cached, SUM)["t"]
        assert data_files(folder) == files
    resumes_without_a_reload(cached, spy, t, 4)


def test_a_member_that_keeps_falling_behind_is_not_awaited_each_time(
    caching, analytics, secondaries, t, spy, monkeypatch
):
    monkeypatch.setattr("mongosql.cache.lag.QUIET_SECONDS", 1000)
    cached = caching(**analytics)
    rows(cached, SUM)
    with deployments.stalled(secondaries[0]):
        t.insert_one({"n": 5})
        rows(cached, SUM)
    resumes_without_a_reload(cached, spy, t, 1)
    with deployments.stalled(secondaries[0]):
        t.insert_one({"n": 5})
        reads_through_at_once(cached, spy, [stored_sum(secondaries[0], t)])


def test_a_stalled_member_is_awaited_again_only_after_it_has_moved(
    caching, analytics, secondaries, t, spy, monkeypatch
):
    monkeypatch.setattr("mongosql.cache.lag.QUIET_SECONDS", 0)
    cached = caching(**analytics)
    rows(cached, SUM)
    for _ in range(2):
        with deployments.stalled(secondaries[0]):
            t.insert_one({"n": 5})
            spy.clear()
            rows(cached, SUM)
            assert spy.count("hello") > 4
            reads_through_at_once(cached, spy, [stored_sum(secondaries[0], t)])
        resumes_without_a_reload(cached, spy, t, 1)


def test_a_member_that_is_far_behind_is_never_awaited(
    caching, analytics, secondaries, t, spy, monkeypatch
):
    monkeypatch.setattr("mongosql.cache.lag.FAR_BEHIND", 1)
    cached = caching(**analytics)
    rows(cached, SUM)
    with deployments.stalled(secondaries[0]):

        def write():
            return t.database.command("insert", "other", documents=[{}])["operationTime"].time

        first = write()
        eventually(lambda: write() > first + 1)
        reads_through_at_once(cached, spy, [stored_sum(secondaries[0], t)])


def test_a_connection_that_reaches_no_primary(secondaries, t, folder):
    with mongosql.connect(secondaries[0].uri, t.database.name, cache=folder) as direct:
        assert rows(direct, SUM) == stored_sum(secondaries[0], t)
        assert "only a primary knows" in notes(direct, SUM)["t"]


def test_a_repeated_lookup_closes_its_cursor_on_the_member_that_opened_it(caching, three, t, spy):
    everywhere(t).insert_many({"_id": -n, "n": 2} for n in range(1, 2_500))
    everywhere(t).insert_many({"n": n} for n in range(3, 40_000))
    everywhere(t).create_index("n")
    nearest = caching(cache=False, readPreference="nearest", localThresholdMS=1000)
    spy.clear()
    for _ in range(12):
        for n in (7, 8, 2):
            found = rows(nearest, "SELECT n FROM t WHERE n = ?", [n])
            assert len(found) == t.count_documents({"n": n})
    assert spy.count("killCursors") >= 12
    for member in three.members:
        with pymongo.MongoClient(member.uri, readPreference="nearest") as own:
            assert not idle_cursors(own[t.database.name])
