"""The MySQL handshake and password check."""

import io
import re
import secrets
import time
from typing import NamedTuple

from mysql_mimic import packets, types, utils
from mysql_mimic.auth import NativePasswordAuthPlugin
from mysql_mimic.charset import CharacterSet
from mysql_mimic.types import Capabilities, ServerStatus

from mongosql.dbapi.bridge.mysql.variables import VERSION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, FatalMysqlError
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream

LOGIN_TIMEOUT = 10  # seconds for the whole login
MAX_BYTES = 2**16
FIXED_PART = 32  # bytes of a response's fixed header, which is also the whole of a TLS request

CAPABILITIES = (
    Capabilities.CLIENT_PROTOCOL_41
    | Capabilities.CLIENT_LONG_PASSWORD
    | Capabilities.CLIENT_LONG_FLAG
    | Capabilities.CLIENT_FOUND_ROWS
    | Capabilities.CLIENT_CONNECT_WITH_DB
    | Capabilities.CLIENT_TRANSACTIONS
    | Capabilities.CLIENT_SECURE_CONNECTION
    | Capabilities.CLIENT_PLUGIN_AUTH
    | Capabilities.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA
)
_PLUGIN = NativePasswordAuthPlugin()


class HandshakeResponse(NamedTuple):
    """A client's reply to the handshake. `proof` is its scrambled password."""

    user: str
    proof: bytes
    database: str
    plugin: str


def log_in(stream: PacketStream, settings: BridgeSettings, number: int) -> HandshakeResponse:
    """Run the handshake, and raise unless the user is known and the password is right."""
    deadline, nonce, tls = time.monotonic() + LOGIN_TIMEOUT, utils.nonce(20), settings.tls()
    offered = CAPABILITIES | Capabilities.CLIENT_SSL if tls else CAPABILITIES
    status, charset = ServerStatus.SERVER_STATUS_AUTOCOMMIT, CharacterSet.utf8mb4
    stream.write(
        packets.make_handshake_v10(
            offered, charset, VERSION, number, nonce + b"\0", status, _PLUGIN.name
        )
    )
    data = stream.read(MAX_BYTES, deadline)
    if tls and len(data) == FIXED_PART:
        stream.start_tls(tls)
        data = stream.read(MAX_BYTES, deadline)
    elif settings.requires_tls:
        raise FatalMysqlError(ErrorCode.INSECURE, "This server takes only connections with TLS.")
    response = _parse(data)
    proof = response.proof
    if response.plugin not in ("", _PLUGIN.name):
        stream.write(packets.make_auth_switch_request(charset, _PLUGIN.name, nonce + b"\0"))
        proof = stream.read(MAX_BYTES, deadline)
    # An unknown user goes through the same check, and gets the same error.
    stored = settings.users.get(response.user, secrets.token_hex(20))
    if not _PLUGIN.verify_scramble(stored, proof, nonce):
        raise FatalMysqlError(
            ErrorCode.ACCESS_DENIED, "Access denied: the user or the password is wrong."
        )
    return response


def _parse(data: bytes) -> HandshakeResponse:
    """Parse a handshake response. mysql-mimic's parser hangs on a name without a closing NUL."""
    flags = CAPABILITIES & int.from_bytes(data[:4], "little")
    parts = re.fullmatch(rb"(?s).{32}([^\0]*)\0(.+)", data)
    if not (parts and Capabilities.CLIENT_PROTOCOL_41 in flags):
        raise FatalMysqlError(ErrorCode.MALFORMED, "The handshake is not of MySQL's protocol 4.1.")
    rest = io.BytesIO(parts[2])
    proof = types.read_str_len(rest)
    names = [name.decode(errors="replace") for name in rest.read().split(b"\0")] + [""]
    database = names.pop(0) if Capabilities.CLIENT_CONNECT_WITH_DB in flags else ""
    plugin = names[0] if Capabilities.CLIENT_PLUGIN_AUTH in flags else ""
    return HandshakeResponse(parts[1].decode(errors="replace"), proof, database, plugin)
