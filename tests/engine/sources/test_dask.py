import math
import os
import signal
import threading
from datetime import datetime, timedelta
from decimal import Decimal

import distributed
import duckdb
import mixed_ids
import pyarrow as pa
import pytest
from bson import Decimal128
from servers import eventually, failing

import mongosql
from mongosql.engine.sources import dask_scan

ROWS = [
    {
        "_id": n,
        "k": n % 5 or None,
        "big": 2**62 - n,
        "x": n / 8,
        "price": Decimal(n) / 100 + Decimal("0.00"),
        "at": datetime(2025, 1, 1) + timedelta(hours=n),
        "s": {"name": "aAbé"[n % 4], "tags": ["t"] * (n % 3)},
    }
    for n in range(6000)
]


@pytest.fixture(scope="module")
def executor():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture(scope="module")
def data(client):
    client.on_dask.t.insert_many({**row, "price": Decimal128(row["price"])} for row in ROWS)
    yield "on_dask"
    client.drop_database("on_dask")


@pytest.fixture
def con(connect, executor, data):
    return connect(executor=executor, database=data)


def expected(sql, parameters=()):
    table = pa.Table.from_pylist(ROWS)
    table = table.set_column(4, "price", table["price"].cast(pa.decimal128(38, 2)))
    with duckdb.connect() as duck:
        duck.register("t", table)
        return duck.execute(sql, parameters).fetchall()


def same(found, wanted):
    rows = zip(sorted(found, key=repr), sorted(wanted, key=repr), strict=True)
    pairs = [pair for both in rows for pair in zip(*both, strict=True)]
    return all(math.isclose(a, b) if type(a) is float else a == b for a, b in pairs)


def tasks(executor):
    return sum(executor.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    ("sql", "reduced"),
    [
        ("FROM t", False),
        ("SELECT a._id, b.x FROM t a JOIN t b ON a._id = b.k", False),
        ("SELECT k, median(x) FROM t GROUP BY k", False),
        ("SELECT k, sum(big), avg(price), max(t.at), min(s.name), bool_or(x > 9) FROM t GROUP BY k", True),
        ("SELECT upper(s.name) u, count(*) FROM t WHERE sqrt(x) > 3 GROUP BY u HAVING sum(k) > 4000", True),
        ("SELECT count(*), sum(x), count(DISTINCT coalesce(k, 9)) FROM t WHERE sqrt(x) < 0", True),
        ("SELECT k, s, avg(x) FILTER (sqrt(k) > 1) FROM t GROUP BY ROLLUP (k, s)", True),
        ("SELECT 1, sum(count(k)) OVER () FROM t WHERE sqrt(x) > 3 GROUP BY 1", True),
        ("SELECT DISTINCT len(s.tags), reverse(s.name) FROM t WHERE sqrt(x) > 1", True),
        ("SELECT _id FROM t WHERE x = (SELECT max(sqrt(x)::INT) FROM t)", True),
        ("SELECT k, avg(t.at), max([sqrt(x)]) FROM t GROUP BY k", True),
        ("SELECT count(*) FROM t WHERE t.at < now()::TIMESTAMP + INTERVAL (k) YEAR", False),
        ("SELECT count(*) FROM (SELECT t FROM t WHERE sqrt(x) > 1 GROUP BY t)", False),
    ],
)  # fmt: skip
@pytest.mark.mostly_slow
def test_the_answers_are_the_local_ones(con, executor, sql, reduced):
    before = tasks(executor)
    assert same(con.execute(sql).fetchall(), expected(sql))
    assert tasks(executor) > before
    assert ("workers:" in str(con.execute(f"EXPLAIN {sql}").fetchall())) == reduced


def test_workers_send_groups_and_lookups_stay_here(con, executor, monkeypatch):
    result, sent = dask_scan._result, []

    def noting(future):
        sent.extend(piece.decoded.batch.num_rows for piece in result(future))
        return result(future)

    monkeypatch.setattr(dask_scan, "_result", noting)
    sql = "SELECT k, sum(sqrt(x) * ?) FROM t GROUP BY k"
    assert same(con.execute(sql, [2]).fetchall(), expected(sql, [2]))
    assert con.execute("SELECT k FROM t WHERE _id = 7").fetchall() == [(2,)]
    assert sent == [5] * 4


def test_mismatches_and_mixed_ids(connect, executor, db):
    db.t.insert_many(mixed_ids.documents(2000))
    db.t.update_one({"n": 1000}, {"$set": {"n": 0.5}})
    con = connect(executor=executor, readers=7, sample_size=5)
    total = sum(range(2000)) - 1000 + 0.5
    sql = "SELECT sum(greatest(n, sqrt(0))), count(*) FROM {}"
    assert con.execute(sql.format("t")).fetchall() == [(total, 2000)]
    con.execute("CREATE TEMPORARY MAPPING m EXTERNAL NAME t (n BIGINT)")
    with pytest.raises(mongosql.DataError, match="does not fit BIGINT"):
        con.execute(sql.format("m"))


def test_errors_are_the_local_ones(con, client):
    with pytest.raises(mongosql.DataError, match="out of range"):
        con.execute("SELECT sum(big::INT) FROM t")
    con.execute("FROM t")
    with (
        failing(client, ["aggregate"], skip=1, errorCode=8),
        pytest.raises(mongosql.OperationalError, match="MongoDB reports"),
    ):
        con.execute("FROM t")


def test_a_lazy_frame(con, executor):
    frame = con.dask_frame("SELECT _id, k, price, s FROM t WHERE _id >= ?", [3], partitions=4)
    assert (frame.npartitions, str(frame.dtypes["k"])) == (4, "Int64")
    assert frame.k.sum().compute() == sum(row["k"] or 0 for row in ROWS[3:])
    first = frame.compute().sort_values("_id").iloc[0]
    assert (first.price, first.s["name"]) == (Decimal("0.03"), "é")


def test_a_worker_dies(con, executor, client):
    sql = "SELECT k, count(*), sum(sqrt(x)) FROM t GROUP BY k"
    con.execute(sql)
    pids = executor.run(os.getpid)

    def kill():
        busy = eventually(
            lambda: [worker for worker, keys in executor.processing().items() if keys]
        )
        os.kill(pids[busy[0]], signal.SIGKILL)

    killer = threading.Thread(target=kill)
    with failing(client, ["aggregate"], times=99, blockConnection=True, blockTimeMS=500):
        killer.start()
        found = con.execute(sql).fetchall()
    killer.join()
    assert same(found, expected(sql))
    executor.wait_for_workers(2)
    assert executor.run(os.getpid) != pids
