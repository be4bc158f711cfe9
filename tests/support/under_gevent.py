"""Scenarios for a process that gevent has patched. Usage: under_gevent.py URI SCENARIO

The collection `t` must hold ROWS documents, each with the field `a` equal to its `_id`.
"""

if __name__ == "__main__":
    from gevent import monkey

    monkey.patch_all()

import contextvars
import functools
import os
import sys
import tempfile

import gevent
import pyarrow as pa
import pymongo
import pytest
from long_statements import ENDLESS, Commands, slow_query, threads
from servers import eventually, failing, idle_cursors, operations

import mongosql

ROWS = 60_000
MEDIAN = "SELECT median(a) FROM t"
JOIN = "SELECT count(*), sum(l.a) FROM t l JOIN t r ON l.a = r._id + 1 WHERE hash(r.s) <> 0"
STREAM = "SELECT a + 1, s FROM t"
left_open = []


def scan(connect, db):
    con = connect()
    for _ in range(3):
        assert con.execute(MEDIAN).fetchall() == [((ROWS - 1) / 2,)]
        assert con.execute("SELECT a + 1 FROM t WHERE _id = ?", [4]).fetchall() == [(5,)]
    assert con.execute(JOIN).fetchall() == [(ROWS - 1, sum(range(ROWS)))]
    with pytest.raises(mongosql.DataError):
        con.execute("SELECT sum(s::INT) FROM t")
    with pytest.raises(mongosql.NotSupportedError, match="gevent"):
        con.lazy_frame("t")


def stream(connect, db):
    con = connect(buffer_size=0)
    assert sum(a for a, _ in con.execute(STREAM)) == sum(range(ROWS + 1))
    with con.execute(STREAM) as cursor:
        assert cursor.fetchone()
    assert con.execute(STREAM).fetchone()  # Its cursor is dropped.
    eventually(lambda: not idle_cursors(db) and not threads())


def write(connect, db):
    with connect(external_access=True) as con, tempfile.TemporaryDirectory() as folder:
        con.execute("CREATE TABLE u AS SELECT _id, a * 2 AS b FROM t WHERE hash(a) IS NOT NULL")
        con.register("frame", pa.table({"_id": [-1], "b": [0]}))
        con.execute("INSERT INTO u FROM frame")
        con.executemany("UPDATE u SET b = length(md5(?)) WHERE _id = ?", [("x", 1), ("y", 2)])
        con.execute(f"COPY (SELECT -2 AS _id, median(a)::INT AS b FROM t) TO '{folder}/u.csv'")
        con.execute(f"COPY u FROM '{folder}/u.csv'")
        con.execute("CREATE TEMP TABLE kept AS FROM u; DELETE FROM kept WHERE b <> 32")
        assert con.execute("SELECT _id FROM kept ORDER BY 1").fetchall() == [(1,), (2,), (16,)]
    assert db.u.count_documents({}) == ROWS + 2


def cache(connect, db):
    with tempfile.TemporaryDirectory() as folder, connect(cache=folder) as con:
        for _ in range(3):
            assert con.execute(MEDIAN).fetchall() == [((ROWS - 1) / 2,)]
        assert os.listdir(folder)


def timeout(connect, db):
    other = db.client[f"{db.name}_slow"]
    con = connect(timeout=0.3, database=other.name)
    for sql in (ENDLESS, slow_query(other)):
        with pytest.raises(mongosql.OperationalError, match="timeout"):
            con.execute(sql)
        eventually(lambda: not operations(other) and not threads())
    db.client.drop_database(other)


def others_run_and_can_kill(connect, db):
    con = connect()
    query = gevent.spawn(con.execute, ENDLESS)
    for _ in range(3):
        assert connect().execute(MEDIAN).fetchone()
    assert not query.ready()
    query.kill()
    with pytest.raises(gevent.Timeout), gevent.Timeout(0.1):
        con.execute(f"{ENDLESS} AND range NOT IN (SELECT a FROM t)")
    lookup = "SELECT a FROM t WHERE _id = ?"
    for key in range(3):
        assert con.execute(lookup, [key]).fetchall() == [(key,)]
    held_up = failing(db.client, ["find", "aggregate"], blockConnection=True, blockTimeMS=500)
    with held_up, pytest.raises(gevent.Timeout), gevent.Timeout(0.1):
        con.execute(lookup, [3])
    assert con.execute(lookup, [4]).fetchall() == [(4,)]
    eventually(lambda: not threads())


def many_at_once(connect, db):
    def request(number):
        with connect() as con:
            return con.execute(f"{MEDIAN} WHERE _id <= ?", [number * 1000]).fetchone()[0]

    requests = [gevent.spawn(request, number) for number in range(40)]
    assert [each.get() for each in requests] == [number * 500 for number in range(40)]


def change_stream(connect, db):
    con = connect()
    con.execute("CREATE TEMP MAPPING changes EXTERNAL NAME t OBJECT TYPE ChangeStream")
    cursor = con.execute("SELECT documentKey._id + 1 FROM changes")
    gevent.spawn_later(0.05, db.t.update_one, {"_id": 7}, {"$set": {"s": "changed"}})
    assert cursor.fetchone() == (8,)
    con.close()


def context(connect, db):
    request = contextvars.ContextVar("request", default=None)
    commands = Commands(request.get)
    request.set("mine")
    connect(event_listeners=[commands]).execute(MEDIAN)
    assert commands.notes() == {"mine"}


def exit_with_open_work(connect, db):
    left_open.append(connect(buffer_size=0).execute(STREAM))
    assert left_open[0].fetchone()
    left_open.append(gevent.spawn(pytest.raises, mongosql.Error, connect().execute, ENDLESS))
    gevent.sleep(0.1)


if __name__ == "__main__":
    with pymongo.MongoClient(sys.argv[1]) as client:
        scenario = globals()[sys.argv[2]]
        scenario(functools.partial(mongosql.connect, sys.argv[1]), client.get_database())
