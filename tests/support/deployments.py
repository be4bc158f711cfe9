"""Deployments of several processes, and secured ones, all on loopback."""

import contextlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import pymongo
import trustme
from pymongo.errors import PyMongoError
from servers import eventually, major_version

from mongosql import localserver
from mongosql.localserver import Process

SMALL = ["--wiredTigerCacheSizeGB=0.25", "--setParameter=enableTestCommands=1"]
# Since 5.0, a member that is shut down first waits for its clients.
HASTY = "--setParameter=shutdownTimeoutMillisForSignaledShutdown=100"


@contextlib.contextmanager
def _processes():
    """A function that starts one. All end with the block."""
    with tempfile.TemporaryDirectory(prefix="mongosql-") as folder, contextlib.ExitStack() as stack:

        def start(*arguments, program="mongod"):
            path = localserver.find_mongod().resolve().with_name(program)
            return stack.enter_context(Process(path, Path(folder), arguments))

        start.folder = Path(folder)
        yield start


@contextlib.contextmanager
def single(*arguments):
    with _processes() as start:
        yield start(*SMALL, *arguments)


class ReplicaSet(NamedTuple):
    members: list
    uri: str

    def states(self):
        """What each member says of itself, or nothing if it is down."""
        states = []
        for member in self.members:
            with pymongo.MongoClient(member.uri, serverSelectionTimeoutMS=300) as client:
                try:
                    states.append(client.admin.command("hello"))
                except PyMongoError:
                    states.append({})
        return states

    def primary(self):
        def find():
            return [
                m
                for m, s in zip(self.members, self.states(), strict=True)
                if s.get("isWritablePrimary")
            ]

        return eventually(find, 60)[0]

    def settle(self):
        eventually(
            lambda: all(s.get("isWritablePrimary") or s.get("secondary") for s in self.states()), 60
        )
        self.primary()

    def step_down(self):
        """Returns once another member is the primary."""
        old = self.primary()
        with pymongo.MongoClient(old.uri) as client:
            client.admin.command("replSetStepDown", 11, secondaryCatchUpPeriodSecs=10)
        assert self.primary() is not old


@contextlib.contextmanager
def _fail_point(name, members):
    def switch(mode):
        for member in members:
            with pymongo.MongoClient(member.uri) as own:
                own.admin.command("configureFailPoint", name, mode=mode)

    switch("alwaysOn")
    try:
        yield
    finally:
        switch("off")


def stalled(*members):
    """Within the block, these secondaries answer but replicate nothing."""
    return _fail_point("stopReplProducer", members)


def without_commits(primary):
    """Within the block, it takes writes, but its snapshots and streams stay where they are."""
    return _fail_point("disableSnapshotting", [primary])


@contextlib.contextmanager
def three_members(*arguments, **settings):
    """Each member has its position as the tag `n`."""
    hasty = [HASTY] if major_version() >= 5 else []
    with _processes() as start:
        members = [
            start("--replSet=three", "--oplogSize=200", *SMALL, *hasty, *arguments)
            for _ in range(3)
        ]
        localserver.initiate(
            "three",
            members[0],
            members=[
                {"_id": n, "host": member.address, "tags": {"n": str(n)}}
                for n, member in enumerate(members)
            ],
            settings={"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500, **settings},
        )
        hosts = ",".join(member.address for member in members)
        deployment = ReplicaSet(members, f"mongodb://{hosts}/?replicaSet=three")
        deployment.settle()
        yield deployment


class Cluster(NamedTuple):
    routers: list
    shards: list
    config: Process
    uri: str
    secondary: Process | None


@contextlib.contextmanager
def two_shards(has_secondary=False):
    """Behind two mongos. The second shard may have a secondary, which has no vote."""
    with _processes() as start:

        def replica_set(name, role):
            member = start(role, f"--replSet={name}", "--oplogSize=200", *SMALL)
            localserver.initiate(name, member, writeConcernMajorityJournalDefault=True)
            return member

        config = replica_set("config", "--configsvr")
        shards = [replica_set(name, "--shardsvr") for name in ("left", "right")]
        secondary = None
        if has_secondary:
            secondary = start("--shardsvr", "--replSet=right", "--oplogSize=200", *SMALL)
            _add_secondary(shards[1], secondary)
        routers = [
            start(f"--configdb=config/{config.address}", SMALL[1], program="mongos")
            for _ in range(2)
        ]
        uri = f"mongodb://{','.join(router.address for router in routers)}/"
        with pymongo.MongoClient(uri) as client:
            for name, shard in zip(("left", "right"), shards, strict=True):
                client.admin.command("addShard", f"{name}/{shard.address}", name=name)
            client.admin.command("balancerStop")
        yield Cluster(routers, shards, config, uri, secondary)


def _add_secondary(primary, secondary):
    with pymongo.MongoClient(primary.uri) as client, pymongo.MongoClient(secondary.uri) as own:
        config = client.admin.command("replSetGetConfig")["config"]
        config["members"].append({"_id": 1, "host": secondary.address, "votes": 0, "priority": 0})
        config["version"] += 1
        client.admin.command("replSetReconfig", config)
        eventually(lambda: own.admin.command("hello").get("secondary"), 60)


class Secured(NamedTuple):
    address: str
    authority: str  # The paths of certificates.
    client: str
    stranger: str  # Of another authority.


@contextlib.contextmanager
def with_tls():
    with _processes() as start:
        authority, names = trustme.CA(), ["authority", "server", "client", "stranger"]
        pems = [
            authority.cert_pem,
            authority.issue_cert(
                "127.0.0.1", organization_name="servers"
            ).private_key_and_cert_chain_pem,
            authority.issue_cert("client.test", common_name="ann").private_key_and_cert_chain_pem,
            trustme.CA().issue_cert("client.test").private_key_and_cert_chain_pem,
        ]
        paths = [str(start.folder / f"{name}.pem") for name in names]
        for pem, path in zip(pems, paths, strict=True):
            pem.write_to_path(path)
        server = start(
            *SMALL,
            "--tlsMode=requireTLS",
            f"--tlsCAFile={paths[0]}",
            f"--tlsCertificateKeyFile={paths[1]}",
        )
        yield Secured(server.address, paths[0], *paths[2:])


@contextlib.contextmanager
def with_logins(replicates=False):
    """The server, and a client that may do anything."""
    with _processes() as start:
        key = start.folder / "key"
        key.write_text("replicasetkey")
        key.chmod(0o600)
        server = start(
            *SMALL, *(["--replSet=own", f"--keyFile={key}"] if replicates else ["--auth"])
        )
        if replicates:
            localserver.initiate("own", server)
        with pymongo.MongoClient(server.uri) as first:
            first.admin.command("createUser", "root", pwd="root", roles=["root"])
        with pymongo.MongoClient(server.uri, username="root", password="root") as root:
            yield server, root
