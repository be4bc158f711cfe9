"""Proves up to which cluster time the change stream of a sharded cluster is complete.

A transaction across shards is visible in snapshots from its commit time on. Each shard's events
carry the later time at which that shard learned of the commit. So the changes up to a time are
known once the transactions that were prepared by then have ended on every shard, and the stream has
passed the time at which that was seen.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pymongo.errors import OperationFailure

from mongosql.scan.changes.cluster_times import as_number, as_timestamp
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.mongo_client import Client
from mongosql.scan.client.refusals import is_unauthorized
from mongosql.scan.client.retry import retried, sleep
from mongosql.schema import TableSource

log = logging.getLogger("mongosql.sync")

POLL = 0.05  # seconds between looks at the prepared transactions, and between wake-ups
REST_PER_SCAN = 4  # After a scan, the next waits this many times as long as it took.

_IS_PREPARED = [
    {"transaction.timePreparedMicros": {"$exists": True}},
    {"command.prepareTransaction": {"$exists": True}},
]
_PREPARED = [
    {"$currentOp": {"allUsers": True, "idleSessions": True}},
    {"$match": {"$or": _IS_PREPARED}},
    {"$project": {"shard": 1, "session": "$lsid.id", "n": "$transaction.parameters.txnNumber"}},
]
_LISTING = {"aggregate": 1, "pipeline": _PREPARED, "cursor": {"batchSize": 100_000}}
# It examines each document, and returns none.
_EVERY_DOCUMENT = {"filter": {"$expr": {"$eq": [{"$type": "$$ROOT"}, ""]}}}


class ShardProof:
    """Follows one stream, and tells after each of its replies which time is proved."""

    def __init__(
        self,
        client: Client,
        cancel_scope: CancelScope,
        start: int,
        scanned: Callable[[], Iterable[TableSource]] | None,
    ) -> None:
        """If the login may not list transactions, the collections `scanned` are read instead."""
        self._client = client
        self._cancel_scope = cancel_scope
        self._scanned = scanned
        self._may_list = True
        self._next_scan = 0.0
        self._next_wake = 0.0
        self._proved = start
        self._candidate = start
        self._needed = 0  # The candidate is proved once the stream is complete up to this time.
        self._latest = start  # The latest cluster time that a reply has shown.

    def advance(self, complete: int, wanted: int) -> int:
        """`complete` is how far the stream has come, and `wanted` the time to prove next."""
        if complete >= self._needed:
            self._proved = self._candidate
        if self._proved == self._candidate < wanted and time.monotonic() >= self._next_scan:
            self._await_transactions(wanted)
            self._candidate = wanted
            self._needed = self._latest
        if self._proved < self._candidate and time.monotonic() >= self._next_wake:
            self._wake_idle_servers()
            self._next_wake = time.monotonic() + POLL
        return self._proved

    def _await_transactions(self, moment: int) -> None:
        self._latest = max(self._latest, moment)
        try:
            waiting = self._prepared() if self._may_list else set()
            while waiting:
                sleep(POLL)
                waiting &= self._prepared()
        except OperationFailure as failure:
            if not (is_unauthorized(failure) and self._scanned):
                raise
            self._may_list = False
            log.warning(
                "The login lacks the privilege inprog, so each commit of the sync first scans the"
                " collections for transactions across shards. Grant it to shorten the lag."
            )
        if self._scanned and not self._may_list:
            self._scan(self._scanned())

    def _prepared(self) -> set[str]:
        """One listing can miss a session that becomes active meanwhile, so there are two."""
        return {str(each) for _ in range(2) for each in self._run("admin", _LISTING)}

    def _scan(self, sources: Iterable[TableSource]) -> None:
        """A read waits at each document that a prepared transaction has written."""
        started = time.monotonic()
        for source in sources:
            self._run(source.database, {"find": source.collection, **_EVERY_DOCUMENT})
        self._next_scan = time.monotonic() + REST_PER_SCAN * (time.monotonic() - started)

    def _wake_idle_servers(self) -> None:
        """A read after a cluster time makes an idle server write a no-op, which the stream shows.

        Otherwise an idle shard, or the config server, holds the stream back for ten seconds.
        """
        if self._may_list:
            self._run("admin", _LISTING)
        with contextlib.suppress(OperationFailure):
            self._run("config", {"find": "version", "limit": 1})

    def _run(self, database: str, read: Mapping[str, Any]) -> list[dict[str, Any]]:
        concern = {"level": "local", "afterClusterTime": as_timestamp(self._latest)}
        command = {**read, "readConcern": concern}

        def send() -> dict[str, Any]:
            with self._cancel_scope.session(self._client) as session:
                return self._client[database].command(command, session=session)

        reply = retried(send)
        self._latest = max(self._latest, as_number(reply["$clusterTime"]["clusterTime"]))
        return list(reply["cursor"]["firstBatch"])
