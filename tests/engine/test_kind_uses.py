"""Uses of a field of several kinds that the polymorphic differential has found to be wrong."""

from datetime import datetime

import duckdb
import pytest
from answers import heading
from differential.events import encoded
from differential.oracle import UNDEFINED
from odd_documents import COUNT, RARE, fill, outcome

import mongosql

DAY = datetime(2024, 3, 1)


def store(db, *values):
    db.t.insert_many({"_id": id, "v": value} for id, value in enumerate(values))


def ids(con, where, tables="t"):
    return sorted(id for (id,) in outcome(con, f"SELECT t._id FROM {tables} WHERE {where}")[0])


@pytest.mark.parametrize("test", ["v NOT LIKE 'r%'", "v <> 'red'", "v NOT IN ('red', 'x')"])
def test_a_mismatch_that_reads_as_null_passes_no_negated_test(db, connect, mode, test):
    store(db, "blue", ["red"], ["green"])
    assert ids(connect(on_mismatch="null", pushdown=mode), test) == [0, 2]


def test_a_condition_that_is_decided_makes_no_other_mismatch_count(db, connect):
    db.t.insert_many([{"_id": 0, "k": 1, "v": 5, "w": 5}, {"_id": 1, "k": 2, "v": "a", "w": "a"}])
    assert ids(connect(pushdown="off"), "((k = 1 AND v > 1) OR k = 3) AND w > 1") == [0]


@pytest.mark.parametrize("key", ["d", "d::DECIMAL(9, 2)"])
def test_a_string_spells_a_fraction_among_integers(db, connect, mode, key):
    store(db, 12, "12.5", "12.50", "12.501", 13)
    db.u.insert_many([{"d": 12.5}, {"d": 13.0}])
    con = connect(pushdown=mode)
    assert ids(con, f"v IN (SELECT {key} FROM u)") == ids(con, f"v = {key}", "t, u") == [1, 4]


@pytest.mark.parametrize(
    ("values", "test"),
    [
        (["a", [25.0]], "v <> '25'"),
        (["a", ["12.5"]], "v <> 12.5"),
        ([DAY, [DAY]], "v IN ('2024-03-01', 'a')"),
        ([0.5, [25]], "v LIKE '25'"),
    ],
)
def test_an_array_holds_a_match_by_the_rules_for_a_scalar(db, connect, values, test):
    store(db, *values)
    with pytest.raises(mongosql.DataError, match="the array itself"):
        ids(connect(pushdown="off"), test)


@pytest.mark.parametrize(
    ("values", "test", "found"),
    [
        (["a", ["12.5", "b"]], "12.5 IN v", [1]),
        ([1, [2]], "'red' NOT IN v", [0, 1]),
        ([{"a": 1}, [{"a": 2}], None], "1 NOT IN v", [0, 1]),
    ],
)
def test_a_list_can_be_searched_for_another_kind(db, connect, mode, values, test, found):
    store(db, *values)
    assert ids(connect(pushdown=mode), test) == found


def test_the_commonest_kind_is_kept_though_two_others_come_first(db, connect):
    store(db, "a", True, 1, 2, 3)
    assert outcome(connect(on_mismatch="null"), "SELECT max(v) FROM t")[0] == [(3,)]


def test_a_range_finds_a_kind_that_no_scan_has_met(db, sampling, mode):
    fill(db.t, lambda n: {"k": 0, "v": n if n % 2 else "a"}, {"k": 1, "v": DAY})
    assert ids(sampling(pushdown=mode), "k = 1 AND v > TIMESTAMP '2024-01-01'") == [RARE]


def test_in_takes_a_list_if_only_rows_that_are_not_read_have_arrays(db, sampling, mode):
    fill(db.t, lambda n: {"k": 0, "v": n if n % 2 else "darkred"}, {"k": 1, "v": ["red"]})
    assert ids(sampling(pushdown=mode), "k = 0 AND 'red' IN v") == []


def test_a_scalar_is_found_where_the_sample_has_arrays_of_its_type(db, sampling, mode):
    fill(db.t, {"k": 0, "items": [{"v": [1]}]}, {"k": 1, "items": [{"v": 5}]})
    sql = "SELECT sum(items[1].v) FROM t WHERE k = 1"
    assert outcome(sampling(pushdown=mode), sql)[0] == [(5,)]


@pytest.mark.parametrize("usual", [{"v": {}}, lambda n: {"v": {} if n % 2 else "none"}])
def test_members_are_learned_where_the_sample_has_empty_documents(db, sampling, mode, usual):
    fill(db.t, usual, {"v": {"n": 9.4, "s": "red"}})
    assert ids(sampling(pushdown=mode), "v.n > 9") == [RARE]
    assert ids(sampling(pushdown=mode), "upper(v.s) = 'RED'") == [RARE]
    assert ids(sampling(pushdown=mode), "v.n = 9.4") == [RARE]


def test_a_join_finds_a_kind_that_only_the_other_sample_has(db, sampling, mode):
    fill(db.t, {"v": DAY}, {"v": "red"})
    db.u.insert_many([{"k": datetime(2020, 1, 1)}, {"k": "red"}])
    assert ids(sampling(pushdown=mode), "v = k", "t, u") == [RARE]


def test_unnest_finds_the_arrays_among_sampled_documents(db, sampling, mode):
    fill(db.t, {"k": 0, "v": {"a": 1}}, {"k": 1, "v": [{"a": 2}, {"a": 3}]})
    sql = "SELECT sum(x.a) FROM (SELECT unnest(v) AS x FROM t WHERE k = 1) WHERE x IS NOT NULL"
    assert outcome(sampling(pushdown=mode), sql)[0] == [(5,)]


def test_undefined_is_null_among_sampled_arrays(db, sampling, mode):
    fill(db.t, {"v": [1]}, {"v": [2]})
    db.t.delete_one({"_id": RARE})
    db.t.insert_one(encoded({"_id": RARE, "v": UNDEFINED}))
    assert ids(sampling(pushdown=mode), "v IS NULL") == [RARE]


def test_the_arrays_themselves_do_not_count_among_their_items(db, connect):
    store(db, [1], [2], [[7]], [], [], "a")
    sql = "SELECT max(x) FROM (SELECT unnest(v) AS x FROM t)"
    assert outcome(connect(on_mismatch="null"), sql)[0] == [(2,)]


def test_a_string_spells_a_time_among_items_that_may_be_arrays(db, connect, mode):
    store(db, DAY, [DAY, "a"], [["b", DAY]], "c")
    assert ids(connect(pushdown=mode), "'2024-03-01' IN v") == [0, 1]


def test_a_member_that_only_the_items_of_arrays_have_shown(db, connect, mode):
    fill(db.t, {"k": 0, "v": "a"}, {"k": 1, "v": {"a": "x"}})
    db.t.insert_one({"_id": -1, "k": 0, "v": [{"a": "y"}]})
    con = connect(pushdown=mode, sample_size=2)
    con.execute("SELECT v FROM t WHERE _id = -1").fetchall()
    assert ids(con, "k = 1 AND v.a > 'e'") == [RARE]


@pytest.mark.parametrize(
    ("usual", "test", "parameters"),
    [
        (12.5, "v = '12.50'", []),
        (12.5, "v IN (?, 'x')", ["12.50"]),
        (9, "v = '9.4'", []),
        (True, "v = 1", []),
        ("darkred", "'red' IN v", []),
        ("darkred", "v[1] = 'd'", []),
    ],
)
def test_a_kind_outside_the_sample_rules_out_a_cast(db, sampling, mode, usual, test, parameters):
    fill(db.t, {"k": 0, "v": usual}, {"k": 1, "v": ["blue"]})
    sampling().execute("CREATE VIEW w AS FROM t WHERE k = 0")
    assert outcome(sampling(pushdown=mode), f"FROM w WHERE {test}", parameters)[0] == []
    sampling(pushdown=mode).execute(f"DELETE FROM t WHERE k = 0 AND {test}", parameters)
    assert db.t.count_documents({}) == COUNT


def test_a_field_of_one_kind_is_cast_as_in_duckdb(db, sampling, mode):
    fill(db.t, {"v": 1.5}, {"v": 12.5})
    assert ids(sampling(pushdown=mode), "v = '12.50'") == [RARE]


@pytest.mark.parametrize(
    ("tables", "test"),
    [
        ("t, u", "v = n"),
        ("t JOIN u ON n = v", "true"),
        ("t LEFT JOIN u ON v = mixed", "n > 0"),
        ("t", "v IN (SELECT n FROM u)"),
    ],
)
def test_an_array_in_a_join_key_is_a_mismatch_only_with_a_match(db, connect, mode, tables, test):
    store(db, 5, [7, 8], 6)
    db.u.insert_many([{"n": 5, "mixed": 5}, {"n": 9, "mixed": "a"}])
    assert ids(connect(pushdown=mode), test, tables) == [0]
    db.u.insert_one({"n": 8, "mixed": 8})
    with pytest.raises(mongosql.DataError, match="the array itself"):
        ids(connect(pushdown="off"), test, tables)


def test_a_collation_applies_to_the_text_among_other_kinds(db, connect, mode):
    store(db, "Red", "RED", "blue", 5, None)
    assert ids(connect(pushdown=mode), "v COLLATE nocase = 'red'") == [0, 1]


@pytest.mark.parametrize("use", ["v + 1", "v > 2", "ln(v)"])
def test_try_reads_another_kind_as_null(db, connect, mode, use):
    store(db, 5, "a", 0, [7])
    sql = f"SELECT TRY({use}) FROM {{}} ORDER BY _id"
    numbers = "(VALUES (0, 5), (1, NULL), (2, 0), (3, NULL)) t(_id, v)"
    expected = duckdb.connect().execute(sql.format(numbers)).fetchall()
    assert connect(pushdown=mode).execute(sql.format("t")).fetchall() == expected


@pytest.mark.parametrize(
    "item",
    [
        "unnest(v, recursive := true)",
        "unnest(v, recursive := false) AS x",
        "unnest(v, max_depth := 1 + 1)",
        "unnest(v, max_depth := 2, recursive := true)",
        "unnest(v, recursive := true, max_depth := 2)",
        "unnest(v, recursive := true, keep_parent_names := true)",
        "unnest(v[1], recursive := true)",
        "unnest(v[1], recursive := false)",
        "unnest(v[1], keep_parent_names := true)",
    ],
)
def test_a_recursive_unnest_keeps_a_mixed_member_whole(db, con, item):
    store(db, [{"a": 1, "b": {"c": 2, "l": [3]}}, {"a": "x", "b": {"c": 4, "l": []}}])
    table = (
        "(SELECT [{a: '1', b: {c: 2::BIGINT, l: [3::BIGINT]}}, {a: 'x', b: {c: 4, l: []}}] AS v)"
    )
    duck = duckdb.connect()
    names = [name for name, _ in heading(duck.execute(f"SELECT {item} FROM {table}"))]
    columns = ", ".join(f'"{name}"' for name in names)
    # The filter uses the member as one kind, without which the query is not rewritten.
    sql = f"SELECT {columns} FROM (SELECT {item} FROM {{}} WHERE v[1].a = '1')"
    ours = con.execute(sql.format("t"))
    theirs = duck.execute(sql.format(table))
    assert heading(ours) == heading(theirs)
    assert ours.fetchall() == theirs.fetchall()


def test_a_late_mismatch_reads_as_null_in_a_result_larger_than_the_buffer(db, connect):
    store(db, *range(5000), "a")
    con = connect(on_mismatch="null", buffer_size=0)
    con.execute("ANALYZE t")
    rows, warnings = outcome(con, "SELECT v + 1 FROM t")
    assert rows == [*((n + 1,) for n in range(5000)), (None,)]
    assert len(warnings) == 1
