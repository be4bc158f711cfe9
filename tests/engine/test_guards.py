"""The options `max_rows` and `namespaces`, on every route that SQL has."""

import json

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

import mongosql
from mongosql.cli.main import main


def too_many():
    return pytest.raises(mongosql.DataError, match="max_rows")


@pytest.fixture
def numbers(db):
    db.t.insert_many({"_id": n, "n": n // 4} for n in range(20))
    return db.t


def test_a_result_may_have_max_rows_and_no_more(connect, numbers, mode):
    con = connect(max_rows=3, pushdown=mode)
    con.execute("CREATE TEMP TABLE copy AS FROM t")
    for sql in ["FROM t WHERE _id < ?", "FROM copy LIMIT ?", "FROM t ORDER BY n LIMIT ?"]:
        for _ in range(2):  # The second run may have a prepared plan.
            assert len(con.execute(sql, [3]).fetchall()) == 3
        with too_many():
            con.execute(sql, [4])
    assert con.execute("SELECT count(*) FROM (FROM t)").fetchall() == [(20,)]
    assert len(con.execute("DESCRIBE SELECT 1, 2, 3, 4").fetchall()) == 4
    con.execute("BEGIN")
    with too_many():
        con.execute("FROM t")


@pytest.mark.parametrize("fetch", ["fetchall", "df", "fetch_arrow_table", "__iter__"])
def test_a_streamed_result_stops_at_max_rows(connect, fetch):
    cursor = connect(max_rows=300_000, buffer_size=1).execute("FROM range(300_001)")
    with too_many():
        list(getattr(cursor, fetch)())


@pytest.mark.slow
def test_frames_and_streams_keep_to_max_rows(connect, numbers):
    con = connect(max_rows=4)
    frame = con.lazy_frame("t")
    assert len(frame.head(4).collect()) == 4
    with pytest.raises(Exception, match="max_rows"):
        frame.collect()
    with too_many():
        con.read_partition(con.partitions("FROM t", 1)[0])
    with pytest.raises(mongosql.NotSupportedError, match="max_rows"):
        con.dask_frame("FROM t")
    con.execute("CREATE TEMP MAPPING changes EXTERNAL NAME t OBJECT TYPE ChangeStream")
    cursor = con.execute("FROM changes")
    numbers.update_many({}, {"$inc": {"n": 1}})
    with too_many():
        list(cursor)


@pytest.mark.parametrize(
    "sql", ["SELECT n + 1 FROM t", "FROM t ORDER BY n", "FROM t WHERE n >= 0 LIMIT 5999"]
)
def test_max_rows_stops_the_scan(connect, db, sql):
    db.t.insert_many({"_id": n, "n": n} for n in range(6000))
    con = connect(max_rows=10)
    con.execute("FROM t LIMIT 1")
    db.command("profile", 2)
    with too_many():
        con.execute(sql)
    db.command("profile", 0)
    assert sum(each.get("docsExamined", 0) for each in db.system.profile.find()) < 1500


@pytest.mark.slow
def test_max_rows_stops_a_scan_that_duckdb_filters(connect, db):
    db.t.insert_many({"_id": n, "s": "x" * 100} for n in range(60_000))
    db.command("profile", 2)
    with too_many():
        connect(max_rows=10).execute("FROM t WHERE reverse(s) <> 'a'")
    db.command("profile", 0)
    assert sum(each.get("nreturned", 0) for each in db.system.profile.find()) < 30_000


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_write_that_returns_too_much_is_undone(connect, numbers, autocommit):
    con = connect(max_rows=3, autocommit=autocommit)
    assert con.execute("UPDATE t SET n = n").rowcount == 20
    con.commit()
    with too_many():
        con.execute("DELETE FROM t WHERE n = 0 RETURNING _id")
    assert len(con.execute("DELETE FROM t WHERE _id > 16 RETURNING _id").fetchall()) == 3
    con.commit()
    assert numbers.count_documents({}) == 17
    con.execute("BEGIN; DELETE FROM t WHERE _id = 9")
    with pytest.raises(mongosql.DataError, match="aborted"):
        con.execute("DELETE FROM t RETURNING _id")
    con.rollback()
    assert numbers.count_documents({}) == 17


@pytest.fixture(scope="module")
def shop(client, uri):
    """Whatever tells of a hidden collection has the word "classified", or is named "secret"."""
    db, other = client.guarded, client.guarded_other
    db.orders.insert_one({"_id": 1, "from": "secret"})
    db.secret.insert_one({"_id": 1, "classified": "classified"})
    db.secret.create_index("classified", name="by_value")
    other.secret.insert_one({"_id": 1, "classified": "classified"})
    lookup = json.dumps([{"$unionWith": "secret"}])
    with mongosql.connect(uri, "guarded", autocommit=True) as owner:
        owner.execute(
            f"""CREATE VIEW via_view AS FROM secret; CREATE MACRO via_macro() AS TABLE FROM secret;
            CREATE MAPPING via_mapping EXTERNAL NAME secret; CREATE VIEW secret_view AS SELECT 1;
            CREATE MAPPING via_stages EXTERNAL NAME orders OPTIONS ('pipeline' = '{lookup}');
            CREATE MACRO guarded_other.m() AS 'classified'; FROM secret; FROM via_view"""
        )
    yield db
    client.drop_database(db)
    client.drop_database(other)


@pytest.fixture(scope="module")
def guarded(shop, uri):
    patterns = ["~guarded.secret*", "~guarded_other.*"]
    options = {"namespaces": patterns, "autocommit": True, "external_access": True}
    with mongosql.connect(uri, "guarded", **options) as con:
        con.execute(f"CREATE DATA CONNECTION twin OPTIONS ('connectionString' = '{uri}')")
        yield con


def piped(*stages):
    return f"FROM read_pipeline('orders', '{json.dumps(stages)}')"


GRAPH = {"startWith": 1, "connectFromField": "_id", "connectToField": "_id", "as": "x"}
REFUSED = [
    *("FROM secret", "FROM SECRET", "FROM guarded_other.secret", "FROM twin.guarded.secret"),
    *("FROM via_view", "FROM via_macro()", "FROM via_mapping", "FROM via_stages"),
    *("FROM secret_view", "SELECT guarded_other.m()", "FROM query_table('secret')"),
    *("FROM read_collections('s*')", "FROM profile('secret')", "FROM stream_end('secret')"),
    *("FROM local.oplog.rs", "FROM _mongosql_catalog", "FROM read_pipeline('secret', '[]')"),
    piped({"$lookup": {"from": "secret", "pipeline": [], "as": "x"}}),
    piped({"$lookup": {"from": {"db": "local", "coll": "oplog.rs"}, "pipeline": [], "as": "x"}}),
    piped({"$facet": {"x": [{"$graphLookup": {"from": "secret", **GRAPH}}]}}),
    piped({"$unionWith": {"coll": "orders", "pipeline": [{"$unionWith": "secret"}]}}),
    piped({"$unionWith": "system.profile"}),
    piped({"$unionWith": {"pipeline": [{"$listClusterCatalog": {}}]}}),
    piped({"$out": "secret"}),
    *("DESCRIBE secret", "SHOW INDEXES FROM secret", "SHOW CREATE TABLE secret", "ANALYZE secret"),
    *("EXPLAIN FROM secret", "USE guarded_other", "USE admin", "SET namespaces = '*.*'"),
    *("INSERT INTO secret VALUES (2)", "DELETE FROM secret", "UPDATE via_mapping SET _id = 2"),
    *("DROP TABLE secret", "DROP INDEX by_value", "DROP MAPPING via_mapping"),
    *("DROP VIEW secret_view", "CREATE OR REPLACE VIEW secret_view AS SELECT 2"),
    *("CREATE OR REPLACE TABLE secret (a INT)", "CREATE TABLE guarded_other.t AS SELECT 1"),
    *('CREATE TABLE "SECRET" (a INT)', "CREATE TABLE via_mapping (a INT)"),
    *("ALTER TABLE orders RENAME TO secret2", "CREATE MACRO guarded_other.n() AS 1"),
    "CREATE MAPPING secret EXTERNAL NAME orders",
    "CREATE TEMP MAPPING m EXTERNAL NAME secret",
    "CREATE TEMP MAPPING m EXTERNAL NAME guarded.secret DATA CONNECTION twin",
    "CREATE TEMP MAPPING m EXTERNAL NAME secret OBJECT TYPE ChangeStream",
    'CREATE TEMP MAPPING m EXTERNAL NAME "*" OBJECT TYPE ChangeStream',
]


@pytest.mark.parametrize("sql", REFUSED)
def test_sql_cannot_reach_a_hidden_collection(guarded, shop, sql):
    def state():
        return sorted(shop.list_collection_names()), list(shop["_mongosql_catalog"].find())

    before = state()
    with pytest.raises(mongosql.ProgrammingError) as refused:
        guarded.execute(sql)
    assert "classified" not in str(refused.value)
    assert "Syntax error" not in str(refused.value)
    assert state() == before


def test_listings_and_hints_leave_out_what_is_hidden(guarded):
    listings = ["SHOW TABLES", "SHOW DATABASES", "SHOW MAPPINGS", "SHOW TABLES FROM guarded_other"]
    listings += ["FROM information_schema.columns", "FROM information_schema.schemata"]
    listings += ["SHOW ALL TABLES", "SHOW INDEXES", "SHOW MACROS FROM guarded_other"]
    shown = str([guarded.execute(sql).fetchall() for sql in listings])
    for sql in ["FROM secre", "CREATE TEMP MAPPING m EXTERNAL NAME secre", "USE guarded_othe"]:
        with pytest.raises(mongosql.ProgrammingError) as missing:
            guarded.execute(sql)
        shown += str(missing.value)
    assert "orders" in shown
    assert [word for word in ("secret", "classified", "_other", "admin") if word in shown] == []


def test_what_is_visible_still_works(guarded):
    stages = {"$match": {"from": "secret"}}, {"$unionWith": "orders"}
    assert len(guarded.execute(piped(*stages)).fetchall()) == 2
    guarded.execute("CREATE TABLE new AS FROM orders; CREATE OR REPLACE TABLE new AS SELECT 5")
    guarded.execute('ALTER TABLE new RENAME TO "Newer"; CREATE VIEW v AS FROM newer')
    assert guarded.execute("FROM v").fetchall() == [(5,)]
    guarded.execute("DROP VIEW v; DROP TABLE newer")


def test_what_other_connections_have_read_stays_hidden(shop, uri, tmp_path):
    options = {"cache": tmp_path / "cache"}
    with mongosql.connect(uri, "guarded", **options) as owner:
        owner.execute("CACHE secret")
        [part] = owner.partitions("FROM secret", 1)
    with mongosql.connect(uri, "guarded", namespaces="guarded.orders", **options) as con:
        assert con.execute("SHOW CACHE").fetchall() == []
        for sql in ("FROM secret", "UNCACHE secret"):
            with pytest.raises(mongosql.ProgrammingError, match="no table"):
                con.execute(sql)
        with pytest.raises(mongosql.ProgrammingError, match="namespaces"):
            con.read_partition(part)


@pytest.mark.slow
def test_a_sync_copies_only_visible_collections(guarded, tmp_path):
    guarded.sync(collections="*", into=tmp_path / "copy.duckdb", once=True)
    assert [each.table for each in guarded.sync_status(tmp_path / "copy.duckdb")] == ["orders"]


@pytest.mark.parametrize("patterns", ["", [], "shop", [1]])
def test_patterns_must_name_something(connect, patterns):
    with pytest.raises(mongosql.Error, match="namespace"):
        connect(namespaces=patterns)


def test_a_url_and_the_command_line_take_both_guards(shop, uri):
    url = sa.make_url(uri.replace("mongodb:", "mongosql:")).set(database="guarded")
    url = url.update_query_dict({"max_rows": "1", "namespaces": "guarded.o*,guarded.x"})
    repeated = url.update_query_dict({"namespaces": ["~guarded.s*", "guarded.*"]})
    with sa.create_engine(repeated, poolclass=sa.NullPool).connect() as con:
        assert "secret" not in sa.inspect(con).get_table_names()
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as con:
        assert sa.inspect(con).get_table_names() == ["orders"]
        assert len(sa.inspect(con).get_columns("orders")) == 2
        with pytest.raises(sa.exc.DataError, match="max_rows"):
            con.exec_driver_sql("FROM range(2)")
    command = ["query", uri, "-d", "guarded", "--max-rows=1", "--namespaces=guarded.o*"]
    for format in ("csv", "ejson"):
        for sql, said in [("FROM range(2)", "max_rows"), ("FROM secret", "no table")]:
            assert said in CliRunner().invoke(main, [*command, "-f", format, sql]).output


def test_too_many_returned_rows_leave_a_temporary_table_as_it_was(connect):
    con = connect(max_rows=2)
    con.execute("CREATE TEMP TABLE t AS FROM range(3)")
    with pytest.raises(mongosql.DataError, match="max_rows"):
        con.execute("DELETE FROM t RETURNING *")
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(3,)]
