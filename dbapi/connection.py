"""The connection of PEP 249."""

import weakref
from collections.abc import Iterable
from typing import Any, Self

from mongosql import errors
from mongosql.dbapi.cursor import Cursor
from mongosql.engine.context import Context
from mongosql.engine.engine import Engine
from mongosql.engine.execution import Execution
from mongosql.engine.statements import Parameters
from mongosql.engine.translate import translated
from mongosql.options import Options
from mongosql.scan.decoder import warn_if_slow


class Connection:
    """Use it from one thread at a time. Several of its cursors may have results open."""

    Warning = errors.Warning
    Error = errors.Error
    InterfaceError = errors.InterfaceError
    DatabaseError = errors.DatabaseError
    DataError = errors.DataError
    OperationalError = errors.OperationalError
    IntegrityError = errors.IntegrityError
    InternalError = errors.InternalError
    ProgrammingError = errors.ProgrammingError
    NotSupportedError = errors.NotSupportedError

    def __init__(self, uri: str, database: str | None = None, **options: Any) -> None:
        warn_if_slow()
        with translated():
            self._engine = Engine(Context(uri, database, Options.take(options), options))
        self._executions: weakref.WeakSet[Execution] = weakref.WeakSet()
        self.closed = False

    def cursor(self) -> Cursor:
        self._check_open()
        return Cursor(self)

    def execute(self, sql: str, parameters: Parameters | None = ()) -> Cursor:
        return self.cursor().execute(sql, parameters)

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> Cursor:
        return self.cursor().executemany(sql, parameter_sets)

    def commit(self) -> None:
        self._check_open()

    def rollback(self) -> None:
        self._check_open()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            for execution in list(self._executions):
                execution.close("The connection is closed.")
            self._engine.context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if not self.closed:
                self.rollback() if kind else self.commit()
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<mongosql.Connection to {self._engine.context.catalog.database!r}>"

    def _begin_execution(self) -> Execution:
        execution = Execution(self._engine.context.options.timeout)
        self._executions.add(execution)
        return execution

    def _check_open(self) -> None:
        if self.closed:
            raise errors.InterfaceError("The connection is closed.")


def connect(uri: str, database: str | None = None, **options: Any) -> Connection:
    """Connect to MongoDB. The URI, and options that are not the driver's, go to PyMongo."""
    return Connection(uri, database, **options)
