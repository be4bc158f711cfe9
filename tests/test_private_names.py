"""The private names of libraries that the driver relies on. A release may change them unannounced."""

import gc
import inspect
import uuid

import pymongo
import pytest
import sqlalchemy
from bson import Binary
from relay import Distant
from services import Service
from sqlalchemy.sql import compiler, expression

from mongosql.dbapi.sqlalchemy.large_results import FEWEST_ROWS, LargeResult
from mongosql.scan.client.direct_call import DirectCall, current_call
from mongosql.scan.client.distance import uncompressed
from mongosql.scan.client.mongo_client import Client

COLUMN = sqlalchemy.Column("n", sqlalchemy.Integer, primary_key=True)
TABLE = sqlalchemy.Table("t", sqlalchemy.MetaData(), COLUMN)


def test_closing_ends_a_session_that_had_a_network_error(client):
    """It needs PyMongo to call `_return_server_session`."""
    with Service(client.address) as proxy:
        with Client(proxy.uri) as ours, ours.start_session() as session:
            proxy.lose_first_reply_to("ping")
            with pytest.raises(pymongo.errors.AutoReconnect):
                ours.admin.command("ping", session=session)
            broken = session.session_id
        assert any(broken in command["endSessions"] for command in proxy.sent("endSessions"))


def test_pymongo_waits_for_its_monitors_in_a_function_that_the_command_line_unregisters():
    assert "atexit.register(_shutdown_resources)" in inspect.getsource(pymongo.synchronous.monitor)


def test_sqlalchemy_keeps_what_the_compilers_read():
    query = sqlalchemy.select(TABLE).distinct().limit(2).offset(3)
    assert (query._limit_clause.value, query._offset_clause.value) == (2, 3)
    assert (query._distinct, query._distinct_on) == (True, ())
    assert sqlalchemy.BigInteger()._type_affinity is sqlalchemy.Integer
    assert TABLE._autoincrement_column is COLUMN
    assert TABLE._compiler_dispatch(query.compile(), asfrom=True) == "t"
    if not hasattr(compiler, "InsertmanyvaluesSentinelOpts"):
        assert list(expression._select_iterables([TABLE])) == [COLUMN]
        assert inspect.isfunction(compiler.SQLCompiler._label_returning_column)


def test_sqlalchemy_calls_the_dialects_private_methods(address, client, db):
    engine = sqlalchemy.create_engine(address.replace("mongodb", "mongosql", 1))
    engine.connect().close()
    engine.dispose()
    assert engine.dialect.default_schema_name == db.name
    assert engine.dialect.server_version_info[0] == client.server_info()["versionArray"][0]


def test_pymongo_lets_a_session_add_to_a_command_and_end_its_wait(client, db):
    """It needs `_start_session`, `_apply_to`, `_conn_for_reads` and `cancel_context`."""
    db.t.insert_one({})
    call = DirectCall()
    call.identity = Binary.from_uuid(uuid.uuid4())
    with Service(client.address) as proxy, Client(proxy.uri) as ours:
        token = current_call.set(call)
        with ours.start_session() as session, pytest.raises(pymongo.errors.OperationFailure):
            ours[db.name].t.insert_one({}, session=session)
        current_call.reset(token)
        with ours.start_session() as session:
            reply = ours.read_once(
                db.name, db.read_preference, session, db.codec_options, {"find": "t"}
            )
        assert reply["cursor"]["firstBatch"] == list(db.t.find())
        assert proxy.sent("insert")[0]["collectionUUID"] == call.identity
        call.abandon("cancelled")
        assert call.connection.cancel_context.cancelled


def test_sqlalchemy_lets_the_dialect_choose_the_class_of_a_result(address):
    """It needs `_setup_result_proxy`, and the `_processors` of a result's metadata."""
    engine = sqlalchemy.create_engine(address.replace("mongodb", "mongosql", 1), future=True)
    with engine.connect() as connection:
        result = connection.exec_driver_sql(f"FROM range({FEWEST_ROWS + 1})")
        assert isinstance(result, LargeResult)
        rows = result.fetchall()
        assert rows == [(n,) for n in range(FEWEST_ROWS + 1)]
        assert not any(map(gc.is_tracked, rows))
        for nested in ("[1.5]", "{'a': 1}"):  # Such a value may come to hold its own row.
            result = connection.exec_driver_sql(f"SELECT {nested} FROM range({FEWEST_ROWS})")
            assert all(map(gc.is_tracked, result.fetchall()))
        typed = sqlalchemy.text(f"SELECT '[]'::JSON AS j FROM range({FEWEST_ROWS})")
        result = connection.execute(typed.columns(j=sqlalchemy.JSON))
        assert all(map(gc.is_tracked, result.fetchall()))
        assert not result.fetchall()
    engine.dispose()


def test_pymongo_compresses_only_with_a_context_that_is_true(client):
    """It needs the client's `_compression_settings`, and their `get_compression_context`."""
    with Distant(client.address) as relay, Client(relay.uri) as ours:
        ours.admin.command("ping")
        ours.distance.note(["db.example.com"], 0.02)
        ours.admin.command("ping")
        with uncompressed():
            ours.admin.command("ping")
        assert [number for number in relay.compressors if number] == [3]


def test_pymongo_takes_the_wait_of_each_request_from_its_cursor(db):
    with db.t.aggregate([{"$changeStream": {}}], maxAwaitTimeMS=7) as cursor:
        assert cursor._max_await_time_ms == 7
