"""Which failures pass, and how long a read keeps trying."""

import time
from collections.abc import Callable
from typing import TypeVar

from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

T = TypeVar("T")

TRIES = 10  # in a row, without progress between them

# A cursor that is gone, and the codes after which MongoDB's drivers retry a read.
_PASSING = {43, 175, 237, 6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}
_PASSING |= {28799}  # By bad luck, $sample has drawn the same documents again and again.


def is_passing(error: PyMongoError) -> bool:
    """Whether the same read may well succeed. A time limit that the user has set stands."""
    if isinstance(error, OperationFailure):
        return error.code in _PASSING or error.has_error_label("ResumableChangeStreamError")
    return isinstance(error, ConnectionFailure) and not error.timeout


class Backoff:
    """The pauses are short, since each try itself waits for a server that can be selected."""

    def __init__(self) -> None:
        self._failures = 0

    def renew(self) -> None:
        self._failures = 0

    def wait(self, error: PyMongoError) -> None:
        """Returns when it is time to try again, or raises the error."""
        self._failures += 1
        if not is_passing(error) or self._failures >= TRIES:
            raise error
        time.sleep(min(0.01 * 2**self._failures, 0.5))


def retried(read: Callable[[], T]) -> T:
    patience = Backoff()
    while True:
        try:
            return read()
        except PyMongoError as error:
            patience.wait(error)
