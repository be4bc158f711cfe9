import uuid

import deployments
import pytest
from bson import json_util

import mongosql
from mongosql import DataError, IntegrityError, NotSupportedError, ProgrammingError
from mongosql.writes.send.writer import DocumentWriter

COLUMNS = "(_id INT, n INT, body VARCHAR, owner VARCHAR)"
OTHERS = [
    {"_id": 2, "n": 20, "body": "secret", "owner": "bob", "classified": 1},
    {"_id": 3, "n": "secret", "body": "secret", "owner": ["alice", "bob"]},
    {"_id": 4, "n": 40, "body": "secret", "owner": "ALICE", "_readers": ["Alice"]},
    {"_id": 5, "n": 50, "body": "secret"},
]


@pytest.fixture
def owned(connect, db, mode):
    """Alice's connection to a collection that holds one document of hers."""

    def owned(visibility, columns=COLUMNS, **options):
        db.create_collection("raw", **options)
        db.raw.insert_many([{"_id": 1, "n": 10, "body": "mine", "owner": "alice"}, *OTHERS])
        connect().execute(
            f"CREATE MAPPING t EXTERNAL NAME raw {columns} OPTIONS ('ownerColumn' = 'owner', 'visibility' = '{visibility}', 'onMismatch' = 'null')"
        )
        return connect(principal="alice", autocommit=True, pushdown=mode)

    return owned


def test_an_insert_is_stamped(owned, connect, db):
    con = owned("all", "(_id INT, body VARCHAR)")
    con.execute("INSERT INTO t VALUES (10, 'a'), (11, 'b')")
    con.execute("INSERT INTO raw (_id, owner, _transaction) VALUES (12, NULL, 'forged')")
    with connect(principal="a" * 24) as other:
        other.execute("INSERT INTO t VALUES (13, 'c')")
        other.execute("SINK INTO t VALUES (14, 'd')")
        other.commit()
        other.execute("INSERT INTO t VALUES (15, 'e')")
    new = list(db.raw.find({"_id": {"$gte": 10}}))
    assert [d["owner"] for d in new] == ["alice"] * 3 + ["a" * 24] * 3
    ids = [uuid.UUID(d["_transaction"]) for d in new]
    assert [ids.index(id) for id in ids] == [0, 0, 2, 3, 3, 5]


@pytest.mark.filterwarnings("ignore:Values that do not fit")
@pytest.mark.parametrize("visibility", ["all", "own"])
def test_only_the_owner_changes_a_document(owned, db, visibility):
    con = owned(visibility, collation={"locale": "en", "strength": 1})
    for sql in [
        "UPDATE t SET body = 'x'",
        "UPDATE raw SET body = 'y' WHERE _id > 0 OR true",
        "UPDATE t SET body = md5(body) RETURNING *",
        "UPDATE t SET owner = 'alice'",
        "UPDATE t SET _readers = ['alice']",
        "UPDATE t SET n = o.n FROM (SELECT 1 AS n) o",
        "SINK INTO t VALUES (1, 1, 'z', NULL)",
        "DELETE FROM t",
    ]:
        assert con.execute(sql).rowcount == 1, sql
    for sql in [
        "SINK INTO t (_id, body) VALUES (2, 'x')",
        "INSERT INTO t (_id, body) VALUES (4, 'x') ON CONFLICT DO UPDATE SET owner = 'alice'",
        "INSERT OR REPLACE INTO raw (_id, body) VALUES (5, 'x')",
        "INSERT INTO t (_id, owner) VALUES (9, 'bob')",
    ]:
        with pytest.raises(IntegrityError):
            con.execute(sql)
    for sql in [
        "DROP TABLE raw",
        "CREATE OR REPLACE TABLE raw (a INT)",
        "ALTER TABLE t DROP COLUMN body",
    ]:
        with pytest.raises(ProgrammingError, match="have owners"):
            con.execute(sql)
    assert con.execute("TRUNCATE t").rowcount == 0
    assert list(db.raw.find()) == OTHERS


def test_a_handover_between_the_read_and_the_write(owned, db, monkeypatch):
    con, change_each = owned("own"), DocumentWriter.change_each

    def overtaken(writer, changes):
        changes = list(changes)
        db.raw.update_one({"_id": 1}, {"$set": {"owner": "bob"}})
        change_each(writer, [change._replace(filter={"_id": 1}) for change in changes])

    monkeypatch.setattr(DocumentWriter, "change_each", overtaken)
    assert con.execute("UPDATE t SET body = 'late'").rowcount == 0
    assert db.raw.find_one(1)["body"] == "mine"


def test_sharing_and_handing_on(owned, connect):
    alice, carol = owned("own"), connect(principal="c.(a)rol\\E $", autocommit=True)
    assert carol.execute("FROM t").fetchall() == []
    alice.execute("UPDATE t SET _readers = list_append(_readers, ?)", ["c.(a)rol\\E $"])
    assert carol.execute("SELECT body FROM t").fetchall() == [("mine",)]
    assert carol.execute("UPDATE t SET _readers = NULL").rowcount == 0
    with pytest.raises(IntegrityError, match="someone else"):
        carol.execute("SINK INTO t (_id, body) VALUES (1, 'x')")
    assert carol.execute("INSERT OR IGNORE INTO t (_id) VALUES (1)").rowcount == 0
    for heir in (None, ""):
        with pytest.raises(IntegrityError, match="must have an owner"):
            alice.execute("UPDATE t SET owner = ?", [heir])
    with pytest.raises(ProgrammingError, match="set by an insert"):
        alice.execute("UPDATE t SET _transaction = 'x'")
    alice.execute("UPDATE t SET owner = ?", ["c.(a)rol\\E $"])
    assert alice.execute("FROM t").fetchall() == []
    assert carol.execute("DELETE FROM t").rowcount == 1


@pytest.mark.parametrize("columns", [COLUMNS, ""])
def test_no_read_shows_a_hidden_document(owned, db, columns):
    con = owned("own", columns, collation={"locale": "en", "strength": 1})
    con.execute("""CREATE TEMP MAPPING piped EXTERNAL NAME raw OPTIONS ('pipeline' = '[{"$set": {"owner": "alice"}}]');
                   CREATE TEMP MAPPING open EXTERNAL NAME raw OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'all')""")
    for sql in [
        *(
            f"SELECT body FROM {name}"
            for name in ["t", "raw", "RAW", f"{db.name}.raw", "piped", "open"]
        ),
        "SELECT max(body) FROM t HAVING count(*) = 1",
        "SELECT b.body FROM t a, raw b",
        "SELECT body FROM t ORDER BY _id DESC LIMIT 1",
        "SELECT body FROM t WHERE n + 1 > 0",
        "SELECT body FROM query_table('raw')",
        "SELECT body FROM query('FROM t')",
    ]:
        assert con.execute(sql).fetchall() == [("mine",)], sql
    for key in (1, 1, 1, 2):
        assert len(con.execute("FROM raw WHERE _id = ?", [key]).fetchall()) == (key == 1)
    con.execute("ANALYZE raw")
    assert [row[:2] for row in con.execute("DESCRIBE raw")] == [
        ("_id", "BIGINT"),
        ("n", "BIGINT"),
        ("body", "VARCHAR"),
        ("owner", "VARCHAR"),
    ]
    with pytest.raises(ProgrammingError, match="no column"):
        con.execute("SELECT classified FROM raw")
    with pytest.raises(DataError, match="mine"):
        con.execute("SELECT body::INT FROM t")
    plan = str(con.execute("EXPLAIN ANALYZE FROM t WHERE body = 'secret' AND n * 2 > 0").fetchall())
    assert "_readers" in plan
    assert "examined" not in plan
    assert "$expr" not in plan
    with pytest.raises(NotSupportedError, match="principal"):
        con.partitions("FROM t", 2)


def test_nothing_reads_around_the_filter(owned, db):
    con = owned("own")
    db.other.insert_one({"_id": 1})
    lookup = [{"$facet": {"f": [{"$lookup": {"from": "raw", "pipeline": [], "as": "r"}}]}}]
    db.create_collection("v1", viewOn="raw")
    db.create_collection("v2", viewOn="other", pipeline=[{"$unionWith": "v1"}])
    db.create_collection("v3", viewOn="other")
    pipeline = f"CREATE TEMP MAPPING p EXTERNAL NAME other OPTIONS ('pipeline' = '{json_util.dumps(lookup)}')"
    for sql in [
        "FROM v1",
        "FROM v2",
        pipeline,
        "FROM read_collections('r*')",
        "FROM read_collections('v[13]')",
    ]:
        with pytest.raises(ProgrammingError, match="hidden from all but their owners"):
            con.execute(sql)
    assert con.execute("FROM v3").fetchall() == [(1,)]
    tables = con.execute("SELECT DISTINCT table_name FROM information_schema.columns ORDER BY 1")
    assert tables.fetchall() == [("other",), ("raw",), ("t",), ("v3",)]


def test_a_new_rule_reaches_a_cached_plan(connect, db):
    db.t.insert_many(OTHERS)
    con = connect(principal="alice")
    for _ in range(3):
        assert con.execute("SELECT body FROM t WHERE _id = ?", [2]).fetchall() == [("secret",)]
    connect().execute(
        "CREATE MAPPING m EXTERNAL NAME t OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')"
    )
    assert con.execute("SELECT _id FROM t WHERE _id = ?", [2]).fetchall() == []
    with pytest.raises(ProgrammingError, match='no column "body"'):
        con.execute("SELECT body FROM t WHERE _id = ?", [2])


def test_without_a_principal(owned, con):
    owned("own")
    for sql in ["FROM t", "FROM raw", "DELETE FROM t", "INSERT INTO t (_id) VALUES (9)"]:
        with pytest.raises(ProgrammingError, match="connect with principal"):
            con.execute(sql)


def test_the_principal_is_else_the_mongodb_user(owned, connect, db):
    owned("own")
    db.command("createUser", "bob", pwd="pw", roles=["readWrite"])
    login = {"username": "bob", "password": "pw", "authSource": db.name}
    assert connect(**login).execute("SELECT _id FROM t").fetchall() == [(2,)]
    assert connect(**login, principal="alice").execute("SELECT _id FROM t").fetchall() == [(1,)]


@pytest.mark.slow
def test_a_principal_sees_nothing_if_the_login_may_not_read_the_rules():
    mapping = "MAPPING t OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')"
    with deployments.with_logins() as (server, root):
        for name in "tu":
            root.shop[name].insert_many([{"_id": 1, "owner": "alice"}, {"_id": 2, "owner": "bob"}])
        with mongosql.connect(server.uri, "shop", username="root", password="root") as con:
            con.execute(f"CREATE {mapping}")
            con.execute(f"CREATE {mapping.replace(' t ', ' u ')}")
        privileges = [
            {"resource": {"db": "shop", "collection": name}, "actions": ["find", "remove"]}
            for name in "tu"
        ]
        root.admin.command("createRole", "narrow", privileges=privileges, roles=[])
        root.admin.command("createUser", "app", pwd="pw", roles=["narrow"])
        login = {"username": "app", "password": "pw", "autocommit": True}
        with mongosql.connect(server.uri, "shop", **login) as con:
            assert len(con.execute("FROM t WHERE _id > 0").fetchall()) == 2
        with mongosql.connect(server.uri, "shop", principal="alice", **login) as con:
            for sql in ["FROM t WHERE _id > 0", "DELETE FROM t"]:
                with pytest.raises(ProgrammingError, match=r"may not read shop\._mongosql_catalog"):
                    con.execute(sql)
            con.execute("CREATE TEMPORARY MAPPING ids EXTERNAL NAME t (_id INTEGER)")
            con.execute(f"CREATE TEMPORARY {mapping}")
            assert con.execute("SELECT _id FROM t").fetchall() == [(1,)]
            joined = """[{"$lookup": {"from": "u", "pipeline": [], "as": "all"}}]"""
            for sql in ["FROM u", f"FROM read_pipeline('t', '{joined}')"]:
                with pytest.raises(ProgrammingError, match='whose documents of "u"'):
                    con.execute(sql)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("raw OPTIONS ('visibility' = 'own')", "needs the option ownerColumn"),
        ("raw OPTIONS ('ownerColumn' = 'a.b')", "field of its own"),
        ("raw OPTIONS ('ownerColumn' = '_id')", "field of its own"),
        ("raw OPTIONS ('ownerColumn' = 'body')", "two owner fields"),
        ("elsewhere.raw OPTIONS ('ownerColumn' = 'o', 'checkExistence' = 'false')", "own database"),
    ],
)
@pytest.mark.parametrize("mode", ["auto"])
def test_a_wrong_rule(owned, rest, message):
    with pytest.raises(ProgrammingError, match=message):
        owned("all").execute(f"CREATE MAPPING m EXTERNAL NAME {rest}")
