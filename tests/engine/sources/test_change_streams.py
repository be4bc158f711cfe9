import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from servers import eventually, failing

import mongosql


@pytest.fixture
def live(connect, db):
    db.t.insert_one({"_id": 0, "n": 0, "s": "a"})
    con = connect(timeout=30)
    con.execute("CREATE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream")
    return con


def take(cursor, count):
    return [cursor.fetchone() for _ in range(count)]


def streams(client):
    watching = {"cursor.originatingCommand.pipeline.0.$changeStream": {"$exists": True}}
    operations = client.admin.aggregate(
        [{"$currentOp": {"idleCursors": True}}, {"$match": watching}]
    )
    return [operation["cursor"] for operation in operations]


def test_each_change_is_a_row_as_it_happens(live, db):
    cursor = live.execute("FROM c")
    names = "operationType resumeToken clusterTime wallTime documentKey fullDocument"
    assert [column.name for column in cursor.description] == names.split()
    with db.watch() as oracle:
        for write, document in [
            (lambda: db.t.insert_one({"_id": 1, "n": 1}), {"_id": 1, "n": 1, "s": None}),
            (
                lambda: db.t.update_one({"_id": 1}, {"$set": {"s": "b"}}),
                {"_id": 1, "n": 1, "s": "b"},
            ),
            (lambda: db.t.delete_one({"_id": 1}), None),
        ]:
            write()
            event, [row] = oracle.next(), cursor.fetchmany(100)
            moment = {"$timestamp": {"t": event["clusterTime"].time, "i": event["clusterTime"].inc}}
            assert (row[0], json.loads(row[2]), *row[3:]) == (
                event["operationType"],
                moment,
                event["wallTime"],
                {"_id": 1},
                document,
            )


def test_filters_and_projections_reach_the_server(connect, live, db, client, mode):
    con = connect(pushdown=mode)
    con.execute("CREATE MAPPING stored EXTERNAL NAME t OBJECT TYPE ChangeStream")
    sql = "SELECT fullDocument.n + 1 FROM stored WHERE operationType = ? AND fullDocument.n > 5 AND md5(fullDocument.s) != '' LIMIT 3"
    cursor = con.execute(sql, ["insert"])
    [stream] = eventually(lambda: streams(client))
    sent = stream["originatingCommand"]["pipeline"][1:]
    if mode == "off":
        assert sent == [{"$project": {"updateDescription": 0}}]
    else:
        assert [next(iter(stage)) for stage in sent][:2] == ["$match", "$project"]
    assert ('"$gt": 5' in con.execute(f"EXPLAIN {sql}", ["insert"]).fetchone()[1]) == (
        mode != "off"
    )
    db.t.insert_many({"_id": n, "n": n, "s": None if n == 7 else "x"} for n in range(1, 20))
    assert cursor.fetchall() == [(7,), (9,), (10,)]
    eventually(lambda: not streams(client))


def test_events_join_a_collection(live, db):
    db.names.insert_many({"_id": n, "name": f"name {n}"} for n in range(1000))
    cursor = live.execute(
        "WITH e AS (SELECT fullDocument.n AS n FROM c) SELECT n, name FROM e LEFT JOIN names ON names._id = n"
    )
    for n, name in [(5, "name 5"), (5000, None)]:
        db.t.insert_one({"_id": n, "n": n})
        assert cursor.fetchone() == (n, name)


def test_start_at_a_token_or_a_time(live, db):
    cursor = live.execute("SELECT resumeToken, clusterTime, documentKey._id FROM c")
    for n in (1, 2, 3):
        db.t.insert_one({"_id": n})
    _, (token, moment, _), _ = take(cursor, 3)
    earlier = datetime.now(UTC) - timedelta(seconds=10)
    for start, first in [
        (token, 3),
        (moment, 2),
        (earlier.isoformat(), 0),
        (earlier.replace(tzinfo=None), 0),
    ]:
        live.execute(
            f"CREATE OR REPLACE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream OPTIONS ('startAt' = '{start}')"
        )
        assert live.execute("SELECT documentKey._id FROM c LIMIT 1").fetchall() == [(first,)]


def test_a_database_and_named_columns(live, db):
    live.execute(f"CREATE MAPPING everything EXTERNAL NAME {db.name}.* OBJECT TYPE ChangeStream")
    live.execute(
        'CREATE TEMPORARY MAPPING few EXTERNAL NAME t (n INTEGER EXTERNAL NAME "fullDocument.n") OBJECT TYPE ChangeStream'
    )
    everything, few = (
        live.execute("SELECT ns.coll, fullDocument FROM everything"),
        live.execute("FROM few"),
    )
    db.t.insert_one({"_id": 1, "n": 4})
    db.u.insert_one({"_id": "x"})
    assert [(name, json.loads(text)) for name, text in take(everything, 2)] == [
        ("t", {"_id": 1, "n": 4}),
        ("u", {"_id": "x"}),
    ]
    assert few.fetchone() == (4,)
    assert "OBJECT TYPE ChangeStream" in live.execute("SHOW MAPPINGS").fetchall()[1][3]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM c",
        "SELECT DISTINCT operationType FROM c",
        "FROM c ORDER BY wallTime LIMIT 1",
        "FROM c OFFSET 1",
        "FROM c LIMIT 10 PERCENT",
        "FROM (FROM c LIMIT 5)",
        "SELECT row_number() OVER () FROM c",
        "FROM t LEFT JOIN c ON t._id = c.documentKey._id",
        "FROM t WHERE _id IN (SELECT documentKey._id FROM c)",
        "FROM c a JOIN c b USING (wallTime)",
        "FROM c UNION FROM c",
        "SUMMARIZE c",
        "EXPLAIN ANALYZE FROM c",
        "INSERT INTO t (s) SELECT operationType FROM c",
        "CREATE TABLE u AS FROM c",
        "FROM c; SELECT 1",
        "DELETE FROM c",
        "ALTER TABLE c ADD COLUMN x INTEGER",
        "CREATE INDEX i ON c (wallTime)",
    ],
)
def test_what_would_wait_for_the_end_or_write_is_refused(live, db, sql):
    with pytest.raises(mongosql.NotSupportedError, match="change stream"):
        live.execute(sql)
    assert db.t.count_documents({}) == 1


@pytest.mark.parametrize("fetch", ["fetchall", "fetch_arrow_table", "df"])
def test_fetching_all_is_refused(live, fetch):
    with pytest.raises(mongosql.NotSupportedError, match="LIMIT"):
        getattr(live.execute("FROM c"), fetch)()


def test_bad_mappings(live, connect, standalone):
    live.execute("CREATE TEMPORARY MAPPING t OBJECT TYPE ChangeStream")
    with pytest.raises(mongosql.ProgrammingError, match="DROP MAPPING"):
        live.execute("DROP TABLE t")
    for rest, message in [
        ("OBJECT TYPE ChangeStream OPTIONS ('startAt' = 'yesterday')", "startAt takes"),
        ("OBJECT TYPE ChangeStream OPTIONS ('flatten' = 'all')", "not for"),
        ("OPTIONS ('startAt' = 'now')", "only for"),
    ]:
        with pytest.raises(mongosql.ProgrammingError, match=message):
            live.execute(f"CREATE MAPPING m EXTERNAL NAME t {rest}")
    alone = connect(uri=standalone)
    alone.execute("CREATE TEMPORARY MAPPING c EXTERNAL NAME * OBJECT TYPE ChangeStream")
    with pytest.raises(mongosql.NotSupportedError, match="replica set"):
        alone.execute("FROM c")


def test_hidden_documents_have_no_stream(live):
    live.execute(
        "CREATE MAPPING mine EXTERNAL NAME t OPTIONS ('ownerColumn' = 's', 'visibility' = 'own')"
    )
    for sql in ["FROM c", "CREATE MAPPING d EXTERNAL NAME * OBJECT TYPE ChangeStream"]:
        with pytest.raises(mongosql.ProgrammingError, match="hidden"):
            live.execute(sql)


def test_a_lost_cursor_loses_no_event(live, db, client):
    cursor = live.execute("SELECT documentKey._id FROM c")
    db.t.insert_one({"_id": 1})
    assert cursor.fetchone() == (1,)
    with failing(client, ["getMore"], 2, closeConnection=True):
        for n in range(2, 6):
            db.t.insert_one({"_id": n})
            assert cursor.fetchone() == (n,)


def test_a_mismatch_and_a_drop_are_errors(live, db, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 0)
    cursor = live.execute("SELECT fullDocument.n FROM c")
    db.t.insert_one({"_id": 1, "n": 0.5})
    with pytest.raises(mongosql.DataError, match=r"fullDocument\.n.*run the query again"):
        cursor.fetchone()
    cursor = live.execute("SELECT fullDocument.n FROM c WHERE operationType = 'insert'")
    db.t.insert_one({"_id": 2, "n": 1.5})
    db.t.drop()
    assert cursor.fetchone() == (1.5,)
    with pytest.raises(mongosql.OperationalError, match="dropped or renamed"):
        cursor.fetchone()


def test_cancel_ends_the_wait(live, client):
    cursor = live.execute("FROM c")
    threading.Timer(0.2, cursor.cancel).start()
    with pytest.raises(mongosql.OperationalError, match="cancelled"):
        cursor.fetchone()
    eventually(lambda: not streams(client))


def test_the_command_line_prints_rows_as_they_come(live, uri, db):
    live.execute("CREATE MAPPING stored EXTERNAL NAME t OBJECT TYPE ChangeStream")
    command = [
        sys.executable,
        "-m",
        "mongosql",
        "query",
        uri,
        "-d",
        db.name,
        "SELECT operationType FROM stored",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "operationType\n"
        db.t.delete_many({})
        assert process.stdout.readline() == "delete\n"
        process.terminate()


def test_a_filtered_stream_resumes_after_its_document_has_changed_again(live, db):
    sql = "SELECT resumeToken, documentKey._id FROM c WHERE fullDocument.s = 'paid'"
    cursor = live.execute(sql)
    db.t.update_one({"_id": 0}, {"$set": {"s": "paid"}})
    token, _ = cursor.fetchone()
    cursor.close()
    db.t.update_one({"_id": 0}, {"$set": {"s": "sent"}})
    db.t.insert_one({"_id": 1, "s": "paid"})
    live.execute(
        f"CREATE OR REPLACE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream OPTIONS ('startAt' = '{token}')"
    )
    assert live.execute(sql).fetchone()[1] == 1


def test_an_update_of_nine_megabytes_is_a_row(connect, live, db, mode):
    con = connect(pushdown=mode, timeout=30)
    con.execute("CREATE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream")
    cursor = con.execute("FROM c")
    db.t.update_one({"_id": 0}, {"$set": {"s": "x" * 9_000_000}})
    assert len(cursor.fetchone()[-1]["s"]) == 9_000_000


def test_a_mismatch_reads_as_null_without_ending_the_stream(connect, db):
    db.t.insert_many([{"v": 1}, {"v": "a"}])
    con = connect(on_mismatch="null", timeout=30)
    con.execute("CREATE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream")
    with pytest.warns(mongosql.Warning, match="read as NULL"):
        cursor = con.execute("SELECT fullDocument.v + 1 FROM c LIMIT 3")
    db.t.insert_many([{"v": 2}, {"v": "b"}, {"v": 4}])
    assert cursor.fetchall() == [(3,), (None,), (5,)]
