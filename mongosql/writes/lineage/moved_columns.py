"""Reads the stored values of moved columns out of a batch's carriers, a column at a time."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import RowLayout
from mongosql.schema import STORED, BsonType, Field, list_of, struct
from mongosql.writes.lineage.origins import Carrier, Moved

_NO_DOCUMENT = elements.as_document([])


class MovedColumns:
    """For columns, by position, that are fields of the rows' documents or of one unnested list."""

    def __init__(self, columns: Mapping[int, Moved]) -> None:
        self._columns = columns
        fields: dict[Carrier | None, list[Field]] = {}
        for at, moved in columns.items():
            fields.setdefault(moved.carrier, []).append(_field(str(at), moved))
        self._layouts = {carrier: RowLayout(struct(own)) for carrier, own in fields.items()}

    def read(self, batch: pa.RecordBatch) -> dict[int, pa.Array] | None:
        """As the decoder gives STORED values. None if a row needs a closer look."""
        stored = {}
        for carrier, layout in self._layouts.items():
            carriers = _carried(batch, carrier)
            documents = (each[1:] if each else _NO_DOCUMENT for each in carriers.to_pylist())
            first, *others = decoder(layout)(elements.as_array(documents))
            if others or not first.is_whole:
                return None
            for name, values in zip(layout.schema.names, first.batch.columns, strict=True):
                has_source = carriers.is_valid()
                if element := self._columns[int(name)].element:
                    numbers = _carried(batch, element.number)
                    has_source = pc.and_(has_source, numbers.is_valid())
                    values = _items(values, pc.if_else(values.is_valid(), numbers, None))
                stored[int(name)] = pc.if_else(has_source, values, bytes([BsonType.NULL]))
        is_alike = (_has_value(stored[at]).equals(batch.column(at).is_valid()) for at in stored)
        return stored if all(is_alike) else None


def _field(name: str, moved: Moved) -> Field:
    if not moved.element:
        return Field(name, moved.path, STORED)
    outer = moved.element.items.path
    inner = moved.path[len(outer) + 1 :]
    return Field(name, outer, list_of(struct([Field("", inner, STORED)]) if inner else STORED))


def _carried(batch: pa.RecordBatch, position: Carrier | None) -> pa.Array:
    assert isinstance(position, int)
    return batch.column(batch.num_columns + position)


def _items(lists: pa.Array, numbers: pa.Array) -> pa.Array:
    items = lists.values.take(pc.add(lists.offsets[:-1], pc.subtract(numbers, 1)))
    return items.flatten()[0] if pa.types.is_struct(items.type) else items


def _has_value(stored: pa.Array) -> pa.Array:
    """Whether more than a type byte is stored."""
    return pc.greater(pc.binary_length(stored), 1).fill_null(False)
