"""The users file: a name, a colon and the hash of a password on each line."""

import re
from hashlib import sha1, sha256
from pathlib import Path
from typing import NamedTuple

from mysql_mimic.auth import NativePasswordAuthPlugin

from mongosql.errors import InterfaceError


class PasswordHash(NamedTuple):
    """What the bridge keeps of a password. The users file has only the first hash."""

    sha1: str  # SHA-1 applied twice, in hexadecimal, for mysql_native_password.
    sha256: bytes = b""  # SHA-256 applied twice, for the short way of caching_sha2_password.


def hashed(password: str) -> PasswordHash:
    if not password:
        raise InterfaceError("A password cannot be empty.")
    data = password.encode(errors="surrogateescape")
    return PasswordHash(
        sha1(sha1(data).digest()).hexdigest(), sha256(sha256(data).digest()).digest()
    )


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
        if not (found := re.fullmatch(r"(.+?)\s*:\s*\*?([0-9a-fA-F]{40})", line)):
            raise InterfaceError(f"{location} is not NAME:HASH; `mongosql serve --hash` makes one.")
        name, hash = found[1], found[2].lower()
        if name in users:
            raise InterfaceError(f'{location} names the user "{name}" again.')
        if hash == NativePasswordAuthPlugin.create_auth_string(""):
            raise InterfaceError(f"{location} has the hash of an empty password.")
        users[name] = PasswordHash(hash)
    return users
