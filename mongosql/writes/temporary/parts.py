"""Assignments to a member or an element of a temporary table's column.

DuckDB computes the column's new value. Its stored value is changed in the same place, so that the
other parts can still be copied back as they were.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.errors import DataError, ProgrammingError
from mongosql.schema import BsonType, Type
from mongosql.sql.names import Name
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import Subscript, path_sql
from mongosql.writes.dml.stored_columns import StoredArray, decoding_type, with_arrays
from mongosql.writes.encoding.documents import NULL, StoredValue, as_stored
from mongosql.writes.encoding.element_paths import check_apart, position
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.lineage.value_matcher import AMBIGUOUS, COMPUTED, carried_value


class Index(NamedTuple):
    """An element's position in one row, from 0, and the length of its list."""

    position: int
    length: int


Route = Sequence[str | Index]


class Part(NamedTuple):
    """One assignment. `at` is the place of its value in a row, and its `lookups` come next."""

    name: Name
    type: DuckDBPyType
    at: int

    def lookups(self, alias: str) -> Iterator[str]:
        """SQL for each subscript and for the length of its list."""
        for end, step in enumerate(self.name):
            if isinstance(step, Subscript):
                yield f"({step})"
                yield f"len({path_sql((alias, *self.name[:end]))})"

    def routes(self, rows: pa.Table) -> list[Route]:
        """The steps from the column to this part, in each row."""
        lookups = iter(rows.columns[self.at + 1 :])
        steps: list[Sequence[str | Index]] = []
        for step in self.name[1:]:
            if isinstance(step, Subscript):
                pairs = zip(next(lookups).to_pylist(), next(lookups).to_pylist(), strict=True)
                steps.append([Index(position(wanted, length), length) for wanted, length in pairs])
            else:
                steps.append([fold(step)] * len(rows))
        return list(zip(*steps, strict=True))


def type_of_part(type: DuckDBPyType, name: Name) -> DuckDBPyType:
    """`type` is that of the column with which the name starts."""
    for end, step in enumerate(name[1:], 1):
        members = {fold(key): inner for key, inner in type.children} if type.id == "struct" else {}
        inner: Any = members.get(fold(step))
        if isinstance(step, Subscript):
            inner = type.children[0][1] if type.id in ("list", "array") else None
        if inner is None:
            lacking = "elements" if isinstance(step, Subscript) else f'member "{step}"'
            shown = path_sql(name[:end], str)
            raise ProgrammingError(f'"{shown}" has the type {type}, which has no {lacking}.')
        type = inner
    return type


def with_parts(
    context: StatementContext,
    rows: MaterializedResult,
    at: int,
    parts: Sequence[Part],
    stored: dict[int, StoredArray],
) -> tuple[MaterializedResult, StoredArray | None]:
    """The new values of the column whose old ones are at `at`, and their stored values."""
    routes = _checked_routes(rows.table, parts)
    positions: dict[str, pa.ChunkedArray] = {}
    sql = f"c{at}"
    for part, own in zip(parts, routes, strict=True):
        steps = list(part.name[1:])
        for depth, step in enumerate(steps):
            if isinstance(step, Subscript):
                steps[depth] = Subscript(f"p{len(positions)}")
                numbers = [_index(route[depth]).position + 1 for route in own]
                positions[steps[depth]] = pa.chunked_array([numbers], pa.int64())
        sql = _changed_sql(sql, steps, f"CAST(c{part.at} AS {part.type})")
    type = rows.result_schema.types[at]
    given = {"__given": with_arrays(rows.frame(), positions)}
    values = materialize(context.internal(), f"SELECT CAST({sql} AS {type}) FROM __given", given)
    sources = [stored[place].type for place in (at, *(p.at for p in parts)) if place in stored]
    if not sources:
        return values, None
    decoded = decoding_type(stored[at].type if at in stored else storable(type), sources)

    def carriers(place: int) -> list[bytes | None]:
        return stored[place].values.to_pylist() if place in stored else [None] * len(rows.table)

    changed = carriers(at)
    for part, own in zip(parts, routes, strict=True):
        rowwise = zip(changed, own, carriers(part.at), strict=True)
        changed = [_changed_carrier(old, decoded, route, new) for old, route, new in rowwise]
    return values, StoredArray(pa.chunked_array([changed], pa.binary()), decoded)


def _index(step: str | Index) -> Index:
    assert isinstance(step, Index)
    return step


def _checked_routes(rows: pa.Table, parts: Sequence[Part]) -> list[list[Route]]:
    routes = []
    try:
        for part in parts:
            routes.append(part.routes(rows))
        for of_row in zip(*routes, strict=True):
            check_apart([tuple(map(str, route)) for route in of_row])
    except DataError as reason:
        raise DataError(f'"{path_sql(part.name, str)}" cannot be assigned: {reason}.') from None
    return routes


def _changed_sql(old: str, steps: Sequence[str], value: str) -> str:
    """It mentions `old` once, so that several assignments can be nested."""
    if not steps:
        return value
    step, *rest = steps
    item = f"item{len(steps)}"
    if isinstance(step, Subscript):
        chosen = f"if(n = {step}, {_changed_sql(item, rest, value)}, {item})"
        return f"list_transform({old}, lambda {item}, n: {chosen})"
    member = _changed_sql(f"{item}.{quote(step)}", rest, value)
    updated = f"struct_update({item}, {quote(step)} := {member})"
    return f"list_transform([{old}], lambda {item}: {updated})[1]"


def _changed_carrier(old: bytes | None, type: Type, route: Route, new: bytes | None) -> bytes:
    if AMBIGUOUS in (old, new):
        return AMBIGUOUS
    changed = _changed(_value(old) or NULL, type, route, _value(new))
    assert changed
    return bytes([changed.tag]) + changed.data


def _value(carrier: bytes | None) -> StoredValue | None:
    """None stands for a missing field."""
    if carrier is None:
        return COMPUTED
    return carried_value(carrier) if carrier else None


def _changed(
    old: StoredValue, type: Type, route: Route, new: StoredValue | None
) -> StoredValue | None:
    if not route:
        return new
    step, *rest = route
    if isinstance(step, Index):
        assert type.element
        is_stored = old.tag is BsonType.ARRAY
        items = list(old.members.values()) if is_stored else [COMPUTED] * step.length
        items[step.position] = _changed(items[step.position], type.element, rest, new) or NULL
        return as_stored(items)
    field = type.field(step)
    assert field
    members = dict(old.members) if old.tag is BsonType.OBJECT else {}
    if old == COMPUTED:
        members = {each.path[0]: COMPUTED for each in type.fields}
    key = field.path[0]
    if member := _changed(members.get(key, NULL), field.type, rest, new):
        members[key] = member
    else:
        members.pop(key, None)
    return as_stored(members)
