"""What a statement tells of itself: the comment on its commands, and its lines in the log."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("mongosql")


class StatementTrace:
    """One run of a statement. Its `outline` has no values, and no line of the log has any."""

    __slots__ = ("_bytes", "_started", "outline", "reports", "rows")

    def __init__(self, outline: str) -> None:
        self.outline = outline
        self.rows = 0  # Those returned or written.
        self.reports: list[Callable[[], object]] = []  # They log the scans that are still open.
        self._bytes = 0
        self._started = time.perf_counter()

    def run(self, work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        """The work, and every thread that it starts, has this as its `current_trace`."""
        token = current_trace.set(self)
        try:
            return work(*arguments, **options)
        finally:
            current_trace.reset(token)

    def log_scan(self, table: object, rows: int, size: int, seconds: float) -> None:
        self._bytes += size
        log.debug(
            "Scan of %s: %d rows, %d bytes, %.4f s: %s", table, rows, size, seconds, self.outline
        )

    def finish(self, error: BaseException | None = None) -> None:
        if not is_logged():
            return
        for report in list(self.reports):
            report()
        what = f"Statement failed with {type(error).__name__}" if error else "Statement"
        seconds = time.perf_counter() - self._started
        log.debug(
            "%s: %d rows, %d bytes, %.4f s: %s", what, self.rows, self._bytes, seconds, self.outline
        )


current_trace: ContextVar[StatementTrace | None] = ContextVar("mongosql_trace", default=None)


def is_logged() -> bool:
    return log.isEnabledFor(logging.DEBUG)


def log_fallback(what: str, level: int = logging.DEBUG) -> None:
    """`what` must not have the text of an error, which may quote values."""
    trace = current_trace.get()
    log.log(level, "Fallback: %s: %s", what, trace.outline if trace else "")
