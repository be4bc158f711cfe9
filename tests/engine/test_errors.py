import dataclasses
import traceback

import pyarrow as pa
import pytest

import mongosql
from mongosql import DataError, InterfaceError, NotSupportedError, ProgrammingError, localserver
from mongosql.engine.execute.executor import Executor


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        ("SELEC 1", ProgrammingError, 'Syntax error at or near "SELEC" on line 1.'),
        ("SELECT 'open", ProgrammingError, "Unterminated string"),
        (
            "SELECT * FROM order_",
            ProgrammingError,
            'no table "order_" in the database .*; did you mean "orders"',
        ),
        ("SELECT * FROM nowhere.orders", ProgrammingError, 'There is no table "nowhere.orders"'),
        ("DESCRIBE ordres", ProgrammingError, 'did you mean "orders"'),
        ('FROM "a$b/c"."\u00e9"', ProgrammingError, "There is no table"),
        ("FROM information_schema.colums", ProgrammingError, 'did you mean "columns"'),
        ("SELECT totl FROM orders", ProgrammingError, 'no column "totl"; did you mean "total"'),
        ("SELECT o.totl FROM orders o", ProgrammingError, 'no column "totl"; did you mean "total"'),
        ("SELECT ship.cty FROM orders", ProgrammingError, 'no member "cty"; did you mean "city"'),
        ("SELECT nosuch(total) FROM orders", ProgrammingError, "nosuch does not exist"),
        ("SELECT ship.city::INTEGER FROM orders", DataError, "Could not convert string 'Oslo'"),
        ("SELECT error('stop') FROM orders", DataError, "Stop"),
        ("ATTACH 'file.db'", NotSupportedError, "does not run this ATTACH"),
        ("EXPLAIN", ProgrammingError, "expected a query"),
        ("SELECT '\0'", ProgrammingError, "NUL character"),
        ("SELECT '\ud800'", DataError, "surrogates"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, ProgrammingError, "(?i)depth|deep|exhausted"),
        ("CREATE TEMP MAPPING m (a BIGINT", ProgrammingError, r"expected \)"),
        ("CREATE TEMP MAPPING order_", ProgrammingError, 'does not exist; did you mean "orders"'),
        ("CREATE TEMP MAPPING orders (a INT, A INT)", ProgrammingError, "two columns"),
        ("CREATE TEMP MAPPING orders (a WHOLE)", ProgrammingError, "WHOLE"),
        ("CREATE TEMP MAPPING orders (a $) b)", ProgrammingError, "(?i)syntax|type"),
        ("CREATE TEMP MAPPING orders (a \x85 b)", ProgrammingError, "(?i)syntax|type"),
        (
            """CREATE TEMP MAPPING orders OPTIONS (pipeline = '[{"$match": {"$binary": {}}}]')""",
            ProgrammingError,
            "not Extended JSON",
        ),
        ('CREATE TEMP MAPPING "" EXTERNAL NAME orders', ProgrammingError, "cannot be empty"),
        ("CREATE TEMP MAPPING orders (a BIT)", NotSupportedError, "No BSON type"),
        (
            "CREATE TEMP MAPPING orders OPTIONS ('onMisMach' = 'null')",
            ProgrammingError,
            "onMismatch",
        ),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_statement_gets_one_sentence(con, db, sql, error, message):
    db.orders.insert_one({"total": 1, "ship": {"city": "Oslo"}})
    with pytest.raises(error, match=message) as caught:
        con.execute(sql)
    assert "\n" not in str(caught.value)
    assert "__s" not in str(caught.value)
    assert con.execute("SELECT total FROM orders").fetchall() == [(1,)]


def test_an_error_late_in_a_stream_is_never_an_end(connect):
    sql = "SELECT CASE WHEN range = 3000000 THEN 'x' ELSE '1' END::INT FROM range(4000000)"
    cursor = connect(buffer_size=0).execute(sql)
    with pytest.raises(DataError, match="Could not convert"):
        cursor.fetch_arrow_table()
    with pytest.raises(mongosql.OperationalError):
        cursor.fetchone()


def shown(caught):
    return "".join(traceback.format_exception(caught.value))


def test_a_wrong_password(uri):
    secret = "hunter" + "2"
    with pytest.raises(mongosql.OperationalError, match="refused the login") as caught:
        mongosql.connect(uri.replace("//", f"//ann:{secret}@"))
    assert secret not in shown(caught)


def test_an_unreachable_server():
    port = localserver.free_port()
    with pytest.raises(
        mongosql.OperationalError, match=rf"^Cannot reach MongoDB: 127.0.0.1:{port}: .*refused\.$"
    ):
        mongosql.connect(f"mongodb://127.0.0.1:{port}", serverSelectionTimeoutMS=100)


@pytest.mark.parametrize("middle", ["@", ":", "/", "%", "/?"])
def test_a_password_that_breaks_the_uri_is_not_shown(middle):
    first, second = "Hun" + "ter", "Sec" + "ond"
    with pytest.raises(InterfaceError, match="not valid") as caught:
        mongosql.connect(f"mongodb://ann:{first}{middle}{second}@127.0.0.1:1/shop")
    assert first not in shown(caught)
    assert second not in shown(caught)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pushdown": "all"}, "'off' or 'auto' or 'max'"),
        ({"readers": 0}, "whole number from 1"),
        ({"memory_limit": "much"}, "2GB"),
        ({"sample_sise": 1}, 'did you mean "sample_size"'),
        ({"maxPoolSize": "many"}, "not valid"),
    ],
)
def test_a_bad_option(uri, options, message):
    with pytest.raises(mongosql.Error, match=message):
        mongosql.connect(uri, **options)


def test_no_database(uri, db):
    db.t.insert_one({"_id": 1})
    with mongosql.connect(uri) as con:
        assert con.execute(f"FROM {db.name}.t").fetchall() == [(1,)]
        with pytest.raises(ProgrammingError, match="has no database"):
            con.execute("FROM t")


def test_sql_reaches_no_file_variable_or_setting_unless_asked(connect, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("n\n1\n")
    local_variable = pa.table({"n": [1]})
    con = connect()
    for sql in (f"FROM '{path}'", f"FROM read_text('{path}')", "SET threads = 1", "INSTALL httpfs"):
        with pytest.raises(ProgrammingError, match="external_access=True"):
            con.execute(sql)
    with pytest.raises(ProgrammingError, match="no table"):
        con.execute("FROM local_variable")
    assert local_variable.num_rows == 1
    assert connect(external_access=True).execute(f"FROM '{path}'").fetchall() == [(1,)]


def test_a_setting_that_changes_meaning_stops_pushdown(connect, db):
    db.t.insert_many([{"s": "a"}, {"s": "A"}])
    con = connect(external_access=True)
    con.execute("SET default_collation = 'nocase'")
    assert con.execute("SELECT count(*) FROM t WHERE s = 'a'").fetchall() == [(2,)]


@pytest.mark.parametrize("wrong", ["SELECT missing", "SELECT 'text'"])
def test_a_faulty_plan_is_logged_and_replaced_by_full_scans(con, db, monkeypatch, caplog, wrong):
    db.t.insert_many([{"n": 1}, {"n": 2}])
    bind = Executor._relation

    def with_a_fault(executor):
        if executor.plan.scans:
            executor.plan = dataclasses.replace(executor.plan, sql=wrong)
        return bind(executor)

    monkeypatch.setattr(Executor, "_relation", with_a_fault)
    assert con.execute("SELECT median(n) FROM t").fetchall() == [(1.5,)]
    assert "full scans, since the plan has failed" in caplog.text
    caplog.clear()
