"""The bridge's configuration."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mongosql.catalog.namespaces import Namespaces
from mongosql.dbapi.bridge.drdl import Schema, read_schema
from mongosql.dbapi.bridge.users import PasswordHash, read_users
from mongosql.errors import InterfaceError


@dataclass(frozen=True)
class BridgeSettings:
    """The settings that the operator gives to `mongosql serve`."""

    uri: str = field(repr=False)
    databases: tuple[str, ...]  # A client starts in the first. If there are none, its roles decide.
    options: Mapping[str, Any]  # Further connection options for the driver.
    writable: bool
    requires_tls: bool
    max_connections: int
    max_statement: int  # bytes
    timeout: float
    memory_limit: int
    users: Mapping[str, PasswordHash] = field(default_factory=dict, repr=False)
    tls_cert: str | None = None
    tls_key: str | None = None
    auth_source: str | None = None  # Set if clients log in with their MongoDB accounts.
    namespaces: Namespaces = field(default_factory=Namespaces)
    schema: Schema | None = None  # If set, its tables are the only ones.
    log: str | None = None  # A path, or None for standard output.
    drain_timeout: float = 30
    # The users that are in no file.
    own_users: Mapping[str, PasswordHash] = field(default_factory=dict, repr=False)
    users_file: str | None = None
    schema_files: tuple[str, ...] = ()

    def with_files_read(self) -> "BridgeSettings":
        """Reads the users file and the schema, at the start and after SIGHUP."""
        users = read_users(Path(self.users_file)) if self.users_file else {}
        schema = (
            read_schema(self.schema_files, bool(self.auth_source)) if self.schema_files else None
        )
        self.tls()
        return replace(self, users={**users, **self.own_users}, schema=schema)

    def tls(self) -> ssl.SSLContext | None:
        if self.tls_cert is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise InterfaceError(
                f"Cannot load {self.tls_cert} and its unencrypted key as PEM: {error}."
            ) from error
        return context
