"""A sync has no end, so each of its steps gets the connection's timeout."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from mongosql.engine.context.statement_context import StatementContext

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
