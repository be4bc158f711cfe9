"""On documents that fit the schema, a widened filter passes what the plain filter does."""

import math
import os
import random
from datetime import datetime

import pytest
from bson import Decimal128, ObjectId, Timestamp

from mongosql.pushdown.mql import elements
from mongosql.pushdown.mql.match import Match, all_of, any_of, with_each_test
from mongosql.pushdown.mql.other_types import OtherTypes

SEED = int(os.environ.get("MONGOSQL_SEED", "0"))
IDS = [ObjectId(bytes([n] * 12)) for n in (1, 2, 3)]
DAYS = [datetime(2024, 1, day) for day in (1, 2, 3)]
# For each field, its stored values and the constants that it is compared with.
SCALARS = {
    "i": ([1, 2, 3], ["1", "2", "3"]),
    "f": ([0.5, 2, 3.5, math.nan], ["0.5", "2", "3.5"]),
    "d": ([Decimal128("0.50"), Decimal128("2"), 3], ["0.5", "2", "3"]),
    "s": (["1", "a", "ab", "true", "2024-01-01"], ["'1'", "'a'", "'true'", "'2024-01-01'"]),
    "b": ([True, False], ["true", "false"]),
    "o": (IDS, [f"'{id}'" for id in IDS]),
    "t": (DAYS, [f"TIMESTAMP '{day}'" for day in DAYS]),
}
TESTS = ["IS NULL", "IS NOT NULL", "IN ({}, {})", "NOT IN ({}, {})", "BETWEEN {} AND {}"]
TESTS += [f"{operator} {{}}" for operator in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")]


def record(chance, name, depth):
    """A value `v`, its arrays `vs` and `vss`, and more such documents in `box` and `items`."""

    def value():
        return chance.choice([*SCALARS[name][0], None])

    def array(make):
        return chance.choice([None, *[[make() for _ in range(count)] for count in (0, 1, 2, 2)]])

    def inner():
        return record(chance, name, depth - 1) if chance.random() < 0.9 else None

    members = {"v": value(), "vs": array(value), "vss": array(lambda: array(value))}
    if depth:
        members |= {"box": inner(), "items": array(inner)}
    return {key: member for key, member in members.items() if chance.random() < 0.9}


def combined(chance, make):
    parts = [make() for _ in range(chance.choice([1, 2, 2, 3]))]
    condition = parts[0]
    for part in parts[1:]:
        condition = f"({condition} {chance.choice(['AND', 'AND', 'OR'])} {part})"
    return f"NOT ({condition})" if chance.random() < 0.15 else condition


def scalar_test(chance, name, value):
    constants = SCALARS[name][1]
    test = chance.choice(TESTS + ["LIKE 'a%'", "NOT LIKE 'a%'"] * (name == "s"))
    return f"{value} {test.format(chance.choice(constants), chance.choice(constants))}"


def array_test(chance, array, of_element):
    if chance.random() < 0.15:
        return f"{array} IS {chance.choice(['', 'NOT '])}NULL"
    alias = f"e{chance.randrange(10**6)}"
    condition = combined(chance, lambda: of_element(alias))
    return f"len(list_filter({array}, lambda {alias}: {condition})) {chance.choice('>>=')} 0"


def path_tests(chance, name, depth):
    """A function that makes tests of one path in a record, so that they meet in the filter."""
    member = chance.choice(["v", "vs", "vs", "vss", *["box", "items", "items"] * bool(depth)])
    inner = path_tests(chance, name, depth - 1) if member in ("box", "items") else None

    def of_scalar(value):
        return scalar_test(chance, name, value)

    def of_list(array):
        if chance.random() < 0.2:
            return f"list_contains({array}, {chance.choice(SCALARS[name][1])})"
        return array_test(chance, array, of_scalar)

    def test(parent):
        path = f"{parent}.{member}"
        if member == "box":
            return inner(path)
        if member in ("items", "vss"):
            return array_test(chance, path, inner or of_list)
        return of_scalar(path) if member == "v" else of_list(path)

    return test


@pytest.fixture
def widened(monkeypatch):
    """Each plain filter that is widened, with the OtherTypes that does it."""
    pairs, widen = [], OtherTypes.widen

    def recording(self, filter, except_key=""):
        pairs.append((filter, self))
        return widen(self, filter, except_key)

    monkeypatch.setattr(OtherTypes, "widen", recording)
    monkeypatch.setattr("mongosql.pushdown.passes.widen_filters.SMALL", 0)
    return pairs


@pytest.mark.parametrize("name", SCALARS)
def test_random_combinations_of_the_planners_tests(db, connect, widened, name):
    chance = random.Random(f"{SEED}{name}")
    db.t.insert_many({"_id": id, **record(chance, name, 1)} for id in range(50))
    con = connect(pushdown="max")
    for test in TESTS:
        constants = chance.sample(SCALARS[name][1], 2)
        con.execute(f"SELECT _id FROM t WHERE v {test.format(*constants)}")
    atoms = [filter for filter, _ in widened if "v" in elements.keys_in(filter)]
    type = next(other_types.types["v"] for _, other_types in widened if other_types.types)
    # Each path, with the array whose element it is tested in.
    places = {"v": "", "box.v": "", "vs": "vs", "box.vs": "box.vs", "items.v": "items"}

    def at(key, filter):
        return Match(with_each_test(filter, lambda _, tests: Match({key: tests})))

    def draw(key):
        parts = [at(key, atom) for atom in chance.sample(atoms, chance.choice([1, 2, 2, 2, 3]))]
        match = chance.choice([all_of, all_of, all_of, any_of])(parts)
        wrap = chance.choice([elements.wrapped, elements.some_element, elements.no_element])
        return wrap(places[key], match.filter) if places[key] and match.filter else match

    for _ in range(250):
        key = chance.choice(list(places))
        filter = all_of(draw(key) for _ in range(chance.choice([1, 1, 2]))).filter
        other_types = OtherTypes(
            {key: type},
            unindexed=frozenset(chance.choice([[], [key]])),
            unique=frozenset(chance.choice([[], [], [] if places[key] else [key]])),
            lone=frozenset(chance.choice([[], [places[key]]])),
            negated=chance.choice([{}, {key: places[key]}]),
        )
        wider = other_types.widen(filter)
        assert db.t.distinct("_id", wider) == db.t.distinct("_id", filter), (filter, wider)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCALARS)
def test_random_queries(db, connect, widened, name):
    chance = random.Random(f"{SEED}{name}")
    db.t.insert_many({"_id": id, **record(chance, name, 2)} for id in range(120))
    for key in chance.sample(["v", "vs", "vss", "box.v", "items.v", "items.vs"], 3):
        db.t.create_index(key)
    pushed, plain = connect(pushdown="max"), connect(pushdown="off")
    changed = 0
    for _ in range(100):
        test = path_tests(chance, name, 2)
        sql = f"SELECT _id FROM t WHERE {combined(chance, lambda test=test: test('t'))} ORDER BY 1"
        widened.clear()
        rows = pushed.execute(sql).fetchall()
        for filter, other_types in list(widened):
            wider = other_types.widen(filter)
            changed += wider != filter
            assert db.t.distinct("_id", wider) == db.t.distinct("_id", filter), sql
        assert rows == plain.execute(sql).fetchall(), sql
    assert changed


STAMPED = [[DAYS[2], Timestamp(DAYS[0], 0)], [Timestamp(DAYS[2], 0)], [DAYS[1]]]
LATE, EARLY = "e >= '2024-01-03'", "e < '2024-01-02'"


def some(test):
    return f"EXISTS (FROM unnest(x) u(e) WHERE {test})"


@pytest.mark.parametrize(
    ("columns", "values", "where", "expected"),
    [
        (
            't TIMESTAMP EXTERNAL NAME "x", s VARCHAR EXTERNAL NAME "x"',
            ["2024-01-02", "2024-01-03"],
            "t >= '2024-01-01' AND s = '2024-01-02'",
            [0],
        ),
        (
            'n INTEGER EXTERNAL NAME "x", b BOOLEAN EXTERNAL NAME "x"',
            [1, 0, "1"],
            "b AND n = 1",
            [0, 2],
        ),
        ("x DOUBLE[]", [[math.nan, 1.5], [1.5]], f"{some('e > 5')} AND {some('e < 3')}", [0]),
        ("x TIMESTAMP[]", STAMPED, f"{some(LATE)} AND {some(EARLY)}", [0]),
        ("x TIMESTAMP[]", STAMPED, f"NOT {some(LATE)}", [2]),
        ("x TIMESTAMP[]", STAMPED, "NOT list_contains(x, TIMESTAMP '2024-01-03')", [2]),
        (
            "x TIMESTAMP",
            [*DAYS[:2], Timestamp(DAYS[0], 0), Timestamp(DAYS[1], 0)],
            "x >= '2024-01-01' AND x <> '2024-01-02'",
            [0, 2],
        ),
    ],
)
def test_values_in_several_forms(db, connect, columns, values, where, expected):
    db.t.insert_many({"_id": id, "x": value} for id, value in enumerate(values))
    con = connect(pushdown="max")
    rule = "cast" if "EXTERNAL NAME" in columns else "error"
    con.execute(
        f"CREATE TEMPORARY MAPPING m EXTERNAL NAME t (_id INTEGER, {columns})"
        f" OPTIONS ('onMismatch' = '{rule}')"
    )
    rows = con.execute(f"SELECT _id FROM m WHERE {where} ORDER BY 1").fetchall()
    assert [id for (id,) in rows] == expected
