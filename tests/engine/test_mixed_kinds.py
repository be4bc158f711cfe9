"""Text among numbers, dates or booleans, and the cures for it."""

import pickle
import uuid
from collections import Counter
from datetime import datetime
from decimal import Decimal

import pytest
from bson import Binary, Decimal128, Int64
from odd_documents import COUNT, RARE, fill, outcome

import mongosql

DAY = datetime(2024, 3, 1, 12)
NAMED = rf'"amount" of the document with _id {RARE} holds a value of type string .* DOUBLE.*\(\*, '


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
        "SELECT coalesce(amount, 0) FROM t",
        "SUMMARIZE t",
        "DELETE FROM t WHERE amount < 13",
    ],
)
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
def test_one_that_it_would_not_change_reads_text_and_warns(sampling, mode, payments, sql, expected):
    with pytest.warns(mongosql.Warning, match=NAMED) as caught:
        assert sampling(pushdown=mode).execute(sql).fetchall() == expected
    assert len(caught) == 1


def test_the_next_statement_has_the_numbers_again(sampling, payments):
    con = sampling()
    for _ in range(5):
        outcome(con, "FROM t")
    assert con.execute("SELECT max(amount) FROM t WHERE shop = 0").fetchall() == [(25000,)]
    assert ("amount", "DOUBLE") in [row[:2] for row in con.execute("DESCRIBE t")]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [("SELECT max(amount) FROM t", 25000), ("SELECT min(coalesce(amount, -1)) FROM t", -1)],
)
def test_on_mismatch_null_keeps_the_numbers(sampling, mode, payments, sql, expected):
    with pytest.warns(mongosql.Warning, match=f"as NULL: 1 in .*{NAMED}"):
        assert sampling(pushdown=mode, on_mismatch="null").execute(sql).fetchall() == [(expected,)]


def test_many_nulled_values_do_not_hide_one_that_widens(sampling, db):
    odd = {n: {"n": "x"} for n in range(2, 398) if n % 44 > 4} | {396: {"n": 2.5}}
    fill(db.t, {"n": 1}, odd)
    con = sampling(on_mismatch="null", sample_size=10)
    assert outcome(con, "SELECT max(n) FROM t")[0] == [(2.5,)]


def test_equal_numbers_stay_one_group_as_text(sampling, db):
    prices = [Decimal128("2.50"), Decimal128("2.5")]
    fill(db.t, lambda n: {"x": [2, 2.0][n % 2], "p": prices[n % 2]}, {"x": "n/a", "p": "n/a"})
    rows, _ = outcome(sampling(), "SELECT x, p, count(*) FROM t GROUP BY ALL")
    assert sorted(rows) == [("2.0", "2.5", COUNT - 1), ("n/a", "n/a", 1)]


@pytest.mark.parametrize(
    ("usual", "odd", "value"),
    [
        (1, "5", 5),
        (4.6, "5", 5),
        (1.5, "12.5", 12.5),
        (Decimal128("1.5"), "12.5", Decimal("12.5")),
        (False, "true", True),
        (False, 1, True),
        (datetime(2020, 1, 1), "2024-03-01T12:00:00.000Z", DAY),
        (Binary.from_uuid(uuid.UUID(int=1)), str(uuid.UUID(int=255)), uuid.UUID(int=255)),
    ],
    ids=str,
)
def test_an_equality_finds_the_value_as_text(sampling, mode, db, usual, odd, value):
    fill(db.t, {"v": usual}, {"v": odd})
    rows, [warning] = outcome(sampling(pushdown=mode), "SELECT _id, v FROM t WHERE v = ?", [value])
    assert rows == [(RARE, value)]
    assert f'"v" of the document with _id {RARE}' in warning


def test_a_padded_number_is_an_error_and_no_loss(sampling, mode, payments):
    with pytest.raises(mongosql.DataError, match=NAMED):
        sampling(pushdown=mode).execute("SELECT _id FROM t WHERE amount = 12.5")


def test_the_odd_text_can_be_found_and_mended(sampling, mode, db):
    fill(db.t, {"n": 1, "m": 1}, {"n": "n/a", "m": "7"})
    con = sampling(pushdown=mode)
    assert outcome(con, "SELECT _id FROM t WHERE n = ?", ["n/a"])[0] == [(RARE,)]
    with pytest.warns(mongosql.Warning):
        con.execute("UPDATE t SET n = NULL, m = m::BIGINT WHERE n = 'n/a'")
    assert db.t.find_one(RARE) == {"_id": RARE, "n": None, "m": 7}
    with pytest.raises(mongosql.DataError, match="Could not convert string 'n/a'"):
        con.execute("SELECT _id FROM t WHERE n = 'n/a'")


def test_a_document_among_scalars_and_the_reverse(sampling, mode, db):
    fill(db.t, {"address": {"city": "Quito", "zip": 1}, "n": 1}, {"address": "none", "n": "n/a"})
    con = sampling(pushdown=mode)
    rows, [warning] = outcome(con, "SELECT address.city FROM t")
    assert Counter(rows) == {(None,): 1, ('"Quito"',): COUNT - 1}
    assert "as JSON" in warning
    # JSON's null is a value, so it would be counted, and grouped apart from a missing member.
    for counted in ("count(address.city)", "address.city IS NULL", "DISTINCT address.city"):
        with pytest.raises(mongosql.DataError, match=f'"address" of the document with _id {RARE}'):
            con.execute(f"SELECT {counted} FROM t")
    assert outcome(con, "SELECT sum(nullif(n, 'n/a')::INT) FROM t")[0] == [(COUNT - 1,)]


def test_a_number_among_text_is_named_when_the_column_is_ordered(sampling, mode, db):
    fill(db.t, {"s": "x"}, {"s": 5})
    rows, [warning] = outcome(sampling(pushdown=mode), "SELECT min(s) FROM t")
    assert rows == [("5",)]
    assert f"the int in the document with _id {RARE}" in warning


def test_members_and_elements_follow_the_same_rules(sampling, mode, db):
    fill(db.t, {"items": [{"n": 1, "p": 2.5}]}, {"items": [{"n": 5, "p": "free"}]})
    con = sampling(pushdown=mode)
    assert outcome(con, "SELECT max(i.n) FROM t, unnest(items) z(i)") == ([(5,)], [])
    sql = "SELECT sum(len(list_filter(items, lambda i: i.n > 1))) FROM t"
    assert outcome(con, sql)[0] == [(1,)]
    for sql in [
        "max(i.p) FROM t, unnest(items) z(i)",
        "list_filter(items, lambda i: i.p > '1') FROM t",
    ]:
        with pytest.raises(
            mongosql.DataError, match=f'"items.0.p" of the document with _id {RARE}'
        ):
            con.execute(f"SELECT {sql}")


@pytest.mark.parametrize(
    "sql", ["tags[1]", "len(tags)", "contains(tags, 'a')", "lower(s)", "s::VARCHAR"]
)
def test_json_does_not_change_what_a_function_means(sampling, db, sql):
    fill(db.t, {"tags": ["a", "b"], "s": "A"}, {"tags": "a", "s": ["A"]})
    con = sampling()
    with pytest.raises(mongosql.DataError, match=f"_id {RARE}"):
        con.execute(f"SELECT {sql} FROM t")
    assert outcome(con, f"SELECT tags, s FROM t WHERE _id = {RARE}")[0] == [('"a"', '["A"]')]


def test_a_column_that_the_sample_finds_mixed_warns_when_it_is_ordered(con, db):
    db.t.insert_many({"_id": n, "rating": v} for n, v in enumerate([10, 9, "unrated"]))
    for sql in [
        "SELECT max(rating) FROM t",
        "FROM t ORDER BY rating",
        "FROM t WHERE rating > '5'",
    ] * 2:
        [warning] = outcome(con, sql)[1]
        assert (
            '"rating" holds values of the types int, string (such as the string in the' in warning
        )
        assert "_id 2), so it is ordered as text; cast it, or declare" in warning
    assert outcome(con, "SELECT rating FROM t ORDER BY TRY_CAST(rating AS INT)")[1] == []
    with pytest.raises(mongosql.ProgrammingError, match=r'"rating" holds values .* so it is text'):
        con.execute("SELECT avg(rating) FROM t")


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


def test_partitions_read_a_stray_as_the_statement_would(sampling, db):
    fill(db.t, {"n": 1}, {"n": "5"})
    con = sampling()
    with pytest.warns(mongosql.Warning, match=f"_id {RARE}"):
        parts = pickle.loads(pickle.dumps(con.partitions("SELECT _id, n FROM t WHERE n = 5", 3)))
    assert [row for part in parts for row in sampling().read_partition(part)] == [(RARE, 5)]
    assert con.execute("SELECT n FROM t WHERE _id = 1").fetchall() == [(1,)]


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


def test_a_member_of_a_struct_with_a_stray_is_not_grouped_as_json(sampling, db, mode):
    fill(db.t, lambda n: {"box": {"p": None} if n % 2 else {"p": 1}}, {"box": "none"})
    with pytest.raises(mongosql.DataError, match=f'"box" of the document with _id {RARE}'):
        sampling(pushdown=mode).execute("SELECT box.p, count(*) FROM t GROUP BY ALL")
