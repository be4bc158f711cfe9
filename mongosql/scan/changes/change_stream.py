"""A change stream that yields raw BSON batches and resumes when its cursor is lost."""

import contextlib
import functools
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from bson import Timestamp
from bson.codec_options import CodecOptions
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from mongosql.capabilities import PRE_IMAGES, features_of
from mongosql.errors import HistoryLost, NotSupportedError
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.mongo_client import Client
from mongosql.scan.client.retry import is_transient, resumed
from mongosql.scan.cursors import wire
from mongosql.scan.cursors.reply import RawReply, last_id

BATCH = 10_000
_HISTORY_LOST = 286
# A token starts with a type byte and the cluster time, in hexadecimal digits.
TIME_DIGITS = slice(2, 18)


class EventBatch(NamedTuple):
    """One batch of change events, as a BSON array, with its resume token."""

    array: memoryview | None
    token: str  # The resume token after these events. It is empty if the server gives none.
    exhausted: bool = False  # The server has looked for more events and found none.
    time: Timestamp | None = None  # The server's, when it replied.


class _StreamReply(RawReply):
    """A change stream reply whose single item is an `EventBatch`.

    The item is there even for an empty batch, since its resume token shows progress.
    """

    __slots__ = ()

    def __init__(self, data: bytes, codec_options: CodecOptions[Any] | None = None) -> None:
        super().__init__(data, codec_options)
        if cursor := self.get("cursor"):
            key = "firstBatch" if "firstBatch" in cursor else "nextBatch"
            array = cursor[key][0] if cursor[key] else None
            token = cursor.get("postBatchResumeToken") or (array and last_id(array, "replace"))
            exhausted, time = array is None and key == "nextBatch", self.get("operationTime")
            cursor[key] = [EventBatch(array, token["_data"] if token else "", exhausted, time)]


_RAW: CodecOptions[Any] = CodecOptions(document_class=_StreamReply)


def watch(
    client: Client,
    names: Sequence[str],
    options: Mapping[str, Any],
    stages: Sequence[wire.Stage],
    cancel_scope: CancelScope,
    wait: float,
) -> Generator[EventBatch]:
    """Watch a collection, a database or the cluster, as `names` has two parts, one or none.

    The first batch is yielded as soon as the stream is open. The stream ends if the watched
    collection or database is dropped.
    """
    # A stream takes no read concern but its own.
    database = client.get_database(names[0] if names else "admin", _RAW, read_concern=ReadConcern())
    watched: Any = database[names[1]] if len(names) > 1 else database
    options = {**options, **({} if names else {"allChangesForCluster": True})}
    token: str = options.pop("startAfter", {}).get("_data", "")
    start = options.pop("startAtOperationTime", None)
    is_open = False
    after = ""

    def token_option() -> str:
        return "startAfter" if client.tracker.current.has("startAfter") else "resumeAfter"

    def attempt() -> Generator[EventBatch]:
        nonlocal token, start, is_open, after
        first_token = token
        after = token_option()
        position = {after: {"_data": token}} if token else {"startAtOperationTime": start}
        opening = {"$changeStream": options | (position if token or start else {})}
        pipeline = [opening, *(_passing(stage, token) for stage in stages)]
        with cancel_scope.session(client) as session:
            with client.tracker.using(functools.partial(_features, pipeline)):
                cursor = watched.aggregate(
                    pipeline, session, batchSize=BATCH, maxAwaitTimeMS=int(wait * 1000)
                )
            with contextlib.closing(cursor):
                for events in cursor:
                    token = events.token or token
                    start = start or _after(events.time)
                    is_open = True
                    # A lagging member may not even have reached the token that we resumed from.
                    yield events._replace(exhausted=False) if token == first_token else events
                    cancel_scope.check()
                    # After events, the next reply is to tell at once whether they were the last.
                    cursor._max_await_time_ms = 1 if events.array else int(wait * 1000)  # noqa: SLF001

    def may_resume(error: Exception) -> bool:
        if isinstance(error, OperationFailure) and error.code == _HISTORY_LOST:
            raise HistoryLost(
                "MongoDB's oplog no longer reaches back to where the change stream stands;"
                " start at a later time, and give the oplog more room with replSetResizeOplog."
            ) from error
        would_miss_events = is_open and not (token or start)
        return not would_miss_events and (is_transient(error) or after != token_option())

    return resumed(attempt, may_resume)


def _features(pipeline: Sequence[wire.Stage]) -> set[str]:
    options = {"startAfter", PRE_IMAGES}.intersection(pipeline[0]["$changeStream"])
    return features_of(pipeline) | options


def _after(time: Timestamp | None) -> Timestamp | None:
    return time and Timestamp(time.time, time.inc + 1)


def _passing(stage: wire.Stage, token: str) -> wire.Stage:
    """Widen a `$match` so that it passes the token's own event, which the server must find.

    A filter on `fullDocument` sees the document as it is now, not as it was (SERVER-67677).
    """
    if not (token and "$match" in stage):
        return stage
    return {"$match": {"$or": [stage["$match"], {"_id": {"_data": token}}]}}


def time_of(token: str) -> int:
    """The cluster time of a resume token, as an integer that sorts in time order.

    The seconds are in the upper half and the increment in the lower.
    """
    if not token.startswith("82"):
        raise NotSupportedError("This server's resume tokens do not tell the time of a change.")
    return int(token[TIME_DIGITS], 16)
