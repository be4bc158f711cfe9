"""The cache's folder: where copies are kept, who may change them, and which make room for others.

Reading a copy that is already mapped needs no lock. Opening, changing or removing one does.
"""

import contextlib
import math
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import filelock
import pyarrow as pa
from cachetools import LRUCache

from mongosql.cache.cached_copy import CachedCopy, Saved
from mongosql.cache.files import Damaged, DataFile, MappedFile, write_file
from mongosql.cache.manifest import (
    MANIFEST,
    Manifest,
    decode_manifest,
    encode_manifest,
    read_manifest,
    write_manifest,
)
from mongosql.errors import InterfaceError
from mongosql.process_cache import ProcessCache
from mongosql.scan.client.cancel_scope import CancelScope

FORMAT = "format-2"  # The subfolder that has all files. Another format will get another.
OLD_FORMAT = "format-1"  # A user's SET could put its values in the wrong rows, so it is removed.
LOCK_SECONDS = 10  # that a statement waits for another one's work on the same copy
MAX_MAPPED = 200  # copies

_mapped = ProcessCache[str, CachedCopy](LRUCache(MAX_MAPPED))


class Unavailable(Exception):
    """The cache cannot serve a table now. The message says why, as a clause for EXPLAIN."""


class NoRoom(Unavailable):
    """More bytes would exceed `cache_size`, although all copies that could go have gone."""


class Usage(NamedTuple):
    """When a copy was last used, and the bytes of its files."""

    used: float
    size: int
    path: str


class CacheFolder:
    """A folder with a subfolder for each login of each cluster, and in that one for each copy."""

    def __init__(self, path: str, size: int) -> None:
        self.root = os.path.join(path, FORMAT)
        self.size = size
        shutil.rmtree(os.path.join(path, OLD_FORMAT), ignore_errors=True)
        try:
            os.makedirs(path, 0o700, exist_ok=True)
            os.makedirs(self.root, 0o700, exist_ok=True)
            status = os.lstat(self.root)
            if os.name == "posix":
                if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
                    raise InterfaceError(f"The cache folder {self.root} is not this user's own.")
                os.chmod(self.root, 0o700)
        except OSError as error:
            if not os.path.isdir(path):
                raise InterfaceError(f"Cannot use {path} as a cache: {error.strerror}.") from error

    def copy(self, login: str, name: str) -> "CopyFolder":
        return CopyFolder(self, os.path.join(self.root, login, name))

    def usage(self, login: str | None = None) -> list[Usage]:
        """Lists the copies of one login or of all, the least recently used first."""
        logins = [os.path.join(self.root, login)] if login else _subfolders(self.root)
        return sorted(_usage(path) for folder in logins for path in _subfolders(folder))

    def make_room(self, size: int) -> None:
        """Removes copies that are not locked, until so many more bytes fit."""
        usage = self.usage()
        excess = sum(each.size for each in usage) + size - self.size
        if size <= self.size:
            for each in usage:
                if excess <= 0:
                    return
                other = CopyFolder(self, each.path)
                with contextlib.suppress(Unavailable), other.locked(CancelScope(), 0):
                    other.remove()
                    excess -= each.size
        if excess > 0:
            raise NoRoom("its columns do not fit in cache_size")


def _subfolders(path: str) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    return []


def _usage(path: str) -> Usage:
    used, size = 0.0, 0  # What a killed process has left without a manifest goes first.
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                status = entry.stat()
                size += status.st_size
                used = status.st_mtime if entry.name == MANIFEST else used
    return Usage(used, size, path)


class CopyFolder:
    """The folder of one copy."""

    def __init__(self, cache: CacheFolder, path: str) -> None:
        self.cache = cache
        self.path = path

    @contextlib.contextmanager
    def locked(self, scope: CancelScope, seconds: float = LOCK_SECONDS) -> Iterator[None]:
        """Excludes other threads and processes. The lock of a killed process is released."""
        for folder in (self.cache.root, os.path.dirname(self.path)):
            os.makedirs(folder, 0o700, exist_ok=True)
        lock = filelock.FileLock(f"{self.path}.lock", mode=0o600)
        deadline = time.monotonic() + seconds
        while not lock.is_locked:
            scope.check()
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(min(seconds, 0.1), poll_interval=0.002)
            if not lock.is_locked and time.monotonic() >= deadline:
                raise Unavailable("another statement is still working on its copy")
        try:
            yield
        finally:
            lock.release()

    def mapped(self) -> CachedCopy | None:
        """The version that this process used last. A later one may be on disk."""
        return _mapped.get(self.path)

    def manifest(self) -> Manifest | None:
        """The manifest on disk. Its files are not checked."""
        with contextlib.suppress(Damaged):
            return decode_manifest(read_manifest(self.path))[0]
        return None

    def sample(self) -> tuple[Manifest, list[bytes]] | None:
        """The manifest on disk with the documents of its sample, if it has one."""
        with contextlib.suppress(Damaged):
            manifest, checksums = decode_manifest(read_manifest(self.path))
            if sample := manifest.sample:
                file = MappedFile(self.path, sample.file, checksums[sample.file])
                return manifest, file.table.column(0).to_pylist()
        return None

    def open(self) -> CachedCopy | None:
        """The current version. None if there is none, or if one of its files is damaged."""
        known = self.mapped()
        try:
            encoded = read_manifest(self.path)
            if known and known.saved.encoded == encoded and known.is_intact:
                return known
            manifest, checksums = decode_manifest(encoded)
            at_hand = known.files.values() if known else ()
            intact = {file.name: file for file in at_hand if file.checksum and file.is_intact}
            files = {
                name: intact.get(name) or MappedFile(self.path, name, checksum)
                for name, checksum in checksums.items()
            }
        except Damaged:
            _mapped.discard(self.path.__eq__)
            return None
        return self.hold(manifest, files.values(), Saved(manifest, encoded, -math.inf))

    def hold(self, manifest: Manifest, files: Iterable[DataFile], saved: Saved) -> CachedCopy:
        """Makes the manifest current for this process alone."""
        at_hand = {file.name: file for file in files}
        listed = {name: at_hand[name] for name in manifest.files}
        return _mapped.put(self.path, CachedCopy(manifest, listed, saved))

    def write(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> MappedFile:
        os.makedirs(self.path, 0o700, exist_ok=True)
        return write_file(self.path, name, schema, batches, self.cache.make_room)

    def save(self, manifest: Manifest, files: Iterable[DataFile]) -> CachedCopy:
        """Makes the manifest current on disk, and deletes the files that it does not list."""
        listed = [
            file
            if file.checksum
            else self.write(file.name, file.table.schema, file.table.to_batches())
            for file in files
            if file.name in manifest.files
        ]
        encoded = encode_manifest(manifest, {file.name: file.checksum for file in listed})
        self.cache.make_room(len(encoded))
        write_manifest(self.path, encoded)
        for name in set(os.listdir(self.path)) - {MANIFEST, *manifest.files}:
            with contextlib.suppress(OSError):  # Windows keeps a file while it is mapped.
                os.unlink(os.path.join(self.path, name))
        return self.hold(manifest, listed, Saved(manifest, encoded, time.monotonic()))

    def save_held(self) -> None:
        """Saves the version that this process has in memory, unless that would have to wait."""
        if (copy := self.mapped()) and copy.manifest is not copy.saved.manifest:
            with contextlib.suppress(Unavailable, OSError, Damaged), self.locked(CancelScope(), 0):
                if self.open() is copy:
                    self.save(copy.manifest, copy.files.values())

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(os.path.join(self.path, MANIFEST), ns=(time.time_ns(),) * 2)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self.path, MANIFEST))
        shutil.rmtree(self.path, ignore_errors=True)
        unmap_removed()


def unmap_removed() -> None:
    """A deleted file takes up disk space for as long as a process has it mapped."""
    _mapped.discard(lambda path: not os.path.exists(os.path.join(path, MANIFEST)))
