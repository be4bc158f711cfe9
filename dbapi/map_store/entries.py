"""Converts a MapStore's keys and values to documents, and back."""

import dataclasses
import uuid
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import bson
from bson import Decimal128, ObjectId
from bson.binary import UuidRepresentation
from bson.codec_options import TypeCodec, TypeRegistry
from pymongo import DeleteMany, ReplaceOne, UpdateOne

from mongosql import errors
from mongosql.catalog.catalog import Catalog
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import CollectionInfo
from mongosql.dbapi.map_store.write_behind import PendingWrite
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, TableSource, dotted
from mongosql.sql.text import fold
from mongosql.writes.encoding import documents, updates
from mongosql.writes.encoding.documents import MAX_BYTES

KEY_TYPES = (str, int, float, Decimal, datetime, bytes, uuid.UUID, ObjectId)
_KEY_ALIASES = ["string", "number", "bool", "date", "binData", "objectId"]
_ABSENT = object()


class _DecimalCodec(TypeCodec):
    """Stores Python's Decimal as BSON's Decimal128."""

    python_type, bson_type = Decimal, Decimal128

    def transform_python(self, value: Decimal) -> Decimal128:
        try:
            return Decimal128(value)
        except ArithmeticError:
            raise errors.DataError(f"{value} has more digits than BSON's 34.") from None

    def transform_bson(self, value: Decimal128) -> Decimal:
        return value.to_decimal()


CODEC = wire.VALUES.with_options(
    type_registry=TypeRegistry([_DecimalCodec()]),
    uuid_representation=UuidRepresentation.STANDARD,
    datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO,
)


class EntryCodec:
    """Turns the entries of one MapStore into filters and writes, and documents into values."""

    def __init__(
        self,
        catalog: Catalog,
        table: str,
        id_column: str | None,
        columns: Sequence[str] | None,
        value_type: type,
    ) -> None:
        resolved = _locate(catalog, table)
        mapping = resolved.mapping
        self.source = resolved.source
        self._value_type = value_type
        declared = {c.field.name: c.field.path for c in mapping.columns} if mapping else {}
        by_folded = {fold(name): path for name, path in declared.items()}
        own_key = mapping.key if mapping and len(mapping.key) == 1 else ["_id"]
        self._id_column = id_column or own_key[0]
        self._id_path = by_folded.get(fold(self._id_column), (self._id_column,))
        if not (field := dotted(self._id_path)):
            raise errors.ProgrammingError(f'MongoDB cannot look documents up by "{id_column}".')
        self.field = field
        is_class = dataclasses.is_dataclass(value_type)
        if isinstance(columns, str) or not (value_type is dict or is_class):
            raise errors.ProgrammingError(
                "columns takes a list of names, and value_type a dataclass."
            )
        if is_class:
            members = [each for each in dataclasses.fields(value_type) if each.init]
            columns = columns or [each.name for each in members]
            required = (m for m in members if m.default is m.default_factory is dataclasses.MISSING)
            self._without_default = {each.name: None for each in required}
        elif columns is None and mapping and not mapping.infers:
            columns = [name for name, path in declared.items() if path != self._id_path]
        # None stands for all fields, whatever they are.
        self._paths = (
            None if columns is None else {c: by_folded.get(fold(c), (c,)) for c in columns}
        )
        tags = catalog.learn(resolved, CancelScope()).shape.at(self._id_path).tags
        self._object_ids = tags - {BsonType.NULL} == {BsonType.OBJECT_ID}

    @property
    def projection(self) -> dict[str, bool] | None:
        if self._paths is None:
            return None
        keys = [path[0] for path in [*self._paths.values(), self._id_path]]
        return dict.fromkeys(keys, True) if all(dotted((key,)) for key in keys) else None

    def stored_key(self, key: object) -> Hashable:
        if not isinstance(key, KEY_TYPES):
            raise errors.ProgrammingError(f"A key cannot be of type {type(key).__name__}.")
        if self._object_ids and isinstance(key, str) and ObjectId.is_valid(key):
            return ObjectId(key)
        return key

    def shown_key(self, document: Mapping[str, Any]) -> Any:
        """A document's key as the user sees it. An ObjectId becomes text, as in SQL."""
        key = self.key_of(document)
        return str(key) if self._object_ids and isinstance(key, ObjectId) else key

    def key_of(self, document: Mapping[str, Any]) -> Any:
        return _at(document, self._id_path)

    def filter(self, test: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A filter on the key field. It excludes arrays, which MongoDB would match by element."""
        single = {} if self.field == "_id" else {"$not": {"$type": "array"}}
        return {self.field: {**(test or {"$type": _KEY_ALIASES}), **single}}

    def value(self, document: Mapping[str, Any]) -> Any:
        if self._paths is None:
            return {name: v for name, v in document.items() if name not in ("_id", self.field)}
        found = {
            name: self.shown_key(document) if path == self._id_path else _at(document, path)
            for name, path in self._paths.items()
        }
        if self._value_type is dict:
            return {name: None if value is _ABSENT else value for name, value in found.items()}
        present = {name: value for name, value in found.items() if value is not _ABSENT}
        return self._value_type(**(self._without_default | present))

    def read(self, document: bytes) -> Any:
        return self.value(bson.decode(document, CODEC))

    def storing(self, key: Hashable, value: Any) -> PendingWrite:
        given = self._members(value)
        if (own := given.pop(self._id_column, key)) is None or self.stored_key(own) != key:
            raise errors.DataError(f'The value\'s "{self._id_column}" is not its key {key!r}.')
        if unknown := self._paths is not None and given.keys() - self._paths.keys():
            raise errors.ProgrammingError(f'"{min(unknown)}" is not among the store\'s columns.')
        paths = {name: (name,) for name in given} if self._paths is None else self._paths
        values = [(path, given.get(name)) for name, path in paths.items() if path != self._id_path]
        encoded = bson.encode(documents.nest([(self._id_path, key), *values]), codec_options=CODEC)
        if len(encoded) > MAX_BYTES:
            raise errors.DataError(f"A value of {len(encoded):,} bytes is past MongoDB's 16 MB.")
        document, filter = bson.decode(encoded, CODEC), self.filter({"$eq": key})  # A copy.
        if self._paths is None:
            return PendingWrite(ReplaceOne(filter, document, upsert=True), encoded)
        assigned = [(path, _at(document, path)) for path, _ in values]
        return PendingWrite(UpdateOne(filter, updates.update(assigned), upsert=True), encoded)

    def _members(self, value: Any) -> dict[str, Any]:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            own = type(value) is self._value_type
            return {n: getattr(value, n) for n in names if not own or n in (self._paths or ())}
        if not isinstance(value, Mapping):
            raise errors.ProgrammingError(
                f"A value must be a dict or a dataclass, not {type(value).__name__}."
            )
        return dict(value)

    def deleting(self, key: Hashable) -> PendingWrite:
        return PendingWrite(DeleteMany(self.filter({"$eq": key})), None)


def _locate(catalog: Catalog, table: str) -> ResolvedName:
    """Resolve the store's table. A missing collection is created by the first write."""
    names = catalog.names
    resolved = names.locate(tuple(table.split("."))) or names.with_ownership(
        ResolvedName(
            TableSource(names.require_database(), table), CollectionInfo(table, options={})
        )
    )
    if not resolved.stored or resolved.source.flatten or resolved.source.ownership:
        raise errors.NotSupportedError(
            f'A MapStore needs a plain collection without owners, unlike "{table}".'
        )
    return resolved


def _at(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        if isinstance(value, list) and key.isdigit():
            value = value[int(key)] if int(key) < len(value) else _ABSENT
        else:
            value = value.get(key, _ABSENT) if isinstance(value, Mapping) else _ABSENT
    return value
