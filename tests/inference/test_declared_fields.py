"""Mappings that declare a member, cast what they can, or read epochs, and writes through them."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from bson import Decimal128, Int64, Timestamp, encode
from bson.raw_bson import RawBSONDocument
from odd_documents import COUNT, RARE, fill, outcome
from servers import examined

import mongosql

START = datetime(2025, 3, 1)
SECONDS = int(START.replace(tzinfo=UTC).timestamp())
CAST = "OPTIONS ('onMismatch' = 'cast')"


@pytest.mark.parametrize("payload", [{"value": 0, "unit": "kg"}, "none"], ids=["plain", "mixed"])
def test_a_member_is_declared_beside_a_star(sampling, mode, db, payload):
    odd = {5: {"value": "12.50"}, 7: {"value": {"a": 1}}, RARE: {"value": 2, "rare": True}}
    usual = {"payload": {"value": 1, "unit": "kg"}}
    fill(db.t, usual, {0: {"payload": payload}} | {n: {"payload": p} for n, p in odd.items()})
    sampling().execute(
        "CREATE MAPPING t (*, payload.Value DOUBLE) OPTIONS ('onMismatch' = 'cast,null')"
    )
    con = sampling(pushdown=mode)
    sql = "SELECT payload.value FROM t WHERE payload.value > 1 ORDER BY 1"
    assert outcome(con, sql)[0] == [(2.0,), (12.5,)]
    rows, [warning] = outcome(con, "SELECT sum(payload.value) FROM t")
    assert (rows, "_id 7" in warning) == ([(COUNT - 4 + 14.5,)], True)
    assert outcome(con, "SELECT _id FROM t WHERE payload.rare")[0] == [(RARE,)]
    assert '(*, "payload"."Value" DOUBLE)' in con.execute("SHOW MAPPINGS").fetchone()[3]


@pytest.mark.parametrize("path", ["items.price", "items[].price"])
def test_a_path_leads_through_arrays(con, db, path):
    db.t.insert_one({"items": [{"sku": "a", "price": "1.10"}, {"sku": "b", "price": 2}]})
    con.execute(f"CREATE TEMP MAPPING t (*, {path} DECIMAL(9, 2), a.b.c INT) {CAST}")
    assert con.execute("SELECT items, a.b.c FROM t").fetchone() == (
        [{"sku": "a", "price": Decimal("1.10")}, {"sku": "b", "price": Decimal(2)}],
        None,
    )


def test_without_a_star_a_column_has_only_its_declared_members(con, db):
    db.t.insert_one({"_id": 1, "box": {"w": 2, "h": 1, "d": 3}})
    con.execute("CREATE TEMP MAPPING t (box.w INT, _id INT, box.d INT)")
    assert con.execute("FROM t").fetchall() == [({"w": 2, "d": 3}, 1)]


def test_a_member_follows_its_column_and_takes_writes(connect, db):
    db.t.insert_one({"_id": 1, "box": {"w": "2", "h": 1}})
    con = connect(autocommit=True)
    con.execute(f"CREATE MAPPING t (*, box.w INT) {CAST}; UPDATE t SET box.w = box.w + 1")
    con.execute("ALTER TABLE t RENAME box TO crate")
    assert list(db.t.find()) == [{"_id": 1, "crate": {"w": 3, "h": 1}}]
    assert connect().execute("SELECT typeof(crate.w) FROM t").fetchall() == [("INTEGER",)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("n INT EPOCH SECONDS", "EPOCH is for"),
        ("n TIMESTAMP EPOCH DAYS", "SECONDS or MILLISECONDS"),
        ("a.b INT EXTERNAL NAME c", "takes no EXTERNAL NAME"),
        ("a.b INT, a.b TEXT", "two columns"),
    ],
)
def test_a_bad_declaration_is_refused(con, db, columns, cause):
    db.t.insert_one({})
    with pytest.raises(mongosql.ProgrammingError, match=cause):
        con.execute(f"CREATE TEMP MAPPING t (*, {columns})")


def hours(n):
    return START + timedelta(hours=n)


FORMS = {
    "seconds": ("TIMESTAMP EPOCH SECONDS)", lambda n: SECONDS + 3600 * n),
    "doubles": ("TIMESTAMP EPOCH SECONDS)", lambda n: float(SECONDS + 3600 * n)),
    "milliseconds": ("TIMESTAMP EPOCH MILLISECONDS)", lambda n: Int64((SECONDS + 3600 * n) * 1000)),
    "timestamps": ("TIMESTAMP)", lambda n: Timestamp(SECONDS + 3600 * n, n % 3)),
    "text": (
        f"TIMESTAMP) {CAST}",
        lambda n: [f"{hours(n)}Z", f"{hours(n + 14).isoformat()}+14:00", f" {hours(n)}"][
            (n % 2) + (n == 50) * 2
        ],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_range_of_times_uses_the_index(sampling, mode, db, form):
    declared, stored = FORMS[form]
    db.t.insert_many({"_id": n, "seen": stored(n)} for n in range(1000))
    db.t.create_index("seen")
    sampling().execute(f"CREATE MAPPING t (*, seen {declared}; CREATE VIEW v AS FROM t")
    con = sampling(pushdown=mode)
    day = "SELECT _id, seen FROM v WHERE seen::DATE = '2025-03-03' ORDER BY 1"
    assert con.execute(day).fetchall() == [(n, hours(n)) for n in range(48, 72)]
    assert mode == "off" or examined(db, lambda: con.execute(day)) < 100
    assert con.execute("SELECT _id FROM t WHERE seen = ?", [hours(50)]).fetchall() == [(50,)]
    assert con.execute("SELECT count(*) FROM t WHERE seen <> ?", [hours(5)]).fetchone() == (999,)
    assert con.execute("SELECT _id FROM t ORDER BY seen DESC LIMIT 2").fetchall() == [
        (999,),
        (998,),
    ]
    assert con.execute("SELECT min(seen), max(seen) FROM t").fetchone() == (hours(0), hours(999))
    assert con.execute("DELETE FROM t WHERE seen < ?", [hours(7)]).rowcount == 7


def test_an_epoch_is_written_as_a_number(connect, db):
    db.t.insert_one({"_id": 1, "seen": Int64(SECONDS), "day": START})
    con = connect(autocommit=True)
    con.execute("CREATE TEMP MAPPING t (*, seen TIMESTAMP EPOCH SECONDS)")
    con.execute("UPDATE t SET day = seen, seen = day + INTERVAL 1 HOUR")
    con.execute("INSERT INTO t (_id, seen) VALUES (2, ?)", [START + timedelta(seconds=0.25)])
    con.execute("INSERT INTO t (_id, seen) SELECT 3, day FROM t WHERE _id = 1")
    assert [repr(each["seen"]) for each in db.t.find()] == [
        repr(each) for each in (Int64(SECONDS + 3600), SECONDS + 0.25, Int64(SECONDS))
    ]
    assert db.t.find_one(1)["day"] == START


def test_undefined_is_null_in_a_declared_column_and_in_a_copy(connect, mode, db):
    undefined = RawBSONDocument(encode({"_id": 2, "n": None}).replace(b"\x0an\0", b"\x06n\0"))
    db.t.insert_many([{"_id": 1, "n": 5}, undefined])
    con = connect(autocommit=True, pushdown=mode)
    con.execute("CREATE TABLE copy AS FROM t; CREATE TEMP MAPPING t (_id INT, n INT)")
    for table in ("t", "copy"):
        assert con.execute(f"SELECT _id FROM {table} WHERE n IS NULL").fetchall() == [(2,)]
        assert con.execute(f"SELECT count(*) FROM {table} WHERE n <> 1").fetchall() == [(1,)]


def test_a_copy_of_a_mapped_timestamp_can_be_read(connect, db):
    db.t.insert_one({"_id": 1, "seen": Timestamp(SECONDS, 1)})
    con = connect(autocommit=True)
    con.execute("CREATE TEMP MAPPING t (*, seen TIMESTAMP); CREATE TABLE copy AS FROM t")
    assert con.execute("FROM copy").fetchall() == [(1, START)]


def test_an_epoch_in_another_unit_is_a_mismatch(con, db):
    db.t.insert_one({"_id": 1, "seen": SECONDS * 1000})
    con.execute("CREATE TEMP MAPPING t (*, seen TIMESTAMP EPOCH SECONDS)")
    with pytest.raises(mongosql.DataError, match=r'"seen" of the document with _id 1 .* unit'):
        con.execute("FROM t")


@pytest.mark.parametrize("other", ["1.50", 1.5, 1])
def test_a_write_keeps_every_digit(connect, mode, db, other):
    db.t.insert_many([{"_id": 1, "price": "12345678901234567.89"}, {"_id": 2, "price": other}])
    con = connect(autocommit=True, pushdown=mode)
    con.execute(f"CREATE TEMP MAPPING t (*, price DECIMAL(20, 2)) {CAST}")
    con.execute("UPDATE t SET price = price + 1")
    assert db.t.find_one(1)["price"] == Decimal128("12345678901234568.89")
