"""SET keeps values. They reach the user's SQL as in DuckDB, and never the driver's own."""

import datetime
import decimal
import multiprocessing
import sys
import uuid

import duckdb
import pytest

from mongosql import DataError, NotSupportedError, ProgrammingError

HOSTILE = (
    "SET GLOBAL default_order = 'DESC'; SET default_null_order = 'NULLS_FIRST';"
    " SET default_collation = 'nocase'; SET preserve_insertion_order = false;"
    " SET integer_division = true"
)


@pytest.fixture
def con(connect, db):
    db.t.insert_many({"_id": n, "a": n, "b": 10 * n} for n in range(6))
    return connect(external_access=True, autocommit=True)


def rows(con, sql, parameters=()):
    return con.execute(sql, parameters).fetchall()


def test_a_variable_has_the_type_and_value_that_duckdb_gives_it(con):
    expressions = [
        *("NULL", "[]", "{a: NULL, b: [1.10]}", "row(1, 'x')", "MAP {1: 2}", "[1, 2]::INT[2]"),
        *("'a'::ENUM('b', 'a')", "union_value(a := 1)", "'{\"a\": 1}'::JSON", "'101'::BIT"),
        *("0.1::FLOAT", "'nan'::DOUBLE", "'\\xFF'::BLOB", "INTERVAL '1 month 25 hours'"),
        *("170141183460469231731687303715884105727", "(2 ** 127)::UHUGEINT", "'1'::BIGNUM"),
        *("'2024-01-01 00:00:00.123456789'::TIMESTAMP_NS", "'infinity'::DATE", "1::VARIANT"),
        *(
            "'10:00:00+05'::TIMETZ",
            "['10:00:00+05'::TIMETZ]",
            "['101'::BIT]",
            "[(2 ** 127)::UHUGEINT]",
        ),
        *("word", "a.b", "DEFAULT", "(SELECT 1 WHERE false)", "'it''s' -- a comment"),
    ]
    read = "SELECT typeof(getvariable('v')), getvariable('V')::VARCHAR"
    with duckdb.connect() as duck:
        for expression in expressions:
            sql = f"SET VARIABLE v = {expression}\n; {read}"
            assert rows(con, sql) == duck.execute(sql).fetchall(), expression
        for value in [decimal.Decimal("1.50"), uuid.uuid4(), datetime.date.max, [1, None], "\0'"]:
            for each in (con, duck):
                each.execute("SET VARIABLE v = ?", [value])
            assert rows(con, read) == duck.execute(read).fetchall()


def test_a_variable_is_evaluated_once(con, db):
    con.execute("SET VARIABLE id = uuid(); SET VARIABLE n = 1")
    assert rows(con, "SELECT getvariable('id')") == rows(con, "SELECT getvariable('i' || 'd')")
    con.execute("CREATE VIEW v AS FROM t; CREATE MACRO n() AS getvariable('n')")
    con.execute("SET VARIABLE n = n() + (SELECT max(a) FROM v WHERE a < ?)", [4])
    db.t.delete_one({"_id": 3})
    with pytest.raises(DataError):
        con.execute("SET VARIABLE n = 'x'::INT")
    assert rows(con, "SELECT b FROM t WHERE a = n()") == [(40,)]
    assert rows(con, "SELECT name FROM duckdb_variables() ORDER BY 1") == [("id",), ("n",)]


def test_settings_reach_every_kind_of_statement(con, db, tmp_path):
    con.execute("SET integer_division = true; SET VARIABLE n = 7")
    con.execute("SET VARIABLE stages = ?", ['[{"$match": {"a": 1}}]'])
    con.execute("UPDATE t SET b = getvariable('n') / 2 WHERE a = 1")
    assert rows(con, "SELECT b FROM read_pipeline('t', getvariable('stages'))") == [(3,)]
    con.execute("CREATE TEMPORARY TABLE x (v DOUBLE); INSERT INTO x VALUES (0)")
    con.execute("UPDATE x SET v = getvariable('n') / 2")
    assert rows(con, "FROM x") == [(3,)]


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        ("SET VARIABLE v = 1", "RESET VARIABLE V"),
        ("SET null_order = 'NULLS_FIRST'", "RESET GLOBAL default_null_order"),
        ("SET default_collation = 'nocase'", "SET default_collation TO DEFAULT"),
    ],
)
def test_reset_brings_pushdown_back(con, change, undo):
    def is_pushed():
        return "$match" in str(rows(con, "EXPLAIN FROM t WHERE a = 1"))

    con.execute(change)
    assert not is_pushed()
    con.execute(f"{undo}; SET threads = 1")
    assert is_pushed()
    assert rows(con, "SELECT current_setting('threads'), current_setting('TimeZone')") == [
        (1, "UTC")
    ]


def test_an_option_keeps_the_value_of_its_expression(con):
    con.execute("SET VARIABLE o = 'DESC'; SET default_order = getvariable('o'); RESET VARIABLE o")
    con.execute("SET TimeZone = ?", ["Asia/Tokyo"])
    assert rows(con, "SELECT a FROM t ORDER BY a LIMIT 1") == [(5,)]
    [(moment,)] = rows(con, "SELECT '2024-01-01'::TIMESTAMPTZ")
    assert moment.isoformat() == "2024-01-01T00:00:00+09:00"
    with pytest.raises(ProgrammingError, match="nothing"):
        con.execute("SET nothing = 1")
    with pytest.raises(NotSupportedError, match="depends on"):
        con.execute("SET arrow_lossless_conversion = true")


def test_reset_brings_back_the_connections_memory_limit(connect):
    con = connect(external_access=True, memory_limit="100MB")
    con.execute("SET memory_limit = '1GB'; RESET memory_limit")
    assert rows(con, "SELECT current_setting('memory_limit')") == [("100.0 MiB",)]


def test_writes_cast_without_the_options_but_in_the_time_zone(con, db):
    con.execute("CREATE TABLE w (at_ TIMESTAMPTZ, half DOUBLE DEFAULT 1 / 2)")
    con.execute(f"{HOSTILE}; SET TimeZone = 'Asia/Tokyo'")
    con.execute("INSERT INTO w (at_) SELECT '2024-01-01 09:00'")
    assert db.w.find_one({}, {"_id": 0}) == {"at_": datetime.datetime(2024, 1, 1), "half": 0.5}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_the_same_values(con):
    con.execute("SET VARIABLE id = uuid(); SET threads = 1; SET memory_limit = '300MiB'")
    sql = "SELECT getvariable('id'), current_setting('threads'), current_setting('memory_limit')"
    expected = rows(con, sql)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sys.exit(rows(con, sql) != expected))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_the_cache_ignores_settings(connect, con, db, tmp_path):
    (old := tmp_path / "format-1" / "login").mkdir(parents=True)
    first = connect(cache=tmp_path, external_access=True)
    assert not old.parent.exists()
    rows(first, "SELECT a FROM t")
    db.t.delete_one({"_id": 5})
    first.execute(HOSTILE)
    for each in (first, connect(cache=tmp_path)):
        assert sorted(rows(each, "SELECT a, b FROM t")) == [(n, 10 * n) for n in range(5)]


def test_pages_and_syncs_ignore_settings(con, db, tmp_path):
    db.u.insert_many([{"_id": "a", "n": 1}, {"_id": "A", "n": 2}, {"_id": "b"}])
    con.execute(HOSTILE)
    first = con.page("SELECT n FROM u", order_by="n", size=2)
    second = con.page("SELECT n FROM u", order_by="n", size=2, after=first.token)
    assert first.rows + second.rows == [(1,), (2,), (None,)]
    assert con.sync("FROM u", into=tmp_path / "u.duckdb", table="u", key="_id", once=True).rows == 3
