"""A prepared plan returns and stores what the same statement does with `prepare=False`."""

import random
import warnings
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from bson import Int64, ObjectId
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from odd_documents import COUNT, SAMPLE, fill

import mongosql
from mongosql.engine.runtime.running_statement import RunningStatement

START = datetime(2024, 1, 1)
RUNS = 16  # of each statement
SETUP = """
    CREATE TEMP VIEW slim AS SELECT k, n + 1 AS m, st.a FROM t;
    CREATE TEMP MACRO twice(x) AS x * 2
"""
# Each with the kinds of its parameters.
STATEMENTS = {
    "SELECT n, s FROM t WHERE _id = ?": "key",
    "FROM t WHERE k = ?": "key",
    "SELECT upper(s), twice(n), st FROM t WHERE k = ?": "key",
    "FROM slim WHERE k = ?": "key",
    "SELECT count(*) FROM t WHERE g = ?": "group",
    "SELECT sum(n), max(x) FROM t WHERE g = ?": "group",
    "SELECT s, count(*) FROM t WHERE g = ? GROUP BY s ORDER BY s": "group",
    "SELECT _id, seen FROM t WHERE g = ? ORDER BY seen DESC LIMIT 3": "group",
    "SELECT _id, k FROM t WHERE k > ? ORDER BY k LIMIT 4": "key",
    "SELECT _id FROM t WHERE k BETWEEN ? AND ? AND s <> ? ORDER BY _id": "key key text",
    "SELECT i.sku, i.qty FROM t, unnest(items) AS u(i) WHERE k = ? ORDER BY ALL": "key",
    "SELECT a.n, b.s FROM t a JOIN t b ON b.k = a.g WHERE a._id = ?": "key",
    "SELECT n FROM t WHERE ref = ?": "id",
    "UPDATE t SET n = ? WHERE k = ?": "number key",
    "UPDATE t SET n = n + 1, s = ? WHERE g = ?": "text group",
    "UPDATE t SET x = x * ?, st.a = ? WHERE _id = ?": "number number key",
    "UPDATE t SET st = ? WHERE _id = ?": "struct key",
    "UPDATE t SET tags = list_append(tags, ?) WHERE _id = ?": "text key",
    "UPDATE t SET tags = ? || tags, n = length(s) WHERE k = ?": "texts key",
    "UPDATE t SET items = list_prepend({'sku': ?, 'qty': ?}, items) WHERE k = ?": "text number key",
    "UPDATE t SET n = n + 1 WHERE _id = ? RETURNING n, st": "key",
    "UPDATE t SET s = ? WHERE _id = ? AND n > 0 RETURNING upper(s), *": "text key",
    "DELETE FROM t WHERE k = ?": "key",
    "DELETE FROM t WHERE _id = ? RETURNING *": "key",
    "INSERT INTO t (_id, k, st) VALUES (?, ?, ?) RETURNING st, n": "new new struct",
    "INSERT INTO t (_id, k, tags) VALUES (?, ?, [?]), (?, ?, ?)": "new new text new new texts",
    "INSERT INTO t (_id, k, n) VALUES (?, ?, ?) ON CONFLICT (_id) DO UPDATE SET n = excluded.n": "any new number",
    "INSERT INTO t (_id, k, n) VALUES (?, ?, ?) ON CONFLICT (k) DO UPDATE SET n = n + excluded.n": "new any number",
    "INSERT INTO t (_id, k) VALUES (?, ?) ON CONFLICT (_id) DO NOTHING": "any new",
    "INSERT OR REPLACE INTO t (_id, k, st) VALUES (?, ?, ?)": "any new struct",
}  # fmt: skip


def ref(n):
    return ObjectId(f"{n:024x}")


def usual(n):
    return {
        "k": n,
        "g": n // 4,
        "n": n % 7,
        "x": n / 4,
        "s": f"s{n % 3}",
        "ref": ref(n),
        "seen": START + timedelta(hours=n * 37 % COUNT),
        "st": {"a": n, "b": "b"},
        "tags": ["a"][: n % 2],
        "items": [{"sku": "p", "qty": n % 5}],
    }


def without(name):
    return lambda document: {key: value for key, value in document.items() if key != name}


ODDITIES = [
    *map(without, ["n", "x", "st", "tags", "items", "seen"]),
    *(lambda d, name=name: d | {name: None} for name in ["n", "s", "st", "tags", "seen"]),
    lambda d: d | {"n": Int64(5), "x": 3},
    lambda d: d | {"n": 2**31 - 1, "x": float("nan")},
    lambda d: d | {"n": 1.5},
    lambda d: d | {"n": "7", "s": 7},
    lambda d: d | {"k": str(d["k"]), "ref": str(d["ref"])},
    lambda d: d | {"g": str(d["g"])},
    lambda d: d | {"_id": str(d["k"])},
    lambda d: d | {"tags": "a", "st": 1},
    lambda d: d | {"st": {"a": 1, "c": 2}, "extra": 1},
    lambda d: d | {"items": [None, {"qty": Int64(1), "more": 1}]},
]
ODD_KEYS = range(121, 128)


class Values:
    """Draws parameters. Most are plain, and some keys are those of the odd documents."""

    def __init__(self, chance):
        self._chance = chance
        self._fresh = iter(range(1000, 10**6))

    def draw(self, kind, is_usual):
        chance = self._chance
        key = (
            chance.choice(ODD_KEYS)
            if not is_usual and chance.random() < 0.4
            else chance.randrange(100)
        )
        plain, *others = {
            "key": [key, str(key), float(key), None, -1],
            "new": [next(self._fresh)],
            "any": [chance.choice([key, key, next(self._fresh)]), str(key)],
            "group": [key // 4, None, -1],
            "id": [str(ref(key)), "none"],
            "number": [chance.randrange(9), None, 2**40, 0.5, Decimal("1.50"), "3"],
            "text": [chance.choice(["s1", "$n", ""]), None],
            "texts": [["y", "z"], [], None, [None]],
            "struct": [{"a": key, "b": "c"}, {"a": None, "b": None}, {"b": "c"}, None],
        }[kind]
        return (
            chance.choice(others) if others and not is_usual and chance.random() < 0.15 else plain
        )


def outcome(con, sql, parameters):
    try:
        with warnings.catch_warnings(action="ignore"):
            cursor = con.execute(sql, parameters)
            return repr(
                (cursor.description, cursor.description and cursor.fetchall(), cursor.rowcount)
            )
    except mongosql.Error as error:
        return type(error)
    finally:
        con.rollback() if con._session.catalog.transaction.is_aborted else con.commit()


def stored(collection):
    return [bytes(d.raw) for d in collection.with_options(DEFAULT_RAW_BSON_OPTIONS).find()]


@pytest.fixture
def twins(client, db):
    other = client[f"{db.name}_twin"]
    yield db, other
    client.drop_database(other)


def compare(connect, twins, monkeypatch, sql, seed):
    chance, tally, call = random.Random(f"{seed} {sql}"), Counter(), RunningStatement.call
    monkeypatch.setattr(
        RunningStatement, "call", lambda *given: tally.update(["general"]) or call(*given)
    )
    odd = {key: chance.choice(ODDITIES)(usual(key)) for key in ODD_KEYS}
    connections = []
    for database, prepare in zip(twins, (True, False), strict=True):
        database.t.drop()
        fill(database.t, usual, odd)
        database.t.create_index("k", unique=True)
        for name in ("g", "ref"):
            database.t.create_index(name)
        options = {"sample_size": SAMPLE, "autocommit": seed % 2 == 0, "prepare": prepare}
        connections.append(connect(database=database.name, **options))
        connections[-1].execute(SETUP)
    values, prepared_runs = Values(chance), 0
    for run in range(RUNS):
        parameters = [values.draw(kind, run < 4) for kind in STATEMENTS[sql].split()]
        tally.clear()
        ours = outcome(connections[0], sql, parameters)
        prepared_runs += tally["general"] <= (seed % 2) + ("upper(s), *" in sql)
        assert ours == outcome(connections[1], sql, parameters), (parameters, odd)
        if not sql.startswith(("SELECT", "FROM")):
            assert stored(twins[0].t) == stored(twins[1].t), (parameters, odd)
    for connection in connections:
        connection.close()
    return prepared_runs


@pytest.mark.parametrize(("seed", "sql"), list(enumerate(STATEMENTS)))
@pytest.mark.mostly_slow
def test_prepared_runs_are_alike(connect, twins, monkeypatch, seed, sql):
    assert compare(connect, twins, monkeypatch, sql, seed) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("sql", STATEMENTS)
def test_prepared_runs_are_alike_for_more_seeds(connect, twins, monkeypatch, sql):
    for seed in range(100, 106):
        with monkeypatch.context() as patch:
            compare(connect, twins, patch, sql, seed)
