"""Real clients list columns, run a report with a parameter, and copy a table with long text."""

import os
import shutil
import subprocess
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pymysql
import pytest
import stores
from bridge import PASSWORD, rows, serving
from bson import Decimal128
from paths import TOOLS
from real_mysql import running_mysql

from mongosql.localserver import installed

pytestmark = pytest.mark.slow

DATABASE, FIRST = "bridge_extracts", 1234567891704067000
NOTES = [
    {
        "_id": f"{'nN'[n % 2]}{n // 2}",
        "serial": FIRST + n,
        "price": Decimal(f"{n}.15"),
        "body": "Zoë's \\ \n" * (9000 if n == 900 else 1),
        "seen": datetime(2024, 3, 3, 0, 0, 0, n * 1000),
    }
    for n in range(1000)
]
REPORT, SERIAL = "SELECT price FROM notes WHERE serial = ?", str(FIRST + 7)
PRINTED = [",".join(NOTES[0]), "7.15", str(sum(len(note["body"]) for note in NOTES))]


@pytest.fixture(scope="module")
def bridge(uri, client):
    db = client[DATABASE]
    db.notes.insert_many(note | {"price": Decimal128(note["price"])} for note in NOTES)
    db.notes.create_index([("body", 1), ("serial", 1)])
    db.tagged.insert_many(
        [{"_id": 1, "tags": ["a", "b"], "raw": b"\0\xff"}, {"_id": 2, "tags": "c"}]
    )
    with serving(uri, "-d", DATABASE, "--sample-size=20") as bridge:
        yield bridge
    client.drop_database(DATABASE)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    return done.stdout


@pytest.mark.parametrize("on_server", ["true", "false"])
def test_mariadbs_jdbc_driver(bridge, on_server):
    java = installed("java", "trino-server")
    jar = next(java.parent.parent.glob("opt/*/plugin/mariadb/mariadb-java-client*.jar"))
    url = f"jdbc:mariadb://127.0.0.1:{bridge.port}/{DATABASE}?useServerPrepStmts={on_server}"
    program = java, "-cp", jar, TOOLS / "ExtractClient.java"
    assert output_of(*program, url, "alice", PASSWORD, REPORT, SERIAL, text=True).split() == PRINTED


@pytest.mark.parametrize("emulates", ["0", "1"])
def test_pdo(bridge, emulates):
    if not shutil.which("php"):
        pytest.skip("Debian's packages php-cli and php-mysql are not installed.")
    source = f"mysql:host=127.0.0.1;port={bridge.port};dbname={DATABASE}"
    program = "php", TOOLS / "extract_client.php", source, "alice", PASSWORD
    assert output_of(*program, REPORT, SERIAL, emulates, text=True).split() == PRINTED


def test_mysql_fdw(bridge):
    if not (library := next(Path("/usr/lib/postgresql").glob("*/lib/mysql_fdw.so"), None)):
        pytest.skip("Debian's package postgresql-15-mysql-fdw is not installed.")
    with (
        stores.postgresql(library.parent.parent) as url,
        psycopg.connect(url.replace("+psycopg", ""), autocommit=True) as postgres,
    ):
        postgres.execute(
            f"""CREATE EXTENSION mysql_fdw;
            CREATE SERVER s FOREIGN DATA WRAPPER mysql_fdw
                OPTIONS (host '127.0.0.1', port '{bridge.port}', character_set 'utf8mb4');
            CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (username 'alice', password '{PASSWORD}');
            IMPORT FOREIGN SCHEMA {DATABASE} LIMIT TO (notes) FROM SERVER s INTO public"""
        )
        postgres.execute("ANALYZE notes")
        copied = postgres.execute("SELECT * FROM notes ORDER BY serial")
        assert [column.name for column in copied.description] == list(NOTES[0])
        assert copied.fetchall() == [tuple(note.values()) for note in NOTES]
        report = postgres.execute(REPORT.replace("?", "%s"), [int(SERIAL)], prepare=True)
        assert report.fetchall() == [(Decimal("7.15"),)]


def mysql_tool(name, port, user, *arguments, **options):
    program = installed(name, "mysql-client 9.*"), "--no-defaults"
    return output_of(*program, "-h127.0.0.1", f"-P{port}", f"-u{user}", *arguments, **options)


def test_mysqladmin(bridge):
    login = {**os.environ, "MYSQL_PWD": PASSWORD}
    assert mysql_tool("mysqladmin", bridge.port, "alice", "status", env=login).startswith(b"Uptime")


def test_mysql_restores_a_dump(bridge):
    login = {**os.environ, "MYSQL_PWD": PASSWORD}
    with running_mysql() as real, pymysql.connect(**real) as restored, bridge.connect() as ours:
        for options in ([], ["--single-transaction", "--databases"]):
            dump = mysql_tool("mysqldump", bridge.port, "alice", *options, DATABASE, env=login)
            mysql_tool("mysql", real["port"], "root", "shop", input=dump)
            restored.select_db(DATABASE if options else "shop")
            notes = rows(restored, "SELECT * FROM notes ORDER BY serial")
            assert notes == [tuple(note.values()) for note in NOTES]
            assert rows(restored, "SELECT raw FROM tagged") == [(b"\0\xff",), (None,)]
            tags = "SELECT * FROM tagged_tags ORDER BY tags"
            assert (
                rows(restored, tags)
                == rows(ours, tags)
                == [(1, 0, "a"), (1, 1, "b"), (2, None, "c")]
            )
