"""The bridge as its operator sees it: the log, signals, and what clients share."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pymysql
import pytest
from bridge import PASSWORD, rows, serving
from servers import eventually

# MySQL's PASSWORD('password').
HASH = "*2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19"


@contextlib.contextmanager
def profiled(db):
    """Yields a list, which then has the reads of the collection `t` that the server has run."""
    reads = []
    db.command("profile", 2)
    yield reads
    db.command("profile", 0)
    reads += db.system.profile.find({"ns": f"{db.name}.t", "docsExamined": {"$gt": 0}})
    db.system.profile.drop()


def events(bridge, kind):
    return [line for line in bridge.logged() if line["event"] == kind]


def test_the_log_has_each_login_refusal_and_statement_and_no_secret(uri, db):
    db.t.insert_many([{"s": "hush"}, {"s": "hush"}])
    with serving(uri, "-d", db.name) as bridge:
        with bridge.connect() as my:
            rows(my, "SELECT s FROM t WHERE s = 'hush' -- hush")
            with pytest.raises(pymysql.Error):
                rows(my, "CREATE USER x IDENTIFIED BY 'hush'")
        for user in ("alice", "hush"):
            with pytest.raises(pymysql.OperationalError):
                bridge.connect(user=user, password="hush")
        assert [line["user"] for line in events(bridge, "login")] == ["alice"]
        assert [line["user"] for line in events(bridge, "refusal")] == ["alice", None]
        query, refused = events(bridge, "statement")[-2:]
        assert (query["user"], query["rows"], query["error"]) == ("alice", 2, None)
        assert query["sql"] == "SELECT s FROM t WHERE s = ? ?"
        assert query["seconds"] > 0
        assert refused["error"]
        assert not any(word in str(bridge.logged()) for word in ("hush", PASSWORD))


def test_sighup_reloads_the_users_unless_their_file_has_a_fault(uri, db, tmp_path):
    def reload(text):
        before = len(events(bridge, "reload"))
        users.write_text(text)
        bridge.process.send_signal(signal.SIGHUP)
        return eventually(lambda: events(bridge, "reload")[before:])[0]["error"]

    db.t.insert_one({"_id": 1})
    (users := tmp_path / "users").write_text(f"bob:{HASH}")
    with (
        serving(uri, "-d", db.name, "--users", users) as bridge,
        bridge.connect(user="bob", password="password") as bob,
        bridge.connect() as alice,
    ):
        assert "Line 1" in reload("bob")
        assert rows(bob, "SELECT * FROM t") == [(1,)]
        db.t.update_one({}, {"$set": {"new": 2}})
        assert reload(f"cy:{HASH}") is None
        assert rows(alice, "SELECT * FROM t") == [(1, 2)]
        bridge.connect(user="cy", password="password").close()
        with pytest.raises(pymysql.OperationalError, match="removed"):
            rows(bob, "SELECT 1")


def test_sigterm_lets_a_running_statement_end(uri, db):
    with (
        serving(uri, "-d", db.name) as bridge,
        bridge.connect() as busy,
        bridge.connect() as idle,
        ThreadPoolExecutor(1) as thread,
    ):
        running = thread.submit(rows, busy, "SELECT SLEEP(2), 7")
        eventually(lambda: "SELECT SLEEP(2), 7" in str(rows(idle, "SHOW PROCESSLIST")))
        bridge.process.terminate()
        assert running.result() == [(0, 7)]
        assert bridge.process.wait(20) == 0


def test_clients_share_a_sample_until_it_is_flushed(uri, db):
    db.t.insert_many({"_id": n, "n": n} for n in range(100))
    columns = "SELECT column_name FROM information_schema.columns"
    with serving(uri, "-d", db.name) as bridge, bridge.connect() as first:
        with profiled(db) as reads:
            assert rows(first, columns) == [("_id",), ("n",)]
        assert reads
        with profiled(db) as reads, bridge.connect() as second:
            assert rows(second, columns) == [("_id",), ("n",)]
        assert not reads
        db.t.insert_one({"_id": -1, "new": 1})
        with bridge.connect() as second:
            rows(second, "FLUSH SAMPLE")
        assert ("new",) in rows(first, columns)


def test_translated_filters_use_indexes(uri, db):
    start = datetime(2024, 1, 1)
    db.t.insert_many(
        {"_id": n, "n": n, "s": f"k{n:04}", "d": start + timedelta(days=n)} for n in range(2000)
    )
    for field in "nsd":
        db.t.create_index(field)
    filters = {
        "n = '7'": [7],
        "n IN (1, '2', 3.0)": [1, 2, 3],
        "n BETWEEN 10 / 5 AND 3.5": [2, 3],
        "s = CONCAT('k', LPAD(5, 4, 0))": [5],
        "s LIKE 'k0019%'": [19],
        "d < 20240103": [0, 1],
        "d >= '2024-1-2' AND d < DATE_ADD('2024-01-02', INTERVAL 2 DAY)": [1, 2],
        "d = {ts '2024-01-05 00:00:00'}": [4],
        "d = STR_TO_DATE('03/01/2024', '%d/%m/%Y')": [2],
        "DATE(d) = '2024-01-04'": [3],
    }
    with serving(uri, "-d", db.name) as bridge, bridge.connect() as my:
        rows(my, "SELECT * FROM t LIMIT 1")
        for test, expected in filters.items():
            with profiled(db) as reads:
                found = rows(my, f"SELECT _id FROM t WHERE {test}")
            assert sorted(found) == [(key,) for key in expected], test
            assert 0 < sum(read["docsExamined"] for read in reads) < 10, test
