"""A statement that fails destroys nothing."""

import contextlib

import pytest
from relay import Relay
from servers import failing

import mongosql

REPLACE = "CREATE OR REPLACE TABLE t AS SELECT _id, 'new' AS word FROM t"


@pytest.fixture
def old(connect, db):
    """Makes a table, and gives a function that tells all that the database holds."""
    con = connect(autocommit=True)
    con.execute("CREATE TABLE t (_id INTEGER, tags VARCHAR[], n INTEGER UNIQUE)")
    con.execute("INSERT INTO t VALUES (1, ['a', 'b'], 1), (2, [], 2)")

    def contents():
        return {
            found["name"]: (
                found,
                list(db[found["name"]].find()),
                db[found["name"]].index_information(),
            )
            for found in db.list_collections()
        }

    return contents


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("SELECT _id, unnest(tags) AS tag FROM t", mongosql.IntegrityError),
        ("SELECT range::HUGEINT << 50 AS n FROM range(20000)", mongosql.DataError),
        ("SELECT tags[1]::INTEGER AS n FROM t", mongosql.DataError),
        ("SELECT 'a'::BIT AS n", mongosql.Error),
    ],
)
def test_a_replacement_that_meets_a_bad_row(connect, old, query, error, autocommit):
    before, con = old(), connect(autocommit=autocommit)
    with pytest.raises(error) as raised:
        con.execute(f"CREATE OR REPLACE TABLE t AS {query}")
    con.rollback()
    assert "_mongosql" not in str(raised.value)
    assert old() == before


@pytest.mark.parametrize(
    ("sql", "command"),
    [
        *(
            (REPLACE, step)
            for step in ["aggregate", "create", "insert", "update", "renameCollection"]
        ),
        ("CREATE OR REPLACE TABLE t (a INTEGER UNIQUE)", "createIndexes"),
    ],
)
def test_a_replacement_that_fails_at_each_step(connect, client, old, sql, command):
    before, con = old(), connect(autocommit=True)
    with failing(client, [command], errorCode=14031), pytest.raises(mongosql.Error):
        con.execute(sql)
    assert old() == before
    assert con.execute("SELECT n FROM t ORDER BY n").fetchall() == [(1,), (2,)]
    con.execute(sql)
    assert old().keys() == before.keys()
    assert old()["t"] != before["t"]


@pytest.mark.parametrize("command", ["create", "insert", "update", "renameCollection"])
def test_a_replacement_whose_reply_is_lost(connect, client, old, command):
    """It may succeed or fail, but it says which, and leaves nothing beside the table."""
    before = old()
    with Relay(client.address) as relay, connect(uri=relay.uri, autocommit=True) as con:
        relay.lose_first_reply_to(command)
        try:
            con.execute(REPLACE)
        except mongosql.OperationalError:
            assert old() == before
        else:
            assert con.execute("FROM t ORDER BY 1").fetchall() == [(1, "new"), (2, "new")]
        assert relay.lost == [command]
    assert old().keys() == before.keys()


@pytest.mark.parametrize("bad", [(3, "no number"), (3,), (0, 0)], ids=["value", "set", "key"])
def test_executemany_that_fails_late_leaves_nothing_to_commit(con, db, monkeypatch, bad):
    monkeypatch.setattr("mongosql.engine.session.PARAMETER_SETS_PER_BATCH", 3)
    db.t.insert_one({"_id": -1, "n": 0})
    with pytest.raises(mongosql.Error):
        con.executemany("INSERT INTO t VALUES (?, ?)", [(0, 0), (1, 1), (2, 2), bad])
    with contextlib.suppress(mongosql.Error):
        con.commit()
    assert db.t.count_documents({}) == 1
