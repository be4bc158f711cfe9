"""Tracks which documents have changed, and up to which cluster time that list is complete."""

import time
from collections.abc import Generator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from bson import Timestamp

from mongosql import schema
from mongosql.catalog.server import Server
from mongosql.scan import changes
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.decoder import decoder
from mongosql.scan.layout import RowLayout
from mongosql.scan.prefetcher import Prefetcher
from mongosql.schema import Field, TableSource
from mongosql.sync.definition import dropped

ROUND = 50_000  # events per round; any more wait for the next round
WAIT = 0.1  # seconds of silence that show that a transaction has no more events
QUEUED_BATCHES = 8
# A transaction across shards is visible once it is decided, but each shard's events carry the time
# at which the decision reached that shard. So the copy stays two seconds behind the latest known
# event.
SHARD_MARGIN = 2 << 32

_WRITES = ["insert", "update", "replace", "delete"]
_EVENT = schema.struct(
    [
        Field("token", ("_id", "_data"), schema.VARCHAR),
        Field("operation", ("operationType",), schema.VARCHAR),
        Field("database", ("ns", "db"), schema.VARCHAR),
        Field("collection", ("ns", "coll"), schema.VARCHAR),
        Field("id", ("documentKey", "_id"), schema.JSON),
        Field("wall", ("wallTime",), schema.TIMESTAMP),
    ]
)
_PROJECTION = {"$project": {field.path[0]: 1 for field in _EVENT.fields}}
_MERGED = {"wall": "min", "time": "max", "count": "sum"}
_DOCUMENT = ["database", "collection", "id"]


def as_number(moment: Timestamp) -> int:
    return moment.time << 32 | moment.inc


def as_timestamp(moment: int) -> Timestamp:
    return Timestamp(*divmod(moment, 2**32))


def as_text(moment: int) -> str:
    """A cluster time in hexadecimal, as it appears in a resume token."""
    return f"{moment:016X}"


class _DecodedEvents(NamedTuple):
    """Decoded change events, and the cluster time up to which the stream is complete."""

    events: list[pa.RecordBatch]
    complete: int


class ChangeFeed:
    """Collects the ids of changed documents in some collections, from a given cluster time on."""

    def __init__(
        self, server: Server, sources: Sequence[TableSource], after: int, parent: CancelScope
    ) -> None:
        self._sources = list(
            dict.fromkeys(TableSource(source.database, source.collection) for source in sources)
        )
        self._after = after
        self._sharded = server.is_sharded
        self._cancel_scope = CancelScope(parent)
        self._pending = self._as_pending(pa.RecordBatch.from_pylist([], RowLayout(_EVENT).schema))
        self._distinct = 0
        self.moment = after  # Every document that changed up to this time is known.
        prefetcher = self._prefetcher = Prefetcher[_DecodedEvents](
            self._cancel_scope, QUEUED_BATCHES
        )
        prefetcher.start(self._fetch(server))
        self._fetched = iter(prefetcher)

    def _fetch(self, server: Server) -> Generator[_DecodedEvents]:
        databases = list({source.database for source in self._sources})
        names, stages = [self._sources[0].database, self._sources[0].collection], [_PROJECTION]
        if len(self._sources) > 1:
            tests: list[Any] = [
                {f"{field}.db": source.database, f"{field}.coll": source.collection}
                for source in self._sources
                for field in ("ns", "to")
            ]
            names = databases if len(databases) == 1 else []
            stages = [{"$match": {"$or": tests}}, _PROJECTION]  # type: ignore[dict-item]
        # Start at `after` itself: a later time may not exist yet, but the stream would report it as
        # reached.
        start = {"startAtOperationTime": as_timestamp(self._after)}
        decode = decoder(RowLayout(_EVENT))
        for events in changes.watch(server.client, names, start, stages, self._cancel_scope, WAIT):
            batches = [decoded.batch for decoded in decode(events.array)] if events.array else []
            # A transaction's events share one time, and more of them may be on their way.
            reached = changes.time_of(events.token)
            is_complete = events.exhausted and not self._sharded
            yield _DecodedEvents(batches, reached if is_complete else reached - 1)
            if 0 < sum(map(len, batches)) < 100:
                time.sleep(0.02)  # Let events accumulate, or each write would cost a round trip.
        raise dropped(self._sources[0])

    def _as_pending(self, batch: pa.RecordBatch) -> pa.Table:
        digits = changes.TIME_DIGITS
        table = pa.table(
            {
                **{name: batch[name] for name in ("database", "collection", "wall")},
                "id": batch["id"].fill_null("null"),
                "time": pc.utf8_slice_codeunits(batch["token"], digits.start, digits.stop),
                "count": pa.repeat(1, len(batch)),
            }
        )
        new = pc.greater(table["time"], as_text(self._after))
        others = table.filter(
            pc.and_(new, pc.invert(pc.is_in(batch["operation"], pa.array(_WRITES))))
        )
        if others.num_rows:
            named = TableSource(*(others[name][0].as_py() for name in _DOCUMENT[:2]))
            raise dropped(named if named in self._sources else " or ".join(map(str, self._sources)))
        return table.filter(new)

    def pull(self) -> int:
        """Wait for the server's next reply, collect the new events, and return their number."""
        tables: list[pa.Table] = []
        for events, complete in self._fetched:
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
        """The changed ids of a collection, as JSON.

        Including ids changed after `moment` is harmless.
        """
        own = pc.field("collection") == source.collection
        own &= pc.field("database") == source.database
        if not (self._sharded or self._distinct):
            own &= pc.field("time") <= as_text(self.moment)
        return pc.unique(self._pending.filter(own)["id"])

    def settle(self) -> int:
        """Forget the events up to `moment`, and return how many there were."""
        later = pc.field("time") > as_text(self.moment)
        count: int = pc.sum(self._pending.filter(~later)["count"], min_count=0).as_py()
        self._pending, self._distinct = self._pending.filter(later), 0
        return count

    def close(self) -> None:
        self._cancel_scope.close()
