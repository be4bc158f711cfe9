"""A repeated small statement is one command for each table, on the caller's own thread."""

import contextlib
import gc
import signal
import subprocess
import sys
import threading
import time
import weakref

import duckdb
import pytest
from odd_documents import RARE, fill, outcome
from servers import eventually, failing
from services import Service

import mongosql
from mongosql.engine.runtime.running_statement import RunningStatement

LOOKUP = "SELECT v FROM t WHERE _id = ?"
JOIN = "SELECT t.v, u._id FROM t LEFT JOIN u ON u.k = t._id WHERE t._id = ? ORDER BY u._id DESC"
STATEMENTS = {
    "find": LOOKUP,
    "insert": "INSERT INTO t (v) VALUES (?)",
    "update": "UPDATE t SET v = 0 WHERE _id = ?",
    "delete": "DELETE FROM t WHERE _id = ?",
}


@pytest.fixture(autouse=True)
def tables(db, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 100)
    fill(db.t, lambda n: {"v": n}, {"v": "text"})
    fill(db.u, lambda n: {"k": n // 2}, {"k": str(RARE // 2)})
    db.u.create_index("k")


@pytest.fixture
def general_runs(monkeypatch):
    """One item for each statement that has needed a thread."""
    runs, call = [], RunningStatement.call
    monkeypatch.setattr(RunningStatement, "call", lambda *given: runs.append(1) or call(*given))
    return runs


def warm(con, sql):
    for value in (1, 2, 3):
        con.execute(sql, [value])


def names(commands):
    return [
        name for command in commands if (name := next(iter(command))) not in ("hello", "ismaster")
    ]


@pytest.mark.parametrize("options", [{}, {"timeout": 30}])
@pytest.mark.parametrize(("command", "sql"), STATEMENTS.items())
def test_a_repeat_is_one_command(behind, general_runs, options, command, sql):
    proxy, con = behind(Service, sample_size=20, autocommit=True, **options)
    for text in (sql.replace("?", str(number)) for number in (1, 2, 3)):
        con.execute(text)
    proxy.commands.clear()
    general_runs.clear()
    assert con.execute(sql.replace("?", "4")).rowcount == 1
    assert (names(proxy.commands), general_runs) == ([command], [])
    assert ("maxTimeMS" in proxy.sent(command)[0]) == bool(options)
    assert ("txnNumber" in proxy.sent(command)[0]) == (command != "find")  # It can be retried.


def test_a_small_join_is_a_find_for_each_table(behind, general_runs):
    proxy, con = behind(Service, sample_size=20)
    warm(con, JOIN)
    proxy.commands.clear()
    general_runs.clear()
    assert con.execute(JOIN, [5]).fetchall() == [(5, 11), (5, 10)]
    assert con.execute(JOIN, [300]).fetch_arrow_table().to_pylist() == [{"v": 300, "_id": None}]
    assert (names(proxy.commands), general_runs) == (["find"] * 4, [])
    assert outcome(con, JOIN, [RARE // 2])[0] == [(61, RARE), (61, RARE - 1)]


@pytest.mark.parametrize(
    ("selected", "key"), [("u._id", "_id"), ("u.*", "_id"), ("u._id, u._id AS k", "k")]
)
def test_a_small_join_orders_by_the_selected_column(sampling, selected, key):
    con = sampling()
    sql = f"SELECT {selected} FROM t JOIN u ON u.k = t._id WHERE t._id = ? ORDER BY {key} DESC"
    for value in (1, 2, 3):
        assert [row[0] for row in con.execute(sql, [value])] == [2 * value + 1, 2 * value]


def test_an_odd_document_takes_the_general_path(sampling, db):
    first, second = sampling(), sampling()
    warm(first, LOOKUP)
    warm(second, LOOKUP)
    db.t.insert_one({"_id": "500", "v": 1})
    assert outcome(first, LOOKUP, [RARE])[0] == [("text",)]
    assert outcome(second, LOOKUP, [500])[0] == [(1,)]


def test_limit_and_large_results(con, db, monkeypatch):
    sql = "SELECT k FROM u WHERE k = ? LIMIT ?"
    for limit in (1, 1, 2, 1):
        assert con.execute(sql, ["3", limit]).rowcount == limit
    monkeypatch.setattr("mongosql.engine.statements.prepared_select.MAX_ROWS", 2)
    sql = "SELECT _id FROM t WHERE _id IN ?"
    for ids in ([1], [2], [1, 2, 3, 4, 5]):
        assert sorted(con.execute(sql, [ids]).fetchall()) == [(id,) for id in ids]


@pytest.mark.parametrize("sql", [*STATEMENTS.values(), JOIN])
def test_a_dropped_collection_is_noticed_at_once(sampling, db, sql):
    con = sampling()
    warm(con, sql)
    db.t.drop()
    with pytest.raises(mongosql.ProgrammingError, match='no table "t"'):
        con.execute(sql, [5])
    assert "t" not in db.list_collection_names()


def test_another_process_changes_the_mapping(sampling, address, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 0.1)
    con = sampling()
    warm(con, LOOKUP)
    program = f"import mongosql; mongosql.connect({address!r}).execute('CREATE MAPPING t (_id BIGINT, v VARCHAR)')"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert con.execute(LOOKUP, [5]).fetchall() == [("5",)]


def test_a_transaction_a_frame_and_a_setting_come_first(sampling, db):
    con = sampling(external_access=True)
    warm(con, LOOKUP)
    warm(con, STATEMENTS["update"])
    con.execute("BEGIN")
    con.execute(STATEMENTS["update"], [5])
    assert (con.execute(LOOKUP, [5]).fetchall(), db.t.find_one(5)["v"]) == ([(0,)], 5)
    con.rollback()
    con.register("t", duckdb.sql("SELECT 5 AS _id, 'framed' AS v").to_arrow_table())
    assert con.execute(LOOKUP, [5]).fetchall() == [("framed",)]
    db.w.insert_one({"_id": "a"})
    assert [con.execute("FROM w WHERE _id = 'A'").rowcount for _ in range(2)] == [0, 0]
    con.execute("SET default_collation = 'nocase'")
    assert con.execute("FROM w WHERE _id = 'A'").rowcount == 1


def test_a_connection_with_plans_is_freed_without_the_collector(uri, db):
    con = mongosql.connect(uri, db.name, sample_size=20, autocommit=True)
    for sql in [*STATEMENTS.values(), JOIN]:
        warm(con, sql)
    gc.collect()
    session = weakref.ref(con._session)
    del con
    assert session() is None


class Stalling(Service):
    """It holds back every command of one name, and every kill, as a hung server would."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.stalls, self.reached, self.ended = None, threading.Event(), threading.Event()

    def refusal(self, name, command):
        if self.stalls and name in (self.stalls, "killSessions"):
            self.reached.set()
            self.ended.wait(30)

    def __exit__(self, *exception):
        self.ended.set()
        super().__exit__(*exception)


@contextlib.contextmanager
def once(condition, action):
    thread = threading.Thread(target=lambda: eventually(condition) and action())
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("command", ["find", "update"])
@pytest.mark.parametrize("how", ["timeout", "cancel", "ctrl-c"])
def test_a_busy_server_is_stopped(behind, client, db, general_runs, command, how):
    proxy, con = behind(
        Service, sample_size=20, autocommit=True, timeout=1.5 if how == "timeout" else None
    )
    warm(con, STATEMENTS[command])
    cursor, main, started = con.cursor(), threading.get_ident(), time.monotonic()
    proxy.commands.clear()
    general_runs.clear()
    stop = {"cancel": cursor.cancel, "ctrl-c": lambda: signal.pthread_kill(main, signal.SIGINT)}
    raised = {"timeout": r"timeout of 1\.5 s", "cancel": "cancelled"}.get(how)
    with (
        failing(client, [command], blockConnection=True, blockTimeMS=20_000),
        once(lambda: proxy.sent(command) and not time.sleep(0.2), stop.get(how, int)),
        pytest.raises(mongosql.OperationalError if raised else KeyboardInterrupt, match=raised),
    ):
        cursor.execute(STATEMENTS[command], [5])
    assert time.monotonic() - started < 15
    assert general_runs == []
    assert cursor.execute(LOOKUP, [6]).fetchall() == [(6,)]


@pytest.mark.parametrize("command", ["find", "insert"])
@pytest.mark.parametrize("how", ["timeout", pytest.param("cancel", marks=pytest.mark.slow)])
def test_a_hung_server_is_left(behind, command, how):
    proxy, con = behind(
        Stalling, sample_size=20, autocommit=True, timeout=1.5 if how == "timeout" else None
    )
    warm(con, STATEMENTS[command])
    cursor, proxy.stalls = con.cursor(), command
    with (
        once(proxy.reached.is_set, cursor.cancel if how == "cancel" else int),
        pytest.raises(mongosql.OperationalError, match=f"{how}.* has not confirmed the stop"),
    ):
        cursor.execute(STATEMENTS[command], [5])
    assert not proxy.ended.is_set()
    proxy.stalls = None
    assert cursor.execute(LOOKUP, [6]).fetchall() == [(6,)]


def test_small_statements_load_no_more_than_they_need(address):
    program = f"""
import duckdb, sys, mongosql
con = mongosql.connect({address!r}, sample_size=20, autocommit=True)
connect, duckdb.connect = duckdb.connect, None
con.execute("INSERT INTO t (_id, v) VALUES (400, 1)")
duckdb.connect = connect
con.close()
with mongosql.connect({address!r}, sample_size=20) as con:
    con.execute("SELECT v FROM t WHERE _id = 1").fetchall()
duckdb.connect = None
assert mongosql.connect({address!r}, sample_size=20).execute("SELECT v FROM t WHERE _id = 2").fetchall() == [(2,)]
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "mongosql.writes.dml.insert" in loaded
    assert not loaded & {
        "pandas",
        "pyarrow.compute",
        "mongosql.sync",
        "mongosql.leases",
        "mongosql.sharing",
    }
