"""Lifting a statement's literals changes nothing that DuckDB would answer for its own text."""

import duckdb
import pytest
from answers import heading, same_rows

import mongosql
from mongosql.sql.lifted_literals import with_literals
from mongosql.sql.literals import lift_literals


def template(sql):
    lifted = lift_literals(sql)
    return lifted and lifted.statement.sql.replace("__literal_", "")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("FROM t WHERE a = 5 AND b <= 'x''y' OR c > -1.50", "FROM t WHERE a = $1 AND b <= $2 OR c > $3"),
        ("FROM t WHERE a BETWEEN 1 AND 2 LIMIT 3", "FROM t WHERE a BETWEEN $1 AND $2 LIMIT 3"),
        ("FROM t WHERE a NOT IN (1, 2.5) AND b in('x')", "FROM t WHERE a NOT IN ($1) AND b in($2)"),
        ("FROM t WHERE d < DATE '2024-01-31' - INTERVAL '1' DAY", "FROM t WHERE d < CAST($1 AS DATE) - INTERVAL '1' DAY"),
        ("FROM t JOIN u ON u.k = 1, f(x = 2) WHERE a LIKE 'a%'", "FROM t JOIN u ON u.k = $1, f(x = 2) WHERE a LIKE $2"),
        ("SELECT a = 1, (SELECT 2 FROM u WHERE k = 3) FROM t WHERE a = 4", "SELECT a = 1, (SELECT 2 FROM u WHERE k = 3) FROM t WHERE a = $1"),
        ("FROM t /* a = 1 */ WHERE \"b = 2\" = 3 -- it's = 4", "FROM t /* a = 1 */ WHERE \"b = 2\" = $1 -- it's = 4"),
        ("UPDATE t SET a = 'x', n = n + 1 WHERE _id = 7", "UPDATE t SET a = $1, n = n + $2 WHERE _id = $3"),
        ("INSERT INTO t (a, b, c) VALUES (1, 'x', f(2))", "INSERT INTO t (a, b, c) VALUES ($1, $2, f(2))"),
        ("INSERT INTO t VALUES (1), (2)", None),
        ("FROM t WHERE a = -5::TEXT AND b = 007 AND c = 1e3 AND d = e'x' AND f!=-1", None),
        ("FROM t WHERE a = 1 AND b = ?", None),
        ("FROM t WHERE a = 1; FROM t", None),
        ("PIVOT t ON a IN (1, 2)", None),
        ("FROM t WHERE a = 1 AND \"$__literal_1\" IS NULL", None),
        ("CREATE TABLE u AS FROM t WHERE a = 1", None),
    ],
)  # fmt: skip
def test_which_literals_are_lifted(sql, expected):
    assert template(sql) == expected
    if expected and "DATE" not in sql:
        statement, values = lift_literals(sql)
        assert with_literals(statement.sql, values) == sql


def test_a_template_serves_no_text_that_is_lexed_otherwise():
    assert template("FROM t /* 'a' */ WHERE a = 1 -- */") == "FROM t /* 'a' */ WHERE a = $1 -- */"
    assert template("FROM t /* '/*' */ WHERE a = 1 -- */") is None
    assert template("FROM t WHERE a!=1") == "FROM t WHERE a!=$1"
    assert template("FROM t WHERE a!=-1") is None


@pytest.mark.parametrize(
    ("text", "literals"),
    [
        ("SELECT * FROM t WHERE _id = {}", ["1", "2", "'2'", "1.5", "2.0", "NULL", "'x'", "9" * 18, "-1", "1"]),
        ("SELECT s FROM t WHERE s = {}", ["'a'", "'$ne'", "'$__literal_1'", "'it''s'", "''", "5", "'a'"]),
        ("SELECT s FROM t WHERE s > {}", ["'a'", "5", "'b'"]),
        ("SELECT n FROM t WHERE n + 1 NOT IN ({})", ["1, 2", "3", "'1', '2'", "1.5, 3", "1, NULL", "2"]),
        ("SELECT {0}, (SELECT max(n) FROM t WHERE n < {0}) FROM t WHERE n = {0}", ["1", "2", "1.0"]),
        ("SELECT count(*) FROM t WHERE d >= {}", ["'2024-01-02'", "DATE '2024-01-03'", "'never'", "5", "'2024-01-01'"]),
        ("SELECT n FROM t WHERE n = {} FROM", ["1"]),
    ],
)  # fmt: skip
def test_each_literal_gives_duckdbs_answer_or_error(connect, db, mode, text, literals):
    duck, con = duckdb.connect(), connect(pushdown=mode)
    duck.execute(
        "CREATE TABLE t AS SELECT range AS _id, range AS n, ['a', 'b', 'it''s', '$ne'][range + 1] AS s,"
        " TIMESTAMP '2024-01-01' + to_days(range::INT) AS d FROM range(4)"
    )
    db.t.insert_many(duck.sql("FROM t").to_arrow_table().to_pylist())
    for sql in map(text.format, literals):
        try:
            expected = duck.execute(sql)
            names, rows = heading(expected), expected.fetchall()
        except duckdb.Error as error:
            kind = (
                mongosql.DataError
                if isinstance(error, duckdb.DataError)
                else mongosql.ProgrammingError
            )
            with pytest.raises(kind) as raised:
                con.execute(sql).fetchall()
            assert "__literal_1" not in str(raised.value).replace("'$__literal_1'", "")
        else:
            cursor = con.execute(sql)
            assert heading(cursor) == names
            assert same_rows(cursor.fetchall(), rows), sql


def test_a_long_list_is_neither_lexed_nor_bound_whole(con, db, monkeypatch):
    db.t.insert_many({"_id": n} for n in range(10))
    lengths, tokenize = [], duckdb.tokenize
    monkeypatch.setattr(duckdb, "tokenize", lambda sql: lengths.append(len(sql)) or tokenize(sql))
    sql = f"SELECT _id FROM t WHERE _id IN ({', '.join(map(str, range(7, 20_000)))})"
    assert sorted(con.execute(sql).fetchall()) == [(7,), (8,), (9,)]
    assert 0 < max(lengths) < 100


def test_the_names_of_lifted_literals_are_reserved(con):
    with pytest.raises(mongosql.ProgrammingError, match="may not start with __literal_"):
        con.execute("SELECT $__literal_1", {"__literal_1": 1})


def test_a_list_is_held_to_the_limit_on_tokens_though_its_template_is_known(con, db, monkeypatch):
    for module in ("literals", "statements"):
        monkeypatch.setattr(f"mongosql.sql.{module}.MAX_TOKENS", 100)
    db.t.insert_one({"n": 1})
    sql = "SELECT n FROM t WHERE n IN ({})"
    assert con.execute(sql.format("1, 2")).fetchall() == [(1,)]
    with pytest.raises(mongosql.ProgrammingError, match="more than 100 words"):
        con.execute(sql.format(", ".join("1" * 60)))
