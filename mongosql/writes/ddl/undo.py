"""Takes back the finished steps of a change that MongoDB cannot make in a transaction."""

from collections.abc import Callable
from typing import Self

from bson import json_util
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.engine.runtime.error_translation import translate
from mongosql.errors import Error, OperationalError
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.retry import retried, unthrottled
from mongosql.writes.send.target import WriteTarget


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


def change_validator(target: WriteTarget, validator: Document, undo: UndoLog) -> None:
    before = target.resolved.description.validator

    def restore() -> None:
        found = target.server.collections(target.source.database, target.source.collection)
        if any(description.validator != before for description in found):
            target.set_validator(before)

    if validator != before:
        undo.add(f"set the validator {json_util.dumps(before)}", restore)
        target.set_validator(validator)


def note_new_index(target: WriteTarget, name: str, undo: UndoLog) -> None:
    undo.add(f'drop the index "{name}"', lambda: _drop_if_present(target, name))


def drop_index(target: WriteTarget, index: Document, undo: UndoLog) -> None:
    undo.add(f"create the index {json_util.dumps(index)}", lambda: create_index(target, index))
    _drop_if_present(target, index["name"])


def create_index(
    target: WriteTarget, index: Document, session: ClientSession | None = None
) -> None:
    """Create an index as listIndexes gives it, unless there is one of that name."""
    if index["name"] not in unthrottled(target.collection.index_information):
        command = {"createIndexes": target.collection.name, "indexes": [index]}
        unthrottled(lambda: target.collection.database.command(command, session=session))


def _drop_if_present(target: WriteTarget, name: str) -> None:
    if name in unthrottled(target.collection.index_information):
        unthrottled(lambda: target.collection.drop_index(name))
