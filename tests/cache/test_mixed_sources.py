"""A table that is read from MongoDB beside copies is read at their cluster time."""

import datetime

import pytest
from cached import is_cached, notes, rows
from servers import failing

from mongosql.cache.table_cache import TableCache
from mongosql.engine.execute import cache_router

TOTAL = "SELECT (SELECT sum(n) FROM t) + (SELECT sum(n) FROM other)"
DAY = datetime.datetime(2020, 1, 1)


def stored_total(db):
    return [(sum(document["n"] for name in ("t", "other") for document in db[name].find()),)]


def as_view(db):
    db.create_collection("other", viewOn="u", pipeline=[])
    return db.u


def as_time_series(db):
    return db.create_collection("other", timeseries={"timeField": "at"})


@pytest.fixture
def view(db, t):
    db.u.insert_many({"_id": n, "n": n} for n in range(5_000))
    db.create_collection("other", viewOn="u", pipeline=[])


@pytest.mark.parametrize("make", [as_view, as_time_series])
def test_a_write_after_the_copies_time_does_not_show(cached, t, db, monkeypatch, make):
    written = make(db)
    written.insert_one({"n": 1, "at": DAY})
    assert rows(cached, TOTAL) == stored_total(db)
    copies = TableCache.copies

    def copies_then_transfer(*arguments):
        answer = copies(*arguments)
        t.update_one({"_id": 0}, {"$inc": {"n": -7}})
        written.insert_one({"n": 7, "at": DAY})
        return answer

    monkeypatch.setattr(TableCache, "copies", copies_then_transfer)
    for _ in range(3):
        assert rows(cached, TOTAL) == stored_total(db)
    assert notes(cached, TOTAL)["t"].startswith("400 rows")


@pytest.mark.parametrize(
    "options",
    [
        {"capped": True, "size": 10_000},
        {"viewOn": "u", "pipeline": [{"$collStats": {"count": {}}}, {"$project": {"n": "$count"}}]},
        {"viewOn": "u", "pipeline": [{"$indexStats": {}}, {"$project": {"n": "$key._id"}}]},
    ],
)
def test_a_table_that_may_have_no_snapshots(cached, t, db, options):
    db.create_collection("other", **options)
    db[options.get("viewOn", "other")].insert_one({"n": 1})
    for _ in range(2):
        assert rows(cached, TOTAL) == stored_total(db)
    assert is_cached(cached, "SELECT sum(n) FROM t")


def test_the_database_local_has_no_snapshots(cached, t, client):
    sql = "SELECT (SELECT sum(n) FROM t), (SELECT count(pid) FROM local.startup_log)"
    expected = sum(document["n"] for document in t.find())
    assert rows(cached, sql) == [(expected, client.local.startup_log.count_documents({}))]


def test_a_scan_that_outlasts_the_snapshot_starts_again_without_copies(cached, view, db, client):
    sql = "SELECT sum(t.n), median(other.n) FROM t RIGHT JOIN other USING (_id)"
    expected = rows(cached, sql)
    with failing(client, ["getMore"], errorCode=239, namespace=f"{db.name}.other"):
        assert rows(cached, sql) == expected


def test_a_result_that_streams_does_not_depend_on_a_snapshot(caching, t, db, spy, monkeypatch):
    monkeypatch.setattr("mongosql.pushdown.passes.order_scans.STAGED_ROWS", 0)
    db.u.insert_many({"_id": n, "s": "x" * 200} for n in range(30_000))
    db.create_collection("other", viewOn="u", pipeline=[])
    cached = caching(buffer_size=100_000)
    sql = "SELECT s FROM other UNION ALL SELECT s FROM t"
    cursor = cached.execute(sql)
    first = cursor.fetchone()
    reads = [command for command in spy.commands if command.get("aggregate") == "other"]
    assert "atClusterTime" not in str(reads[-1])
    stored = [(document["s"],) for name in ("other", "t") for document in db[name].find()]
    assert sorted([first, *cursor.fetchall()]) == sorted(stored)


def test_copies_are_not_used_beside_a_much_longer_scan(cached, t, db, monkeypatch):
    monkeypatch.setattr(cache_router, "LONG_SCAN", 500)
    db.create_collection("other", capped=True, size=10**6)
    db.other.insert_many({"n": 1} for _ in range(600))
    assert rows(cached, TOTAL) == stored_total(db)
    assert "may outlast" in notes(cached, TOTAL)["t"]
