"""Fields with values of several kinds, of which the sample has missed one, and the cures."""

import pickle
import uuid
import warnings
from datetime import datetime
from decimal import Decimal

import duckdb
import pytest
from bson import Binary, Decimal128, Int64, Timestamp
from odd_documents import COUNT, RARE, fill, outcome

import mongosql

DAY = datetime(2024, 3, 1, 12)
NAMED = (
    rf'"amount" holds the kinds number, text, .* string in the document with _id {RARE},.*\(\*, '
)
WIDENED = (
    rf'"amount" of the document with _id {RARE} holds a value of type string .* DOUBLE.*\(\*, '
)


@pytest.fixture
def payments(db):
    def usual(n):
        return {"shop": n % 2, "amount": 25000.0 if n == 10 else float(n % 100), "box": {"w": n}}

    fill(db.t, usual, {"shop": 1, "amount": "12.50", "box": {"w": 1}})


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT max(amount) FROM t",
        "SELECT amount FROM t ORDER BY 1 DESC LIMIT 3",
        "SELECT * FROM t ORDER BY 3",
        "FROM t ORDER BY ALL",
        "SELECT _id FROM t WHERE amount > 99",
        "SELECT _id FROM t WHERE amount BETWEEN 1 AND 2",
        "SELECT median(amount) FROM t",
        "SELECT rank() OVER (ORDER BY amount) FROM t",
        "SELECT sum(amount) FROM t",
        "SELECT greatest(amount, amount) FROM t",
        "SELECT arg_max(_id, amount) FROM t",
        "SELECT amount AS a FROM t ORDER BY a",
        "SELECT max(x) FROM (SELECT amount FROM t) v(x)",
        "WITH v AS (FROM t) SELECT (SELECT max(amount) FROM v) FROM v",
        "SELECT amount FROM t UNION ALL SELECT amount FROM t ORDER BY amount",
        "SELECT max(s.a) FROM (SELECT {'a': amount} AS s FROM t)",
        "SELECT list_sort(list(amount)) FROM t",
        "SELECT max(e) FROM (SELECT unnest([amount]) AS e FROM t)",
        "SELECT max(COLUMNS('am.*')) FROM t",
        "SELECT max(t) FROM t",
        "SELECT max(CASE WHEN shop = 1 THEN amount END) FROM t",
        "SELECT coalesce(amount, 0) + 1 FROM t",
        "SELECT max(amount) + 1 FROM t WHERE _id = 123",
        "DELETE FROM t WHERE amount < 13",
    ],
)
@pytest.mark.mostly_slow
def test_a_statement_that_text_would_change_is_refused(sampling, mode, payments, db, sql):
    with pytest.raises(mongosql.DataError, match=NAMED):
        sampling(pushdown=mode).execute(sql)
    assert db.t.count_documents({}) == COUNT


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (f"SELECT amount FROM t WHERE _id IN (1, {RARE}) ORDER BY _id", [("1.0",), ("12.50",)]),
        ("SELECT count(amount), count(DISTINCT amount) FROM t", [(COUNT, 102)]),
        ("SELECT count(*) FROM (SELECT amount FROM t GROUP BY amount)", [(102,)]),
        ("SELECT max(amount::DOUBLE) FROM t", [(25000,)]),
        ("SELECT amount::DOUBLE AS amount FROM t ORDER BY amount DESC LIMIT 1", [(25000,)]),
        (f"SELECT * FROM t WHERE _id = {RARE} ORDER BY 1", [(RARE, 1, "12.50", {"w": 1})]),
        ("SELECT _id FROM t WHERE amount LIKE '%50'", [(RARE,)]),
        ("SELECT len(list(DISTINCT amount)), any_value(amount) IS NULL FROM t", [(102, False)]),
        (
            "PIVOT (SELECT shop, amount FROM t WHERE _id = 123) ON shop USING count(*)",
            [("12.50", 1)],
        ),
        ("SELECT count(a.amount), max(b.amount) FROM t a, (SELECT 5 AS amount) b", [(COUNT, 5)]),
    ],
)
def test_one_that_it_would_not_change_reads_text(sampling, mode, payments, sql, expected):
    assert outcome(sampling(pushdown=mode), sql)[0] == expected


def test_a_column_that_turns_into_text_warns_once(sampling, mode, payments):
    con = sampling(pushdown=mode)
    with pytest.warns(mongosql.Warning, match=WIDENED) as caught:
        first = con.execute("FROM t").fetchall()
    assert len(caught) == 1
    assert con.execute("FROM t").fetchall() == first


def test_the_schema_keeps_both_kinds(sampling, payments):
    con = sampling()
    for _ in range(5):
        outcome(con, "FROM t")
    assert con.execute("SELECT max(amount) FROM t WHERE shop = 0").fetchall() == [(25000,)]
    assert con.execute("DESCRIBE NESTED SELECT amount FROM t").fetchall() == [
        ("amount", "VARCHAR"),
        ("amount (number)", "DOUBLE"),
        ("amount (text)", "VARCHAR"),
    ]


@pytest.mark.parametrize("common", [1.5, "many", DAY])
def test_the_kind_of_a_maximum_is_that_of_its_rows(con, db, common):
    values = [*[common] * 5, 9, 10, "9", "10", datetime(2020, 1, 1)]
    db.t.insert_many({"_id": n, "v": value} for n, value in enumerate(values))
    for _ in range(2):
        assert con.execute("SELECT max(v) * 2 FROM t WHERE _id IN (5, 6)").fetchall() == [(20,)]
        assert con.execute("SELECT upper(max(v)) FROM t WHERE _id IN (7, 8)").fetchone() == ("9",)
        assert con.execute("SELECT year(max(v)) FROM t WHERE _id = 9").fetchall() == [(2020,)]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [("SELECT max(amount) FROM t", 25000), ("SELECT min(coalesce(amount + 0, -1)) FROM t", -1)],
)
def test_on_mismatch_null_keeps_the_numbers(sampling, mode, payments, sql, expected):
    with pytest.warns(mongosql.Warning, match=f"as NULL.*{NAMED}"):
        assert sampling(pushdown=mode, on_mismatch="null").execute(sql).fetchall() == [(expected,)]


def test_many_nulled_values_do_not_hide_one_that_widens(sampling, db):
    odd = {n: {"n": "x"} for n in range(2, 398) if n % 44 > 4} | {396: {"n": 2.5}}
    fill(db.t, {"n": 1}, odd)
    con = sampling(on_mismatch="null", sample_size=10)
    assert outcome(con, "SELECT max(n) FROM t")[0] == [(2.5,)]


def test_groups_are_those_of_the_returned_text(sampling, db):
    prices = [Decimal128("2.50"), Decimal128("2.5")]
    fill(db.t, lambda n: {"x": [2, 2.0][n % 2], "p": prices[n % 2]}, {"x": "n/a", "p": "n/a"})
    rows, _ = outcome(sampling(), "SELECT x, p, count(*) FROM t GROUP BY ALL")
    assert sorted(rows) == [("2", "2.50", 200), ("2.0", "2.5", 199), ("n/a", "n/a", 1)]


@pytest.mark.parametrize(
    ("usual", "odd", "value"),
    [
        (1, "5", 5),
        (4.6, "5", 5),
        (1.5, "12.5", 12.5),
        (Decimal128("1.5"), "12.5", Decimal("12.5")),
        (False, "true", True),
        (datetime(2020, 1, 1), "2024-03-01T12:00:00.000Z", DAY),
        (Binary.from_uuid(uuid.UUID(int=1)), str(uuid.UUID(int=255)), uuid.UUID(int=255)),
    ],
    ids=str,
)
def test_an_equality_finds_the_value_as_text(sampling, mode, db, usual, odd, value):
    fill(db.t, {"v": usual}, {"v": odd})
    rows, _ = outcome(sampling(pushdown=mode), "SELECT _id, v FROM t WHERE v = ?", [value])
    assert rows == [(RARE, odd)]


def test_a_padded_number_is_unequal(sampling, mode, payments):
    assert outcome(sampling(pushdown=mode), "SELECT _id FROM t WHERE amount = 12.5")[0] == []


def test_the_odd_text_can_be_found_and_mended(sampling, mode, db):
    fill(db.t, {"n": 1, "m": 1}, {"n": "n/a", "m": "7"})
    con = sampling(pushdown=mode)
    assert outcome(con, "SELECT _id FROM t WHERE n = ?", ["n/a"])[0] == [(RARE,)]
    with warnings.catch_warnings(action="ignore", category=mongosql.Warning):
        con.execute("UPDATE t SET n = NULL, m = m::BIGINT WHERE n = 'n/a'")
    assert db.t.find_one(RARE) == {"_id": RARE, "n": None, "m": 7}
    assert con.execute("SELECT sum(n), sum(m) FROM t").fetchall() == [(COUNT - 1, COUNT + 6)]


def test_a_document_among_scalars_and_the_reverse(sampling, mode, db):
    fill(db.t, {"address": {"city": "Quito", "zip": 1}, "n": 1}, {"address": "none", "n": "n/a"})
    con = sampling(pushdown=mode)
    rows, _ = outcome(con, "SELECT address.city, count(*) FROM t GROUP BY ALL")
    assert dict(rows) == {None: 1, "Quito": COUNT - 1}
    assert outcome(con, "SELECT sum(address.zip) FROM t")[0] == [(COUNT - 1,)]
    assert outcome(con, "SELECT sum(nullif(n, 'n/a')::INT) FROM t")[0] == [(COUNT - 1,)]


@pytest.mark.parametrize("sql", ["SELECT min(s) FROM t", "DELETE FROM t WHERE s > 'a'"])
def test_a_number_among_text_is_named_when_the_column_is_ordered(sampling, mode, db, sql):
    fill(db.t, {"s": "x"}, {"s": 5})
    with pytest.raises(mongosql.DataError, match=f"int in the document with _id {RARE}"):
        sampling(pushdown=mode).execute(sql)
    assert db.t.count_documents({}) == COUNT


def test_members_and_elements_follow_the_same_rules(sampling, mode, db):
    fill(db.t, {"items": [{"n": 1, "p": 2.5}]}, {"items": [{"n": 5, "p": "free"}]})
    con = sampling(pushdown=mode)
    assert outcome(con, "SELECT max(i.n) FROM t, unnest(items) z(i)")[0] == [(5,)]
    sql = "SELECT sum(len(list_filter(items, lambda i: i.n < 5 AND i.p > 1))) FROM t"
    assert outcome(con, sql)[0] == [(COUNT - 1,)]
    for sql in [
        "max(i.p) FROM t, unnest(items) z(i)",
        "list_filter(items, lambda i: i.p > 1) FROM t",
    ]:
        with pytest.raises(mongosql.DataError, match=f'"items.p" .* _id {RARE}'):
            con.execute(f"SELECT {sql}")


def test_a_lone_value_is_a_list_of_one_and_a_list_is_no_text(sampling, db):
    fill(db.t, {"tags": ["a", "b"], "s": "A"}, {"tags": "ab", "s": ["A"]})
    con = sampling()
    sql = "SELECT tags[1], len(tags), contains(tags, 'a'), count(*) FROM t GROUP BY ALL ORDER BY 4"
    assert outcome(con, sql)[0] == [("ab", 1, False, 1), ("a", 2, True, COUNT - 1)]
    with pytest.raises(mongosql.DataError, match=f"_id {RARE}"):
        con.execute("SELECT lower(s) FROM t")
    assert outcome(con, f"SELECT tags, s FROM t WHERE _id = {RARE}")[0] == [('"ab"', '["A"]')]


def test_numbers_and_text_that_the_sample_has_seen_are_not_ordered_together(con, db):
    db.t.insert_many({"_id": n, "rating": v} for n, v in enumerate([10, 9, "unrated"]))
    for sql in ["SELECT max(rating) FROM t", "FROM t ORDER BY rating", "SELECT avg(rating) FROM t"]:
        with pytest.raises(mongosql.DataError, match=r'"rating" .* string .* _id 2,'):
            con.execute(sql)
    sql = "SELECT _id FROM t ORDER BY TRY_CAST(rating AS INT)"
    assert con.execute(sql).fetchall() == [(1,), (0,), (2,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT max(size) FROM (PIVOT t ON k IN ('size') USING first(v))",
        "SELECT max(size) FROM (PIVOT t ON k USING first(v))",
        "SELECT max(x) FROM (UNPIVOT (FROM t WHERE k = 'size') ON v, _id INTO NAME n VALUE x)",
        "SELECT greatest(*COLUMNS('v')) FROM (SELECT v, 9.4 AS v2 FROM t WHERE _id = 0)",
    ],
)
def test_kinds_pass_through_pivots_and_unpacked_columns(con, db, sql):
    pairs = [("size", 100), ("size", 9.4), ("box", {"w": 1})]
    db.t.insert_many({"_id": n, "k": k, "v": v} for n, (k, v) in enumerate(pairs))
    assert con.execute(sql).fetchall() == [(100,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM (PIVOT {t} ON k USING first(v) GROUP BY g) ORDER BY size",
        "SELECT g, size FROM (PIVOT {t} ON k USING first(v) GROUP BY g) WHERE size > 50",
        "PIVOT {t} ON g, k USING count(v) AS n, min(g) GROUP BY _id ORDER BY _id",
        "PIVOT {t} ON g IN (SELECT g FROM {t} ORDER BY _id DESC) USING count(v) GROUP BY k ORDER BY k",
        "PIVOT (FROM {t} WHERE g > 99) ON k USING count(v) GROUP BY g",
        "WITH a AS (FROM {t} WHERE g < 11), p AS (PIVOT a ON k USING first(v) GROUP BY g)"
        " PIVOT p ON g USING max(size) GROUP BY unit ORDER BY unit::VARCHAR",
    ],
)
@pytest.mark.parametrize("table", ["t", "v"])
def test_a_pivot_takes_its_columns_from_the_data(con, db, sql, table):
    """DuckDB has no mixed column, so its text values are numbers that stand for them."""
    rows = [(9, "size", 100), (10, "size", 9), (10, "unit", "7"), (9, None, 1)]
    db.t.insert_many({"_id": n, "g": g, "k": k, "v": v} for n, (g, k, v) in enumerate(rows))
    con.execute("CREATE VIEW v AS FROM t")
    with duckdb.connect() as oracle:
        oracle.execute("CREATE TABLE t (_id INTEGER, g INTEGER, k VARCHAR, v INTEGER)")
        oracle.executemany(
            "INSERT INTO t VALUES (?, ?, ?, ?)", [(n, *r) for n, r in enumerate(rows)]
        )
        expected, cursor = oracle.sql(sql.format(t="t")), con.execute(sql.format(t=table))
        assert [column[0] for column in cursor.description] == expected.columns
        assert [list(map(str, row)) for row in cursor] == [
            list(map(str, row)) for row in expected.fetchall()
        ]


def test_a_bson_timestamp_orders_by_time_and_can_be_cast(con, db):
    stamps = [Timestamp(1000, 10), Timestamp(1000, 9), Timestamp(999, 11)]
    db.t.insert_many({"_id": n, "ts": stamp} for n, stamp in enumerate(stamps))
    assert con.execute("SELECT _id, ts::TIMESTAMP FROM t ORDER BY ts").fetchall() == [
        (n, stamps[n].as_datetime().replace(tzinfo=None)) for n in (2, 1, 0)
    ]


def test_a_mapping_declares_one_column_and_casts_it(sampling, mode, payments):
    sampling().execute(
        "CREATE MAPPING m EXTERNAL NAME t (*, AMOUNT DOUBLE) OPTIONS ('onMismatch' = 'cast')"
    )
    con = sampling(pushdown=mode)
    assert con.execute("FROM m WHERE amount = 12.5").fetchall() == [(RARE, 1, {"w": 1}, 12.5)]
    assert con.execute("SELECT _id FROM m WHERE amount > 12 AND amount < 13").fetchall() == [
        (RARE,)
    ]
    assert con.execute("SELECT max(amount), count(amount) FROM m").fetchall() == [(25000, COUNT)]
    sql = "SELECT amount FROM m WHERE amount > 12 ORDER BY amount LIMIT 2"
    assert con.execute(sql).fetchall() == [(12.5,), (13,)]
    assert '(*, "AMOUNT" DOUBLE)' in con.execute("SHOW MAPPINGS").fetchone()[3]
    assert con.execute("DELETE FROM m WHERE amount = 13").rowcount == 4


def test_a_cast_column_keeps_its_index(sampling, payments, db):
    db.t.create_index("amount")
    con = sampling()
    con.execute("CREATE TEMP MAPPING t (*, amount DOUBLE) OPTIONS ('onMismatch' = 'cast')")
    plan = con.execute("EXPLAIN ANALYZE FROM t WHERE amount = 25000").fetchone()[1]
    assert "index: amount_1\nexamined: 2 documents" in plan


def test_what_cannot_be_cast_is_left_to_on_mismatch(sampling, db):
    fill(
        db.t,
        {"n": 1, "d": DAY},
        {7: {"n": " 05 ", "d": "2024-03-02T01:30+01:30"}, RARE: {"n": "n/a"}},
    )
    sampling().execute("CREATE MAPPING t OPTIONS ('onMismatch' = 'cast')")
    assert sampling().execute("SELECT _id FROM t WHERE d = '2024-03-02'").fetchall() == [(7,)]
    with pytest.raises(mongosql.DataError, match=f"_id {RARE}"):
        sampling().execute("SELECT max(n) FROM t")
    assert outcome(sampling(on_mismatch="null"), "SELECT _id FROM t WHERE n = 5")[0] == [(7,)]


def test_a_declared_column_with_a_path_hides_no_other_field(con, db):
    db.t.insert_one({"_id": 1, "city": "here", "address": {"city": "there"}})
    con.execute(
        """CREATE TEMP MAPPING t (*, id INT EXTERNAL NAME "_id", city VARCHAR EXTERNAL NAME "address.city")"""
    )
    [row] = con.cursor(dict).execute("FROM t")
    assert row == {"city_1": "here", "address": {"city": "there"}, "id": 1, "city": "there"}


def test_partitions_read_kinds_as_the_statement_would(sampling, db):
    fill(db.t, {"n": 1}, {"n": "5"})
    parts = sampling().partitions("SELECT _id, n FROM t WHERE n = 5", 3)
    parts = pickle.loads(pickle.dumps(parts))
    assert [row for part in parts for row in sampling().read_partition(part)] == [(RARE, "5")]


@pytest.mark.parametrize("usual", [Int64(2**60), 7.0], ids=["longs", "doubles"])
def test_a_double_does_not_merge_large_ids(sampling, mode, db, usual):
    odd = {
        5: 7.0,
        7: Int64(2**60),
        9: float(2**60 + 256),
        11: Int64(2**60 + 200),
        RARE: Int64(2**60 + 1),
    }
    fill(db.t, {"k": usual}, {n: {"k": k} for n, k in odd.items()})
    con = sampling(pushdown=mode)
    assert con.execute(f"DELETE FROM t WHERE k = {2**60 + 1}").rowcount == 1
    assert db.t.find_one(RARE) is None
    rows = con.execute("SELECT k FROM t GROUP BY k ORDER BY k").fetchall()
    assert rows == [(7,), (2**60,), (2**60 + 200,), (2**60 + 256,)]


def test_a_declared_double_refuses_a_long_that_it_would_round(con, db):
    db.t.insert_many([{"_id": 1, "k": Int64(2**60)}, {"_id": 2, "k": Int64(2**60 + 1)}])
    con.execute("CREATE TEMP MAPPING t (_id INT, k DOUBLE)")
    assert con.execute("SELECT k FROM t WHERE _id = 1").fetchall() == [(2.0**60,)]
    with pytest.raises(mongosql.DataError, match=r"_id 2 .* long"):
        con.execute(f"DELETE FROM t WHERE k = {2**60}")


def test_a_number_that_no_numeric_type_holds_is_another_kind(sampling, db):
    fill(db.t, {"p": Decimal128("1.5")}, {"p": Decimal128("NaN")})
    con = sampling()
    assert outcome(con, f"SELECT p FROM t WHERE _id = {RARE}")[0] == [("NaN",)]
    with pytest.raises(mongosql.DataError, match=f"_id {RARE}"):
        con.execute("SELECT _id FROM t WHERE p > 2")


def test_a_null_member_and_a_missing_one_are_one_group(sampling, db, mode):
    fill(db.t, lambda n: {"box": {"p": None} if n % 2 else {"p": 1}}, {"box": "none"})
    rows, _ = outcome(sampling(pushdown=mode), "SELECT box.p, count(*) FROM t GROUP BY ALL")
    assert dict(rows) == {None: COUNT // 2, 1: COUNT // 2}


@pytest.mark.parametrize("test", ["<> 12", "NOT IN (0.4, 12)", "IS NOT NULL"])
def test_an_empty_array_has_no_member_of_a_mixed_member(connect, db, mode, test):
    boxes = [{"v": {"a": 1}}, {"v": 5}, []]
    db.t.insert_many({"_id": at, "box": box} for at, box in enumerate(boxes))
    sql = f"SELECT _id FROM t WHERE box.v.a {test}"
    assert connect(pushdown=mode).execute(sql).fetchall() == [(0,)]
