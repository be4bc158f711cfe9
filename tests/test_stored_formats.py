"""What a release has stored opens whole. tools/write_stored_formats.py made the fixtures."""

import base64
import io
import json
import pickle
import subprocess
import sys

import duckdb
import pytest
import released_data
from bson import json_util
from paths import FIXTURES
from released_data import COUNT, DATABASE, SQL

import mongosql
from mongosql import schema
from mongosql.leases.table import open_table
from mongosql.schema_format import decode_table, encode_table

ROWS = [(n, n, {"sizes": [1.5]}) for n in range(10, COUNT)]


@pytest.fixture(params=sorted(FIXTURES.glob("stored-formats-*.json")), ids=lambda path: path.stem)
def stored(request):
    return json_util.loads(request.param.read_text())


@pytest.fixture
def db(client):
    yield released_data.create(client)
    client.drop_database(DATABASE)


def test_pickled_partitions(con, stored):
    parts = pickle.loads(base64.b64decode(stored["partitions"]))
    assert len(parts) == 3
    assert sorted(row for part in parts for row in con.read_partition(part)) == ROWS


def test_pickled_partitions_load_in_a_new_process_and_become_plain_data(con, stored):
    code = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    old = base64.b64decode(stored["partitions"])
    new = subprocess.run([sys.executable, "-c", code], input=old, capture_output=True, check=True)
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    parts = Unpickler(io.BytesIO(new.stdout)).load()
    assert named == {"mongosql.sharing.partition.restore"}
    assert parts == pickle.loads(old)
    assert sorted(row for part in parts for row in con.read_partition(part)) == ROWS
    restore, (data,) = parts[0].__reduce__()
    with pytest.raises(mongosql.NotSupportedError, match="upgrade"):
        restore(data | {"format": 99})


def test_every_attribute_of_a_table_is_stored():
    decoding = schema.Decoding(
        *(schema.NUMBERS, schema.BINARIES, schema.SCALARS, frozenset({(), ("a", "\udc80")})),
        *(
            schema.Casts.ALL,
            schema.INTEGERS,
            (schema.Field("k", (), schema.decimal(9, 2)),),
            3,
            1000,
        ),
    )
    odd = schema.Type(schema.Kind.INTEGER, "TINYINT", decoding, bounds=(-128, 127), zone="UTC")
    row = schema.struct([schema.Field("a.b", ("a", "b"), schema.list_of(schema.map_of(odd)))])
    owner = schema.Ownership("owner", True)
    source = schema.TableSource("d", "c", "s", "[]", schema.BINARIES, owner, "now", ("c",), "m")
    table = schema.Table(
        *(source, row, schema.Origin.SAMPLE, False, True, True, row, schema.Range(None, b"\0", 0.5)),
        *(True, "replace", "id", schema.CACHED_TRAITS, "Asia/Tokyo"),
    )  # fmt: skip
    assert decode_table(json.loads(json.dumps(encode_table(table)))) == table


def test_a_page_token(con, stored):
    page = con.page(SQL, order_by="n DESC", size=50, after=stored["token"])
    assert page.rows == ROWS[::-1][50:100]


def test_a_catalog(connect, db, stored):
    catalog = stored["catalog"]
    db["_mongosql_catalog"].insert_many(catalog["mappings"])
    db.create_collection("stock", **catalog["options"]).insert_many(catalog["stock"])
    con = connect(autocommit=True)
    con.execute("INSERT INTO stock (sku) VALUES ('b')")
    assert con.execute("FROM stock ORDER BY id").fetchall() == [(1, "a", 3), (2, "b", 3)]
    assert con.execute("FROM sizes WHERE n = 7").fetchall() == [(7, [1.5])]


def test_views_and_macros_of_version_1(con, db):
    db["_mongosql_catalog"].insert_many(
        json_util.loads((FIXTURES / "definitions-1.json").read_text())
    )
    assert con.execute("SELECT doubled FROM big WHERE _id = 11").fetchall() == [(22,)]


def test_a_sync_state(con, db, stored, tmp_path):
    path = tmp_path / "copy.duckdb"
    now = db.command("hello")["operationTime"]
    with duckdb.connect(path) as copy:
        for sql, name, rows in stored["sync"]:
            copy.execute(sql)
            copy.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        # The stored position is a time of the server that the fixture was made on.
        copy.execute("UPDATE _mongosql_sync SET position = ?", [f"{now.time:08X}{now.inc:08X}"])

    def sync():
        written = con.sync("FROM t", into=path, table="t", key="_id", once=True).rows
        with duckdb.connect(path) as copy:
            return written, copy.execute("FROM t WHERE _id = 7").fetchall()

    db.t.update_one({"_id": 7}, {"$set": {"n": -7}})
    assert sync() == (1, [(7, -7, {"sizes": [1.5]})])
    db.t.update_one({"_id": 7}, {"$set": {"box.new": True}})
    assert sync() == (COUNT, [(7, -7, {"sizes": [1.5], "new": True})])


def test_a_sync_state_of_a_query_with_a_macro(con, db, tmp_path):
    """Its SQL is as 32ed849 expanded it."""
    path = tmp_path / "copy.duckdb"
    con.execute("CREATE TEMP MACRO m(x) AS x * 2")

    def sync(sql):
        return con.sync(sql, into=path, table="t", key="_id", once=True).rows

    assert sync('SELECT _id, (n * 2) AS "m(n)" FROM t WHERE ((n + 1) * 2) > 0') == COUNT
    assert sync("SELECT _id, m(n) FROM t WHERE m(n + 1) > 0") == 0
    with pytest.raises(mongosql.ProgrammingError, match="another query"):
        sync("SELECT _id, m(n) FROM t WHERE m(n) + 1 > 0")


@pytest.mark.parametrize("sql", [SQL, "FROM v"])
def test_a_half_done_lease_job(connect, stored, lease_table, sql):
    dynamodb, delivered = open_table(mongosql.LeaseTable(lease_table)), stored["job"]["delivered"]
    for item in stored["job"]["items"]:
        dynamodb.put_item(TableName=lease_table, Item=item)
    con = connect(lease_table=lease_table)
    con.execute(f"CREATE TEMP VIEW v AS {SQL}")
    cursor = con.cursor().execute_shared(sql, job="job", snapshot=False)
    assert 0 < len(delivered) < len(ROWS)
    assert sorted(cursor.fetchall()) == [row for row in ROWS if row[0] not in delivered]
