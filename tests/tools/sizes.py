"""Work on data that is large in one respect, each at a size that can be chosen.

tests/tools/run sizes [NAME...] prints time and memory at a tenth of each size and at all
"""

import json
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pymongo
import pytest
from servers import major_version

import mongosql
from mongosql import localserver


def server():
    """One on which no stage spills to disk, as is the default before MongoDB 6.0."""
    no_disk = ["--setParameter=allowDiskUseByDefault=false"] if major_version() >= 6 else []
    return localserver.replica_set(*no_disk)


class Case(NamedTuple):
    size: int
    load: object  # Takes a database and a size.
    check: object  # Takes a connection and a size.
    options: dict


CASES = {}


def case(size, load, **options):
    def add(check):
        CASES[check.__name__] = Case(size, load, check, options)
        return check

    return add


def one(con, sql, *parameters):
    [row] = con.execute(sql, parameters).fetchall()
    return row


def load_texts(db, size):
    db.t.insert_many({"_id": n, "n": n, "text": "abc"[n] * size} for n in range(3))


@case(2**24 - 100, load_texts, autocommit=True)
def document_bytes(con, size):
    assert con.execute("FROM t ORDER BY _id").fetchall() == [
        (n, n, "abc"[n] * size) for n in range(3)
    ]
    assert one(con, "SELECT max(text), sum(n) FROM t") == ("c" * size, 3)
    assert con.execute("SELECT count(*) FROM t GROUP BY text").fetchall() == [(1,)] * 3
    assert con.execute("INSERT INTO t VALUES (3, 3, ?)", ["d" * size]).rowcount == 1
    if major_version() < 5:  # There an update cannot hold both the old value and the new one.
        con.execute("BEGIN")
    assert (
        con.execute("UPDATE t SET text = reverse(replace(text, 'a', 'e')) WHERE n = 0").rowcount
        == 1
    )
    con.commit()
    assert one(con, "SELECT _id FROM t WHERE text = ?", "e" * size) == (0,)


def load_array(db, size):
    db.t.insert_one({"_id": 0, "items": list(range(size))})


@case(1_000_000, load_array)
def array_items(con, size):
    assert one(con, "SELECT sum(item) FROM t, unnest(items) AS u(item)") == (sum(range(size)),)
    assert one(con, "SELECT items FROM t") == (list(range(size)),)


def nested(levels, leaf):
    for level in range(levels - 1):
        leaf = [leaf] if level % 3 == 1 else {"a": leaf}
    return leaf


def load_nested(db, size):
    db.t.insert_many({"_id": n, "a": nested(size, n)} for n in range(200))


@case(100, load_nested, autocommit=True)
def levels(con, size):
    con.execute("ANALYZE t")
    con.execute("INSERT INTO t SELECT -1 - _id, a FROM t")
    found = con.execute("SELECT to_json(a) FROM t WHERE _id IN (7, -8)").fetchall()
    assert [json.loads(text) for (text,) in found] == [nested(size, 7)] * 2
    assert len(con.execute("FROM t").df()) == 400


def load_fields(db, size):
    db.t.insert_many({"_id": n} | {f"f{at}": n + at for at in range(size)} for n in range(50))


@case(5000, load_fields, autocommit=True)
def fields(con, size):
    assert one(con, "FROM t WHERE _id = 7") == (7, *range(7, 7 + size))
    assert one(con, f"SELECT sum(f{size - 1}) FROM t WHERE f0 < 2") == (2 * size - 1,)
    assert con.execute("SELECT * EXCLUDE (_id) FROM t ORDER BY f1 * 2").df().shape == (50, size)
    assert len(con.execute("ANALYZE t; DESCRIBE t").fetchall()) == size + 1
    assert con.execute("INSERT INTO t SELECT * REPLACE (-1 AS _id) FROM t LIMIT 1").rowcount == 1
    assert con.execute("UPDATE t SET f1 = f2 // 2").rowcount == 51


def load_keys(db, size):
    db.t.insert_many(
        {"_id": n, "seen": {f"user {key}": key for key in range(n, n + 10)}}
        for n in range(0, size, 10)
    )


@case(1_000_000, load_keys)
def distinct_field_names(con, size):
    sql = "SELECT count(DISTINCT e.key), sum(e.value) FROM t, unnest(map_entries(seen)) AS u(e)"
    assert one(con, sql) == (size, sum(range(size)))
    assert one(con, "ANALYZE t; SELECT max(seen['user 77']) FROM t") == (77,)


def load_numbers(db, size):
    for name in "tu":
        db[name].insert_many({"_id": n, "k": f"key {n}"} for n in range(size))


@case(1_000_000, load_numbers, pushdown="max")
def distinct_values(con, size):
    assert one(con, "SELECT count(*), max(n) FROM (SELECT k, count(*) n FROM t GROUP BY k)") == (
        size,
        1,
    )
    assert one(con, "SELECT count(*) FROM t JOIN u USING (_id) WHERE t.k <> ''") == (size,)


@case(100_000, lambda db, size: load_numbers(db, 20_000))
def values_of_in(con, size):
    wanted = range(20_000 - 500, 20_000 - 500 + size)
    for sql, parameters in [
        (f"_id IN ({', '.join(map(str, wanted))})", ()),
        (f"k IN ({', '.join('?' * size)})", [f"key {n}" for n in wanted]),
        ("_id IN ?", [list(wanted)]),
    ]:
        assert one(con, f"SELECT count(*) FROM t WHERE {sql}", *parameters) == (500,)


@case(300, lambda db, size: load_numbers(db, 100))
def mentions_of_tables(con, size):
    united = " UNION ALL ".join(f"SELECT _id FROM t WHERE _id <> {n}" for n in range(size))
    assert one(con, f"SELECT count(*) FROM ({united})") == (size * 100 - min(size, 100),)
    joins = " ".join(f"JOIN t t{n} ON t{n}._id = t{n - 1}._id" for n in range(1, size // 10))
    assert one(con, f"SELECT count(*) FROM u t0 {joins}") == (100,)


def load_kilobytes(db, size):
    db.t.insert_many({"_id": n, "g": n % 2, "text": f"{n:01000}"} for n in range(size // 1000))


@case(120_000_000, load_kilobytes, pushdown="max")
def aggregate_bytes(con, size):
    sql = "SELECT list(text), string_agg(text, ''), count(DISTINCT text) FROM t WHERE g = 0"
    items, joined, count = one(con, sql)
    assert (sum(map(len, items)), len(joined), count) == (size // 2, size // 2, size // 2000)
    assert one(con, "SELECT count(*) FROM (SELECT DISTINCT text FROM t)") == (size // 1000,)


def load_megabytes(db, size):
    db.t.insert_many({"_id": n, "n": n % 7, "text": "x" * 2**20} for n in range(size))
    db.t.create_index("n")


@case(300, load_megabytes, readers=3)
def megabyte_documents(con, size):
    assert one(con, "SELECT count(*), sum(len(text)) FROM t WHERE n >= 0") == (size, size * 2**20)
    con.execute("CREATE TEMPORARY MAPPING m EXTERNAL NAME t (n BIGINT, text VARCHAR)")
    assert one(con, "SELECT count(*) FROM m a JOIN m b USING (n) WHERE a.n > 7") == (0,)
    assert one(con, "SELECT len(text) FROM t ORDER BY n DESC, _id LIMIT 1") == (2**20,)
    assert len(con.partitions("FROM t", 4)) > 1
    batches = con.execute("SELECT upper(text) FROM t").fetch_record_batch()
    assert max(batch.nbytes for batch in batches) < 100 * 2**20


def load_join(db, size):
    for name in "tu":
        db[name].insert_many({"_id": n, "text": f"{n:01000}"} for n in range(size // 1000))


@case(400_000_000, load_join, memory_limit="200MB")
def join_bytes(con, size):
    sql = "SELECT count(*), sum(len(t.text || u.text)) FROM t JOIN u ON t._id = u._id + 1"
    assert one(con, sql) == (size // 1000 - 1, (size // 1000 - 1) * 2000)


def load_columns(db, size):
    db.t.insert_one({f"k{n}": 1 for n in range(size)})


@case(1_000_000, load_columns)
def refused_columns(con, size):
    with pytest.raises(mongosql.NotSupportedError, match="more than 10,000 different fields"):
        con.execute("FROM t")


@case(8_000_000, lambda db, size: None)
def refused_values(con, size):
    with pytest.raises(mongosql.ProgrammingError, match="more than 1,000,000 words"):
        con.execute(f"SELECT 1 IN ({'1,' * size}1)")


@case(40_000_000, lambda db, size: db.t.insert_one({"text": ""}))
def refused_document(con, size):
    with pytest.raises(mongosql.DataError, match="16 MB"):
        con.execute("INSERT INTO t (text) VALUES (?)", ["x" * size])


def megabytes(what="VmHWM"):
    return int(re.search(rf"{what}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(uri, database, name, size):
    """Seconds, and the megabytes beyond those of a process that has run one small query."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_measured, uri, database, name, size).result()


def _measured(uri, database, name, size):
    with mongosql.connect(uri, database, **CASES[name].options) as con:
        con.execute("FROM range(3)").df()
        before, started = megabytes("VmRSS"), time.perf_counter()
        CASES[name].check(con, size)
        return time.perf_counter() - started, megabytes() - before


def main(names):
    with server() as uri, pymongo.MongoClient(uri) as client:
        for name in names or CASES:
            figures = []
            for size in [CASES[name].size // 10] * ("refused" not in name) + [CASES[name].size]:
                client.drop_database("sizes")
                CASES[name].load(client.sizes, size)
                figures.append(measure(uri, "sizes", name, size))
            (short, less), (long, more) = figures[0], figures[-1]
            growth = f"{long / short:5.1f} x time{more / less:5.1f} x memory" * (len(figures) > 1)
            print(f"{name:<22}{size:>12,}{long:6.1f} s{more:6.0f} MB{growth}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
