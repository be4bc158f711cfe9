"""An assigned STRUCT replaces the stored document, whichever of its members the sample has seen."""

import pytest
from bson import ObjectId, encode
from odd_documents import RARE, fill

pytestmark = pytest.mark.filterwarnings("ignore::mongosql.Warning")

NEW = "{kind: 'bank', bank: {iban: 'x'}}"
MOVED = "{kind: word, bank: {iban: word[5:] || 'x'}}"
USUAL = {"word": "bank", "pay": {"kind": "cash", "bank": {"iban": ""}}}
ODD = {"word": "bank", "pay": {"card": 4, "kind": "card", "bank": {"iban": "", "bic": "b"}}}
STATEMENTS = [
    f"UPDATE t SET pay = {NEW} WHERE _id = {RARE}",
    f"UPDATE t SET pay = {MOVED} WHERE _id = {RARE}",
    f"INSERT OR REPLACE INTO t (_id, pay) VALUES ({RARE}, {NEW})",
    f"INSERT INTO t (_id) VALUES ({RARE}) ON CONFLICT DO UPDATE SET pay = {NEW}",
    f"MERGE INTO t USING (SELECT {RARE} AS _id) USING (_id) WHEN MATCHED THEN UPDATE SET pay = {NEW}",
]


@pytest.mark.parametrize("sql", STATEMENTS, ids=["new", "moved", "replace", "upsert", "merge"])
def test_a_member_outside_the_sample_is_replaced(sampling, db, mode, sql):
    fill(db.t, USUAL, ODD)
    sampling(pushdown=mode).execute(sql)
    assert encode(db.t.find_one(RARE)["pay"]) == encode({"kind": "bank", "bank": {"iban": "x"}})


@pytest.mark.parametrize("sql", STATEMENTS, ids=["new", "moved", "replace", "upsert", "merge"])
def test_a_member_that_a_mapping_hides_stays(sampling, db, sql):
    fill(db.t, USUAL, ODD)
    con = sampling()
    con.execute(
        "CREATE TEMPORARY MAPPING t"
        " (_id INTEGER, word VARCHAR, pay STRUCT(kind VARCHAR, bank STRUCT(iban VARCHAR)))"
    )
    con.execute(sql)
    assert db.t.find_one(RARE)["pay"] == {
        "card": 4,
        "kind": "bank",
        "bank": {"iban": "x", "bic": "b"},
    }


def test_a_member_stays_text_or_an_object_id(sampling, db, mode):
    old, new = "ab" * 12, "cd" * 12
    fill(
        db.t,
        lambda n: {"pay": {"by": old if n % 2 else ObjectId(old)}},
        {RARE: {"pay": {"by": old, "card": 4}}, RARE + 1: {"pay": {"by": ObjectId(old), "pin": 1}}},
    )
    sampling(pushdown=mode).execute(f"UPDATE t SET pay = {{'by': '{new}'}}")
    assert db.t.find_one(RARE)["pay"] == {"by": new}
    assert db.t.find_one(RARE + 1)["pay"] == {"by": ObjectId(new)}
