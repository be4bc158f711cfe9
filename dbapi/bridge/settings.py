"""The bridge's configuration."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mongosql.errors import InterfaceError


@dataclass(frozen=True)
class BridgeSettings:
    """The settings that the operator gives to `mongosql serve`."""

    uri: str = field(repr=False)
    databases: tuple[str, ...]  # A client starts in the first database.
    users: Mapping[str, str] = field(repr=False)  # Each user's password hash, by name.
    options: Mapping[str, Any]  # Further connection options for the driver.
    writable: bool
    certificate: tuple[str, str | None] | None  # The paths of the certificate and its key.
    requires_tls: bool
    max_connections: int
    max_statement: int  # bytes
    timeout: float
    memory_limit: int

    def tls(self) -> ssl.SSLContext | None:
        if self.certificate is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(*self.certificate, password="")
        except OSError as error:
            raise InterfaceError(
                f"Cannot load {self.certificate[0]} and its unencrypted key as PEM: {error}."
            ) from error
        return context
