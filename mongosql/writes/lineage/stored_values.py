"""Replaces the SQL values that a statement only moved with the original stored values."""

import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mongosql.errors import DataError
from mongosql.inference.declared import epoch_unit
from mongosql.inference.shape import Shape
from mongosql.kinds import ValueKind, type_of_kind
from mongosql.lazy import cached_property
from mongosql.pushdown.plan import FAULT
from mongosql.scan.bson import elements
from mongosql.schema import BsonType, Kind, Origin, Table, Type, is_position
from mongosql.sql.text import fold
from mongosql.writes.encoding.documents import (
    MISSING,
    NULL,
    StoredValue,
    as_stored,
    is_allowed,
    stored_at,
)
from mongosql.writes.encoding.encoders import holds_several_types
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.origins import (
    Combined,
    Lineage,
    Moved,
    Operation,
    in_parts,
    matched,
    moved_in,
)
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.lineage.value_matcher import (
    COMPUTED,
    AmbiguousValue,
    StoredValueMatcher,
    StoredValuePool,
    carried_value,
    completed,
    is_null,
)

if TYPE_CHECKING:
    from mongosql.writes.lineage.moved_columns import MovedColumns

_ROUNDING = ("DATE", "FLOAT", "TIMESTAMP_S")
_NUMBER = re.compile(r"\b(INTEGER|BIGINT|HUGEINT|DOUBLE|DECIMAL\(\d+,\d+\))")
_HEX_STRING = re.compile(rb"\x19\0\0\0[0-9a-f]{24}\0")  # in BSON


def is_mixed(type: Type) -> bool:
    """Whether part of the type was inferred as text or JSON because it holds several BSON types."""
    return any(map(holds_several_types, type.walk()))


class StoredValueKeeper:
    """Puts stored values back into rows that are about to be written.

    Each row starts with a value for each target column, and ends with its carriers.
    """

    def __init__(self, traced: TracedResult, columns: Sequence[TargetColumn]) -> None:
        self._traced = traced
        self._columns = columns
        self.width = len(columns)
        self.lineage = {at: each for at, each in traced.lineage.items() if at < len(columns)}
        given = traced.result_schema.types
        self._uncast = {at for at in self.lineage if columns[at].has_type(given[at])}
        self._fitting: dict[Hashable, bool] = {}

    def plain(self, at: int) -> Moved | None:
        """The stored value that a column is in every row, with no change of its type."""
        moved = self.lineage.get(at)
        type = self._columns[at].type
        return moved if isinstance(moved, Moved) and self.fits(at, moved, type) else None

    def fits(self, at: int, moved: Moved, type: Type) -> bool:
        """Whether a value of the type, in that column, is the stored value with nothing lost.

        A number stays what it is if an expression has only widened it to match another one.
        """
        key = at, moved.field, moved.type.sql, type.sql
        if key not in self._fitting:
            is_widened = _NUMBER.sub("", moved.type.sql) == _NUMBER.sub("", type.sql)
            is_alike = moved.type.sql == type.sql or (is_widened and at in self._uncast)
            self._fitting[key] = is_alike and _is_exact(moved, self._columns[at])
        return self._fitting[key]

    def whole_document(self, row: Sequence[Any]) -> bytes | None:
        """The stored document, if the row is a copy of it in every field."""
        return _unmarked(row[-1]) if self._copies_documents and row[-1] else None

    def whole_documents(self, batch: pa.RecordBatch) -> list[bytes] | None:
        """The stored documents, if every row is a copy of one."""
        carriers = batch.column(batch.num_columns - 1)
        if not self._copies_documents or carriers.null_count:
            return None
        return list(map(_unmarked, carriers.to_pylist()))

    def stored_columns(self, batch: pa.RecordBatch) -> dict[int, pa.Array] | None:
        """The stored values of each moved column. None if the rows must be restored one by one."""
        return self._readers.read(batch) if self._readers else None

    @cached_property
    def _readers(self) -> "MovedColumns | None":
        """Set if each moved column is a stored field as it is."""
        from mongosql.writes.lineage.moved_columns import MovedColumns  # It is slow to import.

        plain = {
            at: m for at in self.lineage if (m := self.plain(at)) and self._is_unchanged(at, m)
        }
        return MovedColumns(plain) if len(plain) == len(self.lineage) else None

    def _is_unchanged(self, at: int, moved: Moved) -> bool:
        """Whether `_Restorer` would give the stored value, or no field, whatever a row holds."""
        column = self._columns[at]
        return (
            isinstance(moved.table, Table)
            and moved.carrier is not None
            and bool(moved.path)
            and sum(map(is_position, moved.path)) == bool(moved.element)
            and not (_converts_text(column.shape, moved) or _reads_timestamps(moved.type))
            and (column.accepts_stored_values or _allows_all(column.shape, moved.type))
        )

    @cached_property
    def _copies_documents(self) -> bool:
        found = [moved for at in range(self.width) if (moved := self.plain(at))]
        if self._traced.carriers != 1 or len(found) != self.width:
            return False
        table = found[0].table
        if not isinstance(table, Table) or table.origin is not Origin.SAMPLE:
            return False
        pairs = list(zip(self._columns, found, strict=True))
        return (
            table.row.decoding.open == {()}
            and [(c.path, m.path) for c, m in pairs] == [(f.path, f.path) for f in table.row.fields]
            and all(c.accepts_stored_values and not _converts_text(c.shape, m) for c, m in pairs)
        )

    def __call__(self, row: Sequence[Any]) -> list[Any]:
        """The row with a `StoredValue` or MISSING in place of each value that was only moved."""
        values = list(row)
        carried = dict[int, StoredValue | None]()
        for at in self.lineage:
            values[at] = self.value(at, row, carried)
        return values

    def value(self, at: int, row: Sequence[Any], carried: dict[int, StoredValue | None]) -> Any:
        """`carried` keeps what has been read of the row's carriers."""
        column = self._columns[at]
        lineage = self.lineage[at]
        fits = functools.partial(self.fits, at)
        restorer = _Restorer(fits, row.__getitem__, carried, self._traced.pools.get(at), column)
        try:
            return restorer.restored(lineage, column.type, column.shape, row[at])
        except AmbiguousValue as what:
            fields = (m.path if isinstance(m.table, Table) else () for m in moved_in(lineage))
            name = '" or "'.join(dict.fromkeys(".".join(path) or column.name for path in fields))
            raise DataError(
                f'The value for "{column.name}" cannot be kept as it is stored, since'
                f' "{name}" holds {what}; cast it to say what to write.'
            ) from None


@dataclass
class _Restorer:
    """Follows the lineage of one value in one row. `row` gives the carrier at a position."""

    fits: Callable[[Moved, Type], bool]
    row: Callable[[int], Any]
    carried: dict[int, StoredValue | None]
    pool: StoredValuePool | None
    column: TargetColumn

    def restored(self, lineage: Lineage, type: Type, shape: Shape, value: Any) -> Any:
        """A `StoredValue`, MISSING, or else the SQL value itself, which is new."""
        if isinstance(lineage, Moved):
            return self._moved(lineage, type, shape, value)
        if lineage is None:
            return value
        if lineage.operation is Operation.CHOICE:
            number = self._carrier(lineage.carriers[0])
            chosen = None if number is None else lineage.inputs[number]
            return self.restored(chosen, type, shape, value)
        if value is None:
            return self._null(lineage) if lineage.operation is Operation.ONE_OF else None
        if lineage.operation is Operation.STRUCT and type.kind is Kind.STRUCT:
            return self._struct(lineage, type, shape, value)
        if type.kind is Kind.LIST and (items := self._items(lineage, type, shape, value)):
            return as_stored(items)
        return self._matched(lineage, type, shape, value)

    def _null(self, lineage: Combined) -> Any:
        """The stored form of a NULL, if the inputs that it may have come from agree on one."""
        forms = set[StoredValue | None]()
        for moved in moved_in(lineage):
            if not moved.path or is_position(moved.path[-1]):
                continue
            if moved.carrier is None:
                forms.update(self.pool.nulls.get(moved.field, ()) if self.pool else ())
            elif self._carrier(moved.carrier) is not None and is_null(old := self._stored(moved)):
                forms.add(old)
        if len(forms) > 1:
            raise AmbiguousValue("a null where another document has no value, and both are NULL")
        [form] = forms or [NULL]
        return None if form == NULL else form or MISSING

    def _carrier(self, position: object) -> Any:
        assert isinstance(position, int)
        return self.row(position)

    def _stored(self, moved: Moved) -> StoredValue | None:
        if not isinstance(position := moved.carrier, int):
            return None
        if position not in self.carried:
            data = self.row(position)
            self.carried[position] = carried_value(data) if data else None
        path = list(moved.inner_path)
        inner = moved
        while inner.element:
            inner, number = inner.element
            path[len(inner.inner_path)] = str((self._carrier(number) or 0) - 1)
        return stored_at(self.carried[position], tuple(path))

    def _moved(self, moved: Moved, type: Type, shape: Shape, value: Any) -> Any:
        if self._carrier(moved.carrier) is None:  # There is no row, or its value was computed.
            return value
        if moved.element and self._carrier(moved.element.number) is None:
            return value
        old = self._stored(moved)
        if value is None and old and old.tag is BsonType.UNDEFINED:
            return old
        if value is None:
            return MISSING if old is None and not is_position(moved.path[-1]) else None
        if old is None or self._is_converted(moved, shape, old):
            return value
        items = type_of_kind(moved.type, ValueKind.ARRAY)
        if items and type.kind is Kind.LIST and COMPUTED.data not in old.data:
            as_list = old if old.tag is BsonType.ARRAY else as_stored([old])
            if self.fits(replace(moved, type=items), type) and is_allowed(shape, as_list):
                return as_list
        if self.fits(moved, type):
            old = completed(old, type, shape, value) if self.column.is_final else old
            if is_allowed(shape, old):
                return old
        elif COMPUTED.data in old.data and (parts := in_parts(moved, type, value)):
            # Only the computed parts may need the cast, so each part is restored by itself.
            return self.restored(parts, type, shape, value)
        return self._matched(moved, type, shape, value)

    def _is_converted(self, moved: Moved, shape: Shape, old: StoredValue | None) -> bool:
        is_text = old is None or old.tag is BsonType.STRING
        becomes_typed = is_text and _converts_text(shape, moved) and not self.column.gets_object_ids
        is_stamp = moved.type.kind is Kind.TIMESTAMP and old and old.tag is BsonType.TIMESTAMP
        becomes_date = bool(is_stamp) and BsonType.TIMESTAMP not in shape.tags
        return (
            becomes_typed or becomes_date or epoch_unit(moved.type) != epoch_unit(self.column.type)
        )

    def part(self, lineage: Lineage, type: Type, shape: Shape, value: Any) -> Any:
        """A member or an item as a `StoredValue`, or MISSING."""
        found = self.restored(lineage, type, shape, value)
        if found is MISSING or isinstance(found, StoredValue):
            return found
        return StoredValueMatcher(is_final=self.column.is_final).restored(type, shape, found)

    def _struct(self, lineage: Combined, type: Type, shape: Shape, value: Any) -> Any:
        start, *inputs = lineage.inputs
        given = dict(zip(lineage.names, inputs, strict=True))
        while isinstance(start, Combined) and start.operation is Operation.STRUCT:
            given = dict(zip(start.names, start.inputs[1:], strict=True)) | given
            start = start.inputs[0]
        if isinstance(start, Combined):
            return self._matched(lineage, type, shape, value)
        old = self._stored(start) if start else None
        members = dict(old.members) if old and old.tag is BsonType.OBJECT else {}
        for field in type.fields:
            name = fold(field.name)
            known = shape.at(field.path)
            before = start.type.field(name) if start else None
            key = (before or field).path[0]
            if name in given or (key not in members and value[field.name] is not None):
                members[key] = self.part(given.get(name), field.type, known, value[field.name])
                takes_null = known.nullable and (start or given.get(name))
                if members[key] is MISSING or (members[key] is NULL and not takes_null):
                    del members[key]
        return as_stored(members)

    def _items(self, lineage: Combined, type: Type, shape: Shape, value: Any) -> list[StoredValue]:
        """Empty unless the lineage says which input each item has come from."""
        assert type.element
        if lineage.operation is Operation.LIST:
            known = shape.items or Shape()
            pairs = zip(lineage.inputs, value, strict=True)
            items = [self.part(each, type.element, known, item) for each, item in pairs]
            return [NULL if item is MISSING else item for item in items]
        if lineage.operation is Operation.ITEMS:
            known = shape.items or Shape()
            items = [
                self._of_item(at).part(lineage.inputs[0], type.element, known, item)
                for at, item in enumerate(value)
            ]
            return [NULL if item is MISSING else item for item in items]
        lengths = [self._carrier(position) or 0 for position in lineage.carriers]
        if lineage.operation is not Operation.CONCAT or sum(lengths) != len(value):
            return []
        rest = iter(value)
        pieces = [
            self.part(each, type, shape, list(itertools.islice(rest, length)))
            for each, length in zip(lineage.inputs, lengths, strict=True)
            if length
        ]
        return [item for piece in pieces for item in piece.members.values()]

    def _of_item(self, at: int) -> "_Restorer":
        """For one item of an aggregated list, whose carriers are the items of other such lists."""
        return replace(self, row=lambda position: self.row(position)[at], carried={})

    def _every_stored(self, moved: Moved, data: Any) -> Iterator[StoredValue | None]:
        """The values in a carrier, which may have a list of them."""
        if isinstance(data, list):
            yield from (value for each in data for value in self._every_stored(moved, each))
        else:
            yield stored_at(carried_value(data) if data else None, moved.inner_path)

    def _matched(self, lineage: Lineage, type: Type, shape: Shape, value: Any) -> Any:
        found = matched([lineage])
        assert isinstance(found, Combined)
        carried = [moved for moved in moved_in(found) if moved.carrier]
        stored = [
            (m, old) for m in carried for old in self._every_stored(m, self._carrier(m.carrier))
        ]
        if stored and all(self._is_converted(moved, shape, old) for moved, old in stored):
            return value
        if self.column.gets_object_ids and any(
            old and _HEX_STRING.search(old.data) for _, old in stored
        ):
            raise AmbiguousValue("text that SQL cannot tell from the result of ObjectId")
        pools = [StoredValuePool()]
        for moved, old in stored:
            pools[0].add(moved.type, old)
        if self.pool and len(carried) < len(found.inputs):
            pools.append(self.pool)
        name = "".join(lineage.names[:1]) if isinstance(lineage, Combined) else ""
        matcher = StoredValueMatcher(
            pools, found.reorders, found.edits_structs, self.column.is_final
        )
        return matcher.restored(type, shape, value, name)


def _unmarked(carrier: bytes) -> bytes:
    """A carrier's document, without the marker field that a pushed sort may have added."""
    if FAULT.encode() not in carrier:
        return carrier[1:]
    return elements.as_document(
        e for e in elements.elements(carrier[1:]) if e.key != FAULT.encode()
    )


def _allows_all(shape: Shape, type: Type) -> bool:
    """Whether `is_allowed` accepts each stored value that has been read as the type."""
    if shape.closed or type.decoding.kinds or not type.decoding.holds <= shape.allowed:
        return False
    if shape.items and shape.items.has_validator_rule:
        takes_nulls = shape.items.nullable and BsonType.UNDEFINED in shape.items.allowed
        return bool(type.element and takes_nulls and _allows_all(shape.items, type.element))
    return True


def _converts_text(shape: Shape, moved: Moved) -> bool:
    """Whether plain text goes to a field without strings, and so becomes the type it spells."""
    decoding = moved.type.decoding
    is_text = decoding.holds == {BsonType.STRING} or not decoding.unseen
    lacks_strings = bool(shape.tags) and BsonType.STRING not in shape.tags
    return moved.type.name == "VARCHAR" and is_text and lacks_strings


def _reads_timestamps(type: Type) -> bool:
    return any(
        t.kind is Kind.TIMESTAMP and BsonType.TIMESTAMP in t.decoding.holds for t in type.walk()
    )


def _is_exact(moved: Moved, column: TargetColumn) -> bool:
    """Whether the SQL values represent the stored ones, with no cast or rounding."""
    table = moved.table
    if isinstance(table, Table) and (table.mismatches_are_null or table.text_errors != "strict"):
        return False
    # A declared column rounds the stored value again. An export must show it rounded.
    may_round = bool(column.declared) and not column.is_copy
    if epoch_unit(moved.type) != epoch_unit(column.type):
        return False
    # A mapping reads a BSON Timestamp as a time, and a table that CREATE TABLE has made does not.
    drops_timestamps = _reads_timestamps(moved.type) and not _reads_timestamps(column.type)
    if column.declared and column.is_final and drops_timestamps:
        return False
    return not any(
        type.decoding.casts
        or type.decoding.skips - {BsonType.UNDEFINED}
        or (type.name in _ROUNDING and not may_round)
        for type in moved.type.walk()
    )
