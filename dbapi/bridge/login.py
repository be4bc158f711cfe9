"""The MySQL handshake, and the methods by which a client proves its password."""

import functools
import hashlib
import hmac
import io
import itertools
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from mysql_mimic import packets, types, utils
from mysql_mimic.auth import NativePasswordAuthPlugin
from mysql_mimic.charset import CharacterSet
from mysql_mimic.types import Capabilities, ServerStatus

from mongosql.dbapi.bridge.charsets import UTF8, Charset, charset_name, find_charset
from mongosql.dbapi.bridge.connection_slots import MAX_USER
from mongosql.dbapi.bridge.mysql.variables import VERSION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, FatalMysqlError
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream
from mongosql.dbapi.bridge.users import PasswordHash, hashed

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
    | Capabilities.CLIENT_CONNECT_ATTRS
    | Capabilities.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA
)
NATIVE, SHA2, CLEAR = "mysql_native_password", "caching_sha2_password", "mysql_clear_password"
ACCESS_DENIED = "Access denied: the user or the password is wrong."

_FAST_SUCCESS, _SEND_PASSWORD, _KEY_REQUEST = b"\1\3", b"\1\4", b"\2"


@dataclass(frozen=True)
class Login:
    """Who has logged in. With MongoDB's accounts, it is MongoDB that must check the password."""

    user: str
    database: str = ""
    charset: Charset = UTF8
    credentials: dict[str, str] = field(default_factory=dict, repr=False)  # PyMongo's options.

    @property
    def account(self) -> str:
        """It tells apart MongoDB users who have the same name."""
        source = self.credentials.get("authSource")
        return f"{self.user}?source={source}" if source else self.user


class LoginRefused(FatalMysqlError):
    """A login has failed. The log names the user only if it exists, as it may be a password."""

    def __init__(self, user: str | None) -> None:
        super().__init__(ErrorCode.ACCESS_DENIED, ACCESS_DENIED)
        self.user = user


class HandshakeResponse(NamedTuple):
    """A client's reply to the handshake. `proof` is its scrambled password."""

    user: str
    proof: bytes
    database: str
    plugin: str
    charset: Charset


def log_in(stream: PacketStream, settings: BridgeSettings, number: int) -> Login:
    """Runs the handshake. It raises unless the user is in the bridge's list with that password."""
    exchange = _Exchange(stream)
    response = exchange.greet(settings, number)
    if settings.auth_source:
        return _mongodb_login(response, exchange.password(response), settings.auth_source)
    # An unknown user goes through the same steps as the first one, and gets the same error.
    first = next(iter(settings.users.values()), PasswordHash(""))
    unknown = PasswordHash(
        secrets.token_hex(20),
        first.sha256 and secrets.token_bytes(32),
        first.salt and secrets.token_bytes(16),
    )
    if not exchange.proves(response, settings.users.get(response.user, unknown)):
        raise LoginRefused(response.user if response.user in settings.users else None)
    return Login(response.user, response.database, response.charset)


def _mongodb_login(response: HandshakeResponse, password: str, default_source: str) -> Login:
    """The name may have options, as in `ann?source=admin&mechanism=SCRAM-SHA-256`."""
    name, _, query = response.user.partition("?")
    options = dict(parse_qsl(query))
    mechanism = options.pop("mechanism", "DEFAULT").upper()
    source = options.pop("source", "$external" if mechanism == "PLAIN" else default_source)
    # Any other mechanism would use the bridge's own certificate or environment.
    is_allowed = mechanism in ("DEFAULT", "SCRAM-SHA-1", "SCRAM-SHA-256", "PLAIN")
    if options or not (
        name and password and is_allowed and len(response.user.encode()) < MAX_USER // 2
    ):
        raise LoginRefused(None)
    credentials = {
        "username": name,
        "password": password,
        "authSource": source,
        "authMechanism": mechanism,
    }
    return Login(name, response.database, response.charset, credentials)


@functools.cache
def _private_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def _xor(data: bytes, mask: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(data, itertools.cycle(mask), strict=False))


class _Exchange:
    """The packets of one login."""

    def __init__(self, stream: PacketStream) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + LOGIN_TIMEOUT
        self._nonce: bytes = utils.nonce(20)
        self._is_encrypted = False

    def _ask(self, packet: bytes) -> bytes:
        self._stream.write(packet)
        return self._stream.read(MAX_BYTES, self._deadline)

    def greet(self, settings: BridgeSettings, number: int) -> HandshakeResponse:
        tls, status = settings.tls(), ServerStatus.SERVER_STATUS_AUTOCOMMIT
        offered = CAPABILITIES | Capabilities.CLIENT_SSL if tls else CAPABILITIES
        data = self._ask(
            packets.make_handshake_v10(
                offered, CharacterSet.utf8mb4, VERSION, number, self._nonce + b"\0", status, SHA2
            )
        )
        if tls and len(data) == FIXED_PART:
            self._stream.start_tls(tls)
            self._is_encrypted, data = True, self._stream.read(MAX_BYTES, self._deadline)
        elif settings.requires_tls:
            raise FatalMysqlError(
                ErrorCode.INSECURE, "This server takes only connections with TLS."
            )
        return _parse(data)

    def _proof(self, response: HandshakeResponse, plugin: str) -> bytes:
        """The client's first message by a method, to which it is switched if need be."""
        if (response.plugin or NATIVE) == plugin:
            return response.proof
        return self._ask(
            packets.make_auth_switch_request(CharacterSet.utf8mb4, plugin, self._nonce + b"\0")
        )

    def proves(self, response: HandshakeResponse, stored: PasswordHash) -> bool:
        if response.plugin == SHA2 and stored.sha256:
            first = _xor(response.proof, hashlib.sha256(stored.sha256 + self._nonce).digest())
            if is_right := hmac.compare_digest(hashlib.sha256(first).digest(), stored.sha256):
                self._stream.write(_FAST_SUCCESS)
            return is_right
        if stored.salt or (response.plugin == SHA2 and self._is_encrypted):
            password = self.password(response)
            given = password and hashed(password, stored.salt).digest
            return hmac.compare_digest(given, stored.digest)
        return bool(
            NativePasswordAuthPlugin().verify_scramble(
                stored.digest, self._proof(response, NATIVE), self._nonce
            )
        )

    def password(self, response: HandshakeResponse) -> str:
        """The password itself. Without TLS, the client encrypts it with a key that it asks for."""
        if response.plugin == CLEAR:
            data = response.proof
        elif not self._proof(response, SHA2).strip(b"\0"):
            return ""
        elif (data := self._ask(_SEND_PASSWORD)) == _KEY_REQUEST:
            form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
            sealed = self._ask(b"\1" + _private_key().public_key().public_bytes(*form))
            scheme = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
            try:
                data = _xor(_private_key().decrypt(sealed, scheme), self._nonce)
            except ValueError:
                return ""
        return data.removesuffix(b"\0").decode(errors="replace")


def _parse(data: bytes) -> HandshakeResponse:
    """Parse a handshake response. mysql-mimic's parser hangs on a name without a closing NUL."""
    flags = CAPABILITIES & int.from_bytes(data[:4], "little")
    parts = re.fullmatch(rb"(?s).{32}([^\0]*)\0(.+)", data)
    if not (parts and Capabilities.CLIENT_PROTOCOL_41 in flags):
        raise FatalMysqlError(ErrorCode.MALFORMED, "The handshake is not of MySQL's protocol 4.1.")
    rest = io.BytesIO(parts[2])
    proof, tail = types.read_str_len(rest), rest.read()
    try:
        charset = find_charset(charset_name(data[8]))
    except LookupError:
        message = f"The bridge lacks the character set {charset_name(data[8])}; use utf8mb4."
        raise FatalMysqlError(ErrorCode.UNKNOWN_CHARSET, message) from None
    names = [name.decode(charset.codec, "replace") for name in tail.split(b"\0")] + [""]
    database = names.pop(0) if Capabilities.CLIENT_CONNECT_WITH_DB in flags else ""
    plugin = names[0] if Capabilities.CLIENT_PLUGIN_AUTH in flags else ""
    return HandshakeResponse(
        parts[1].decode(charset.codec, "replace"), proof, database, plugin, charset
    )
