"""The cache's data files. They are Arrow IPC files that never change once they are written."""

import contextlib
import os
import time
import uuid
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa
import xxhash

from mongosql.lazy import cached_property

FILE_OVERHEAD = 4096  # bytes that are reserved for each batch's metadata, and for the footer


class Damaged(Exception):
    """A file of the cache is missing, or is not what was written."""


class StoredFile(NamedTuple):
    """A data file as the manifest lists it."""

    name: str
    size: int
    checksum: str


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


class MappedFile:
    """A data file that is mapped into memory, and whose checksum has been computed."""

    def __init__(self, folder: str, name: str, expected: StoredFile | None = None) -> None:
        self._path = os.path.join(folder, name)
        try:
            self._status = _status(self._path)
            with pa.memory_map(self._path) as mapped:
                data = mapped.read_buffer()
        except OSError as error:
            raise Damaged(str(error)) from error
        self.stored = StoredFile(name, data.size, xxhash.xxh3_64_hexdigest(data))
        if expected not in (None, self.stored):
            raise Damaged(f"{self._path} does not have its checksum.")
        self.table: pa.Table = pa.ipc.open_file(data).read_all()

    @cached_property
    def true_columns(self) -> set[str]:
        """The names of the boolean columns that are true in some row."""
        named = zip(self.table.schema.names, self.table.columns, strict=True)
        flags = ((name, column) for name, column in named if column.type == pa.bool_())
        return {name for name, column in flags if any(c.true_count for c in column.chunks)}

    @property
    def is_intact(self) -> bool:
        """Whether nothing has written to the file, or removed it, since it was mapped."""
        try:
            return _status(self._path) == self._status
        except OSError:
            return False


def _status(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def write_file(
    folder: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    reserve: Callable[[int], object],
) -> MappedFile:
    """Writes a new file. `reserve` is told of each batch's bytes first, and may raise."""
    name = f"{uuid.uuid4().hex}.arrow"
    path = os.path.join(folder, name)
    os.close(private(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    try:
        with pa.OSFile(path, "w") as sink, pa.ipc.new_file(sink, schema) as writer:
            for batch in batches:
                reserve(batch.nbytes + FILE_OVERHEAD * (2 + len(schema) // 10))
                writer.write(batch)
        # The file is dated back, so that any later write changes its time, however soon it comes.
        os.utime(path, (time.time() - 10,) * 2)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    return MappedFile(folder, name)
