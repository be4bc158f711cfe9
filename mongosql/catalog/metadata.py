"""The cache of what a process knows about a deployment: names, statistics, samples, timings."""

import math
import pickle
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from mongosql.process_cache import ProcessCache
from mongosql.schema import TableSource

T = TypeVar("T")

MAX_BYTES = 48 * 2**20  # of the keys and values of all deployments, as they are encoded
ENTRY_BYTES = 1000  # that any entry takes besides
KEEP_FACTOR = 1000  # A listing is kept for so many times as long as it took to fetch,
LONGEST_KEEP = 60  # up to so many seconds.
MEASUREMENT_SECONDS = 600


class _Key(NamedTuple):
    """What an entry is about."""

    cache: "MetadataCache"
    source: TableSource | None  # The table whose documents it was learned from.
    what: Hashable


class _Entry(NamedTuple):
    """A cached value."""

    value: Any
    size: int
    expires: float


_entries = ProcessCache[_Key, _Entry](LRUCache(MAX_BYTES, lambda entry: entry.size))


class MetadataCache:
    """One deployment's entries. Those of all deployments share one limit on their bytes."""

    generation = object()  # Each invalidation replaces it.

    def get(self, source: TableSource | None, what: Hashable) -> Any:
        entry = _entries.get(_Key(self, source, what))
        return entry.value if entry and entry.expires > time.monotonic() else None

    def put(
        self,
        source: TableSource | None,
        what: Hashable,
        value: T,
        seconds: float = math.inf,
        size: int | None = None,
    ) -> T:
        """Give `size` for a value that cannot be pickled."""
        size = size or len(pickle.dumps(value))
        size += len(pickle.dumps((source, what))) + ENTRY_BYTES
        _entries.put(_Key(self, source, what), _Entry(value, size, time.monotonic() + seconds))
        return value

    def measurement(self, source: TableSource | None, what: Hashable, make: Callable[[], T]) -> T:
        """A costly measurement for the planner. It affects only costs, so it is kept for long."""
        known: T | None = self.get(source, what)
        return self.put(source, what, make(), MEASUREMENT_SECONDS) if known is None else known

    def listing(self, what: Hashable, fetch: Callable[[], T], least_seconds: float = 0) -> T:
        """An answer that DDL may change. It is kept only if it took `least_seconds` to fetch."""
        generation = MetadataCache.generation
        known: tuple[object, T] | None = self.get(None, what)
        if known and known[0] is generation:
            return known[1]
        started = time.monotonic()
        value = fetch()
        seconds = time.monotonic() - started
        if value is not None and seconds >= least_seconds:
            self.put(None, what, (generation, value), min(seconds * KEEP_FACTOR, LONGEST_KEEP))
        return value

    @staticmethod
    def invalidate(*sources: TableSource) -> None:
        """Drops all listings, and what was learned from the documents of these collections.

        It does so for every deployment, since several URIs and logins may reach one server.
        """
        MetadataCache.generation = object()
        if sources:
            _entries.discard(lambda key: bool(key.source and is_among(key.source, sources)))


def is_among(source: TableSource, collections: tuple[TableSource, ...]) -> bool:
    """Whether the source reads one of the collections, going by their names alone."""
    names = source.collection, *source.members
    return any(
        each.database == source.database and each.collection in names for each in collections
    )
