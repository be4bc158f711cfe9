"""read_bson gives what the same documents give from MongoDB, with no server."""

import gzip
import struct
import uuid
from datetime import datetime

import bson
import pytest
from bson import Binary, Decimal128, ObjectId
from click.testing import CliRunner
from odd_documents import COUNT, RARE, SAMPLE, fill, outcome

import mongosql
from mongosql.cli.main import main

USUAL = {"at": datetime(2024, 1, 2), "n": 1, "p": Decimal128("1.5"), "box": {"tags": ["a"]}}


def dump(path, documents):
    data = b"".join(map(bson.encode, documents))
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
    return f"read_bson('{path}')"


@pytest.fixture
def alone():
    with mongosql.connect(external_access=True, sample_size=SAMPLE) as con:
        yield con


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("mongosql.scan.dump_files.CHUNK_BYTES", 1000)


@pytest.mark.parametrize("name", ["t.bson", "t.bson.gz"])
@pytest.mark.parametrize(
    ("rare", "sql"),
    [
        ({**USUAL, "id": ObjectId()}, "FROM {} ORDER BY _id"),
        ({**USUAL, "n": 2.5}, "SELECT sum(n), max(p), min(box.tags[1]) FROM {} WHERE n >= 1"),
        ({"box": {"size": 2}}, f"SELECT box FROM {{}} WHERE _id = {RARE}"),
        ({"extra": 5}, "SELECT max(extra) FROM {}"),
        ({"n": "n/a"}, "SELECT n, count(*) FROM {} GROUP BY n ORDER BY 2"),
        ({"n": "n/a"}, "SELECT _id FROM {} WHERE n = 'n/a'"),
        (USUAL, "SELECT count(*) FROM {0} a JOIN {0} b USING (_id)"),
        (USUAL, "DESCRIBE FROM {}"),
    ],
)
def test_a_file_reads_as_its_collection_does(alone, sampling, db, tmp_path, name, rare, sql):
    fill(db.t, USUAL, rare)
    table = dump(tmp_path / name, db.t.find())
    rows, warnings = outcome(alone, sql.format(table))
    expected, expected_warnings = outcome(sampling(), sql.format("t"))
    assert (rows, len(warnings)) == (expected, len(expected_warnings))


def test_a_stray_in_a_sum_names_the_file_and_the_document(alone, db, tmp_path):
    fill(db.t, USUAL, {"n": "n/a"})
    with pytest.raises(
        mongosql.DataError, match=rf't\.bson, the field "n" .* _id {RARE}.*TRY_CAST'
    ):
        alone.execute(f"SELECT sum(n) FROM {dump(tmp_path / 't.bson', db.t.find())}")


def test_a_pattern_reads_a_dump_without_its_metadata(alone, tmp_path):
    dump(tmp_path / "a.bson", [{"a": 1}])
    dump(tmp_path / "b.bson.gz", [{"b": "x"}])
    dump(tmp_path / "empty.bson", [])
    (tmp_path / "a.metadata.json").write_text("{}")
    assert alone.execute(f"FROM read_bson(path := '{tmp_path}/*')").fetchall() == [
        (1, None),
        (None, "x"),
    ]
    assert alone.execute(f"FROM read_bson('{tmp_path}/empty.bson')").fetchall() == []


def test_a_file_that_has_changed_gets_a_new_schema(alone, tmp_path):
    for value in (1, "text"):
        assert alone.execute(f"FROM {dump(tmp_path / 't.bson', [{'v': value}])}").fetchall() == [
            (value,)
        ]


SIZE = len(bson.encode({"n": 1}))


@pytest.mark.parametrize("count", [3, 500], ids=["in the sample", "beyond it"])
@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (bson.encode({"n": 1})[:-2], "is truncated: the document at offset {}"),
        (b"\x0c", "is truncated: the document at offset {}"),
        (struct.pack("<i", -5) + b"more", "no BSON document at offset {}"),
        (bson.encode({"n": 1}).replace(b"\x10", b"\x77"), "the document at offset {} is damaged"),
    ],
)
def test_a_damaged_file_is_an_error_that_names_the_offset(alone, tmp_path, count, ending, said):
    (tmp_path / "t.bson").write_bytes(bson.encode({"n": 1}) * count + ending)
    with pytest.raises(mongosql.DataError, match=said.format(count * SIZE)):
        alone.execute(f"SELECT sum(n) FROM read_bson('{tmp_path}/t.bson')").fetchall()


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (gzip.compress(bson.encode({"n": 1}) * 500, mtime=0)[:-4], "truncated.*offset"),
        (b"plain", "not valid gzip"),
    ],
)
def test_a_damaged_gzip_file(alone, tmp_path, data, said):
    (tmp_path / "t.bson.gz").write_bytes(data)
    with pytest.raises(mongosql.DataError, match=said):
        alone.execute(f"FROM read_bson('{tmp_path}/t.bson.gz')").fetchall()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("'nowhere/*'", "finds no .bson"),
        ("?", "must be literals"),
        ("'a', 'b'", "takes only"),
        ("file := 'a'", 'no argument "file"'),
    ],
)
def test_a_wrong_call(alone, call, said):
    with pytest.raises(mongosql.ProgrammingError, match=said):
        alone.execute(f"FROM read_bson({call})", ["a"] * call.count("?"))


def test_it_needs_external_access(con, tmp_path):
    with pytest.raises(mongosql.ProgrammingError, match="external_access"):
        con.execute(f"FROM {dump(tmp_path / 't.bson', [{'n': 1}])}")


@pytest.mark.filterwarnings("ignore::mongosql.Warning")
def test_a_dump_is_restored_as_it_was_stored(sampling, db, tmp_path):
    fill(db.t, USUAL, {"n": "n/a", "raw": Binary(b"a", 9)})
    table = dump(tmp_path / "t.bson", db.t.find())
    assert (
        sampling(external_access=True).execute(f"CREATE TABLE u AS FROM {table}").rowcount == COUNT
    )
    assert list(db.u.find()) == list(db.t.find())


def test_a_connection_without_a_server(alone, tmp_path):
    for sql in [
        "FROM orders",
        "FROM shop.orders",
        "SHOW TABLES",
        "CREATE TABLE t (n INT)",
        "INSERT INTO t VALUES (1)",
    ]:
        with pytest.raises(mongosql.ProgrammingError, match="has no server"):
            alone.execute(sql)
    assert alone.execute("BEGIN; SELECT 42").fetchall() == [(42,)]
    alone.commit()
    with pytest.raises(mongosql.InterfaceError, match='"tls" needs a MongoDB URI'):
        mongosql.connect(tls=True)
    key = uuid.uuid4()
    table = dump(tmp_path / "t.bson", [{"k": Binary.from_uuid(key, 5)}])
    with mongosql.connect(external_access=True, uuidRepresentation="javaLegacy") as con:
        assert con.execute(f"FROM {table}").fetchall() == [(key,)]


def test_the_command_line_needs_no_uri_for_a_file(tmp_path):
    def query(sql):
        return CliRunner().invoke(main, ["query", sql], env={"MONGOSQL_URI": None})

    assert query(f"FROM {dump(tmp_path / 't.bson', [{'n': 1}])}").stdout.split() == ["n", "1"]
    assert (query("FROM orders").exit_code, "Give a URI" in query("FROM orders").stderr) == (
        2,
        True,
    )


def test_explain_counts_the_files(alone, tmp_path):
    dump(tmp_path / "a.bson", [{"a": 1}])
    dump(tmp_path / "b.bson", [{"a": 2}])
    plan = alone.execute(f"EXPLAIN FROM read_bson('{tmp_path}/*')").fetchone()[1]
    assert "files: 2 files of BSON, read whole" in plan


def test_a_value_from_a_recursive_query_keeps_its_stored_type(connect, db, tmp_path):
    values = [ObjectId("65" * 12), "66" * 12]
    table = dump(tmp_path / "t.bson", [{"v": value} for value in values])
    connect(external_access=True, autocommit=True).execute(
        f"CREATE TABLE u AS WITH RECURSIVE r AS (SELECT v FROM {table} UNION SELECT v FROM r)"
        " FROM r ORDER BY v"
    )
    assert [document["v"] for document in db.u.find()] == values
