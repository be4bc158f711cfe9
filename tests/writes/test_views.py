"""Views and macros. DuckDB, with the same definitions over the same rows, gives the answers."""

import re

import duckdb
import odd_documents
import pyarrow as pa
import pytest
from answers import heading, same_rows
from bson import Binary, Int64, ObjectId, encode

import mongosql
from mongosql import NotSupportedError, ProgrammingError

ROWS = {
    "t": [
        {"_id": n, "a": n % 3, "s": "é" + "xyz"[n % 3], "l": [n, 2], "o": {"k": n}}
        for n in range(7)
    ],
    "u": [{"_id": n, "a": n, "b": 10 * n} for n in range(4)],
}
DEFINITIONS = """
CREATE VIEW v AS SELECT _id AS id, a, s FROM t WHERE _id > 0 -- a comment
;
CREATE VIEW named (x, "y z") AS FROM v;
CREATE VIEW totals AS WITH c AS (FROM v) SELECT a, sum(id) AS total FROM c GROUP BY a;
CREATE VIEW bracketed AS (WITH c AS (FROM u) FROM c);
CREATE VIEW ordered AS FROM t ORDER BY _id DESC LIMIT 3;
CREATE VIEW "data" AS VALUES (1), (2);
CREATE MACRO cents(x) AS x * 100;
CREATE MACRO plus(a, b := 1) AS a + b;
CREATE MACRO twice(a) AS plus(a, a), (a, b) AS plus(a, b) * 2, () AS 0;
CREATE FUNCTION shout(s) AS 'é' || s.upper();
CREATE MACRO key_of(o) AS o.k;
CREATE MACRO total(x) AS sum(x);
CREATE MACRO share(x) AS sum(x) / (SELECT count(*) FROM v);
CREATE MACRO b_of(n) AS (SELECT max(b) FROM u WHERE a = n);
CREATE MACRO in_u(n) AS EXISTS (WITH w AS (FROM u) FROM w WHERE _id = n + 2);
CREATE MACRO scaled(l, k) AS [x * k FOR x IN l IF x > 0];
CREATE MACRO shadowed(x) AS list_transform([1, 2], lambda x: x + 1)[x];
CREATE MACRO labelled(x) AS {x: x, y: struct_pack(x := x)};
CREATE MACRO half(x DOUBLE) AS x / 2;
CREATE MACRO above(n) AS TABLE SELECT _id, b AS m, cents(a) FROM u WHERE a > n;
CREATE MACRO firsts(n := 2) AS TABLE FROM v ORDER BY id, a LIMIT n;
CREATE MACRO rest(p) AS 100 - sum(p);
CREATE MACRO odd_ones(x) AS list(x ORDER BY x DESC) FILTER (x % 2 = 1);
CREATE MACRO mentions(w, b) AS w IN b;
CREATE MACRO one() AS 1;
CREATE MACRO same(x) AS x;
CREATE MACRO negated(x) AS -x;
CREATE MACRO first_of(l) AS l[1];
CREATE MACRO later(x, y) AS x IS NULL OR x BETWEEN y AND y + 1;
CREATE MACRO keys_of(o) AS TABLE SELECT _id, o.k FROM t;
CREATE MACRO most(u) AS (SELECT max(u.b) FROM u);
CREATE MACRO sorted(n) AS TABLE SELECT _id, -_id, n, cents(n) FROM u ORDER BY n, 1;
CREATE MACRO rows_of(name) AS TABLE FROM query_table(name);
CREATE MACRO counted(name) AS TABLE FROM query('SELECT count(*) AS n FROM ' || name);
CREATE VIEW indirect AS FROM query_table('u');
CREATE VIEW limited AS SELECT a FROM u UNION ALL SELECT 9 ORDER BY a DESC LIMIT 2;
CREATE VIEW literals AS SELECT 0.1 + 0.20, 1e-320, 1.5e300, 170141183460469231731687303715884105727,
    -9223372036854775808, 1234567890123456789012345678901234567890, 1_000, 'it''s \\', e'a\\nb',
    $$ ( JOIN __object_id( $$, INTERVAL 90 MINUTE, INTERVAL '1 day', '\\xAA'::BLOB, DATE '2020-01-01',
    [1, NULL], {'a b': 1.50}, MAP {1: 2}, (1, 'x'), NULL, TRUE, 'a' COLLATE nocase = 'A', - -1;
CREATE VIEW priced AS SELECT _id, cents(a), b_of(a) FROM t;
"""
QUERIES = """
FROM v
SELECT V.id FROM V WHERE id = 3
SELECT x, "y z", s FROM named
FROM v a JOIN v AS b ON a.id = b.a, totals
FROM t LEFT JOIN v ON v.id = t._id SEMI JOIN totals ON totals.a = t.a
FROM (t JOIN u USING (_id, a)) NATURAL JOIN (bracketed CROSS JOIN "data")
FROM w: v SELECT w.id
FROM v w(p, q) WHERE p > 2
FROM data WHERE col0 IS DISTINCT FROM 1
SELECT (SELECT max(id) FROM v), a IN (FROM data) FROM t
WITH v AS (SELECT 1 AS one) FROM v, totals
WITH t AS (SELECT 1 AS one), c AS (FROM t, v) FROM c
WITH v AS (FROM v WHERE id < 3) FROM v
WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 2) FROM t, v
(WITH c AS (FROM v) FROM c)
(FROM v) UNION ALL (FROM named) EXCEPT FROM v WHERE id = 1
SELECT id FROM v UNION DISTINCT FROM data
TABLE v
FROM ordered
FROM priced
PIVOT v ON a USING sum(id) GROUP BY s
FROM v PIVOT (sum(id) FOR a IN (0, 1))
UNPIVOT totals ON a, total
SELECT column_name, column_type FROM (DESCRIBE named)
SELECT column_name, max FROM (SUMMARIZE v)
SELECT trim(BOTH 'x' FROM v), extract(year FROM DATE '2020-01-01') FROM (SELECT 'xax' AS v), data
SELECT cents(a + 1), 2 / cents(_id + 1) AS r, -cents(a), p: cents(a) FROM t
SELECT DISTINCT cents(cents(a)) FROM t WHERE cents(a) > 0 ORDER BY cents(cents(a))
SELECT DISTINCT ON (a) cents(a) FROM t
SELECT a.cents(), t.a.cents().plus(2), (a + 1).cents(), l[1].cents(), abs(a).cents() FROM t
SELECT s.lower().shout(), 'q'.shout(), key_of(o), o.k.cents(), a::INT.cents() FROM t
SELECT plus(a), plus(a, b := _id), plus(b => 5, a => 1), twice(a), twice(a, 1), twice() FROM t
SELECT a, total(_id), share(_id), cents(sum(_id)) FROM t GROUP BY ALL HAVING total(_id) > 5
SELECT _id, total(a) OVER (ORDER BY _id) FROM t
SELECT _id, b_of(_id), b_of(a + 1), b_of(2), in_u(_id) FROM t
SELECT scaled(l, a), shadowed(a), labelled(_id), half(a) FROM t
SELECT cents(COLUMNS('^(a|b)$')) FROM u
SELECT * REPLACE (cents(a) AS a) FROM u
FROM above(1)
FROM firsts() f, firsts(n := 1 + 2) g
SELECT t._id, m FROM t, above(t.a) WHERE t._id < 3
FROM t, LATERAL (FROM above(t._id)) x SELECT t._id, x.m
FROM (VALUES (cents(1))) cents(x)
SELECT 10 * rest(a) OVER (), rest(plus(a)) FILTER (a > 0) OVER (PARTITION BY cents(a)) FROM t
SELECT _id, total(DISTINCT a) OVER w, odd_ones(_id) OVER w FROM t WINDOW w AS (ORDER BY cents(_id))
SELECT odd_ones(_id ORDER BY _id) FILTER (_id < 5) OVER () FROM t
SELECT mentions('x', lower(s)), mentions(a, l), mentions(a, [1, 2]), NOT mentions('é', s) FROM t
SELECT -_id FROM t ORDER BY one(), negated(1), same('x') COLLATE nocase, _id
SELECT count(*), one() FROM t GROUP BY one()
SELECT count(*) FROM (SELECT DISTINCT ON (one()) _id FROM t)
SELECT -_id AS _id FROM t ORDER BY same(_id)
SELECT same(a) AS a, count(*) FROM t GROUP BY same(a) ORDER BY same(a)
SELECT first_of(l || [9]), first_of(s), first_of('ab'), first_of(CASE WHEN a = 1 THEN l END) FROM t
SELECT negated(-1), negated(a) ** 2, same(a + 1)::TEXT, NOT later(a, 1), later(a = 1, 0) FROM t
SELECT key_of({k: a}), key_of(CASE WHEN a = 1 THEN o END), same(o).k, same(l)[2], {z: same(a)} FROM t
SELECT [cents(x) FOR x IN l], list_transform(l, lambda x: plus(x, a)), l.first_of().cents() FROM t
SELECT plus(a - 1, 2 - a) - cents(a // 2) * 3 % 7 / 2, 9 - plus(a), abs(plus(a, -9)) FROM t
SELECT shadowed(shadowed(1) - 1), plus(plus(1, b := 2), b := plus(3)), half(3)
FROM keys_of({k: 99})
SELECT most({b: 99})
FROM sorted(2)
FROM sorted(one() + 1)
FROM sorted(same(2))
WITH w AS (SELECT 1 AS n) SELECT cents((FROM w))
WITH c AS (SELECT 1 AS n) FROM rows_of('c'), indirect
FROM rows_of(['u', 'bracketed'])
FROM query_table(['v', 'u'], true)
FROM counted('v'), query('SELECT cents(2)')
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT plus(n) FROM r WHERE n < 3) FROM r, limited
WITH RECURSIVE v(id) AS (SELECT min(id) FROM v UNION ALL SELECT id + 1 FROM v WHERE id < 3) FROM v
FROM literals
PIVOT v ON cents(a), s USING sum(id) AS n, max(id) ORDER BY ALL LIMIT 2
PIVOT v ON a IN (SELECT a FROM totals WHERE a > 0 ORDER BY a), s IN ('éx' AS x, 'éy') USING sum(id)
PIVOT v JOIN u USING (a) JOIN data ON col0 = a ON s USING sum(b) GROUP BY a
WITH p AS (PIVOT (PIVOT v ON a USING max(id)) ON s USING sum("1")) FROM p, (PIVOT u ON b + 5) q
SELECT a, s, count(*), grouping(a) FROM v GROUP BY ROLLUP (a, s)
FROM v JOIN (u JOIN data ON col0 = u.a) ON v.id = u._id, totals LEFT JOIN data d ON d.col0 = total
FROM (v JOIN u USING (a)) PIVOT (sum(b) FOR a IN (0, 1))
SELECT count(*) FROM v TABLESAMPLE 2 ROWS, above(0) TABLESAMPLE 1 ROWS
DESCRIBE v
SHOW named
SUMMARIZE SELECT cents(id) FROM v
""".strip().splitlines()


@pytest.fixture(scope="module")
def reference(uri, client):
    with duckdb.connect() as duck, mongosql.connect(uri, "views") as con:
        for name, rows in ROWS.items():
            client.views[name].insert_many(rows)
            duck.register("rows", pa.Table.from_pylist(rows))
            duck.execute(f"CREATE TABLE {name} AS FROM rows")
        duck.execute(DEFINITIONS)
        con.execute(DEFINITIONS)
        yield duck
    client.drop_database("views")  # A worker may return to this module.


@pytest.fixture
def con(connect, db):
    for name, rows in ROWS.items():
        db[name].insert_many(rows)
    return connect(autocommit=True)


def rows(con, sql, parameters=()):
    return con.execute(sql, parameters).fetchall()


@pytest.mark.parametrize("sql", QUERIES)
@pytest.mark.mostly_slow
def test_as_in_duckdb(reference, uri, sql):
    with mongosql.connect(uri, "views", pushdown="max", read_only=True) as con:
        ours, theirs = con.execute(sql), reference.execute(sql)
        assert heading(ours) == heading(theirs)
        assert same_rows(ours.fetchall(), theirs.fetchall(), "order" in sql.lower())


def test_a_long_chain_of_operators(reference, uri):
    chain = " - ".join(["cents(a)"] * 150)
    with mongosql.connect(uri, "views") as con:
        sql = f"SELECT {{n: {chain}}} AS s FROM v"
        assert same_rows(rows(con, sql), rows(reference, sql))


@pytest.mark.parametrize(
    "deep",
    [
        "cents(1)" + " + 1" * 400,
        "cents(1" + " - 1" * 400 + ")",
        "shout('{')" + " || '}\"'" * 400,
        "abs(coalesce(" * 100 + "cents(1)" + ", 0))" * 100,
    ],
    ids=["around a call", "as an argument", "of text", "of calls"],
)
def test_an_expression_nests_as_deeply_as_duckdb_allows(reference, uri, deep):
    with mongosql.connect(uri, "views") as con:
        assert rows(con, f"SELECT {deep}") == rows(reference, f"SELECT {deep}")


def test_a_member_of_a_parameter_inside_a_query(con):
    """DuckDB finds no table p there. A table or a column of the name comes first, as in DuckDB."""
    con.execute("""
        CREATE VIEW v AS FROM t;
        CREATE MACRO shifted(p, s) AS TABLE SELECT a + p.k, s.upper() FROM u WHERE a = 1;
        CREATE MACRO inner_max(o) AS (SELECT max(o.k) FROM v);
        CREATE MACRO outer_max(o) AS (SELECT max(b) + o.k FROM u)
    """)
    assert rows(con, "FROM shifted({k: 10}, 'x')") == [(11, "X")]
    assert rows(con, "SELECT inner_max(o), outer_max(o) FROM t WHERE _id = 2") == [(6, 32)]


def test_arguments_keep_the_callers_columns_and_tables(con):
    con.execute("""
        CREATE MACRO pair(x, y) AS (WITH w AS (FROM u) SELECT [x, y] FROM w LIMIT 1);
        CREATE MACRO swapped(x, y) AS (SELECT pair(y, x) FROM u LIMIT 1)
    """)
    sql = (
        "WITH w AS (SELECT 50 AS n) SELECT swapped(_id, a), pair((FROM w), a) FROM t WHERE _id = 5"
    )
    assert rows(con, sql) == [([2, 5], [50, 2])]


def test_object_ids_keep_their_marks_and_reach_the_index(con, db):
    key = ObjectId()
    db.ids.insert_many([{"_id": key}, {"_id": ObjectId()}])
    con.execute(f"""
        CREATE VIEW v AS SELECT _id, ObjectId('{key}') AS a FROM ids;
        CREATE MACRO m(x, y := ObjectId('{key}')) AS [x, y, ObjectId('{key}')]
    """)
    sql = "SELECT a, m(ObjectId(?)) AS b FROM v WHERE _id = ObjectId(?)"
    assert rows(con, sql, [str(key)] * 2) == [(str(key), [str(key)] * 3)]
    plan = "".join(text for _, text in rows(con, f"EXPLAIN {sql}", [str(key)] * 2))
    assert f'{{"$oid": "{key}"}}' in plan
    assert plan.partition("WITH")[2].partition("WHERE")[0].count("/*ObjectId*/") == 4


def test_the_callers_names_and_the_macros_stay_apart(reference, uri):
    """DuckDB's own macros would let the CTE and the column of the same name capture them."""
    with mongosql.connect(uri, "views") as con:
        assert rows(con, "WITH u AS (SELECT 1 AS a, -1 AS b) SELECT b_of(a) FROM u") == [(10,)]
        plain = rows(reference, "SELECT t._id, b FROM t, u WHERE u.a > t.a")
        assert same_rows(rows(con, "SELECT t._id, m FROM t, above(a)"), plain)


def test_a_definition_reads_its_own_database(reference, con):
    con.execute("DELETE FROM t; DELETE FROM u")
    con.register("t", pa.table({"other": [1]}))
    sql = "SELECT {0}v.id, {0}b_of(a) AS b FROM {0}v, {0}above(2) WHERE {0}v.id < 3 ORDER BY 1"
    assert rows(con, sql.format("views.")) == rows(reference, sql.format(""))
    assert rows(con, "SELECT count(*) FROM VIEWS.V") == [(6,)]
    assert rows(con, "SELECT count(*) FROM views.indirect, views.counted('u') WHERE n = 4") == [
        (4,)
    ]
    assert rows(con, "FROM views.rows_of('t')") == [(1,)]  # The caller has written this name.


def test_filters_reach_mongodb_through_each_mention(reference, uri):
    with mongosql.connect(uri, "views") as con:
        sql = "EXPLAIN FROM v a, v b, above(?) WHERE a.id = 3 AND b.id = 3"
        plan = "".join(text for _, text in rows(con, sql, [2]))
    assert len(re.findall("id = 3 -> .* tested by MongoDB", plan)) == 2
    assert re.search(r"a > \$1 -> exact", plan)


def test_a_change_shows_at_once_in_a_repeated_statement(con, connect, db):
    other = connect()
    for factor in (2, 3):
        other.execute(f"CREATE OR REPLACE MACRO m(x) AS x * {factor}")
        other.execute(f"CREATE OR REPLACE VIEW v AS SELECT _id, a FROM t WHERE _id < {factor}")
        for _ in range(3):
            assert rows(con, "SELECT a FROM v WHERE _id = ?", [2]) == [(2,)] * (factor - 2)
            con.execute("UPDATE u SET b = m(5) WHERE _id = ?", [1])
            assert db.u.find_one(1)["b"] == 5 * factor
    other.execute("DROP VIEW v; CREATE TABLE v AS SELECT 2 AS _id, 9 AS a")
    other.commit()
    for _ in range(3):
        assert rows(con, "SELECT a FROM v WHERE _id = ?", [2]) == [(9,)]
    other.execute("DROP TABLE v; CREATE VIEW v AS FROM u")
    assert rows(con, "SELECT a FROM v WHERE _id = ?", [2]) == [(2,)]


def test_writes_use_views_and_macros(con, db):
    key = ObjectId()
    db.ids.insert_one({"_id": key})
    con.execute(
        "CREATE VIEW v AS FROM ids; CREATE MACRO m(x) AS x + 1; CREATE VIEW w AS SELECT 2 AS n"
    )
    con.execute("CREATE TABLE copied AS FROM v")
    assert list(db.copied.find()) == [{"_id": key}]
    con.execute("CREATE MACRO id(text) AS ObjectId(text)")
    assert rows(con, "SELECT count(*) FROM v WHERE _id = id(?)", [str(key).upper()]) == [(1,)]
    assert rows(con, "INSERT INTO u VALUES (m(8), m(?), 0) RETURNING m(a)", [1]) == [(3,)]
    con.execute("INSERT INTO u VALUES (9, 0, 0) ON CONFLICT DO UPDATE SET b = m(u.a)")
    con.execute("UPDATE u SET a = m(n) FROM w WHERE _id = 9")
    con.execute("DELETE FROM u WHERE m(_id) < 5 OR _id IN (FROM w)")
    assert list(db.u.find()) == [{"_id": 9, "a": 3, "b": 3}]


def test_a_view_finds_what_the_sample_has_missed(sampling, db):
    odd_documents.fill(db.odd, {"n": 1}, {"n": 1.5, "rare": "here"})
    sampling().execute("CREATE VIEW v AS SELECT _id, rare FROM odd; CREATE VIEW w AS FROM odd")
    assert rows(sampling(), "FROM v WHERE rare IS NOT NULL") == [(odd_documents.RARE, "here")]
    assert rows(sampling(), "SELECT sum(n), max(rare) FROM w") == [
        (odd_documents.COUNT + 0.5, "here")
    ]


def test_a_view_runs_with_its_readers_rights(connect, db, tmp_path):
    db.raw.insert_many([{"_id": 1, "owner": "ann"}, {"_id": 2, "owner": "bo"}])
    (file := tmp_path / "a.csv").write_text("n\n1\n")
    ann = connect(principal="ann", external_access=True)
    ann.execute("CREATE MAPPING raw OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')")
    ann.execute(f"CREATE VIEW v AS SELECT _id FROM raw; CREATE VIEW f AS FROM '{file}'")
    assert (rows(ann, "FROM v"), rows(ann, "FROM f")) == ([(1,)], [(1,)])
    assert rows(connect(principal="bo"), "FROM v") == [(2,)]
    with pytest.raises(mongosql.Error, match="external_access"):
        connect().execute("FROM f")


def test_temporary_ones_are_private_and_hide_stored_ones(con, connect):
    con.execute("CREATE VIEW v AS SELECT count(*) AS n FROM t; CREATE MACRO m() AS 'stored'")
    own = connect(read_only=True)
    own.register("frame", pa.table({"n": [5]}))
    own.execute("CREATE TEMP VIEW t AS FROM frame; CREATE TEMPORARY MACRO m() AS 'own'")
    assert rows(own, "WITH frame AS (SELECT 0) SELECT t.n, v.n, m() FROM t, v") == [(5, 7, "own")]
    assert rows(con, "SELECT m(), count(*) FROM t") == [("stored", 7)]
    assert [row[:2] for row in rows(own, "SHOW VIEWS")] == [("t", "temporary"), ("v", "stored")]
    own.execute("DROP VIEW t; DROP MACRO m")
    assert rows(own, "SELECT m(), count(*) FROM t") == [("stored", 7)]
    for sql in ("DROP VIEW v", "DROP MACRO m", "CREATE VIEW x AS FROM t"):
        with pytest.raises(ProgrammingError, match="read-only"):
            own.execute(sql)


def test_they_need_no_server():
    with mongosql.connect() as con:
        con.execute(
            "CREATE TEMP MACRO m(x) AS x + 1; CREATE TEMP VIEW v AS SELECT 'A' AS s, m(1) AS n"
        )
        con.execute("CREATE TEMP TABLE t AS SELECT s.lower(), n.m() FROM v")
        assert rows(con, "FROM t") == [("a", 3)]
        assert rows(con, "SHOW TABLES") == [("t",), ("v",)]


def test_a_definition_is_kept_as_typed(con, db):
    sql = """CREATE VIEW "a""b" AS SELECT table_name -- why\nFROM information_schema.tables"""
    con.execute(sql)
    assert rows(con, "SHOW VIEWS") == [('a"b', "stored", sql)]
    assert rows(con, 'FROM "a""b" ORDER BY 1') == [('a"b',), ("t",), ("u",)]
    assert rows(con, "SHOW MAPPINGS") == []
    assert rows(con, "ANALYZE") == []
    con.execute("CREATE VIEW IF NOT EXISTS t AS SELECT 1; DROP VIEW IF EXISTS nothing")
    db.command("create", "native", viewOn="t", pipeline=[])
    con.execute('DROP VIEW native, "a""b"')
    assert rows(con, "SHOW TABLES") == [("t",), ("u",)]


def test_each_mistake_is_named_and_changes_nothing(con, db):
    con.execute("CREATE VIEW v AS FROM t; CREATE VIEW w AS FROM v; CREATE TEMP TABLE mine (n INT)")
    con.execute("CREATE MACRO m(x) AS x; CREATE MACRO n(x) AS m(x); CREATE TEMP MACRO own() AS 1")
    con.execute("CREATE MACRO tm() AS TABLE FROM t; CREATE MACRO each(k) AS [x + k FOR x IN [1]]")
    stored = list(db["_mongosql_catalog"].find())
    for sql, message in {
        "CREATE OR REPLACE VIEW v AS FROM w": "uses itself: v -> w -> v",
        "CREATE OR REPLACE MACRO m(x) AS n(x)": "uses itself: m -> n -> m",
        "CREATE VIEW v AS FROM u": "write CREATE OR REPLACE",
        "CREATE OR REPLACE VIEW T AS FROM u": 'table "T" exists',
        "CREATE TEMP VIEW mine AS FROM u": 'table "mine" exists',
        "CREATE VIEW x AS FROM tt": 'no table "tt"',
        "CREATE VIEW x AS SELECT nope FROM t": 'no column "nope"',
        "CREATE VIEW x (a, b) AS SELECT 1": "more names than columns",
        "CREATE VIEW x AS FROM mine": "only this connection has",
        "CREATE VIEW x AS SELECT own()": "own does not exist",
        "CREATE VIEW x AS DELETE FROM t": "yntax",
        "CREATE VIEW x AS SELECT 1) , (SELECT 2": "yntax",
        "CREATE VIEW x": "expected AS",
        "CREATE MACRO x(a) AS a + b": 'no column "b"',
        "CREATE MACRO x(a, A) AS a": "same name",
        "CREATE MACRO lower(a) AS a": "built-in function",
        "CREATE MAPPING v EXTERNAL NAME t": "is a view",
        "CREATE OR REPLACE TABLE v (n INT)": "is a view",
        "INSERT INTO v (a) VALUES (1)": "is a view",
        "DELETE FROM v": "is a view",
        "DROP TABLE v": "is a view",
        "DROP MAPPING v": "no mapping",
        "DROP VIEW w, t": "use DROP TABLE",
        "DROP VIEW vv": 'no view "vv"',
        "SELECT m(1, 2)": r"cannot take 2 arguments; write m\(x\)",
        "SELECT m(y := 2)": "one argument for each",
        "SELECT m(DISTINCT a) FROM t": "only with OVER",
        "SELECT m(a) OVER () FROM t": "exactly one aggregate",
        f"SELECT a FROM v, {db.name}.u, {db.name}.u": "^Ambiguous(?!.*__)",
        "SELECT tm()": r"write FROM tm\(\)",
        "SELECT each(x) FROM (SELECT 1 AS x)": "lambda",
    }.items():
        with pytest.raises(ProgrammingError, match=message):
            con.execute(sql)
    with pytest.raises(ProgrammingError, match="cannot hold a parameter"):
        con.execute("CREATE VIEW x AS FROM t WHERE a = ?", [1])
    assert list(db["_mongosql_catalog"].find()) == stored
    assert db.t.count_documents({}) == 7


def test_an_edited_catalog_harms_only_the_statements_that_use_it(con, db):
    con.execute("CREATE VIEW good AS FROM u; CREATE VIEW v AS FROM t; CREATE MACRO m0(x) AS x + x")
    for change, error, message in [
        ({"definition.text": "AS FROM v"}, ProgrammingError, "uses itself"),
        ({"definition.text": "AS FROM t; DROP TABLE t"}, ProgrammingError, "one query"),
        ({"definition.text": 1}, ProgrammingError, "one query"),
        ({"definition": {"version": 2, "text": ""}}, NotSupportedError, "upgrade"),
    ]:
        db["_mongosql_catalog"].update_one({"_id": "v"}, {"$set": change})
        with pytest.raises(error, match=message):
            con.execute("FROM v")
        assert len(rows(con, "FROM good")) == 4
        assert ("good", 3) in rows(con, "SELECT name, len(column_names) FROM (SHOW ALL TABLES)")
    with pytest.raises(ProgrammingError, match="later release"):
        con.execute("CREATE OR REPLACE VIEW v AS FROM t")
    con.execute("DROP VIEW v")


def test_an_explosion_of_views_is_refused(con):
    con.execute("CREATE TEMP VIEW v0 AS SELECT 1 AS n")
    con.execute(
        f"CREATE TEMP VIEW v1 AS SELECT 1 AS n FROM {', '.join(f'v0 a{n}' for n in range(40))}"
    )
    with pytest.raises(ProgrammingError, match="1,000 times"):
        con.execute(f"FROM {', '.join(f'v1 a{n}' for n in range(40))}")


def test_an_explosion_of_macros_is_refused(con):
    con.execute("CREATE TEMP MACRO m(x) AS x || x")
    with pytest.raises(ProgrammingError, match="too large"):
        con.execute(f"SELECT {'m(' * 30}'{'a' * 10_000}'{')' * 30}")


@pytest.mark.snapshots
def test_partitions_pages_and_sync_read_views(con, connect, tmp_path):
    con.execute(
        "CREATE TEMP MACRO m(x) AS x * 2; CREATE TEMP VIEW v AS SELECT _id, m(b) AS b FROM u"
    )
    expected, other = [(n, 20 * n) for n in range(4)], connect()
    parts = con.partitions("FROM v", 2)
    assert sorted(row for part in parts for row in other.read_partition(part)) == expected
    assert con.page("FROM v", order_by=["_id"], size=3).rows == expected[:3]
    con.sync(
        "SELECT _id, m(b) AS b FROM u", into=tmp_path / "a.duckdb", table="c", key="_id", once=True
    )
    with duckdb.connect(tmp_path / "a.duckdb") as duck:
        assert rows(duck, "FROM c ORDER BY 1") == expected


def test_use(con, client, db):
    other = client[f"{db.name}_Other"]
    other.t.insert_one({"_id": 1, "a": 77})
    con.execute("CREATE TEMP MAPPING m EXTERNAL NAME t; CREATE TEMP VIEW v AS FROM t")
    lookup = "SELECT a FROM t WHERE _id = ?"
    assert [rows(con, lookup, [1]) for _ in range(3)] == [[(1,)]] * 3
    con.execute(f"USE {other.name.lower()}")
    assert rows(con, lookup, [1]) == [(77,)]
    con.execute("INSERT INTO t VALUES (2, 78)")
    assert other.t.count_documents({}) == 2
    assert rows(con, "SELECT (SELECT count(*) FROM m), (SELECT count(*) FROM v)") == [(7, 7)]
    with pytest.raises(ProgrammingError, match='no database "nowhere"'):
        con.execute("USE nowhere")
    client.drop_database(other)


def test_listings_show_collections_views_and_temporary_tables(con, db):
    con.execute(
        "CREATE VIEW v AS SELECT b FROM u; CREATE TEMP TABLE mine (n DECIMAL(5, 2) NOT NULL)"
    )
    names = [("mine",), ("t",), ("u",), ("v",)]
    assert rows(con, "SHOW TABLES") == rows(con, "FROM (SHOW TABLES)") == names
    assert rows(con, f"FROM (SHOW TABLES FROM {db.name})") == names[1:]
    assert (db.name,) in rows(con, "FROM (SHOW DATABASES)")
    listed = con.execute("SHOW ALL TABLES")
    assert heading(listed) == heading(duckdb.sql("SHOW ALL TABLES"))
    assert listed.fetchall()[1:] == [
        ("mongodb", db.name, "u", ["_id", "a", "b"], ["BIGINT"] * 3, False),
        ("mongodb", db.name, "v", ["b"], ["BIGINT"], False),
        ("mongodb", "temp", "mine", ["n"], ["DECIMAL(5,2)"], True),
    ]
    sql = "SELECT table_name, column_count, estimated_size FROM duckdb_tables() ORDER BY 1"
    assert rows(con, sql) == [("mine", 1, 0), ("t", 5, 7), ("u", 3, 4)]
    sql = "SELECT duckdb_views.view_name, sql FROM duckdb_views() WHERE NOT internal"
    assert rows(con, sql) == [("v", 'CREATE VIEW "v" AS SELECT b FROM u')]
    sql = "SELECT is_nullable, numeric_scale FROM duckdb_columns WHERE table_name = 'mine'"
    assert rows(con, sql) == [(False, 2)]
    sql = "SELECT column_name FROM information_schema.columns NATURAL JOIN information_schema.views"
    assert rows(con, sql) == [("b",)]


def test_the_listings_of_sqlite_and_postgresql_show_collections(con, db):
    con.execute("CREATE VIEW v AS FROM u")
    listed = [("table", "t"), ("table", "u"), ("view", "v")]
    assert rows(con, "SELECT type, name FROM sqlite_master ORDER BY name") == listed
    assert rows(con, "SELECT type, tbl_name FROM sqlite_schema WHERE name = 'v'") == listed[2:]
    assert heading(con.execute("FROM sqlite_master")) == heading(duckdb.sql("FROM sqlite_master"))
    assert rows(con, "FROM pg_catalog.pg_tables ORDER BY ALL") == [(db.name, "t"), (db.name, "u")]
    assert rows(con, "SELECT viewname FROM pg_views") == [("v",)]
    assert rows(con, "SELECT typname FROM pg_catalog.pg_type WHERE typname = 'date'")[0] == (
        "date",
    )


@pytest.mark.parametrize("call", ["()", ""])
def test_the_current_schema_is_the_connections_database(connect, client, db, mode, call):
    con, other = connect(pushdown=mode, autocommit=True), client[f"{db.name}_other"]
    for each in (db, other):
        each.names.insert_many([{"_id": db.name}, {"_id": other.name}])
    listing = (
        "SELECT table_schema FROM information_schema.tables WHERE table_name = 'names'"
        f" AND table_schema = CURRENT_SCHEMA{call} AND table_catalog = current_catalog{call}"
    )
    for name in (db.name, other.name):
        con.execute(f"USE {name}")
        for sql in 2 * [listing, f"FROM names WHERE _id = current_schema{call}"]:
            assert rows(con, sql) == [(name,)]
    client.drop_database(other)
    sql = f"SELECT current_schema{call}, current_database()"
    assert heading(con.execute(sql)) == heading(duckdb.sql(sql))
    assert rows(con, "SELECT current_schema FROM (SELECT 1 AS current_schema)") == [(1,)]


@pytest.mark.parametrize("source", ["whole", "whole()", "read_pipeline('odd', $stages)"])
def test_a_copy_through_a_definition_keeps_the_stored_documents(sampling, db, source):
    odd_documents.fill(db.odd, {"n": Int64(1)}, {"none": None, "blob": Binary(b"x", 128)})
    con = sampling()
    con.execute("CREATE VIEW whole AS FROM odd; CREATE MACRO whole() AS TABLE FROM odd")
    con.execute(f"CREATE TABLE kept AS FROM {source}", {"stages": [{"$match": {}}]})
    kept, stored = (sorted(map(encode, db[name].find())) for name in ("kept", "odd"))
    assert kept == stored


def test_a_column_in_brackets_starts_no_overload(con):
    con.execute("CREATE TEMP MACRO m(v) AS TABLE SELECT 1 AS a, (v) AS b, 3 AS c")
    assert con.execute("FROM m(2)").fetchall() == [(1, 2, 3)]
