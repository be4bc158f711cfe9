"""What stands in for the server on a connection that was opened without a URI."""

from collections.abc import Mapping
from typing import Any, NoReturn

from bson.codec_options import CodecOptions
from pymongo import common

from mongosql.catalog.deployment import Deployment, ServerAddress
from mongosql.catalog.server import Server
from mongosql.errors import InterfaceError, ProgrammingError

# PyMongo's options that say how BSON is read, and so apply to files too.
_CODEC_OPTIONS = {
    "uuidrepresentation": "uuid_representation",
    "unicode_decode_error_handler": "unicode_decode_error_handler",
}
_NOWHERE = Deployment(ServerAddress("", ()))


class ServerNeeded(ProgrammingError):
    """A statement needs MongoDB, and the connection has no server."""


class NoServer(Server):
    """A Server without a database, on which every command raises ServerNeeded."""

    def __init__(self, options: Mapping[str, Any], database: str | None) -> None:
        others = [name for name in options if name.lower() not in _CODEC_OPTIONS]
        if others or database:
            raise InterfaceError(f'The option "{[*others, "database"][0]}" needs a MongoDB URI.')
        try:
            valid = dict(common.validate(name, value) for name, value in options.items())
        except ValueError as error:
            raise InterfaceError(f"An option is not valid: {error}.") from None
        self._codec: CodecOptions[Any] = CodecOptions(
            **{_CODEC_OPTIONS[name.lower()]: value for name, value in valid.items()}
        )
        self.database = None
        self.hello = {}
        self.deployment = _NOWHERE
        self._token = object()
        self._is_closed = True

    @property
    def codec_options(self) -> CodecOptions[Any]:
        return self._codec

    @property
    def is_far(self) -> bool:
        return False

    @property
    def client(self) -> NoReturn:
        self.require()

    def require(self) -> NoReturn:
        raise ServerNeeded(
            "The connection has no server, so it can read only files and registered frames;"
            " give connect() a MongoDB URI."
        )
