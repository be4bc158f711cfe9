"""What a forked child inherits. It must neither use nor free what its parent still uses."""

import ctypes
import os
import threading
import weakref
from typing import Protocol

_FORKS = hasattr(os, "register_at_fork")


class Renewable(Protocol):
    def after_fork(self) -> None:
        """Let go of sockets, threads and locks without touching them. It must not wait."""


_renewable: weakref.WeakSet[Renewable] = weakref.WeakSet()
_parents_own: weakref.WeakSet[object] = weakref.WeakSet()


def renew(owner: Renewable) -> None:
    """A child calls its `after_fork`, and never frees what its attributes held before."""
    _renewable.add(owner)


def protect(thing: object) -> None:
    """A child never frees it."""
    _parents_own.add(thing)


def lock() -> "threading.Lock":
    """For the whole process, and held only briefly: a fork waits until it is free."""
    made = threading.Lock()
    if _FORKS:
        os.register_at_fork(
            before=made.acquire, after_in_parent=made.release, after_in_child=made.release
        )
    return made


def _in_child() -> None:
    owners = list(_renewable)
    # Freeing a cursor would kill it on the server, and freeing DuckDB would wait for threads that
    # are not here. Only a reference that nobody owns outlasts the interpreter's shutdown.
    kept = [*_parents_own, *(dict(vars(owner)) for owner in owners)]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    for owner in owners:
        owner.after_fork()


if _FORKS:
    os.register_at_fork(after_in_child=_in_child)
