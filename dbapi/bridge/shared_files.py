"""The samples and lists of tables that all client processes share, as files in a private folder.

The first client that needs one makes it. It then serves until it is `schema_ttl` seconds old, or
until FLUSH SAMPLE or SIGHUP, so all clients see the same columns.
"""

import contextlib
import os
import pickle
import time
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import filelock
import xxhash
from cachetools import LRUCache

from mongosql.process_cache import ProcessCache

T = TypeVar("T")

LOCK_SECONDS = 30  # that a client waits for another one to make the same file
LOADED_BYTES = 256 * 2**20  # of the files whose values a process keeps

# Each value with the size of its file, by the file's path and time.
_loaded = ProcessCache[tuple[Path, int], tuple[Any, int]](LRUCache(LOADED_BYTES, itemgetter(1)))


class SharedFiles:
    """Values by keys. The processes are the bridge's own, so they may read each other's pickles."""

    def __init__(self, folder: str, lifetime: float) -> None:
        self._folder = Path(folder)
        self._lifetime = lifetime

    def get(self, key: object, make: Callable[[], Any], derive: Callable[[Any], T]) -> T:
        """What `derive` makes of the shared value. This process does that once for each value.

        The key's repr must say all that the value depends on, such as whose login has read it.
        """
        path = self._folder / f"{xxhash.xxh3_128_hexdigest(repr(key).encode())}.pickle"
        with contextlib.ExitStack() as stack:
            if (found := self._read(path, derive)) is None:
                with contextlib.suppress(OSError):  # The lock only saves work.
                    stack.enter_context(filelock.FileLock(path.with_suffix(".lock"), LOCK_SECONDS))
                found = self._read(path, derive)
            if found is not None:
                return found
            made = make()
            derived = derive(made)
            with contextlib.suppress(OSError):
                if made:  # An empty collection says nothing of the documents to come.
                    (new := path.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(made))
                    status = new.stat()
                    _loaded.put((path, status.st_mtime_ns), (derived, status.st_size))
                    new.replace(path)
            return derived

    def _read(self, path: Path, derive: Callable[[Any], T]) -> T | None:
        try:
            status = path.stat()
            if time.time() - status.st_mtime > self._lifetime:
                return None
            derived: T = _loaded.get_or_make(
                (path, status.st_mtime_ns),
                lambda: (derive(pickle.loads(path.read_bytes())), status.st_size),
            )[0]
        except OSError:
            return None
        return derived

    def clear(self) -> None:
        for path in self._folder.glob("*.pickle"):
            path.unlink(missing_ok=True)
