"""A connection serves both sides of a fork. Each case is a program, so that its exit counts too."""

import subprocess
import sys
import textwrap

import pytest

COUNT = 30_000
START = """
import os, signal, sys, threading, warnings
import mongosql

warnings.simplefilter("error")
warnings.filterwarnings("ignore", ".*multi-threaded.*")
uri, database = sys.argv[1:]
con = mongosql.connect(uri, database, buffer_size=0)

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(40)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def show(sql, *parameters):
    print(*con.execute(sql, parameters).fetchone(), flush=True)
"""


def printed_by(program, uri, db):
    command = [sys.executable, "-c", START + textwrap.dedent(program), uri, db.name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.fixture
def run(uri, db):
    db.t.insert_many({"_id": n, "text": "x" * 2000} for n in range(COUNT))
    return lambda program: printed_by(program, uri, db)


def test_both_sides_go_on_with_all_that_the_connection_knew(run):
    lines = run("""
        con.execute("CREATE TEMPORARY MAPPING m EXTERNAL NAME t (n BIGINT EXTERNAL NAME _id)")
        def queries():
            show("SELECT count(*), max(a.n) FROM m a JOIN m b ON a.n = b.n + 1")
            for n in range(2):
                show("SELECT _id FROM t WHERE _id = ?", n)
        queries()
        in_child(lambda: (queries(), con.close()))
        in_child(queries)
        queries()
    """)
    assert lines == [f"{COUNT - 1} {COUNT - 1}", "0", "1"] * 4


@pytest.mark.parametrize("ending", ["cursor.close()", "con.close()", "None"])
@pytest.mark.slow
def test_an_open_result_stays_the_parents(run, db, ending):
    before = db.client.admin.command("serverStatus")["metrics"]["commands"]
    lines = run(f"""
        mongosql.scan.cursors.wire.LATER_BATCHES = mongosql.engine.execute.executor.BATCH_ROWS = 100
        cursor = con.execute("SELECT _id + 0, text FROM t")
        first = cursor.fetchone()
        def child():
            try:
                cursor.fetchall()
            except mongosql.OperationalError as error:
                print(error, flush=True)
            {ending}
        in_child(child)
        print(sum(n for n, _ in [first, *cursor]))
    """)
    assert "forked from" in lines[0]
    assert lines[1:] == [str(sum(range(COUNT)))]
    after = db.client.admin.command("serverStatus")["metrics"]["commands"]
    assert after["killSessions"] == before["killSessions"]


def test_a_transaction_stays_the_parents(run, db):
    lines = run("""
        con.execute("INSERT INTO t (_id) VALUES (-1)")
        def child():
            show("SELECT min(_id) FROM t")
            con.execute("INSERT INTO t (_id) VALUES (-2)")
            con.commit()
            con.execute("INSERT INTO t (_id) VALUES (-3)")
        in_child(child)
        in_child(con.rollback)
        con.commit()
    """)
    assert lines == ["0"]
    assert db.t.distinct("_id", {"_id": {"$lt": 0}}) == [-2, -1]


def test_waiting_writes_stay_the_parents(run, db):
    lines = run("""
        store = mongosql.MapStore(con, "t", write_behind=100)
        store[-1] = {"text": "parent"}
        in_child(lambda: store.update({-2: {"text": "child"}}))
        show("SELECT list(text) FROM t WHERE _id < 0")
    """)
    assert lines == ["['child']"]
    assert db.t.count_documents({"_id": {"$lt": 0}}) == 2


@pytest.mark.slow
def test_a_fork_while_other_threads_run_statements(run):
    lines = run("""
        done = threading.Event()
        def work():
            with mongosql.connect(uri, database, sample_size=10) as own:
                for n in range(3):
                    own.execute(f"SELECT sum(_id + {n}) FROM t WHERE _id < 50; DESCRIBE t")
        def busy():
            while not done.is_set():
                work()
        work()  # Python itself cannot fork while another thread imports a module.
        threads = [threading.Thread(target=busy) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(8):
                in_child(lambda: show("SELECT sum(_id + 1) FROM t WHERE _id < 4"))
        finally:
            done.set()
    """)
    assert set(lines) == {"10"}


def test_a_child_has_the_secrets_that_the_parent_has_left(uri, db):
    program = """
        con = mongosql.connect(uri, database, external_access=True)
        for name in ("kept", "dropped", "renewed"):
            con.execute(f"CREATE SECRET {name} (TYPE http, BEARER_TOKEN 'x')")
        con.execute("DROP SECRET dropped; DROP SECRET renewed")
        con.execute("CREATE SECRET renewed (TYPE http, BEARER_TOKEN 'x')")
        con.execute("CREATE OR REPLACE SECRET kept (TYPE http, BEARER_TOKEN 'y')")
        for scope in "aba":
            con.execute(f"CREATE SECRET IF NOT EXISTS once (TYPE http, SCOPE '{scope}')")
        names = "SELECT list(name || scope::TEXT ORDER BY name) FROM duckdb_secrets() WHERE NOT persistent"
        show(names)
        in_child(lambda: show(names))
    """
    assert printed_by(program, uri, db) == ["['kept[]', 'once[a]', 'renewed[]']"] * 2
