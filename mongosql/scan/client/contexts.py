"""Carries the caller's context variables, such as a trace's current span, to other threads."""

import contextvars
from collections.abc import Generator
from typing import TypeVar

import pymongo

from mongosql.scan.client.direct_call import current_call

T = TypeVar("T")


def inherited_context() -> contextvars.Context:
    """A copy of this thread's context, for another thread that works on the same statement."""
    context = contextvars.copy_context()
    context.run(current_call.set, None)  # It applies to the commands of one thread.
    return context


def drop_deadline() -> None:
    """Frees an inherited context from the caller's `pymongo.timeout`, which a scan may outlast."""
    pymongo.timeout(None).__enter__()


def in_context(context: contextvars.Context, items: Generator[T]) -> Generator[T]:
    """Runs a generator in the context, whichever threads advance and close it."""
    try:
        while True:
            yield context.run(next, items)
    except StopIteration:
        return
    finally:
        context.run(items.close)
