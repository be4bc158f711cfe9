"""Which MongoDB errors are transient, and how reads are retried after them."""

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from mongosql.scan.client.refusals import is_throttled

T = TypeVar("T")

MAX_ATTEMPTS = 10  # attempts in a row without progress
MAX_THROTTLED_ATTEMPTS = 30
LONGEST_PAUSE = 2  # seconds, after a throttled request

# The codes of a lost cursor, and those after which MongoDB's drivers retry a read.
_TRANSIENT_CODES = {
    43,
    175,
    237,
    6,
    7,
    89,
    91,
    134,
    189,
    262,
    9001,
    10107,
    11600,
    11602,
    13435,
    13436,
}
_TRANSIENT_CODES |= {28799}  # By bad luck, $sample has drawn the same documents again and again.


def is_transient(error: PyMongoError) -> bool:
    """Whether the error is transient, so that the same read may succeed if it is retried.

    A timeout is not transient, since the user has set that limit.
    """
    if is_throttled(error):
        return True
    if isinstance(error, OperationFailure):
        return error.code in _TRANSIENT_CODES or error.has_error_label("ResumableChangeStreamError")
    return isinstance(error, ConnectionFailure) and not error.timeout


class Backoff:
    """Exponential backoff between the attempts of a read.

    The pauses are short, since each attempt already waits for server selection. A server that
    throttles gets the pause that it asks for, up to `LONGEST_PAUSE`.
    """

    def __init__(self) -> None:
        self._failures = 0

    def reset(self) -> None:
        self._failures = 0

    def wait(self, error: PyMongoError) -> None:
        """Sleep until the next attempt. Raise the error if it is permanent or was the last try."""
        self._failures += 1
        most = MAX_THROTTLED_ATTEMPTS if is_throttled(error) else MAX_ATTEMPTS
        if not is_transient(error) or self._failures >= most:
            raise error
        pause = min(0.01 * 2**self._failures, 0.5)
        if asked := re.search(r"RetryAfterMs=(\d+)", str(error)):
            pause = min(int(asked[1]) / 1000 + random.uniform(0, pause / 2), LONGEST_PAUSE)
        time.sleep(pause)


def retried(read: Callable[[], T], may_retry: Callable[[PyMongoError], bool] = is_transient) -> T:
    backoff = Backoff()
    while True:
        try:
            return read()
        except PyMongoError as error:
            if not may_retry(error):
                raise
            backoff.wait(error)


def unthrottled(command: Callable[[], T]) -> T:
    """Send a command again for as long as it is throttled, which means that it had no effect."""
    return retried(command, is_throttled)
