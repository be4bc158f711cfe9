"""What a replica set's primary says about its latest write, which decides what is fresh."""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

from pymongo import ReadPreference
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from mongosql.cache.folder import Unavailable
from mongosql.cache.lag import committed_time
from mongosql.cache.manifest import Manifest
from mongosql.capabilities import SNAPSHOTS
from mongosql.catalog.server import Server
from mongosql.scan.changes.cluster_times import as_number, as_timestamp
from mongosql.scan.client.retry import retried

_MONGODB_7 = 21  # its wire version


class PrimaryState(NamedTuple):
    """What the primary, or each shard's primary, has said at one time."""

    moment: int  # The cluster time of the latest write. No acknowledged write is after it.
    committed: int  # The same for the latest write that a majority has.
    process: str  # The id of the primary's process, or those of all shards' primaries.
    asked: float  # By `time.monotonic`.


def server_refusal(server: Server) -> str:
    """Why no copy of this server's collections can be kept, or else an empty string."""
    if server.is_standalone:
        return "a standalone server has no change stream"
    if server.capabilities.is_encrypted:
        return "the connection decrypts fields, which must not be kept on disk"
    if server.client.read_concern.level == "linearizable":
        return "only MongoDB can make a read linearizable"
    tells_time = ("$clusterTime" if server.is_sharded else "lastWrite") in server.hello
    if not (tells_time and server.capabilities.has(SNAPSHOTS)):
        return f"the server lacks {SNAPSHOTS}"
    return ""


def ask_primary(server: Server) -> PrimaryState:
    client, asked = server.client, time.monotonic()
    # A connection that may read from secondaries must not wait for a primary.
    needs_primary = client.read_preference == ReadPreference.PRIMARY
    preference = client.read_preference if needs_primary else ReadPreference.PRIMARY_PREFERRED
    hello = retried(lambda: client.admin.command("hello", read_preference=preference))
    if not hello.get("isWritablePrimary"):
        raise Unavailable("only a primary knows the latest write, and the connection reaches none")
    latest = as_number(hello["lastWrite"]["opTime"]["ts"])
    process = str(hello["topologyVersion"]["processId"])
    return PrimaryState(latest, committed_time(hello), process, asked)


def shares_history(server: Server, state: PrimaryState, manifest: Manifest) -> bool:
    """Whether the primary has had the writes that a copy has seen.

    A server that was restored from a backup may have lost some, and one that ran standalone may
    have had others. Its change stream shows neither. So after a restart or an election, the oplog
    must have the copy's latest write, and the server must have stayed in its replica set.
    """
    if manifest.moment > state.moment:
        return False
    if server.is_sharded:  # A router cannot read the oplogs.
        return manifest.process == state.process
    local = server.client.get_database("local", read_concern=ReadConcern())
    since = as_timestamp(manifest.moment)

    def has(collection: str, filter: Mapping[str, object]) -> bool:
        return bool(retried(lambda: local[collection].find_one(filter, ["ts"])))

    with contextlib.suppress(OperationFailure):
        if manifest.moment < state.moment and server.hello["maxWireVersion"] < _MONGODB_7:
            applied = {"op": "c", "o.applyOps": {"$exists": True}, "lsid": {"$exists": False}}
            if has("oplog.rs", {"ts": {"$gt": since}, **applied}):  # No stream shows applyOps.
                return False
        if manifest.process == state.process:
            return True
        alone = {"startTime": {"$gte": since.as_datetime()}, "cmdLine.replication": None}
        is_kept = bool(manifest.identity) and has("oplog.rs", {"ts": since})
        return is_kept and not has("startup_log", alone)
    return False
