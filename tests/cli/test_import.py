"""A file's values arrive exactly, in a new table and in an existing one, or a cell is named."""

import gzip
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import bson
import openpyxl
import pandas as pd
import pytest
from bson import Decimal128, Int64
from click.testing import CliRunner

from mongosql.cli.main import main

DAY = datetime(2024, 3, 1, 12)


@pytest.fixture
def load(run, db, tmp_path):
    def load(content, *options, name="t.csv", code=0):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run("import", tmp_path / name, *options, code=code).stderr

    return load


def documents(db):
    return list(db.t.find({}, {"_id": False}))


def numbers(chance):
    """Some values, how they are written, and the options that this needs."""
    scale, digits = chance.choice([0, 0, 2, 3, 9]), chance.choice([1, 4, 7, 16, 19, 22])
    values = [Decimal(chance.randrange(-(10**digits), 10**digits)).scaleb(-scale) for _ in "abc"]
    spell, options = chance.choice(
        [
            ("{:f}".format, []),
            ("{:e}".format, []),
            (lambda value: f"{value:f}".removeprefix("0") or "0", []),
            ("{:,f}".format, ["--decimal-mark", "."]),
            (lambda value: f"{value:,f}".translate({44: ".", 46: ","}), ["--decimal-mark", ","]),
        ]
    )
    return values, list(map(spell, values)), options


def times(chance):
    values = [DAY + timedelta(minutes=chance.randrange(-(10**7), 10**7)) for _ in "abc"]
    zone = timezone(timedelta(minutes=chance.choice([0, 120, -570])))
    format = chance.choice(
        [
            *("%Y-%m-%d %H:%M:%S %z", "%Y-%m-%dT%H:%M%z", "%Y-%m-%dT%H:%M:%S.%f%z"),
            *("%Y-%m-%d %H:%M UTC", "%Y-%m-%d %H:%M:%S", "%d %b %Y %I:%M %p", "%Y/%m/%d %H:%M"),
            *("!%d/%m/%y %H:%M", "!%Y%m%d%H%M", "!%B %d, %Y at %H.%M", "!%m/%d/%Y %H:%M %z"),
        ]
    )
    shown = [v.replace(tzinfo=UTC).astimezone(zone) if "%z" in format else v for v in values]
    options = ["--date-format", format[1:]] if format[0] == "!" else []
    return values, [value.strftime(format.lstrip("!")) for value in shown], options


TABLES = {
    numbers: [None, 1, 0.5, Decimal128("1.5"), "INTEGER", "DECIMAL(12, 2)", "DOUBLE", "FLOAT"],
    times: [None, DAY, "TIMESTAMP", "TIMESTAMPTZ", "DATE"],
}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
def test_a_value_is_equal_or_refused(connect, db, tmp_path, address, seed):
    chance, con, accepted = random.Random(seed), connect(autocommit=True), 0
    cases = [(draw, table) for draw, tables in TABLES.items() for table in tables] * 2
    for number, (draw, table) in enumerate(cases):
        values, texts, options = draw(chance)
        if isinstance(table, str):
            con.execute(f"CREATE TABLE t{number} (_id INT, v {table})")
        elif table is not None:
            db[f"t{number}"].insert_one({"_id": -1, "v": table})
        path = tmp_path / f"t{number}.csv"
        path.write_text("_id|v\n" + "".join(f"{at}|{text}\n" for at, text in enumerate(texts)))
        result = CliRunner().invoke(main, ["import", address, str(path), *options])
        stored = [each["v"] for each in db[f"t{number}"].find({"_id": {"$gte": 0}})]
        if result.exit_code:
            assert table is not None, (texts, result.output)
            assert (stored, '"v"' in result.output, " in line " in result.output) == (
                [],
                True,
                True,
            )
        else:
            accepted += 1
            if table == "FLOAT":
                stored = [text for (text,) in con.execute(f"SELECT v::TEXT FROM t{number}")]
            assert [v if draw is times else Decimal(str(v)) for v in stored] == values, table
    assert accepted > len(cases) / 3


@pytest.mark.parametrize(
    ("known", "cells", "options", "expected"),
    [
        (1, [".5", "+2.25", "007"], [], [0.5, 2.25, 7]),
        (True, ["yes", "0"], [], [True, False]),
        (b"a", ["00FF10", "AB"], [], [b"\0\xff\x10", b"\xab"]),
        (b"a", ["DEADBEEF"], ["--binary", "hex"], [b"\xde\xad\xbe\xef"]),
        (b"a", ["AAAA"], ["--binary", "base64"], [b"\0\0\0"]),
        (None, ["1.2.10", "2.0.11"], [], ["1.2.10", "2.0.11"]),
        (None, ["1234567890123456789"], [], [Int64(1234567890123456789)]),
        (None, ["9999999999999999999"], [], [Decimal128("9999999999999999999")]),
        (None, ["10.11.12"], ["--type", "V=VARCHAR"], ["10.11.12"]),
        (None, ["12.5"], ["--type", "v=DECIMAL(9, 2)"], [Decimal128("12.50")]),
        (None, ["007"], ["--type", "v=INT"], [7]),
        (None, ["2024-03-01 12:00:00.250000"], [], [DAY.replace(microsecond=250_000)]),
        (DAY, ["2024-03-01 12:00:00.0001"], ["--type", "v=TIMESTAMP"], [DAY]),
    ],
)
def test_a_column(load, db, known, cells, options, expected):
    if known is not None:
        db.t.insert_one({"v": known})
    load("\n".join(["v", *cells]), *options)
    assert [each["v"] for each in documents(db)][known is not None :] == expected


@pytest.mark.parametrize(
    ("known", "cell", "options", "said"),
    [
        (b"a", "DEADBEEF", [], "--binary"),
        (True, "2", [], "BOOLEAN"),
        (DAY, "2024-02-30", [], "TIMESTAMP"),
        (None, "03/04/25", [], "%d/%m/%y"),
        (None, "03/04/25", ["--date-format", "%d/%m/%Y"], "%y"),
        (DAY, "Friday", ["--date-format", "%d/%m/%Y"], "--date-format"),
        (None, "1.5", ["--type", "v=INT"], "INTEGER"),
        (None, "2024-03-01 12:00:00.000000001", [], "v=TIMESTAMP"),
        (DAY, "20240301120000123456", ["--date-format", "%Y%m%d%H%M%S%f"], "v=TIMESTAMP"),
    ],
)
def test_a_refusal_names_the_cell(load, db, known, cell, options, said):
    if known is not None:
        db.t.insert_one({"v": known})
    message = load(f"v\n{cell}\n", *options, code=1)
    assert f'In the column "v", "{cell}" in line 2' in message
    assert said in message
    assert db.t.count_documents({}) == (known is not None)


@pytest.mark.parametrize(
    ("index", "expected"),
    [([0, 1], [{}, {}]), ([3, 7], [{"index": 3}, {"index": 7}])],
)
def test_the_index_of_pandas_is_kept_unless_it_only_counts(load, db, index, expected):
    load(pd.DataFrame({"name": ["Ann", "Bob"]}, index).to_csv())
    assert documents(db) == [expected[0] | {"name": "Ann"}, expected[1] | {"name": "Bob"}]


def test_the_headers_of_compass(load, db):
    for _ in ("new", "existing"):
        load("tags[0],tags[1],items[0].sku,home.zip\na,b,c,01\n")
    expected = {"tags": ["a", "b"], "items": [{"sku": "c"}], "home": {"zip": "01"}}
    assert documents(db) == [expected] * 2


def test_a_file_without_a_header(load, db):
    text = "Ann,34,2024-01-02\nBob,5,2024-01-03\n"
    assert "--no-header" in load(text, code=1)
    for _ in ("new", "existing"):
        load(text, "--no-header")
    assert (
        documents(db)[::2]
        == [{"column1": "Ann", "column2": 34, "column3": datetime(2024, 1, 2)}] * 2
    )
    load("land,2023,2024\nPeru,1,2\n", name="years.csv")
    load("size,36,38\nS,1,2\n", "--header", name="sizes.csv")
    assert (db.years.find_one()["2024"], db.sizes.find_one()["38"]) == (2, 2)


def test_gzipped_files_and_dumps(load, db):
    document = {"n": Int64(1), "box": {"at": DAY}}
    load(gzip.compress(bson.encode(document)), name="t.bson.gz")
    load(gzip.compress(b"n\n2\n"), name="t.csv.gz")
    assert repr(documents(db)[0]) == repr(document)
    assert documents(db)[1]["n"] == 2
    assert "truncated" in load(bson.encode(document) + b"\x10\0\0\0", name="t.bson", code=1)
    assert "Cannot read" in load(gzip.compress(b"n\n3\n")[:-9], name="t.csv.gz", code=1)
    assert db.t.count_documents({}) == 2


def test_the_buckets_of_a_time_series_are_no_rows(load, run, db, tmp_path):
    db.create_collection("s", timeseries={"timeField": "at"}).insert_one({"at": DAY})
    dump = b"".join(map(bson.encode, db["system.buckets.s"].find()))
    assert "buckets" in load(dump, name="t.bson", code=1)
    assert "buckets" in run("query", f"FROM read_bson('{tmp_path}/t.bson')", code=1).stderr


def test_a_workbook_is_read(run, db, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Sales"], ["zip", "n", "x", "at", "ok"], ["1000", 1, 1.234, DAY, True], ["20", 2]]:
        book.active.append(row)
    book.create_sheet("Notes").append(["total", "=1+1"])
    book.save(path := tmp_path / "t.xlsx")
    assert "--sheet" in run("import", path, code=1).stderr
    assert "B1" in run("import", path, "--sheet", "Notes", code=1).stderr
    assert "--skip 1" in run("import", path, "--sheet", "Sheet", code=1).stderr
    run("import", path, "--sheet", "Sheet", "--skip", 1)
    assert documents(db) == [
        {"zip": "1000", "n": 1, "x": 1.234, "at": DAY, "ok": True},
        {"zip": "20", "n": 2, "x": None, "at": None, "ok": None},
    ]


def test_text_in_a_workbook_stays_text(run, db, tmp_path):
    texts = ["=1+1", "007", "http://example.invalid", "<r>x</r>", "a\x01_x0041_"]
    db.u.insert_many({"_id": 2**60 + n, "s": s, "x": 0.5, "at": DAY} for n, s in enumerate(texts))
    run("query", "FROM u", "-o", path := tmp_path / "t.xlsx")
    [_, first, *rest] = openpyxl.load_workbook(path).active.iter_rows()
    assert [cell.value for cell in first] == [str(2**60), "=1+1", 0.5, DAY]
    assert {row[1].data_type for row in (first, *rest)} == {"s"}
    run("import", path, "--type", "_id=BIGINT")
    assert list(db.t.find()) == list(db.u.find())
    assert "32,767" in run("query", "SELECT repeat('x', 40000)", "-o", path, code=1).stderr


def test_an_output_is_what_its_suffix_says(run, tmp_path):
    run("query", "SELECT 1 AS a, 'x\ty' AS b", "-o", tmp_path / "o.tsv.gz")
    assert gzip.decompress((tmp_path / "o.tsv.gz").read_bytes()) == b'a\tb\r\n1\t"x\ty"\r\n'
    for name, *options in [["o.zip"], ["o.dat"], ["o.bson"], ["o.xlsx", "-f", "csv"]]:
        run("query", "SELECT 1", "-o", tmp_path / name, *options, code=2)
    assert len(list(tmp_path.iterdir())) == 1
