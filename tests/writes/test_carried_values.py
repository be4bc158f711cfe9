"""A value that leaves its row, as in a group or a window, is stored as that row has it."""

import odd_documents
import pytest
from bson import Binary, Decimal128, Int64, ObjectId, encode

import mongosql

pytestmark = pytest.mark.filterwarnings("ignore::mongosql.Warning")

# SQL reads the two values of each pair alike.
PAIRS = [
    (Int64(5), 5),
    (5.0, 5),
    (Decimal128("5.0"), Decimal128("5.000")),
    (5, Decimal128("5.0")),
    (Binary(b"a", 9), Binary(b"a", 128)),
    (ObjectId("ab" * 12), "ab" * 12),
    ({"x": 1, "y": None}, {"x": Int64(1)}),
]
# The first column of each has one value, which is the `k` of the row $w.
QUERIES = [
    "SELECT k, count(*) FROM s WHERE w = $w GROUP BY k",
    "SELECT box.k AS n, count(*) FROM s WHERE w = $w GROUP BY ALL",
    "SELECT k AS n, n AS again FROM s WHERE w = $w GROUP BY n ORDER BY count(*) LIMIT 1",
    "SELECT coalesce(box.k, k), count(*) FROM s WHERE w = $w GROUP BY ALL",
    "SELECT * FROM (SELECT k, w FROM s WHERE w = $w) GROUP BY ALL",
    "SELECT k, count(*) FROM s WHERE w = $w GROUP BY ROLLUP (k) HAVING k IS NOT NULL",
    "SELECT k, 1 FROM (SELECT w, max(k) AS k FROM s GROUP BY w) WHERE w = $w",
    "SELECT min(k) FILTER (w = $w), count(*) FROM s",
    "SELECT coalesce(any_value(k) FILTER (w = 9), first(k ORDER BY w <> $w)), 1 FROM s",
    "SELECT arg_max(box, w = $w).k, 1 FROM s",
    "SELECT list(k ORDER BY w <> $w)[1], 1 FROM s",
    "SELECT mode(k), 1 FROM s WHERE w = $w",
    "SELECT (SELECT max(k) FROM s WHERE w = $w), 1",
    "SELECT (SELECT max(k) FROM s i WHERE i.w = o.w), 1 FROM s o WHERE w = $w",
    "SELECT (SELECT DISTINCT k FROM s WHERE w = $w), 1",
    "SELECT (SELECT k FROM s WHERE w = $w GROUP BY 1 ORDER BY 1), 1",
    "VALUES ((SELECT k FROM s WHERE w = $w), 1)",
    "SELECT DISTINCT k, 1 FROM s, range(3) r(n) WHERE w = $w",
    "SELECT k, 1 FROM (SELECT DISTINCT * FROM s) WHERE w = $w",
    "SELECT DISTINCT max(k), 1 FROM s, range(3) r(n) WHERE w = $w GROUP BY n ORDER BY ALL",
    "SELECT lead(k) OVER (ORDER BY w = $w), 1 FROM s QUALIFY w <> $w",
    "SELECT lag(k, 5, k) OVER (ORDER BY w), 1 FROM s QUALIFY w = $w",
    "SELECT first_value(if(w = $w, k, NULL) IGNORE NULLS) OVER every, 1 FROM s"
    " WINDOW every AS (ORDER BY w ROWS BETWEEN 9 PRECEDING AND 9 FOLLOWING) LIMIT 1",
    "SELECT max(k) OVER (PARTITION BY w), 1 FROM s QUALIFY w = $w",
    "SELECT nth_value(max(k), 1) OVER (ORDER BY w <> $w), 1 FROM s GROUP BY w LIMIT 1",
    "SELECT k, w FROM s WHERE w = $w UNION SELECT box.k, w FROM s WHERE w = $w ORDER BY w",
    "SELECT k, w FROM s WHERE w = $w UNION BY NAME SELECT w, k FROM s WHERE w = $w",
    "SELECT k, w FROM s EXCEPT SELECT k, w FROM s WHERE w <> $w",
    "SELECT k, 1 FROM s, range(2) WHERE w = $w EXCEPT ALL SELECT k, 1 FROM s WHERE w <> $w",
    "SELECT k, 1 FROM s, range(2) WHERE w = $w INTERSECT SELECT k, 1 FROM s",
    "SELECT k, 1 FROM s, range(2) WHERE w = $w INTERSECT ALL SELECT k, 1 FROM s WHERE w <> $w",
    "(SELECT k, w FROM s UNION SELECT k, w FROM s) EXCEPT SELECT k, 1 - $w FROM s",
    "SELECT k, 1 FROM (FROM s WHERE w = $w) a FULL JOIN (FROM s WHERE w <> $w) b USING (k)",
    "SELECT k, 1 FROM (FROM s WHERE w <> $w) a RIGHT JOIN (FROM s WHERE w = $w) b USING (k)",
    "SELECT every[w + 1], 1 FROM s WHERE w = $w",
    "SELECT every[$w - 2], 1 FROM s LIMIT 1",
    "SELECT unnest(every), 1 FROM s WHERE w = 0 LIMIT 1 OFFSET $w",
    "SELECT (SELECT unnest(every) FROM s WHERE w = 0 LIMIT 1 OFFSET $w), 1",
    "SELECT k, n FROM (SELECT unnest(every) AS k, unnest([0, 1, 2]) AS n FROM s WHERE w = 0)"
    " WHERE n = $w",
    "SELECT k, 1 FROM (SELECT box.*, w FROM s) WHERE w = $w",
    "SELECT k, 1 FROM (SELECT unnest(box), w FROM s) WHERE w = $w",
    "SELECT COLUMNS('^[kw]$') FROM s WHERE COLUMNS('w') = $w",
    "SELECT k, 1 FROM (SELECT COLUMNS(lambda c: c < 'x') FROM s) WHERE w = $w",
    "SELECT k, 1 FROM (SELECT * NOT LIKE 'box' FROM s) WHERE w = $w",
    "SELECT #2, 1 FROM (SELECT box.k, k, w FROM s) WHERE w = $w",
]


def exact(value):
    return encode({"": value})


def stored(db):
    return sorted(exact(document.get("a", "missing")) for document in db.t.find())


def inserted(con, db, sql, parameters=()):
    db.t.drop()
    db.create_collection("t")
    con.execute(f"INSERT INTO t (a, b) {sql}", parameters)
    return stored(db)


@pytest.mark.parametrize(
    "pair",
    [PAIRS[0], *(pytest.param(pair, marks=pytest.mark.slow) for pair in PAIRS[1:])],
    ids=repr,
)
def test_an_equal_value_of_another_row_is_not_taken(connect, db, pair):
    db.s.insert_many({"k": k, "w": w, "box": {"k": k}, "every": pair} for w, k in enumerate(pair))
    con = connect(autocommit=True)
    for sql in QUERIES:
        for w, k in enumerate(pair):
            assert inserted(con, db, sql, {"w": w}) == [exact(k)], sql


@pytest.mark.parametrize(
    ("usual", "rare"), [(1, Int64(5)), (1.5, 5), (1, 5.0), ("a", ObjectId("ab" * 12)), ("a", 5)]
)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, count(*) FROM s GROUP BY k",
        "SELECT DISTINCT k, 1 FROM s",
        "SELECT k, 1 FROM s UNION SELECT k, 1 FROM s",
        "WITH RECURSIVE r AS (SELECT k, 1 AS n FROM s UNION SELECT k, 1 FROM r) FROM r",
    ],
    ids=["group", "distinct", "union", "recursion"],
)
def test_a_type_outside_the_sample(sampling, db, sql, usual, rare):
    odd_documents.fill(db.s, {"k": usual}, {"k": rare})
    assert inserted(sampling(), db, sql) == sorted([exact(usual), exact(rare)])


def test_distinct_compares_a_field_outside_the_sample(sampling, db):
    odd_documents.fill(db.s, {"k": 1}, {"k": 1, "rare": Int64(2)})
    sampling().execute("CREATE TABLE t AS SELECT DISTINCT * EXCLUDE (_id) FROM s")
    found = db.t.find({}, {"_id": False}).sort("rare")
    assert exact(list(found)) == exact([{"k": 1}, {"k": 1, "rare": Int64(2)}])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT DISTINCT k, w FROM s", [None, "missing"]),
        ("SELECT lag(k) OVER (ORDER BY w), 1 FROM s", [None, "missing"]),
        ("SELECT k, w FROM s EXCEPT SELECT 1, 1", [None, "missing"]),
        ("SELECT k, 1 FROM s GROUP BY k", [None]),
    ],
)
def test_a_missing_field_stays_missing_unless_it_is_a_key(connect, db, sql, expected):
    db.s.insert_many([{"w": 0}, {"w": 1, "k": None}, {"w": 2, "k": 1}])
    sql = f"WITH s AS (FROM {db.name}.s WHERE w < 2) {sql}"
    assert inserted(connect(autocommit=True), db, sql) == sorted(map(exact, expected))


RECURSIVE = (
    "WITH RECURSIVE r AS (SELECT w, box FROM s WHERE w = 0 UNION ALL"
    " SELECT s.w, s.box FROM s JOIN r ON s.w = r.w + 1) SELECT box.k, w FROM r"
)


@pytest.mark.parametrize("value", [Int64(7), "text"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT box.* FROM s",
        "SELECT unnest(box) FROM s",
        "SELECT unnest(boxes, recursive := true) FROM s",
        "SELECT item.* FROM s, unnest(boxes) AS u(item)",
        "SELECT unnest(boxes).k, 1 FROM s",
        "SELECT DISTINCT unnest(boxes, recursive := true) FROM s",
        "SELECT COLUMNS('k|w') FROM spread",
        "SELECT * LIKE '_' FROM spread",
    ],
)
def test_a_star_keeps_a_missing_member_apart_from_a_null(connect, db, sql, value):
    boxes = [{"k": value, "w": 0}, {"k": None, "w": 1}, {"w": 2}]
    db.s.insert_many({"box": box, "boxes": [box]} for box in boxes)
    con = connect(autocommit=True)
    con.execute("CREATE VIEW spread AS SELECT box.* FROM s")
    assert inserted(con, db, sql) == sorted(map(exact, [value, None, "missing"]))


@pytest.mark.parametrize("value", [Int64(7), "text"])
@pytest.mark.parametrize("without", [{}, {"k": None}])
def test_a_recursive_query_keeps_how_a_field_holds_no_value(connect, db, value, without):
    db.s.insert_many([{"w": 0, "box": {"k": value}}, {"w": 1, "box": without}])
    con = connect(autocommit=True)
    assert inserted(con, db, RECURSIVE) == sorted(map(exact, [value, without.get("k", "missing")]))
    db.s.insert_one({"w": 2, "box": {} if without else {"k": None}})
    with pytest.raises(mongosql.DataError, match=r'"box\.k" holds a null where'):
        inserted(con, db, RECURSIVE)
    assert stored(db) == []


def test_the_items_of_a_list_come_from_their_own_rows(connect, db):
    """The order has ties, and the items mix a stored member with a computed one."""
    db.s.insert_many({"_id": n, "k": Int64(n // 2) if n % 2 else n // 2} for n in range(5000))
    sql = "SELECT list({k: k, n: _id + 0} ORDER BY _id % 3), 1 FROM s GROUP BY _id % 7"
    inserted(connect(autocommit=True), db, sql)
    items = {item["n"]: exact(item["k"]) for row in db.t.find() for item in row["a"]}
    assert items == {row["_id"]: exact(row["k"]) for row in db.s.find()}


def test_the_extreme_of_a_mixed_field_is_that_of_its_kind(connect, db):
    db.s.insert_many([{"w": 0, "k": Int64(10)}, {"w": 0, "k": 9}, {"w": 1, "k": "text"}])
    con = connect(autocommit=True)
    assert inserted(con, db, "SELECT max(k), 1 FROM s WHERE w = 0") == [exact(Int64(10))]
    assert inserted(con, db, "SELECT min(k), 1 FROM s WHERE w = 0") == [exact(9)]


def test_an_extreme_follows_its_collation(connect, db):
    db.s.insert_many([{"k": "a"}, {"k": "B"}, {"k": ObjectId("ab" * 12)}])
    sql = "SELECT max(k COLLATE NOCASE), 1 FROM s"
    assert inserted(connect(autocommit=True), db, sql) == [exact("B")]


def test_order_by_all_means_the_select_list(connect, db):
    db.s.insert_many([{"_id": 1, "k": 9}, {"_id": 2, "k": 3}])
    sql = "SELECT k, 1 FROM s ORDER BY ALL LIMIT 1"
    assert inserted(connect(autocommit=True), db, sql) == [exact(3)]


def test_the_sum_of_a_pivot_is_a_new_value(connect, db):
    db.s.insert_many([{"k": Int64(7), "c": "x", "v": 5}, {"k": Int64(8), "c": "x", "v": 5.0}])
    connect(autocommit=True).execute(
        "CREATE TABLE t AS PIVOT (SELECT k, c, v FROM s) ON c USING sum(v)"
    )
    found = [exact(row) for row in db.t.find({}, {"_id": False}).sort("k")]
    assert found == [exact({"k": Int64(k), "x": 5.0}) for k in (7, 8)]


def test_the_first_of_equal_arguments_is_the_greatest(connect, db):
    db.s.insert_one({"x": 1, "y": Int64(5), "z": 5})
    sql = "SELECT greatest(x, y, z), 1 FROM s"
    assert inserted(connect(autocommit=True), db, sql) == [exact(Int64(5))]


@pytest.mark.parametrize(
    "sql",
    [
        "WITH RECURSIVE r AS (SELECT k, w FROM s UNION SELECT k, w FROM r) FROM r",
        r"SELECT COLUMNS('^([kw])$') AS 'new_\1' FROM s",
        "SELECT unnest(list_reverse(every)), 1 FROM s",
    ],
)
def test_what_cannot_be_carried_is_refused_if_it_is_in_doubt(connect, db, sql):
    db.s.insert_many({"k": k, "w": w, "every": PAIRS[0]} for w, k in enumerate(PAIRS[0]))
    with pytest.raises(mongosql.DataError, match=r'"(k|every)".* of the types int and long'):
        inserted(connect(autocommit=True), db, sql)
    assert stored(db) == []


@pytest.mark.parametrize("odd", [[], [{"_id": 1, "v": Int64(7)}]], ids=["one kind", "two kinds"])
@pytest.mark.parametrize("call", ["list_prepend(0.5::DOUBLE, v)", "array_push_front(v, 5e-1)"])
def test_a_wider_item_leaves_the_others_as_they_are_stored(db, connect, odd, call):
    documents = [{"_id": 0, "v": [Int64(2**60 + 1), 5]}, *odd]
    db.t.insert_many(documents)
    connect(autocommit=True).execute(f"CREATE TABLE u AS SELECT _id, {call} AS v FROM t")
    items = [[Int64(2**60 + 1), 5], [Int64(7)]]
    expected = [{"_id": id, "v": [0.5, *items[id]]} for id in range(len(documents))]
    assert list(map(encode, db.u.find().sort("_id"))) == list(map(encode, expected))
