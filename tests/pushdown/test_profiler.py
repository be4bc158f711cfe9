"""What the server really examines and returns, by its profiler."""

import random
from collections import Counter
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from bson import ObjectId

import mongosql

ORDERS, LINES = 8_000, 24_000


@pytest.fixture(scope="module")
def shop(client):
    chance, shop = random.Random(1), client.profiled
    shop.customers.insert_many({"_id": n, "name": f"c{n}"} for n in range(800))
    shop.orders.insert_many(
        {
            "key": n,
            "customer": n % 800,
            "placed": datetime(2024, 1, 1) + timedelta(hours=n),
            "total": chance.random(),
            "state": "ab"[n % 2],
        }
        for n in chance.sample(range(ORDERS), ORDERS)
    )
    shop.lines.insert_many({"order_key": n % ORDERS, "count": n % 7} for n in range(LINES))
    shop.carts.insert_many(
        {
            "_id": ObjectId.from_datetime(datetime(2024, 1, 1) + timedelta(hours=n)),
            "keys": [n, n, 0],
        }
        for n in range(1000)
    )
    for key in ("key", "customer", "placed", "total"):
        shop.orders.create_index(key)
    shop.lines.create_index("order_key")
    yield shop
    client.drop_database(shop)


@pytest.fixture
def profiled(uri, shop):
    """Runs a query on a connection that knows the schemas, and gives its rows and the reads."""

    def profiled(sql, *parameters, **options):
        with mongosql.connect(uri, shop.name, **options) as con:
            con.execute(f"EXPLAIN {sql}", parameters)
            shop.system.profile.drop()
            shop.command("profile", 2)
            try:
                rows = con.execute(sql, parameters).fetchall()
            finally:
                shop.command("profile", 0)
        reads = list(shop.system.profile.find({"docsExamined": {"$exists": True}}))
        counts = Counter()
        for read in reads:
            counts.update(examined=read["docsExamined"], returned=read.get("nreturned", 0))
        return rows, counts, [read for read in reads if "aggregate" in read["command"]]

    return profiled


@pytest.mark.parametrize("mode", ["auto", "max"])
@pytest.mark.parametrize(
    ("sql", "rows", "returned", "examined"),
    [
        ("SELECT * FROM orders WHERE key IN (5, 50, 500)", 3, 3, 3),
        ("SELECT * FROM orders ORDER BY total DESC LIMIT 10", 10, 10, 10),
        ("SELECT * FROM orders ORDER BY placed, key LIMIT 10 OFFSET 5", 10, 16, 17),
        ("SELECT * FROM orders LIMIT 5", 5, 5, 5),
        # A count shows no field, so one more document confirms that the field still exists.
        ("SELECT count(*) FROM orders WHERE customer < 10", 1, 2, 100 + 1),
        ("SELECT count(*) FROM orders WHERE state = 'a'", 1, 2, ORDERS + 1),
        ("SELECT * FROM orders WHERE placed::DATE = '2024-02-01'", 24, 24, 24),
        ("SELECT * FROM orders JOIN lines ON key = order_key WHERE customer = 7", 30, 40, 40),
        (
            "SELECT * FROM lines WHERE order_key IN (SELECT key FROM orders WHERE customer = 7)",
            *(30, 40, 40),
        ),
        (
            "SELECT * FROM lines WHERE EXISTS (SELECT 1 FROM orders WHERE key = order_key AND customer = 7)",
            *(30, 40, 40),
        ),
        (
            "SELECT count FROM lines, orders, customers c"
            " WHERE key = order_key AND c._id = customer AND reverse(name) = '7c'",
            *(30, 840, 840),
        ),
        ("FROM carts WHERE objectid_timestamp(_id)::DATE = '2024-01-02'", 24, 24, 24),
        ("FROM orders USING SAMPLE 10", 10, 10, 10),
        *(
            (f"FROM carts c {join} WHERE objectid_timestamp(c._id) = '2024-01-02'", rows, 3, 3)
            for join, rows in [
                (", unnest(keys) AS u(k) JOIN orders ON key = k", 3),
                ("JOIN orders ON list_contains(keys, key)", 2),
                ("LEFT JOIN orders ON key = ANY(keys)", 2),
            ]
        ),
    ],
)
def test_no_more_is_read_than_the_answer_needs(profiled, mode, sql, rows, returned, examined):
    answer, counts, _ = profiled(sql, pushdown=mode)
    assert len(answer) == rows
    assert 0 < counts["returned"] <= returned
    assert counts["examined"] <= examined


def test_a_frame_sends_the_elements_of_its_lists(uri, shop):
    sql = "SELECT count(*), count(key) FROM wanted LEFT JOIN orders ON list_contains(keys, key)"
    with mongosql.connect(uri, shop.name) as con:
        con.register("wanted", pa.table({"keys": [[3, 3, 4], [], None]}))
        assert con.execute(sql).fetchall() == [(4, 2)]
        report = dict(con.execute(f"EXPLAIN ANALYZE {sql}"))
    assert "returned: 2 documents" in report["scan profiled.orders"]
    assert "list_contains" not in report["duckdb"]


def test_a_large_scan_is_split_and_its_groups_are_combined(profiled):
    sql = "SELECT count, count(*) FROM lines GROUP BY count"
    rows, counts, reads = profiled(sql, readers=3, pushdown="max")
    assert dict(rows) == Counter(n % 7 for n in range(LINES))
    ranges = [read for read in reads if "$expr" in read["command"]["pipeline"][0].get("$match", ())]
    assert [read["planSummary"] for read in ranges] == ["IXSCAN { _id: 1 }"] * 3
    assert counts["returned"] < 200


def test_what_a_selective_index_serves_is_not_split(profiled):
    _, counts, reads = profiled("SELECT * FROM lines WHERE order_key < ?", 10, readers=3)
    assert (len(reads), counts["examined"]) == (1, 30)


def test_an_unselective_index_is_not_used(profiled):
    _, _, reads = profiled("SELECT * FROM lines WHERE order_key > 10")
    assert [read["planSummary"] for read in reads] == ["COLLSCAN"]


def test_many_keys_go_in_batches_or_as_a_range(profiled, monkeypatch):
    rest = "FROM orders JOIN lines ON key = order_key WHERE placed < '2024-01-05'"
    sql = f"SELECT len(list(key)) {rest}"  # MongoDB would compute a count.
    monkeypatch.setattr("mongosql.pushdown.cost.access_paths.BATCH_BYTES", 1000)
    monkeypatch.setattr("mongosql.pushdown.passes.look_up_joins.MAX_OUTER_ROWS", 0)
    rows, counts, reads = profiled(sql, pushdown="max")
    assert (rows, counts["returned"], len(reads)) == ([(96 * 3,)], 96 * 4, 5)
    monkeypatch.setattr("mongosql.engine.scans.scan_views.MAX_KEYS", 10)
    monkeypatch.setattr("mongosql.engine.scans.scan_views.MAX_ROWS", 10)
    rows, _, reads = profiled(sql)
    assert rows == [(96 * 3,)]
    assert reads[-1]["command"]["pipeline"][0]["$match"]["$or"][0] == {
        "order_key": {"$gte": 0, "$lte": 95}
    }


def test_a_snapshot_gives_every_scan_one_time(profiled):
    _, _, reads = profiled("SELECT count(*) FROM orders, customers", snapshot=True)
    concerns = [read["command"]["readConcern"] for read in reads]
    assert concerns == [{"level": "snapshot", "atClusterTime": concerns[0]["atClusterTime"]}] * 2


def test_read_concern_and_preference_reach_the_server(profiled):
    options = {"readConcernLevel": "majority", "readPreference": "nearest"}
    options |= {"directConnection": False, "replicaSet": "local"}
    _, _, [read] = profiled("SELECT name FROM customers", **options)
    assert read["command"]["readConcern"] == {"level": "majority"}
    assert read["command"]["$readPreference"] == {"mode": "nearest"}


def test_explain_analyze_measures_each_scan(uri, shop):
    with mongosql.connect(uri, shop.name) as con:
        sql = "SELECT * FROM orders JOIN lines ON key = order_key WHERE customer = 7 AND count >= 0"
        report = dict(con.execute(f"EXPLAIN ANALYZE {sql}"))
    assert (
        "index: customer_1\nexamined: 10 documents\nreturned: 10 documents,"
        in report["scan profiled.orders"]
    )
    assert (
        "index: order_key_1\nexamined: 30 documents\nreturned: 30 documents,"
        in report["scan profiled.lines"]
    )
    assert "result: 30 rows in" in report["duckdb"]


def test_auto_computes_nothing_on_small_documents_nearby(uri, shop):
    slow = " + ".join(f"count * {n}" for n in range(12))
    with mongosql.connect(uri, shop.name) as con:
        [(_, scan), _] = con.execute(f"EXPLAIN SELECT _id, sum({slow}) FROM lines GROUP BY _id")
    assert "DuckDB groups: sending a document takes only" in scan
