"""The compiled converter gives the Python values that DuckDB's own client gives."""

import gc

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given
from random_columns import NESTED, batches

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.python_rows import python_rows
from mongosql.engine.results.result import ResultSchema
from mongosql.options import Options
from mongosql.scan.bson import compiled


class Duck(EmbeddedDuckDB):
    _root = duckdb.connect(config={"threads": 1})


DUCK = Duck(Options())


def check(batch):
    with DUCK.cursor() as cursor:
        relation = cursor.from_arrow(pa.Table.from_batches([batch]))
        rows = python_rows(batch, ResultSchema(relation.columns, relation.types), DUCK)
        assert repr(rows) == repr(relation.fetchall())
    return rows


@given(batches(NESTED))
def test_any_batch(batch):
    assert compiled.AVAILABLE
    check(batch)


@pytest.mark.parametrize("zone", ["UTC", "Australia/Lord_Howe", "America/New_York"])
def test_instants_around_a_repeated_hour(zone):
    sql = "SELECT unnest(range(TIMESTAMPTZ '2025-04-05', '2025-11-04', INTERVAL 50 MINUTE))"
    duck = Duck(Options(timezone=zone))
    with duck.cursor(duck.settings) as cursor:
        relation = cursor.sql(sql)
        [batch] = relation.to_arrow_table().combine_chunks().to_batches()
        rows = python_rows(batch, ResultSchema(relation.columns, relation.types), duck)
        assert repr(rows) == repr(cursor.sql(sql).fetchall())


@pytest.mark.parametrize("available", [True, False])
def test_many_rows_with_columns_that_only_duckdb_converts(monkeypatch, available):
    monkeypatch.setattr(compiled, "AVAILABLE", available)
    sql = """SELECT range % 5000, (range % 4999)::VARCHAR, DATE '0001-01-01' + (range * 331)::INT,
        range / 7, [range], range::DECIMAL(9, 1) FROM range(11000)"""
    rows = check(duckdb.sql(sql).to_arrow_table().combine_chunks().to_batches()[0])
    assert gc.is_tracked(rows[0])  # Its list could become part of a cycle.
