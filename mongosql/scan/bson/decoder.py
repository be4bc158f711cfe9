"""Chooses the BSON decoder: the compiled one if it was built, and otherwise the Python one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from mongosql import errors
from mongosql.scan.bson import reference
from mongosql.scan.bson.layout import DecodeResult, RowLayout, layout_of
from mongosql.schema import ANYTHING, Field, struct

try:
    from mongosql.scan.bson._decoder import Decoder, by_key
except ImportError:
    from mongosql.scan.bson.elements import by_key

    COMPILED = False
else:
    COMPILED = True

_AS_PYTHON = {"BOOLEAN", "INTEGER", "BIGINT", "DOUBLE", "DECIMAL", "TIMESTAMP", "VARCHAR", "JSON"}
_AS_PYTHON |= {"BLOB", "STRUCT", "LIST"}

__all__ = ["COMPILED", "Decode", "by_key", "decoder", "row_decoder", "warn_if_slow"]

Decode = Callable[[bytes | memoryview], Iterator[DecodeResult]]


def decoder(layout: RowLayout, lists_irregular: bool = False) -> Decode:
    """A function that decodes a BSON array of documents to Arrow batches. It is not thread-safe."""
    decode = _plain_decoder(layout, lists_irregular)
    refusing = [field for field in layout.root.type.fields if field.type.decoding.refuses]
    if not refusing:
        return decode
    find_refused = _plain_decoder(layout_of(struct(map(_skipping_others, refusing))), False)

    def with_refused(array: bytes | memoryview) -> Iterator[DecodeResult]:
        """Many other mismatches must not crowd a refused value out of the culprits."""
        for result in decode(array):
            if len(result.culprits) >= reference.MAX_CULPRITS:
                result.culprits.extend(c for found in find_refused(array) for c in found.culprits)
            yield result

    return with_refused


def _plain_decoder(layout: RowLayout, lists_irregular: bool) -> Decode:
    if COMPILED:
        return Decoder(layout, reference.MAX_CULPRITS, lists_irregular).decode
    return lambda array: reference.decode(layout, array, lists_irregular)


def _skipping_others(field: Field) -> Field:
    others = ANYTHING - field.type.decoding.refuses
    return replace(field, type=field.type.with_decoding(skips=others))


def row_decoder(layout: RowLayout) -> Callable[[memoryview], list[tuple[Any, ...]] | None]:
    """A function that decodes to Python rows, or returns None if `decoder` must be used instead."""
    plain = all(type.name in _AS_PYTHON or type.is_instant for type in layout.root.type.walk())
    return Decoder(layout, 0).rows if COMPILED and plain else lambda _: None


def warn_if_slow() -> None:
    if not COMPILED:
        errors.warn(
            "mongosql was installed without its compiled decoder, so scans are many times slower;"
            " install a C compiler and reinstall mongosql-dbapi."
        )
