"""Replaces the SQL values that a statement only moved with the original stored values."""

import re
from collections.abc import Sequence
from typing import Any

from mongosql.errors import DataError
from mongosql.lazy import cached_property
from mongosql.pushdown.plan import FAULT
from mongosql.scan.bson import elements
from mongosql.schema import BsonType, Kind, Origin, Type
from mongosql.writes.encoding.documents import MISSING, StoredValue, is_allowed, stored_at
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage import origins
from mongosql.writes.lineage.origins import TracedResult
from mongosql.writes.lineage.value_matcher import (
    AmbiguousValue,
    StoredValueMatcher,
    StoredValuePool,
)

_ROUNDING = ("DATE", "FLOAT", "TIMESTAMP_S")
_HEX_STRING = re.compile(rb"\x19\0\0\0[0-9a-f]{24}\0")  # in BSON


def is_mixed(type: Type) -> bool:
    """Whether part of the type was inferred as text or JSON because it holds several BSON types."""
    return any(
        inner.kind is Kind.JSON
        or (
            inner.name == "VARCHAR"
            and inner.decoding.unseen
            and inner.decoding.holds - {BsonType.STRING, BsonType.OBJECT_ID}
        )
        for inner in type.walk()
    )


class StoredValueKeeper:
    """Puts stored values back into rows that are about to be written.

    Each row starts with a value for each target column, and ends with the documents that it was
    read from.
    """

    def __init__(self, traced: TracedResult, columns: Sequence[TargetColumn]) -> None:
        self._traced = traced
        self._columns = columns
        self.width = len(columns)
        self.origins = {at: found for at, found in traced.origins.items() if at < len(columns)}
        types = traced.result_schema.types
        self._as_stored = {
            at
            for at in traced.plain & self.origins.keys()
            if _is_read_unconverted(self.origins[at][0]) and columns[at].has_type(types[at])
        }

    def reads_own(self, at: int) -> bool:
        """Whether a column's new value may derive from the value that is stored in that column."""
        path = self._columns[at].path
        return any(path[: len(origin.path)] == origin.path for origin in self.origins.get(at, ()))

    def whole_document(self, row: Sequence[Any]) -> bytes | None:
        """The stored document, if the row is a copy of it in every field."""
        if not self._copies_documents:
            return None
        document: bytes = row[-1][1:]
        if FAULT.encode() in document:  # A pushed sort has added this marker field.
            kept = (e for e in elements.elements(document) if e.key != FAULT.encode())
            return elements.as_document(kept)
        return document

    @cached_property
    def _copies_documents(self) -> bool:
        if self._traced.documents != 1 or len(self._as_stored) != len(self._columns):
            return False
        found = [self.origins[at][0] for at in range(len(self._columns))]
        table = found[0].table
        paths = dict.fromkeys(field.path for field in table.row.fields if field.path)
        inferred = table.origin is Origin.SAMPLE and table.row.decoding.open == {()}
        return (
            inferred
            and [(s.path, o.path) for s, o in zip(self._columns, found, strict=True)]
            == [(path, path) for path in paths]
            and not any(
                self._converts_text(s, o) for s, o in zip(self._columns, found, strict=True)
            )
            and all(column.accepts_stored_values for column in self._columns)
        )

    def __call__(self, row: Sequence[Any]) -> list[Any]:
        """The row with a `StoredValue` or MISSING in place of each value that was only moved."""
        moved, count = list(row), self._traced.documents
        documents = [
            data and StoredValue(BsonType.OBJECT, data[1:]) for data in row[len(row) - count :]
        ]
        for at, found in self.origins.items():
            column = self._columns[at]
            values = [
                (origin, stored_at(documents[origin.document], origin.path))
                for origin in found
                if origin.document is not None and documents[origin.document]
            ]
            try:
                moved[at] = self._value(at, column, row[at], values)
            except AmbiguousValue as what:
                raise DataError(
                    f'The value for "{column.name}" cannot be kept as it is stored, since'
                    f' "{".".join(found[0].path)}" holds {what}; cast it to say what to write.'
                ) from None
        return moved

    def _value(
        self,
        at: int,
        column: TargetColumn,
        value: Any,
        stored: list[tuple[origins.ValueOrigin, StoredValue | None]],
    ) -> Any:
        if value is None:
            same = (
                old
                for origin, old in stored
                if at in self._traced.plain or origin.path == column.path
            )
            return MISSING if None in same else None
        if column.gets_object_ids and any(
            old and _HEX_STRING.search(old.data) for _, old in stored
        ):
            raise AmbiguousValue("text that SQL cannot tell from the result of ObjectId")
        if stored and all(
            self._converts_text(column, origin) and (old is None or old.tag is BsonType.STRING)
            for origin, old in stored
        ):
            return value
        if at in self._as_stored and (old := stored[0][1]) and is_allowed(column.shape, old):
            return old
        pools = [StoredValuePool(), *filter(None, [self._traced.shared.get(at)])]
        for origin, old in stored:
            pools[0].add(origin.type, old)
        matcher = StoredValueMatcher(pools, self._traced.reordering, self._traced.edits_structs)
        return matcher.restored(column.type, column.shape, value)

    @staticmethod
    def _converts_text(column: TargetColumn, origin: origins.ValueOrigin) -> bool:
        """Whether plain text goes to a field without strings, and so becomes the type it spells."""
        tags, type = column.shape.tags, origin.type
        is_text = type.name == "VARCHAR" and (
            type.decoding.holds == {BsonType.STRING} or not type.decoding.unseen
        )
        return bool(is_text and tags and BsonType.STRING not in tags)


def _is_read_unconverted(origin: origins.ValueOrigin) -> bool:
    """Whether the origin's SQL values represent its stored values, with no cast or rounding."""
    converts = any(
        type.decoding.casts or type.decoding.skips or type.name in _ROUNDING
        for type in origin.type.walk()
    )
    return not (
        converts or origin.table.mismatches_are_null or origin.table.text_errors != "strict"
    )
