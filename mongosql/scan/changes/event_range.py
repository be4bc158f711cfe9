"""Reads the change events between two positions of a stream, and then ends."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from bson import Timestamp
from pymongo.errors import OperationFailure

from mongosql.errors import OperationalError
from mongosql.scan.bson import elements
from mongosql.scan.changes.change_stream import EventBatch, time_of
from mongosql.scan.changes.cluster_times import as_number, as_text, as_timestamp
from mongosql.scan.changes.shards import ShardProof
from mongosql.scan.cursors import wire

# A place between two events: before those of a cluster time, or after the event of a resume token.
Position = Timestamp | str
# Opens the stream with more options of `$changeStream`, and with stages.
OpenStream = Callable[[Mapping[str, Any], Sequence[wire.Stage]], Generator[EventBatch]]


def start_options(start: Position | None) -> dict[str, Any]:
    """The options of `$changeStream` that start it at a position, or else now."""
    if isinstance(start, str):
        return {"startAfter": {"_data": start}}
    return {"startAtOperationTime": start} if start else {}


def sort_key(position: Position) -> str:
    """Text that sorts among resume tokens. A token starts with the key of its cluster time."""
    if isinstance(position, str):
        return position
    return f"82{as_text(as_number(position))}"


def events_between(
    open_stream: OpenStream,
    stages: Sequence[wire.Stage],
    start: Position,
    stop: Position,
    shards: ShardProof | None,
) -> Generator[memoryview]:
    """Yields the events as BSON arrays, and waits until the server can have no more of them."""
    low = sort_key(start)
    high = sort_key(stop)
    first_time = time_of(low)
    last_time = time_of(high) - isinstance(stop, Timestamp)
    if low >= high:
        return
    # A stream reports its start as reached, even if the server has not got there yet.
    starts_early = first_time == last_time
    position = as_timestamp(max(first_time - 1, 0)) if starts_early else start
    stages = [_passing_later(stage, as_timestamp(last_time)) for stage in stages]
    may_wake = True
    while True:
        with contextlib.closing(open_stream(start_options(position), stages)) as batches:
            for array, token, is_exhausted, _ in batches:
                has_last_time = time_of(token) >= last_time
                if array:
                    yield _within(array, low, high) if starts_early or token > high else array
                # A transaction's events share one time, and another shard may have more of it.
                if token >= high or (has_last_time and is_exhausted and not shards):
                    return
                if shards and is_exhausted and may_wake:
                    may_wake = _wake(shards, last_time)
        if has_last_time:
            return
        if token == position:
            raise OperationalError("The change stream has ended before its stopAt.")
        position = token  # The collection was dropped or renamed, and another may take its name.


def _wake(shards: ShardProof, last_time: int) -> bool:
    """Makes idle shards pass the time. False if it lies ahead, or the login lacks a privilege."""
    try:
        shards.advance(0, last_time)
    except OperationFailure:
        return False
    return True


def _passing_later(stage: wire.Stage, last_time: Timestamp) -> wire.Stage:
    """Widens a `$match`, or the server would search the rest of its oplog before it replied."""
    if "$match" not in stage:
        return stage
    return {"$match": {"$or": [stage["$match"], {"clusterTime": {"$gt": last_time}}]}}


def _within(array: memoryview, low: str, high: str) -> memoryview:
    events = (element.value for element in elements.elements(bytes(array)))
    return memoryview(elements.as_array(event for event in events if low < _token(event) <= high))


def _token(event: bytes) -> str:
    id = elements.find(event, b"_id")
    data = id and elements.find(id.value, b"_data")
    assert data
    return elements.string(data.value)
