"""A field that another client has renamed or removed is not read as NULL."""

import time

import pytest
from odd_documents import COUNT, RARE, fill

import mongosql

USUAL = {"customer": 1, "total": 5, "ship": {"city": "Quito"}, "items": [{"sku": "a"}]}


@pytest.fixture
def orders(db):
    db.customers.insert_one({"_id": 1, "spent": 10})
    fill(db.orders, USUAL, USUAL | {"coupon": "rare"})
    return db.orders


@pytest.mark.parametrize(
    ("field", "sql"),
    [
        ("total", "SELECT sum(total) FROM orders"),
        ("total", "SELECT count(*) FROM orders WHERE total > 0"),
        ("total", "SELECT total FROM orders WHERE _id = 1"),
        ("total", "FROM totals"),
        ("total", "UPDATE customers SET spent = total_of(_id)"),
        ("total", "UPDATE orders SET total = total + 1"),
        ("total", "DELETE FROM orders WHERE _id = 1 AND total IS NULL"),
        ("total", "INSERT INTO customers SELECT 2, max(total) FROM orders"),
        ("total", "CREATE OR REPLACE TABLE orders AS SELECT _id, total FROM orders"),
        ("customer", "DELETE FROM customers c WHERE NOT EXISTS (FROM orders o WHERE o.customer = c._id)"),
        ("ship.city", "SELECT ship.city, count(*) FROM orders GROUP BY 1"),
    ],
)  # fmt: skip
@pytest.mark.mostly_slow
def test_a_statement_that_names_it_is_refused(sampling, db, orders, mode, field, sql):
    con = sampling(pushdown=mode)
    con.execute("""
        CREATE TEMP VIEW totals AS SELECT sum(total) FROM orders;
        CREATE TEMP MACRO total_of(id) AS (SELECT sum(total) FROM orders WHERE customer = id)
    """)
    orders.update_many({}, {"$rename": {field: f"{field}_new"}})
    before = list(orders.find()), list(db.customers.find())
    with pytest.raises(mongosql.ProgrammingError, match=field.split(".")[-1]):
        con.execute(sql)
    assert (list(orders.find()), list(db.customers.find())) == before


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT total FROM orders WHERE _id = 1",
        "SELECT _id FROM orders WHERE total = 7",
        "DELETE FROM orders WHERE _id = 1 AND total IS NULL",
        "SELECT sum(total) FROM orders",
    ],
)
def test_a_repeated_statement_notices_too(sampling, orders, tmp_path, sql):
    orders.create_index("total")
    con = sampling(cache=str(tmp_path))
    for _ in range(3):
        con.execute(sql)
    orders.update_many({}, {"$unset": {"total": ""}})
    time.sleep(0.11)
    with pytest.raises(mongosql.ProgrammingError, match="total"):
        con.execute(sql)
    assert orders.count_documents({}) == COUNT


def test_a_star_shows_the_new_name_and_not_the_old(sampling, orders):
    con = sampling()
    con.execute("FROM orders LIMIT 1")
    orders.update_many({}, [{"$set": {"items": [{"code": "a"}]}}])
    assert con.execute("SELECT items FROM orders LIMIT 1").fetchall() == [([{"code": "a"}],)]


def test_a_write_confirms_even_a_rare_field(sampling, orders):
    con = sampling()
    assert con.execute("SELECT _id FROM orders WHERE coupon = 'rare'").fetchall() == [(RARE,)]
    orders.update_many({}, {"$rename": {"coupon": "code"}})
    with pytest.raises(mongosql.ProgrammingError, match="coupon"):
        con.execute("DELETE FROM orders WHERE coupon IS NULL")


@pytest.mark.parametrize("deleted", ["a IS NOT NULL", "true"])
def test_a_column_stays_if_only_its_rows_are_deleted(connect, db, deleted):
    db.t.insert_many([{"_id": 1, "a": 1}, {"_id": 2}])
    con = connect(autocommit=True)
    left = 2 - con.execute(f"DELETE FROM t WHERE {deleted}").rowcount
    assert con.execute("SELECT count(a), count(*) FROM t").fetchall() == [(0, left)]


def test_a_field_that_one_document_still_has_stays(sampling, orders):
    con = sampling()
    con.execute("FROM orders LIMIT 1")
    orders.update_many({"_id": {"$ne": RARE}}, {"$unset": {"total": ""}})
    assert con.execute("SELECT total FROM orders WHERE _id = 1").fetchall() == [(None,)]
