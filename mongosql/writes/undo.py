"""Takes back the finished steps of a change that MongoDB cannot make in a transaction."""

from collections.abc import Callable
from typing import Self

from pymongo.errors import PyMongoError

from mongosql.engine.error_translation import translate
from mongosql.errors import Error, OperationalError
from mongosql.scan.retry import retried


class UndoLog:
    """A context manager that, if its block fails, runs the steps that it was given, last first.

    A command may take effect although it raises. So add each step before the command that it takes
    back, and let it do no harm if that command had no effect.
    """

    def __init__(self) -> None:
        self._steps: list[tuple[str, Callable[[], object]]] = []

    def add(self, what: str, step: Callable[[], object]) -> None:
        """`what` tells the user what to do if the step fails too."""
        self._steps.append((what, step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        while error and self._steps:
            try:
                retried(self._steps[-1][1])
            except (PyMongoError, Error) as failure:
                cause = translate(failure) if isinstance(failure, PyMongoError) else failure
                left = "; ".join(what for what, _ in reversed(self._steps))
                raise OperationalError(
                    f"The statement failed and could not be undone. {cause} No value is lost. To"
                    f" restore the table: {left}."
                ) from error
            self._steps.pop()
