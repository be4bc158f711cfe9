"""Concurrent writers lose no update and claim no row twice."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from odd_documents import COUNT, fill
from relay import Relay

import mongosql

THREADS = 16


def together(work):
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, range(THREADS)))


@pytest.mark.parametrize("autocommit", [True, False])
def test_no_update_is_lost_under_begin(connect, db, autocommit):
    db.t.insert_one({"_id": 1, "n": 0})

    def count(_):
        con, commits = connect(autocommit=autocommit), 0
        while commits < 2:
            try:
                [(n,)] = con.execute("BEGIN; SELECT n FROM t WHERE _id = 1").fetchall()
                con.execute("UPDATE t SET n = ? WHERE _id = 1", [n + 1])
                con.commit()
                commits += 1
            except mongosql.OperationalError:
                con.rollback()
        return commits

    assert sum(together(count)) == db.t.find_one()["n"] == 2 * THREADS


def test_no_job_is_claimed_twice(connect, db):
    db.q.insert_many({"_id": n, "st": "new"} for n in range(2 * THREADS))
    sql = "UPDATE q SET st = 'run' WHERE _id = (SELECT min(_id) FROM q WHERE st = 'new') RETURNING _id"

    def work(_):
        con, jobs = connect(autocommit=True), []
        while db.q.find_one({"st": "new"}):
            with contextlib.suppress(mongosql.OperationalError):
                jobs += con.execute(sql).fetchall()
        return jobs

    assert sorted(job for jobs in together(work) for (job,) in jobs) == list(range(2 * THREADS))


@pytest.mark.parametrize(("level", "second"), [(None, 1), ("READ COMMITTED", 1), ("SNAPSHOT", 0)])
def test_sqlalchemys_levels_are_what_they_are_called(uri, db, level, second):
    db.t.insert_one({"_id": 1, "n": 0})
    url = uri.replace("mongodb", "mongosql", 1).replace("/?", f"/{db.name}?")
    options = {"isolation_level": level} if level else {}
    with sa.create_engine(url, poolclass=sa.pool.NullPool, **options).connect() as connection:
        assert connection.get_isolation_level() == (level or "READ COMMITTED")
        read = sa.text("SELECT n FROM t WHERE _id = :id")
        assert connection.execute(read, {"id": 1}).scalar() == 0
        db.t.update_one({}, {"$set": {"n": 1}})
        assert connection.execute(read, {"id": 1}).scalar() == second
        with pytest.raises(sa.exc.NotSupportedError, match="FOR UPDATE"):
            connection.execute(sa.select(sa.table("t", sa.column("n"))).with_for_update())


@pytest.mark.parametrize(
    ("sql", "command", "left"),
    [
        ("UPDATE t SET n = n + 1 WHERE _id = 1", "update", [{"_id": 1, "n": 1}]),
        ("DELETE FROM t WHERE _id = 1", "delete", []),
    ],
)
def test_a_write_by_id_is_retried_and_applies_once(connect, client, db, mode, sql, command, left):
    db.t.insert_one({"_id": 1, "n": 0})
    with (
        Relay(client.address) as relay,
        connect(uri=relay.uri, autocommit=True, pushdown=mode) as con,
    ):
        relay.lose_first_reply_to(command)
        assert con.execute(sql).rowcount == 1
        assert relay.lost == [command]
    assert list(db.t.find()) == left


def test_a_field_that_another_client_has_renamed(sampling, db, mode):
    fill(db.t, {"old_name": 1}, {"old_name": 2})
    con = sampling(pushdown=mode)
    con.execute("FROM t LIMIT 1").fetchall()
    db.t.update_many({}, {"$rename": {"old_name": "new_name"}})
    with pytest.raises(mongosql.ProgrammingError, match="old_name"):
        con.execute("DELETE FROM t WHERE old_name IS NULL")
    assert db.t.count_documents({}) == COUNT
