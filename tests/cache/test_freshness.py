"""A copy follows its collection, at a cost that depends on what has changed."""

import datetime
import threading
import uuid

import pytest
from bson import Binary, Decimal128, Int64, ObjectId
from cached import is_cached, notes, rows
from pymongo import WriteConcern

from mongosql.cache import changed_ids, copy_writer, id_index

SUM = "SELECT count(*), sum(n) FROM t"


def stored_sum(collection):
    values = [document["n"] for document in collection.find()]
    return [(len(values), sum(values) if values else None)]


def test_a_repeated_query_reads_nothing_from_mongodb(cached, t, spy):
    assert rows(cached, SUM) == stored_sum(t)
    spy.clear()
    assert rows(cached, SUM) == stored_sum(t)
    assert rows(cached, "SELECT max(n) FROM t WHERE n % 2 = 0") == [(398,)]
    assert spy.documents == 0
    assert notes(cached, SUM)["t"].startswith("400 rows, fresh, as of 20")


@pytest.mark.parametrize("concern", [1, "majority"])
def test_each_acknowledged_write_shows_and_only_its_documents_are_read(cached, t, spy, concern):
    own = t.with_options(write_concern=WriteConcern(w=concern))
    rows(cached, SUM)
    for write, read in [
        (lambda: own.insert_one({"_id": -1, "n": 1000}), 1),
        (lambda: own.update_many({"_id": {"$lt": 4}}, {"$inc": {"n": 1}}), 5),
        (lambda: own.replace_one({"_id": -1}, {"n": 5}), 1),
        (lambda: own.delete_many({"s": "s3"}), 0),
        (lambda: own.insert_many({"_id": n, "n": n} for n in range(500, 700)), 200),
        (lambda: own.database.other.insert_one({}), 0),
        (lambda: own.delete_many({}), 0),
        (lambda: own.insert_one({"_id": 1, "n": 7}), 1),
    ]:
        write()
        spy.clear()
        assert (rows(cached, SUM), spy.documents) == (stored_sum(t), read)


def test_a_write_right_behind_the_load_is_not_lost(caching, t):
    for _ in range(10):
        cached = caching()
        cached.execute("UNCACHE t")
        rows(cached, SUM)
        t.update_one({"_id": 1}, {"$inc": {"n": 1}})
        assert rows(cached, SUM) == stored_sum(t)


IDS = [
    *(None, True, -0.0, 1.5, Int64(2**60), Decimal128("7.50"), "", "a", "A", b"x"),
    *(ObjectId(), Binary.from_uuid(uuid.uuid4()), datetime.datetime(2020, 1, 1)),
    *({"a": 1, "b": [2]}, {"b": [2], "a": 1}, {}),
]


@pytest.mark.parametrize("has_index", [False, True])
def test_ids_of_every_type_and_spelling(cached, db, monkeypatch, has_index):
    if has_index:
        monkeypatch.setattr(id_index, "index_pays", lambda rows, sought: rows > 0)
        monkeypatch.setattr(id_index, "BATCH_ROWS", 7)
    db.t.insert_many({"_id": id, "n": 1} for id in [*IDS, *range(10, 60)])
    rows(cached, SUM)
    for id in IDS:
        db.t.update_one({"_id": id}, {"$inc": {"n": 1}})
        assert rows(cached, SUM) == stored_sum(db.t)
    for write in [
        lambda: db.t.replace_one({"_id": 10}, {"_id": 10.0, "n": 5}),
        lambda: db.t.update_one({"_id": Int64(10)}, {"$inc": {"n": 1}}),
        lambda: db.t.replace_one({"_id": 11.0}, {"_id": 11.0, "n": 6}),
        lambda: db.t.delete_many({"_id": {"$in": [10, 11, 12.0]}}),
        lambda: db.t.delete_one({"_id": 13.0}),
    ]:
        write()
        assert rows(cached, SUM) == stored_sum(db.t)
    assert is_cached(cached, SUM)


def test_ids_that_a_collation_takes_for_equal(cached, db):
    db.create_collection("t", collation={"locale": "en", "strength": 2})
    db.t.insert_many({"_id": id, "n": 1} for id in "abcdefgh")
    rows(cached, SUM)
    db.t.update_one({"_id": "B"}, {"$inc": {"n": 1}})
    db.t.delete_one({"_id": "A"})
    db.t.insert_one({"_id": "A", "n": 10})
    assert rows(cached, "SELECT _id, n FROM t WHERE n > 1 ORDER BY n") == [("b", 2), ("A", 10)]
    assert rows(cached, SUM) == stored_sum(db.t)


@pytest.mark.parametrize("held_bytes", [0, copy_writer.HELD_BYTES])
@pytest.mark.mostly_slow
def test_many_small_changes_leave_few_segments(cached, t, folder, monkeypatch, held_bytes):
    monkeypatch.setattr(copy_writer, "HELD_BYTES", held_bytes)
    monkeypatch.setattr("mongosql.cache.cached_copy.FILTERED_BYTES", held_bytes)
    monkeypatch.setattr(copy_writer, "HELD_SECONDS", 0)
    for step in range(60):
        t.update_many({"_id": {"$mod": [100, step]}}, {"$inc": {"n": 1}})
        t.delete_one({"_id": 399 - step})
        assert rows(cached, SUM) == stored_sum(t)
    assert sorted(rows(cached, "SELECT n, s FROM t")) == sorted((d["n"], d["s"]) for d in t.find())
    assert len(list(folder.rglob("*.arrow"))) < 16


def test_too_many_changes_reload_all_the_columns(cached, t, spy, monkeypatch):
    monkeypatch.setattr(changed_ids, "FEWEST_CHANGES", 10)
    rows(cached, "SELECT max(s), sum(n) FROM t")
    t.update_many({"_id": {"$lt": 100}}, {"$inc": {"n": 1}})
    spy.clear()
    assert (rows(cached, SUM), spy.documents) == (stored_sum(t), 400)
    assert (rows(cached, "SELECT max(s) FROM t"), spy.documents) == ([("s6",)], 400)


@pytest.mark.parametrize("how", ["drop", "rename", "out", "dropDatabase"])
def test_a_collection_that_takes_the_name_is_loaded(cached, t, db, how):
    db.u.insert_many({"_id": n, "n": 2} for n in range(30))
    both = f"{SUM} UNION ALL SELECT count(*), sum(n) FROM u"
    rows(cached, both)
    if how == "rename":
        db.u.rename("t", dropTarget=True)
    elif how == "out":
        db.u.aggregate([{"$out": "t"}])
    else:
        t.drop() if how == "drop" else db.client.drop_database(db)
        t.insert_many([{"n": 1}, {"n": 2}])
    db.u.insert_one({"n": 3})
    assert rows(cached, both) == stored_sum(t) + stored_sum(db.u)
    assert is_cached(cached, both)


def test_a_dropped_collection_is_no_table(cached, t):
    rows(cached, SUM)
    t.drop()
    with pytest.raises(cached.ProgrammingError, match='no table "t"'):
        rows(cached, SUM)


def test_a_transaction_reads_mongodb(caching, t):
    cached = caching(autocommit=False)
    before = rows(cached, SUM)
    cached.execute("UPDATE t SET n = n + 1")
    assert rows(cached, SUM) == [(400, before[0][1] + 400)]
    assert notes(cached, SUM) == {"t": "not used in a transaction"}
    cached.rollback()
    assert (rows(cached, SUM), is_cached(cached, SUM)) == (before, True)


def test_max_staleness_saves_every_round_trip_but_shows_own_writes(caching, t, spy, monkeypatch):
    cached = caching(max_staleness=1000)
    before = rows(cached, SUM)
    t.insert_one({"_id": -1, "n": 1})
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 0)
    spy.clear()
    assert (rows(cached, SUM), spy.commands) == (before, [])
    assert " s stale, as of " in notes(cached, SUM)["t"]
    for id in (-2, -3, -4):  # The later ones run a prepared plan.
        cached.execute("INSERT INTO t (_id, n) VALUES (?, 1)", [id])
        assert rows(cached, SUM) == stored_sum(t)


def test_max_staleness_runs_out(caching, t):
    cached = caching(max_staleness=0.05)
    rows(cached, SUM)
    t.insert_one({"n": 1})
    threading.Event().wait(0.06)
    assert rows(cached, SUM) == stored_sum(t)


@pytest.mark.parametrize("staleness", [0, 1000])
@pytest.mark.parametrize(
    "total",
    [
        "SELECT (SELECT sum(n) FROM a) + (SELECT sum(n) FROM b)",
        "SELECT (SELECT sum(n) FROM a) + (SELECT n FROM b WHERE _id = 0) + 4900",
    ],
)
def test_transfers_between_two_collections_never_show_a_false_total(caching, db, total, staleness):
    for name in "ab":
        db[name].insert_many({"_id": n, "n": 100} for n in range(50))
    stop, moved = threading.Event(), []

    def move(session):
        db.a.update_one({"_id": len(moved) % 50}, {"$inc": {"n": -7}}, session=session)
        db.b.update_one({"_id": 0}, {"$inc": {"n": 7}}, session=session)

    def transfer():
        with db.client.start_session() as session:
            while not stop.is_set():
                moved.append(session.with_transaction(move))

    mover, cached, other = (
        threading.Thread(target=transfer),
        caching(max_staleness=staleness),
        caching(),
    )
    mover.start()
    try:
        totals = set()
        while len(moved) < 60 or not totals:
            totals.update(rows(cached, total))
            rows(other, "SELECT sum(n) FROM a")  # It takes one copy ahead of the other.
    finally:
        stop.set()
        mover.join()
    assert totals == {(10_000,)}
