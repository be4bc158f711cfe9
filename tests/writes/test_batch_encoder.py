"""The compiled encoder writes the bytes that PyMongo writes for each row."""

import contextlib

import bson
import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from random_columns import batches

import mongosql
from mongosql.inference.shape import Shape
from mongosql.scan.bson import compiled
from mongosql.schema import BsonType
from mongosql.writes.dml.new_rows import document_builder
from mongosql.writes.encoding.batch_encoder import encode_batch
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.encoding.target_column import TargetColumn

DUCK = duckdb.connect(config={"threads": 1})
TAGS = [set(), set(), {BsonType.LONG}, {BsonType.INT, BsonType.DOUBLE}, {BsonType.OBJECT_ID}]
KEYS = ["a", "_id", "é", "$b", "", "c.d"]


@given(
    batches(),
    st.permutations(KEYS),
    st.lists(st.tuples(st.sampled_from(TAGS), st.booleans()), min_size=5),
)
def test_any_batch(batch, keys, shapes):
    relation = DUCK.from_arrow(pa.Table.from_batches([batch]))
    rows = relation.fetchall()
    columns = [
        TargetColumn(key, (key,), storable(type), Shape(tags, nullable=nullable))
        for key, type, (tags, nullable) in zip(keys, relation.types, shapes, strict=False)
    ]
    with contextlib.suppress(mongosql.DataError):
        if documents := encode_batch(columns, batch, lambda at: [row[at] for row in rows], {}):
            assert documents == list(map(document_builder(columns, None), rows))


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the batches that the compiled encoder was given."""
    sizes, encode = [], compiled.as_documents
    monkeypatch.setattr(
        compiled, "as_documents", lambda *given: sizes.append(given[1]) or encode(*given)
    )
    return sizes


@pytest.mark.parametrize("way", ["arrow", "executemany", "to_sql", "copy", "import"])
def test_every_load_takes_the_compiled_encoder(connect, db, address, run, tmp_path, encoded, way):
    frame, path = pd.DataFrame({"n": [1, 2**40], "s": ["a", "é"]}), tmp_path / "rows.csv"
    frame.to_csv(path, index=False)
    con = connect(autocommit=True, external_access=True)
    con.execute("CREATE TABLE t (n BIGINT, s VARCHAR)")
    con.register("frame", frame)
    engine = sqlalchemy.create_engine(address.replace("mongodb", "mongosql", 1))
    {
        "arrow": lambda: con.execute("INSERT INTO t (n, s) FROM frame"),
        "executemany": lambda: con.executemany(
            "INSERT INTO t (n, s) VALUES (?, ?)", frame.values.tolist()
        ),
        "to_sql": lambda: frame.to_sql("t", engine, if_exists="append", index=False),
        "copy": lambda: con.execute(f"COPY t (n, s) FROM '{path}' (HEADER)"),
        "import": lambda: run("import", path, "--into", "t"),
    }[way]()
    engine.dispose()
    assert sum(encoded) == 2
    assert [(d["n"], d["s"]) for d in db.t.find()] == [(1, "a"), (2**40, "é")]


def test_what_the_compiled_encoder_leaves_to_python(connect, db):
    con = connect(autocommit=True)
    db.create_collection("t")
    con.execute("INSERT INTO t SELECT 1 AS _id, TIMESTAMP '12000-01-01' AS far")
    stored = db.t.with_options(
        bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
    )
    assert [(int(stored.find_one()["far"]),)] == DUCK.sql(
        "SELECT epoch_ms(TIMESTAMP '12000-01-01')"
    ).fetchall()
    db.create_collection("large")
    with pytest.raises(mongosql.DataError, match="too large"):
        con.execute("INSERT INTO large SELECT repeat('x', 17000000) AS s")
    con.register("broken", pa.table({"s": pa.array([b"\xff"]).view(pa.string())}))
    with pytest.raises(mongosql.DataError):
        con.execute("INSERT INTO large FROM broken")
    assert db.large.count_documents({}) == 0
