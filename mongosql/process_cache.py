"""Caches that all threads of a process share."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast

from cachetools import Cache

from mongosql import forks

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])


class ProcessCache(Generic[K, V]):
    """Puts a lock around a cache of cachetools. Create it once, when its module is imported."""

    def __init__(self, cache: "Cache[K, V]") -> None:
        self._cache = cache
        self._lock = forks.lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._cache.get(key)

    def put(self, key: K, value: V) -> V:
        """Stores the value, unless it is larger than the whole cache, and returns it."""
        with self._lock, contextlib.suppress(ValueError):
            self._cache[key] = value
        return value

    def get_or_make(self, key: K, make: Callable[[], V]) -> V:
        """`make` runs without the lock, so two threads may both call it."""
        known = self.get(key)
        return self.put(key, make()) if known is None else known

    def discard(self, is_stale: Callable[[K], bool]) -> None:
        with self._lock:
            for key in list(filter(is_stale, self._cache)):
                self._cache.pop(key, None)


def bounded_cache(limit: int, weigh: Callable[..., int]) -> Callable[[F], F]:
    """Like `functools.cache`, but it starts afresh once its arguments weigh more than `limit`."""

    def decorate(function: F) -> F:
        total = 0

        @functools.cache
        def cached(*arguments: Any) -> Any:
            nonlocal total
            weight = weigh(*arguments)
            total += weight
            if total > limit:
                cached.cache_clear()
                total = weight
            return function(*arguments)

        return cast(F, cached)

    return decorate
