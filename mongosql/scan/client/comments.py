"""Puts the statement's outline into each command as its `comment`, where the server allows one."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from enum import IntEnum
from typing import Any, TypeVar

from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure

from mongosql.scan.client.refusals import refuses_comment
from mongosql.scan.client.tracing import current_trace, log_fallback

T = TypeVar("T")

_MONGODB_4_4 = 9  # its wire version
_READS = ("find", "aggregate")
# Nothing may endanger the commands that end some work.
_ENDINGS = {"commitTransaction", "abortTransaction", "endSessions"}
_ENDINGS |= {"killCursors", "killSessions", "killOp"}


class _Commented(IntEnum):
    """The commands on which a server takes a comment."""

    NONE = 0
    READS = 1
    ALL = 2


class CommandComments:
    """The comments of one client. After each refusal it puts them on fewer commands."""

    def __init__(self) -> None:
        self._commented = _Commented.NONE

    def reset(self, hello: Mapping[str, Any], is_mongodb: bool) -> None:
        """Only MongoDB itself, from 4.4 on, promises to take a comment on every command."""
        is_recent = hello["maxWireVersion"] >= _MONGODB_4_4 and "topologyVersion" in hello
        self._commented = _Commented.ALL if is_mongodb and is_recent else _Commented.READS

    def apply_to(self, command: MutableMapping[str, Any]) -> None:
        if not ((trace := current_trace.get()) and trace.outline):
            return
        name = next(iter(command))
        needed = _Commented.READS if name in _READS else _Commented.ALL
        if self._commented >= needed and name not in _ENDINGS:
            command["comment"] = trace.outline
        else:
            command.pop("comment", None)  # PyMongo may be sending the same document again.

    def send(self, command: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Sends a command, and again if its comment is refused.

        A refusal aborts a transaction, so there the error says that the whole may be repeated.
        """
        while True:
            commented = self._commented
            try:
                return command(*arguments, **options)
            except OperationFailure as error:
                if not (commented and refuses_comment(error)):
                    raise
                self._commented = min(self._commented, _Commented(commented - 1))
                log_fallback("the server refuses a comment")
                if _is_in_transaction([*arguments, *options.values()]):
                    error._add_error_label("TransientTransactionError")  # noqa: SLF001
                    raise


def _is_in_transaction(arguments: Iterable[object]) -> bool:
    return any(isinstance(each, ClientSession) and each.in_transaction for each in arguments)
