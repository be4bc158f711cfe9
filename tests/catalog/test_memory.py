"""What a process keeps between statements is bounded, whatever large values they have."""

import gc
import json
import tracemalloc

import pytest
from cachetools import LRUCache
from odd_documents import RARE, fill

from mongosql.catalog import catalog, metadata
from mongosql.engine.context import prepared
from mongosql.process_cache import ProcessCache
from mongosql.sql import query_tree

LARGE = 200_000


def stages(number):
    return json.dumps([{"$match": {"s": {"$ne": f"{number}{'y' * LARGE}"}}}])


def by_parameter(con, number):
    con.execute("SELECT _id FROM read_pipeline('t', ?)", [stages(number)]).fetchall()


def by_literal(con, number):
    con.execute(f"SELECT _id FROM read_pipeline('t', '{stages(number)}')").fetchall()


def by_mapping(con, number):
    options = f"OPTIONS ('pipeline' = '{stages(number)}')"
    con.execute(f"CREATE TEMPORARY MAPPING m{number} EXTERNAL NAME t {options}")
    con.execute(f"FROM m{number} WHERE _id = 1").fetchall()
    con.execute(f"DROP MAPPING m{number}")


def by_filter(con, number):
    con.execute(f"SELECT _id AS c{number} FROM t WHERE s = ?", [stages(number)]).fetchall()


def by_list(con, number):
    values = [f"{number} {item:01000}" for item in range(LARGE // 1000)]
    con.execute(f"SELECT _id AS c{number} FROM t WHERE s IN ?", [values]).fetchall()


def by_lookup(con, number):
    con.execute(f"SELECT s AS c{number} FROM t WHERE _id = 1 AND s <> ?", [stages(number)])


def by_update(con, number):
    con.autocommit = True
    con.execute(f"UPDATE t AS t{number} SET s = 'x' WHERE _id = 1 AND s <> ?", [stages(number)])


@pytest.mark.parametrize(
    "run",
    [
        by_mapping,
        by_filter,
        by_list,
        by_lookup,
        by_update,
        *(pytest.param(run, marks=pytest.mark.slow) for run in (by_parameter, by_literal)),
    ],
)
@pytest.mark.mostly_slow
def test_large_values_do_not_pile_up(con, db, monkeypatch, run):
    monkeypatch.setattr(catalog, "PIPELINE_SCHEMA_BYTES", 5 * LARGE)
    monkeypatch.setattr(metadata, "_entries", ProcessCache(LRUCache(5 * LARGE, lambda e: e.size)))
    monkeypatch.setattr(prepared, "ALL_PLANS_BYTES", 3 * LARGE)
    for function in (query_tree._serialized, query_tree._written):
        monkeypatch.setattr(function.cache, "_Cache__maxsize", 3 * LARGE)
    db.t.insert_many({"_id": n, "s": "x"} for n in range(10))

    def held_after(numbers):
        for number in numbers:
            run(con, number)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    run(con, 0)
    tracemalloc.start()
    try:
        early = held_after(range(1, 6))
        assert held_after(range(6, 16)) - early < 5 * LARGE
    finally:
        tracemalloc.stop()


def test_a_schema_stays_while_it_is_needed(sampling, db, monkeypatch):
    monkeypatch.setattr(catalog, "COLLECTION_SCHEMA_BYTES", 0)
    for name in "tuv":
        fill(db[name], {"v": 1}, {"v": 1.5, "rare": 1})
    con = sampling()
    con.execute("ANALYZE v")
    joined = f"SELECT t.v + u.v FROM t JOIN u USING (_id) WHERE _id = {RARE}"
    assert con.execute(joined).fetchall() == [(3,)]
    assert "rare" in [row[0] for row in con.execute("DESCRIBE v")]
