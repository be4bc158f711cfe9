"""Runs the steps of a DDL statement, so that it takes effect completely or not at all.

MongoDB has no transaction for these commands. So a statement is validated first, and becomes a list
of steps. Those that can be undone run first. Once one of the others has had an effect, the runner
finishes the statement instead of undoing it, even if the statement is cancelled.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pymongo.errors import PyMongoError, ServerSelectionTimeoutError

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.error_translation import translate
from mongosql.errors import Error, OperationalError, ProgrammingError
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.retry import retried, unthrottled
from mongosql.schema import TableSource


@dataclass(frozen=True)
class Step:
    """One change. If its `undo` is None it is irreversible, and `apply` must be safe to repeat."""

    apply: Callable[[], object] = lambda: None
    undo: Callable[[], object] | None = lambda: None
    # A command may take effect although it raises. This asks the server whether it has.
    has_effect: Callable[[], bool] = lambda: True
    advice: str = ""  # How the user can undo the step, or finish it if it is irreversible.
    is_cleanup: bool = False  # The statement has done what was asked even without this step.


class NameTaken(ProgrammingError):
    """A step has had no effect, since another client has taken its name. It is not undone."""


class Unfinished(OperationalError):
    """A statement could be neither undone nor finished. The message lists the remaining steps."""


def run(
    context: StatementContext, steps: Sequence[Step], *changed: TableSource, commits: bool = True
) -> Result:
    """Commit the open transaction, run the steps, and drop the cached schemas of `changed`."""
    if steps and commits:
        context.catalog.transaction.end_before(context.opening)
    begun: list[Step] = []
    remaining = sorted((step for step in steps if not step.undo), key=lambda step: step.is_cleanup)
    try:
        for step in filter(lambda step: step.undo, steps):
            context.cancel_scope.check()
            begun.append(step)
            unthrottled(step.apply)
        context.cancel_scope.check()
    except BaseException as error:
        if isinstance(error, NameTaken):
            begun.pop()
        CancelScope().run(functools.partial(_undo, begun))
        raise
    else:
        if remaining:
            # It is too late to stop, so the error of a cancellation says that it may still run.
            context.cancel_scope.lost_contact = True
            try:
                CancelScope().run(lambda: _finish(context, begun, remaining))
            finally:
                context.cancel_scope.lost_contact = bool(context.cancel_scope.reason)
    finally:
        context.catalog.invalidate(*changed)
    return Result()


def _undo(begun: list[Step]) -> None:
    def undo_last() -> None:
        step = begun[-1]
        if step.undo and step.has_effect():
            step.undo()

    try:
        while begun:
            retried(undo_last, _may_pass)
            begun.pop()
    except (PyMongoError, Error) as failure:
        problem = _described(failure, "No value is lost. To restore the table", begun[::-1])
        raise Unfinished(f"The statement failed and was not undone. {problem}") from failure


def _finish(context: StatementContext, begun: list[Step], remaining: list[Step]) -> None:
    """Run the irreversible steps. If the first one fails without an effect, undo the others."""
    refusal = None
    try:
        try:
            retried(remaining[0].apply)
            del remaining[0]
        except (PyMongoError, Error) as error:
            if not retried(remaining[0].has_effect, _may_pass):
                refusal = error
        while remaining and not refusal:
            retried(remaining[0].apply, _may_pass)
            del remaining[0]
    except (PyMongoError, Error) as failure:
        problem = _described(failure, "To finish it", remaining)
        if not remaining[0].is_cleanup:
            raise Unfinished(f"The statement may be partly done. {problem}") from failure
        context.execution.notify(f"The statement has taken effect, but not cleaned up. {problem}")
    if refusal:
        _undo(begun)
        raise refusal


def _may_pass(error: Exception) -> bool:
    """Giving up would leave a statement half done, so any error of a reachable server counts."""
    return isinstance(error, PyMongoError) and not isinstance(error, ServerSelectionTimeoutError)


def _described(failure: Exception, purpose: str, steps: Sequence[Step]) -> str:
    cause = translate(failure) if isinstance(failure, PyMongoError) else failure
    return f"{cause} {purpose}: {'; '.join(step.advice for step in steps if step.advice)}."
