"""Tracks which documents have changed, and up to which cluster time that list is complete."""

import contextlib
import math
import time
from collections.abc import Generator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mongosql import schema
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import empty_batch, layout_of
from mongosql.scan.changes import change_stream
from mongosql.scan.changes.cluster_times import SECOND, as_text, as_timestamp
from mongosql.scan.changes.shards import ShardProof
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.mongo_client import Client
from mongosql.scan.cursors.prefetcher import Prefetcher
from mongosql.schema import Field, TableSource, Type

ROUND = 50_000  # events per round; any more wait for the next round
WAIT = 0.1  # seconds for which the server holds a request while nothing happens
SHORT_WAIT = 0.001  # The same, while a statement waits for the feed.
QUEUED_BATCHES = 8
GATHERING = 0.02  # seconds between requests while events trickle in
IDLE_PROOF = 10 * SECOND  # On shards, a time is proved this often although nothing changes.

_WRITES = ["insert", "update", "replace", "delete"]
_FIELDS = (
    Field("token", ("_id", "_data"), schema.VARCHAR),
    Field("operation", ("operationType",), schema.VARCHAR),
    Field("database", ("ns", "db"), schema.VARCHAR),
    Field("collection", ("ns", "coll"), schema.VARCHAR),
    Field("to_database", ("to", "db"), schema.VARCHAR),
    Field("to_collection", ("to", "coll"), schema.VARCHAR),
    Field("wall", ("wallTime",), schema.TIMESTAMP),
)
_ID_PATH = "documentKey", "_id"
_PROJECTION = {"$project": {path[0]: 1 for path in (*(f.path for f in _FIELDS), _ID_PATH)}}
_MERGED = {"wall": "min", "time": "max", "count": "sum"}
_DOCUMENT = ["database", "collection", "id"]


class CollectionGone(Exception):
    """A watched collection was dropped or renamed. The argument names it."""


class CollectionChanges(NamedTuple):
    """The changes to one collection that are not yet settled."""

    events: int
    oldest: datetime | None  # In UTC. A server before 6.0 does not tell.

    @property
    def lag(self) -> float:
        """Seconds since the oldest change."""
        since = self.oldest.replace(tzinfo=UTC).timestamp() if self.oldest else math.inf
        return max(time.time() - since, 0)


class _DecodedEvents(NamedTuple):
    """Decoded change events, and the cluster time up to which the stream is complete."""

    events: list[pa.RecordBatch]
    complete: int
    received: float


class ChangeFeed:
    """Collects the ids of changed documents in some collections, from a given cluster time on."""

    def __init__(
        self,
        client: Client,
        starts: Mapping[TableSource, int],
        parent: CancelScope,
        *,
        is_sharded: bool = False,
        id_type: Type = schema.JSON,
        until: int | None = None,
        matching: str = "",
    ) -> None:
        """`starts` has the time after which each collection's changes count.

        With `until`, the feed hurries to that cluster time and ends there. With the regular
        expression `matching`, it watches all such collections in the database of the one source.
        """
        self._starts = {TableSource(s.database, s.collection): at for s, at in starts.items()}
        self._sources = list(self._starts)
        self._matching = matching
        self._after = after = min(starts.values())
        self._wanted = until or after
        self._until = until
        self._sharded = is_sharded
        self._layout = layout_of(schema.struct([*_FIELDS, Field("id", _ID_PATH, id_type)]))
        self._cancel_scope = CancelScope(parent)
        self._pending = self._as_pending(empty_batch(self._layout.schema))
        self._distinct = 0
        self.moment = after  # Every document that changed up to this time is known.
        # The time at which each collection was last dropped, renamed, or renamed over.
        self.replaced: dict[TableSource, int] = {}
        self._prefetcher = Prefetcher[_DecodedEvents](self._cancel_scope, QUEUED_BATCHES)
        self._prefetcher.start(self._fetch(client))

    def _fetch(self, client: Client) -> Generator[_DecodedEvents]:
        decode = decoder(self._layout)
        trickles_until = 0.0
        proof = None
        if self._sharded:  # A statement that waits for the feed has no time for scans.
            scanned = None if self._until else lambda: self._collections(client)
            proof = ShardProof(client, self._cancel_scope, self._after, scanned)
        with contextlib.closing(self._watch(client)) as stream:
            for events in stream:
                batches = [part.batch for part in decode(events.array)] if events.array else []
                # A transaction's events share one time, and more of them may be on their way.
                reached = change_stream.time_of(events.token)
                complete = reached if events.exhausted and not proof else reached - 1
                if proof:
                    if not self._until and (batches or reached > self._wanted + IDLE_PROOF):
                        self.hurry_to(reached)
                    complete = proof.advance(complete, self._wanted)
                yield _DecodedEvents(batches, complete, time.monotonic())
                if self._until is not None and max(complete, self._after) >= self._until:
                    return
                if self._until is None and batches and sum(map(len, batches)) < 100:
                    # Otherwise each of many writes would cost two round trips.
                    time.sleep(GATHERING if time.monotonic() < trickles_until else 0)
                    trickles_until = time.monotonic() + WAIT

    def _watch(self, client: Client) -> Generator[change_stream.EventBatch]:
        """The stream, which is opened again after the drop of what it watches has ended it."""
        databases = list({source.database for source in self._sources})
        names = [self._sources[0].database, self._sources[0].collection]
        stages: list[Any] = [_PROJECTION]
        if self._matching or len(self._sources) > 1:
            pattern = self._matching and {"$regex": self._matching}
            tests = [
                {f"{field}.db": source.database, f"{field}.coll": pattern or source.collection}
                | ({"clusterTime": {"$gt": as_timestamp(start)}} if start > self._after else {})
                for source, start in self._starts.items()
                for field in ("ns", "to")
            ]
            names = databases if len(databases) == 1 else []
            stages.insert(0, {"$match": {"$or": [*tests, {"operationType": "invalidate"}]}})
        # Start at `after` itself: a later time may not exist yet, but the stream would report it as
        # reached.
        start: dict[str, Any] = {"startAtOperationTime": as_timestamp(self._after)}
        wait = WAIT if self._until is None else SHORT_WAIT
        while True:
            stream = change_stream.watch(client, names, start, stages, self._cancel_scope, wait)
            with contextlib.closing(stream):
                for events in stream:
                    start = {"startAfter": {"_data": events.token}}
                    yield events

    def _collections(self, client: Client) -> list[TableSource]:
        if not self._matching:
            return self._sources
        database = self._sources[0].database
        wanted = {"name": {"$regex": self._matching}, "type": "collection"}
        names = client[database].list_collection_names(filter=wanted)
        return [TableSource(database, name) for name in names]

    def hurry_to(self, moment: int) -> None:
        """Asks for a cluster time to be proved. Only a sharded cluster needs to be asked."""
        self._wanted = max(self._wanted, moment)

    def _as_pending(self, batch: pa.RecordBatch) -> pa.Table:
        digits = change_stream.TIME_DIGITS
        times = pc.utf8_slice_codeunits(batch["token"], digits.start, digits.stop)
        table = pa.table(
            {
                **{name: batch[name] for name in ("database", "collection", "wall")},
                "id": batch["id"].fill_null("null"),
                "time": times,
                "count": pa.repeat(1, len(batch)),
            }
        )
        new = pc.greater(times, as_text(self._after))
        is_write = pc.is_in(batch["operation"], pa.array(_WRITES))
        for event in batch.filter(pc.and_not(new, is_write)).to_pylist():
            for side in ("", "to_"):
                if collection := event[f"{side}collection"]:
                    source = TableSource(event[f"{side}database"], collection)
                    self.replaced[source] = change_stream.time_of(event["token"])
        return table.filter(pc.and_(new, is_write))

    def pull(self) -> int:
        """Wait for the server's next reply, collect the new events, and return their number."""
        tables: list[pa.Table] = []
        started = time.monotonic()
        for events, complete, received in self._prefetcher:
            tables += map(self._as_pending, events)
            self.moment = max(self.moment, complete)
            # A full queue has held the stream up, so the server has later events.
            is_recent = received > started - WAIT or self._until is not None
            if (is_recent and not self._prefetcher.has_items) or sum(map(len, tables)) >= ROUND:
                break
        self._pending = pa.concat_tables([self._pending, *tables]) if tables else self._pending
        if len(self._pending) > 2 * max(self._distinct, ROUND):
            merged = self._pending.group_by(_DOCUMENT).aggregate(list(_MERGED.items()))
            merged = merged.rename_columns({f"{name}_{how}": name for name, how in _MERGED.items()})
            self._pending, self._distinct = merged.select(self._pending.schema.names), len(merged)
        return sum(map(len, tables))

    def drain(self) -> None:
        """Collects the events that have arrived, so that the stream does not fall behind."""
        while self._prefetcher.has_items:
            self.pull()

    def catch_up(self, seconds: float, most: int) -> bool:
        """Collects the events up to `until`. False if that takes too long, or they are too many."""
        assert self._until is not None
        deadline, count = time.monotonic() + seconds, 0
        while self._prefetcher.is_ready_within(deadline - time.monotonic()):
            count += self.pull()
            for source in self.replaced.keys() & self._starts:
                raise CollectionGone(source)
            if count > most:
                break
            if self.moment >= self._until:
                return True
            if time.monotonic() > deadline:
                break
        return False

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def _due(self) -> pa.Table:
        """The events whose documents may have changed by `moment`.

        After a merge, only each document's last time is known. On shards, a transaction's events
        are later than its commit.
        """
        if self._sharded or self._distinct:
            return self._pending
        return self._pending.filter(pc.less_equal(self._pending["time"], as_text(self.moment)))

    def changed(self) -> dict[TableSource, CollectionChanges]:
        """The collections that may differ at `moment` from what they were at the last `settle`."""
        totals = [("count", "count"), ("wall", "min")]
        found = self._due.group_by(_DOCUMENT[:2], use_threads=False).aggregate(totals)
        return {
            TableSource(each["database"], each["collection"]): CollectionChanges(
                each["count_count"], each["wall_min"]
            )
            for each in found.to_pylist()
        }

    def ids(self, source: TableSource) -> pa.Array:
        """The changed ids of a collection, decoded as `id_type`.

        Including ids changed after `moment` is harmless.
        """
        due = self._due
        return pc.unique(due["id"].filter(_is_of(due, source)))

    def forget(self, source: TableSource) -> pa.Array:
        """Drops all events of a collection, also those after `moment`, and returns their ids."""
        is_own = _is_of(self._pending, source)
        ids = pc.unique(self._pending["id"].filter(is_own))
        self._pending = self._pending.filter(pc.invert(is_own))
        return ids

    def settle(self) -> int:
        """Forget the events up to `moment`, and return how many there were."""
        later = pc.field("time") > as_text(self.moment)
        count: int = pc.sum(self._pending.filter(~later)["count"], min_count=0).as_py()
        self._pending, self._distinct = self._pending.filter(later), 0
        return count

    def close(self) -> None:
        self._cancel_scope.close()


def _is_of(events: pa.Table, source: TableSource) -> pa.ChunkedArray:
    in_database = pc.equal(events["database"], source.database)
    return pc.and_(in_database, pc.equal(events["collection"], source.collection))
