"""The samples and lists of tables that all client processes share, as files in a private folder.

The first client that needs one makes it. It then serves until it is `schema_ttl` seconds old, or
until FLUSH SAMPLE or SIGHUP, so all clients see the same columns.
"""

import contextlib
import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock
import xxhash
from cachetools import LRUCache

T = TypeVar("T")

LOCK_SECONDS = 30  # that a client waits for another one to make the same file

_loaded: LRUCache[tuple[Path, int], Any] = LRUCache(200)  # By the path and the file's time.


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
                    _loaded[path, new.stat().st_mtime_ns] = derived
                    new.replace(path)
            return derived

    def _read(self, path: Path, derive: Callable[[Any], T]) -> T | None:
        try:
            written = path.stat().st_mtime_ns
            if time.time() - written / 1e9 > self._lifetime:
                return None
            if (path, written) not in _loaded:
                _loaded[path, written] = derive(pickle.loads(path.read_bytes()))
        except OSError:
            return None
        derived: T = _loaded[path, written]
        return derived

    def clear(self) -> None:
        for path in self._folder.glob("*.pickle"):
            path.unlink(missing_ok=True)
