"""A column that a statement writes to, and the conversion of its SQL values to BSON."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bson import Binary, ObjectId
from duckdb.sqltypes import DuckDBPyType

from mongosql import schema
from mongosql.errors import DataError
from mongosql.inference.mapping import DeclaredColumn
from mongosql.inference.shape import Shape
from mongosql.lazy import cached_property
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.sql.duckdb_parser import parse_type
from mongosql.writes.encoding import extended_json
from mongosql.writes.encoding.documents import (
    MISSING,
    REMOVE,
    Path,
    StoredValue,
    as_stored,
    is_allowed,
    stored_at,
)
from mongosql.writes.encoding.element_paths import Steps
from mongosql.writes.encoding.encoders import Encoder, encoder
from mongosql.writes.encoding.parameters import with_object_ids
from mongosql.writes.encoding.plain_json import with_field_types
from mongosql.writes.encoding.updates import ObjectIdOrText, new_document


@dataclass(frozen=True)
class TargetColumn:
    """A column, or a member inside a column, to which a statement assigns values."""

    name: str
    path: Path
    type: Type
    shape: Shape  # The shape of the values already stored at this path.
    declared: DeclaredColumn | None = None
    is_copy: bool = False  # The table was just created for the values being written.
    legacy_uuids: int = 0  # As in Type.
    # The statement's Binary parameters, keyed by their bytes, since SQL drops their subtypes.
    binaries: Mapping[bytes, Binary] | None = None
    object_ids: frozenset[str] = frozenset()  # Its ObjectId parameters, for fields without a type.
    json_of: Type | None = None  # If set, values arrive as JSON text for a field of this type.
    gets_object_ids: bool = False  # The statement writes ObjectId(...) to it.
    shown: Type | None = None  # Its type in queries, if `type` has been fitted to the values.
    in_collection: bool = True  # If not, it is a column of a temporary table or of an export.
    steps: Steps = ()  # For a name with subscripts, they lead on from `path`, the array or MAP.

    def taking_json(self) -> "TargetColumn":
        """This column, taking JSON text, which keeps what a cast to its type would drop."""
        declared = self.declared or DeclaredColumn(Field(self.name, self.path, self.type))
        return replace(self, type=schema.VARCHAR, declared=declared, json_of=self.type)

    @property
    def required(self) -> bool:
        return bool(self.declared and self.declared.required)

    @property
    def default(self) -> str:
        return (self.declared and self.declared.default) or "NULL"

    @cached_property
    def encode(self) -> Encoder | None:
        if self.json_of:
            return self._from_json
        if self.type.kind is Kind.BLOB and (binaries := self.binaries):
            return lambda value: binaries.get(value, value)
        encode = encoder(self.type, self.shape)
        if ids := self.object_ids:
            return lambda value: with_object_ids(
                encode(value) if encode else value, self.shape, ids
            )
        return encode

    def _from_json(self, text: str) -> Any:
        assert self.json_of
        value = with_field_types(extended_json.loads(text), self.json_of, self.shape)
        if self.shape.has_validator_rule and not is_allowed(self.shape, as_stored(value)):
            raise DataError(f"{text[:100]} does not fit {self.json_of.sql}.")
        return value

    @cached_property
    def accepts_stored_values(self) -> bool:
        """Whether a copied value can be written unchecked, as no default or validator applies."""
        return self.is_copy or not (self.declared or self.shape.has_validator_rule)

    @property
    def is_final(self) -> bool:
        """False for a temporary table, whose values a later write may copy again."""
        return self.in_collection or self.is_copy

    def has_type(self, type: DuckDBPyType) -> bool:
        return parse_type(self.type.sql) == type

    def encoded(self, value: Any) -> Any:
        """Convert a non-NULL SQL value to the form that PyMongo takes."""
        try:
            return (
                self.encode(value) if self.encode and not isinstance(value, StoredValue) else value
            )
        except DataError as error:
            raise DataError(f'The value for "{self.name}" cannot be stored. {error}') from None

    @property
    def depends_on_old_value(self) -> bool:
        """Whether an update that assigns to it differs by what the document holds there."""
        is_either = {BsonType.STRING, BsonType.OBJECT_ID} <= self.shape.tags
        return bool(self.steps) or len(self.path) > 1 or self.type.kind is Kind.STRUCT or is_either

    def assigned_at(
        self, path: Path, value: Any, old: Mapping[str, StoredValue]
    ) -> Iterable[tuple[Path, Any]]:
        """Like `assigned`, for the path that the steps take in one row.

        An element is replaced whole, since another element may be taking its place.
        """
        if isinstance(self.steps[-1], str):
            return replace(self, path=path, steps=()).assigned(value, old)
        return [(path, None if value is None or value is MISSING else self.encoded(value))]

    def assigned(
        self, value: Any, old: Mapping[str, StoredValue] | None = None
    ) -> Iterator[tuple[Path, Any]]:
        """Yield the paths and values that an update sets in order to assign a SQL value.

        A document replaces the stored one, except for the members that a declared type hides.
        `old` has the top-level fields of the row, if they have been read.
        """
        shown = self.shown or self.type
        if value is None or value is MISSING:
            yield self.path, None if self.shape.nullable and value is None else REMOVE
        elif isinstance(value, StoredValue):
            before = stored_at(old.get(self.path[0]), self.path[1:]) if old else None
            yield from _replacing(self.path, shown, value, before)
        elif self.type.kind is Kind.STRUCT and shown.kind is not Kind.STRUCT:
            yield self.path, self.encoded(value)
        elif self.type.kind is Kind.STRUCT and shown.decoding.open:
            yield self.path, new_document(self._members(value, ()))
        elif self.type.kind is Kind.STRUCT:
            given = {field.path for field in self.type.fields}
            yield from ((self.path + f.path, REMOVE) for f in shown.fields if f.path not in given)
            yield from self._members(value, self.path)
        else:
            stored = self.encoded(value)
            is_either = isinstance(stored, ObjectId) and BsonType.STRING in self.shape.tags
            yield self.path, ObjectIdOrText(str(value)) if is_either else stored

    def _members(self, value: Mapping[str, Any], above: Path) -> Iterator[tuple[Path, Any]]:
        for field in self.type.fields:
            known = (self.shown or self.type).field(field.name)
            path = above + field.path
            shape = self.shape.at(field.path)
            shown = known.type if known else None
            member = TargetColumn(
                field.name, path, field.type, shape, object_ids=self.object_ids, shown=shown
            )
            yield from member.assigned(value[field.name])


def _replacing(
    path: Path, shown: Type, new: StoredValue, old: StoredValue | None
) -> list[tuple[Path, Any]]:
    """Sets a stored value whole, or else by its members, if the old one has hidden ones to keep."""
    whole: list[tuple[Path, Any]] = [(path, new)]
    if not (shown.fields and old and old.tag is new.tag is BsonType.OBJECT):
        return whole
    types = {field.path[0]: field.type for field in shown.fields}
    lacking = [key for key in old.members if key not in new.members]
    removed = lacking if shown.decoding.open else [key for key in lacking if key in types]
    values: list[tuple[Path, Any]] = [((*path, key), REMOVE) for key in removed]
    for key, member in new.members.items():
        values += _replacing(
            (*path, key), types.get(key, schema.JSON), member, old.members.get(key)
        )
    keeps_inner = any(len(inner) > len(path) + 1 for inner, _ in values)
    return values if keeps_inner or removed != lacking else whole
