"""DuckDB under gevent's monkey patching, where the driver's threads are greenlets of one thread.

A call of DuckDB would hold up every greenlet, among them those that read its scans and keep its
timeout. So each call runs on a real thread. PyMongo's sockets work only on the thread of their hub,
so DuckDB's threads in turn ask that hub for each batch of a scan.
"""

import functools
import os
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self, TypeVar

import duckdb
import gevent
import pyarrow as pa
from gevent.monkey import get_original
from gevent.threadpool import ThreadPool

T = TypeVar("T")

# DuckDB's calls have a pool of their own. They wait for scans, and a scan may need the hub's pool
# to look up a host.
MAX_THREADS = 1000
IDLE_SECONDS = 10  # after which a thread of the pool ends
INTERRUPT_EVERY = 0.05  # seconds

_BLOCKING = (duckdb.DuckDBPyConnection, duckdb.DuckDBPyRelation, pa.RecordBatchReader)
_RealQueue = get_original("queue", "SimpleQueue")
_real_thread_id = get_original("_thread", "get_ident")
_of_real_thread = get_original("_thread", "_local")()

Outcome = tuple[Any, BaseException | None]


def _outcome_of(work: Callable[[], object]) -> Outcome:
    """gevent would print an exception that ends a greenlet or a task of its pool."""
    try:
        return work(), None
    except BaseException as error:
        return None, error


def _value_of(outcome: Outcome) -> Any:
    value, error = outcome
    if error:
        raise error
    return value


def _pool() -> ThreadPool:
    pool = getattr(_of_real_thread, "pool", None)
    if pool is None or pool.pid != os.getpid():
        pool = _of_real_thread.pool = ThreadPool(MAX_THREADS, idle_task_timeout=IDLE_SECONDS)
    return pool


def _on_real_thread(work: Callable[[], object], interrupt: Callable[[], object]) -> Any:
    """If the greenlet is killed meanwhile, the work is interrupted, and ends first."""
    try:
        pending = _pool().spawn(_outcome_of, work)
    except RuntimeError:  # From Python 3.12 on, a program that is ending can start no thread.
        if threading.main_thread().is_alive():
            raise
        return work()
    try:
        pending.wait()
    finally:
        while not pending.ready():
            _outcome_of(interrupt)
            pending.wait(INTERRUPT_EVERY)
    return _value_of(pending.get())


class Cooperative:
    """Stands in for a cursor, a relation or a reader. Other greenlets run during its methods."""

    def __init__(self, target: Any, interrupt: Callable[[], object]) -> None:
        self._target = target
        self.interrupt = interrupt

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        return functools.partial(self._call, found) if callable(found) else found

    def _call(self, method: Callable[..., object], /, *arguments: Any, **named: Any) -> Any:
        plain = [each._target if isinstance(each, Cooperative) else each for each in arguments]  # noqa: SLF001
        value = _on_real_thread(functools.partial(method, *plain, **named), self.interrupt)
        if isinstance(value, _BLOCKING):
            return Cooperative(value, getattr(value, "interrupt", self.interrupt))
        return value

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        while (batch := self._call(next, self._target, None)) is not None:
            yield batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Hub:
    """The hub of the thread that creates this object."""

    def __init__(self) -> None:
        self._hub = gevent.get_hub()

    def serve(self, items: Generator[T]) -> Generator[T]:
        """Gives any thread the items, none of which is None, while greenlets produce them."""
        try:
            while (item := self._call(lambda: next(items, None))) is not None:
                yield item
        finally:
            # It must not wait, since the hub's thread may be waiting in a destructor of DuckDB's.
            self._spawn(items.close)

    def _spawn(self, work: Callable[[], object]) -> None:
        self._hub.loop.run_callback_threadsafe(gevent.spawn, work)

    def _call(self, work: Callable[[], object]) -> Any:
        if _real_thread_id() == self._hub.thread_ident:
            return work()
        replies = _RealQueue()
        self._spawn(lambda: replies.put(_outcome_of(work)))
        return _value_of(replies.get())
