import random
import threading
from concurrent.futures import ThreadPoolExecutor

import mixed_ids
import pytest
from servers import failing

import mongosql

COUNT = 400
SQL = "SELECT n FROM t"


@pytest.fixture
def shared(connect, db, lease_table, caplog):
    caplog.set_level("ERROR", "mongosql.leases")
    db.t.insert_many(mixed_ids.documents(COUNT))

    def shared(sql=SQL, application="app", **terms):
        cursor = connect(lease_table=lease_table, application=application).cursor()
        return cursor.execute_shared(sql, **{"job": "j", "partitions": 3, **terms})

    return shared


def numbers(rows):
    return sorted(n for (n,) in rows)


FETCHES = {
    "iteration": list,
    "fetchall": lambda cursor: cursor.fetchall(),
    "fetchmany": lambda cursor: [r for rows in iter(lambda: cursor.fetchmany(7), []) for r in rows],
    "df": lambda cursor: [(n,) for n in cursor.df().n],
    "batches": lambda c: [(r["n"],) for batch in c.fetch_record_batch() for r in batch.to_pylist()],
}


@pytest.mark.parametrize("fetch", FETCHES.values(), ids=FETCHES)
@pytest.mark.mostly_slow
def test_three_readers_share_the_rows(shared, fetch):
    cursors = [shared(lease_seconds=3) for _ in range(3)]
    firsts = [cursor.fetchone() for cursor in cursors]
    with ThreadPoolExecutor(3) as pool:
        rest = [row for rows in pool.map(fetch, cursors) for row in rows]
    assert numbers(firsts + rest) == list(range(COUNT))
    late = shared()
    assert (late.description[0].name, late.fetchall()) == ("n", [])


def test_a_reader_resumes_from_checkpoints(shared):
    with shared() as first:
        seen = [first.fetchone() for _ in range(COUNT // 2)]
    rest = shared().fetchall()
    assert set(numbers(seen + rest)) == set(range(COUNT))
    assert seen[-1] in rest
    assert len(rest) < COUNT * 0.9


def test_rows_count_as_delivered_only_when_more_are_asked_for(shared):
    with shared() as first:
        assert 0 < len(first.fetchmany(COUNT)) < COUNT
    assert numbers(shared().fetchall()) == list(range(COUNT))


def test_a_fetchall_that_fails_has_delivered_nothing(shared, monkeypatch):
    first, convert, batches = (
        shared(),
        mongosql.engine.results.row_reader.RowReader._convert,
        iter(range(3)),
    )

    def interrupted(self, batch):
        if next(batches, None) is None:
            raise KeyboardInterrupt
        return convert(self, batch)

    with monkeypatch.context() as patch, first:
        patch.setattr(mongosql.engine.results.row_reader.RowReader, "_convert", interrupted)
        with pytest.raises(KeyboardInterrupt):
            first.fetchall()
    assert numbers(shared().fetchall()) == list(range(COUNT))


def test_a_dropped_cursor_gives_up_its_lease(shared):
    shared(lease_seconds=3600).fetchone()
    assert numbers(shared().fetchall()) == list(range(COUNT))


def test_all_read_the_published_snapshot_and_schema(shared, db):
    shared("FROM t").close()
    db.t.update_many({}, {"$set": {"n": "changed", "new": 1}})
    assert sorted(n for _, n in shared("FROM t").fetchall()) == list(range(COUNT))


def test_a_job_has_one_query(shared):
    with pytest.raises(mongosql.ProgrammingError, match='no column "m"'):
        shared("SELECT m FROM t")
    shared().close()
    shared("SELECT  n\nFROM t; -- the same").close()
    shared("FROM t", application="other").close()
    with pytest.raises(mongosql.ProgrammingError, match='already a job "j" with another query'):
        shared("FROM t")


def test_a_passing_failure_is_tried_again(shared, client):
    cursor = shared(lease_seconds=1)
    with failing(client, ["aggregate"], times=2, errorCode=8):
        assert numbers(cursor.fetchall()) == list(range(COUNT))


@pytest.mark.parametrize(
    ("code", "said"), [(8, "MongoDB reports"), (239, "no longer has the snap")]
)
def test_a_lasting_failure_fails_the_job(shared, client, code, said):
    cursor = shared(lease_seconds=1)
    with (
        failing(client, ["aggregate"], times=100, errorCode=code),
        pytest.raises(mongosql.OperationalError, match=f'"j" has failed.*{said}'),
    ):
        cursor.fetchall()
    with pytest.raises(mongosql.OperationalError, match="has failed or was closed"):
        cursor.fetchall()
    with pytest.raises(mongosql.OperationalError, match=said):
        shared()


def test_an_error_in_the_data_fails_the_job_at_once(shared):
    with pytest.raises(mongosql.DataError, match=r"has failed.*out of range"):
        shared("SELECT n::TINYINT FROM t").fetchall()


def test_waiting_can_be_cancelled(shared):
    holder, waiter = shared(), shared()
    holder.fetchone()
    threading.Timer(1.5, waiter.cancel).start()
    with pytest.raises(mongosql.OperationalError, match="cancelled"):
        waiter.fetchall()
    holder.close()
    assert numbers(shared().fetchall()) == list(range(COUNT))


def test_long_ids_still_fit_an_item(shared, db):
    chance = random.Random(1)
    db.long.insert_many({"_id": chance.randbytes(9000).hex(), "n": n} for n in range(100))
    assert numbers(shared("SELECT n FROM long", partitions=50).fetchall()) == list(range(100))


@pytest.mark.parametrize("terms", [{"job": ""}, {"job": "x" * 201}, {"lease_seconds": 0}])
def test_wrong_terms(shared, terms):
    with pytest.raises(mongosql.ProgrammingError, match=r"name of a job|A lease lasts"):
        shared(**terms)


def test_it_needs_a_lease_table(con):
    with pytest.raises(mongosql.ProgrammingError, match="lease_table"):
        con.cursor().execute_shared(SQL, job="j")
