"""The users file: a name, a colon and the hash of a password on each line."""

import re
from pathlib import Path

from mysql_mimic.auth import NativePasswordAuthPlugin

from mongosql.errors import InterfaceError


def hashed(password: str) -> str:
    """Hash a password for mysql_native_password, the one method that all clients support."""
    if not password:
        raise InterfaceError("A password cannot be empty.")
    return str(NativePasswordAuthPlugin.create_auth_string(password))


def read_users(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InterfaceError(f"Cannot read the users file {path} as UTF-8: {error}.") from None
    users: dict[str, str] = {}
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
        users[name] = hash
    return users
