"""Put the stored values back into rows that are about to be written."""

from collections.abc import Sequence
from typing import Any

from mongosql.errors import DataError
from mongosql.lazy import cached_property
from mongosql.pushdown.plan import FAULT
from mongosql.scan import elements
from mongosql.schema import BsonType, Kind, Origin, Type
from mongosql.writes import origins
from mongosql.writes.documents import MISSING, StoredValue, is_allowed, stored_at
from mongosql.writes.origins import TracedResult
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.value_matcher import AmbiguousValue, StoredValueMatcher, StoredValuePool

_ROUNDING = ("DATE", "FLOAT", "TIMESTAMP_S")


def is_mixed(type: Type) -> bool:
    """Whether some part of it was inferred as text or JSON for values of several types."""
    return any(
        inner.kind is Kind.JSON
        or (
            inner.name == "VARCHAR"
            and inner.unseen
            and inner.holds - {BsonType.STRING, BsonType.OBJECT_ID}
        )
        for inner in type.walk()
    )


class StoredValueKeeper:
    """For rows that start with a value for each slot, and end with the traced documents."""

    def __init__(self, traced: TracedResult, slots: Sequence[TargetColumn]) -> None:
        self._traced = traced
        self._slots = slots
        self.width = len(slots)
        self.origins = {at: found for at, found in traced.origins.items() if at < len(slots)}
        types = traced.result_schema.types
        self._as_stored = {
            at
            for at in traced.plain & self.origins.keys()
            if _shows_all(self.origins[at][0]) and slots[at].is_of(types[at])
        }

    def reads_own(self, at: int) -> bool:
        """Whether the value for a slot may be made of the one that is stored there."""
        path = self._slots[at].path
        return any(path[: len(origin.path)] == origin.path for origin in self.origins.get(at, ()))

    def whole_document(self, row: Sequence[Any]) -> bytes | None:
        """The stored document, if the row is a copy of it in every field."""
        if not self._copies_documents:
            return None
        document: bytes = row[-1][1:]
        if FAULT.encode() in document:  # A sort on the server has added it.
            kept = (e for e in elements.elements(document) if e.key != FAULT.encode())
            return elements.as_document(kept)
        return document

    @cached_property
    def _copies_documents(self) -> bool:
        if self._traced.documents != 1 or len(self._as_stored) != len(self._slots):
            return False
        found = [self.origins[at][0] for at in range(len(self._slots))]
        table = found[0].table
        paths = dict.fromkeys(field.path for field in table.row.fields if field.path)
        inferred = table.origin is Origin.SAMPLE and table.row.open == {()}
        return (
            inferred
            and [(s.path, o.path) for s, o in zip(self._slots, found, strict=True)]
            == [(path, path) for path in paths]
            and not any(self._converts_text(s, o) for s, o in zip(self._slots, found, strict=True))
            and all(slot.takes_as_stored for slot in self._slots)
        )

    def __call__(self, row: Sequence[Any]) -> list[Any]:
        """The row with a `Stored` or MISSING for each value that was only moved."""
        moved, count = list(row), self._traced.documents
        documents = [
            data and StoredValue(BsonType.OBJECT, data[1:]) for data in row[len(row) - count :]
        ]
        for at, found in self.origins.items():
            slot = self._slots[at]
            values = [
                (origin, stored_at(documents[origin.document], origin.path))
                for origin in found
                if origin.document is not None and documents[origin.document]
            ]
            try:
                moved[at] = self._value(at, slot, row[at], values)
            except AmbiguousValue as what:
                raise DataError(
                    f'The value for "{slot.name}" cannot be kept as it is stored, since'
                    f' "{".".join(found[0].path)}" holds {what}; cast it to say what to write.'
                ) from None
        return moved

    def _value(
        self,
        at: int,
        slot: TargetColumn,
        value: Any,
        stored: list[tuple[origins.ValueOrigin, StoredValue | None]],
    ) -> Any:
        if value is None:
            same = (
                old
                for origin, old in stored
                if at in self._traced.plain or origin.path == slot.path
            )
            return MISSING if None in same else None
        if stored and all(
            self._converts_text(slot, origin) and (old is None or old.tag is BsonType.STRING)
            for origin, old in stored
        ):
            return value
        if at in self._as_stored and (old := stored[0][1]) and is_allowed(slot.shape, old):
            return old
        pools = [StoredValuePool(), *filter(None, [self._traced.shared.get(at)])]
        for origin, old in stored:
            pools[0].add(origin.type, old)
        restorer = StoredValueMatcher(pools, self._traced.reordering, self._traced.edits_structs)
        return restorer.restored(slot.type, slot.shape, value)

    @staticmethod
    def _converts_text(slot: TargetColumn, origin: origins.ValueOrigin) -> bool:
        """Plain text becomes what it spells, such as an ObjectId, in a field without strings."""
        tags, type = slot.shape.tags, origin.type
        is_text = type.name == "VARCHAR" and (type.holds == {BsonType.STRING} or not type.unseen)
        return bool(is_text and tags and BsonType.STRING not in tags)


def _shows_all(origin: origins.ValueOrigin) -> bool:
    """Whether each of its SQL values stands for the stored one, rather than for a conversion."""
    converts = any(
        type.casts or type.skips or type.name in _ROUNDING for type in origin.type.walk()
    )
    return not (
        converts or origin.table.mismatches_are_null or origin.table.text_errors != "strict"
    )
