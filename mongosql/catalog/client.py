"""Opens PyMongo's client so that no error shows a password."""

import contextlib
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import pymongo
from pymongo import MongoClient, ReadPreference, common
from pymongo.errors import ConfigurationError, InvalidName, PyMongoError

from mongosql.errors import InterfaceError, OperationalError, suggestion
from mongosql.options import Options
from mongosql.scan import wire

CLOSE_TIMEOUT = 3  # seconds for which `close` waits for a server

_CLIENT_ARGUMENTS = ("port", "connect")
_PASSWORD = re.compile(r"^[^/]*//[^:]*:(.+)@|(?:password|token|secret)[=:]([^&,]+)", re.IGNORECASE)


class _Client(MongoClient[dict[str, Any]]):
    """A MongoClient that also ends, on close, the server sessions that had a network error.

    PyMongo only forgets such a session, and the server would keep it for half an hour.
    """

    def __init__(self, uri: str, **options: Any) -> None:
        self._dropped: deque[Any] = deque(maxlen=1000)
        super().__init__(uri, **options)

    def _return_server_session(self, server_session: Any) -> None:
        if server_session.dirty and hasattr(server_session, "session_id"):
            self._dropped.append(server_session.session_id)
        super()._return_server_session(server_session)

    def close(self) -> None:
        with pymongo.timeout(CLOSE_TIMEOUT):
            with contextlib.suppress(PyMongoError):
                if dropped := list(self._dropped):
                    anywhere = ReadPreference.PRIMARY_PREFERRED
                    self.admin.command("endSessions", dropped, read_preference=anywhere)
            super().close()


def open_client(uri: str, options: Mapping[str, Any]) -> wire.Client:
    if not isinstance(uri, str):
        raise InterfaceError("connect() takes a MongoDB URI such as mongodb://localhost/shop.")
    for name in options:
        if name.lower() not in common.VALIDATORS and name not in _CLIENT_ARGUMENTS:
            known = [*Options.__annotations__, *common.VALIDATORS]
            raise InterfaceError(f'There is no option "{name}"{suggestion(name, known)}')
    try:
        return _Client(uri, **options)
    except (ConfigurationError, InvalidName, ValueError, TypeError, OSError) as error:
        message = str(error)
        if type(error.__context__).__module__.startswith("dns."):
            raise OperationalError(f"Cannot reach MongoDB: {message.rstrip('.')}.") from None
    # A password that breaks the URI's syntax comes back in pieces, so no piece may stay.
    secrets = [a or b for a, b in _PASSWORD.findall(uri)]
    secrets += [str(value) for name, value in options.items() if "password" in name.lower()]
    if any(re.search("[:/?#@]", secret) for secret in secrets[:1]) and "@" in uri:
        message = "a user name or password must be percent-encoded, as by urllib.parse.quote_plus"
    for secret in secrets:
        message = message.replace(secret, "***")
    raise InterfaceError(f"The URI or an option is not valid: {message.rstrip('.')}.")
