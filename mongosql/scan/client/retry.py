"""Which MongoDB errors are transient, and the one loop that tries again after a failure."""

import itertools
import random
import re
import time
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import TypeVar

from pymongo.errors import ConnectionFailure, OperationFailure

from mongosql.scan.client.refusals import is_throttled

T = TypeVar("T")

MAX_ATTEMPTS = 10  # attempts in a row without progress
MAX_THROTTLED_ATTEMPTS = 30
LONGEST_PAUSE = 0.5  # seconds. It is short, since each attempt already waits for server selection.
LONGEST_THROTTLED_PAUSE = 2  # seconds, if the server asks for a pause

_CURSOR_LOST = {43, 175, 237}
_RETRIED_BY_DRIVERS = {6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}
_UNLUCKY_SAMPLE = 28799  # $sample has drawn the same documents again and again.
_TRANSIENT_CODES = {*_CURSOR_LOST, *_RETRIED_BY_DRIVERS, _UNLUCKY_SAMPLE}

# A `CancelScope` sets a function that raises when the scope stops.
current_sleep: ContextVar[Callable[[float], object]] = ContextVar("mongosql_sleep")


def sleep(seconds: float) -> None:
    """Pauses, unless the statement is cancelled."""
    current_sleep.get(time.sleep)(seconds)


def is_transient(error: Exception) -> bool:
    """Whether the error is transient, so that the same read may succeed if it is retried.

    A timeout is not transient, since the user has set that limit.
    """
    if is_throttled(error):
        return True
    if isinstance(error, OperationFailure):
        return error.code in _TRANSIENT_CODES or error.has_error_label("ResumableChangeStreamError")
    return isinstance(error, ConnectionFailure) and not error.timeout


def retried(
    attempt: Callable[[], T],
    may_retry: Callable[[Exception], bool] = is_transient,
    seconds: float | None = None,
    longest_pause: float = LONGEST_PAUSE,
) -> T:
    """Call `attempt` again after each error that `may_retry` accepts, with exponential backoff.

    It gives up after `seconds`, or else after a number of attempts, and raises the last error.
    Cancelling the statement ends a pause.
    """
    started = time.monotonic()
    failures = 0
    while True:
        try:
            return attempt()
        except Exception as error:
            failures += 1
            if seconds is not None:
                is_last = time.monotonic() - started >= seconds
            else:
                most = MAX_THROTTLED_ATTEMPTS if is_throttled(error) else MAX_ATTEMPTS
                is_last = failures >= most
            if is_last or not may_retry(error):
                raise
            pause = _pause(error, failures, longest_pause)
        sleep(pause)


def _pause(error: Exception, failures: int, longest: float) -> float:
    """The pause doubles five times. It varies, so that clients in conflict do not keep in step."""
    pause = longest * random.uniform(0.5, 1) / 2.0 ** max(6 - failures, 0)
    if asked := re.search(r"RetryAfterMs=(\d+)", str(error)):
        return min(int(asked[1]) / 1000 + pause / 4, LONGEST_THROTTLED_PAUSE)
    return pause


def unthrottled(command: Callable[[], T]) -> T:
    """Send a command again for as long as it is throttled, which means that it had no effect."""
    return retried(command, is_throttled)


def resumed(
    attempt: Callable[[], Generator[T]], may_retry: Callable[[Exception], bool] = is_transient
) -> Generator[T]:
    """Yield the items of `attempt`, and call it again after an error. An item counts as progress.

    Each attempt must yield only what the earlier ones have not.
    """
    items = attempt()

    def advance() -> list[T]:
        nonlocal items
        try:
            return list(itertools.islice(items, 1))
        except Exception:
            items = attempt()
            raise

    try:
        while found := retried(advance, may_retry):
            yield found.pop()
    finally:
        items.close()
