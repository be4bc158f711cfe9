"""`CachedCopy`: one version of a collection's copy, as queries read it."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.cache.bitmaps import bitmap
from mongosql.cache.columns import ID, columns_of, flag_name, includes
from mongosql.cache.files import MappedFile
from mongosql.cache.manifest import Manifest, Segment
from mongosql.lazy import cached_property
from mongosql.scan.layout import arrow_type
from mongosql.schema import Field, Type

MAX_REMEMBERED = 100  # row types whose rows a copy keeps at hand


class CachedRows(NamedTuple):
    """What a copy has for one row type."""

    values: dict[str, pa.ChunkedArray]  # By the names of the row's fields.
    left_out: pa.ChunkedArray | None  # True for the rows that are dead or irregular, if any are.
    irregular: pa.ChunkedArray  # The ids of the irregular rows, which MongoDB must supply.


class CachedCopy:
    """A manifest with its files mapped. It never changes, so any thread may read it."""

    def __init__(self, manifest: Manifest, encoded: bytes, files: Mapping[str, MappedFile]) -> None:
        self.manifest = manifest
        self.encoded = encoded
        self.files = files
        self.stored_rows = sum(segment.rows for segment in manifest.segments)
        self._columns = {column.name: column for column in manifest.columns}
        self._rows: dict[Type, CachedRows] = {}

    @property
    def is_intact(self) -> bool:
        return all(file.is_intact for file in self.files.values())

    @cached_property
    def dead(self) -> pa.BooleanArray:
        stored = self.manifest.dead
        return (
            self.files[stored.name].table.column(0).chunk(0)
            if stored
            else bitmap(self.stored_rows, ())
        )

    @cached_property
    def live_rows(self) -> int:
        return self.stored_rows - int(self.dead.true_count if self.manifest.dead else 0)

    def arrays_of(self, segment: Segment) -> dict[str, pa.ChunkedArray]:
        tables = [self.files[file.name].table for file in segment.files]
        return {
            n: a for table in tables for n, a in zip(table.schema.names, table.columns, strict=True)
        }

    @cached_property
    def _segments(self) -> list[dict[str, pa.ChunkedArray]]:
        return [self.arrays_of(segment) for segment in self.manifest.segments]

    def array(self, name: str) -> pa.ChunkedArray:
        """The values or flags of all rows, including the dead ones."""
        parts = [arrays[name] for arrays in self._segments]
        return pa.chunked_array([c for part in parts for c in part.chunks], parts[0].type)

    def _irregular_rows(self, columns: Iterable[Field]) -> pa.ChunkedArray | None:
        """True for the live rows that are irregular in any of the columns. None if none is."""
        flags = [
            self.array(flag_name(column.name))
            for column in columns
            if any(self._has_flags(segment, column) for segment in self.manifest.segments)
        ]
        if not flags:
            return None
        found = pc.and_not(functools.reduce(pc.or_, flags), self.dead)
        return found if pc.any(found).as_py() else None

    def _has_flags(self, segment: Segment, column: Field) -> bool:
        return any(flag_name(column.name) in self.files[f.name].true_columns for f in segment.files)

    def irregular_ids(self, columns: Iterable[Field]) -> pa.ChunkedArray:
        return self._ids_where(self._irregular_rows(columns))

    def _ids_where(self, chosen: pa.ChunkedArray | None) -> pa.ChunkedArray:
        none = pa.chunked_array([], pa.binary())
        return none if chosen is None else self.array(ID.name).filter(chosen)

    def find(self, wanted: Field) -> Field | None:
        """The column itself, or else a STRUCT with more members that has no irregular row."""
        return self._columns.get(wanted.name) or next(
            (
                column
                for column in self.manifest.columns
                if column.path == wanted.path
                and includes(column.type, wanted.type)
                and self._irregular_rows([column]) is None
            ),
            None,
        )

    def missing(self, rows: Iterable[Type]) -> list[Field]:
        """The columns that the row types need and the copy lacks."""
        wanted = {column.name: column for row in rows for column in columns_of(row)}
        return [column for column in wanted.values() if not self.find(column)]

    def rows(self, row: Type) -> CachedRows:
        """The copy must have all columns that the row type needs."""
        if (known := self._rows.get(row)) is None:
            if len(self._rows) >= MAX_REMEMBERED:
                self._rows.clear()
            known = self._rows[row] = self._assemble(row)
        return known

    def _assemble(self, row: Type) -> CachedRows:
        columns = list(filter(None, map(self.find, columns_of(row))))
        values = {}
        for field, column in zip(row.fields, columns, strict=False):
            array, type = self.array(column.name), arrow_type(field.type)
            values[field.name] = array if array.type == type else array.cast(type)
        left_out = pa.chunked_array([self.dead]) if self.manifest.dead else None
        if (irregular := self._irregular_rows(columns)) is not None:
            left_out = pc.or_(irregular, self.dead)
        return CachedRows(values, left_out, self._ids_where(irregular))
