import json
import os
import pty
import select
import subprocess
import sys
from datetime import datetime

import pyarrow.parquet as pq
import pytest
from bson import Decimal128, Int64, ObjectId, encode
from bson.raw_bson import RawBSONDocument
from servers import failing

from mongosql import localserver


def test_query_formats(run, address, db, tmp_path):
    db.t.insert_one(
        {
            "_id": -1,
            "s": "=1+1,é\x1b[2J",
            "p": Decimal128("0.10"),
            "box": {"at": datetime(2024, 1, 2)},
            "x": float("nan"),
            "j": {},
        }
    )
    header = "_id,s,p,box,x,j\r\n"
    row = '-1,"=1+1,é\x1b[2J",0.1,"{""at"":""2024-01-02T00:00:00""}",nan,{}\r\n'
    assert run("query", address, "FROM t").stdout_bytes.decode() == header + row
    assert run(
        "query", "--safe", input="FROM t"
    ).stdout_bytes.decode() == "\ufeff" + header + row.replace('"=', "\"'=")
    assert json.loads(run("query", "FROM t", "-f", "jsonl").stdout) == {
        "_id": -1,
        "s": "=1+1,é\x1b[2J",
        "p": 0.1,
        "box": {"at": "2024-01-02T00:00:00"},
        "x": "NaN",
        "j": {},
    }
    assert r"=1+1,é\x1b[2J" in run("query", "FROM t", "-f", "table").stdout
    run("query", "SELECT _id, _id FROM t", "-o", tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == [{"_id": -1, "_id_1": -1}]
    assert run("query", "DELETE FROM t").stderr == "1 row\n"


def test_exit_codes(run, tmp_path):
    assert 'no table "t"' in run("query", "FROM t", "-o", tmp_path / "t.csv", code=1).stderr
    assert list(tmp_path.iterdir()) == []
    assert "Too many" in run("query", "SELECT", "1", code=2).stderr
    dead = f"mongodb://127.0.0.1:{localserver.free_port()}/?serverSelectionTimeoutMS=50"
    assert "Cannot reach" in run("query", dead, "SELECT 1", code=3).stderr


@pytest.mark.parametrize("command", ["query", "shell"])
def test_namespaces_keep_sql_from_files_unless_asked(run, db, tmp_path, command):
    path = tmp_path / "hidden.csv"
    path.write_text("word\nsesame\n")
    sql = f"FROM read_csv('{path}')"
    guard = f"--namespaces={db.name}.*"
    assert "sesame" in run(command, input=sql).stdout
    assert "sesame" in run(command, guard, "--external-access", input=sql).stdout
    for option in (guard, "--no-external-access"):
        assert "run with --external-access to" in run(command, option, input=sql, code=1).stderr


def test_an_error_advises_the_options_that_the_command_has(run, uri, db):
    db.t.insert_many([{"n": 1}, {"n": "x"}])
    sql = "CREATE TEMPORARY MAPPING t (n BIGINT); SELECT sum(n) FROM t"
    assert "run with --on-mismatch null" in run("query", sql, code=1).stderr
    sql = f"CREATE DATA CONNECTION other TYPE MongoDB OPTIONS ('connectionString' = '{uri}')"
    assert "needs --external-access." in run("query", "--no-external-access", sql, code=1).stderr
    not_utf8 = encode({"_id": 1, "s": "word"}).replace(b"word", b"wor\xff")
    db.u.insert_one(RawBSONDocument(not_utf8))
    assert "connect with unicode_decode_error_handler=" in run("query", "FROM u", code=1).stderr


def test_help_lists_the_commands(run):
    listing = run("--help").stdout.partition("Commands:\n")[2]
    names = [line.split()[0] for line in listing.splitlines()]
    assert names == ["demo", "drdl", "export", "import", "query", "serve", "shell", "sync"]


def test_a_terminal_shows_the_progress(run, client, db, tmp_path, monkeypatch):
    monkeypatch.setattr("mongosql.engine.runtime.running_statement.TICK", 0.005)
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    monkeypatch.setenv("TERM", "xterm")
    db.t.insert_many({"_id": n} for n in range(3))
    (tmp_path / "u.csv").write_text("n\n1\n")
    with failing(client, ["aggregate"], 99, blockConnection=True, blockTimeMS=30):
        result = run("query", "SELECT median(_id) AS m FROM t", "-f", "csv")
    assert "documents read" in result.stderr
    assert result.stdout == "m\n1.0\n"
    with failing(client, ["insert"], 99, blockConnection=True, blockTimeMS=30):
        assert "rows written" in run("import", tmp_path / "u.csv").stderr
    assert db.u.distinct("n") == [1]


def test_a_closed_pipe_is_no_crash(address):
    command = [sys.executable, "-m", "mongosql", "query", address, "FROM range(1000000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"range\r\n"
        process.stdout.close()
        assert process.stderr.read() == b""


CLEAN = 'zip,n,x,ok,at,note\n007,1,1.5,true,2024-01-02T03:04:05Z,"é, ""b""\nc"\n10,,2,false,2024-01-03,\n'
SAVED = {
    "clean": CLEAN.encode(),
    "windows": CLEAN.replace("\n", "\r\n").replace('"\r\nc', '"\nc').encode("utf-8-sig"),
    "semicolons": '\n zip;n ;x;ok;at;note;\n007;1;1,5;TRUE;2024-01-02 03:04:05;"é, ""b""\nc";\n;;;;;;\n\n10;; 2;FALSE;2024-01-03;;\n'.encode(),
    "typed": 'zip, n, x, ok, at, note\n007, 1, 1.5, true, 2 Jan 2024 3:04:05, "é, ""b""\nc"\n10, , 2, false, 3 Jan 2024, '.encode(),
    "hinted": 'sep=|\nzip|n|x|ok|at|note\n"007"|"1"|1.50|true|2024-01-02T04:04:05+01:00|"é, ""b""\nc"\n10||2|false|2024-01-03|'.encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_it_is_saved(run, db, tmp_path, form):
    (tmp_path / "t.csv").write_bytes(SAVED[form])
    assert run("import", tmp_path / "t.csv").stderr.endswith("\n2 rows imported into t\n")
    run("import", tmp_path / "t.csv")
    assert list(db.t.find({}, {"_id": False})) == 2 * [
        {
            "zip": "007",
            "n": 1,
            "x": 1.5,
            "ok": True,
            "at": datetime(2024, 1, 2, 3, 4, 5),
            "note": 'é, "b"\nc',
        },
        {"zip": "10", "n": None, "x": 2.0, "ok": False, "at": datetime(2024, 1, 3), "note": None},
    ]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.75", "2"], [1234.75, 2]),
        (["1.234,75", "2"], [1234.75, 2]),
        (["1\u00a0234,75", "-0,5"], [1234.75, -0.5]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["1.234", "1e3"], [1.234, 1000]),
        (["1.234"], [1.234]),
        (["555 123 456"], None),
        (["192.168.100.200"], None),
        (["0,123.5"], None),
        (["12345678901234567890.5"], [Decimal128("12345678901234567890.5")]),
        (["14.03.2025", "01.02.2025"], [datetime(2025, 3, 14), datetime(2025, 2, 1)]),
        (["3/14/2025 1:05 PM", "1/2/2025"], [datetime(2025, 3, 14, 13, 5), datetime(2025, 1, 2)]),
        (["2025/03/04"], [datetime(2025, 3, 4)]),
        (["Mar 4, 2025"], [datetime(2025, 3, 4)]),
    ],
)
def test_a_column_that_can_mean_one_thing(run, db, tmp_path, cells, values):
    (tmp_path / "t.csv").write_text("v\n" + "".join(f'"{cell}"\n' for cell in cells), "utf-8")
    run("import", tmp_path / "t.csv")
    assert [document["v"] for document in db.t.find()] == (values or cells)


@pytest.mark.parametrize(
    ("name", "content", "message", "cure", "value"),
    [
        ("t.csv", b"v;w\n1.234;a\n", "decimal mark or a thousands", ["--decimal-mark", ","], 1234),
        (
            "t.csv",
            b"v\n01/02/2024\n",
            "day or the month",
            ["--date-format", "%d/%m/%Y"],
            datetime(2024, 2, 1),
        ),
        ("t.csv", b'v\n"1,234"\n', "decimal mark or a thousands", ["--decimal-mark", ","], 1.234),
        ("t.csv", "v\né\n".encode("cp1252"), "--encoding", ["--encoding", "cp1252"], "é"),
        ("t.csv", b"Sales\nv,w\n1,2\n", "Line 2 has 2 cells", None, None),
        ("t.csv", b'v\n1\n"open\n', "not valid CSV", None, None),
        ("t.csv", b"v,V\n1,2\n", "two columns", None, None),
        ("t.jsonl", b'{"v": 1}\n\n{"v": }\n', "Line 3 is not a valid", None, None),
        ("t.json", b'[{"v": 1}, 2]', "in place of an object", None, None),
        ("t.json", b'{"v": 99999999999999999999}', "8-byte", None, None),
        ("t.parquet", b"text", "Parquet", None, None),
    ],
)
def test_a_doubtful_file_writes_nothing(run, db, tmp_path, name, content, message, cure, value):
    (tmp_path / name).write_bytes(content)
    assert message in run("import", tmp_path / name, code=1).stderr
    assert db.list_collection_names() == []
    if cure:
        run("import", tmp_path / name, *cure)
        assert db.t.find_one()["v"] == value


@pytest.mark.parametrize("layout", ["{}\n{}\n", "\ufeff{}\r\n\r\n{}", "[\n{},\n{}\n]", " {}{}"])
def test_extended_json_keeps_types_and_shapes(run, db, tmp_path, layout):
    first = (
        '{"_id":{"$oid":"%s"},"v":{"$numberLong":"1"},"at":{"$date":"2024-01-02T00:00:00Z"}}'
        % ("ab" * 12)
    )
    (tmp_path / "x.json").write_text(
        layout.format(first, '{"_id":2,"v":[{"$numberDecimal":"1.50"},"a\u2028"]}'), "utf-8"
    )
    run("import", tmp_path / "x.json", "--table", "t")
    documents = list(db.t.find())
    assert documents == [
        {"_id": ObjectId("ab" * 12), "v": 1, "at": datetime(2024, 1, 2)},
        {"_id": 2, "v": [Decimal128("1.50"), "a\u2028"]},
    ]
    assert type(documents[0]["v"]) is Int64


def test_parquet_goes_in_as_it_came_out(run, db, tmp_path):
    db.t.insert_one({"p": Decimal128("1.5"), "l": [{"a": 1}]})
    run("query", "FROM t", "-o", tmp_path / "u.parquet")
    run("import", tmp_path / "u.parquet")
    assert db.u.find_one() == db.t.find_one()


def test_the_shell(address, db, tmp_path):
    db.orders.insert_one({"quantity": 40})
    ours, theirs = pty.openpty()
    environment = {
        **os.environ,
        "XDG_CONFIG_HOME": str(tmp_path),
        "HOME": str(tmp_path),
        "TERM": "xterm",
        "PROMPT_TOOLKIT_NO_CPR": "1",
        "PAGER": "sed s/^/paged:/",
    }
    command = [sys.executable, "-m", "mongosql", "shell", address]

    unread = ""

    def type_and_see(keys, expected):
        """One read may go past the expected text, so the rest is kept for the next call."""
        nonlocal unread
        os.write(ours, keys.encode())
        while expected not in unread:
            assert select.select([ours], [], [], 30)[0], unread
            unread += os.read(ours, 4096).decode(errors="replace")
        unread = unread.partition(expected)[2]

    def run_and_see(keys, expected):
        type_and_see(keys + "\r", expected)
        type_and_see("", f"{db.name}>")

    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as shell:
        try:
            type_and_see("", f"{db.name}>")
            run_and_see("help", "List the tables")
            run_and_see("\\dt", "orders")
            run_and_see(".schema orders", "BIGINT")
            run_and_see("\\x", "no such command")
            run_and_see("FROM range(100);", "paged:")
            type_and_see("FROM ord\t", "ers")
            type_and_see("\rSELECT quan\t", "tity")
            run_and_see(" + 2;", "1 row")
            run_and_see("SELECT 'mongodb://a:b@c', nothing;", "was not found")
            run_and_see("SHOW CACHE;", "needs --cache")
            os.write(ours, b"exit\r")
            assert shell.wait(30) == 0
        finally:
            shell.kill()
    os.close(ours), os.close(theirs)
    history = next(tmp_path.rglob("history")).read_text()
    assert "+FROM orders\n+SELECT quantity + 2;" in history
    assert "mongodb://" not in history
