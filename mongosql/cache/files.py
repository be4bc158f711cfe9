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

OVERHEAD = 4096  # bytes of metadata that are reserved for a batch, for every ten of its columns


class Damaged(Exception):
    """A file of the cache is missing, or is not what was written."""


class Checksum(NamedTuple):
    """What the manifest records of a data file."""

    size: int
    digest: str


class DataFile:
    """The table of one data file. In this base class it is in memory, and not yet written."""

    checksum: Checksum | None = None
    is_intact = True

    def __init__(self, table: pa.Table, name: str = "") -> None:
        self.table = table
        self.name = name or new_name()
        self._has_true: dict[str, bool] = {}

    @cached_property
    def size(self) -> int:
        return self.checksum.size if self.checksum else int(self.table.get_total_buffer_size())

    @cached_property
    def arrays(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.table.schema.names, self.table.columns, strict=True))

    def has_true(self, name: str) -> bool:
        """Whether the file has a boolean column of this name that is true in some row."""
        if name not in self._has_true:
            chunks = self.arrays[name].chunks if name in self.arrays else ()
            self._has_true[name] = any(chunk.true_count for chunk in chunks)
        return self._has_true[name]


class MappedFile(DataFile):
    """A data file on disk, which is mapped into memory."""

    def __init__(self, folder: str, name: str, expected: Checksum | None = None) -> None:
        self._path = os.path.join(folder, name)
        try:
            self._status = _status(self._path)
            with pa.memory_map(self._path) as mapped:
                data = mapped.read_buffer()
        except OSError as error:
            raise Damaged(str(error)) from error
        self.checksum = Checksum(data.size, xxhash.xxh3_64_hexdigest(data))
        if expected not in (None, self.checksum):
            raise Damaged(f"{self._path} does not have its checksum.")
        super().__init__(pa.ipc.open_file(data).read_all(), name)

    @property
    def is_intact(self) -> bool:  # type: ignore[override]
        """Whether nothing has written to the file, or removed it, since it was mapped."""
        try:
            return _status(self._path) == self._status
        except OSError:
            return False


def _status(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def new_name() -> str:
    return f"{uuid.uuid4().hex}.arrow"


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def write_file(
    folder: str,
    name: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    reserve: Callable[[int], object],
) -> MappedFile:
    """Writes a file. `reserve` is told of each batch's bytes first, and may raise."""
    path = os.path.join(folder, name)
    with contextlib.suppress(FileNotFoundError):  # An attempt that failed later may have left it.
        os.unlink(path)
    os.close(private(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    try:
        with pa.OSFile(path, "w") as sink, pa.ipc.new_file(sink, schema) as writer:
            for batch in batches:
                reserve(batch.nbytes + OVERHEAD * (2 + len(schema) // 10))
                writer.write(batch)
        # The file is dated back, so that any later write changes its time, however soon it comes.
        os.utime(path, (time.time() - 10,) * 2)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    return MappedFile(folder, name)
