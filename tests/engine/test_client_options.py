"""PyMongo's options that change what a query may send."""

import json
import os

import odd_documents
import pytest
from bson import CodecOptions
from long_statements import Commands
from pymongo.encryption import Algorithm, ClientEncryption
from pymongo.encryption_options import AutoEncryptionOpts
from pymongo.server_api import ServerApi
from servers import failing
from services import Service

import mongosql

RANDOM = Algorithm.AEAD_AES_256_CBC_HMAC_SHA_512_Random


@pytest.fixture
def encrypted(connect, db, mode):
    """`code` is always encrypted. `n` and all of `a` are so in one document outside the sample."""
    providers, vault = {"local": {"key": os.urandom(96)}}, f"{db.name}.keys"
    with ClientEncryption(providers, vault, db.client, CodecOptions()) as encryption:
        key = encryption.create_data_key("local")

        def hidden(value):
            return encryption.encrypt(value, RANDOM, key)

        odd_documents.fill(
            db.t,
            lambda n: {"code": hidden(f"c{n % 2}"), "n": n, "a": {"b": n}},
            {"code": hidden("rare"), "n": hidden(1000), "a": hidden({"b": 1000})},
        )
    options = AutoEncryptionOpts(providers, vault, bypass_auto_encryption=True)
    return connect(
        auto_encryption_opts=options,
        pushdown=mode,
        sample_size=odd_documents.SAMPLE,
        autocommit=True,
    )


def test_queries_see_the_decrypted_values(encrypted):
    encrypted.execute("ANALYZE t")
    for sql, rows in [
        ("SELECT _id FROM t WHERE code = 'rare'", [(odd_documents.RARE,)]),
        ("SELECT count(*) FROM t WHERE code <> 'c0'", [(200,)]),
        ("SELECT count(*) FROM t WHERE code LIKE 'c%' AND length(code) = 2", [(399,)]),
        ("SELECT code FROM t WHERE n > 500 AND a.b = 1000 LIMIT 1", [("rare",)]),
        (
            "SELECT code, count(*) FROM t GROUP BY 1 ORDER BY 1",
            [("c0", 200), ("c1", 199), ("rare", 1)],
        ),
        ("SELECT n FROM t ORDER BY n DESC LIMIT 2", [(1000,), (399,)]),
        ("SELECT t._id FROM t JOIN (SELECT 'rare' AS code) USING (code)", [(odd_documents.RARE,)]),
    ]:
        assert encrypted.execute(sql).fetchall() == rows


def test_writes_choose_rows_by_the_decrypted_values(encrypted, db):
    assert encrypted.execute("UPDATE t SET n = -1 WHERE code = 'c0'").rowcount == 200
    assert encrypted.execute("DELETE FROM t WHERE code <> 'c0' AND a.b < 1000").rowcount == 199
    assert [document["_id"] for document in db.t.find({"n": {"$ne": -1}})] == [odd_documents.RARE]
    assert db.t.count_documents({"code": {"$type": "binData"}}) == 201


@pytest.mark.snapshots
def test_the_snapshot_read_concern_reads_all_tables_at_one_time(behind, db):
    db.t.insert_many({"_id": n} for n in range(3))
    db.u.insert_many({"_id": n} for n in range(2))
    proxy, con = behind(Service, readConcernLevel="snapshot", autocommit=True)
    sql = "SELECT _id FROM t EXCEPT SELECT _id FROM u"
    assert con.execute(sql).fetchall() == [(2,)]
    times = [command["readConcern"].get("atClusterTime") for command in proxy.sent("aggregate")]
    assert times[-1] == times[-2] is not None
    con.execute("CREATE TEMPORARY MAPPING c EXTERNAL NAME t OBJECT TYPE ChangeStream")
    changes = con.execute("SELECT operationType FROM c")
    assert con.execute("DELETE FROM t WHERE _id = 0").rowcount == 1
    assert changes.fetchone() == ("delete",)


@pytest.mark.parametrize("limit", [{"timeout": 1}, {"timeoutMS": 1000}])
def test_a_commit_gives_up_at_the_timeout(connect, db, monkeypatch, limit):
    monkeypatch.setattr("mongosql.catalog.transaction.COMMIT_TIMEOUT", 10**6)
    db.t.insert_one({"_id": 0})
    con = connect(**limit)
    con.execute("INSERT INTO t VALUES (1)")
    unknown = {"errorCode": 50, "errorLabels": ["UnknownTransactionCommitResult"]}
    with (
        failing(db.client, ["commitTransaction"], skip=0, **unknown),
        pytest.raises(mongosql.OperationalError, match="has not said whether"),
    ):
        con.commit()
    db.client.admin.command("killAllSessions", [])  # The open transaction would hold its locks.


@pytest.mark.parametrize("way", ["plain", "strict", "encrypted"])
def test_a_login_connects_twice(uri, db, way, tmp_path):
    db.command("createUser", "ann", pwd="x[Secret9]y", roles=["dbOwner"])
    db.t.insert_one({"n": 1})
    providers = {"local": {"key": os.urandom(96)}}
    options = {
        "plain": {},
        "strict": {"server_api": ServerApi("1", strict=True)},
        "encrypted": {
            "auto_encryption_opts": AutoEncryptionOpts(providers, "a.b", bypass_query_analysis=True)
        },
    }[way] | {"database": db.name, "authSource": db.name, "cache": tmp_path}
    login = uri.replace("://", "://ann:x[Secret9]y@")
    with mongosql.connect(login, **options), mongosql.connect(login, **options) as second:
        assert second.execute("SELECT sum(n) FROM t").fetchall() == [(1,)]


def test_a_linearizable_read_is_not_cached(connect, db, tmp_path):
    db.t.insert_one({"n": 1})
    connect(cache=tmp_path).execute("CACHE t")
    con = connect(cache=tmp_path, readConcernLevel="linearizable")
    assert "linearizable" in str(con.execute("EXPLAIN SELECT sum(n) FROM t").fetchall())


def test_pymongos_log_of_commands_shows_the_reply_to_a_scan(con, db, caplog):
    db.t.insert_one({"n": 1})
    con.execute("DESCRIBE t")
    with caplog.at_level("DEBUG", "pymongo.command"):
        assert con.execute("SELECT median(n) FROM t").fetchall() == [(1,)]
    entries = (json.loads(message) for message in caplog.messages)
    replies = [e["reply"] for e in entries if e["commandName"] == "aggregate" and "reply" in e]
    assert json.loads(replies[-1])["cursor"]["ns"] == f"{db.name}.t"


def test_a_command_listener_can_copy_the_reply_to_a_scan(connect, db):
    db.t.insert_one({"n": 1})
    listener, replies = Commands(), {}
    listener.succeeded = lambda event: replies.update({event.command_name: dict(event.reply)})
    con = connect(event_listeners=[listener])
    assert con.execute("SELECT median(n) FROM t").fetchall() == [(1,)]
    assert replies["aggregate"]["cursor"]["ns"] == f"{db.name}.t"
