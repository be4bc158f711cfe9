import pickle
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import duckdb
import mixed_ids
import pyarrow as pa
import pytest
from servers import failing

import mongosql

ORDERS = [{"_id": n, "who": n % 7 or None, "tags": ["a", "b"][: n % 3]} for n in range(300)]
PEOPLE = [{"_id": n, "name": f"p{n}"} for n in range(2, 10)]


@pytest.fixture
def shop(db):
    db.orders.insert_many(ORDERS)
    db.people.insert_many(PEOPLE)
    db.create_collection("recent", viewOn="orders", pipeline=[])


def rows(con, parts):
    copies = pickle.loads(pickle.dumps(parts))
    return [row for part in copies for row in con.read_partition(part).fetchall()]


@pytest.mark.parametrize(
    "sql",
    [
        "FROM orders",
        "SELECT _id, unnest(tags) FROM orders WHERE who > 2",
        "SELECT o._id, name FROM people p JOIN orders o ON who = p._id",
        "SELECT o._id, name FROM orders o LEFT JOIN people p ON who = p._id",
        "SELECT o._id, name FROM people p LEFT JOIN orders o ON who = p._id",
        "SELECT o._id, name FROM orders o RIGHT JOIN people p ON who = p._id",
        "SELECT name FROM people p SEMI JOIN orders ON who = p._id",
        "SELECT _id FROM orders WHERE who NOT IN (SELECT _id FROM people)",
        "WITH late AS (FROM orders WHERE _id > 9) SELECT _id, t FROM late, unnest(tags) u(t)",
        "FROM people p JOIN (SELECT who, count(*) AS n FROM orders GROUP BY 1) ON who = p._id",
    ],
)
@pytest.mark.mostly_slow
def test_the_parts_make_the_whole(connect, shop, mode, sql):
    with duckdb.connect() as duck:
        duck.register("orders", pa.Table.from_pylist(ORDERS))
        duck.register("people", pa.Table.from_pylist(PEOPLE))
        expected = duck.execute(sql).fetchall()
    con = connect(pushdown=mode)
    parts = con.partitions(sql, 3)
    assert len(parts) == 3
    assert Counter(map(repr, rows(con, parts))) == Counter(map(repr, expected))


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("SELECT count(*) FROM orders", "an aggregate"),
        ("SELECT DISTINCT who FROM orders", "DISTINCT"),
        ("FROM orders ORDER BY who", "ORDER BY"),
        ("FROM (FROM orders LIMIT 5)", "LIMIT"),
        ("SELECT row_number() OVER () FROM orders", "window"),
        ("FROM orders a JOIN ORDERS b USING (who)", "more than once"),
        ("FROM orders WHERE who = (SELECT max(who) FROM orders)", "more than once"),
        ("FROM orders FULL JOIN people USING (_id)", "join needs all"),
        ("FROM orders POSITIONAL JOIN people", "join needs all"),
        ("FROM orders UNION FROM orders", "not a single SELECT"),
        ("FROM orders, range(3)", "collections alone"),
        ("FROM recent", "view"),
    ],
)
def test_a_query_that_cannot_be_split_says_why(con, shop, sql, why):
    with pytest.raises(mongosql.NotSupportedError, match=f"cannot be split: .*{why}"):
        con.partitions(sql, 2)


def test_a_write_cannot_be_split(con, shop):
    with pytest.raises(mongosql.NotSupportedError, match="not a SELECT"):
        con.partitions("DELETE FROM orders", 2)


@pytest.mark.parametrize("count", [0, 10_001, "2"])
def test_a_wrong_count(con, shop, count):
    with pytest.raises(mongosql.ProgrammingError, match="from 1 to 10,000"):
        con.partitions("FROM orders", count)


def test_ids_of_every_type(con, db):
    db.t.insert_many(mixed_ids.documents(120))
    parts = con.partitions("SELECT n FROM t", 120)
    assert len(parts) > 100
    assert sorted(rows(con, parts)) == [(n,) for n in range(120)]


def test_a_collation_orders_the_ranges_but_not_the_filters(connect, db, mode):
    db.create_collection("t", collation={"locale": "en", "strength": 2})
    ids = [f"{'aBcD'[n % 4]}{n}" for n in range(200)]
    db.t.insert_many({"_id": id} for id in ids)
    con = connect(pushdown=mode)
    found = rows(con, con.partitions("FROM t WHERE _id < ?", 5, ["b"]))
    assert sorted(found) == sorted((id,) for id in ids if id < "b")


def test_a_part_examines_only_its_range(con, db, shop):
    parts = con.partitions("FROM orders", 10)
    db.command("profile", 2)
    count = len(rows(con, parts[4:5]))
    [entry] = db.system.profile.find({"command.pipeline.0.$match.$expr": {"$exists": True}})
    assert entry["docsExamined"] == count < 100


def test_all_parts_have_the_exact_schema(connect, db):
    db.t.insert_many({"_id": n, "v": "odd" if n == 1500 else n} for n in range(3000))
    parts = connect(sample_size=10, schema_ttl=0).partitions("SELECT v FROM t", 4)
    assert {connect().read_partition(part).description[0].type_code for part in parts} == {
        "VARCHAR"
    }


def test_another_process_reads_a_part_that_holds_no_address(con, uri, shop):
    stored = pickle.dumps(con.partitions("SELECT _id FROM orders WHERE who = :w", 1, {"w": 3})[0])
    program = (
        "import mongosql, pickle, sys; part = pickle.load(sys.stdin.buffer)\n"
        "print(len(mongosql.connect(sys.argv[1]).read_partition(part).fetchall()))"
    )
    assert b"127.0.0.1" not in stored
    assert int(subprocess.check_output([sys.executable, "-c", program, uri], input=stored)) == 43


def test_parts_share_a_snapshot(connect, client, db, shop):
    con = connect(snapshot=True)
    parts = con.partitions("SELECT _id FROM orders", 3)
    db.orders.delete_many({})
    assert len(rows(connect(), parts)) == len(ORDERS)
    with (
        failing(client, ["aggregate"], times=9, errorCode=239),
        pytest.raises(mongosql.OperationalError, match="no longer has the snapshot"),
    ):
        rows(con, parts)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati"])
def test_parts_share_the_current_time(connect, shop, zone):
    con = connect(timezone=zone)
    con.execute("CREATE MACRO started() AS current_timestamp")
    sql = (
        "SELECT now(), started(), current_date, localtimestamp, localtime, current_time FROM orders"
    )
    before = datetime.now(UTC)
    parts = con.partitions(sql + " WHERE today() > DATE '2020-01-01'", count=3)
    after = datetime.now(UTC)
    [(now, started, day, local, time, zoned)] = set(rows(con, parts))
    assert before <= now == started <= after
    expected = now.astimezone(ZoneInfo(zone))
    assert (day, local) == (expected.date(), expected.replace(tzinfo=None))
    assert time == zoned.replace(tzinfo=None) == expected.time()
    assert con.read_partition(parts[0]).description == con.execute(sql).description


def test_a_dropped_collection_is_not_an_empty_one(con, db, shop):
    parts = con.partitions("FROM orders", 2)
    db.orders.drop()
    with pytest.raises(mongosql.DataError, match="dropped"):
        rows(con, parts)


def test_a_part_leaves_the_whole_query_alone(con, shop):
    sql = "SELECT _id FROM orders WHERE _id = ?"
    assert rows(con, con.partitions(sql, 4, [1])) == [(1,)]
    assert con.execute(sql, [1]).fetchall() == [(1,)]


def test_a_field_that_another_client_has_renamed_is_no_column(connect, db, shop):
    con = connect()
    con.execute("FROM people").fetchall()
    db.people.update_many({}, {"$rename": {"name": "title"}})
    assert sorted(rows(con, con.partitions("FROM people", 2))) == [
        (person["_id"], person["name"]) for person in PEOPLE
    ]
    db.people.update_many({}, {"$rename": {"title": "label"}})
    with pytest.raises(mongosql.ProgrammingError, match="title"):
        con.partitions("SELECT _id, title FROM people", 2)
