"""Results that are dropped, and statements that are stopped, leave nothing running."""

import signal
import subprocess
import sys
import threading

import pytest
from long_statements import ENDLESS, fill_for_many_batches, slow_query, threads
from servers import eventually, idle_cursors, operations

import mongosql


@pytest.fixture
def many(db, monkeypatch):
    fill_for_many_batches(db, monkeypatch)


@pytest.fixture
def slow(db):
    return slow_query(db)


@pytest.mark.parametrize("sql", ["FROM t", "SELECT _id + 1, text FROM t"])
@pytest.mark.parametrize("ending", ["close", "drop", "execute", "connection"])
def test_an_unfinished_result_frees_its_server_cursor(connect, db, many, sql, ending):
    con = connect(buffer_size=0)
    cursor = con.execute(sql)
    assert cursor.fetchone()
    assert cursor.rowcount == -1
    eventually(lambda: idle_cursors(db))  # The queue is bounded, so the scan waits.
    if ending == "drop":
        del cursor
    else:
        {
            "close": cursor.close,
            "execute": lambda: cursor.execute("SELECT 1"),
            "connection": con.close,
        }[ending]()
    eventually(lambda: not idle_cursors(db) and not threads())


def test_two_results_stream_at_once(connect, many):
    con = connect(buffer_size=0)
    first, second = con.execute("SELECT _id + 0 FROM t"), con.execute("SELECT _id FROM t")
    assert sum(a + b for (a,), (b,) in zip(first, second, strict=True)) == 20_000 * 19_999


def test_a_stream_outlives_its_cursor(connect, many):
    reader = connect(buffer_size=0).execute("SELECT _id FROM t").fetch_record_batch()
    assert reader.read_all().num_rows == 20_000


def test_a_scan_too_large_for_memory_is_staged_in_a_file(con, many, monkeypatch):
    monkeypatch.setattr("mongosql.engine.duckdb.spill.HELD_BYTES", 1)
    sql = "SELECT count(*), sum(len(a.text)) FROM t a JOIN t b ON a._id = b._id + 1"
    assert con.execute(sql).fetchall() == [(19_999, 19_999 * 2000)]


def test_timeout_stops_mongodb_and_duckdb(connect, db, slow):
    con = connect(timeout=0.5)
    for sql in (slow, ENDLESS):
        with pytest.raises(mongosql.OperationalError, match=r"timeout of 0\.5 s"):
            con.execute(sql)
        eventually(lambda: not operations(db) and not threads(), 5)


@pytest.mark.parametrize("stage", ["scan", "sample", "duckdb"])
def test_cancel(con, db, slow, stage):
    cursor = con.cursor()

    def cancel():
        eventually(threads if stage == "duckdb" else lambda: operations(db))
        cursor.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    with pytest.raises(mongosql.OperationalError, match="cancelled"):
        cursor.execute({"scan": slow, "sample": "FROM slow", "duckdb": ENDLESS}[stage])
    canceller.join()
    eventually(lambda: not operations(db) and not threads(), 5)
    assert cursor.execute("SELECT count(*) FROM t").fetchall() == [(1000,)]


def test_ctrl_c(con, db, slow):
    main = threading.get_ident()
    presser = threading.Thread(
        target=lambda: (
            eventually(lambda: operations(db)) and signal.pthread_kill(main, signal.SIGINT)
        )
    )
    presser.start()
    with pytest.raises(KeyboardInterrupt):
        con.execute(slow)
    presser.join()
    eventually(lambda: not operations(db) and not threads(), 5)


def test_a_program_may_end_with_a_result_open(uri, db, many):
    program = (
        f"import mongosql; c = mongosql.connect({uri!r}, {db.name!r}, buffer_size=0)"
        ".execute('SELECT _id + 1, text FROM t'); print(c.fetchone()[0])"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")
