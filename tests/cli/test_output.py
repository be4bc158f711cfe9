"""CSV and JSON Lines that Arrow makes by the column, against DuckDB's values one by one."""

import csv
import io
import json
import types

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given
from random_columns import NESTED, batches

from mongosql.cli import output
from mongosql.dbapi.column_text import cell_encoder
from mongosql.dbapi.json_text import as_json
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.interface import Result, ResultSchema, RowReader
from mongosql.options import Options

DUCK = EmbeddedDuckDB(Options())


def written(write, relation, batch, *options):
    schema = ResultSchema(relation.columns, relation.types)
    reader = RowReader(
        Result(schema, batch.schema, [batch]), schema, types.SimpleNamespace(duck=DUCK)
    )
    out = io.BytesIO()
    write(reader, out, *options)
    return out.getvalue().decode()


def check(relation, batch):
    rows = relation.fetchall()
    lines = [as_json(dict(zip(relation.columns, row, strict=True))) + "\n" for row in rows]
    assert written(output.write_json_lines, relation, batch) == "".join(lines)
    text = written(output.write_csv, relation, batch, ",", False)
    encoders = list(map(cell_encoder, relation.types))
    cells = [
        [
            "" if value is None else encode(value)
            for encode, value in zip(encoders, row, strict=True)
        ]
        for row in rows
    ]
    assert list(csv.reader(io.StringIO(text, newline=""))) == [relation.columns, *cells]


@given(batches(NESTED))
def test_any_batch(batch):
    with DUCK.cursor() as cursor:
        check(cursor.from_arrow(pa.Table.from_batches([batch])), batch)


def test_the_types_that_only_duckdb_makes():
    sql = """SELECT '00000000-0000-0000-0000-000000000001'::UUID a, 'x,y'::ENUM('x,y') b,
        [2::HUGEINT ** 70]::HUGEINT[] c, row(1, 'a') d, [1, 2]::INT[2] e, MAP {1: 'a'} f, NULL g,
        TIME '01:02:03' h, {at: INTERVAL 40 DAYS} i, INTERVAL 2 DAYS j, []::VARCHAR[][] k,
        TIMESTAMP_NS '2020-01-02 03:04:05.5' l, 'infinity'::DATE m, 18446744073709551615::UBIGINT n"""
    relation = duckdb.sql(sql.replace("{at:", "{'at':"))
    check(relation, relation.to_arrow_table().to_batches()[0])


@pytest.mark.parametrize("text", ['{"a":1.10}', '{\n "a": [1,\r\n2]}', '[NaN, "nan"]', '"\\n"'])
def test_a_json_value_is_nested_on_one_line(text):
    relation = duckdb.sql("SELECT {v: $1::JSON} AS s", params=[text])
    line = written(output.write_json_lines, relation, relation.to_arrow_table().to_batches()[0])
    assert line.count("\n") == 1
    found = json.loads(line, parse_float=str, parse_constant=pytest.fail)
    assert found == {"s": {"v": json.loads(text, parse_float=str, parse_constant=str)}}
