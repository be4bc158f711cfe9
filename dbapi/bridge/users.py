"""The users file: a name, a colon and the hash of a password on each line."""

import re
import secrets
from hashlib import scrypt, sha1, sha256
from pathlib import Path
from typing import NamedTuple

from mysql_mimic.auth import NativePasswordAuthPlugin

from mongosql.errors import InterfaceError

_SALTED = "$scrypt-1$"  # The number is the version, which fixes the costs.
_COSTS = {"n": 2**15, "r": 8, "p": 3, "maxmem": 2**26, "dklen": 32}
_LINE = re.compile(
    rf"(.+?)\s*:\s*(?:\*?([0-9a-f]{{40}})|{re.escape(_SALTED)}([0-9a-f]{{32}})\$([0-9a-f]{{64}}))",
    re.IGNORECASE,
)


class PasswordHash(NamedTuple):
    """What the bridge keeps of a password."""

    # In hexadecimal: scrypt if there is a salt, or else SHA-1 twice, for mysql_native_password.
    digest: str
    sha256: bytes = b""  # SHA-256 twice, for the short way of caching_sha2_password. In no file.
    salt: bytes = b""


def hashed(password: str, salt: bytes = b"") -> PasswordHash:
    if not password:
        raise InterfaceError("A password cannot be empty.")
    data = password.encode(errors="surrogateescape")
    if salt:
        return PasswordHash(scrypt(data, salt=salt, **_COSTS).hex(), salt=salt)
    return PasswordHash(
        sha1(sha1(data).digest()).hexdigest(), sha256(sha256(data).digest()).digest()
    )


def users_line(name: str, password: str) -> str:
    salt = secrets.token_bytes(16)
    return f"{name}:{_SALTED}{salt.hex()}${hashed(password, salt).digest}"


def read_users(path: Path) -> dict[str, PasswordHash]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InterfaceError(f"Cannot read the users file {path} as UTF-8: {error}.") from None
    users: dict[str, PasswordHash] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        location = f"Line {number} of {path}"  # Never the line itself, which may hold a password.
        if not (found := _LINE.fullmatch(line)):
            raise InterfaceError(f"{location} is not NAME:HASH; `mongosql serve --hash` makes one.")
        name = found[1]
        hash = (found[2] or found[4]).lower()
        if name in users:
            raise InterfaceError(f'{location} names the user "{name}" again.')
        if hash == NativePasswordAuthPlugin.create_auth_string(""):
            raise InterfaceError(f"{location} has the hash of an empty password.")
        users[name] = PasswordHash(hash, salt=bytes.fromhex(found[3] or ""))
    return users
