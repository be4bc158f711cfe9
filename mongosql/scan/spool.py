"""Keeps documents on this machine, so that they can be read again and brought up to date."""

import tempfile
import threading
from collections.abc import Generator, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mongosql import schema
from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import layout_of

HELD_BYTES = 4 * 2**20  # More goes to a temporary file.
_IDS = schema.struct([schema.Field("id", ("_id",), schema.JSON)])


class _Block(NamedTuple):
    """A compressed BSON array of documents in the file."""

    offset: int
    length: int
    size: int  # Before compression.
    version: int  # How many times documents had been replaced when it was added.


class DocumentSpool:
    """Documents of one collection, in memory or in a temporary file."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.SpooledTemporaryFile(HELD_BYTES, dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._blocks: list[_Block] = []
        self._replaced: list[pa.Array] = []
        self.size = 0  # In bytes of BSON.

    def add(self, arrays: Iterable[memoryview]) -> None:
        for array in arrays:
            data = pa.compress(array, "lz4")
            offset = self._file.seek(0, 2)
            self._file.write(data)
            self._blocks.append(_Block(offset, len(data), len(array), len(self._replaced)))
            self.size += len(array)

    def remove(self, ids: pa.Array) -> None:
        """Removes the documents that have been added with these ids, which are in JSON."""
        self._replaced.append(ids)

    def arrays(self) -> Generator[memoryview]:
        """Yields the documents as BSON arrays. Several threads may read at once."""
        for offset, length, size, version in self._blocks:
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(length)
            array = pa.decompress(data, size, "lz4", asbytes=True)
            removed = self._replaced[version:]
            yield memoryview(_without(array, pa.concat_arrays(removed)) if removed else array)

    def close(self) -> None:
        self._file.close()


def _without(array: bytes, ids: pa.Array) -> bytes:
    own = pa.chunked_array(part.batch["id"] for part in decoder(layout_of(_IDS))(array))
    is_removed = pc.is_in(own.fill_null("null"), ids)
    if not pc.any(is_removed).as_py():
        return array
    documents = zip(elements.elements(array), is_removed.to_pylist(), strict=True)
    return elements.as_array(document.value for document, is_gone in documents if not is_gone)
