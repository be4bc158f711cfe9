"""The keys by which the rows of an upsert can conflict."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mongosql.catalog.keys import TableIndex
from mongosql.errors import ProgrammingError
from mongosql.schema import Kind, is_position
from mongosql.sql.write_syntax import ConflictClause
from mongosql.writes.send.target import WriteTarget

_CONTAINERS = (Kind.STRUCT, Kind.LIST, Kind.MAP, Kind.JSON)


class ConflictKey(NamedTuple):
    """A key on which rows conflict: if SQL finds its columns equal, or if its unique index does."""

    names: list[str]  # Column names, or MongoDB's paths for keys that are not columns.
    # SQL compares the key, which also finds a key that is stored as another type.
    by_sql: bool = True
    # Set if the index may find conflicts that SQL misses.
    unique_index: Mapping[str, Any] | None = None

    def needs_index(self, has_null: bool) -> bool:
        """Whether SQL's equality may miss a conflict among rows with or without a NULL key."""
        if self.unique_index is None:
            return False
        return has_null or not self.by_sql or "collation" in self.unique_index


def conflict_keys(
    target: WriteTarget, conflict: ConflictClause, given: Sequence[str]
) -> list[ConflictKey]:
    """The keys to check for conflicts. `given` names the columns that the new rows have."""
    unique = [index for index in target.indexes if index.unique]
    keys = []
    for names in _key_names(target, conflict, unique):
        indexes = [index for index in unique if {key.name for key in index.keys} == set(names)]
        keys += [_of_index(names, index, given) for index in indexes] or [
            ConflictKey(names, set(names) <= set(given))
        ]
    return [key for key in keys if key.by_sql or key.unique_index]


def _key_names(
    target: WriteTarget, conflict: ConflictClause, unique: list[TableIndex]
) -> list[list[str]]:
    if conflict.columns:
        return [[target.column([name]).name for name in conflict.columns]]
    key = [field.name for field in target.key]
    others = [list(names) for names in dict.fromkeys(tuple(k.name for k in i.keys) for i in unique)]
    if not (conflict.replaces or conflict.assignments):
        return [key, *(other for other in others if other != key)] if key else others
    others = [names for names in others if all(map(target.table().row.field, names))]
    if not key and len(others) != 1:
        raise ProgrammingError(
            f'"{target.name}" has no key among its columns; write ON CONFLICT (column),'
            " or give its mapping the option idColumn."
        )
    return [key or others[0]]


def _of_index(names: list[str], index: TableIndex, given: Sequence[str]) -> ConflictKey:
    specification, is_given = index.specification, set(names) <= set(given)
    if index.leaves_out_only_nulls and "collation" not in specification:
        return ConflictKey(names, is_given)
    if list(specification["key"]) == ["_id"] and not is_given:
        return ConflictKey(names, False)
    scalar = all(key.column and key.column.type.kind not in _CONTAINERS for key in index.keys)
    by_sql = is_given and scalar and "partialFilterExpression" not in specification
    by_position = any(is_position(k) for path in specification["key"] for k in path.split("."))
    return ConflictKey(names, by_sql, None if by_position else specification)
