"""Values that a query takes out of documents and lists are written as they are stored."""

import random

import pytest
import random_bson
from bson import Int64
from random_bson import INT, NULL, OBJECT, array, document, stored

from mongosql.scan.bson import compiled


def values(chance):
    """SQL reads many of these alike."""
    number = chance.randrange(2).to_bytes(8, "little")
    numbers = [(INT, number[:4]), (random_bson.LONG, number), (NULL, b"")]
    texts = [(7, b"\xab" * 12), (random_bson.STRING, random_bson.string("ab" * 12))]
    both = {"n": chance.choice(numbers), "s": chance.choice(texts)}
    return {key: value for key, value in both.items() if chance.random() < 0.8}


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT t.n, i.s, i AS whole FROM t, unnest(items) u(i) ORDER BY _id, i.at",
        "SELECT t.n, i.s, i AS whole FROM t, unnest(items) WITH ORDINALITY u(i, k) ORDER BY _id, k",
        "SELECT n, i.s, i AS whole FROM (SELECT t._id, n, u.* FROM v t, unnest(items) u(i)) ORDER BY _id, i.at",
    ],
)
def test_the_items_of_a_list(connect, db, monkeypatch, mode, query, is_compiled):
    monkeypatch.setattr(compiled, "AVAILABLE", is_compiled)
    chance, expected = random.Random(1), []
    for key in range(40):
        own = values(chance) | {"_id": (INT, key.to_bytes(4, "little"))}
        items = [values(chance) | {"at": (INT, at.to_bytes(4, "little"))} for at in range(key % 5)]
        listed = array((OBJECT, document(item)) for item in items)
        random_bson.insert(db.t, [own | {"items": listed}])
        for item in items:
            row = {"n": own.get("n"), "s": item.get("s"), "whole": (OBJECT, document(item))}
            expected.append(random_bson.tree(document({k: v for k, v in row.items() if v})))
    con = connect(pushdown=mode, autocommit=True)
    con.execute("CREATE VIEW v AS FROM t")
    con.execute(f"CREATE TABLE copy AS {query}")
    assert [{k: v for k, v in row.items() if k != "_id"} for row in stored(db.copy)] == expected


def test_a_row_without_a_partner_gets_nulls(con, db):
    db.t.insert_many([{"_id": 1, "items": []}, {"_id": 2, "items": [{"k": 5}, {"k": 6}]}])
    db.p.insert_one({"_id": 5, "lists": [[1], [2, 3]]})
    con.execute("""CREATE TABLE copy AS SELECT i.k, p.lists, x FROM t LEFT JOIN unnest(items) u(i) ON true
        LEFT JOIN p ON p._id = i.k LEFT JOIN unnest(lists) v(l) ON true
        LEFT JOIN unnest(l) w(x) ON true ORDER BY t._id, i.k, x""")
    assert list(db.copy.find({}, {"_id": 0})) == [
        {"k": None, "lists": None, "x": None},
        *({"k": 5, "lists": [[1], [2, 3]], "x": x} for x in (1, 2, 3)),
        {"k": 6, "lists": None, "x": None},
    ]


@pytest.mark.parametrize(
    "value",
    [
        "(SELECT a.y FROM t a WHERE a._id = t._id AND a.n = 1)",
        "(SELECT src.y FROM (SELECT _id AS id, y FROM t WHERE n = 1) src WHERE src.id = t._id)",
        "(SELECT * FROM (SELECT a.items[2].v FROM t a WHERE a._id = t._id AND a.n = 1))",
        "(SELECT i.v FROM t a, unnest(a.items) u(i) WHERE a._id = t._id AND i.k = 2)",
    ],
)
def test_a_filtered_subquery_moves_the_stored_value(connect, db, mode, value):
    numbers = [2, 2.0, Int64(2)]
    db.t.insert_many(
        {"_id": at, "n": 1, "z": 0.5, "y": y, "items": [{"k": 1, "v": 1.5}, {"k": 2, "v": y}]}
        for at, y in enumerate(numbers)
    )
    connect(pushdown=mode, autocommit=True).execute(f"UPDATE t SET z = {value}")
    found = [each["z"] for each in db.t.find()]
    assert [(type(z), z) for z in found] == [(type(y), y) for y in numbers]
