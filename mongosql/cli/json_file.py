"""JSON and JSON Lines files as BSON documents. Extended JSON keeps its types."""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from mongosql.errors import DataError
from mongosql.scan.bson import compiled
from mongosql.scan.cursors.wire import JSON_FAULTS
from mongosql.writes.encoding.documents import encode
from mongosql.writes.encoding.extended_json import DECODER, as_element

READ_AT_ONCE = 2**20  # characters
_LONGEST_TOKEN = 16  # An error so near the end of the text may only mean that more must be read.
_FAULTS = (*JSON_FAULTS, RecursionError, DataError)
_NOT_SPACE = re.compile(r"[^ \t\r\n]")

Converter = Callable[[dict[str, Any]], dict[str, Any]]


class JsonDocuments:
    """The objects of a file: one after the other, on any number of lines, or in arrays.

    `convert` gives plain JSON values the types of a table. With `keeps_extended`, it is known to
    leave alone a document that names a BSON type anywhere.
    """

    def __init__(self, file: IO[str], convert: Converter | None, keeps_extended: bool) -> None:
        self._file = file
        self._convert = convert
        is_useful = compiled.AVAILABLE and (keeps_extended or not convert)
        self._parser = compiled.Parser(as_element) if is_useful else None
        self._text = ""
        self._at = 0
        self._lines_before = 0

    def __iter__(self) -> Iterator[bytes]:
        while first := self._peek():
            if first != "[":
                yield self._document()
                continue
            self._at += 1
            if self._peek() != "]":
                yield self._document()
            while self._peek() == ",":
                self._at += 1
                yield self._document()
            if self._peek() != "]":
                raise self._refusal(self._at, "Expecting ',' delimiter")
            self._at += 1

    def _peek(self) -> str:
        """The next character after any space, or nothing at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _read_more(self) -> bool:
        if more := self._file.read(max(READ_AT_ONCE, len(self._text) - self._at)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text = self._text[self._at :] + more
            self._at = 0
        return bool(more)

    def _document(self) -> bytes:
        parser = self._parser
        parsed = parser.parse(self._text, self._at) if parser else None
        if parser and parsed and (parser.has_wrappers or not self._convert):
            document, self._at = parsed
            return document
        while True:
            self._peek()
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                if not isinstance(value, dict):
                    raise TypeError(f"it has a {type(value).__name__} in place of an object")
                document = encode(self._convert(value) if self._convert else value)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._text) - _LONGEST_TOKEN
                if not ((is_near_end or "Unterminated" in error.msg) and self._read_more()):
                    raise self._refusal(error.pos, error.msg) from error
            except _FAULTS as error:
                raise self._refusal(self._at, error) from error
            else:
                self._at = end
                return document

    def _refusal(self, at: int, cause: object) -> DataError:
        """A document that breaks off is noticed at the next one, so blank space does not count."""
        end = at if at == self._at else len(self._text[:at].rstrip())
        is_inside = self._text[at : at + 1] not in ("{", "")
        line = 1 + self._lines_before + self._text.count("\n", 0, at if is_inside else end)
        return DataError(f"Line {line} is not a valid document: {cause}.")
