"""Commands that are sent on the caller's own thread, and must be stoppable all the same.

PyMongo's public API can neither add a field to a retryable write nor interrupt a wait for a reply.
Both work here through `ClientSession._apply_to`, which PyMongo calls before it sends any command.
"""

from collections.abc import MutableMapping
from contextvars import ContextVar
from typing import Any

from pymongo.client_session import ClientSession

from mongosql.errors import OperationalError


class DirectCall:
    """The commands of one statement. It applies to them while it is the `current_call`."""

    identity: object = None  # If set, the UUID that the commands' collection must have.
    abandoned = ""  # Why nobody waits for the server any more.
    connection: Any = None  # PyMongo's, on which the latest command was sent.

    def abandon(self, reason: str) -> None:
        """Ends the wait for a reply within half a second. Any thread may call it."""
        self.abandoned = reason
        if self.connection:
            self.connection.cancel_context.cancel()


current_call: ContextVar[DirectCall | None] = ContextVar("mongosql_call", default=None)


class DirectCallSession(ClientSession):
    """A session that applies the statement's comment and the thread's DirectCall to commands."""

    _client: Any  # It is a `mongo_client.Client`.

    def _apply_to(
        self, command: MutableMapping[str, Any], retryable: bool, preference: Any, conn: Any
    ) -> None:
        if call := current_call.get():
            call.connection = conn
            if call.abandoned:  # PyMongo is retrying.
                raise OperationalError(call.abandoned)
            if call.identity:
                command["collectionUUID"] = call.identity
        self._client.comments.apply_to(command)
        super()._apply_to(command, retryable, preference, conn)
