"""Stops a call of the driver from outside, whichever statements the call runs."""

from collections.abc import Callable
from contextvars import ContextVar


class Interruption:
    """While it is the `current_interruption`, each statement that does some work reports to it."""

    def __init__(self) -> None:
        self.is_requested = False
        self._cancels: set[Callable[[], object]] = set()

    def watch(self, cancel: Callable[[], object]) -> bool:
        """Registers a way to cancel a statement. True if that statement must stop at once."""
        self._cancels.add(cancel)
        return self.is_requested

    def forget(self, cancel: Callable[[], object]) -> None:
        self._cancels.discard(cancel)

    def stop_statements(self) -> None:
        """Cancels those that are at work, and waits for the server. Set `is_requested` first."""
        for cancel in list(self._cancels):
            cancel()


current_interruption: ContextVar[Interruption | None] = ContextVar(
    "mongosql_interruption", default=None
)
