"""What a client sets for its session: character set, collation, quotes and snapshots."""

import pymysql
import pytest
from bridge import rows, serving

BIG = 1234567891704067199


class WithoutSetNames(pymysql.Connection):
    """Like MySQL's C library, it names its character set only in the handshake."""

    def set_character_set(self, *arguments, **options):
        pass


@pytest.fixture(scope="module")
def bridge(uri, client):
    with serving(uri, "-d", "bridge_sessions", "--writable") as bridge:
        yield bridge
    client.drop_database("bridge_sessions")


@pytest.fixture
def t(client):
    collection = client.bridge_sessions.t
    collection.delete_many({})
    collection.insert_many(
        [{"_id": 1, "city": "Zürich", "n": BIG}, {"_id": 2, "city": "東京 €", "n": BIG + 1}]
    )
    return collection


@pytest.fixture
def my(bridge, t):
    with bridge.connect() as connection:
        yield connection


@pytest.mark.parametrize("kind", [WithoutSetNames, pymysql.Connection])
def test_a_client_in_latin1(bridge, t, kind):
    with kind(**bridge.address, autocommit=True, charset="latin1") as my:
        rows(my, "INSERT INTO t (_id, city) VALUES (3, 'Köln')")
        assert t.find_one(3)["city"] == "Köln"
        assert rows(my, "SELECT _id FROM t WHERE city = 'Zürich'") == [(1,)]
        assert rows(my, "SELECT city FROM t WHERE _id < 3") == [("Zürich",), ("?? €",)]
        assert rows(my, "SELECT HEX(_binary 'ö')") == [("F6",)]
        with pytest.raises(pymysql.Error, match="character_set_client"):
            rows(my, "SET NAMES dec8")


@pytest.mark.parametrize("data", [b"\xf6\xff", b"\xf6\x81", b"\xc3\xb6"])
def test_a_client_in_latin1_stores_and_finds_its_bytes(bridge, client, request, data):
    blobs = client.bridge_sessions[f"blobs_{data.hex()}"]
    request.addfinalizer(blobs.drop)
    blobs.insert_one({"_id": 1, "b": b"\0"})
    with bridge.connect(charset="latin1") as my:
        my.query(b"INSERT INTO %b (_id, b) VALUES (2, '%b')" % (blobs.name.encode(), data))
        assert blobs.find_one(2)["b"] == data
        assert rows(my, b"SELECT _id FROM %b WHERE b = '%b'" % (blobs.name.encode(), data)) == [
            (2,)
        ]


def test_a_collation_of_the_connection_yields_to_that_of_a_column(my):
    sql = (
        "SELECT 'a' = 'Á', 'a' LIKE 'A', INSTR('ab', 'B'), CAST(city AS CHAR) = 'ZURICH',"
        " city = 'ZÜRICH', CONCAT(city, 'x') = 'zürichx', city = 'ZÜRICH' COLLATE utf8mb4_general_ci"
        " FROM t WHERE _id = 1"
    )
    labels = "SELECT IF(_id = 1, 'a', 'A') AS label, COUNT(*) FROM t GROUP BY label"
    assert rows(my, sql) == [(0, 0, 0, 0, 0, 0, 1)]
    assert len(rows(my, labels)) == 2
    rows(my, "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci")
    assert rows(my, sql) == [(1, 1, 2, 1, 0, 0, 1)]
    assert [count for _, count in rows(my, labels)] == [2]
    assert rows(my, "SELECT _id FROM t ORDER BY IF(_id = 1, 'a', 'B')") == [(1,), (2,)]


def test_information_schema_ignores_case_where_mysql_does(my):
    sql = "SELECT COUNT(*) FROM information_schema.columns WHERE "
    assert rows(my, sql + "is_nullable = 'no' AND column_name = '_ID'") == [(1,)]
    assert rows(my, sql + "table_name = 'T' OR column_key = 'pri'") == [(0,)]
    assert len(rows(my, "SHOW VARIABLES WHERE Variable_name = 'AUTOCOMMIT'")) == 1


def test_a_string_beside_an_exact_number_keeps_its_digits(my):
    assert rows(my, f"SELECT _id FROM t WHERE n = '{BIG}'") == [(1,)]
    assert rows(my, f"SELECT _id FROM t WHERE n BETWEEN '{BIG + 1}' AND '{BIG + 9}'") == [(2,)]
    rows(my, "PREPARE s FROM 'SELECT CAST(ROUND(1.10 * ?, 2) AS CHAR), n + ? FROM t LIMIT 1'")
    rows(my, "SET @rate = '1.15', @one = '1'")
    assert rows(my, "EXECUTE s USING @rate, @one") == [("1.27", BIG + 1)]


def test_ansi_quotes(my):
    sql = """SELECT "city", 'a "b"' AS "x""`y" FROM t /* " */ WHERE _id = 1"""
    rows(my, "SET sql_mode = 'ANSI_QUOTES'")
    with my.cursor() as cursor:
        cursor.execute(sql)
        assert cursor.fetchall() == (("Zürich", 'a "b"'),)
        assert cursor.description[1][0] == 'x"`y'


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("START TRANSACTION /*!40100 WITH CONSISTENT SNAPSHOT */", "COMMIT"),
        ("LOCK TABLES `t` READ /*!32311 LOCAL */", "UNLOCK TABLES"),
    ],
)
def test_a_snapshot_is_of_the_moment_when_it_begins(my, t, first, last):
    rows(my, first)
    t.delete_one({"_id": 1})
    assert rows(my, "SELECT COUNT(*) FROM t") == [(2,)]
    assert rows(my, "SELECT _id FROM t WHERE _id = 1") == [(1,)]
    rows(my, last)
    assert rows(my, "SELECT _id FROM t") == [(2,)]


def test_what_locks_and_savepoints_cannot_do_is_refused(my, t):
    with pytest.raises(pymysql.Error, match="for writing"):
        rows(my, "LOCK TABLES t WRITE")
    for sql in ("BEGIN", "SAVEPOINT a", "ROLLBACK TO SAVEPOINT a", "DELETE FROM t"):
        rows(my, sql)
    with pytest.raises(pymysql.Error, match="after a savepoint"):
        rows(my, "ROLLBACK TO a")
    rows(my, "ROLLBACK")
    rows(my, "LOCK TABLES t READ")
    with pytest.raises(pymysql.Error, match="read-only"):
        rows(my, "DELETE FROM t")
    assert t.count_documents({}) == 2
