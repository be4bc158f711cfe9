"""A change stream that yields raw BSON batches and resumes when its cursor is lost."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from bson.codec_options import CodecOptions
from pymongo.errors import OperationFailure, PyMongoError

from mongosql.errors import HistoryLost, InternalError
from mongosql.scan import wire
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.reply import RawReply
from mongosql.scan.retry import Backoff

BATCH = 10_000
_HISTORY_LOST = 286
_STARTS = ("startAfter", "startAtOperationTime")
# A token starts with a type byte and the cluster time, in hexadecimal digits.
TIME_DIGITS = slice(2, 18)


class EventBatch(NamedTuple):
    """One batch of change events, as a BSON array, with its resume token."""

    array: memoryview | None
    token: str  # The resume token after these events.
    exhausted: bool = False  # The server has looked for more events and found none.


class _StreamReply(RawReply):
    """A change stream reply whose single item is an `EventBatch`.

    The item is there even for an empty batch, since its resume token shows progress.
    """

    __slots__ = ()

    def __init__(self, data: bytes, codec_options: CodecOptions[Any] | None = None) -> None:
        super().__init__(data, codec_options)
        if (cursor := self.get("cursor")) and (token := cursor.get("postBatchResumeToken")):
            key = "firstBatch" if "firstBatch" in cursor else "nextBatch"
            array = cursor[key][0] if cursor[key] else None
            cursor[key] = [EventBatch(array, token["_data"], array is None and key == "nextBatch")]


_RAW: CodecOptions[Any] = CodecOptions(document_class=_StreamReply)


def watch(
    client: wire.Client,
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
    database = client.get_database(names[0] if names else "admin", _RAW)
    watched: Any = database[names[1]] if len(names) > 1 else database
    options = {**options, **({} if names else {"allChangesForCluster": True})}
    start = {key: options.pop(key) for key in _STARTS if key in options}
    backoff = Backoff()
    while True:
        pipeline = [{"$changeStream": options | start}, *stages]
        resumed = start.get("startAfter", {}).get("_data")
        try:
            with cancel_scope.session(client) as session:
                cursor = watched.aggregate(
                    pipeline, session, batchSize=BATCH, maxAwaitTimeMS=int(wait * 1000)
                )
                with contextlib.closing(cursor):
                    for events in cursor:
                        start = {"startAfter": {"_data": events.token}}
                        backoff.reset()
                        # A lagging member may not even have reached the token that we resumed from.
                        yield (
                            events._replace(exhausted=False) if events.token == resumed else events
                        )
                        cancel_scope.check()
            return
        except PyMongoError as error:
            code = error.code if isinstance(error, OperationFailure) else None
            if code == _HISTORY_LOST:
                raise HistoryLost(
                    "MongoDB's oplog no longer reaches back to where the change stream stands;"
                    " start at a later time, and give the oplog more room with replSetResizeOplog."
                ) from error
            backoff.wait(error)


def time_of(token: str) -> int:
    """The cluster time of a resume token, as an integer that sorts in time order.

    The seconds are in the upper half and the increment in the lower.
    """
    if not token.startswith("82"):
        raise InternalError("This server's resume tokens have a form that the driver cannot read.")
    return int(token[TIME_DIGITS], 16)
