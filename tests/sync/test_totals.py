"""Totals, against DuckDB on the same documents."""

import random
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pymysql
import pytest
from real_mysql import running_mysql
from stores import Store, kinds, plain

import mongosql

pytestmark = pytest.mark.snapshots

ITEM = pa.struct([("sku", pa.string()), ("qty", pa.int64())])
SCHEMAS = {
    "orders": pa.schema(
        {
            "_id": pa.int64(),
            "placed": pa.timestamp("ms"),
            "buyer": pa.int64(),
            "to": pa.struct([("city", pa.string())]),
            "f": pa.float64(),
            "items": pa.list_(ITEM),
        }
    ),
    "buyers": pa.schema({"_id": pa.int64(), "country": pa.string()}),
}
TOTALS = {
    "day": (
        "SELECT placed::DATE::VARCHAR AS day, count(*) AS n, max(_id) AS last FROM orders GROUP BY 1",
        "day",
    ),
    "null": (
        'SELECT "to".city, median(_id) AS m FROM orders WHERE buyer > 0 GROUP BY ALL ORDER BY m',
        "city",
    ),
    "zero": (
        "SELECT f, count(DISTINCT buyer) AS n FROM orders GROUP BY f HAVING count(*) > 3",
        "f",
    ),
    "unnest": (
        'SELECT i.sku, "to".city, sum(i.qty) AS qty FROM orders, unnest(items) AS u(i) GROUP BY ALL',
        "sku,city",
    ),
    "subquery": (
        "SELECT i.sku, min(i.qty) AS qty FROM (SELECT unnest(items) AS i FROM orders) GROUP BY ALL",
        "sku",
    ),
    "cte": (
        "WITH lines AS (SELECT *, unnest(items) AS i FROM orders), sold AS (FROM lines WHERE i.qty > 0) SELECT b.country, i.sku, count(*) AS n FROM sold JOIN (FROM buyers) b ON b._id = buyer GROUP BY 1, 2",
        "country,sku",
    ),
    "join": (
        "SELECT b.country, count(*) AS n FROM orders o JOIN buyers b ON b._id = o.buyer GROUP BY b.country",
        "country",
    ),
    "all": (
        "SELECT upper(b.country) AS land, i.sku, sum(i.qty) AS qty FROM orders o LEFT JOIN buyers b ON b._id = o.buyer, unnest(o.items) AS u(i) GROUP BY 1, 2 HAVING qty > 2",
        "land, sku",
    ),
}
QUICK = ("zero", "cte", "all")


def order(chance, id):
    return {
        "_id": id,
        "placed": datetime(2025, 1, 1) + timedelta(hours=chance.randrange(100)),
        "buyer": chance.randrange(7),
        "to": {"city": chance.choice(["Lima", "Oslo", "null", None])},
        "f": chance.choice([0.0, -0.0, 0.1, None]),
        "items": [
            {"sku": chance.choice("abc"), "qty": chance.randrange(4)}
            for _ in range(chance.randrange(3))
        ],
    }


def change(chance, db):
    for _ in range(chance.randint(1, 3)):
        id, buyer = {"_id": chance.randrange(30)}, {"_id": chance.randrange(7)}
        country = {"country": chance.choice(["pe", "no", None])}
        chance.choice(
            [
                lambda id=id: db.orders.replace_one(id, order(chance, id["_id"]), upsert=True),
                lambda id=id: db.orders.delete_one(id),
                lambda: db.orders.delete_many({"to.city": "Oslo"}),
                lambda buyer=buyer, country=country: db.buyers.replace_one(
                    buyer, country, upsert=True
                ),
                lambda buyer=buyer: db.buyers.delete_one(buyer),
            ]
        )()


@pytest.mark.parametrize("kind", kinds("duckdb"))
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in TOTALS]
)
@pytest.mark.mostly_slow
def test_a_total_follows_each_change(request, db, con, kind, name):
    (sql, key), chance, store = TOTALS[name], random.Random(name), Store(kind, request)
    db.orders.insert_many(order(chance, id) for id in range(25))
    db.buyers.insert_many({"_id": id, "country": "pe" if id % 2 else "no"} for id in range(5))
    for _ in range(6):
        con.sync(sql, into=store.into, table=store.table, key=key, once=True)
        with duckdb.connect() as oracle:
            for table, schema in SCHEMAS.items():
                oracle.register(table, pa.Table.from_pylist(list(db[table].find()), schema))
            answer = oracle.sql(sql)
            rows, expected = store.rows(answer.columns), plain(answer.fetchall())
        assert (len(rows), set(map(tuple, rows))) == (len(expected), set(map(tuple, expected)))
        change(chance, db)


def test_only_the_groups_that_a_change_leaves_or_enters_are_read(request, db, con):
    store = Store("duckdb", request)
    db.t.insert_many({"_id": n, "k": n % 100, "v": 1} for n in range(5000))
    con.execute("CREATE TEMP MACRO doubled(x) AS 2 * x")
    con.execute(
        "CREATE TEMP VIEW v AS SELECT k, doubled(sum(v)) AS s FROM t GROUP BY k HAVING s > 0"
    )
    sql = "FROM v"
    con.sync(sql, into=store.into, table=store.table, key="k", once=True)
    db.t.update_one({"_id": 1}, {"$set": {"k": 2}})
    db.command("profile", 2)
    assert con.sync(sql, into=store.into, table=store.table, key="k", once=True).rows == 2
    db.command("profile", 0)
    reads = db.system.profile.find({"ns": f"{db.name}.t"})
    assert 100 <= sum(each.get("docsExamined", 0) for each in reads) < 110
    assert [row for row in store.rows([]) if row[1] != 100] == [[1, 98], [2, 102]]


def test_a_default_collation_is_refused(db, connect, tmp_path):
    con = connect(external_access=True)
    db.t.insert_one({"k": "a"})
    con.execute("SET default_collation = 'nocase'")
    with pytest.raises(mongosql.NotSupportedError, match="default_collation"):
        con.sync(
            "SELECT k FROM t GROUP BY k", into=tmp_path / "t.db", table="t", key="k", once=True
        )


def test_a_key_of_mixed_kinds_that_was_outside_the_schema(request, db, con):
    store = Store("duckdb", request)
    db.t.insert_many({"_id": n, "k": n % 2} for n in range(4))
    for kind, rows in [
        (0, [[0, 2], [1, 2]]),
        ("x", [["0", 1], ["1", 2], ["x", 1]]),
        ("y", [["0", 1], ["1", 2], ["y", 1]]),
    ]:
        db.t.update_one({"_id": 0}, {"$set": {"k": kind}})
        con.sync(
            "SELECT k, count(*) FROM t GROUP BY k",
            into=store.into,
            table=store.table,
            key="k",
            once=True,
        )
        assert store.rows([]) == rows


@pytest.mark.slow
def test_a_collation_of_the_target_loses_no_group(db, con):
    with running_mysql() as login, pymysql.connect(**login) as mysql, mysql.cursor() as cursor:
        into = f"mysql+pymysql://root@127.0.0.1:{login['port']}/shop"

        def add(key):
            db.t.insert_one({"k": key})
            con.sync(
                "SELECT k, count(*) FROM t GROUP BY k", into=into, table="t", key="k", once=True
            )

        add("a")
        add("A")
        with pytest.raises(mongosql.IntegrityError, match="spelled differently"):
            add("a ")
        cursor.execute("SELECT * FROM t")
        assert sorted(cursor.fetchall()) == [("A", 1), ("a", 1)]
