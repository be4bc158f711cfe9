import dataclasses
import inspect
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from answers import same_rows
from bson import Binary, Decimal128, Int64, ObjectId

import mongosql
from mongosql.options import Options

ID = ObjectId("ab" * 12)


@pytest.fixture
def numbers(db):
    db.t.insert_many({"_id": n, "half": n / 2} for n in range(10))


def test_module_attributes():
    assert (mongosql.apilevel, mongosql.threadsafety, mongosql.paramstyle) == ("2.0", 1, "qmark")
    assert issubclass(mongosql.DataError, mongosql.DatabaseError)
    assert issubclass(mongosql.InterfaceError, mongosql.Error)
    assert not issubclass(mongosql.Warning, mongosql.Error)
    assert mongosql.TimestampFromTicks(60) == datetime(1970, 1, 1, 0, 1)


def test_type_objects_are_keys_and_show_their_names():
    names = ["STRING", "BINARY", "NUMBER", "DATETIME", "ROWID"]
    by_type = {getattr(mongosql, name): name for name in names}
    assert by_type[mongosql.NUMBER] == "NUMBER"
    assert list(map(repr, by_type)) == [f"mongosql.{name}" for name in names]


def test_a_connection_shows_its_database_and_not_its_login(connect, uri, db):
    db.command("createUser", "ann", pwd="sesame", roles=["read"], mechanisms=["SCRAM-SHA-1"])
    try:
        con = connect(uri=uri.replace("://", "://ann:sesame@"), authSource=db.name)
        assert repr(con) == f"<mongosql.Connection to '{db.name}'>"
    finally:
        db.command("dropUser", "ann")


def test_autocommit_is_off_until_it_is_set(con, db, numbers):
    assert con.autocommit is False
    con.autocommit = True
    con.execute("DELETE FROM t")
    assert (con.autocommit, db.t.count_documents({})) == (True, 0)


def test_description(con):
    cursor = con.execute("SELECT 'a' s, 1.25 n, now() t, 'a'::BLOB b, [1] l")
    kinds = [mongosql.STRING, mongosql.NUMBER, mongosql.DATETIME, mongosql.BINARY]
    matches = [[column[1] == kind for kind in kinds] for column in cursor.description]
    assert matches == [[at == n for at in range(4)] for n in range(5)]
    assert tuple(cursor.description[1]) == ("n", "DECIMAL(3,2)", None, None, 3, 2, True)


def test_fetch_methods_share_one_position(con, numbers):
    cursor = con.execute("SELECT _id FROM t ORDER BY _id")
    assert cursor.rowcount == 10
    assert cursor.fetchone() == (0,)
    assert cursor.fetchmany() == [(1,)]
    assert cursor.fetchmany(2) == [(2,), (3,)]
    assert next(cursor) == (4,)
    assert cursor.fetch_record_batch(2).read_next_batch().to_pydict() == {"_id": [5, 6]}
    assert cursor.fetchone() == (7,)
    assert cursor.fetch_arrow_table().to_pydict() == {"_id": [8, 9]}
    assert (cursor.fetchone(), cursor.fetchall(), list(cursor)) == (None, [], [])


def test_misuse(con):
    cursor = con.cursor()
    with pytest.raises(mongosql.ProgrammingError, match="execute a query first"):
        cursor.fetchall()
    with cursor:
        assert cursor.execute(" ; ").description is None
    with pytest.raises(mongosql.InterfaceError, match="cursor is closed"):
        cursor.execute("SELECT 1")
    with con:
        cursor = con.execute("SELECT 1")
    with pytest.raises(mongosql.InterfaceError, match="connection is closed"):
        cursor.fetchone()


@pytest.mark.parametrize(
    ("where", "parameters"),
    [
        ("_id > ? AND half < ?", (2, 2)),
        ("_id > $1 AND half < $1", [2]),
        ("_id > $low AND half < $High", {"low": 2, "high": 2, "unused": 0}),
        ("_id>:low AND half < :low::DOUBLE AND {a:_id}.a = [_id][1:1][1]", {"low": 2}),
        ("_id IN ?", [(3, 99)]),
    ],
)
def test_parameters(con, numbers, where, parameters):
    assert con.execute(f"SELECT _id FROM t WHERE {where}", parameters).fetchall() == [(3,)]


@pytest.mark.parametrize("parameters", [(), (1, 2), "a", {"a": 1}, 5])
def test_wrong_parameters(con, parameters):
    with pytest.raises(mongosql.ProgrammingError, match=r"(?i)parameters"):
        con.execute("SELECT ?", parameters)


def test_parameters_stay_values(connect, db, mode):
    db.t.insert_many([{"_id": 1, "s": "a", "o": {"$ne": "x"}}, {"_id": 2, "s": "' OR 1=1 --"}])
    con = connect(pushdown=mode)
    assert con.execute("SELECT _id FROM t WHERE s = ?", ["' OR 1=1 --"]).fetchall() == [(2,)]
    assert con.execute("SELECT _id FROM t WHERE o = ?", [{"$ne": "y"}]).fetchall() == []
    assert con.execute("SELECT _id FROM t WHERE s || '' = ?", ["$s"]).fetchall() == []


def test_values_come_back_and_serve_as_parameters(con, db):
    key = uuid.UUID(int=5)
    stored = {"_id": ID, "n": Int64(2**40), "p": Decimal128("1.50"), "u": Binary.from_uuid(key)}
    stored |= {"at": datetime(2024, 1, 2, 3, 4, 5, 6000), "b": b"\0", "m": {"2024-01-01": 1}}
    db.t.insert_one(stored)
    row = (str(ID), 2**40, Decimal("1.5"), key, stored["at"], b"\0", {"2024-01-01": 1})
    assert con.execute("FROM t").fetchall() == [row]
    for name, value in [*list(stored.items())[:6], ("at", stored["at"].replace(tzinfo=UTC))]:
        assert con.execute(f'FROM t WHERE "{name}" = ?', [value]).fetchall() == [row]


@pytest.mark.parametrize("key", ["_id", "name"])
def test_a_repeated_lookup_gives_what_the_first_did(con, db, key):
    more = {"at": datetime(1960, 1, 1), "p": Decimal128("-1.25"), "l": [{"a": None}, {"a": b"x"}]}
    db.t.insert_many(
        [{"_id": 1, "name": "é", "ok": True, "x": 0.5, **more}, {"_id": 2, "name": ""}]
    )
    db.t.create_index("name")
    for columns in ("*", "l, name, name", "ok"):
        sql = f"SELECT {columns} FROM t WHERE {key} = ?"
        values = {"_id": [1, 2, 3, 1.0, None, 2**70], "name": ["é", "", "$name", None]}[key]
        for value in values * 2:
            first = con.execute(sql + f" -- {uuid.uuid4()}", [value])
            assert same_rows(con.execute(sql, [value]).fetchall(), first.fetchall())
            first = con.execute(sql + f" -- {uuid.uuid4()}", [value])
            assert con.execute(sql, [value]).fetch_arrow_table() == first.fetch_arrow_table()


def test_a_repeated_lookup_notices_changes(con, db):
    db.t.insert_one({"_id": 0, "k": 0, "v": 1})
    db.t.create_index("k")
    sql = "SELECT v FROM t WHERE k = ?"
    assert [con.execute(sql, [0]).fetchall() for _ in range(2)] == [[(1,)]] * 2
    db.t.insert_many(
        [{"_id": 1, "k": 1, "v": "a"}, *({"_id": n, "k": 2, "v": n} for n in range(2, 302))]
    )
    with pytest.warns(mongosql.Warning, match='"v" of the document with _id 1 '):
        assert con.execute(sql, [1]).fetchall() == [("a",)]
    assert con.execute(sql, [2]).rowcount == 300
    assert con.execute(sql, [0]).fetchall() == [("1",)]
    con.execute('CREATE TEMPORARY MAPPING t (k BIGINT, v BIGINT EXTERNAL NAME "_id")')
    assert con.execute(sql, [0]).fetchall() == [(0,)]


def test_arrow_types_are_duckdbs_also_around_it(connect, db):
    db.t.insert_one(
        {
            "n": 1,
            "l": [{"a": 1.5}],
            "m": {"1": "a"},
            "u": Binary.from_uuid(uuid.uuid4()),
            "j": {},
            "d": datetime(1960, 1, 1, 5),
        }
    )
    direct, through = connect(), connect(pushdown="off")
    for con in (direct, through):
        con.execute(
            'CREATE TEMP MAPPING m EXTERNAL NAME t (n INTEGER, d DATE, z TIMESTAMPTZ EXTERNAL NAME "d")'
        )
    for sql in ("FROM t", "FROM m"):
        assert "nothing" in dict(direct.execute(f"EXPLAIN {sql}"))["duckdb"]
        assert direct.execute(sql).fetch_arrow_table() == through.execute(sql).fetch_arrow_table()


def test_connect_names_each_option_with_its_default():
    parameters = inspect.signature(mongosql.connect).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
    assert defaults.keys() == {option.name for option in dataclasses.fields(Options)}
    assert Options.take(defaults) == Options()
    assert inspect.signature(mongosql.AsyncConnection.connect).parameters == parameters


def test_a_frame_can_have_the_nearest_floats_for_decimals(con):
    digits = [str(7**power)[:38] for power in range(5, 90)]
    wide = [Decimal(f"{sign}{each}E-10") for each in digits for sign in "+-"]
    con.register("wide", pa.table({"d": pa.array([*wide, None], pa.decimal128(38, 10))}))
    frame = con.execute("FROM wide").df(decimals="float")
    assert frame.d.dtype == "float64"
    assert list(frame.d[:-1]) == list(map(float, wide))
    assert frame.d.isna().iloc[-1]

    sql = """
        SELECT [{'p': 0.3, 'n': '1.50'}, NULL] AS items, [1.1, 2.2]::DECIMAL(4, 1)[2] AS pair,
               MAP {0.1: 0.7} AS rates, (0.3, 'a') AS unnamed, sum(1) AS small,
               170141183460469231731687303715884105727 AS huge"""
    row = con.execute(sql).df(decimals="float").to_dict("records")[0]
    assert list(row["items"]) == [{"p": 0.3, "n": "1.50"}, None]
    assert list(row["pair"]) == [1.1, 2.2]
    assert row["rates"] == {Decimal("0.1"): 0.7}
    assert 0.3 in row["unnamed"].values()
    assert (repr(row["small"]), row["huge"]) == ("1", 2.0**127)

    cursor = con.execute("SELECT 0.1 AS d")
    with pytest.raises(mongosql.ProgrammingError, match="'exact' or 'float', not 'double'"):
        cursor.df(decimals="double")
    assert list(cursor.df().d) == [Decimal("0.1")]


def test_frames(con, db):
    db.t.insert_many([{"_id": 1, "n": 2**60 + 1, "p": Decimal128("0.1"), "ok": True}, {"_id": 2}])
    sql = "SELECT _id, n, p, ok, sum(_id) OVER () AS total, DATE '2024-01-01' AS day FROM t ORDER BY _id"
    frame = con.execute(sql).df()
    assert list(map(str, frame.dtypes))[:5] == ["int64", "Int64", "object", "boolean", "int64"]
    first = [1, 2**60 + 1, Decimal("0.1"), True, 3, date(2024, 1, 1)]
    assert list(frame.iloc[0]) == first
    assert list(con.execute(sql).pl().row(0)) == first
    assert con.execute("SELECT 1 a, 2 a WHERE false").df().columns.tolist() == ["a", "a_1"]
    assert con.execute("SELECT 1 a, 2 a").pl().columns == ["a", "a_1"]
    assert (
        con.execute("FROM t WHERE false").fetch_arrow_table().schema.field("n").type == pa.int64()
    )


def test_many_rows_convert_as_few_do(con):
    sql = "SELECT range, range::HUGEINT, [range::VARCHAR], to_timestamp(range) FROM range(30000)"
    with duckdb.connect() as duck:
        assert con.execute(sql).fetchall() == duck.execute(sql).fetchall()


def test_several_statements_give_the_last_result(con, numbers):
    cursor = con.execute(
        "CREATE TEMP MAPPING m EXTERNAL NAME t (half DOUBLE); SELECT max(half) FROM m;"
    )
    assert cursor.fetchall() == [(4.5,)]
