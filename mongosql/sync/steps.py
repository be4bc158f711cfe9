"""A sync has no end, so each of its steps gets the connection's timeout."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.client.contexts import inherited_context

MAX_AT_ONCE = 16  # collections, from a distant server

T = TypeVar("T")
P = ParamSpec("P")


def step(
    context: StatementContext,
    work: Callable[Concatenate[StatementContext, P], T],
    *arguments: P.args,
    **options: P.kwargs,
) -> T:
    """Does some work with a timeout and a clean-up of its own."""
    with contextlib.closing(context.execution.part()) as part:
        return part.call(lambda: work(replace(context, execution=part), *arguments, **options))


def concurrency(context: StatementContext) -> int:
    return MAX_AT_ONCE if context.catalog.names.servers[""].is_far else 1


def for_each(
    context: StatementContext, read: Callable[[StatementContext, T], object], items: Iterable[T]
) -> None:
    """Reads several collections, at once if the server is distant. `read` must not use DuckDB."""

    def run(item: T) -> None:
        context.cancel_scope.run(lambda: read(context, item))

    with ThreadPoolExecutor(concurrency(context), "mongosql") as threads:
        reads = [threads.submit(inherited_context().run, run, item) for item in items]
    for each in reads:
        each.result()
