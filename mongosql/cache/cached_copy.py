"""`CachedCopy`: one version of a collection's copy, as queries read it."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.cache.bitmaps import bitmap
from mongosql.cache.columns import ID, columns_of, flag_name, includes
from mongosql.cache.files import DataFile
from mongosql.cache.manifest import Manifest, Segment
from mongosql.lazy import cached_property
from mongosql.scan.bson.layout import arrow_type
from mongosql.schema import Field, Type

MAX_REMEMBERED = 20  # row types whose rows a copy keeps at hand
FILTERED_BYTES = 2**21  # Removing rows from so little costs less than a filter in the query.


class CachedRows(NamedTuple):
    """What a copy has for one row type."""

    values: pa.Table
    left_out: pa.ChunkedArray | None  # True for the values that are dead or irregular, if any are.
    irregular: pa.ChunkedArray  # The ids of the irregular rows, which MongoDB must supply.


class Saved(NamedTuple):
    """The version on disk that a version in memory is, or has been derived from."""

    manifest: Manifest
    encoded: bytes
    when: float  # When this process wrote it, by `time.monotonic`.


class CachedCopy:
    """A manifest with its data files. It never changes, so any thread may read it."""

    def __init__(self, manifest: Manifest, files: Mapping[str, DataFile], saved: Saved) -> None:
        self.manifest = manifest
        self.files = files
        self.saved = saved
        self.stored_rows = sum(segment.rows for segment in manifest.segments)
        self._columns = {column.name: column for column in manifest.columns}
        self._rows: dict[Type, CachedRows] = {}

    @property
    def is_intact(self) -> bool:
        return all(file.is_intact for file in self.files.values())

    @cached_property
    def dead(self) -> pa.BooleanArray:
        name = self.manifest.dead
        return self.files[name].table.column(0).chunk(0) if name else bitmap(self.stored_rows, ())

    @cached_property
    def live_rows(self) -> int:
        return self.stored_rows - int(self.dead.true_count if self.manifest.dead else 0)

    def arrays_of(self, segment: Segment) -> dict[str, pa.ChunkedArray]:
        return {k: array for name in segment.files for k, array in self.files[name].arrays.items()}

    @cached_property
    def _segments(self) -> list[dict[str, pa.ChunkedArray]]:
        return [self.arrays_of(segment) for segment in self.manifest.segments]

    def _array(self, name: str) -> pa.ChunkedArray:
        """The ids, values or flags of all rows, including the dead ones."""
        parts = [arrays[name] for arrays in self._segments]
        return pa.chunked_array([c for part in parts for c in part.chunks], parts[0].type)

    def _irregular_rows(self, columns: Iterable[Field]) -> pa.ChunkedArray | None:
        """True for the live rows that are irregular in any of the columns. None if none is."""
        files = [self.files[name] for segment in self.manifest.segments for name in segment.files]
        names = (flag_name(column.name) for column in columns)
        flags = [self._array(name) for name in names if any(f.has_true(name) for f in files)]
        if not flags:
            return None
        found = pc.and_not(functools.reduce(pc.or_, flags), self.dead)
        return found if pc.any(found).as_py() else None

    def irregular_ids(self, columns: Iterable[Field]) -> pa.ChunkedArray:
        return self._ids_where(self._irregular_rows(columns))

    def _ids_where(self, chosen: pa.ChunkedArray | None) -> pa.ChunkedArray:
        none = pa.chunked_array([], pa.binary())
        return none if chosen is None else self._array(ID.name).filter(chosen)

    def _find(self, wanted: Field) -> Field | None:
        """The column itself, or else a STRUCT with more members that has no irregular row."""
        wider = (c for c in self.manifest.columns if includes(c, wanted))
        return self._columns.get(wanted.name) or next(
            (column for column in wider if self._irregular_rows([column]) is None), None
        )

    def missing(self, rows: Iterable[Type]) -> list[Field]:
        """The columns that the row types need and the copy lacks."""
        wanted = {column.name: column for row in rows for column in columns_of(row)}
        return [column for column in wanted.values() if not self._find(column)]

    def rows(self, row: Type) -> CachedRows:
        """The copy must have all columns that the row type needs."""
        if (known := self._rows.get(row)) is None:
            if len(self._rows) >= MAX_REMEMBERED:
                self._rows.clear()
            known = self._rows[row] = self._assemble(row)
        return known

    def _assemble(self, row: Type) -> CachedRows:
        columns = list(filter(None, map(self._find, columns_of(row))))
        arrays = {}
        for field, column in zip(row.fields, columns, strict=False):
            array, type = self._array(column.name), arrow_type(field.type)
            arrays[field.name] = array if array.type == type else array.cast(type)
        # A statement that only counts the rows has a column without values.
        values = pa.table(arrays or {row.fields[0].name: pa.nulls(self.stored_rows)})
        left_out = pa.chunked_array([self.dead]) if self.manifest.dead else None
        if (irregular := self._irregular_rows(columns)) is not None:
            left_out = pc.or_(irregular, self.dead)
        if left_out is not None and values.get_total_buffer_size() <= FILTERED_BYTES:
            values, left_out = values.filter(pc.invert(left_out)), None
        return CachedRows(values, left_out, self._ids_where(irregular))
