"""The driver after gevent's monkey patching, which needs a process of its own."""

import subprocess
import sys

import pytest
import under_gevent
from servers import eventually, idle_cursors

pytestmark = pytest.mark.slow

SCENARIOS = [
    *("scan", "stream", "write", "cache", "change_stream", "context"),
    *("timeout", "others_run_and_can_kill", "many_at_once", "exit_with_open_work"),
]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_holds_and_its_process_ends_quietly(address, db, name):
    db.t.insert_many({"_id": n, "a": n, "s": "x" * 300} for n in range(under_gevent.ROWS))
    command = [sys.executable, under_gevent.__file__, address, name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    eventually(lambda: not idle_cursors(db))


def test_the_patching_may_come_after_the_import(address, db):
    """So it does in gunicorn with --preload."""
    db.t.insert_many({"a": n, "s": "x" * 300} for n in range(under_gevent.ROWS))
    code = f"""
import sys, mongosql, gevent.monkey
gevent.monkey.patch_all()
def query():
    with mongosql.connect(sys.argv[1], timeout=30) as con:
        return con.execute({under_gevent.MEDIAN!r}).fetchone()
assert [each.get() for each in [gevent.spawn(query) for _ in range(8)]] == [(29999.5,)] * 8
"""
    subprocess.run([sys.executable, "-c", code, address], check=True, timeout=90)
