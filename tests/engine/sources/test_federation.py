import traceback
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pymongo
import pytest
from bson import Decimal128, ObjectId

import mongosql
from mongosql import ProgrammingError


@pytest.fixture
def far(standalone, db):
    with pymongo.MongoClient(standalone) as client:
        yield client[db.name]
        client.drop_database(db.name)


def data_connection(uri, database):
    return f"CREATE DATA CONNECTION far TYPE Mongo OPTIONS ('connectionString' = '{uri}', 'database' = '{database}')"


def test_two_servers_a_parquet_file_and_a_dataframe(connect, db, far, standalone, tmp_path):
    db.orders.insert_many({"buyer": n % 4, "sku": "ab"[n % 2], "count": n} for n in range(10))
    far.buyers.insert_many({"_id": n, "country": "NO" if n < 2 else "SE"} for n in range(4))
    pq.write_table(pa.table({"sku": ["a", "b"], "price": [10, 100]}), tmp_path / "prices.parquet")
    con = connect(external_access=True)
    con.execute(data_connection(standalone, db.name))
    con.execute("CREATE MAPPING buyers DATA CONNECTION far")
    con.register("taxes", pd.DataFrame({"country": ["NO", "SE"], "rate": [2, 3]}))
    sql = f"""SELECT sum(o.count * price * rate) FROM orders o JOIN buyers b ON b._id = o.buyer
        JOIN '{tmp_path}/prices.parquet' p ON p.sku = o.sku JOIN taxes t ON t.country = b.country
        WHERE o.count > 3 AND b.country = 'NO'"""
    con.execute(f"EXPLAIN {sql}")
    for database in (db, far):
        database.command("profile", 2)
    assert con.execute(sql).fetchall() == [(((4 + 8) * 10 + (5 + 9) * 100) * 2,)]
    for database, pushed in [(db, {"count": {"$gt": 3}}), (far, {"country": {"$eq": "NO"}})]:
        database.command("profile", 0)
        [read] = database.system.profile.find({"command.aggregate": {"$exists": True}})
        sent = read["command"]["pipeline"][0]["$match"]
        assert sent.get("$or", [sent])[0] == pushed
    assert standalone not in str(list(db["_mongosql_catalog"].find()))
    with pytest.raises(ProgrammingError, match='no data connection "far"'):
        connect().execute("FROM buyers")


def test_a_data_connection_from_the_mappings_file(connect, db, far, standalone, tmp_path):
    far.t.insert_one({"_id": 1})
    (tmp_path / "m.sql").write_text(data_connection(standalone, db.name))
    with pytest.raises(ProgrammingError, match="external_access"):
        connect().execute(data_connection(standalone, db.name))
    con = connect(mappings=tmp_path / "m.sql")
    with pytest.raises(mongosql.NotSupportedError, match="autocommit"):
        con.execute("INSERT INTO far.t VALUES (2)")
    con.autocommit = True
    con.execute("INSERT INTO far.t VALUES (2)")
    assert con.execute(f"SELECT sum(_id) FROM far.{db.name}.t").fetchall() == [(3,)]
    con.execute("DROP DATA CONNECTION far")
    with pytest.raises(ProgrammingError, match="no table"):
        con.execute("FROM far.t")


@pytest.mark.parametrize(
    "typo",
    [
        ("", ""),
        ("DATA CONNECTION", "DATA CONECTION"),
        ("'connectionString' = ", ""),
        ("= 'mongodb", "'mongodb"),
        ("TYPE Mongo OPTIONS (", ""),
    ],
)
def test_a_data_connections_password_is_never_shown(connect, uri, typo):
    secret = "hunter" + "2"
    sql = data_connection(uri.replace("//", f"//ann:{secret}@"), "d").replace(*typo)
    with pytest.raises(mongosql.Error) as caught:
        connect(external_access=True).execute(sql)
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_frames_of_each_library(con, db):
    db.t.insert_one({"n": 1})
    assert con.execute("SELECT n FROM t").fetchall() == [(1,)]
    table = pa.table({"n": [2]})
    for frame in (table, table.to_reader(), table.to_pandas(), pl.from_arrow(table)):
        con.register("T", frame)
        assert con.execute("SELECT a.n + b.n FROM t a, t b").fetchall() == [(4,)]
    con.unregister("t")
    assert con.execute("SELECT n FROM t").fetchall() == [(1,)]
    with pytest.raises(ProgrammingError, match="not a pandas"):
        con.register("t", [1])


def test_many_collections_as_one_table(connect, db, mode):
    db.log_1.insert_many([{"n": 1}, {"n": 2}])
    db.log_2.insert_one({"n": 2.5, "new": True})
    db.other.insert_one({"n": 9})
    con = connect(pushdown=mode)
    sql = "SELECT _collection, n, new FROM read_collections('log_*') WHERE n > 1 ORDER BY n"
    assert con.execute(sql).fetchall() == [("log_1", 2, None), ("log_2", 2.5, True)]
    sql = f"SELECT l.source, count(*) FROM read_collections('{db.name}.*', 'source') l GROUP BY 1 ORDER BY 1"
    assert con.execute(sql).fetchall() == [("log_1", 2), ("log_2", 1), ("other", 1)]
    for call, message in {
        "'none_*'": "No collection matches",
        "'log_*', 'n'": "another name",
    }.items():
        with pytest.raises(ProgrammingError, match=message):
            con.execute(f"FROM read_collections({call})")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_copy_out_and_in(connect, db, tmp_path, suffix):
    db.t.insert_many(
        [{"_id": ObjectId(), "zip": "007", "n": 2**60, "p": Decimal128("1.25")}, {"zip": 'a,\n"b'}]
    )
    before, path = list(db.t.find()), tmp_path / f"rows.{suffix}"
    con = connect(external_access=True, autocommit=True)
    assert con.execute(f"COPY t TO '{path}'").rowcount == 2
    db.t.delete_many({})
    assert con.execute(f"COPY t FROM '{path}'").rowcount == 2
    assert list(db.t.find()) == [before[0], before[1] | {"n": None, "p": None}]
    assert con.execute(f"COPY (SELECT p FROM t WHERE n > ?) TO '{path}'", [0]).rowcount == 1
    assert con.execute(f"SELECT p::DECIMAL(9, 2) FROM '{path}'").fetchall() == [(Decimal("1.25"),)]
    with pytest.raises(ProgrammingError, match="external_access"):
        connect().execute(f"COPY t TO '{path}'")
