"""A table's key and indexes, in terms of its columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import Server
from mongosql.errors import ProgrammingError, suggestion
from mongosql.pushdown.mql.brackets import keys_not_null
from mongosql.schema import Field, Type, dotted


class IndexKey(NamedTuple):
    """One field of an index, with the column that reads it, if any."""

    name: str  # The column's, or else MongoDB's path.
    column: Field | None
    descending: bool


class TableIndex(NamedTuple):
    """An index of a collection, as DESCRIBE, SHOW INDEXES and reflection report it."""

    name: str
    keys: list[IndexKey]
    unique: bool
    specification: Mapping[str, Any]  # As listIndexes gives it.

    @property
    def leaves_out_only_nulls(self) -> bool:
        """Whether it has the partial filter that CREATE UNIQUE INDEX gives, and no other."""
        tested = keys_not_null(self.specification.get("partialFilterExpression", {}))
        return bool(tested) and tested <= self.specification["key"].keys()


def primary_key(resolved: ResolvedName, row: Type) -> list[Field]:
    """Returns the columns that the option `idColumn` names, or else the column for `_id`."""
    names = resolved.mapping.key if resolved.mapping else []
    for name in names:
        if not row.field(name):
            known = (field.name for field in row.fields)
            raise ProgrammingError(
                f'The idColumn "{name}" is not a column{suggestion(name, known)}'
            )
    named = [field for name in names if (field := row.field(name))]
    stored = resolved.description.kind == "collection" and not resolved.is_derived
    return named or [field for field in row.fields if stored and field.path == ("_id",)][:1]


def table_indexes(server: Server, resolved: ResolvedName, row: Type) -> list[TableIndex]:
    if resolved.is_derived:
        return []
    columns = {dotted(field.path): field for field in reversed(row.fields)}
    return [
        TableIndex(
            index["name"],
            [
                IndexKey(columns[key].name if key in columns else key, columns.get(key), kind == -1)
                for key, kind in index["key"].items()
            ],
            bool(index.get("unique")) or index["name"] == "_id_",
            index,
        )
        for index in server.indexes(resolved.source.database, resolved.source.collection) or ()
    ]
