"""Tracks which documents have changed, and up to which cluster time that list is complete."""

import contextlib
import time
from collections.abc import Generator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from bson import Timestamp

from mongosql import schema
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import empty_batch, layout_of
from mongosql.scan.changes import change_stream
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.mongo_client import Client
from mongosql.scan.cursors.prefetcher import Prefetcher
from mongosql.schema import Field, TableSource, Type

ROUND = 50_000  # events per round; any more wait for the next round
WAIT = 0.1  # seconds of silence that show that a transaction has no more events
SHORT_WAIT = 0.001  # The same, while a statement waits for the feed.
QUEUED_BATCHES = 8
# A transaction across shards is visible once it is decided, but each shard's events carry the time
# at which the decision reached that shard. So the copy stays two seconds behind the latest known
# event.
SHARD_MARGIN = 2 << 32

_WRITES = ["insert", "update", "replace", "delete"]
_FIELDS = (
    Field("token", ("_id", "_data"), schema.VARCHAR),
    Field("operation", ("operationType",), schema.VARCHAR),
    Field("database", ("ns", "db"), schema.VARCHAR),
    Field("collection", ("ns", "coll"), schema.VARCHAR),
    Field("wall", ("wallTime",), schema.TIMESTAMP),
)
_ID_PATH = "documentKey", "_id"
_PROJECTION = {"$project": {path[0]: 1 for path in (*(f.path for f in _FIELDS), _ID_PATH)}}
_MERGED = {"wall": "min", "time": "max", "count": "sum"}
_DOCUMENT = ["database", "collection", "id"]


def as_number(moment: Timestamp) -> int:
    return moment.time << 32 | moment.inc


def as_timestamp(moment: int) -> Timestamp:
    return Timestamp(*divmod(moment, 2**32))


def as_text(moment: int) -> str:
    """A cluster time in hexadecimal, as it appears in a resume token."""
    return f"{moment:016X}"


class CollectionGone(Exception):
    """A watched collection was dropped or renamed. The argument names it."""


class _DecodedEvents(NamedTuple):
    """Decoded change events, and the cluster time up to which the stream is complete."""

    events: list[pa.RecordBatch]
    complete: int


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
    ) -> None:
        """`starts` has the time after which each collection's changes count.

        With `until`, the feed hurries to that cluster time and ends there.
        """
        self._starts = {TableSource(s.database, s.collection): at for s, at in starts.items()}
        self._sources = list(self._starts)
        self._after = after = min(starts.values())
        self._until = until
        self._sharded = is_sharded
        self._layout = layout_of(schema.struct([*_FIELDS, Field("id", _ID_PATH, id_type)]))
        self._cancel_scope = CancelScope(parent)
        self._pending = self._as_pending(empty_batch(self._layout.schema))
        self._distinct = 0
        self.moment = after  # Every document that changed up to this time is known.
        self._prefetcher = Prefetcher[_DecodedEvents](self._cancel_scope, QUEUED_BATCHES)
        self._prefetcher.start(self._fetch(client))

    def _fetch(self, client: Client) -> Generator[_DecodedEvents]:
        databases = list({source.database for source in self._sources})
        names, stages = [self._sources[0].database, self._sources[0].collection], [_PROJECTION]
        if len(self._sources) > 1:
            tests: list[Any] = [
                {f"{field}.db": source.database, f"{field}.coll": source.collection}
                | ({"clusterTime": {"$gt": as_timestamp(start)}} if start > self._after else {})
                for source, start in self._starts.items()
                for field in ("ns", "to")
            ]
            names = databases if len(databases) == 1 else []
            stages = [{"$match": {"$or": tests}}, _PROJECTION]  # type: ignore[dict-item]
        # Start at `after` itself: a later time may not exist yet, but the stream would report it as
        # reached.
        start = {"startAtOperationTime": as_timestamp(self._after)}
        decode, wait = decoder(self._layout), WAIT if self._until is None else SHORT_WAIT
        stream = change_stream.watch(client, names, start, stages, self._cancel_scope, wait)
        with contextlib.closing(stream):
            for events in stream:
                batches = [part.batch for part in decode(events.array)] if events.array else []
                # A transaction's events share one time, and more of them may be on their way.
                reached = change_stream.time_of(events.token)
                complete = reached if events.exhausted and not self._sharded else reached - 1
                yield _DecodedEvents(batches, complete)
                if self._until is None and 0 < sum(map(len, batches)) < 100:
                    time.sleep(0.02)  # Otherwise each write would cost a round trip.
                elif self._until is not None and max(complete, self._after) >= self._until:
                    return
        raise CollectionGone(self._sources[0])

    def _as_pending(self, batch: pa.RecordBatch) -> pa.Table:
        digits = change_stream.TIME_DIGITS
        table = pa.table(
            {
                **{name: batch[name] for name in ("database", "collection", "wall")},
                "id": batch["id"].fill_null("null"),
                "time": pc.utf8_slice_codeunits(batch["token"], digits.start, digits.stop),
                "count": pa.repeat(1, len(batch)),
            }
        )
        new = pc.greater(table["time"], as_text(self._after))
        is_write = pc.is_in(batch["operation"], pa.array(_WRITES))
        others = table.filter(pc.and_not(new, is_write))
        if others.num_rows:
            named = TableSource(*(others[name][0].as_py() for name in _DOCUMENT[:2]))
            is_watched = named in self._sources
            raise CollectionGone(named if is_watched else " or ".join(map(str, self._sources)))
        return table.filter(new)

    def pull(self) -> int:
        """Wait for the server's next reply, collect the new events, and return their number."""
        tables: list[pa.Table] = []
        for events, complete in self._prefetcher:
            tables += map(self._as_pending, events)
            self.moment = max(self.moment, complete - SHARD_MARGIN if self._sharded else complete)
            if not self._prefetcher.has_items or sum(map(len, tables)) >= ROUND:
                break
        self._pending = pa.concat_tables([self._pending, *tables]) if tables else self._pending
        if len(self._pending) > 2 * max(self._distinct, ROUND):
            merged = self._pending.group_by(_DOCUMENT).aggregate(list(_MERGED.items()))
            merged = merged.rename_columns({f"{name}_{how}": name for name, how in _MERGED.items()})
            self._pending, self._distinct = merged.select(self._pending.schema.names), len(merged)
        return sum(map(len, tables))

    def catch_up(self, seconds: float, most: int) -> bool:
        """Collects the events up to `until`. False if that takes too long, or they are too many."""
        assert self._until is not None
        deadline, count = time.monotonic() + seconds, 0
        while self._prefetcher.is_ready_within(deadline - time.monotonic()):
            if (count := count + self.pull()) > most:
                break
            if self.moment >= self._until:
                return True
            if time.monotonic() > deadline:
                break
        return False

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def due(self) -> bool:
        """Whether the query's rows at `moment` may differ from those at the last `settle`."""
        merged = self._distinct > 0  # After a merge, only each document's last time is known.
        earliest = pc.min(self._pending["time"]).as_py()
        return bool(earliest) and (merged or earliest <= as_text(self.moment))

    @property
    def lag(self) -> float:
        """Seconds since the oldest pending change."""
        oldest: datetime | None = pc.min(self._pending["wall"]).as_py()
        return max(time.time() - oldest.replace(tzinfo=UTC).timestamp(), 0) if oldest else 0

    def ids(self, source: TableSource) -> pa.Array:
        """The changed ids of a collection, decoded as `id_type`.

        Including ids changed after `moment` is harmless.
        """
        pending = self._pending
        own = pc.and_(*(pc.equal(pending[k], getattr(source, k)) for k in _DOCUMENT[:2]))
        if not (self._sharded or self._distinct):
            own = pc.and_(own, pc.less_equal(pending["time"], as_text(self.moment)))
        return pc.unique(pending["id"].filter(own))

    def settle(self) -> int:
        """Forget the events up to `moment`, and return how many there were."""
        later = pc.field("time") > as_text(self.moment)
        count: int = pc.sum(self._pending.filter(~later)["count"], min_count=0).as_py()
        self._pending, self._distinct = self._pending.filter(later), 0
        return count

    def close(self) -> None:
        self._cancel_scope.close()
