"""Rows that are packed by the column, and statements that reuse a translation, change no result."""

import types

import mysql.connector
import pyarrow as pa
import pytest
from bridge import rows, serving
from hypothesis import given
from hypothesis import strategies as st
from random_columns import NESTED, batches

from mongosql.dbapi.bridge import replies
from mongosql.dbapi.bridge.charsets import UTF8, find_charset
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.interface import Result, ResultSchema, RowReader
from mongosql.options import Options

DUCK = EmbeddedDuckDB(Options())


def payloads(batch, rowcount, charset, binary):
    with DUCK.cursor() as cursor:
        relation = cursor.from_arrow(pa.Table.from_batches([batch]))
        schema = ResultSchema(relation.columns, relation.types)
    engine = types.SimpleNamespace(duck=DUCK, rows=lambda result: RowReader(result, schema, engine))
    session = types.SimpleNamespace(
        engine=engine,
        variables=types.SimpleNamespace(results_charset=charset),
        guard=types.SimpleNamespace(check=lambda: None),
    )
    writer = replies.ReplyWriter(types.SimpleNamespace(write=None, write_all=None), session)
    return list(
        writer.rows(replies.Outcome(Result(schema, batch.schema, [batch], rowcount)), binary)
    )


@given(batches(NESTED), st.sampled_from([UTF8, find_charset("latin1")]), st.booleans())
def test_any_batch(batch, charset, binary):
    """A result of unknown length is packed, and a short one is encoded by mysql-mimic."""
    kept = [
        name
        for name, type in zip(batch.column_names, batch.schema.types, strict=True)
        if not (binary and pa.types.is_timestamp(type))
    ]
    for name in kept:  # A binary time has several forms, so a real client reads those below.
        for chosen in (batch.select([name]), batch.select(kept)):
            try:
                expected = payloads(chosen, len(chosen), charset, binary)
            except AttributeError:  # DuckDB gives text for a date outside Python's calendar.
                continue
            assert payloads(chosen, -1, charset, binary) == expected


@pytest.fixture
def bridge(uri, db):
    db.t.insert_many({"_id": n, "k": n % 7, "s": f"s{n % 5}"} for n in range(300))
    with serving(uri, "-d", db.name, "--writable") as bridge:
        yield bridge


def test_a_client_reads_long_values_and_times_in_both_protocols(bridge):
    sql = """SELECT _id, REPEAT('é', _id * _id), IF(k = 0, NULL, TIMESTAMPADD(MICROSECOND, _id * 999999999, '2024-02-28'))
        FROM t WHERE _id >= {} AND _id < {} ORDER BY 1"""
    with mysql.connector.connect(**bridge.address, use_pure=True) as connection:
        for is_prepared in (False, True):
            with connection.cursor(prepared=is_prepared) as cursor:
                found = []
                for bounds in [(0, 300), (0, 100), (100, 200), (200, 300)]:
                    cursor.execute(sql.format(*bounds))
                    found.append(cursor.fetchall())
            assert found[0] == found[1] + found[2] + found[3]
            assert [row[1] for row in found[0]] == ["é" * n * n for n in range(300)]


def test_statements_that_differ_only_in_constants(bridge, db):
    """A comment keeps a statement from the templates."""
    templates = [
        "SELECT _id, {0} FROM t WHERE k = {1} AND s <> '{2}' ORDER BY 1 LIMIT {0}",
        "SELECT k = {0}, COUNT(*) FROM t WHERE k = '{1}' OR s = '{2}' OR _id < {1} GROUP BY 1 ORDER BY 1",
        "SELECT COUNT(*) FROM t WHERE _id > {0}.5 AND k >= 0{1} AND s > {0}",
    ]
    values = [(1, 2, "s1"), (1, 3, "s2"), (1, 1, "1"), (1, 4, "é"), (2, 4, ""), (2, 10**17, "s3")]
    with bridge.connect() as connection, connection.cursor() as cursor:
        for template in templates:
            answers = {}
            for prefix in ("", "/* */ "):
                for each in values * 2:
                    cursor.execute(prefix + template.format(*each))
                    answer = cursor.description, cursor.fetchall()
                    assert answers.setdefault(each, answer) == answer
        lookup = "SELECT * FROM t WHERE _id = {}"
        assert [rows(connection, lookup.format(n)) for n in (1, 2)] == [
            [(1, 1, "s1")],
            [(2, 2, "s2")],
        ]
        db.t.update_one({"_id": 3}, {"$set": {"k": "odd"}})
        assert rows(connection, lookup.format(3)) == [(3, "odd", "s3")]
        rows(connection, "SET sql_select_limit = 0")
        assert rows(connection, lookup.format(4)) == []
