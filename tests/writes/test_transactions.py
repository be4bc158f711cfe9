import contextlib

import pymongo
import pytest
from servers import failing

import mongosql
from mongosql import IntegrityError, NotSupportedError, OperationalError


@pytest.fixture(autouse=True)
def one_row(db):
    db.t.insert_one({"_id": 0, "n": 0})


def ids(db):
    return sorted(db.t.distinct("_id"))


def test_writes_show_inside_and_only_after_a_commit_outside(con, db):
    lookup = "SELECT n FROM t WHERE _id = ?"
    assert [con.execute(lookup, [1]).fetchall() for _ in range(2)] == [[], []]
    con.execute("INSERT INTO t SELECT range, 1 FROM range(1, 5000)")
    con.execute("UPDATE t SET n = n + 1 WHERE _id = 1")
    assert con.execute(lookup, [1]).fetchall() == [(2,)]
    assert con.execute(
        "SELECT count(*) FROM t a JOIN t b ON a._id = b.n WHERE a._id = 1"
    ).fetchall() == [(4998,)]
    assert con.execute("SELECT 1 FROM t WHERE reverse(n::TEXT) = '1' LIMIT 1").rowcount == 1
    assert ids(db) == [0]
    pending = con.execute("FROM t")
    con.commit()
    assert len(pending.fetchall()) == len(ids(db)) == 5000


def test_rollback_and_close_undo(connect, db):
    for end in ("rollback", "close"):
        con = connect()
        con.execute("DELETE FROM t")
        getattr(con, end)()
        assert ids(db) == [0]
    assert db.t.update_one({"_id": 0}, {"$set": {"n": 1}}).modified_count == 1


def test_with_commits_or_rolls_back(connect, db):
    with connect() as con:
        con.execute("INSERT INTO t VALUES (1, 1)")
    with contextlib.suppress(KeyError), connect() as con:
        con.execute("INSERT INTO t VALUES (2, 2)")
        raise KeyError
    assert ids(db) == [0, 1]


def test_begin_suspends_autocommit(connect, db):
    con = connect(autocommit=True)
    con.execute("BEGIN; INSERT INTO t VALUES (1, 1); ROLLBACK; INSERT INTO t VALUES (2, 2)")
    assert ids(db) == [0, 2]


def test_a_server_error_aborts_and_commit_says_so(con, db):
    with pytest.raises(IntegrityError):
        con.execute("INSERT INTO t VALUES (5, 5), (0, 0)")  # Nothing else was at stake.
    con.execute("INSERT INTO t VALUES (1, 1)")
    with pytest.raises(mongosql.DataError):
        con.execute("INSERT INTO t VALUES ('x', 1)")  # It never reached the server.
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(2,)]
    with pytest.raises(IntegrityError, match="transaction is aborted"):
        con.execute("INSERT INTO t VALUES (0, 0)")
    with pytest.raises(OperationalError, match="call rollback"):
        con.execute("FROM t")
    with pytest.raises(OperationalError, match="nothing was committed"):
        con.commit()
    assert con.execute("FROM t").fetchall() == [(0, 0)]


def test_a_conflict_between_transactions(connect):
    first, second = connect(), connect()
    first.execute("UPDATE t SET n = 1")
    second.execute("INSERT INTO t VALUES (1, 1)")
    with pytest.raises(OperationalError, match="Another transaction"):
        second.execute("UPDATE t SET n = 2")


def test_an_unknown_commit_result_is_retried(con, db):
    con.execute("INSERT INTO t VALUES (1, 1)")
    with failing(db.client, ["commitTransaction"], times=4, closeConnection=True):
        con.commit()
    assert ids(db) == [0, 1]


def test_a_transactions_limit_names_autocommit(con, db):
    con.execute("INSERT INTO t VALUES (1, 1)")
    with (
        failing(db.client, ["insert"], errorCode=388),
        pytest.raises(OperationalError, match="autocommit=True"),
    ):
        con.execute("INSERT INTO t VALUES (2, 2)")
    con.rollback()
    con.execute("INSERT INTO t VALUES (1, 1)")
    db.client.admin.command("killAllSessions", [])  # As its lifetime limit does.
    with pytest.raises(OperationalError, match="autocommit=True"):
        con.commit()


def test_ddl_commits_and_rollback_says_so(con, db):
    con.execute("INSERT INTO t VALUES (1, 1); CREATE TABLE u (n INT); INSERT INTO u VALUES (1)")
    with pytest.raises(NotSupportedError, match="CREATE TABLE committed them"):
        con.rollback()
    assert (ids(db), db.u.count_documents({})) == ([0, 1], 0)


def test_a_standalone_server_writes_at_once(standalone):
    with pymongo.MongoClient(standalone) as client, mongosql.connect(standalone, "alone") as con:
        con.execute("CREATE TABLE t (n INT)")
        con.rollback()
        con.execute("INSERT INTO t VALUES (1)")
        assert client.alone.t.count_documents({}) == 1
        with pytest.raises(NotSupportedError, match="standalone"):
            con.rollback()
        con.execute("UPDATE t SET n = 2")
        con.commit()
        con.rollback()
    with (
        pytest.raises(NotSupportedError, match="replica set"),
        mongosql.connect(standalone, "alone", snapshot=True) as con,
    ):
        con.execute("FROM t")
