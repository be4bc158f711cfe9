"""CREATE TABLE AS leaves whole documents on the server, and still makes the table that SQL says."""

import datetime as dt

import pytest
from bson import Decimal128, Int64
from odd_documents import COUNT, SAMPLE, fill
from random_bson import stored
from services import Service

import mongosql


def usual(n):
    items = [{"qty": Int64(n), "price": Decimal128("1.50")}]
    return {"k": n % 4, "at": dt.datetime(2025, 1, 1), "items": items} | ({"x": 1} if n % 2 else {})


def refusing(what):
    class Refusing(Service):
        def refusal(self, name, command):
            is_refused = name == what or any(what in stage for stage in command.get("pipeline", ()))
            return {"code": 13, "errmsg": "not authorized"} if is_refused else None

    return Refusing


@pytest.fixture(params=["near", "far"])
def copying(request, behind, monkeypatch):
    monkeypatch.setattr("mongosql.writes.ddl.server_copy.LEAST_DOCUMENTS", COUNT)
    if request.param == "far":
        monkeypatch.setattr("mongosql.scan.cursors.wire.CollectionReader.is_far", True)
    return lambda service=Service: behind(service, sample_size=SAMPLE, autocommit=True)


def inserts(proxy):
    return [command for command in proxy.sent("insert") if "catalog" not in command["insert"]]


@pytest.mark.parametrize("service", [Service, refusing("collMod")])
@pytest.mark.parametrize("query", ["FROM t WHERE k = 1", "FROM v"])
def test_the_documents_stay_on_the_server(copying, db, service, query):
    fill(db.t, usual, usual(0))
    proxy, con = copying(service)
    con.execute("CREATE TEMPORARY VIEW v AS FROM t WHERE k = 1")
    assert con.execute(f"CREATE TABLE u AS {query}").rowcount == db.t.count_documents({"k": 1})
    assert not inserts(proxy)
    assert stored(db.u) == stored(db.t)[1::4]
    assert db.u.options()["validationLevel"] == "strict"
    with pytest.raises(mongosql.Error):
        con.execute("INSERT INTO u (_id) VALUES (1)")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "odd",
    [
        {"rare": 1},
        {"k": 0.5},
        {"items": [{"qty": "many"}]},
        {"items": [{"price": Decimal128("0.125")}]},
    ],
)
def test_an_odd_document_gives_the_table_of_the_general_way(copying, connect, db, odd):
    fill(db.t, usual, odd)
    _, con = copying()
    con.execute("CREATE TABLE u AS FROM t")
    connect(pushdown="off", autocommit=True).execute("CREATE TABLE w AS FROM t")
    assert con.execute("DESCRIBE u").fetchall() == con.execute("DESCRIBE w").fetchall()
    assert stored(db.u) == stored(db.t)
    assert db.u.count_documents(db.u.options()["validator"]) == COUNT


def test_a_user_who_may_not_use_out_copies_through_the_client(copying, db):
    fill(db.t, usual, usual(0))
    proxy, con = copying(refusing("$out"))
    con.execute("CREATE OR REPLACE TABLE t AS FROM t WHERE k < 2")
    assert inserts(proxy)
    assert db.t.count_documents({}) == COUNT // 2 + 1
    assert not [name for name in db.list_collection_names() if "_new_" in name]
