"""Sends the commands of a transaction, which any error of the server's would abort."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, OperationFailure
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import ReadPreference

from mongosql.scan.client import Client
from mongosql.scan.refusals import is_refusal, is_throttled
from mongosql.scan.retry import unthrottled

T = TypeVar("T")
Pipeline = Sequence[Mapping[str, Any]]


class TransactionSession:
    """A transaction's server session, with the lock that limits it to one command at a time."""

    def __init__(self, client: Client, is_sharded: bool) -> None:
        self.session: ClientSession = client.start_session()
        self.lock = threading.Lock()
        self.is_sharded = is_sharded
        self._has_begun = False  # The server has run one of its commands.
        self._start()

    def _start(self) -> None:
        own = self.session.client.read_concern
        concern = own if own.level else ReadConcern("snapshot")
        self.session.start_transaction(concern, read_preference=ReadPreference.PRIMARY)

    def send(self, command: Callable[[], T]) -> T:
        """Send a command, and send it again while the server throttles it."""

        def attempt() -> T:
            try:
                reply = command()
            except OperationFailure as error:
                self._has_begun |= isinstance(error, BulkWriteError)
                if not self._has_begun and (is_throttled(error) or is_refusal(error)):
                    self.session.abort_transaction()  # The next command must ask for it anew.
                    self._start()
                raise
            self._has_begun = True
            return reply

        with self.lock:
            return unthrottled(attempt)


def with_ordered_limit(pipeline: Pipeline) -> Pipeline:
    """Sort by `_id` before the first `$skip` or `$limit`, if nothing else sorts.

    When a router reaches a limit, it kills the shards' cursors, and a kill that interrupts a shard
    aborts the transaction. To merge in order, the router must first wait for every shard.
    """
    for position, stage in enumerate(pipeline):
        if "$sort" in stage:
            break
        if stage.keys() & {"$skip", "$limit"}:
            return _sorted_at(pipeline, position)
    return pipeline


def in_id_order(pipeline: Pipeline) -> Pipeline:
    """Sort the documents, or their groups, by `_id`, so that each run gives the same order."""
    if any("$sort" in stage for stage in pipeline):
        return pipeline
    filters = itertools.takewhile(lambda stage: stage.keys() & {"$match", "$group"}, pipeline)
    return _sorted_at(pipeline, len(list(filters)))


def _sorted_at(pipeline: Pipeline, position: int) -> Pipeline:
    return [*pipeline[:position], {"$sort": {"_id": 1}}, *pipeline[position:]]
