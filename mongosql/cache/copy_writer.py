"""Writes the versions of a copy: a first load, further columns, and changed documents.

Files are never changed. Changed documents go into a new segment, and their old rows are marked as
dead. Small segments are merged as in an LSM tree, so a copy has only a few.

Small changes stay in memory for some seconds. The version on disk is then older, but still right.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from mongosql.cache import id_index
from mongosql.cache.bitmaps import bitmap, without_rows
from mongosql.cache.cached_copy import CachedCopy
from mongosql.cache.columns import ID, arrow_schema, flag_name, is_new_to
from mongosql.cache.files import DataFile, new_name
from mongosql.cache.folder import CopyFolder, NoRoom
from mongosql.cache.manifest import Manifest, Sample, Segment
from mongosql.schema import Field

BATCH_ROWS = 2**16
BATCH_BYTES = 16 * 2**20
HELD_BYTES = 2**21  # of one file that stays in memory
HELD_SECONDS = 10
MERGE_RATIO = 2  # A segment is merged with those after it, unless it is so many times as large.

# Reads columns at the new version's cluster time, from the documents with some ids or from all.
Read = Callable[[Sequence[Field], pa.ChunkedArray | None], Generator[pa.RecordBatch]]
OpenCursor = Callable[[], contextlib.AbstractContextManager[DuckDBPyConnection]]


class TooLarge(NoRoom):
    """The columns would not fit in `cache_size` even if they had it to themselves."""


class CopyWriter:
    """Each public method commits a new version of the copy. The caller holds the folder's lock."""

    def __init__(self, folder: CopyFolder, read: Read, open_cursor: OpenCursor) -> None:
        self._folder = folder
        self._read = read
        self._open_cursor = open_cursor
        self._written: list[DataFile] = []

    def load(self, empty: Manifest, columns: Sequence[Field], expected_rows: int) -> CachedCopy:
        """Replaces the copy. `empty` describes the collection and the cluster time."""
        self._folder.remove()
        started = time.monotonic()
        file = self._write_read(columns, None, expected_rows)
        segments = (Segment(len(file.table), (file.name,)),)
        seconds = time.monotonic() - started
        loaded = replace(empty, columns=tuple(columns), segments=segments, load_seconds=seconds)
        return self._commit(None, loaded)

    def add_columns(self, copy: CachedCopy, columns: Sequence[Field]) -> CachedCopy:
        """Reads only the new columns, and gives each segment a file with them."""
        manifest, ids = copy.manifest, None
        for check in manifest.columns:
            if all(is_new_to(check, column) for column in columns):
                ids = copy.irregular_ids([check])  # No other document has those fields.
        new = self._write_read(columns, ids, copy.live_rows if ids is None else 0)
        segments = tuple(
            each._replace(files=(*each.files, self._aligned(new, copy.arrays_of(each)[ID.name])))
            for each in manifest.segments
        )
        columns = (*manifest.columns, *columns)
        return self._commit(copy, replace(manifest, columns=columns, segments=segments))

    def _aligned(self, new: DataFile, ids: pa.ChunkedArray) -> str:
        """A file with a row of `new` for each id. Where there is none, its values are NULL."""
        if new.table[ID.name].equals(ids):
            return new.name
        schema = new.table.schema.remove(0)
        names = schema.names[: len(schema) // 2]
        flags = (f"coalesce({flag_name(name)}, false) AS {flag_name(name)}" for name in names)
        query = (
            f"SELECT {', '.join([*names, *flags])}"
            " FROM positions LEFT JOIN new USING (id) ORDER BY position"
        )
        rows = min(BATCH_BYTES * (len(new.table) + 1) // new.size + 1, BATCH_ROWS)
        with self._open_cursor() as cursor:
            cursor.register("positions", id_index.with_positions(ids))
            cursor.register("new", new.table)
            batches = cursor.sql(query).to_arrow_reader(rows)
            return self._write(schema, (batch.cast(schema) for batch in batches)).name

    def advance(self, copy: CachedCopy, changed: pa.Array, moment: int, process: str) -> CachedCopy:
        """Takes the copy to a later cluster time, by which the given documents have changed."""
        manifest = replace(copy.manifest, moment=moment, process=process)
        if not len(changed):
            return self._commit(copy, manifest, may_hold=True)
        new = self._write_read(manifest.columns, pa.chunked_array([changed]))
        # MongoDB also finds a document by another spelling of its id, such as 1.0 for 1.
        ids = pc.unique(pa.chunked_array([changed, *new.table[ID.name].chunks]))
        segments, positions = list[Segment](), list[int]()
        for segment in manifest.segments:
            start = sum(each.rows for each in segments)
            segment, found = self._find(copy, segment, ids)
            segments.append(segment)
            positions += (start + position for position in found)
        dead = pc.or_(copy.dead, bitmap(copy.stored_rows, positions))
        segments, dead = self._merged(copy, segments, dead, new)
        file = None
        if dead.true_count:
            bits = pa.record_batch([dead], names=["dead"])
            file = self._write(bits.schema, [bits]).name
        advanced = replace(manifest, since=moment, segments=tuple(segments), dead=file)
        return self._commit(copy, advanced, may_hold=True)

    def _find(
        self, copy: CachedCopy, segment: Segment, ids: pa.Array
    ) -> tuple[Segment, Iterable[int]]:
        """The positions of the ids in a segment, which gets its index when it first needs it."""
        stored = copy.files[segment.files[0]].table[ID.name]
        if not id_index.index_pays(segment.rows, len(ids)):
            return segment, id_index.scan(stored, ids)
        if segment.id_index:
            return segment, id_index.search(copy.files[segment.id_index].table, ids)
        try:
            with self._open_cursor() as cursor:
                index = self._write(id_index.INDEX, id_index.index_batches(stored, cursor))
        except NoRoom:
            return segment, id_index.scan(stored, ids)
        return segment._replace(id_index=index.name), id_index.search(index.table, ids)

    def _merged(
        self, copy: CachedCopy, segments: list[Segment], dead: pa.BooleanArray, new: DataFile
    ) -> tuple[list[Segment], pa.BooleanArray]:
        """Appends the new rows, merged with the last segments if those are small or half dead."""
        kept, start, rows, parts = list(segments), len(dead), len(new.table), [new.table]
        while kept:
            mask = dead.slice(start - kept[-1].rows, kept[-1].rows)
            live = len(mask) - mask.true_count
            if live > MERGE_RATIO * rows and live > mask.true_count:
                break
            start, rows = start - len(mask), rows + live
            parts.insert(0, pa.table(copy.arrays_of(kept.pop())).select(new.table.schema.names))
        if parts[1:]:
            mask = pa.chunked_array([dead.slice(start), bitmap(len(new.table), ())])
            batches = without_rows(pa.concat_tables(parts), mask)
            new = self._write(new.table.schema, _coalesced(batches))
        if rows or not kept:
            kept.append(Segment(rows, (new.name,)))
        return kept, pa.concat_arrays([dead.slice(0, start), bitmap(rows, ())])

    def keep_sample(
        self, copy: CachedCopy, documents: list[bytes], size: int, moment: int
    ) -> CachedCopy:
        old = copy.manifest.sample
        table = pa.table([pa.array(documents, pa.large_binary())], ["document"])
        if old and copy.files[old.file].table.equals(table):
            file = old.file
        else:
            file = self._write(table.schema, table.to_batches()).name
        return self._commit(copy, replace(copy.manifest, sample=Sample(file, size, moment)))

    def _write_read(
        self, columns: Sequence[Field], ids: pa.ChunkedArray | None, expected_rows: int = 0
    ) -> DataFile:
        """Writes what MongoDB sends, and gives up as soon as the rows so far show it too large."""

        def checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            rows = size = 0
            for batch in batches:
                rows, size = rows + len(batch), size + batch.nbytes
                if size * max(expected_rows / rows, 1) > self._folder.cache.size:
                    raise TooLarge("its columns do not fit in cache_size")
                yield batch

        with contextlib.closing(self._read(columns, ids)) as batches:
            return self._write(arrow_schema(tuple(columns)), checked(batches))

    def _write(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> DataFile:
        """A small file is written only when its version is saved."""
        first, rest, size = [], iter(batches), 0
        for batch in rest:
            first.append(batch)
            if (size := size + batch.get_total_buffer_size()) > HELD_BYTES:
                file: DataFile = self._folder.write(
                    new_name(), schema, itertools.chain(first, rest)
                )
                break
        else:
            file = DataFile(pa.Table.from_batches(first, schema))
        self._written.append(file)
        return file

    def _commit(
        self, before: CachedCopy | None, manifest: Manifest, may_hold: bool = False
    ) -> CachedCopy:
        new, self._written = self._written, []
        files = [*(before.files.values() if before else ()), *new]
        is_small = may_hold and not any(file.checksum for file in new)
        if before and is_small and time.monotonic() < before.saved.when + HELD_SECONDS:
            return self._folder.hold(manifest, files, before.saved)
        return self._folder.save(manifest, files)


def _coalesced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small batches, since each batch costs every query some time."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        joined = [*held, batch]
        if held and (
            sum(map(len, joined)) > BATCH_ROWS or sum(b.nbytes for b in joined) > BATCH_BYTES
        ):
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            joined = [batch]
        held = joined
    yield from pa.Table.from_batches(held).combine_chunks().to_batches() if held else ()
