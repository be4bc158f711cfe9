"""A group's key, minimum or maximum is stored as one of the group's own rows has it."""

import odd_documents
import pytest
from bson import Decimal128, Int64

FORMS = [(5.0, 5), (Int64(5), 5), (Decimal128("5.0"), Decimal128("5.000")), (5, Decimal128("5.0"))]
QUERIES = [
    "SELECT k, count(*) FROM s WHERE w = $w GROUP BY k",
    "SELECT box.k AS n, count(*) FROM s WHERE w = $w GROUP BY ALL",
    "SELECT k AS n, n AS again FROM s WHERE w = $w GROUP BY n ORDER BY count(*) LIMIT 1",
    "SELECT k, 1 FROM (SELECT w, max(k) AS k FROM s GROUP BY w) WHERE w = $w",
    "SELECT min(k) FILTER (w = $w), count(*) FROM s",
    "SELECT (SELECT max(k) FROM s WHERE w = $w), 1",
    "SELECT k, (SELECT k + count(*) FROM s other(i, j)) FROM s WHERE w = $w GROUP BY k",
    "SELECT k, count(*) FROM s WHERE w = $w GROUP BY ROLLUP (k) HAVING k IS NOT NULL",
]


def stored(db):
    """Unlike `==`, `repr` tells the BSON types apart."""
    return sorted(repr(document["a"]) for document in db.t.find())


@pytest.mark.parametrize("forms", FORMS, ids=repr)
def test_equal_numbers_of_other_rows_are_not_taken(con, db, forms):
    db.s.insert_many({"k": k, "w": w, "box": {"k": k}} for w, k in enumerate(forms))
    for sql in QUERIES:
        for w, k in enumerate(forms):
            db.t.drop()
            db.create_collection("t")
            con.execute(f"INSERT INTO t (a, b) {sql}", {"w": w})
            con.commit()
            assert stored(db) == [repr(k)], sql


def test_an_integer_key_outside_a_sample_of_doubles(sampling, db):
    odd_documents.fill(db.s, {"k": 1.5}, {123: {"k": 5}, 124: {}})
    db.create_collection("t")
    sampling().execute("INSERT INTO t (a, b) SELECT k, count(*) FROM s GROUP BY k")
    assert stored(db) == ["1.5", "5", "None"]
