"""Every format that is written is whole and reads back, and a CSV file loses nothing on import."""

import functools
import json
import os
import subprocess
import sys
import uuid
from datetime import datetime

import duckdb
import pyarrow.parquet as pq
import pytest
from bson import Binary, Decimal128, Int64, ObjectId, json_util
from odd_documents import COUNT, RARE, SAMPLE, fill

import mongosql

DAY = datetime(2024, 3, 1, 12, 0, 0, 123000)
KEY = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")


def values(number):
    return {
        "id": ObjectId(f"{number:024x}"),
        "at": DAY,
        "raw": b"\0\xff" * number,
        "key": Binary.from_uuid(KEY),
        "price": Decimal128("99999999999999.99"),
        "x": [0.1 + 0.2, float("inf"), 1e300][number],
        "long": Int64(2**60 + number),
        "ok": bool(number),
        "text": ['two\r\n"lines", é', "", "007"][number],
        "any": [{"k": [1]}, 3, "s"][number],
        "by_day": {f"2024-01-0{number + 1}": ObjectId(f"{number:024x}")},
    }


@pytest.mark.parametrize("made", ["by SQL", "by a document"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "ejson"])
def test_our_own_file_reads_back(run, db, tmp_path, suffix, made):
    db.t.insert_many(
        {"_id": ObjectId(), **values(n), "box": values(n), "items": [values(n), None]}
        for n in range(3)
    )
    run("query", "FROM t", "-o", tmp_path / f"u.{suffix}")
    if made == "by SQL":
        run("query", "CREATE TABLE u AS FROM t LIMIT 0")
    else:
        db.u.insert_many(
            {**document, "_id": ObjectId(bytes([n] * 12))} for n, document in enumerate(db.t.find())
        )
    run("import", tmp_path / f"u.{suffix}")
    assert list(db.u.find({"_id": {"$in": db.t.distinct("_id")}}).sort("_id")) == list(db.t.find())


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_copy_reads_back(run, db, tmp_path, suffix):
    db.t.insert_many({"_id": ObjectId(), **values(n), "box": {"at": DAY}} for n in range(3))
    path, options = tmp_path / f"t.{suffix}", "(ALLOW_QUOTED_NULLS false)" * (suffix == "csv")
    run(
        "query",
        f"COPY t TO '{path}'; CREATE TABLE u AS FROM t LIMIT 0; COPY u FROM '{path}' {options}",
    )
    assert list(db.u.find()) == list(db.t.find())


def test_nested_json_is_not_quoted(run, db):
    db.t.insert_many([{"_id": 1, "a": {"v": {"k": [1e300]}}}, {"_id": 2, "a": {"v": "s"}}])
    lines = run("query", "SELECT a, [a.v] AS l FROM t", "-f", "jsonl").stdout.splitlines()
    assert json.loads(lines[0]) == {"a": {"v": {"k": [1e300]}}, "l": [{"k": [1e300]}]}
    assert run("query", "SELECT a FROM t WHERE _id = 2").stdout.split()[1] == '"{""v"":""s""}"'


@pytest.mark.parametrize("command", ["query", "export"])
def test_parquet_has_its_types_for_json_and_uuids(run, db, tmp_path, command):
    key = Binary.from_uuid(KEY)
    db.t.insert_many(
        [{"_id": 1, "j": {}, "box": {"keys": [key, None]}}, {"_id": 2, "j": 1, "box": None}]
    )
    run(
        command,
        "FROM t",
        *(["--to", tmp_path] if command == "export" else ["-o", tmp_path / "t.parquet"]),
    )
    with duckdb.connect() as duck:
        read = duck.read_parquet(str(tmp_path / "*.parquet"))
        assert list(map(str, read.types)) == ["BIGINT", "JSON", "STRUCT(keys UUID[])"]
        assert read.fetchall() == [(1, "{}", {"keys": [KEY, None]}), (2, "1", None)]


def test_extended_json_is_canonical(run, db):
    db.t.insert_one({"_id": 1, **values(1)})
    written = json.loads(run("query", "SELECT *, 1.5::DOUBLE AS new FROM t", "-f", "ejson").stdout)
    expected = json_util.dumps(
        {**db.t.find_one(), "new": 1.5}, json_options=json_util.CANONICAL_JSON_OPTIONS
    )
    assert written == json.loads(expected)
    assert run("query", "DELETE FROM t WHERE false", "-f", "ejson").stderr == "0 rows\n"
    assert run("query", "SHOW TABLES", "-f", "ejson").stdout == '{"name":"t"}\n'


def test_extended_json_refuses_a_key_that_would_become_a_type(run, db, tmp_path):
    db.t.insert_one({"_id": 1, "price": "$5", "rule": {"$oid": "ab" * 12}})
    assert '"rule"' in run("query", "FROM t", "-o", tmp_path / "t.ejson", code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_string_of_extended_json_stays_a_string(run, db, tmp_path):
    db.t.insert_one({"_id": 1, "at": DAY})
    (tmp_path / "t.json").write_text('{"_id": {"$numberInt": "2"}, "at": "2024-01-01"}')
    run("import", tmp_path / "t.json")
    assert db.t.find_one(2)["at"] == "2024-01-01"


@pytest.mark.parametrize("route", ["query", "export", "COPY"])
def test_a_copy_that_streams_has_the_rare_fields(run, db, tmp_path, monkeypatch, route):
    connect = functools.partial(mongosql.connect, sample_size=SAMPLE, buffer_size=1)
    monkeypatch.setattr(mongosql, "connect", connect)
    monkeypatch.setattr("mongosql.scan.cursors.wire.FIRST_BATCH", 10)
    fill(db.t, {"a": {"x": 1}}, {"a": {"x": 1.5, "y": 2}, "b": True})
    path = tmp_path / "t.parquet"
    arguments = {
        "query": ["query", "FROM t", "-o", path],
        "export": ["export", "FROM t", "--to", tmp_path],
        "COPY": ["query", f"COPY t TO '{path}'"],
    }
    run(*arguments[route])
    rows = {row["_id"]: row for row in pq.read_table(tmp_path).to_pylist()}
    assert len(rows) == COUNT
    assert rows[RARE] == {"_id": RARE, "a": {"x": 1.5, "y": 2}, "b": True}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
@pytest.mark.parametrize("format", ["csv", "table", "ejson", "parquet"])
def test_a_full_disk_under_redirected_output(address, format):
    command = [sys.executable, "-m", "mongosql", "query", address, "FROM range(3)", "-f", format]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: Cannot write the output: No space left on device.\n"


@pytest.fixture
def load(run, db, tmp_path):
    """Imports CSV into t, and gives what the command reports."""

    def load(text, *options, code=0):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return run("import", tmp_path / "t.csv", *options, code=code).stderr

    return load


def column(db, name):
    return [document.get(name) for document in db.t.find()]


def test_dotted_headers_reach_nested_fields(load, db):
    first = {
        "_id": ObjectId(),
        "home": {"zip": "01", "geo": {"x": 1.5}},
        "tags": ["a"],
        "sales": {"2023": 1},
    }
    db.t.insert_one(first)
    load(
        f"_id,home.zip,home.geo.x,home.new,tags.0,tags.1,sales.2024\nObjectId({'ab' * 12}),12,2.5,7,b,c,3\n"
    )
    assert db.t.find_one(ObjectId("ab" * 12), {"_id": False}) == {
        "home": {"zip": "12", "geo": {"x": 2.5}, "new": 7},
        "tags": ["b", "c"],
        "sales": {"2024": 3},
    }
    assert '"tags.x" leads nowhere' in load("tags.x\n1\n", code=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"a.b": 1, "l.0": 2, "l.1": 3, "y.2024": 4, "No.": 5}),
        (["--nest"], {"a": {"b": 1}, "l": [2, 3], "y": {"2024": 4}, "No.": 5}),
    ],
)
def test_dotted_headers_of_a_new_table(load, db, options, expected):
    load("a.b,l.0,l.1,y.2024,No.\n1,2,3,4,5\n", *options)
    assert db.t.find_one({}, {"_id": False}) == expected


@pytest.mark.parametrize(
    ("cells", "stored", "said"),
    [
        (
            ["99999999999999.99", "1"],
            [Decimal128("99999999999999.99"), Decimal128("1.00")],
            'DECIMAL(38,2), since "99999999999999.99" in line 2',
        ),
        (
            ["0.5", "9007199254740993"],
            [Decimal128("0.5"), Decimal128("9007199254740993.0")],
            "in line 3",
        ),
        (
            ["1", "0.30000000000000004"],
            [1, 0.1 + 0.2],
            'DOUBLE, since "0.30000000000000004" in line 3',
        ),
        (["1e-320", "1e999"], None, 'VARCHAR, since "1e999" in line 3'),
        (["5", '"12E34"'], ["5", "12E34"], 'VARCHAR, since "12E34" in line 3 is in quotes'),
        (["12E34"], [12e34], "DOUBLE"),
        (
            ["1", "n/a", "2"],
            None,
            'VARCHAR, since "n/a" in line 3 is not a number, unlike 2 of the 3',
        ),
        (["kg", "1.5"], None, '"kg" in line 2 is not a number'),
        (["$5", "$6"], None, 'VARCHAR, since "$5" in line 2'),
        (["2024-01-01", "soon"], None, '"soon" in line 3 is not a time'),
        (['"[1,{""a"":2}]"'], [[1, {"a": 2}]], "JSON"),
        (["[x]"], None, "VARCHAR"),
    ],
)
def test_each_column_keeps_its_digits_and_says_why(load, db, cells, stored, said):
    assert said in load("v\n" + "\n".join(cells))
    assert column(db, "v") == (stored or cells)


def test_null_names_the_cells_that_have_no_value(load, db):
    load("n,s\n1,#DIV/0!\n n/a,a\n#DIV/0!,b\n", "--null", "n/a", "--null", "#DIV/0!")
    assert (column(db, "n"), column(db, "s")) == ([1, None, None], [None, "a", "b"])


@pytest.mark.parametrize(
    ("cell", "said"),
    [("n/a", '"n/a" in line 3 does not fit'), ("99999999999999.99", "more digits than a double")],
)
def test_a_cell_that_does_not_fit_the_table_is_named(load, db, cell, said):
    db.t.insert_one({"v": 0.5})
    assert said in load(f"v\n1\n{cell}\n", code=1)
    assert db.t.count_documents({}) == 1


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("Sales\nv,w\n1,2\n", 1),
        ("Sales,\n\nv,w\n1,2\n", 2),
        ("Sales\r\nv;w\r\n1;2\r\n", 1),
        ("Sales\nin March\nv\tw\n1\t2\n", 2),
        ("sep=;\nSales\nv;w\n1;2\n", 1),
    ],
)
def test_a_title_is_refused_with_the_option_that_skips_it(load, db, text, rows):
    assert f"--skip {rows};" in load(text, code=1)
    load(text, "--skip", rows)
    assert list(db.t.find({}, {"_id": False})) == [{"v": 1, "w": 2}]
