"""The cache on disk: other processes, damage, its size, and the statements that control it."""

import errno
import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from bridge import serving
from cached import data_files, is_cached, notes, rows, size_of
from paths import ROOT

import mongosql
from mongosql.cache import copy_writer
from mongosql.cache import folder as cache_folder
from mongosql.pushdown.cost.model import SMALL
from mongosql.scan.client.cancel_scope import CancelScope

SUM = "SELECT count(*), sum(n) FROM t"
IN_NEW_PROCESS = """
import json, sys, cached, mongosql
spy = cached.Spy()
with mongosql.connect(*sys.argv[1:3], cache=sys.argv[3], sample_size=20, event_listeners=[spy]) as con:
    print(json.dumps([con.execute(sys.argv[4]).fetchall(), spy.documents]))
"""


def test_a_new_process_reads_no_collection(cached, t, uri, db, folder):
    def in_new_process():
        command = [sys.executable, "-c", IN_NEW_PROCESS, uri, db.name, folder, SUM]
        return json.loads(subprocess.check_output(command, cwd=ROOT / "tests" / "support"))

    rows(cached, SUM)
    db.other.insert_one({})
    assert in_new_process() == [[[400, 79_800]], 0]
    t.delete_one({"_id": 300})
    found, documents = in_new_process()
    assert (found, documents <= 20) == ([[399, 79_500]], True)  # It has drawn a new sample.
    assert rows(cached, SUM) == [(399, 79_500)]


def test_planning_for_a_large_copy_tries_no_pipeline_on_the_server(caching, db, spy, monkeypatch):
    monkeypatch.setattr("mongosql.engine.execute.cache_router.LARGE_COPY", SMALL)
    db.big.insert_many({"_id": n, "k": n % 2} for n in range(2 * SMALL))
    con = caching()
    con.execute("CACHE big")
    spy.clear()
    found = rows(con, "SELECT k, count(*) FROM big GROUP BY k ORDER BY k")
    assert (found, spy.documents) == ([(0, SMALL), (1, SMALL)], 0)
    assert "an index finds the rows sooner" in str(notes(con, "SELECT k FROM big WHERE _id = 7"))


def test_changes_that_are_held_in_memory_are_saved_on_close(caching, t, spy):
    first = caching()
    rows(first, SUM)
    t.update_one({"_id": 0}, {"$set": {"n": 200}})
    rows(first, SUM)
    first.close()
    cache_folder._mapped.discard(bool)
    second = caching()
    second.execute("DESCRIBE t")
    spy.clear()
    assert (rows(second, SUM), spy.documents) == ([(400, 80_000)], 0)


def test_threads_fill_one_copy_once(caching, t, spy):
    connections = [caching() for _ in range(4)]
    for connection in connections:
        connection.execute("DESCRIBE t")
    spy.clear()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(rows, connections, [SUM] * 4))
    assert (found, spy.documents) == ([[(400, 79_800)]] * 4, 400)


def test_a_copy_that_stays_locked_is_passed_by(cached, t, folder, monkeypatch):
    rows(cached, SUM)
    monkeypatch.setattr(cache_folder.CopyFolder.locked.__wrapped__, "__defaults__", (0.05,))
    t.delete_one({"_id": 0})
    own = cache_folder.CopyFolder(cached._session.cache._cache, str(data_files(folder)[0].parent))
    with own.locked(CancelScope()):
        assert rows(cached, SUM) == [(399, 79_800)]
        assert "another statement is still working" in notes(cached, SUM)["t"]


def flip(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        old = file.read(8)
        file.seek(-len(old), os.SEEK_CUR)
        file.write(bytes(byte ^ 1 for byte in old))


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    "damage",
    [flip, os.unlink, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 100)],
)
@pytest.mark.mostly_slow
def test_any_damaged_file_costs_only_a_reload(cached, t, folder, monkeypatch, damage, is_mapped):
    monkeypatch.setattr(copy_writer, "HELD_SECONDS", 0)
    for number in range(5):
        cached.execute("UNCACHE t")
        rows(cached, SUM)
        t.update_one({"_id": 1}, {"$inc": {"n": 1}})
        right = rows(cached, SUM)
        files = sorted(data_files(folder)[0].parent.iterdir(), key=os.path.getsize)
        assert (right, len(files)) == ([(400, 79_801 + number)], 5)
        damage(files[number])
        if not is_mapped:
            cache_folder._mapped.discard(bool)
        assert rows(cached, SUM) == right
        assert is_cached(cached, SUM)


@pytest.mark.parametrize("failing", ["write_file", "write_manifest"])
def test_a_full_disk_costs_only_the_cache(cached, t, monkeypatch, failing):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(copy_writer, "HELD_SECONDS", 0)
    rows(cached, SUM)
    with monkeypatch.context() as patched:
        patched.setattr(cache_folder, failing, full)
        t.update_one({"_id": 0}, {"$set": {"n": 200}})
        assert rows(cached, SUM) == [(400, 80_000)]
        assert "No space left on device" in notes(cached, SUM)["t"]
        with pytest.raises(mongosql.NotSupportedError, match="No space left"):
            cached.execute("CACHE t")
    assert (rows(cached, SUM), is_cached(cached, SUM)) == ([(400, 80_000)], True)


def test_the_files_are_private_and_leave_the_users_own_alone(cached, t, folder):
    (folder / "notes.txt").write_text("mine")
    rows(cached, SUM)
    made = [folder / "format-2", *(folder / "format-2").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}
    cached.execute("UNCACHE t")
    assert ((folder / "notes.txt").read_text(), data_files(folder)) == ("mine", [])


def test_the_least_recently_used_copy_makes_room(caching, db, folder):
    for name in "abc":
        db[name].insert_many({"_id": n, "s": f"{n:0200}"} for n in range(500))
    cached = caching(cache_size="320KB")
    for name in "abac":
        assert rows(cached, f"SELECT count(DISTINCT s) FROM {name}") == [(500,)]
        assert size_of(folder) <= 320 * 1024
    assert [row[1] for row in rows(cached, "SHOW CACHE")] == ["a", "c"]


def test_a_collection_larger_than_the_cache_is_read_from_mongodb(caching, t, db, spy):
    db.big.insert_many({"s": f"{n:0100}"} for n in range(6000))
    cached, sql = caching(cache_size="300KB", pushdown="off"), "SELECT count(DISTINCT s) FROM big"
    rows(cached, SUM)
    assert rows(cached, sql) == [(6000,)]
    spy.clear()
    assert (rows(cached, sql), spy.documents) == ([(6000,)], 6000)
    assert "do not fit in cache_size" in str(rows(cached, f"EXPLAIN {sql}"))
    assert is_cached(cached, SUM)
    with pytest.raises(mongosql.NotSupportedError, match="big cannot be cached, since its columns"):
        cached.execute("CACHE big")


def test_new_columns_replace_old_ones_that_leave_no_room(caching, db):
    db.t.insert_many({"_id": n, "a": f"{n:0400}", "b": f"{n:0400}"} for n in range(500))
    cached = caching(cache_size="350KB")
    for column in "ab":
        assert rows(cached, f"SELECT count(DISTINCT {column}) FROM t") == [(500,)]
        assert [row[2] for row in rows(cached, "SHOW CACHE")] == [[column]]


def test_cache_uncache_and_show_cache(cached, con, t, db, folder):
    assert rows(cached, "SHOW CACHE") == []
    cached.execute(f"cache {db.name}.T")
    [(database, name, fields, count, size, as_of, used)] = rows(cached, "SHOW CACHE")
    assert (database, name, fields, count) == (db.name, "t", ["_id", "n", "s", "d"], 400)
    assert (size, as_of <= used) == (size_of(folder), True)
    t.drop()
    cached.execute("UNCACHE TABLE t")
    assert rows(cached, "SHOW CACHE") == []
    for sql in ("CACHE t", "UNCACHE t"):
        with pytest.raises(mongosql.ProgrammingError, match='no table "t"'):
            cached.execute(sql)
        with pytest.raises(mongosql.ProgrammingError, match="needs a connection with cache="):
            con.execute(sql)


def test_wrong_options(caching, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(mongosql.InterfaceError, match=r"Cannot use .*file as a cache"):
        caching(cache=tmp_path / "file")
    for option in ({"cache": 1.5}, {"cache": ""}, {"cache_size": "much"}, {"max_staleness": -1}):
        with pytest.raises(mongosql.ProgrammingError, match=f"option {next(iter(option))} takes"):
            caching(**option)


@pytest.mark.parametrize("place", ["first", "before the SQL", "last", "with a folder", "shell"])
def test_the_command_line(run, address, t, tmp_path, monkeypatch, place):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    arguments = {
        "first": ["query", "--cache", address, SUM],
        "before the SQL": ["query", address, "--cache", SUM],
        "last": ["query", SUM, "--cache"],
        "with a folder": ["query", "--cache", tmp_path / "own", "--cache-size", "1GB", SUM],
        "shell": ["shell", "--cache", "--max-staleness", 5],
    }
    assert "79800" in run(*arguments[place], input=f"{SUM};").output
    assert data_files(tmp_path / ("own" if place == "with a folder" else "mongosql"))


def test_the_bridges_clients_share_a_folder(address, t, folder):
    with serving(address, "--cache", folder) as bridge:
        for count in (400, 399):
            with bridge.connect() as client, client.cursor() as cursor:
                cursor.execute("SELECT count(`d.x`) FROM t")
                assert cursor.fetchall() == ((count,),)
            t.delete_one({})
    assert len(list(folder.rglob("manifest"))) == 1
