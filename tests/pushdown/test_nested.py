"""What is pushed for arrays, groupings below joins and first rows, and that odd values still count."""

import itertools
import random
import re
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pytest
from answers import same_rows
from odd_documents import RARE, fill, outcome

import mongosql
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.mql import regular_expressions

ORDERS = [
    {
        "_id": n,
        "buyer": n % 7,
        "placed": datetime(2024, 1, 1) + timedelta(hours=31 * n),
        "millis": 1704067200000 + n * 3_600_000,
        "note": f"note {n}",
        "items": [{"sku": f"s{(n + k) % 5}", "qty": k + n % 3, "text": "x"} for k in range(n % 4)],
    }
    for n in range(60)
]
PEOPLE = [{"_id": n, "team": f"t{n % 2}"} for n in range(5)]
UNNESTED = "orders, unnest(items) AS u(i)"
LINES = f"CREATE TEMP VIEW lines AS SELECT buyer, i.sku, i.qty * 2 AS twice FROM {UNNESTED}"


@pytest.mark.parametrize(
    ("sql", "sent"),
    [
        (f"SELECT i.sku FROM {UNNESTED}", '"items.text": 0'),
        ("SELECT items[1].qty FROM orders", '"$slice": ["$items", 1]'),
        ("SELECT items[-2].qty, items[-1] FROM orders", '"$slice": ["$items", -2]'),
        (f"SELECT buyer, i.qty FROM {UNNESTED}", "(SELECT 1 AS __one)"),
        (
            "SELECT note FROM orders JOIN people p ON p._id = buyer ORDER BY placed DESC LIMIT 3",
            "a bound from the sample",
        ),
        ("SELECT len(items) FROM orders", '"in": null'),
        (
            "SELECT _id FROM orders ORDER BY list_sum([i.qty FOR i IN items]) DESC, _id LIMIT 50",
            '"$sort": {"__fault": -1, "__key0": -1, "__rank1": 1, "__key1": 1}',
        ),
        (
            "SELECT buyer FROM (SELECT buyer, items FROM orders)",
            '{"_id": 0, "buyer": 1, "__none": 1}',
        ),
        (f"SELECT _id, i.sku FROM {UNNESTED} WHERE i.qty > 2", '"$filter"'),
        (f"SELECT _id FROM {UNNESTED} WHERE i.qty = 2 AND i.sku = 's1'", '"$elemMatch"'),
        (
            "FROM orders WHERE EXISTS (FROM unnest(items) u(i) WHERE i.qty BETWEEN 2 AND 3)",
            "$elemMatch",
        ),
        (
            "FROM orders WHERE len(list_filter(items, lambda i: i.qty = 2)) = 0",
            '"$not": {"$elemMatch"',
        ),
        (
            "FROM orders WHERE list_contains([i.qty FOR i IN items IF i.sku = 's1'], 2)",
            "$elemMatch",
        ),
        ("SELECT [i.qty > 1 FOR i IN items] FROM orders", '"items.text": 0'),
        ("SELECT len(items), count(*) FROM orders GROUP BY 1", '"$size"'),
        ("SELECT sku, sum(twice), median(twice) FROM lines GROUP BY 1", '"$unwind"'),
        (
            "SELECT team, sum(twice) FROM lines JOIN people p ON p._id = buyer GROUP BY 1",
            '"$unwind"',
        ),
        (
            "SELECT team, count(note) FROM people p LEFT JOIN orders ON p._id = buyer GROUP BY 1",
            "$group",
        ),
        ("SELECT buyer, arg_max(note, placed) FROM orders GROUP BY 1", '"$max": {"$cond"'),
        ("SELECT DISTINCT ON (buyer) note FROM orders ORDER BY buyer, placed DESC", '"$topN"'),
        (
            "SELECT note FROM orders QUALIFY row_number() OVER (PARTITION BY buyer ORDER BY _id) < 3",
            '"n": 2',
        ),
        ("SELECT strftime(placed, '%b %Y'), count(*) FROM orders GROUP BY 1", '"unit": "month"'),
        ("SELECT note FROM orders WHERE strftime(placed, '%Y-%m') = '2024-02'", '"$gte": {"$date"'),
        ("SELECT note FROM orders WHERE epoch_ms(millis) >= '2024-01-03'", '"$gte": 1704240000000'),
        ("SELECT note FROM orders WHERE epoch_ms(placed) < 1704240000000", '"$lt": {"$date"'),
        ("SELECT max(date_diff('month', placed, DATE '2025-01-01')) FROM orders", "$dateDiff"),
        ("SELECT _id FROM orders WHERE replace(note, 'note ', '') = '7'", "$replaceAll"),
        ("SELECT _id FROM orders WHERE regexp_matches(note, '^note [12]5$')", '"$gte": "note "'),
        (
            "SELECT o._id, team FROM orders o LEFT JOIN people p ON p._id = buyer ORDER BY 1 LIMIT 4",
            "first 4 rows",
        ),
        (
            "SELECT o._id FROM orders o JOIN people p ON p._id = buyer * 60 ORDER BY 1 DESC LIMIT 4",
            "more rows",
        ),
    ],
)
def test_the_work_reaches_the_server_and_gives_duckdbs_rows(db, connect, sql, sent):
    db.orders.insert_many(ORDERS)
    db.people.insert_many(PEOPLE)
    con = connect(pushdown="max")
    with duckdb.connect() as duck:
        duck.register("orders", pa.Table.from_pylist(ORDERS))
        duck.register("people", pa.Table.from_pylist(PEOPLE))
        expected = duck.execute(f"{LINES}; {sql}").fetchall()
    con.execute(LINES)
    assert sent in "".join(text for _, text in con.execute(f"EXPLAIN {sql}"))
    assert expected
    assert same_rows(con.execute(sql).fetchall(), expected, "LIMIT" in sql)


@pytest.mark.parametrize(
    ("value", "template"),
    [
        ("box.v", "{}"),
        ("i.v", "EXISTS (FROM unnest(items) u(i) WHERE {})"),
        ("i", "EXISTS (FROM unnest(vs) u(i) WHERE {})"),
    ],
)
@pytest.mark.mostly_slow
def test_each_pair_of_tests_of_one_value_counts_duckdbs_rows(db, connect, value, template):
    boxes = [{"v": 1}, {"v": 2}, {"v": 3}, {"v": None}, {"w": 1}, None]
    documents = [{"box": box, "items": [box], "vs": [(box or {}).get("v")]} for box in boxes]
    documents.append({"box": None, "items": boxes[:3:2], "vs": [1, 3]})
    rows = pa.Table.from_pylist(documents)
    db.t.insert_many(documents)
    con = connect(pushdown="max")
    tests = ["IS NULL", "IS NOT NULL", "= 2", "<> 2", "> 1", "< 3", "IS DISTINCT FROM 2"]
    tests += ["IN (1, 3)", "IN (2, 3)"]
    with duckdb.connect() as duck:
        duck.register("t", rows)
        for first, second in itertools.combinations(tests, 2):
            for form in ("{} AND {}", "{} OR {}"):
                both = form.format(f"{value} {first}", f"{value} {second}")
                sql = f"SELECT count(*) FROM t WHERE {template.format(both)}"
                assert con.execute(sql).fetchall() == duck.execute(sql).fetchall(), sql


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) OVER () FROM t LIMIT 5",
        "SELECT DISTINCT count(*) FILTER (true) OVER () FROM t",
        "SELECT sum(k) OVER () FROM (SELECT n + 1 AS k FROM t)",
        "SELECT sum(count(*)) OVER () FROM t",
        "SELECT count(*) OVER () FROM t GROUP BY ALL",
        "SELECT 1 FROM t GROUP BY ALL",
        "SELECT max(n, 2), min(n, 3) FROM t",
    ],
)
def test_what_only_resembles_a_plain_grouping(db, connect, mode, sql):
    rows = [{"_id": n, "n": n % 2} for n in range(20)]
    db.t.insert_many(rows)
    with duckdb.connect() as duck:
        duck.register("t", pa.Table.from_pylist(rows))
        assert connect(pushdown=mode).execute(sql).fetchall() == duck.execute(sql).fetchall()


@pytest.mark.parametrize("other", [7, "red"])
def test_a_compound_multikey_index_leads_to_the_matches_alone(db, con, other):
    db.t.insert_many(
        {"attrs": [{"k": "a", "v": n % 50}, {"k": "b", "v": other}]} for n in range(500)
    )
    db.t.create_index([("attrs.k", 1), ("attrs.v", 1)])
    for rest in (
        "t WHERE EXISTS (FROM unnest(attrs) AS u(a) WHERE a.k = 'a' AND a.v = 7)",
        "t, unnest(attrs) AS u(a) WHERE a.k = 'a' AND a.v = 7",
        "t WHERE len(list_filter(attrs, lambda a: a.k = 'a' AND a.v = 7)) > 0",
    ):
        report = con.execute(f"EXPLAIN ANALYZE SELECT _id FROM {rest}").fetchone()[1]
        assert re.search(r"examined\D*10\b|\b10 documents examined", report), report


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize(
    "odd", [{"k": "a", "v": 7}, [{"k": "a", "v": "7"}], [5, {"k": "a", "v": 7.0}]]
)
def test_a_test_of_elements_finds_an_odd_document(db, sampling, mode, odd, is_indexed):
    fill(db.t, {"attrs": [{"k": "a", "v": 1}, {"k": "b", "v": 7}]}, {"attrs": odd})
    if is_indexed:
        db.t.create_index([("attrs.k", 1), ("attrs.v", 1)])
    exists = "EXISTS (FROM unnest(attrs) AS u(a) WHERE a.k = 'a' AND a.v = 7)"
    assert outcome(sampling(pushdown=mode), f"SELECT _id FROM t WHERE {exists}")[0] == [(RARE,)]
    assert outcome(sampling(pushdown=mode), f"SELECT count(*) FROM t WHERE NOT {exists}")[0] == [
        (399,)
    ]


@pytest.mark.parametrize("odd", ["2", True, datetime(2024, 1, 1), {"n": 2}])
@pytest.mark.parametrize("term", ["i.qty", "i.qty * i.price"])
def test_a_sum_of_elements_does_not_pass_over_another_kind(db, sampling, odd, term):
    fill(db.t, {"items": [{"qty": 1, "price": 0.5}]}, {"items": [{"qty": odd, "price": 0.5}]})
    with pytest.raises(mongosql.DataError, match="qty"):
        outcome(sampling(pushdown="max"), f"SELECT sum({term}) FROM t, unnest(items) AS u(i)")


@pytest.mark.parametrize(
    ("way", "odd"), [("DESC", float("nan")), ("NULLS FIRST", None), ("", -0.5)]
)
def test_the_first_row_of_a_group_follows_sqls_order(db, sampling, way, odd):
    fill(db.t, lambda n: {"k": 1, "v": n}, {"k": 1, "v": odd})
    sql = f"SELECT DISTINCT ON (k) _id FROM t ORDER BY v {way}"
    assert outcome(sampling(pushdown="max"), sql)[0] == [(RARE,)]


def test_a_lookup_finds_a_key_that_is_stored_as_text(db, sampling):
    fill(db.t, lambda n: {"other": n}, {"other": RARE})
    db.u.insert_many({"k": str(n) if n == RARE else n, "name": f"n{n}"} for n in range(400))
    db.u.create_index("k")
    sql = f"SELECT name FROM t JOIN u ON k = other WHERE t._id IN (5, {RARE}) ORDER BY t._id"
    con = sampling(pushdown="max")
    assert "$lookup" in str(con.execute(f"EXPLAIN {sql}").fetchall())
    assert outcome(con, sql)[0] == [("n5",), (f"n{RARE}",)]


def test_a_regular_expression_finds_a_match_on_which_mongodb_gives_up(db, connect):
    db.t.insert_many([{"_id": 1, "s": "a" * 3000 + "!aaab"}, {"_id": 2, "s": "c"}])
    pattern = r"a*a*a*[^!a]"
    sql = "SELECT _id FROM t WHERE regexp_matches(s, ?) AND s <> 'c'"
    assert connect(pushdown="max").execute(sql, [pattern]).fetchall() == [(1,)]


def test_a_translated_regular_expression_matches_what_duckdb_matches(db):
    chance = random.Random(26)
    letters = [
        "a",
        "b",
        "K",
        "k",
        "s",
        "\u017f",
        "\u212a",
        "é",
        "1",
        " ",
        "\n",
        "\v",
        "_",
        ".",
        "-",
        "]",
    ]
    texts = ["".join(chance.choices(letters, k=chance.randrange(5))) for _ in range(150)]
    db.t.insert_many({"_id": n, "s": text} for n, text in enumerate(texts))
    parts = [
        *letters,
        *[
            r"\d",
            r"\w",
            r"\s",
            r"\W",
            r"\S",
            r"\b",
            r"\.",
            r"\-",
            r"\n",
            r"^",
            r"$",
            r"\z",
            r"|",
            r"(",
            r")",
            r"(?:",
            r"*",
            r"+",
            r"?",
            r"{2}",
            r"{1,2}",
            r"{,2}",
            r"*?",
            r"(?i)",
        ],
    ]
    parts += [
        r"[a-k]",
        r"[^a]",
        r"[\w-]",
        r"[^\s]",
        r"[a\]]",
        r"[-a]",
        r"[a-]",
        r"[\d.]",
        r"[k-t]",
        r"[^\W]",
        r"[+--]",
    ]
    duck, compared = duckdb.connect(), 0
    duck.register("t", pa.table({"n": range(len(texts)), "s": texts}))
    for _ in range(600):
        pattern = "".join(chance.choices(parts, k=chance.randint(1, 4)))
        options, is_whole = chance.choice(["", "", "i"]), chance.random() < 0.3
        try:
            regex = regular_expressions.translate(pattern, options, is_whole)
        except Unpushable:
            continue
        function = "regexp_full_match" if is_whole else "regexp_matches"
        sql = f"SELECT n FROM t WHERE {function}(s, ?, '{options}') ORDER BY n"
        expected = [n for (n,) in duck.execute(sql, [pattern]).fetchall()]
        assert db.t.distinct("_id", {"s": {"$regex": regex.pattern}}) == expected, (
            pattern,
            options,
        )
        assert all(texts[n].startswith(regex.prefix) for n in expected), pattern
        compared += 1
    assert compared > 250


@pytest.mark.parametrize(("odd", "test"), [(7, "z = 7 AND z > 1"), ([1, 9], "z > 5")])
@pytest.mark.parametrize(
    "form",
    [
        "t, unnest(items) AS u(i) WHERE EXISTS (FROM unnest(i.v) AS w(z) WHERE {})",
        "t WHERE list_bool_or([len(list_filter(i.v, lambda z: {})) > 0 FOR i IN items])",
    ],
)
def test_an_array_in_an_element_is_tested_apart_from_its_siblings(
    db, sampling, mode, form, odd, test
):
    fill(db.t, {"items": [{"v": [1]}]}, {"items": [{"v": None}, {"v": [1]}, {"v": odd}]})
    assert outcome(sampling(pushdown=mode), f"SELECT _id FROM {form.format(test)}")[0] == [(RARE,)]
