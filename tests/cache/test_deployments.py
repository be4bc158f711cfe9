"""Where a copy cannot be proved fresh, or may not be shown, the table is read from MongoDB."""

import datetime
import shutil

import deployments
import pymongo
import pytest
from cached import data_files, is_cached, notes, rows
from pymongo.encryption_options import AutoEncryptionOpts
from servers import eventually, failing
from services import SERVICES, Atlas

import mongosql
from mongosql import localserver

SUM = "SELECT count(*), sum(n) FROM t"


def reads_through(connection, collection, why):
    for count in (1, 2):
        collection.insert_one({"n": 1, "at": datetime.datetime(2020, 1, 1)})
        assert rows(connection, SUM) == [(count, count)]
    assert why in notes(connection, SUM)["t"]
    with pytest.raises(mongosql.NotSupportedError, match=why):
        connection.execute("CACHE t")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"viewOn": "u", "pipeline": []}, "a view or a pipeline has no change stream"),
        ({"timeseries": {"timeField": "at"}}, "a time series collection has no change stream"),
        ({"capped": True, "size": 10_000}, "a capped collection has no snapshots"),
    ],
)
def test_a_table_that_has_no_copy(cached, db, folder, options, why):
    db.create_collection("t", **options)
    reads_through(cached, db[options.get("viewOn", "t")], why)
    assert not data_files(folder)


def test_a_standalone_server(caching, standalone, db):
    with pymongo.MongoClient(standalone) as client:
        reads_through(caching(uri=standalone), client[db.name].t, "a standalone server")
        client.drop_database(db.name)


@pytest.mark.parametrize("service", SERVICES)
def test_behind_a_managed_service(behind, service, t, folder):
    _, cached = behind(service, cache=folder)
    for count in (400, 399, 398):
        assert rows(cached, "SELECT count(n) FROM t") == [(count,)]
        t.delete_one({})
    assert is_cached(cached, "SELECT count(n) FROM t") == (service is Atlas)


def test_a_lost_oplog_costs_a_reload(cached, t, client, spy):
    rows(cached, SUM)
    t.delete_one({"_id": 0})
    spy.clear()
    with failing(client, ["aggregate"], errorCode=286):
        assert (rows(cached, SUM), spy.documents) == ([(399, 79_800)], 399)
    assert is_cached(cached, SUM)


def test_a_stream_that_is_too_slow_costs_a_reload(cached, t, client, spy, monkeypatch):
    monkeypatch.setattr("mongosql.cache.changed_ids.FEED_SECONDS", 0.05)
    rows(cached, SUM)
    t.delete_one({"_id": 0})
    spy.clear()
    with failing(client, ["aggregate"], blockConnection=True, blockTimeMS=700):
        assert (rows(cached, SUM), spy.documents) == ([(399, 79_800)], 399)


def test_a_connection_that_decrypts_keeps_nothing(caching, db, folder):
    keys = {"local": {"key": bytes(96)}}
    options = AutoEncryptionOpts(keys, f"{db.name}.keys", bypass_auto_encryption=True)
    reads_through(caching(auto_encryption_opts=options), db.t, "must not be kept on disk")
    assert not data_files(folder)


def test_logins_and_their_rights(folder):
    def grant(name, collection, *actions):
        resource = {"db": "shop", "collection": collection}
        root.admin.command(
            "updateRole", name, privileges=[{"resource": resource, "actions": actions}]
        )

    def connect(name, **options):
        return mongosql.connect(
            server.uri, "shop", username=name, password=name, cache=folder, **options
        )

    with deployments.with_logins(replicates=True) as (server, root):
        root.shop.t.insert_many({"n": 1} for _ in range(10))
        root.shop.u.insert_one({"n": 1})
        for name in ("ann", "bob"):
            root.admin.command("createRole", name, privileges=[], roles=[])
            root.admin.command("createUser", name, pwd=name, roles=[name])
        grant("ann", "t", "find", "changeStream")
        grant("bob", "t", "find")
        privilege = {
            "resource": {"db": "shop", "collection": "u"},
            "actions": ["find", "changeStream"],
        }
        root.admin.command("grantPrivilegesToRole", "ann", privileges=[privilege])
        with connect("ann") as ann, connect("bob") as bob:
            both = "SELECT count(*) FROM t JOIN u USING (n)"
            assert (rows(ann, both), is_cached(ann, both)) == ([(10,)], True)
            root.shop.t.drop()  # Ann may not know the collection's UUID, so only the stream shows it.
            root.shop.t.insert_many({"n": 1} for _ in range(5))
            assert (rows(ann, both), is_cached(ann, both)) == ([(5,)], True)
            assert (rows(bob, SUM), rows(bob, "SHOW CACHE")) == ([(5, 5)], [])
            assert "lacks the privilege find or changeStream" in notes(bob, SUM)["t"]
            grant("ann", "", "listCollections", "changeStream")
            with connect("ann", max_staleness=1000) as later:
                for connection in (later, ann):
                    with pytest.raises(mongosql.OperationalError, match="refused access"):
                        rows(connection, SUM)
            root.admin.command("dropUser", "ann")
            with pytest.raises(mongosql.OperationalError):
                rows(ann, "SELECT sum(n) FROM u")


@pytest.mark.slow
def test_a_write_while_the_server_ran_standalone(tmp_path, folder):
    arguments = ["--replSet=own", *deployments.SMALL, deployments.HASTY]
    with localserver.Process(localserver.find_mongod(), tmp_path, arguments) as server:
        localserver.initiate("own", server)
        with (
            pymongo.MongoClient(server.uri) as client,
            mongosql.connect(server.uri, "shop", cache=folder) as cached,
        ):
            client.shop.t.insert_one({"n": 1})
            assert rows(cached, SUM) == [(1, 1)]
            server.stop(gently=True)
            server._command.remove("--replSet=own")
            server.start()
            with pymongo.MongoClient(server.uri) as alone:
                alone.shop.t.insert_one({"n": 2})
            server.stop(gently=True)
            server._command.append("--replSet=own")
            server.start()
            with pymongo.MongoClient(server.uri) as own:
                eventually(lambda: own.admin.command("hello")["isWritablePrimary"])
            assert rows(cached, SUM) == [(2, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["5.0", "7.0"])
def test_a_write_by_apply_ops(folder, version):
    with (
        localserver.replica_set(version=version) as uri,
        pymongo.MongoClient(uri) as client,
        mongosql.connect(uri, "shop", cache=folder) as cached,
    ):
        client.shop.t.insert_many({"n": 1} for _ in range(10))
        assert rows(cached, SUM) == [(10, 10)]
        client.admin.command("applyOps", [{"op": "i", "ns": "shop.t", "o": {"_id": 1, "n": 5}}])
        assert rows(cached, SUM) == [(11, 15)]


@pytest.mark.slow
def test_a_restart_keeps_the_copy_but_a_restored_backup_does_not(tmp_path, folder, spy):
    arguments = ["--replSet=own", *deployments.SMALL, deployments.HASTY]
    with localserver.Process(localserver.find_mongod(), tmp_path, arguments) as server:
        localserver.initiate("own", server)
        data = tmp_path / str(server.port)

        def restart(change=lambda: None):
            server.stop(gently=True)
            change()
            server.start()
            with pymongo.MongoClient(server.uri) as own:
                eventually(lambda: own.admin.command("hello")["isWritablePrimary"])

        def restore():
            shutil.rmtree(data)
            shutil.move(tmp_path / "backup", data)

        with (
            pymongo.MongoClient(server.uri) as client,
            mongosql.connect(server.uri, "shop", cache=folder, event_listeners=[spy]) as cached,
        ):
            client.shop.t.insert_many({"n": 1} for _ in range(10))
            assert rows(cached, SUM) == [(10, 10)]
            restart(lambda: shutil.copytree(data, tmp_path / "backup"))
            client.shop.t.insert_one({"n": 100})
            spy.clear()
            assert (rows(cached, SUM), spy.documents) == ([(11, 110)], 1)
            restart(restore)
            client.shop.t.insert_one({"n": 5})
            assert rows(cached, SUM) == [(11, 15)]
