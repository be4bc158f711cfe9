"""An upsert's conflicts are those of MongoDB's index. The server's own inserts are the reference."""

import contextlib
import random

import pytest
from bson import ObjectId
from odd_documents import COUNT, RARE, fill
from pymongo.errors import DuplicateKeyError

import mongosql

pytestmark = pytest.mark.filterwarnings("ignore::mongosql.Warning")

IGNORING_CASE = {"locale": "en", "strength": 2}
INDEXES = {
    "plain": (["email"], {}),
    "sparse": (["email"], {"sparse": True}),
    "partial": (["email"], {"partialFilterExpression": {"active": True}}),
    "partial by its key": (["email"], {"partialFilterExpression": {"email": {"$gt": "b"}}}),
    "collated": (["email"], {"collation": IGNORING_CASE}),
    "collated and partial": (
        ["email"],
        {"collation": IGNORING_CASE, "partialFilterExpression": {"active": True}},
    ),
    "compound": (["email", "active"], {}),
    "nested": (["box.n"], {}),
    "multikey": (["tags"], {}),
}


def random_row(rng, number):
    return {
        "_id": number,
        "email": rng.choice(["ann", "Ann", "bob", "BOB", "cy", "di", None]),
        "active": rng.choice([True, False, None]),
        "box": {"n": rng.randrange(8)},
        "tags": rng.sample(range(12), rng.randrange(3)),
    }


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.mostly_slow
def test_insert_or_ignore_leaves_what_the_server_would(connect, db, index, autocommit):
    rng, (keys, options) = random.Random(index), INDEXES[index]
    for collection in (db.t, db.reference):
        collection.create_index(keys, unique=True, **options)
        collection.insert_one(
            {"_id": 0, "email": "ann", "active": False, "box": {"n": 0}, "tags": [0]}
        )
    con = connect(autocommit=autocommit)
    for start in (1, 8, 15):
        rows = [random_row(rng, rng.choice([n, n, n, n - 1])) for n in range(start, start + 7)]
        sets = [list(row.values()) for row in rows]
        con.executemany("INSERT OR IGNORE INTO t VALUES (?, ?, ?, ?, ?)", sets)
        con.commit()
        for row in rows:
            with contextlib.suppress(DuplicateKeyError):
                db.reference.insert_one(row)
        assert list(db.t.find().sort("_id")) == list(db.reference.find().sort("_id"))


@pytest.mark.parametrize(
    ("index", "email", "active", "updated"),
    [
        ("plain", None, True, 3),
        ("partial", "ann", True, 2),
        ("partial", "ann", False, None),
        ("collated", "ANN", True, 1),
        ("sparse", "zed", True, None),
    ],
)
def test_do_update_changes_the_row_that_the_index_names(connect, db, index, email, active, updated):
    keys, options = INDEXES[index]
    db.t.create_index(keys, unique=True, **options)
    db.t.insert_many(
        {"_id": number, "email": name, "active": number == 2, "n": 0}
        for number, name in [(1, "ann"), (2, "ann" if index == "partial" else "bob"), (3, None)]
    )
    sql = "INSERT INTO t VALUES (9, ?, ?, 5) ON CONFLICT (email) DO UPDATE SET n = n + excluded.n"
    assert connect(autocommit=True).execute(sql, [email, active]).rowcount == 1
    assert [found["_id"] for found in db.t.find({"n": 5})] == [updated or 9]
    assert db.t.count_documents({}) == (3 if updated else 4)


def test_rows_that_a_collation_makes_one_apply_in_turn(connect, db):
    db.t.create_index("email", unique=True, collation=IGNORING_CASE)
    db.t.insert_one({"email": "bob", "n": 0})
    connect(autocommit=True).executemany(
        "INSERT INTO t (email, n) VALUES (?, ?) ON CONFLICT (email) DO UPDATE SET n = n + excluded.n",
        [("ann", 1), ("ANN", 2), ("Bob", 4), ("Ann", 8)],
    )
    assert {found["email"]: found["n"] for found in db.t.find()} == {"ann": 11, "bob": 4}


def test_a_key_that_is_left_out_is_a_null_to_the_index(connect, db):
    db.t.create_index("email", unique=True)
    db.t.insert_many([{"_id": 1, "email": "ann"}, {"_id": 2}])
    assert (
        connect(autocommit=True).execute("INSERT OR IGNORE INTO t (_id) VALUES (3)").rowcount == 0
    )


def test_a_unique_index_of_sql_takes_any_number_of_nulls(connect, db):
    con = connect(autocommit=True)
    con.execute("CREATE TABLE t (n INTEGER, email VARCHAR UNIQUE)")
    for _ in range(2):
        con.execute("INSERT OR IGNORE INTO t VALUES (1, NULL), (2, NULL), (3, 'a'), (4, 'a')")
    assert sorted(found["n"] for found in db.t.find()) == [1, 1, 2, 2, 3]


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("usual", "stored", "given"),
    [
        (lambda n: n, str(RARE), RARE),
        (lambda n: n, float(RARE), RARE),
        (lambda n: f"k{n}", 7, "7"),
        (lambda n: ObjectId(), "ab" * 12, "ab" * 12),
        (lambda n: f"k{n}", ObjectId("ab" * 12), "ab" * 12),
    ],
)
@pytest.mark.mostly_slow
def test_a_key_of_another_type_gets_no_twin(sampling, db, mode, usual, stored, given, indexed):
    fill(db.t, lambda n: {"k": usual(n), "n": 0}, {"k": stored, "n": 0})
    if indexed:
        db.t.create_index("k", unique=True)
    sql = "INSERT INTO t VALUES (-1, ?, 1) ON CONFLICT (k) DO UPDATE SET n = excluded.n"
    sampling(pushdown=mode).execute(sql, [given])
    assert list(db.t.find({"n": 1})) == [{"_id": RARE, "k": stored, "n": 1}]
    assert db.t.count_documents({}) == COUNT


def test_a_stored_value_that_looks_like_an_operator(connect, db):
    db.t.insert_one({"_id": 1, "rule": {"$regex": "^a", "$options": "i"}, "n": 0})
    con = connect(autocommit=True)
    con.execute(
        "INSERT INTO t (_id, n) VALUES (1, 1) ON CONFLICT DO UPDATE SET n = length(rule::VARCHAR) * 0 + 1"
    )
    con.execute("UPDATE t SET n = n + 1 + 0 * hash(rule)::HUGEINT")
    assert db.t.find_one() == {"_id": 1, "rule": {"$regex": "^a", "$options": "i"}, "n": 2}


def test_a_conflict_on_another_key_is_an_integrity_error(connect, db):
    db.t.create_index("email", unique=True, collation=IGNORING_CASE)
    db.t.insert_one({"_id": 1, "email": "ann"})
    with pytest.raises(mongosql.IntegrityError, match="email"):
        connect(autocommit=True).execute("SINK INTO t VALUES (2, 'ANN')")
