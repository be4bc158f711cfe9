"""Compression, and the commands of a first statement, for a server that is far away."""

import pytest
from bson import ObjectId
from pymongo import monitoring
from relay import Distant

ZLIB, ZSTD = 2, 3


class Commands(monitoring.CommandListener):
    def __init__(self):
        self.sent = []

    def started(self, event):
        self.sent.append(event.command)

    def succeeded(self, event):
        pass

    failed = succeeded


@pytest.fixture
def far(client, monkeypatch):
    monkeypatch.setattr("mongosql.scan.client.distance.TUNNEL_SECONDS", 0.005)
    with Distant(client.address) as relay:
        yield relay


@pytest.mark.parametrize(
    ("options", "compressor"),
    [({}, ZSTD), ({"compressors": "zlib"}, ZLIB), ({"compressors": []}, None)],
)
def test_a_distant_server_gets_zstd_unless_the_user_has_chosen(
    db, connect, far, options, compressor
):
    db.t.insert_one({"_id": 1})
    with connect(uri=far.uri, **options) as con:
        assert con.execute("FROM t").fetchall() == [(1,)]
    assert set(far.compressors) == {None, compressor}


def test_a_server_on_this_machine_gets_no_compression(db, client, connect):
    db.t.insert_one({"_id": 1})
    with Distant(client.address) as relay, connect(uri=relay.uri) as con:
        assert con.execute("FROM t").fetchall() == [(1,)]
        assert set(relay.compressors) == {None}


def test_a_distant_server_gives_the_same_sample_in_fewer_commands(db, connect, far):
    db.t.insert_many({"_id": n, f"k{n // 7}": n} for n in range(700))
    near, commands = connect(sample_size=50), Commands()
    with connect(uri=far.uri, sample_size=50, event_listeners=[commands]) as con:
        assert con.execute("DESCRIBE t").fetchall() == near.execute("DESCRIBE t").fetchall()
    assert sum("aggregate" in command for command in commands.sent) == 3


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_the_latest_rows_and_their_names_take_one_command(db, connect, far, join, monkeypatch):
    monkeypatch.setattr("mongosql.catalog.catalog.TRUSTED_SECONDS", 100)
    monkeypatch.setattr("mongosql.engine.statements.prepared_select.TRUSTED_SECONDS", 100)
    ids = [ObjectId(f"{n:02}ab" * 6) for n in range(100)]
    db.people.insert_many({"_id": id, "name": f"p{n}"} for n, id in enumerate(ids))
    db.people.insert_many({"_id": ObjectId(), "name": "other"} for _ in range(6000))
    db.visits.insert_many({"_id": n, "person": ids[n % 100]} for n in range(6000))
    commands = Commands()
    sql = f"SELECT v._id, name FROM visits v {join} people p ON p._id = person ORDER BY 1 DESC LIMIT 3"
    with connect(uri=far.uri, event_listeners=[commands]) as con:
        for _ in range(3):  # The first run, and then the prepared plan.
            commands.sent.clear()
            assert con.execute(sql).fetchall() == [(5999, "p99"), (5998, "p98"), (5997, "p97")]
            assert sum("$lookup" in str(command) for command in commands.sent) == 1
        assert len(commands.sent) == 1


def test_a_large_grouping_is_measured_and_runs_on_the_server(db, connect, far, monkeypatch):
    monkeypatch.setattr("mongosql.engine.scans.statistics.TableStatistics._probe", lambda *_: 1e5)
    db.t.insert_many({"items": [{"k": n % 3, "v": n}]} for n in range(6000))
    sql = "SELECT i.k, count(*) FROM t, unnest(items) AS u(i) GROUP BY 1 ORDER BY 1"
    with connect(uri=far.uri) as con:
        assert "MongoDB groups" in con.execute(f"EXPLAIN {sql}").fetchone()[1]
        assert con.execute(sql).fetchall() == [(0, 2000), (1, 2000), (2, 2000)]
