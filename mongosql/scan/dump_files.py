"""Reads the files that mongodump writes.

Such a file is BSON documents one after another, and is gzipped if its name ends in .gz.
"""

import gzip
import struct
import zlib
from collections.abc import Generator, Iterator

import bson
from bson.errors import InvalidBSON

from mongosql.errors import DataError, NotSupportedError, OperationalError
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire

CHUNK_BYTES = 2**20
MAX_DOCUMENT = 16 * 2**20 + 16 * 2**10  # MongoDB's limit, with the room that the oplog may use.
_LENGTH = struct.Struct("<i")


def batches_of(path: str, cancel_scope: CancelScope) -> Generator[tuple[int, list[bytes]]]:
    """The file's documents, some at a time, with the offset of the first in the unzipped data."""
    offset, data = 0, b""
    try:
        with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
            while chunk := file.read1(CHUNK_BYTES):
                cancel_scope.check()
                data += chunk
                if len(data) >= CHUNK_BYTES:
                    documents, size = _whole_documents(path, offset, data)
                    yield offset, documents
                    offset, data = offset + size, data[size:]
        is_cut = False
    except EOFError:
        is_cut = True
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(
            f"{path} is not valid gzip at offset {offset + len(data)}: {error}."
        ) from None
    except OSError as error:
        raise OperationalError(f"Cannot read {path}: {error.strerror}.") from error
    documents, size = _whole_documents(path, offset, data)
    if is_cut or size < len(data):
        raise DataError(
            f"{path} is truncated: the document at offset {offset + size} is not complete."
        )
    yield offset, documents


def checked_documents(path: str, cancel_scope: CancelScope) -> Iterator[bytes]:
    for offset, documents in batches_of(path, cancel_scope):
        yield from valid(path, offset, documents)


def _whole_documents(path: str, offset: int, data: bytes) -> tuple[list[bytes], int]:
    """The documents that `data` holds completely, and their size together."""
    documents, at, end = [], 0, len(data)
    while at + _LENGTH.size <= end:
        (length,) = _LENGTH.unpack_from(data, at)
        if not 5 <= length <= MAX_DOCUMENT:
            raise DataError(
                f"{path} has no BSON document at offset {offset + at}, since the length there is"
                f" {length}. An archive of mongodump --archive cannot be read."
            )
        if at + length > end:
            break
        documents.append(data[at : at + length])
        at += length
    if offset == 0 and documents and _is_bucket(valid(path, offset, documents[:1])[0]):
        raise NotSupportedError(
            f"{path} holds the buckets of a time series, and not its measurements. Restore it with"
            " mongorestore, and query the collection."
        )
    return documents, at


def valid(path: str, offset: int, documents: list[bytes]) -> list[bytes]:
    """The documents, unless one is damaged."""
    for document in documents:
        try:
            bson.decode(document, wire.VALUES)
        except InvalidBSON as error:
            raise DataError(
                f"In {path}, the document at offset {offset} is damaged: {error}."
            ) from None
        offset += len(document)
    return documents


def _is_bucket(document: bytes) -> bool:
    match bson.decode(document, wire.VALUES):
        case {"control": {"version": int(), "min": {}, "max": {}}, "data": {}}:
            return True
    return False
