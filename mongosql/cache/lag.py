"""Waits for a replica set's members to reach a cluster time, unless they are known to lag.

A snapshot read or a change stream would wait without end for a member that lacks that time.
"""

import contextlib
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import pymongo
from cachetools import TTLCache
from pymongo.errors import PyMongoError

from mongosql.cache.folder import Unavailable
from mongosql.catalog.deployment import Deployment
from mongosql.catalog.server import Server
from mongosql.process_cache import ProcessCache
from mongosql.scan.changes.cluster_times import as_number, as_timestamp
from mongosql.scan.client.cancel_scope import CancelScope

WAIT_SECONDS = 1
QUIET_SECONDS = 10  # After a wait in vain, no statement waits for this long.
# Even an idle primary writes every ten seconds, so only a lagging member is so many seconds behind.
FAR_BEHIND = 30
SHORTEST_PAUSE = 0.003  # seconds
PAUSE_SHARE = 1 / 8  # of the time that has been waited


class _Stall(NamedTuple):
    """A wait in vain."""

    moment: int
    ended: float  # By `time.monotonic`.


class _Progress(NamedTuple):
    """How far a member has come."""

    committed: int
    is_primary: bool


_stalls = ProcessCache[Deployment, _Stall](TTLCache(100, ttl=600))


def committed_time(hello: Mapping[str, Any]) -> int:
    """The latest cluster time that the member has, and knows a majority to have."""
    committed = hello.get("lastWrite", {}).get("majorityOpTime")
    return as_number(committed["ts"]) if committed else 0


def await_members(server: Server, moment: int, scope: CancelScope, on_primary: int = 0) -> None:
    """Returns once each member that the connection may read has a snapshot at `moment`.

    `on_primary` is the primary's committed time, if the caller has just asked for it.
    """
    started = time.monotonic()
    slowest = _slowest(server, on_primary)
    if slowest.committed >= moment:
        return
    if not _is_known_to_lag(server, slowest.committed, moment):
        while (waited := time.monotonic() - started) < WAIT_SECONDS:
            time.sleep(max(waited * PAUSE_SHARE, SHORTEST_PAUSE))
            scope.check()
            slowest = _slowest(server)
            if slowest.committed >= moment:
                return
        note_stall(server, moment)
    if slowest.is_primary:
        raise Unavailable("the latest write has not reached a majority of the replica set")
    raise Unavailable("a member that the connection reads lags behind the latest write")


def note_stall(server: Server, moment: int) -> None:
    """Tells all connections of the deployment that a wait for `moment` was in vain."""
    _stalls.put(server.deployment, _Stall(moment, time.monotonic()))


def has_just_stalled(server: Server) -> bool:
    stall = _stalls.get(server.deployment)
    return stall is not None and time.monotonic() < stall.ended + QUIET_SECONDS


def _is_known_to_lag(server: Server, committed: int, moment: int) -> bool:
    stall = _stalls.get(server.deployment)
    if stall and (committed < stall.moment or has_just_stalled(server)):
        return True
    return as_timestamp(moment).time - as_timestamp(committed).time > FAR_BEHIND


def _slowest(server: Server, on_primary: int = 0) -> _Progress:
    """Each command may go to another of the members that the read preference allows."""
    client = server.client
    found = []
    for member in client.topology_description.apply_selector(client.read_preference):
        committed = on_primary if member.is_writable else 0
        if not committed:
            with contextlib.suppress(PyMongoError), pymongo.timeout(WAIT_SECONDS):
                committed = committed_time(client.hello_of(member.address))
        found.append(_Progress(committed, member.is_writable))
    return min(found, default=_Progress(0, False))
