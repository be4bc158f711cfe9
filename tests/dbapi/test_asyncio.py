"""`AsyncConnection` and its cursor."""

import asyncio
import functools
import itertools
import os
import re
import socket
import subprocess
import sys
import threading

import pyarrow as pa
import pytest
from awaiting import cancel_when, in_event_loop, until
from long_statements import ENDLESS, Commands, fill_for_many_batches, slow_query, threads
from servers import eventually, failing, idle_cursors, operations

import mongosql

LOOKUP = "SELECT n FROM t WHERE _id = ?"
CHANGES = "CREATE TEMPORARY MAPPING changes EXTERNAL NAME t OBJECT TYPE ChangeStream"


@pytest.fixture
def connect(uri, db):
    yield functools.partial(mongosql.AsyncConnection.connect, uri, db.name)
    eventually(lambda: not threads() and not idle_cursors(db) and not operations(db))


@pytest.fixture
def ten(db):
    db.t.insert_many({"_id": n, "n": n * n} for n in range(10))


def held_up(client, command):
    return failing(client, [command], blockConnection=True, blockTimeMS=300)


async def rows(con, sql, parameters=()):
    return await (await con.execute(sql, parameters)).fetchall()


@in_event_loop
async def test_a_cursor_fetches_in_every_way_and_sends_nothing_from_the_loop(connect, ten):
    commands = Commands()
    async with await connect(event_listeners=[commands]) as con, con.cursor() as cursor:
        assert isinstance(cursor, mongosql.AsyncCursor)
        assert cursor.description is None
        for _ in range(3):  # The later runs have a prepared plan.
            assert await cursor.execute("SELECT _id FROM t ORDER BY _id") is cursor
            assert (cursor.description[0].name, cursor.rowcount) == ("_id", 10)
            assert await cursor.fetchone() == (0,)
            cursor.arraysize = 2
            assert await cursor.fetchmany() == [(1,), (2,)]
            assert await anext(cursor) == (3,)
            assert (await cursor.fetch_arrow_table())["_id"].to_pylist() == [4, 5, 6, 7, 8, 9]
            assert await cursor.fetchone() is None
            assert await cursor.fetchall() == []
        assert list((await (await cursor.execute(LOOKUP, [3])).df())["n"]) == [9]
        await cursor.execute("SELECT 0.1 AS d")
        assert list((await cursor.df(decimals="float"))["d"]) == [0.1]
        assert list((await (await cursor.execute(LOOKUP, [4])).pl())["n"]) == [16]
        await cursor.execute("FROM t")
        assert [len(batch) async for batch in cursor.fetch_record_batch(4)] == [4, 4, 2]
        con.row_factory = dict
        assert [row async for row in con.cursor().stream(LOOKUP, [5])] == [{"n": 25}]
        page = await con.page("FROM t", order_by="_id DESC", size=1)
        assert page.rows == [{"_id": 9, "n": 81}]
        await con.register("wanted", pa.table({"_id": [2]}))
        assert await rows(con, "SELECT n FROM t JOIN wanted USING (_id)") == [{"n": 4}]
        await con.unregister("wanted")
        with pytest.raises(con.ProgrammingError, match="wanted"):
            await con.execute("FROM wanted")
    assert cursor.closed
    assert not threads()
    assert commands.sent
    assert threading.current_thread() not in commands.notes()


@in_event_loop
async def test_what_is_closed_refuses_and_may_be_closed_again(connect, ten):
    con = await connect()
    closed, left_open = await con.execute("FROM t"), await con.execute("FROM t")
    await left_open.fetchone()
    await closed.close()
    with pytest.raises(mongosql.InterfaceError, match="cursor is closed"):
        await closed.fetchone()
    await con.close()
    await con.close()
    await left_open.close()
    for work in (left_open.fetchone, con.commit, lambda: con.execute("SELECT 1")):
        with pytest.raises(mongosql.InterfaceError, match="connection is closed"):
            await work()


@in_event_loop
async def test_a_block_commits_or_rolls_back(connect, db):
    db.t.insert_one({"_id": 0})

    async def insert_and_fail(block, con):
        async with block:
            await con.execute("INSERT INTO t VALUES (99)")
            raise KeyError

    async with await connect() as con:
        cursor = await con.executemany("INSERT INTO t VALUES (?)", ([n] for n in (1, 2)))
        assert (cursor.rowcount, db.t.distinct("_id")) == (2, [0])
    con = await connect()
    await con.set_autocommit(True)
    async with con.transaction():
        await con.execute("INSERT INTO t VALUES (3)")
        with pytest.raises(mongosql.NotSupportedError, match="nested"):
            await insert_and_fail(con.transaction(), con)
        assert db.t.distinct("_id") == [0, 1, 2]
    with pytest.raises(KeyError):
        await insert_and_fail(con.transaction(), con)
    await con.execute("INSERT INTO t VALUES (4)")
    await con.set_autocommit(False)
    with pytest.raises(KeyError):
        await insert_and_fail(con, con)
    assert con.closed
    assert db.t.distinct("_id") == [0, 1, 2, 3, 4]


@in_event_loop
async def test_a_block_that_is_cancelled_as_it_begins_leaves_no_transaction(connect, db, ten):
    has_begun = threading.Event()
    async with await connect(autocommit=True) as con:
        entering = asyncio.ensure_future(con.transaction().__aenter__())
        following = asyncio.ensure_future(con.run_sync(lambda _: has_begun.set()))
        await asyncio.sleep(0)
        assert has_begun.wait(30)  # This blocks the loop, so the first task cannot resume.
        entering.cancel()
        await asyncio.wait([entering, following])
        assert entering.cancelled()
        await con.execute("DELETE FROM t")
        assert db.t.count_documents({}) == 0


@in_event_loop
async def test_the_attributes_of_a_connection_and_its_cursor(connect, db):
    async with await connect() as con:
        assert repr(con) == f"<mongosql.AsyncConnection to '{db.name}'>"
        assert (con.autocommit, con.row_factory) == (False, None)
        await con.set_autocommit(True)
        con.row_factory = dict
        assert (con.autocommit, con.row_factory) == (True, dict)
        await con.execute("CREATE TABLE t (_id BIGINT GENERATED BY DEFAULT AS IDENTITY, n BIGINT)")
        cursor = await con.execute("INSERT INTO t (n) VALUES (7), (8)")
        assert cursor.lastrowid == db.t.find_one({"n": 8})["_id"]
        assert cursor.row_factory is dict
        cursor.row_factory = None
        await cursor.execute("SELECT max(n) FROM t")
        assert await cursor.fetchall() == [(8,)]


@in_event_loop
async def test_tasks_take_turns_on_one_connection(connect, ten):
    async with await connect() as con:
        found = await asyncio.gather(*(rows(con, LOOKUP, [n % 10]) for n in range(100)))
    assert found == [[((n % 10) ** 2,)] for n in range(100)]


@in_event_loop
async def test_a_long_iteration_lets_other_tasks_run(connect):
    async with await connect() as con:
        cursor = await con.execute("FROM range(5000)")
        await cursor.fetchone()
        other = asyncio.ensure_future(asyncio.sleep(0))
        seen = [other.done() async for _ in cursor]
    assert (len(seen), seen[0], seen[-1]) == (4999, False, True)


@in_event_loop
async def test_cancelling_a_task_stops_the_server_and_spares_other_tasks(connect, db):
    async with await connect() as con:
        running = asyncio.ensure_future(con.execute(slow_query(db)))
        skipped = asyncio.ensure_future(con.execute("DELETE FROM t"))
        spared = asyncio.ensure_future(rows(con, "SELECT count(*) FROM t"))
        await cancel_when(lambda: operations(db), skipped)
        assert not running.done()
        await cancel_when(lambda: operations(db), running)
        assert await spared == [(1000,)]
        await until(lambda: not operations(db))


@in_event_loop
async def test_a_cancellation_at_any_moment_stops_duckdb(connect):
    async with await connect() as con:
        for seconds in (0, 0.0001, 0.001, 0.003, 0.01, 0.1):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(seconds):
                    await con.execute(ENDLESS)
            assert await rows(con, "SELECT 1") == [(1,)]


@in_event_loop
async def test_cancelling_a_prepared_write_aborts_its_transaction(connect, client, db, ten):
    commands = Commands()
    async with await connect(event_listeners=[commands]) as con:
        update = "UPDATE t SET n = -1 WHERE _id = ?"
        for key in range(3):
            await con.execute(update, [key])
        commands.sent.clear()
        with held_up(client, "update"):
            await cancel_when(lambda: commands.named("update"), con.execute(update, [3]))
        assert commands.named("killSessions")
        with pytest.raises(mongosql.OperationalError, match="aborted"):
            await con.commit()
    assert not db.t.count_documents({"n": -1})


@pytest.mark.slow
@in_event_loop
async def test_a_cancelled_write_in_autocommit_says_what_stays_written(connect, db, ten):
    async with await connect(autocommit=True) as con:
        sets = ([n] for n in itertools.count(10))
        writing = con.executemany("INSERT INTO t (_id) VALUES (?)", sets)
        cancelled = await cancel_when(lambda: db.t.find_one({"_id": 100_020}), writing)
    [note] = cancelled.__notes__
    written = re.search(r"At least ([\d,]+) rows were written", note)[1]
    assert 100_000 <= int(written.replace(",", "")) <= db.t.count_documents({}) - 10


@in_event_loop
async def test_rows_that_a_cancelled_fetch_took_are_not_skipped_silently(connect, ten):
    is_making, may_go_on = threading.Event(), threading.Event()

    def make(**row):
        is_making.set()
        return may_go_on.wait() and row

    async with await connect() as con:
        cursor = await con.cursor(make).execute("FROM t")
        task = asyncio.ensure_future(cursor.fetchone())
        await until(is_making.is_set)
        task.cancel()
        may_go_on.set()
        await asyncio.wait([task])
        with pytest.raises(mongosql.OperationalError, match="cancelled"):
            await cursor.fetchone()
        assert await (await cursor.execute(LOOKUP, [2])).fetchall() == [{"n": 4}]


@pytest.mark.parametrize("ending", ["task", "cancel", "cursor", "connection"])
@in_event_loop
async def test_a_change_stream_is_followed_until_it_is_stopped(connect, db, ten, ending):
    async with await connect() as con:
        cursor = await con.execute(f"{CHANGES}; SELECT documentKey._id FROM changes")
        seen = []

        async def follow():
            async for (key,) in cursor:
                seen.append(key)

        task = asyncio.ensure_future(follow())
        db.t.insert_many([{"_id": 10}, {"_id": 11}])
        await until(lambda: seen == [10, 11])
        if ending in ("task", "cancel"):
            (task if ending == "task" else cursor).cancel()
        else:
            await (cursor if ending == "cursor" else con).close()
        with pytest.raises(asyncio.CancelledError if ending == "task" else mongosql.Error):
            await task
        await until(lambda: not operations(db) and not idle_cursors(db))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["close", "drop", "drop both"])
@in_event_loop
async def test_an_unfinished_result_frees_its_server_cursor(connect, db, monkeypatch, ending):
    fill_for_many_batches(db, monkeypatch)
    con = await connect(buffer_size=0)
    cursor = await con.execute("SELECT _id + 1, text FROM t")
    assert await cursor.fetchone()
    await until(lambda: idle_cursors(db))
    if ending == "close":
        await cursor.close()
    else:
        del cursor
    if ending == "drop both":
        del con
    await until(lambda: not idle_cursors(db) and len(threads()) == (ending != "drop both"))


@pytest.mark.slow
@in_event_loop
async def test_the_description_of_a_large_result_has_its_rare_fields(connect, db, monkeypatch):
    fill_for_many_batches(db, monkeypatch)
    db.t.update_one({"_id": 12_345}, {"$set": {"rare": True}})
    async with await connect(buffer_size=0, sample_size=10) as con:
        cursor = await con.execute("FROM t")
        assert [column.name for column in cursor.description] == ["_id", "text", "rare"]
        assert len(await cursor.fetchone()) == 3


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["commit", "exit", "close"])
@in_event_loop
async def test_a_cancelled_ending_of_a_transaction_completes(connect, client, db, ten, ending):
    commands = Commands()
    con = await connect(event_listeners=[commands])
    await con.execute("DELETE FROM t")
    end = {"commit": con.commit, "exit": lambda: con.__aexit__(None), "close": con.close}[ending]
    command = "abortTransaction" if ending == "close" else "commitTransaction"
    with held_up(client, command):
        await cancel_when(lambda: commands.named(command), end())
    assert db.t.delete_many({}).deleted_count == (10 if ending == "close" else 0)
    assert con.closed == (ending != "commit")
    await con.close()


@in_event_loop
async def test_a_cancelled_connect_leaves_nothing_open(connect, client, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.deployment.IDLE_SECONDS", 0)
    is_connecting, may_go_on = threading.Event(), threading.Event()
    commands = Commands(lambda: is_connecting.set() or may_go_on.wait())
    await cancel_when(is_connecting.is_set, connect(event_listeners=[commands]))
    assert threads()
    may_go_on.set()
    await until(lambda: not threads())
    assert not any(
        known.connections
        for known in mongosql.catalog.deployment._shared
        if ("event_listeners", [commands]) in known.address.options
    )


@pytest.mark.slow
@in_event_loop
async def test_a_failed_connect_raises_without_the_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        uri = f"mongodb://ann:secret@127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(mongosql.OperationalError, match="Cannot reach") as caught:
            await mongosql.AsyncConnection.connect(uri, serverSelectionTimeoutMS=50)
    assert "secret" not in str(caught.value)
    await until(lambda: not threads())


@in_event_loop
async def test_a_warning_points_at_the_awaiting_code(connect, db):
    db.t.insert_many([{"n": 1}, {"n": "x"}])
    async with await connect() as con:
        await con.execute("CREATE TEMPORARY MAPPING t (n BIGINT) OPTIONS ('onMismatch' = 'null')")
        with pytest.warns(mongosql.Warning, match=f"1 in {db.name}.t") as caught:
            await con.execute("SELECT sum(n) FROM t")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_a_connection_outlives_its_loop_and_a_fork_and_lets_the_program_end(address, ten):
    code = f"""
import asyncio, os, sys, mongosql
assert "mongosql.dbapi.asynchronous" not in sys.modules

async def count():
    assert await (await con.execute("SELECT count(*) FROM t")).fetchall() == [(10,)]

con = asyncio.run(mongosql.AsyncConnection.connect(sys.argv[1]))
asyncio.run(count())
child = os.fork()
asyncio.run(count())
if child:
    assert os.waitpid(child, 0)[1] == 0
    loop = asyncio.new_event_loop()
    task = loop.create_task(con.execute({ENDLESS!r}))
    loop.run_until_complete(asyncio.sleep(0.2))
"""
    subprocess.run([sys.executable, "-c", code, address], check=True, timeout=60)
