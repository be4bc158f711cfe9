"""The columns of a cached copy: their names, their stored form, and how they are decoded.

A cached column is one path of the documents decoded as one type, so a field that statements read as
two types is two columns. Each column has a flag that marks its irregular rows. In such a row the
value does not fit the type, or has a member that the type lacks, and the cached value is not used.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import xxhash

from mongosql import schema
from mongosql.process_cache import bounded_cache
from mongosql.pushdown.analysis.used_columns import NO_COLUMN
from mongosql.scan.bson.layout import arrow_type
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.schema_format import encode_type

ID = Field("id", ("_id",), schema.STORED)

_IGNORED = Type(Kind.BOOLEAN, "BOOLEAN", schema.Decoding(frozenset(), frozenset(BsonType)))


def flag_name(column: str) -> str:
    return f"{column}_irregular"


def digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())


def _column(path: tuple[str, ...], type: Type) -> Field:
    """The column is named after its path and type, without the parts that no decoder heeds."""
    type = type.changed(_as_decoded)
    return Field(f"c{digest([path, encode_type(type)])}", path, type)


def _as_decoded(steps: schema.Steps, type: Type) -> Type:
    return type.with_decoding(unseen=frozenset(), kinds=())


@schema.cached_by_type
def columns_of(row: Type) -> tuple[Field, ...]:
    """The columns that a row type needs, in the order of its fields.

    If the row stands for all fields, as under `*`, its field check follows. That is a column with
    the empty path and no values, whose irregular rows have a field that the row type lacks.
    """
    columns = [_column(field.path, field.type) for field in row.fields if field != NO_COLUMN]
    if row.decoding.open:
        paths = sorted({field.path for field in row.fields})
        known = schema.struct(Field(f"k{at}", path, _IGNORED) for at, path in enumerate(paths))
        columns.append(_column((), known.with_decoding(open=row.decoding.open)))
    return tuple(columns)


def includes(whole: Field, part: Field) -> bool:
    """Whether `part` is the same column, or that STRUCT with fewer members."""
    stored, wanted = whole.type, part.type
    if whole.path != part.path or stored == wanted:
        return whole.path == part.path
    if (
        wanted.decoding.open
        or replace(stored.with_decoding(open=frozenset()), fields=wanted.fields) != wanted
    ):
        return False
    members = iter(stored.fields)  # Arrow can drop members, but not reorder them.
    return all(any(m.name == f.name and includes(m, f) for m in members) for f in wanted.fields)


def is_new_to(check: Field, column: Field) -> bool:
    """Whether `column` is NULL and regular in every row that the column `check` finds regular."""
    if check.path or check.type.decoding.open != {()}:
        return False
    known = {field.path[0] for field in check.type.fields}
    if column.path:
        return column.path[0] not in known
    return column.type.decoding.open == {()} and known <= {
        field.path[0] for field in column.type.fields
    }


def paths_read(columns: Iterable[Field]) -> Iterator[tuple[str, ...]]:
    """The paths that the server must send. The empty path is the whole document."""
    for column in columns:
        if column.type.kind is Kind.STRUCT and not column.type.decoding.open:
            yield from (column.path + path for path in paths_read(column.type.fields))
        else:
            yield column.path


@bounded_cache(schema.MAX_CACHED_CHARACTERS, lambda columns: len(schema.struct(columns).sql))
def arrow_schema(columns: tuple[Field, ...]) -> pa.Schema:
    """The schema of a file with these columns: the ids, the values, then the flags."""
    values = [(c.name, arrow_type(c.type) if c.path else pa.bool_()) for c in (ID, *columns)]
    return pa.schema([*values, *((flag_name(column.name), pa.bool_()) for column in columns)])
