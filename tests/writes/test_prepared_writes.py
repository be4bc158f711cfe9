"""Writes without DuckDB store what the general path stores, and fail as it does."""

import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import bson
import pytest
from bson import Binary, Decimal128, Int64, ObjectId
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from odd_documents import RARE, fill
from services import Service

import mongosql
from mongosql.writes.encoding.plain_values import PlainRow

STORED = [1, Int64(1), 1.5, Decimal128("1.50"), "a", ObjectId(), True, datetime(2024, 1, 1), b"a"]
STORED += [Binary.from_uuid(uuid.uuid4()), [1], ["a"], [1.5]]
DECLARED = [
    "SMALLINT",
    "DOUBLE",
    "FLOAT",
    "DECIMAL(5,2)",
    "DATE",
    "TIMESTAMP",
    "VARCHAR",
    "BIGINT[]",
]
VALUES = [None, True, 0, 40_000, 2**31, 2**53 + 1, 2**63, -0.0, 2.5, float("nan"), float("inf")]
VALUES += map(Decimal, ["0.1", "-0.0", "1.005", "999.99", "1000", "1E+2", "0.1234567890123456789"])
VALUES += [
    "",
    "5",
    "a" * 24,
    "$x",
    b"\0",
    uuid.uuid4(),
    date(2024, 2, 29),
    date.max,
    [],
    [1, None],
    [0.5, 1],
]
VALUES += [datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime.max, ["a"], [Decimal("0.1")]]
VALUES += [datetime(2024, 1, 1, tzinfo=zone) for zone in (UTC, timezone(timedelta(hours=2)))]


@pytest.mark.parametrize(
    "column", [*STORED, *DECLARED], ids=lambda c: c if c in DECLARED else type(c).__name__
)
@pytest.mark.mostly_slow
def test_a_plain_value_is_stored_as_duckdb_would_cast_it(connect, db, monkeypatch, column):
    """With pushdown off, DuckDB casts every value."""
    taken, call = [], PlainRow.__call__
    monkeypatch.setattr(
        PlainRow, "__call__", lambda *given: taken.append(call(*given)) or taken[-1]
    )
    quick, general = (connect(autocommit=True, pushdown=mode, w=1) for mode in ("auto", "off"))
    is_declared = isinstance(column, str) and column in DECLARED
    db.t.insert_one({"_id": 0, "v": None if is_declared else column})
    if is_declared:
        quick.execute(f"CREATE MAPPING t (_id BIGINT, v {column})")
    for con in (quick, general):
        con.execute("FROM t")
    raw, sql, plain = db.t.with_options(DEFAULT_RAW_BSON_OPTIONS), "INSERT INTO t VALUES (1, ?)", 0
    for value in VALUES:
        stored = []
        for con in (quick, general):
            try:
                con.execute(sql.replace("1", "?"), [1, value])
                stored.append(raw.find_one_and_delete({"_id": 1}).raw)
            except mongosql.Error as error:
                stored.append(type(error))
            if taken[-1] is None:
                break
        else:
            plain += 1
            assert stored[0] == stored[1], value
    assert plain > (column != "FLOAT")


def test_literals_may_stand_beside_parameters(behind, db):
    db.t.insert_one({"_id": 0, "n": 0, "s": "", "x": 0.5})
    proxy, con = behind(Service, autocommit=True)
    for id in (1, 2, 3):
        proxy.commands.clear()
        con.execute("INSERT INTO t VALUES (?, -7, 'it''s', 0.1)", [id])
    assert "collectionUUID" in proxy.sent("insert")[0]
    assert db.t.find_one(3) == {"_id": 3, "n": -7, "s": "it's", "x": 0.1}


@pytest.fixture
def con(sampling, db):
    fill(
        db.t,
        lambda n: {"n": n, "s": "a"},
        {RARE: {"n": None}, RARE + 1: {"n": "x"}, RARE + 2: {"n": 2**31 - 1}},
    )
    return sampling()


def test_an_increment_leaves_nothing_to_chance(con, db):
    sql = "UPDATE t SET n = n + 1 WHERE _id = ?"

    def after_repeats(id):
        for _ in range(2):
            con.execute(sql, [1])
        return con.execute(sql, [id]).rowcount

    assert (after_repeats(RARE), db.t.find_one(RARE)["n"]) == (1, None)
    assert (after_repeats(RARE + 2), db.t.find_one(RARE + 2)["n"]) == (1, 2**31)
    assert after_repeats(1000) == 0
    with pytest.raises(mongosql.DataError, match=f"_id {RARE + 1},"):
        after_repeats(RARE + 1)
    assert db.t.find_one(1)["n"] == 1 + 8


@pytest.mark.filterwarnings("ignore::mongosql.Warning")
def test_both_spellings_of_an_id_are_changed(con, db):
    con.execute("FROM t LIMIT 1")
    db.t.insert_many([{"_id": "7", "n": None}, {"_id": "8", "n": 0}])
    for sql in ("UPDATE t SET n = n + 1 WHERE _id = {}", "UPDATE t SET s = 'b' WHERE _id = {}"):
        assert [con.execute(sql.format(id)).rowcount for id in (1, 2, 7, 1, 2, 8)] == [1, 1, 2] * 2
    found = [db.t.find_one({"_id": id}, {"_id": 0}) for id in (7, "7", 8, "8")]
    assert found == [{"n": n, "s": "b"} for n in (8, None, 9, 1)]


def test_the_amount_of_an_increment_may_change(con, db):
    for amount in (1, 1, 5, 5, 2):
        con.execute(f"UPDATE t SET n = n + {amount} WHERE _id = 0")
    assert bson.encode(db.t.find_one(0)) == bson.encode({"_id": 0, "n": 14, "s": "a"})


def test_errors_are_those_of_the_general_path(con, connect, db):
    db.command("collMod", "t", validator={"n": {"$ne": 13}})
    sql = "INSERT INTO t (_id, n) VALUES (?, ?)"
    for number, values in enumerate([(1, 0), (2000, 13)]):
        with pytest.raises(mongosql.IntegrityError) as first:
            connect(autocommit=True, pushdown="off", sample_size=20).execute(sql, values)
        con.executemany(sql, [(1000 + number, 0)])
        con.execute(sql, [1010 + number, 0])
        with pytest.raises(mongosql.IntegrityError) as again:
            con.execute(sql, values)
        assert str(again.value) == str(first.value)


def test_a_lost_reply_writes_once(behind, db):
    db.t.insert_one({"_id": 0, "n": 0})
    proxy, con = behind(Service, autocommit=True)
    for command, sql in [
        ("update", "UPDATE t SET n = n + 1 WHERE _id = 0"),
        ("insert", "INSERT INTO t (n) VALUES (9)"),
    ]:
        con.execute(sql)
        proxy.lose_first_reply_to(command)
        assert con.execute(sql).rowcount == 1
        assert "collectionUUID" in proxy.sent(command)[-1]
    assert proxy.lost == ["update", "insert"]
    assert [document["n"] for document in db.t.find()] == [2, 9, 9]


@pytest.mark.parametrize(
    ("command", "sql", "expected"),
    [
        (
            "update",
            "UPDATE t SET tags = list_append(tags, 'z') WHERE _id = ?",
            {"_id": 4, "k": 4, "tags": ["a", "z"], "s": {"n": Int64(1)}},
        ),
        (
            "update",
            "INSERT INTO t (_id, k) VALUES (?, 7) ON CONFLICT (_id) DO UPDATE SET k = excluded.k",
            {"_id": 4, "k": 7, "tags": ["a"], "s": {"n": Int64(1)}},
        ),
        (
            "findAndModify",
            "UPDATE t SET k = 9 WHERE _id = ? RETURNING k, s",
            {"_id": 4, "k": 9, "tags": ["a"], "s": {"n": Int64(1)}},
        ),
    ],
)
def test_a_repeated_write_is_one_command(behind, db, monkeypatch, command, sql, expected):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 100)
    fill(db.t, lambda n: {"k": n, "tags": ["a"], "s": {"n": Int64(1)}}, {"tags": "a"})
    proxy, con = behind(Service, sample_size=20, autocommit=True)
    for key in (1, 2, 3):
        con.execute(sql, [key])
    proxy.commands.clear()
    assert con.execute(sql, [4]).rowcount == 1
    assert [name for name, *_ in proxy.commands if name.lower() not in ("hello", "ismaster")] == [
        command
    ]
    assert db.t.with_options(DEFAULT_RAW_BSON_OPTIONS).find_one(4).raw == bson.encode(expected)


def test_a_repeated_write_finds_a_lone_document_in_place_of_an_indexed_array(sampling, db):
    fill(db.t, lambda n: {"n": 0, "items": [{"a": n, "b": 1}]}, {"items": {"a": -1, "b": 1}})
    db.t.create_index(["items.a", "items.b"])
    con = sampling()
    sql = "UPDATE t SET n = 1 WHERE EXISTS (FROM unnest(items) u(i) WHERE i.a = ? AND i.b = 1)"
    assert [con.execute(sql, [key]).rowcount for key in (1, 2, 3, -1)] == [1] * 4
    assert db.t.distinct("_id", {"n": 1}) == [1, 2, 3, RARE]
