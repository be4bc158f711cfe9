"""PyMongo's client, with what is known of its server."""

import contextlib
import re
from collections import deque
from typing import Any

import pymongo
from pymongo import MongoClient, ReadPreference, _csot
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.scan.client.comments import CommandComments
from mongosql.scan.client.decryption import DecryptedFields
from mongosql.scan.client.direct_call import DirectCallSession
from mongosql.scan.client.distance import Distance
from mongosql.scan.client.refusals import CapabilityTracker

CLOSE_TIMEOUT = 3  # seconds for which `close` waits for a server
APP_NAME = "mongosql"  # What the server shows for a client, unless the user gives `appName`.


class Client(MongoClient[dict[str, Any]]):
    """A MongoClient that tracks its server's capabilities.

    On close it also ends the server sessions that had a network error. PyMongo only forgets such a
    session, and the server would keep it for half an hour.
    """

    def __init__(self, uri: str, **options: Any) -> None:
        self._dropped: deque[Any] = deque(maxlen=1000)
        self.tracker = CapabilityTracker()
        self.decrypted_fields = DecryptedFields()
        self.comments = CommandComments()
        if not ("appname" in map(str.lower, options) or re.search("(?i)[?&;]appname=", uri)):
            options["appname"] = APP_NAME
        super().__init__(uri, **options)
        is_chosen = "compressors" in map(str.lower, options) or "compressors=" in uri.lower()
        settings = self.options.pool_options._compression_settings  # noqa: SLF001
        assert settings
        self.distance = Distance(settings, is_chosen)
        if self.options.auto_encryption_opts:
            encrypter: Any = self._encrypter
            encrypter.decrypt = self.decrypted_fields.noting(encrypter.decrypt)

    def _start_session(self, implicit: bool, **options: Any) -> ClientSession:
        session = super()._start_session(implicit, **options)
        session.__class__ = DirectCallSession
        return session

    def _retry_internal(self, *arguments: Any, **options: Any) -> Any:
        """PyMongo sends its reads and writes through this."""
        return self.comments.send(super()._retry_internal, *arguments, **options)

    def _return_server_session(self, server_session: Any) -> None:
        if server_session.dirty and hasattr(server_session, "session_id"):
            self._dropped.append(server_session.session_id)
        super()._return_server_session(server_session)

    @_csot.apply  # It applies the option timeoutMS.
    def read_once(
        self,
        database: str,
        preference: Any,
        session: ClientSession,
        options: Any,
        command: dict[str, Any],
    ) -> dict[str, Any]:
        """Sends a read by the read preference, and decodes the reply with `options`.

        It is `Database.command` without the loop for retries, which costs a tenth of a lookup. A
        cursor that the read leaves open is closed, on the one member that knows it.
        """
        with self._conn_for_reads(preference, session, "find") as (link, chosen):
            reply: dict[str, Any] = self.comments.send(
                link.command, database, command, chosen, options, session=session, client=self
            )
            if cursor_id := reply["cursor"]["id"]:
                collection = reply["cursor"]["ns"].partition(".")[2]
                kill = {"killCursors": collection, "cursors": [cursor_id]}
                link.command(database, kill, chosen, session=session, client=self)
            return reply

    def hello_of(self, address: tuple[str, int | None]) -> dict[str, Any]:
        """Asks one member. PyMongo's public API chooses a member only by a read preference."""
        anywhere = ReadPreference.NEAREST
        member = self._select_server(anywhere, None, "hello", address)
        with self._conn_from_server(anywhere, member, None) as (link, chosen):
            return link.command("admin", {"hello": 1}, chosen, client=self)

    def end_later(self, session: ClientSession) -> None:
        """Has `close` end a session that nothing may use again."""
        self._dropped.append(session.session_id)

    def close(self) -> None:
        with pymongo.timeout(CLOSE_TIMEOUT):
            with contextlib.suppress(PyMongoError):
                if dropped := list(self._dropped):
                    anywhere = ReadPreference.PRIMARY_PREFERRED
                    self.admin.command("endSessions", dropped, read_preference=anywhere)
            super().close()


def admin_command(client: MongoClient[Any], name: str, value: object = 1, **options: Any) -> Any:
    """Runs a command by the client's read preference. PyMongo would send it to the primary."""
    return client.admin.command(name, value, read_preference=client.read_preference, **options)


def tracker_of(client: MongoClient[Any]) -> CapabilityTracker:
    """For a client that PyMongo hands back, such as a collection's or a session's."""
    assert isinstance(client, Client)
    return client.tracker
