"""A function gives DuckDB's result on the rows of one kind, whatever other rows of a field hold."""

import itertools
import re
from datetime import datetime

import duckdb
import pyarrow as pa
import pytest
from odd_documents import outcome

import mongosql

# In each field, the order of the values differs from that of their text.
ROWS = [
    {"_id": 0, "n": 10, "s": "b c", "w": datetime(2025, 1, 2), "a": ["x", "y"], "b": [10, 2]},
    {"_id": 1, "n": 2, "s": "a", "w": datetime(2024, 5, 6), "a": ["y"], "b": [100]},
    {"_id": 2, "n": 100, "s": "c", "w": datetime(2026, 1, 1), "a": ["z", "x"], "b": [2, 2, 1]},
]
DOCUMENTS = [{"d": {"k": k}, "e": [{"k": k}, {"k": 1}]} for k in (10, 2, 100)]
ODD = {
    "values": {"n": "x", "s": 5, "w": "never", "a": "q", "b": 7, "d": "none", "e": {"k": 1}},
    "items": {"n": "x", "a": [5], "b": "x", "d": {"k": "x"}, "e": [{"k": "x"}]},
}
CONSTANTS = ["1", "'x'", "[9]", "['x']", "'day'"]
FUNCTIONS = """
    SELECT DISTINCT function_name, len(parameters) FROM duckdb_functions()
    WHERE function_type IN ('scalar', 'aggregate', 'macro') AND len(parameters) BETWEEN 1 AND 3
        AND stability IS DISTINCT FROM 'VOLATILE' AND regexp_full_match(function_name, '[a-z]\\w*')
    ORDER BY ALL"""
NOT_COMPARABLE = re.compile(
    "|".join(
        [
            "json|variant|type|cast|^hash$|sort_key|alias|stats",  # They show the column's type.
            "^(icu|pg|has|st|current)_|^get|constant_or",  # They are about the database.
            "^decode$",  # Its second argument is an option.
            "mode$|top_k|^corr|^regr|^age$|^ago$",  # Ties, rounding or the clock decide.
            "histogram$",  # It orders its keys as they are returned.
        ]
    )
)


@pytest.fixture(params=ODD)
def duck(request, db):
    """DuckDB with the usual rows. The collection has an odd document too."""
    rows = [row | documents for row, documents in zip(ROWS, DOCUMENTS, strict=True)]
    db.t.insert_many([*rows, {"_id": 9} | ODD[request.param]])
    with duckdb.connect() as duck:
        duck.from_arrow(pa.Table.from_pylist(rows)).create("t")
        yield duck


def spelled(rows):
    """The same text for a value and for the text or JSON as which a mixed field returns it."""
    return [re.sub(r"""["' \\]|\.0\b""", "", str(value)) for (value,) in rows]


def query(expression, column="_id"):
    """The comparison makes the driver read the column by its kinds, as other uses would."""
    where = f"_id < 9 AND ({column} < {column}) IS NOT TRUE"
    return f"SELECT r::VARCHAR FROM (SELECT {expression} AS r FROM t WHERE {where})"


@pytest.mark.parametrize(
    "expression",
    [
        "generate_subscripts(b, 1)",
        "regexp_split_to_table(s, ' ')",
        "arg_max_nulls_last(_id, n)",
        "arg_min_nulls_last(_id, n)",
        "histogram(n, [9, 50])",
        "hex(n)",
        "flatten(list(a ORDER BY _id))",
        "list_sum(flatten([b, b]))",
        "['p', 'q'][n]",
        "list_select(['p', 'q'], [n])",
        "list_max(list_select(b, [9, 2]))",
        "list_max(list_zip(b, a))",
        "struct_keys(d)",
        "list_sum(CASE WHEN _id = 1 THEN [5] ELSE b END)",
        "if(n, 'set', 'zero')",
        "list(DISTINCT n ORDER BY n)",
        "list(DISTINCT n ORDER BY n) FILTER (n > 2)",
        "string_agg(DISTINCT s, '-' ORDER BY s DESC)",
        "max((n, _id))[2]",
        "list(_id ORDER BY (n, s))",
        "list_max(map_values(MAP {'p': n, 'q': 9}))",
        "list_reduce(b, lambda x, y: x + y, n)",
    ],
)
@pytest.mark.mostly_slow
def test_a_use_through_a_macro(duck, connect, mode, expression):
    con = connect(pushdown=mode)
    con.execute(f"CREATE TEMPORARY MACRO m() AS TABLE {query(expression)}")
    expected = duck.execute(query(expression)).fetchall()
    assert spelled(con.execute("FROM m()").fetchall()) == spelled(expected)


@pytest.mark.parametrize("use", ["v.k LIKE 'a%'", "upper(v.k)", "v.n + 1", "v.d.k || 'x'"])
def test_a_member_of_an_array_is_a_mismatch_inside_a_call(db, connect, mode, use):
    db.t.insert_many([{"v": "none"}, {"v": [{"k": "a", "n": 1, "d": {"k": "b"}}]}])
    with pytest.raises(mongosql.DataError, match="member of the array itself"):
        connect(pushdown=mode).execute(f"SELECT {use} FROM t").fetchall()


def test_arrays_of_documents_join_beside_single_documents(db, connect, mode):
    db.t.insert_many({"_id": id, "v": v} for id, v in enumerate([[{"k": 1}], {"k": 2}, [{"k": 1}]]))
    sql = "SELECT a._id, b._id FROM t a JOIN t b ON a.v = b.v AND a._id < b._id"
    assert connect(pushdown=mode).execute(sql).fetchall() == [(0, 2)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM u INTERSECT SELECT _id * 2 FROM u",
        "SELECT n, s FROM u EXCEPT SELECT 10, 'b c'",
        "SELECT 10 EXCEPT SELECT n FROM u",
        "SELECT count(*) FROM (SELECT b FROM u EXCEPT SELECT [100])",
        "WITH RECURSIVE r(x) AS (SELECT n FROM u UNION SELECT 10 FROM r WHERE x > 5) FROM r",
        "SELECT u._id FROM (SELECT 50 AS n) a ASOF JOIN u USING (n)",
        "SELECT _id FROM u ORDER BY n LIMIT (SELECT min(n) FROM u)",
        "SELECT _id, lag(_id, n) OVER (ORDER BY _id), lag(_id, 1, n) OVER (ORDER BY _id) + 1 FROM u",
        "SELECT _id, count(*) OVER (ORDER BY _id * 3 RANGE n PRECEDING) FROM u",
    ],
)
@pytest.mark.mostly_slow
def test_a_clause_through_a_view(duck, connect, mode, sql):
    con = connect(pushdown=mode)
    for each in (con, duck):
        each.execute("CREATE TEMPORARY VIEW u AS FROM t WHERE _id < 9")
    given, expected = (sorted(spelled(zip(each.execute(sql).fetchall()))) for each in (con, duck))
    assert given == expected


def test_a_pivot_finds_listed_text_beside_arrays(db, connect, mode):
    db.t.insert_many({"_id": id, "v": v} for id, v in enumerate(["a", "b", "a", ["c"]]))
    sql = "PIVOT (SELECT v FROM t) ON v IN ('a', 'b') USING count(*)"
    assert connect(pushdown=mode).execute(sql).fetchall() == [(2, 1)]


def test_a_range_frame_over_times_beside_documents(db, con):
    times = [datetime(2025, 1, 1), datetime(2025, 1, 2), datetime(2025, 1, 9), {"k": 1}]
    db.t.insert_many({"_id": id, "v": value} for id, value in enumerate(times))
    sql = "SELECT count(*) OVER (ORDER BY v RANGE INTERVAL 3 DAY PRECEDING) FROM t WHERE _id < 3"
    assert con.execute(f"{sql} ORDER BY _id").fetchall() == [(1,), (2,), (1,)]


def test_a_condition_takes_only_what_spells_a_boolean(db, connect, mode):
    values = [True, False, True, 1, 0, "true", "false", None, "yes"]
    db.t.insert_many({"_id": id, "v": value} for id, value in enumerate(values))
    sql = "SELECT _id FROM t WHERE NOT v ORDER BY _id"
    with pytest.raises(mongosql.DataError, match=r"_id 8.*needs a boolean"):
        connect(pushdown="off").execute(sql).fetchall()
    assert outcome(connect(pushdown=mode, on_mismatch="null"), sql)[0] == [(1,), (4,), (6,)]


def calls(duck, name, count, column):
    """Up to two calls that DuckDB accepts for each position of the column, with their rows."""
    for at in range(count):
        accepted = []
        for others in itertools.product([column, *CONSTANTS], repeat=count - 1):
            sql = query(f"{name}({', '.join([*others[:at], column, *others[at:]])})", column)
            is_tie = name.startswith("arg") or name.endswith("_by")
            if len(accepted) == 2 or (is_tie and others[:1] != (column,)):
                continue
            try:
                accepted.append((sql, duck.execute(sql).fetchall()))
            except duckdb.Error:
                continue
        yield from accepted


@pytest.mark.slow
def test_no_function_of_duckdb_gives_another_value(duck, con):
    """A refusal is allowed here. A new function that orders its argument fails this test."""
    compared = 0
    wrong = []
    for name, count in duck.execute(FUNCTIONS).fetchall():
        is_for_lists = name.startswith(("list_", "array_"))  # They take text as a list of one.
        columns = [] if NOT_COMPARABLE.search(name) else "nwabd" if is_for_lists else "nswabd"
        for sql, expected in (each for c in columns for each in calls(duck, name, count, c)):
            try:
                rows = con.execute(sql).fetchall()
            except mongosql.DatabaseError:
                continue
            compared += 1
            if spelled(rows) != spelled(expected):
                wrong.append((sql, rows, expected))
    assert not wrong, "\n".join(map(str, wrong))
    assert compared > 800
