"""Notes which fields a client has decrypted. PyMongo hands back their values like any others."""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import bson
from bson import Binary, CodecOptions, DatetimeConversion

_CIPHERTEXT = 6  # the subtype of binary
_MAY_HAVE_CIPHERTEXT = re.compile(rb"\x00.{3}\x00\x06", re.DOTALL)  # A key's end, then its length.
_OPTIONS: CodecOptions[dict[str, Any]] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_MS, unicode_decode_error_handler="replace"
)


class DecryptedFields:
    """The top-level keys under which the documents of each collection have had ciphertext."""

    def __init__(self) -> None:
        self._keys: dict[str, set[str]] = {}  # By database and collection, with a dot between.

    def noting(self, decrypt: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
        def noted(reply: bytes) -> bytes:
            if _MAY_HAVE_CIPHERTEXT.search(reply):
                cursor = bson.decode(reply, _OPTIONS).get("cursor", {})
                for document in cursor.get("firstBatch") or cursor.get("nextBatch") or ():
                    self._keys.setdefault(cursor["ns"], set()).update(_encrypted_keys(document))
            return decrypt(reply)

        return noted

    def of(self, database: str, collection: str | None) -> Set[str]:
        """Without a collection, those of the whole database."""
        if collection is not None:
            return self._keys.get(f"{database}.{collection}", set())
        own = (keys for name, keys in list(self._keys.items()) if name.startswith(f"{database}."))
        return set().union(*own)


def _encrypted_keys(document: Mapping[str, object]) -> Iterator[str]:
    return (key for key, value in document.items() if _has_ciphertext(value))


def _has_ciphertext(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_ciphertext, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Binary) and value.subtype == _CIPHERTEXT
