"""Stands in for a primary's answers on a sharded cluster, whose routers know no latest write."""

import contextlib
import sys
import time
from collections.abc import Iterable

import pymongo
from pymongo.errors import OperationFailure, PyMongoError

from mongosql.cache import lag
from mongosql.cache.changed_ids import FEED_FAILURES, ROUTER_SECONDS, open_feed
from mongosql.cache.folder import Unavailable
from mongosql.cache.primary import PrimaryState
from mongosql.catalog.server import Server
from mongosql.scan.changes.cluster_times import as_number
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.refusals import is_unauthorized
from mongosql.schema import TableSource

_STALLED = "the change stream has not reached the latest write on every shard"
# Each router keeps a `hello` waiting at each primary, which has the id of that primary's process.
_PROCESSES = [
    {"$currentOp": {"allUsers": True}},
    {"$group": {"_id": "$shard", "ids": {"$addToSet": "$command.topologyVersion.processId"}}},
]


def ask_shards(server: Server) -> PrimaryState:
    """The reply to a command that reached every shard's primary has a time after all writes."""
    if lag.has_just_stalled(server):
        raise Unavailable(_STALLED)
    asked = time.monotonic()
    try:
        with pymongo.timeout(lag.WAIT_SECONDS):
            reply = server.client.admin.command(
                "aggregate", 1, pipeline=_PROCESSES, cursor={"batchSize": 100_000}
            )
    except PyMongoError as error:
        if isinstance(error, OperationFailure) and is_unauthorized(error):
            raise Unavailable("on a sharded cluster the login needs the privilege inprog") from None
        lag.note_stall(server, 0)
        raise Unavailable(_STALLED) from error
    shards = reply["cursor"]["firstBatch"]
    if not all(shard["ids"] for shard in shards):
        raise Unavailable("a shard does not tell whether it has restarted")
    processes = sorted(str(id) for shard in shards for id in shard["ids"])
    moment = as_number(reply["$clusterTime"]["clusterTime"])
    return PrimaryState(moment, 0, " ".join(processes), asked)


def await_stream(
    server: Server, moment: int, sources: Iterable[TableSource], scope: CancelScope
) -> None:
    """Returns once a change stream has proved that all shards have come to `moment`.

    The stream starts just before that time, so only a lagging shard can make it slow.
    """
    for source in sources:
        with (
            contextlib.suppress(*FEED_FAILURES),  # The copy's own stream will meet it again.
            open_feed(server, {source: moment - 1}, moment, scope) as feed,
        ):
            if feed.catch_up(lag.WAIT_SECONDS + ROUTER_SECONDS, sys.maxsize):
                return
            lag.note_stall(server, moment)
            raise Unavailable(_STALLED)
