"""A connection with a time zone. The expected values come from Python's zoneinfo."""

import pickle
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import bson
import duckdb
import pytest
import sqlalchemy
from bson import ObjectId
from odd_documents import RARE, fill, outcome
from servers import examined

import mongosql

TOKYO = "Asia/Tokyo"
NOON = datetime(2025, 6, 1, 12, tzinfo=UTC)
STORED = NOON.replace(tzinfo=None)
LOCAL = datetime(2025, 6, 1, 21)


@pytest.fixture
def con(connect):
    return connect(timezone=TOKYO, autocommit=True)


def moments(start):
    """Every 20 minutes, for some days around a date."""
    first = datetime.combine(start, datetime.min.time(), UTC) - timedelta(days=4)
    return [first + timedelta(minutes=20 * n) for n in range(600)]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/New_York", date(2025, 3, 9)),
        ("America/New_York", date(2025, 11, 2)),
        ("America/Sao_Paulo", date(2017, 10, 15)),  # It had no midnight.
        ("America/Havana", date(2024, 11, 3)),  # It had two.
        ("Australia/Lord_Howe", date(2025, 4, 6)),
        ("Asia/Kathmandu", date(2025, 1, 1)),
    ],
    ids=str,
)
@pytest.mark.mostly_slow
def test_local_days(connect, db, mode, zone, day):
    times = moments(day)
    ids = [ObjectId.from_datetime(moment) for moment in times]
    db.t.insert_many({"_id": id, "box": {"seen": t}} for id, t in zip(ids, times, strict=True))
    db.t.create_index("box.seen")
    days = Counter(moment.astimezone(ZoneInfo(zone)).date() for moment in times)
    con = connect(timezone=zone, pushdown=mode)
    con.execute("CREATE TEMP VIEW v AS SELECT _id, box.seen FROM t")
    for seen in ("seen", "objectid_timestamp(_id)"):
        sql = f"SELECT count(*) FROM v WHERE {seen}::DATE = ?"
        for each in (day, day + timedelta(days=1)):
            assert con.execute(sql, [each]).fetchone() == (days[each],)
        assert mode == "off" or examined(db, lambda sql=sql: con.execute(sql, [day])) < 90
    sql = "SELECT box.seen::DATE, count(*) FROM t GROUP BY ALL"
    assert dict(con.execute(sql).fetchall()) == days
    if mode == "max":
        plan = con.execute(f"EXPLAIN {sql}").fetchone()[1]
        assert "$group" in plan
        assert "timezone" not in plan


def test_no_instant_moves(con, db):
    db.t.insert_one({"_id": 0, "seen": NOON, "box": {"seen": NOON}, "other": None})
    for number, value in enumerate([NOON, LOCAL, str(LOCAL), NOON.isoformat()], 1):
        con.execute("INSERT INTO t (_id, seen) VALUES (?, ?)", [number, value])
    con.executemany("INSERT INTO t (_id, seen) VALUES (?, ?)", [(5, NOON), (6, NOON)])
    con.execute("INSERT INTO t (_id, seen) VALUES (7, ISODate('2025-06-01T12:00:00Z'))")
    con.execute(
        "INSERT INTO t (_id, seen) SELECT 8, box.seen + INTERVAL 0 DAY FROM t WHERE _id = 0"
    )
    con.execute(f"UPDATE t SET other = TIMESTAMP '{LOCAL}', box.seen = ?", [LOCAL])
    con.execute("CREATE TABLE u AS FROM t")
    for collection in (db.t, db.u):
        for key in ("seen", "other", "box.seen"):
            assert collection.distinct(key) == [STORED]
    for value in (NOON, LOCAL):
        assert con.execute("SELECT seen FROM t WHERE seen = ?", [value]).fetchall() == [(NOON,)] * 9
    sql = "SELECT count(*) FROM t WHERE seen = ISODate('2025-06-01T12:00:00Z')"
    assert con.execute(sql).fetchone() == (9,)
    con.execute("UPDATE t SET seen = now()")
    assert abs(db.t.find_one()["seen"].replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(hours=1)


def test_results_are_local(con, db):
    db.t.insert_one({"_id": 1, "seen": NOON, "all": [NOON]})
    for sql in (
        "SELECT seen FROM t",
        "SELECT max(seen) AS seen FROM t",
        'SELECT "all"[1] AS seen FROM t',
    ):
        assert con.execute(sql).fetchone()[0].replace(tzinfo=None) == LOCAL
        assert con.execute(sql).df().seen[0].hour == con.execute(sql).pl()["seen"][0].hour == 21


def test_a_declared_timestamp_is_a_wall_clock_time(con, db, mode):
    con.execute("CREATE TABLE t (wall TIMESTAMP, instant TIMESTAMPTZ, day DATE)")
    for value in (NOON, NOON, LOCAL):
        con.execute("INSERT INTO t VALUES (?, ?, ?)", [value, value, LOCAL.date()])
    expected = {"wall": LOCAL, "instant": STORED, "day": datetime(2025, 6, 1)}
    assert list(db.t.find({}, {"_id": 0})) == [expected] * 3
    sql = "FROM t WHERE wall = $1 AND instant = $1 AND wall = instant AND day < $1"
    for value in (NOON, LOCAL):
        assert con.execute(sql, [value]).fetchall() == [(LOCAL, NOON, LOCAL.date())] * 3


def test_a_date_among_other_kinds(sampling, db, mode):
    fill(db.t, {"v": "soon"}, {"v": NOON})
    con = sampling(timezone=TOKYO, pushdown=mode)
    sql = "SELECT _id, hour(v), v::TIMESTAMPTZ FROM t WHERE v = ?"
    assert outcome(con, sql, [NOON])[0] == outcome(con, sql, [LOCAL])[0] == [(RARE, 21, NOON)]


def test_set_changes_the_zone_of_one_connection(connect, db):
    db.t.insert_one({"_id": 1, "seen": NOON})
    con, sql = connect(), "SELECT seen, seen::VARCHAR FROM t WHERE _id = 1"
    for statement, expected in [
        ("SET TimeZone = 'asia/tokyo'", (NOON, "2025-06-01 21:00:00+09")),
        ("SET TIME ZONE 'UTC'", (NOON, "2025-06-01 12:00:00+00")),
        ("RESET TimeZone", (STORED, "2025-06-01 12:00:00")),
    ]:
        con.execute(statement)
        for _ in range(3):
            assert con.execute(sql).fetchone() == expected
            assert con.execute("SELECT seen FROM t WHERE _id = 1").fetchone() == expected[:1]
        assert connect().execute(sql).fetchone()[0] == STORED


@pytest.mark.parametrize("zone", ["Mars/Olympus", "+05:30", "UTC+05:30", ""])
def test_an_unknown_zone_is_refused(connect, zone):
    with pytest.raises(mongosql.ProgrammingError, match="name of a zone"):
        connect(timezone=zone)
    with pytest.raises(mongosql.ProgrammingError, match="name of a zone"):
        connect().execute("SET TimeZone = ?", [zone])


def test_the_cache_serves_a_zone(connect, db, tmp_path):
    db.t.insert_one({"seen": NOON})
    for zone, hour in [(None, 12), (TOKYO, 21), ("Europe/Berlin", 14)]:
        con = connect(timezone=zone, cache=tmp_path)
        con.execute("CACHE t")
        assert con.execute("SELECT hour(seen) FROM t").fetchall() == [(hour,)]
        assert examined(db, lambda con=con: con.execute("SELECT hour(seen) FROM t")) == 0


def test_a_partition_keeps_its_zone(con, connect, db):
    db.t.insert_one({"seen": NOON})
    [part] = pickle.loads(pickle.dumps(con.partitions("SELECT hour(seen), seen FROM t", 1)))
    assert connect().read_partition(part).fetchall() == [(21, NOON)]


def test_a_sync_keeps_its_zone(con, connect, db, tmp_path):
    path = tmp_path / "copy.duckdb"
    sync = {"into": path, "table": "t", "key": "_id", "once": True}
    sql = "SELECT _id, hour(seen) AS local, seen FROM t"
    for id in (1, 2):
        db.t.insert_one({"_id": id, "seen": NOON})
        con.sync(sql, **sync)
    with duckdb.connect(path) as copy:
        assert copy.sql("FROM t ORDER BY 1").fetchall() == [(1, 21, NOON), (2, 21, NOON)]
    with pytest.raises(mongosql.DataError, match=f"time zone {TOKYO}"):
        connect().sync(sql, **sync)


def test_every_way_in_takes_a_zone(db, address, run, tmp_path):
    db.t.insert_one({"seen": NOON})
    engine = sqlalchemy.create_engine(
        f"{address.replace('mongodb', 'mongosql', 1)}&timezone={TOKYO}"
    )
    with engine.connect() as connection:
        table = sqlalchemy.Table("t", sqlalchemy.MetaData(), autoload_with=connection)
        assert (
            connection.scalar(sqlalchemy.select(table.c.seen).where(table.c.seen == NOON)) == NOON
        )
    engine.dispose()
    (tmp_path / "t.bson").write_bytes(bson.encode({"seen": NOON}))
    for source in ("t", f"read_bson('{tmp_path}/t.bson')"):
        result = run("query", "--timezone", TOKYO, "--format", "csv", f"SELECT seen FROM {source}")
        assert "2025-06-01 21:00:00+09" in result.output
