"""The comment on a statement's commands, the client's name, and the lines of the log."""

import logging

import pytest
from bridge import rows, serving
from services import Service, failure

import mongosql
from mongosql.sql.outlines import MAX_OUTLINE, outlines
from mongosql.sql.statements import split


def profiled(db, work):
    db.command("profile", 2)
    try:
        work()
    finally:
        db.command("profile", 0)
    found = list(db.system.profile.find({"appName": "mongosql"}))
    db.system.profile.drop()
    return [each["command"] for each in found if "killCursors" not in each["command"]]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("/* a=1 */ -- b\nSELECT  1 /* c */, 'd' -- e\nFROM t", "/* a=1 b */ SELECT ? , ? FROM t"),
        ("SELECT $$a$$, $x$b$x$, e'c\\'d', 0x1F, 1e5, .5", "SELECT ?, ..."),
        ("FROM t WHERE a = ? AND b = TRUE IS NOT TRUE", "FROM t WHERE a = ? AND b = ? IS NOT TRUE"),
        ("FROM t WHERE d = DATE '2020-01-01' LIMIT $n", "FROM t WHERE d = DATE ? LIMIT ?"),
        (f"SELECT ObjectId('{'a' * 24}')", "SELECT ObjectId(?)"),
        ("FROM read_collections('log_*')", "FROM read_collections(?)"),
        ("FROM read_pipeline('t', '[]')", "FROM read_pipeline(?, ?)"),
        ("CREATE SECRET (TYPE s3, SECRET hunter)", "CREATE SECRET ..."),
        ('CREATE DATA CONNECTION c OPTIONS ("a" = "b")', "CREATE DATA CONNECTION ..."),
        ("SET s3_secret_access_key = hunter", "SET s3_secret_access_key = ..."),
        ('-- mongodb://a:b@c\nUSE "mongodb://a:b@c"', '/* mongodb://?@c */ USE "mongodb://?@c"'),
        ("SELECT a, 'open", "SELECT a, ?"),
        ('SELECT a, "open quote', "SELECT a, ?"),
        ("SELECT 1; -- about it\n/* next */ SELECT a", "SELECT ? | /* next */ SELECT a"),
    ],
)
def test_an_outline_has_no_values(sql, expected):
    assert " | ".join(outlines(sql, split(sql))) == expected


def test_an_outline_is_bounded_and_hides_an_open_comment():
    long = f"/* {'x' * 5000} */ SELECT {'a + ' * 9000} 1"
    [text] = outlines(long, split(long))
    assert len(text) <= MAX_OUTLINE
    assert "SELECT a" in text
    broken = "SELECT a /* private"
    assert "private" not in outlines(broken, split(broken))[0]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT _id FROM t WHERE s <> 'private'",
        "SELECT reverse(s) FROM t WHERE _id = 7 AND s <> 'private'",
        "SELECT median(a._id) FROM t a JOIN t b USING (_id) WHERE a.s <> 'private'",
        "INSERT INTO u (s) VALUES ('private')",
        "UPDATE t SET s = 'private' WHERE _id = 7",
        "UPDATE t SET s = reverse(s) || 'private' WHERE _id < 7",
        "DELETE FROM u WHERE s = 'private'",
        "CREATE OR REPLACE TABLE v (s TEXT UNIQUE DEFAULT 'private')",
        "CREATE OR REPLACE TABLE v AS SELECT _id, s || 'private' AS s FROM t",
    ],
)
def test_every_command_has_the_comment(connect, db, sql):
    db.t.insert_many({"_id": n, "s": "x"} for n in range(2500))
    db.u.insert_one({"s": "private"})
    con = connect(autocommit=True)
    expected = "/* route=/a */ " + sql.replace("'private'", "?").replace("7", "?")
    for _ in range(2):  # The second run may have a prepared plan.
        commands = profiled(db, lambda: con.execute(f"/* route=/a */ {sql}"))
        assert {command.get("comment") for command in commands} == {expected}


@pytest.mark.snapshots
def test_a_sync_has_a_comment(connect, db, tmp_path):
    db.t.insert_one({"s": "x"})
    sql, options = "FROM t WHERE s != 'private'", {"table": "t", "key": "_id", "once": True}
    con = connect()
    commands = profiled(db, lambda: con.sync(sql, into=tmp_path / "t.duckdb", **options))
    assert {command.get("comment") for command in commands} == {"FROM t WHERE s != ?"}


def test_a_streamed_result_keeps_its_comment_beside_other_statements(behind, db):
    db.t.insert_many({"_id": n, "s": "x" * 100} for n in range(9000))
    proxy, con = behind(Service, buffer_size=1000, autocommit=True)
    cursor = con.execute("/* first */ FROM t")
    con.executemany("/* second */ DELETE FROM t WHERE _id = ?", [[-1], [-2]])
    assert len(list(cursor)) == 9000
    assert {command["comment"] for command in proxy.sent("getMore")} == {"/* first */ FROM t"}
    [delete] = proxy.sent("delete")
    assert delete["comment"] == "/* second */ DELETE FROM t WHERE _id = ?"


@pytest.mark.parametrize("refused", ["find", "listCollections", "getMore", "insert", "update"])
@pytest.mark.parametrize("autocommit", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_server_may_refuse_comments(behind, db, refused, autocommit):
    class Refusing(Service):
        def refusal(self, name, command):
            is_refused = name == refused and "comment" in command
            return failure(303, "Feature not supported: comment") if is_refused else None

    db.t.insert_many({"_id": n, "n": 0} for n in range(2500))
    proxy, con = behind(Refusing, autocommit=autocommit)
    assert len(con.execute("FROM t").fetchall()) == 2500
    con.execute("INSERT INTO t VALUES (-1, 0), (-2, 0)")
    con.commit()
    con.execute("UPDATE t SET n = n + 1 WHERE _id < 0")
    con.commit()
    assert [each["n"] for each in db.t.find({"_id": {"$lt": 0}})] == [1, 1]
    assert proxy.refused


def test_the_users_app_name_wins(connect, uri, db):
    db.t.insert_one({})
    db.command("profile", 2)
    for con in (connect(appName="a"), connect(uri=f"{uri}&appname=b"), connect()):
        con.execute("FROM t")
    db.command("profile", 0)
    assert set(db.system.profile.distinct("appName")) == {"a", "b", "mongosql"}


def test_the_log_has_statements_scans_and_fallbacks_without_values(connect, db, caplog):
    db.t.insert_many({"_id": n, "s": "x"} for n in range(5000))
    db.t.update_one({"_id": 4321}, {"$set": {"rare": "private"}})
    con = connect(sample_size=10)

    def logged(sql, connection=con):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "mongosql"):
            try:
                list(connection.execute(sql))
            except mongosql.DataError:
                assert "::INT" in sql
        lines = [record.getMessage() for record in caplog.records if record.name == "mongosql"]
        assert "private" not in str(lines)
        return [line.partition(" rows, ")[0] for line in lines]

    for _ in range(2):
        lines = logged("SELECT s FROM t WHERE _id < 3 AND s <> 'private'")
        assert lines == [f"Scan of {db.name}.t: 3", "Statement: 3"]
    assert logged("FROM t")[-3].startswith("Fallback: another attempt after SCHEMA_WIDENED")
    assert logged("SELECT rare::INT FROM t")[-1] == "Statement failed with DataError: 0"
    assert logged("SELECT s FROM t", connect(buffer_size=10))[-1] == "Statement: 5000"


@pytest.mark.slow
def test_the_bridge_comments_with_the_clients_own_text(uri, db):
    db.t.insert_one({"_id": 7, "s": "x"})
    sql = "/* report */ SELECT concat(s, 'private') FROM t WHERE _id = 7"
    with serving(uri, "--database", db.name) as bridge, bridge.connect() as client:
        commands = profiled(db, lambda: rows(client, sql))
        assert bridge.logged()[-1]["sql"].endswith("concat(s, ?) FROM t WHERE _id = ?")
    comments = {command.get("comment") for command in commands}
    assert comments == {"/* report */ SELECT concat(s, ?) FROM t WHERE _id = ?"}
