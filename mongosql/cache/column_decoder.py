"""Decodes documents into a copy's columns, and flags the irregular rows of each column."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from mongosql import schema
from mongosql.cache.bitmaps import bitmap
from mongosql.cache.columns import ID, arrow_schema
from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import Decode, decoder
from mongosql.scan.bson.layout import layout_of
from mongosql.schema import Field, Type


class ColumnDecoder:
    """Turns arrays of BSON documents into batches of `arrow_schema(columns)`.

    All columns are decoded together. Only the documents that this finds irregular are decoded
    again, column by column, to learn which columns they affect.
    """

    def __init__(self, columns: Sequence[Field], text_errors: str) -> None:
        self._columns = columns
        self._text_errors = text_errors
        self._schema = arrow_schema(tuple(columns))
        row = schema.struct(column for column in (ID, *columns) if column.path)
        paths = {field.path for field in row.fields}
        # A field check needs a pass of its own, unless it is about exactly these fields.
        self._apart = [column for column in columns if not column.path]
        for check in self._apart:
            if paths == {field.path for field in check.type.fields}:
                self._apart.remove(check)
                row = row.with_decoding(open=check.type.decoding.open)
                break
        self._decode = self._decoder(row)

    def _decoder(self, row: Type) -> Decode:
        return decoder(layout_of(row, self._text_errors), lists_irregular=True)

    def __call__(self, array: memoryview) -> Iterator[pa.RecordBatch]:
        apart = {check.name: list(self._irregular([check], array)) for check in self._apart}
        start = 0
        for decoded in self._decode(array):
            rows, values = decoded.batch.num_rows, iter(decoded.batch.columns)
            flags = dict.fromkeys((column.name for column in self._columns), bitmap(rows, ()))
            if positions := list(decoded.irregular):
                documents = elements.as_array(decoded.irregular.values())
                for group in self._groups():
                    found = bitmap(rows, (positions[i] for i in self._irregular(group, documents)))
                    flags |= {column.name: found for column in group}
            for name, flagged in apart.items():
                flags[name] = bitmap(rows, (i - start for i in flagged if 0 <= i - start < rows))
            arrays = [
                next(values) if column.path else pa.nulls(rows, pa.bool_())
                for column in (ID, *self._columns)
            ]
            yield pa.record_batch([*arrays, *flags.values()], schema=self._schema)
            start += rows

    def _groups(self) -> Iterable[list[Field]]:
        """Columns inside one subdocument share their flags, since an array there affects all."""
        groups: dict[object, list[Field]] = {}
        for column in self._columns:
            key = column.path[:1] if len(column.path) > 1 else column.name
            groups.setdefault(key, []).append(column)
        return groups.values()

    def _irregular(self, columns: list[Field], documents: bytes | memoryview) -> Iterator[int]:
        before = 0
        for decoded in self._decoder(schema.struct(columns))(documents):
            yield from (before + row for row in decoded.irregular)
            before += decoded.batch.num_rows
