import shutil
import struct
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import mysql.connector
import pymysql
import pytest
import sqlalchemy
from bridge import PASSWORD, rows, serving
from bson import Decimal128
from paths import FIXTURES
from servers import eventually

import mongosql

VALUES = tomllib.loads((FIXTURES / "mysql.toml").read_text())["values"]
NAME = "O'Brien \\ \"é\" ? \\' -- %s\0"
PLACED = datetime(2024, 3, 3, 10, 11, 12, 500_000)
JOIN = """SELECT c.name, o.placed, i.`items.price` FROM customers c JOIN orders o ON o.customer = c._id
    JOIN orders_items i ON i._id = o._id
    WHERE c.name = %s AND DATE(o.placed) = %s AND o.placed < %s AND i.`items.price` = %s"""
GIVEN = (NAME, PLACED.date(), PLACED + timedelta(milliseconds=1), Decimal("2.50"))
JOINED = [(NAME, PLACED, Decimal("2.50"))]
TABLES = [
    "customers",
    "customers_address_tags",
    "many",
    "one",
    "orders",
    "orders_items",
    "orders_items_grid",
]
SLOW = "SELECT sum(a.n * b.n * c.n) FROM many a, many b, many c"


@pytest.fixture(scope="module")
def shop(client):
    db = client.bridge_shop
    address = {"city": "Quito", "geo": {"lat": 1.5}, "tags": ["x", "y"]}
    db.customers.insert_many(
        [{"_id": 1, "name": NAME, "address": address}, {"_id": 2, "name": "B"}]
    )
    items = [{"price": Decimal128("2.50"), "grid": [[1], [2, 3]]}, {"price": Decimal128("9.99")}]
    db.orders.insert_many(
        [
            {"_id": 1, "customer": 1, "placed": PLACED, "items": items},
            {"_id": 2, "customer": 2, "items": []},
        ]
    )
    db.orders.create_index("customer")
    db.one.insert_one({"s": "a_b", "n": 7, "d": PLACED, "p": Decimal128("2.50")})
    db.many.insert_many({"_id": n, "n": n} for n in range(5000))
    yield db
    for name in (db, "bridge_work"):
        client.drop_database(name)


@pytest.fixture(scope="module")
def bridge(uri, shop):
    with serving(uri, "-d", shop.name, "-d", "bridge_work", "--writable") as bridge:
        yield bridge


@pytest.fixture(scope="module")
def my(bridge):
    with bridge.connect() as connection:
        yield connection


def test_pymysql(my):
    assert rows(my, "SHOW TABLES") == [(name,) for name in TABLES]
    assert rows(my, JOIN, GIVEN) == JOINED
    assert rows(my, "SELECT %s", [b"\xff'\0"]) == [(b"\xff'\0",)]


def test_prepared_statements(bridge):
    with mysql.connector.connect(**bridge.address, use_pure=True) as connection:
        cursor = connection.cursor(prepared=True)
        cursor.execute("SHOW TABLES")
        assert cursor.fetchall() == [(name,) for name in TABLES]
        for given, expected in [(GIVEN, JOINED), (("' OR ''='", *GIVEN[1:]), []), (GIVEN, JOINED)]:
            cursor.execute(JOIN, given)
            assert cursor.fetchall() == expected
        values = (
            None,
            -(2**62),
            0.1,
            "",
            date(1999, 12, 31),
            timedelta(hours=3, microseconds=5),
            Decimal("-0.001"),
        )
        cursor.execute(
            "SELECT %s, %s, %s, %s, %s, %s, %s FROM many LIMIT %s, %s", (*values, 4998, 9)
        )
        assert cursor.fetchall() == [values] * 2
        cursor.execute("SELECT DATE(d + INTERVAL %s DAY), s LIKE %s FROM one", (1, r"a\_b"))
        assert cursor.fetchall() == [(date(2024, 3, 4), 1)]


@pytest.mark.skipif(not shutil.which("mariadb"), reason="The mariadb client is not on PATH.")
def test_the_mariadb_client(bridge):
    script = pymysql.connect(defer_connect=True)
    script.server_status = 0
    sql = (
        f"SHOW TABLES; {script.cursor().mogrify(JOIN, GIVEN)}; USE bridge_work; SELECT DATABASE();"
    )
    command = [
        "mariadb",
        "--no-defaults",
        "-h127.0.0.1",
        f"-P{bridge.port}",
        "-ualice",
        f"-p{PASSWORD}",
        "-N",
        "--raw",
    ]
    output = subprocess.run(command, input=sql.encode(), capture_output=True, check=True).stdout
    assert output.decode().splitlines() == [*TABLES, f"{NAME}\t{PLACED}\t2.50", "bridge_work"]


def test_a_cursor_is_fetched_in_parts(bridge):
    with bridge.connect() as raw:

        def command(code, data):
            raw._execute_command(code, data)
            packets = [raw._read_packet()]
            while not packets[-1].is_eof_packet():
                packets.append(raw._read_packet())
            return [packet.get_all_data() for packet in packets]

        number = command(0x16, "SELECT n FROM many WHERE n < 5 ORDER BY n")[0][1:5]
        command(0x17, number + b"\1\1\0\0\0")
        parts = [command(0x1C, number + struct.pack("<I", 2))[:-1] for _ in range(3)]
    assert [[struct.unpack("<2xq", row)[0] for row in part] for part in parts] == [
        [0, 1],
        [2, 3],
        [4],
    ]


def test_mysqls_meaning(bridge):
    with bridge.connect(conv={}) as text:
        given = {sql: rows(text, f"SELECT {sql} FROM one")[0][0] for sql in VALUES}
    assert {sql: "NULL" if value is None else value for sql, value in given.items()} == VALUES


def test_conversions_follow_the_types(my):
    recorded = tomllib.loads((FIXTURES / "mysql.toml").read_text())["typed"]
    query = "SELECT IFNULL(CAST(({}) AS CHAR), 'NULL') FROM one"
    assert {sql: rows(my, query.format(sql))[0][0] for sql in recorded} == recorded


def test_variables_and_the_time_zone_belong_to_the_session(bridge, my):
    with bridge.connect() as own:
        rows(own, "SET time_zone = 'Asia/Kolkata', @least = 3 + 4")
        rows(own, "PREPARE q FROM 'SELECT s FROM one WHERE n >= ?'")
        assert rows(own, "EXECUTE q USING @least") == [("a_b",)]
        assert rows(own, "SELECT FROM_UNIXTIME(0)") == [(datetime(1970, 1, 1, 5, 30),)]
        branches = "CASE WHEN n = 0 THEN @v := 10 ELSE @v := 20 END, @v + 1"
        assert rows(own, f"SELECT {branches} FROM many WHERE n < 2 ORDER BY n") == [
            (10, 11),
            (20, 21),
        ]
        assert rows(my, "SELECT @least, FROM_UNIXTIME(0)") == [(None, datetime(1970, 1, 1))]


@pytest.mark.parametrize(
    "sql",
    [
        "count(*) FILTER (WHERE n > 1), median(n) FILTER (WHERE n > 1) FROM t",
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY n) FROM t",
        "extract(epoch FROM TIMESTAMP '2024-01-01 00:00:00') FROM t",
        "nullif(n, 0) FROM t ORDER BY 1 NULLS LAST FETCH FIRST 2 ROWS ONLY",
        "n % 2 AS odd, count(*) FROM t GROUP BY CUBE (n % 2) ORDER BY 1 NULLS FIRST",
        "DISTINCT ON (n % 2) n FROM t ORDER BY n % 2, n DESC",
    ],
)
def test_what_mysql_lacks_means_what_it_does_in_duckdb(my, sql):
    expected = duckdb.connect().sql(f"WITH t(n) AS (FROM range(4)) SELECT {sql}").fetchall()
    assert rows(my, f"WITH t AS (SELECT n FROM many WHERE n < 4) SELECT {sql}") == expected


def test_a_table_of_rows(my):
    assert rows(my, "SELECT * FROM (VALUES ROW(1, 'a'), ROW(2, 'b')) v") == [(1, "a"), (2, "b")]


def test_columns_have_mysqls_names(my):
    with my.cursor() as cursor:
        cursor.execute(
            "select distinct count( * ), 'text', max(N)+1, 1 AS x, n from one group by n"
        )
        assert [column[0] for column in cursor.description] == [
            "count( * )",
            "text",
            "max(N)+1",
            "x",
            "n",
        ]


def test_documents_are_columns_and_arrays_are_tables(my):
    with my.cursor(pymysql.cursors.DictCursor) as cursor:
        cursor.execute("SELECT * FROM bridge_shop.customers WHERE bridge_shop.customers._id = 1")
        assert cursor.fetchall() == [
            {"_id": 1, "name": NAME, "address.city": "Quito", "address.geo.lat": 1.5}
        ]
        cursor.execute("SELECT * FROM orders_items_grid ORDER BY `items.grid` DESC LIMIT 1")
        assert cursor.fetchall() == [
            {"_id": 1, "items_idx": 0, "items.grid_idx": 1, "items.grid_idx_1": 1, "items.grid": 3}
        ]
    tags = "SELECT _id, `address.tags` FROM customers LEFT JOIN customers_address_tags USING (_id) ORDER BY 1, 2"
    assert rows(my, tags) == [(1, "x"), (1, "y"), (2, None)]
    for sql, stage in [
        (
            "SELECT name FROM customers WHERE `address.city` = 'Quito'",
            '{"address.city": {"$eq": "Quito"}}',
        ),
        ("SELECT * FROM orders_items WHERE _id = 1", '{"_id": {"$in": [1, "1"]}}'),
    ]:
        assert stage in rows(my, f"EXPLAIN {sql}")[0][1]


def test_a_tool_can_read_the_schema(bridge, my):
    engine = sqlalchemy.create_engine(
        "mysql+pymysql://", creator=lambda: bridge.connect(autocommit=False)
    )
    inspector = sqlalchemy.inspect(engine)
    assert inspector.get_schema_names() == ["bridge_shop", "bridge_work", "information_schema"]
    assert inspector.get_table_names() == TABLES
    assert [(c["name"], str(c["type"])) for c in inspector.get_columns("orders_items")] == [
        ("_id", "BIGINT"),
        ("items_idx", "BIGINT"),
        ("items.price", "DECIMAL(38, 2)"),
    ]
    assert inspector.get_pk_constraint("orders_items")["constrained_columns"] == [
        "_id",
        "items_idx",
    ]
    assert [
        (k["referred_table"], k["referred_columns"])
        for k in inspector.get_foreign_keys("orders_items")
    ] == [("orders", ["_id"])]
    assert [index["column_names"] for index in inspector.get_indexes("orders")] == [["customer"]]
    engine.dispose()
    columns = "SELECT column_name, data_type FROM INFORMATION_SCHEMA.COLUMNS WHERE table_schema = DATABASE() AND table_name = 'orders' ORDER BY ordinal_position"
    assert rows(my, columns) == [("_id", "bigint"), ("customer", "bigint"), ("placed", "datetime")]
    assert rows(my, "DESCRIBE orders")[0] == ("_id", "bigint", "NO", "PRI", None, "")
    assert rows(my, "show full tables like 'ORDERS\\_i%s'") == [("orders_items", "BASE TABLE")]
    assert rows(my, "SHOW KEYS FROM orders WHERE Key_name <> 'PRIMARY'")[0][:5] == (
        "orders",
        1,
        "customer_1",
        1,
        "customer",
    )
    assert rows(my, "SHOW VARIABLES LIKE 'max_conn%'") == [("max_connections", "100")]
    for name in (
        "routines",
        "key_column_usage",
        "referential_constraints",
        "table_constraints",
        "statistics",
        "collations",
    ):
        assert bool(rows(my, f"SELECT * FROM information_schema.{name}")) == (name != "routines")


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("SELEC 1", 1064),
        ("SELECT 'open", 1064),
        ("SELECT 1; SELECT 2", 1064),
        ("SELECT ?", 1064),
        ("", 1064),
        ("SELECT " + "(" * 5000, 1064),
        ("SELECT " + "TIMEDIFF(" * 20 + "d" + ", d)" * 20 + " FROM one", 1235),
        ("SELECT * FROM nothing", 1146),
        ("SELECT nothing FROM one", 1054),
        ("SELECT CAST(s AS UUID) FROM one", 1366),
        ("SELECT @x := @x + 1 FROM one", 1235),
        ("SET time_zone = 'Mars/Olympus'", 1231),
        ("SET sql_mode = CONCAT(@@sql_mode, ',PIPES_AS_CONCAT')", 1231),
        ("SET NAMES utf16", 1231),
        ("DELETE FROM orders_items", 1235),
        ("DELETE FROM one LIMIT 0", 1235),
        ("ROLLBACK TO SAVEPOINT a", 1305),
        ("KILL 99999", 1094),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_has_its_number_and_leaves_the_connection(my, sql, code):
    with pytest.raises(pymysql.Error) as caught:
        rows(my, sql)
    assert caught.value.args[0] == code
    assert rows(my, "SELECT 1") == [(1,)]


def test_writes_and_transactions(bridge, uri, client):
    with mongosql.connect(uri, "bridge_work") as admin:
        admin.execute(
            "CREATE TABLE t (id INT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, box STRUCT(w INT))"
        )

    def stored():
        return {d["id"]: d["box"]["w"] for d in client.bridge_work.t.find()}

    with bridge.connect(database="bridge_work", autocommit=False) as my, my.cursor() as cursor:
        assert cursor.executemany("INSERT INTO t (`box.w`) VALUES (%s)", [(1,), (2,)]) == 2
        assert rows(my, "SELECT count(*) FROM t") == [(2,)]
        my.rollback()
        assert stored() == {}
        cursor.execute("INSERT INTO t VALUES (1, 1), (2, 2)")
        my.commit()
        my.autocommit(True)
        my.begin()
        assert cursor.execute("DELETE FROM t") == 2
        cursor.execute("ROLLBACK")
        for sql in [
            "INSERT IGNORE INTO t VALUES (1, 9), (3, 3)",
            "REPLACE INTO t VALUES (2, 20)",
            "INSERT INTO t VALUES (3, 30) ON DUPLICATE KEY UPDATE `box.w` = `box.w` + VALUES(`box.w`)",
            "UPDATE t SET `box.w` = -t.`box.w` WHERE id = (SELECT min(_id) FROM bridge_shop.orders)",
        ]:
            assert cursor.execute(sql) == 1, sql
        with pytest.raises(pymysql.IntegrityError, match="1062"):
            cursor.execute("INSERT INTO t VALUES (1, 1)")
        cursor.execute("START TRANSACTION READ ONLY")
        with pytest.raises(pymysql.OperationalError, match="read-only"):
            cursor.execute("DELETE FROM t")
        my.begin()
        cursor.execute("DELETE FROM t")
    assert stored() == {1: -1, 2: 20, 3: 33}


def test_a_mismatch_that_reads_as_null_is_a_warning(bridge, uri, shop):
    with mongosql.connect(uri, "bridge_work") as admin:
        admin.execute(
            f"CREATE MAPPING m EXTERNAL NAME {shop.name}.one (s INT) OPTIONS ('onMismatch' = 'null')"
        )
    with bridge.connect() as my:
        assert rows(my, "SELECT s FROM bridge_work.m") == [(None,)]
        assert "read as NULL" in my.show_warnings()[0][2]


def test_rows_stream(bridge):
    with bridge.connect(cursorclass=pymysql.cursors.SSCursor) as my:
        cursor = my.cursor()
        cursor.execute("SELECT a.n FROM many a, many b, many c")  # It would not fit anywhere.
        assert len(cursor.fetchmany(10_000)) == 10_000
        with bridge.connect() as other:
            rows(other, f"KILL QUERY {my.thread_id()}")
        with pytest.raises(pymysql.OperationalError, match="1317"):
            cursor.fetchall()


@pytest.mark.slow
def test_fifty_clients_beside_a_slow_query(bridge):
    def ask(number):
        with bridge.connect() as my:
            return rows(my, "SELECT count(*), sum(n) FROM many WHERE n < %s", [number]), rows(
                my, JOIN, GIVEN
            )

    with bridge.connect() as slow, bridge.connect() as other, ThreadPoolExecutor(51) as pool:
        waiting = pool.submit(rows, slow, SLOW)
        try:
            answers = list(pool.map(ask, range(1, 51)))
            assert not waiting.done()
            assert (slow.thread_id(), "Query") in [
                (p[0], p[4]) for p in rows(other, "SHOW PROCESSLIST")
            ]
        finally:
            rows(other, f"KILL QUERY {slow.thread_id()}")
        assert waiting.exception().args[0] == 1317
        assert answers == [([(n, sum(range(n)))], JOINED) for n in range(1, 51)]
        assert rows(slow, "SELECT 1") == [(1,)]
        rows(other, f"KILL {slow.thread_id()}")
        eventually(lambda: slow.thread_id() not in [p[0] for p in rows(other, "SHOW PROCESSLIST")])
        with pytest.raises(pymysql.OperationalError):
            rows(slow, "SELECT 1")


def test_a_query_ends_with_its_client(bridge, my):
    gone = bridge.connect()
    gone._execute_command(0x03, SLOW)
    eventually(
        lambda: (gone.thread_id(), "Query") in [(p[0], p[4]) for p in rows(my, "SHOW PROCESSLIST")]
    )
    gone._force_close()
    eventually(lambda: gone.thread_id() not in [p[0] for p in rows(my, "SHOW PROCESSLIST")])
