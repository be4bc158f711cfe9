"""JSON and JSON Lines files as BSON documents. Extended JSON keeps its types."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

from mongosql.errors import DataError
from mongosql.scan.cursors.wire import JSON_FAULTS
from mongosql.writes.encoding.documents import encode
from mongosql.writes.encoding.extended_json import DECODER

_FAULTS = (*JSON_FAULTS, RecursionError, DataError)

Converter = Callable[[dict[str, Any]], dict[str, Any]]


def read_documents(file: IO[str], convert: Converter) -> Iterator[bytes]:
    """One a line, as mongoexport writes them, or an array, or several spread over lines."""
    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    for number, line in lines:
        if not (line.startswith("{") and line.rstrip().endswith("}")):
            yield from _spread(number, "".join(itertools.chain([line], file)), convert)
            return
        yield from _spread(number, line, convert)


def _spread(first_line: int, text: str, convert: Converter) -> Iterator[bytes]:
    at = 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, end = DECODER.raw_decode(text, at)
            documents = [
                _encoded(v, convert) for v in (value if isinstance(value, list) else [value])
            ]
        except _FAULTS as error:
            line = first_line + text.count("\n", 0, getattr(error, "pos", at))
            raise DataError(
                f"Line {line} is not a valid document: {getattr(error, 'msg', error)}."
            ) from error
        yield from documents
        at = end


def _encoded(value: Any, convert: Converter) -> bytes:
    if not isinstance(value, dict):
        raise TypeError(f"it has a {type(value).__name__} in place of an object")
    return encode(convert(value))
