"""No write stores in clear what it has read encrypted, or loses a change to an encrypted field."""

import functools
from concurrent.futures import ThreadPoolExecutor

import bson
import pymongo
import pytest
from bson import CodecOptions
from odd_documents import RARE, SAMPLE, fill
from pymongo.encryption import Algorithm, ClientEncryption
from pymongo.encryption_options import AutoEncryptionOpts

import mongosql

PROVIDERS = {"local": {"key": bytes(range(96))}}


@pytest.fixture
def keys(db):
    with ClientEncryption(PROVIDERS, f"{db.name}.keys", db.client, CodecOptions()) as keys:
        yield keys


def stored_bytes(db):
    return b"".join(bson.encode(d) for name in db.list_collection_names() for d in db[name].find())


@pytest.fixture
def decrypting(connect, db, keys):
    """One document outside the sample has ciphertext, inside a subdocument."""
    random = Algorithm.AEAD_AES_256_CBC_HMAC_SHA_512_Random
    secret = keys.encrypt("secret", random, keys.create_data_key("local"))
    fill(db.t, {"n": 0, "s": "", "box": {"pin": ""}}, {"n": 0, "s": "", "box": {"pin": secret}})
    db.u.insert_one({"_id": -1, "s": ""})
    options = AutoEncryptionOpts(PROVIDERS, f"{db.name}.keys", bypass_auto_encryption=True)
    return functools.partial(
        connect, auto_encryption_opts=options, sample_size=SAMPLE, autocommit=True
    )


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE copy AS FROM t",
        "CREATE OR REPLACE TABLE t AS FROM t",
        "INSERT INTO u SELECT _id, box.pin || '' FROM t",
        "INSERT INTO u VALUES (1, (SELECT max(box.pin) FROM t))",
        "UPDATE t SET s = box.pin",
        "UPDATE t SET box = struct_update(box, pin := box.pin || '!')",
        "CREATE TEMP VIEW v AS SELECT _id, box.pin FROM t; INSERT INTO u FROM v",
        "CREATE TEMP TABLE v AS SELECT _id, box.pin FROM t; INSERT INTO u FROM v",
        f"INSERT INTO t (_id) VALUES ({RARE}) ON CONFLICT DO UPDATE SET s = box.pin",
    ],
)
def test_a_copy_of_a_secret_is_refused(decrypting, db, sql):
    before = stored_bytes(db)
    with pytest.raises(mongosql.NotSupportedError, match='encrypted field "box"'):
        decrypting().execute(sql)
    assert stored_bytes(db) == before


def test_a_secret_is_not_copied_to_a_file(decrypting, tmp_path):
    con, path = decrypting(external_access=True), tmp_path / "t.csv"
    with pytest.raises(mongosql.NotSupportedError, match='encrypted field "box"'):
        con.execute(f"COPY t TO '{path}'")
    assert not path.exists()
    con.execute(f"COPY (SELECT _id FROM t WHERE box.pin = 'secret') TO '{path}'")
    assert path.read_text().split() == ["_id", str(RARE)]


def test_a_sync_is_refused(decrypting, tmp_path):
    with pytest.raises(mongosql.NotSupportedError, match="in clear"):
        decrypting().sync(
            "SELECT * FROM t", into=str(tmp_path / "copy.duckdb"), table="t", key="_id"
        )


def test_a_secret_may_choose_the_rows(decrypting, db):
    con = decrypting()
    con.execute("UPDATE t SET n = n + 1 WHERE box.pin = 'secret'")
    con.execute("INSERT INTO u SELECT _id, s FROM t WHERE box.pin = 'secret'")
    assert db.t.distinct("_id", {"n": 1}) == db.u.distinct("_id", {"_id": {"$gt": 0}}) == [RARE]
    assert b"secret" not in stored_bytes(db)


def test_a_row_is_claimed_once(decrypting, db):
    def claim(con):
        sql = f"UPDATE t SET box.pin = 'taken', n = 1 WHERE _id = {RARE} AND box.pin = 'secret'"
        return con.execute(sql).rowcount

    connections = [decrypting() for _ in range(4)]
    for con in connections:
        con.execute("FROM t")
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(claim, connections)) == 1


@pytest.fixture
def alone(standalone, db):
    """A collection with one secret on a server without transactions, and a connection to it."""
    with pymongo.MongoClient(standalone) as client:
        vault, t = f"{db.name}.keys", client[db.name].t
        with ClientEncryption(PROVIDERS, vault, client, CodecOptions()) as keys:
            random = Algorithm.AEAD_AES_256_CBC_HMAC_SHA_512_Random
            pin = keys.encrypt("secret", random, keys.create_data_key("local"))
        t.insert_one({"_id": 1, "n": 0, "pin": pin, "tags": [], "box": {"n": 0}})
        options = AutoEncryptionOpts(PROVIDERS, vault, bypass_auto_encryption=True)
        connect = functools.partial(
            mongosql.connect, standalone, db.name, auto_encryption_opts=options, autocommit=True
        )
        yield t, connect
        client.drop_database(db.name)


@pytest.mark.parametrize("start", ["UPDATE t SET n = 1", "DELETE FROM t"])
def test_a_secret_cannot_guard_a_row_without_a_transaction(alone, start):
    t, connect = alone
    with connect() as con, pytest.raises(mongosql.NotSupportedError, match='field "pin"'):
        con.execute(f"{start} WHERE pin = 'secret'")
    assert t.distinct("n") == [0]


def test_containers_in_clear_guard_a_row_without_a_transaction(alone):
    t, connect = alone

    def append(_):
        with connect() as con:
            for _ in range(8):
                con.execute("UPDATE t SET tags = list_append(tags, len(tags)), box.n = box.n + 1")

    t.update_one({}, {"$push": {"tags": 0}})
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append, range(3)))
    assert t.find_one({}, ["tags", "box"]) == {"_id": 1, "tags": [*range(25)], "box": {"n": 24}}


@pytest.fixture
def queryable(connect, uri, db, keys):
    key = keys.create_data_key("local")
    queries = {"queryType": "equality", "contention": 0}
    fields = {"fields": [{"path": "ssn", "bsonType": "string", "keyId": key, "queries": queries}]}
    options = AutoEncryptionOpts(PROVIDERS, f"{db.name}.keys", bypass_query_analysis=True)
    with pymongo.MongoClient(uri, auto_encryption_opts=options) as client:
        t = client[db.name].create_collection("t", encryptedFields=fields)
        for n in range(3):
            ssn = keys.encrypt(f"secret-{n}", Algorithm.INDEXED, key, contention_factor=0)
            t.insert_one({"_id": n, "n": 0, "ssn": ssn})
    return connect(auto_encryption_opts=options, autocommit=True)


def test_queryable_encryption_takes_changes_of_many_rows(queryable, db):
    assert queryable.execute("UPDATE t SET n = n + 1 WHERE ssn <> 'secret-0'").rowcount == 2
    assert queryable.execute("SELECT n, ssn FROM t ORDER BY _id").fetchall() == [
        (min(n, 1), f"secret-{n}") for n in range(3)
    ]
    assert queryable.execute("DELETE FROM t WHERE n = 1").rowcount == 2
    assert b"secret" not in stored_bytes(db)


def test_queryable_encryption_goes_only_with_its_table(queryable, con, db):
    for connection in (queryable, con):
        with pytest.raises(mongosql.NotSupportedError, match="encrypted fields"):
            connection.execute("CREATE OR REPLACE TABLE t AS FROM t")
    queryable.execute("DROP TABLE t")
    assert db.list_collection_names() == ["keys"]
