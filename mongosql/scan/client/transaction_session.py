"""Sends the commands of a transaction, which any error of the server's would abort."""

import threading
from collections.abc import Callable
from typing import TypeVar

from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, OperationFailure
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import ReadPreference

from mongosql.scan.client.mongo_client import Client
from mongosql.scan.client.refusals import is_refusal, is_throttled, refuses_comment
from mongosql.scan.client.retry import unthrottled

T = TypeVar("T")


class TransactionSession:
    """A transaction's server session, with the lock that limits it to one command at a time."""

    def __init__(self, client: Client, is_sharded: bool) -> None:
        self.client = client
        self.session: ClientSession = client.start_session()
        self.lock = threading.Lock()
        self.is_sharded = is_sharded
        self.stream_times: dict[str, Timestamp] = {}  # What 'now' is to each server's streams.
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
            try:
                return unthrottled(attempt)
            except OperationFailure as error:
                if self._has_begun or not refuses_comment(error):
                    raise
            return unthrottled(attempt)  # The client leaves the comment out now.
