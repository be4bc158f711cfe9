"""A change stream with stopAt is a finite table."""

import json
import threading
from datetime import UTC, datetime

import deployments
import duckdb
import odd_documents
import pyarrow as pa
import pyarrow.parquet as pq
import pymongo
import pytest
from bson import Int64, ObjectId, json_util
from pymongo import monitoring
from servers import eventually, failing

import mongosql
from mongosql import localserver

IDS = "SELECT list(documentKey._id ORDER BY resumeToken) FROM c"


def define(con, start="now", stop="now", of="t", name="c"):
    con.execute(
        f"CREATE OR REPLACE TEMPORARY MAPPING {name} EXTERNAL NAME {of} OBJECT TYPE ChangeStream"
        f" OPTIONS ('startAt' = '{start}', 'stopAt' = '{stop}')"
    )


def from_now_on(con, **options):
    define(con, **options)
    [(start,)] = con.execute("FROM stream_end('c')").fetchall()
    define(con, start, **options)
    return start


def run_job(con, start):
    """The ids that have changed since a position, and the next run's position."""
    define(con, start)
    ids, end = con.execute(f"SELECT ({IDS}), position FROM stream_end('c')").fetchone()
    return ids or [], end


def ids(con):
    return con.execute(IDS).fetchone()[0] or []


def keep_pre_images(db):
    db.command("collMod", "t", changeStreamPreAndPostImages={"enabled": True})


class Streams(monitoring.CommandListener):
    """Records each stream's pipeline, and calls `on_open` once the server has opened it."""

    def __init__(self):
        self.pipelines = []
        self.on_open = lambda: None
        self._opening = set()

    def started(self, event):
        if "$changeStream" in str(event.command.get("pipeline")):
            self.pipelines.append(event.command["pipeline"])
            self._opening.add(event.request_id)

    def succeeded(self, event):
        if event.request_id in self._opening:
            self.on_open()

    def failed(self, event):
        pass


@pytest.fixture
def streams():
    return Streams()


@pytest.fixture
def batch(connect, db, streams):
    db.t.insert_one({"_id": 0, "n": 0, "s": "a"})
    return connect(timeout=30, autocommit=True, event_listeners=[streams])


QUERIES = [
    "SELECT operationType, count(*), sum(fullDocument.n) FROM c GROUP BY ALL ORDER BY 1",
    "SELECT count(*) FROM c",
    "SELECT documentKey._id FROM c ORDER BY fullDocument.n DESC NULLS LAST, 1 LIMIT 3 OFFSET 1",
    "SELECT DISTINCT fullDocument.box.k FROM c WHERE fullDocument.n > 2 ORDER BY 1",
    "SELECT count(*) FROM c WHERE fullDocument IS NULL OR fullDocument.box.k IS NULL",
    "SELECT count(*) FROM c WHERE fullDocumentBeforeChange.n < fullDocument.n",
    "SELECT count(*) FROM c WHERE fullDocumentBeforeChange.n IN (1, 2, 7)",
    "SELECT count(*) FROM c WHERE fullDocumentBeforeChange IS NOT NULL",
    "SELECT count(*) FROM c WHERE 'box' IN updateDescription.removedFields",
    "SELECT count(*) FROM c WHERE updateDescription IS NULL",
    "SELECT tag, count(*) FROM c, unnest(fullDocument.tags) u(tag) GROUP BY 1 ORDER BY 1",
    "SELECT a.documentKey._id, b.operationType FROM c a JOIN c b USING (documentKey)"
    " WHERE a.operationType = 'insert' AND b.operationType != 'insert' ORDER BY ALL",
    "SELECT name, count(*) FROM c JOIN names ON names._id = documentKey._id GROUP BY 1 ORDER BY 1",
    "SELECT operationType FROM c, names WHERE names._id = 2 AND documentKey._id = 2 ORDER BY 1",
    "SELECT _id FROM names WHERE _id NOT IN (SELECT documentKey._id FROM c) ORDER BY 1",
    "SELECT operationType FROM c QUALIFY row_number() OVER"
    " (PARTITION BY documentKey._id ORDER BY resumeToken DESC) = 1 ORDER BY resumeToken",
    "PIVOT (SELECT operationType, documentKey._id % 2 AS odd FROM c) ON operationType ORDER BY odd",
]


def test_queries_give_duckdbs_rows(connect, db, mode):
    def document(n):
        return {"_id": n, "n": n, "box": {"k": f"k{n % 3}"}, "tags": ["x", "y"][: n % 3]}

    names = [{"_id": n, "name": f"name {n % 4}"} for n in range(12)]
    db.names.insert_many(names)
    db.t.insert_one(document(2) | {"_id": 0})
    keep_pre_images(db)
    con = connect(pushdown=mode, timeout=30)
    from_now_on(con)
    with db.t.watch(
        full_document="updateLookup", full_document_before_change="whenAvailable"
    ) as oracle:
        db.t.insert_many(map(document, range(1, 10)))
        db.t.update_many({"_id": {"$in": [1, 2]}}, {"$inc": {"n": 10}})
        db.t.update_one({"_id": 3}, {"$unset": {"box": 1}})
        db.t.delete_one({"_id": 7})
        events = [oracle.next() for _ in range(13)]
    keys = ["operationType", "documentKey", "fullDocument", "fullDocumentBeforeChange"]
    rows = [
        {key: event.get(key) for key in keys}
        | {"resumeToken": event["_id"]["_data"]}
        | {"updateDescription": event.get("updateDescription")}
        for event in events
    ]
    with duckdb.connect() as duck:
        duck.register("c", pa.Table.from_pylist(rows))
        duck.register("names", pa.Table.from_pylist(names))
        for sql in QUERIES:
            expected = duck.execute(sql).fetchall()
            for _ in range(2):  # The second run may use a prepared plan.
                assert con.execute(sql).fetchall() == expected, sql


def test_the_changed_fields_and_the_previous_document(batch, db):
    db.t.insert_one({"_id": 1, "n": 1, "s": "b", "a": list(range(50))})
    from_now_on(batch)
    db.t.update_one({"_id": 0}, {"$set": {"n": 5}})
    keep_pre_images(db)
    db.t.update_one({"_id": 1}, {"$set": {"n": 2}, "$unset": {"s": 1}})
    db.t.update_one({"_id": 1}, [{"$set": {"a": {"$slice": ["$a", 48]}}}])
    db.t.delete_one({"_id": 0})
    rows = batch.execute(
        "SELECT updateDescription.updatedFields, updateDescription.removedFields,"
        " updateDescription.truncatedArrays, fullDocumentBeforeChange.n FROM c"
    ).fetchall()
    assert [(text and json.loads(text), *rest) for text, *rest in rows] == [
        ({"n": 5}, [], [], None),
        ({"n": 2}, ["s"], [], 1),
        ({}, [], [{"field": "a", "newSize": 48}], 2),
        (None, None, None, 5),
    ]


def test_an_endless_stream_has_those_columns_where_they_are_named(batch, db):
    keep_pre_images(db)
    batch.execute("CREATE TEMPORARY MAPPING e EXTERNAL NAME t OBJECT TYPE ChangeStream")
    batch.execute(
        "CREATE TEMPORARY VIEW v AS SELECT fullDocumentBeforeChange.n AS old,"
        " updateDescription.updatedFields->>'n' AS new FROM e"
    )
    batch.execute(
        "CREATE TEMPORARY MAPPING own EXTERNAL NAME t (*, updateDescription JSON)"
        " OBJECT TYPE ChangeStream"
    )
    named, plain, own = (batch.execute(f"FROM {name}") for name in ("v", "e", "own"))
    db.t.update_one({"_id": 0}, {"$set": {"n": 5}})
    assert named.fetchone() == (0, "5")
    assert len(plain.fetchone()) == 6
    assert json.loads(own.fetchone()[6])["updatedFields"] == {"n": 5}


def test_the_server_is_asked_only_for_what_the_query_reads(connect, batch, db, streams, mode):
    con = connect(pushdown=mode, event_listeners=[streams])
    from_now_on(con)
    db.t.update_one({"_id": 0}, {"$set": {"n": 5}})
    for sql, asked in [
        ("SELECT count(*) FROM c", set()),
        ("SELECT updateDescription FROM c WHERE operationType = 'update'", set()),
        ("SELECT count(*) FROM c WHERE fullDocument.n = 5", {"fullDocument"}),
        ("SELECT fullDocumentBeforeChange.n FROM c", {"fullDocumentBeforeChange"}),
        ("FROM c", {"fullDocument", "fullDocumentBeforeChange"}),
    ]:
        assert con.execute(sql).fetchall() not in ([], [(0,)])
        opening, *stages = streams.pipelines[-1]
        assert opening["$changeStream"].keys() - {"startAtOperationTime"} == asked, sql
        if mode != "off":
            assert ("$match" in stages[0]) == ("WHERE" in sql)
            assert "$project" in stages[-1]


def test_runs_neither_lose_nor_repeat_an_event(batch, db):
    position = from_now_on(batch)
    for written in [[], [1], [2], [], [], [3, 4, 5], [6]]:
        for id in written:
            db.t.with_options(write_concern=pymongo.WriteConcern(1)).insert_one({"_id": id})
        found, position = run_job(batch, position)
        assert found == written


def test_runs_beside_a_writer_of_transactions(batch, db, client):
    def write():
        with client.start_session() as session:
            for first in range(1, 301, 3):
                documents = [{"_id": id} for id in range(first, first + 3)]
                with session.start_transaction():
                    db.t.insert_many(documents, session=session)

    position, seen = from_now_on(batch), []
    writer = threading.Thread(target=write)
    writer.start()
    is_last = False
    while not is_last:
        is_last = not writer.is_alive()
        found, position = run_job(batch, position)
        assert len(found) % 3 == 0
        seen += found
    assert seen == list(range(1, 301))


def test_every_pair_of_positions_in_and_around_a_transaction(batch, db, client, monkeypatch):
    monkeypatch.setattr("mongosql.scan.changes.change_stream.BATCH", 2)
    start = from_now_on(batch)
    db.t.insert_one({"_id": 1})
    with client.start_session() as session, session.start_transaction():
        db.t.insert_many(({"_id": id} for id in (2, 3, 4)), session=session)
    rows = batch.execute("SELECT resumeToken, clusterTime FROM c").fetchall()
    # Each position, with the number of events before it.
    positions = [(start, 0), (rows[0][1], 0), (rows[2][1], 1), ("now", 4)]
    positions += [(token, count) for count, (token, _) in enumerate(rows, 1)]
    for start, before in positions:
        for stop, until in positions:
            define(batch, start, stop)
            assert ids(batch) == [1, 2, 3, 4][before:until], (before, until)


def test_a_filter_that_passes_nothing_still_moves_the_position(batch, db):
    from_now_on(batch)
    db.t.insert_one({"_id": 1})
    count, position = batch.execute(
        "SELECT (SELECT count(*) FROM c WHERE operationType = 'delete'), * FROM stream_end('c')"
    ).fetchone()
    db.t.insert_one({"_id": 2})
    assert (count, run_job(batch, position)[0]) == (0, [2])


def test_a_stop_before_the_start_does_not_move_the_position_back(batch):
    start = from_now_on(batch)
    define(batch, start, "2020-01-01")
    assert batch.execute("SELECT (FROM stream_end('c')), count(*) FROM c").fetchall() == [
        (start, 0)
    ]


def test_a_stop_in_the_future_is_waited_for(batch, db):
    start = from_now_on(batch)
    stop = datetime.fromtimestamp(json_util.loads(start).time + 2, UTC)
    define(batch, start, stop.isoformat())
    written, done = [], threading.Event()

    def write():
        with db.client.start_session() as session:
            while not done.wait(0.1):
                db.t.insert_one({"_id": len(written) + 1}, session=session)
                written.append(session.operation_time.as_datetime())

    writer = threading.Thread(target=write)
    writer.start()
    try:
        found = ids(batch)
    finally:
        done.set()
        writer.join()
    assert found == [id for id, time in enumerate(written, 1) if time < stop]


def test_every_scan_and_attempt_ends_at_the_same_time(sampling, db, streams):
    odd_documents.fill(db.t, {"n": 1}, {"n": 1})
    con = sampling(event_listeners=[streams])
    from_now_on(con)
    assert ids(con) == []  # The schema is sampled before the odd document comes.
    db.t.insert_many([{"_id": 1000, "n": 0.5}, {"_id": 1001, "n": 2}])
    streams.on_open = lambda: db.t.insert_one({"_id": 2000 + len(streams.pipelines), "n": 100})
    sql = (
        "SELECT sum(fullDocument.n), (SELECT count(*) FROM c WHERE operationType = 'insert') FROM c"
    )
    assert con.execute(sql).fetchall() == [(2.5, 2)]
    assert len(streams.pipelines) > 1


def test_now_lasts_for_a_transaction_or_for_one_statement_of_a_script(batch, db):
    from_now_on(batch)
    script = "INSERT INTO t (_id) VALUES (1); FROM c; INSERT INTO t (_id) VALUES (2);"
    assert batch.execute(f"{script} {IDS}").fetchall() == [([1, 2],)]
    batch.execute("BEGIN")
    assert ids(batch) == [1, 2]
    db.t.insert_one({"_id": 3})
    assert ids(batch) == [1, 2]
    [(position,)] = batch.execute("FROM stream_end('c')").fetchall()
    batch.execute("COMMIT")
    assert run_job(batch, position)[0] == [3]


def test_odd_documents_through_a_view_and_a_macro(sampling, db, mode):
    odd = {"v": "text", "box": {"k": 1.5, "rare": True}, "extra": 7}
    odd_documents.fill(db.t, lambda n: {"v": n, "box": {"k": 1}}, odd)
    keep_pre_images(db)
    start = from_now_on(sampling())
    db.t.update_one({"_id": 5}, {"$set": {"box.k": 2}})
    db.t.delete_one({"_id": odd_documents.RARE})  # Only its pre-image has the odd values now.
    for sql, expected in [
        ("SELECT sum(old.box.k) FROM v", [(2.5,)]),
        ("SELECT count(*) FROM v WHERE old.box.k > 1", [(1,)]),
        ("SELECT old.v FROM v ORDER BY id", [("5",), ("text",)]),
        ("SELECT id FROM v WHERE old.v = 'text'", [(odd_documents.RARE,)]),
        ("SELECT max(old.extra), bool_or(old.box.rare) FROM v", [(7, True)]),
        ("SELECT old.extra FROM changed(123)", [(7,)]),
    ]:
        con = sampling(pushdown=mode)
        define(con, start)
        con.execute(
            "CREATE TEMPORARY VIEW v AS SELECT documentKey._id AS id, fullDocumentBeforeChange AS old"
            " FROM c; CREATE TEMPORARY MACRO changed(x) AS TABLE FROM v WHERE id = x"
        )
        assert odd_documents.outcome(con, sql)[0] == expected, sql
    with pytest.raises(mongosql.DataError, match=r"fullDocumentBeforeChange\.v"):
        con.execute("SELECT sum(old.v) FROM v")


def test_a_field_that_only_other_documents_have_is_null(sampling, db):
    odd_documents.fill(db.t, {"n": 1}, {"n": 1, "extra": 7})
    con = sampling()
    from_now_on(con)
    db.t.insert_one({"_id": 1000, "n": 1})
    assert con.execute("SELECT fullDocument.extra FROM c").fetchall() == [(None,)]


def test_writes_and_exports_keep_the_stored_values(connect, db, tmp_path):
    db.t.insert_many([{"_id": 0, "v": "5", "n": Int64(1)}, {"_id": 1, "v": 6, "n": Int64(1)}])
    con = connect(autocommit=True, external_access=True)
    from_now_on(con)
    values = [7, "8", ObjectId()]
    documents = [{"_id": id, "v": v, "n": Int64(id)} for id, v in enumerate(values, 2)]
    db.t.insert_many(documents)
    con.execute("CREATE TABLE plain AS SELECT documentKey._id, fullDocument AS d FROM c")
    con.execute(
        "CREATE TABLE grouped AS SELECT fullDocument.n AS _id, fullDocument.v FROM c GROUP BY ALL"
    )
    con.execute("INSERT INTO t (_id, v) SELECT documentKey._id + 10, fullDocument.v FROM c")
    assert repr([each["d"] for each in db.plain.find().sort("_id")]) == repr(documents)
    assert [(type(each["_id"]), each["v"]) for each in db.grouped.find().sort("_id")] == [
        (Int64, v) for v in values
    ]
    assert [each["v"] for each in db.t.find({"_id": {"$gt": 10}}).sort("_id")] == values
    con.execute(f"COPY (SELECT documentKey._id FROM c) TO '{tmp_path / 'ids.parquet'}'")
    assert sorted(pq.read_table(tmp_path / "ids.parquet")["_id"].to_pylist()) == [
        2,
        3,
        4,
        12,
        13,
        14,
    ]
    assert len(con.execute("FROM c").df()) == 6


def test_a_result_beyond_the_buffer_streams_and_survives_a_lost_cursor(connect, db, monkeypatch):
    monkeypatch.setattr("mongosql.scan.changes.change_stream.BATCH", 100)
    db.t.insert_one({"_id": 0, "s": ""})
    con = connect(buffer_size=1000, timeout=30)
    from_now_on(con)
    db.t.insert_many({"_id": id, "s": "x" * 100} for id in range(1, 1001))
    cursor = con.execute("SELECT documentKey._id, fullDocument.s FROM c")
    rows = cursor.fetchmany(10)
    db.t.insert_one({"_id": 5000})
    with failing(db.client, ["getMore"], 2, closeConnection=True):
        rows += cursor.fetchall()
    assert [id for id, _ in rows] == list(range(1, 1001))


@pytest.mark.parametrize("where", ["", "WHERE operationType = 'insert'"])
def test_it_reads_on_after_a_drop(batch, db, where):
    from_now_on(batch)
    db.t.insert_one({"_id": 1})
    db.t.drop()
    db.t.insert_one({"_id": 2})
    rows = batch.execute(f"SELECT operationType, documentKey._id FROM c {where}").fetchall()
    between = [] if where else [("drop", None), ("invalidate", None)]
    assert rows == [("insert", 1), *between, ("insert", 2)]


def test_a_whole_database(batch, db):
    from_now_on(batch, of=f"{db.name}.*")
    db.t.insert_one({"_id": 1})
    db.u.insert_many([{"_id": 1}, {"_id": 2}])
    sql = "SELECT ns.coll, count(*) FROM c GROUP BY 1 ORDER BY 1"
    assert batch.execute(sql).fetchall() == [("t", 1), ("u", 2)]


def test_mistakes(batch, connect, standalone):
    with pytest.raises(mongosql.ProgrammingError, match="stopAt takes"):
        define(batch, stop="")
    with pytest.raises(mongosql.ProgrammingError, match="only for"):
        batch.execute("CREATE MAPPING m EXTERNAL NAME t OPTIONS ('stopAt' = 'now')")
    with pytest.raises(mongosql.ProgrammingError, match="stopAt"):
        batch.execute("FROM stream_end('t')")
    define(batch, "01" * 12)
    with pytest.raises(mongosql.NotSupportedError, match="do not tell the time"):
        ids(batch)
    alone = connect(uri=standalone)
    define(alone, of="*")
    with pytest.raises(mongosql.NotSupportedError, match="replica set"):
        alone.execute("FROM c")


@pytest.mark.slow
def test_a_server_without_pre_images():
    with (
        localserver.replica_set(version="5.0") as uri,
        mongosql.connect(uri, "shop", autocommit=True) as con,
    ):
        con.execute("CREATE TABLE t AS SELECT 1 AS _id, 1 AS n")
        from_now_on(con)
        con.execute("UPDATE t SET n = 2")
        rows = con.execute("SELECT fullDocumentBeforeChange.n, fullDocument.n FROM c").fetchall()
        assert rows == [(None, 2)]


@pytest.mark.slow
def test_runs_on_shards_see_the_writes_through_another_router():
    with (
        deployments.two_shards() as cluster,
        pymongo.MongoClient(cluster.routers[0].uri) as client,
    ):
        client.admin.command("enableSharding", "shop", primaryShard="left")
        client.admin.command("shardCollection", "shop.t", key={"_id": 1})
        client.admin.command("split", "shop.t", middle={"_id": 100})
        client.admin.command("moveChunk", "shop.t", find={"_id": 100}, to="right")
        client.shop.t.insert_one({"_id": 0})
        with mongosql.connect(cluster.routers[1].uri, database="shop", timeout=120) as con:
            position = from_now_on(con)
            for written in [[1, 101, 2], [], [102]]:
                for id in written:
                    client.shop.t.insert_one({"_id": id})
                found, position = run_job(con, position)
                assert found == written
            with client.start_session() as session, session.start_transaction():
                client.shop.t.insert_many([{"_id": 3}, {"_id": 103}], session=session)
            seen = []

            def has_both():
                nonlocal position
                found, position = run_job(con, position)
                seen.extend(found)
                return len(seen) >= 2

            eventually(has_both, 60)
            assert sorted(seen + run_job(con, position)[0]) == [3, 103]
