"""The decoder that scans use: the compiled one where it was built."""

from collections.abc import Callable, Iterator
from typing import Any

from mongosql import errors
from mongosql.scan import reference
from mongosql.scan.layout import DecodeResult, RowLayout

try:
    from mongosql.scan._decoder import Decoder
except ImportError:
    COMPILED = False
else:
    COMPILED = True

_AS_PYTHON = {"BOOLEAN", "INTEGER", "BIGINT", "DOUBLE", "DECIMAL", "TIMESTAMP", "VARCHAR", "JSON"}
_AS_PYTHON |= {"BLOB", "STRUCT", "LIST"}

Decode = Callable[[bytes | memoryview], Iterator[DecodeResult]]


def decoder(layout: RowLayout) -> Decode:
    """A function from a BSON array of documents to batches, for one thread at a time."""
    if COMPILED:
        return Decoder(layout, reference.MAX_CULPRITS).decode
    return lambda array: reference.decode(layout, array)


def row_decoder(layout: RowLayout) -> Callable[[memoryview], list[tuple[Any, ...]] | None]:
    """A function to Python rows, which gives None wherever `decoder` must be used instead."""
    plain = all(type.name in _AS_PYTHON for type in layout.root.type.walk())
    return Decoder(layout, 0).rows if COMPILED and plain else lambda _: None


def warn_if_slow() -> None:
    if not COMPILED:
        errors.warn(
            "mongosql was installed without its compiled decoder, so scans are many times slower;"
            " install a C compiler and reinstall mongosql-dbapi."
        )
