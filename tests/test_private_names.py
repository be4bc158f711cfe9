"""The private names of libraries that the driver relies on. A release may change them unannounced."""

import inspect

import pymongo
import pytest
import sqlalchemy
from services import Service
from sqlalchemy.sql import compiler, expression

from mongosql.scan.client import Client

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
