"""Fork safety: a child process must neither use nor free what its parent still uses."""

import ctypes
import operator
import os
import threading
import weakref
from typing import Any, Protocol


class Renewable(Protocol):
    """An object that resets itself in a forked child."""

    def after_fork(self) -> None:
        """Drop inherited sockets, threads and locks without using them, and without blocking."""


_renewable: weakref.WeakSet[Renewable] = weakref.WeakSet()
_protected: weakref.WeakSet[object] = weakref.WeakSet()


def renew(owner: Renewable) -> None:
    """Have a forked child call `owner.after_fork`, and never free the owner's old attributes."""
    _renewable.add(owner)


def protect(thing: object) -> None:
    """Keep a forked child from ever freeing the object."""
    _protected.add(thing)


class _ReplaceableLock:
    """`with` calls the inner lock's own methods, so Ctrl-C cannot come between them and a block."""

    __enter__: Any = property(operator.attrgetter("inner.__enter__"))
    __exit__: Any = property(operator.attrgetter("inner.__exit__"))

    def __init__(self) -> None:
        self.inner = threading.Lock()

    def acquire(self) -> None:
        self.inner.acquire()

    def release(self) -> None:
        self.inner.release()


_locks: list[_ReplaceableLock] = []


def lock() -> _ReplaceableLock:
    """A process-wide lock that is safe across forks.

    Hold it only briefly, since a fork waits until the lock is free.
    """
    made = _ReplaceableLock()
    _locks.append(made)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=made.acquire, after_in_parent=made.release, after_in_child=made.release
        )
    return made


def adapt_locks() -> None:
    """Replaces locks from before gevent's patching, at which one greenlet would hold up all."""
    kind = type(threading.Lock())
    for each in _locks:
        if type(each.inner) is not kind and not each.inner.locked():
            each.inner = threading.Lock()


def _in_child() -> None:
    owners = list(_renewable)
    # Freeing a cursor would kill it on the server, and freeing DuckDB would wait for threads that
    # the child does not have. Only a leaked reference outlasts the interpreter's shutdown.
    kept = [*_protected, *(dict(vars(owner)) for owner in owners)]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    for owner in owners:
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
