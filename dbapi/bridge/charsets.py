"""The character sets in which a client may send and receive text."""

import codecs
import functools
from typing import NamedTuple

from mysql_mimic.charset import CharacterSet, Collation

# Where Python's codec has another name. MySQL's latin1 is the Windows code page.
_CODECS = {"latin1": "cp1252", "koi8r": "koi8_r", "koi8u": "koi8_u", "latin7": "iso8859_13"}
_UNICODE = ("utf8", "utf8mb3", "utf8mb4", "binary")
_WIDE = ("utf16", "utf16le", "utf32")  # MySQL takes no statement in these either.


class Charset(NamedTuple):
    """One of MySQL's character sets, with the number of its default collation."""

    name: str
    number: int
    codec: str

    def encode(self, text: str) -> bytes:
        """As in MySQL, a character that the set lacks becomes a question mark."""
        return text.encode(self.codec, "replace")

    def decode(self, data: bytes) -> str:
        """Invalid bytes are kept, since they may be part of a binary string."""
        return data.decode(self.codec, "surrogateescape")


UTF8 = Charset("utf8mb4", CharacterSet.utf8mb4, "utf-8")


@functools.lru_cache
def find_charset(name: str) -> Charset:
    """Raises LookupError if the bridge cannot convert the set."""
    if (name := name.lower()) in _UNICODE:
        return UTF8
    if name in _WIDE:
        raise LookupError(name)
    return Charset(name, CharacterSet[name], codecs.lookup(_CODECS.get(name, name)).name)


def charset_name(collation: int) -> str:
    """The set that a handshake's collation stands for. An unknown one means the server's own."""
    known: dict[int, str] = {each.value: each.name for each in Collation}
    return known.get(collation, UTF8.name).partition("_")[0]
