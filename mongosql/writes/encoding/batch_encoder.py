"""Encodes whole Arrow batches with the compiled encoder, where their documents are flat.

The result is the same, byte for byte, as that of `document_builder` for each row.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from bson import Int64

from mongosql.scan.bson import compiled
from mongosql.schema import Kind, is_utf8
from mongosql.writes.encoding.documents import MAX_BYTES
from mongosql.writes.encoding.documents import encode as encode_document
from mongosql.writes.encoding.encoders import as_datetime
from mongosql.writes.encoding.target_column import TargetColumn

ColumnValues = Callable[[int], Sequence[Any]]  # Gives a column's values as Python has them.


class EncodedField(NamedTuple):
    """One column as the compiled encoder takes it."""

    key: bytes
    values: pa.Array
    omits_null: bool
    is_long: bool = False  # An integer is stored in 64 bits, however small.
    is_encoded: bool = False  # Each value is a type byte and the BSON that follows the key.
    is_stored: bool = False  # As the decoder gives STORED values: a NULL is a missing field.


def encode_batch(
    columns: Sequence[TargetColumn],
    batch: pa.RecordBatch,
    values_of: ColumnValues,
    stored: Mapping[int, pa.Array],
) -> list[bytes] | None:
    """The documents, or None if the rows must be encoded one by one.

    `stored` has the stored values of the columns that were only moved, by position.
    """
    keys = [column.path[0] for column in columns if len(column.path) == 1]
    if (
        not compiled.AVAILABLE
        or len(set(keys)) < len(columns)
        or any("\0" in k or not is_utf8(k) for k in keys)
    ):
        return None
    native = [
        stored[at] if at in stored else _native(column, batch.column(at))
        for at, column in enumerate(columns)
    ]
    if not stored and 2 * sum(array is None for array in native) > len(native):
        return None  # PyMongo encodes a whole document sooner than each of its values.
    fields = []
    for at in sorted(range(len(columns)), key=lambda at: not stored and keys[at] != "_id"):
        column, array = columns[at], native[at]
        values = _encoded(column, values_of(at)) if array is None else array
        omits_null = keys[at] == "_id" or not column.shape.nullable
        is_long = column.encode is Int64
        is_encoded = array is None or at in stored
        fields.append(
            EncodedField(keys[at].encode(), values, omits_null, is_long, is_encoded, at in stored)
        )
    try:
        return compiled.as_documents(fields, batch.num_rows, MAX_BYTES)
    except OverflowError:
        return None


def _native(column: TargetColumn, array: pa.Array) -> pa.Array | None:
    """The array in a type whose values the compiled encoder stores as the column wants them."""
    kind, type, encode = column.type.kind, array.type, column.encode
    if kind is Kind.INTEGER and pa.types.is_signed_integer(type) and encode in (None, Int64):
        return array.cast(pa.int64())
    if kind is Kind.DOUBLE and pa.types.is_floating(type) and encode is None:
        return array.cast(pa.float64())
    if pa.types.is_timestamp(type) and type.unit == "us":
        return array.cast(pa.timestamp("us")) if encode is as_datetime else None
    if type == pa.date32():
        return array if encode is as_datetime else None
    if type not in (pa.bool_(), pa.string(), pa.binary()) or encode is not None:
        return None
    array.validate(full=True)  # A frame's text may not be UTF-8.
    return array


def _encoded(column: TargetColumn, values: Sequence[Any]) -> pa.Array:
    def element(value: Any) -> bytes | None:
        stored = None if value is None else column.encoded(value)
        if stored is None:
            return None
        document = encode_document({"": stored})
        return document[4:5] + document[6:-1]

    return pa.array(list(map(element, values)), pa.binary())
