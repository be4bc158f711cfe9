"""Recognises a server's refusals, and learns from them what the server lacks."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import NamedTuple

from pymongo.errors import OperationFailure

from mongosql import capabilities, forks
from mongosql.capabilities import Capabilities

_UNAUTHORIZED, _ATLAS_ERROR = 13, 8000
_NO_QUERY_PLAN, _THROTTLED = 291, 16500
_NOT_SUPPORTED = 115
_SNAPSHOT_GONE = (239, 246, 286)  # Too old, unavailable, or before the oplog.
# An unknown command, Cosmos DB's code, DocumentDB's, and that of the strict Stable API.
_ALWAYS_REFUSALS = (59, _NOT_SUPPORTED, 303, 323)
# These codes, of a command that cannot be parsed, are refusals only with words such as those below.
_MAYBE_REFUSALS = (2, 9, 14, 67, 72, 168, _ATLAS_ERROR, 31325, 40324, 40415)
_REFUSING = re.compile(
    r"not (currently |yet )?(supported|implemented|allowed in this)|unrecognized|CMD_NOT_ALLOWED"
    r"|(unknown|unsupported) (top level )?(operator|expression|field)|wrong type for parameter",
    re.IGNORECASE,
)
# How a refusal names the features that have no name in a command.
_PHRASES = {
    capabilities.LONG_PIPELINES: r"pipeline length",
    capabilities.UPDATE_PIPELINES: r"parameter u\b|update.*pipeline|pipeline.*update",
    capabilities.SNAPSHOTS: r"snapshot|atClusterTime|read ?concern",
    capabilities.TRANSACTION_CURSORS: r"cursor|getMore",
    capabilities.PARTIAL_OR: r"\$or\b|partial",
}


class Refusal(OperationFailure):
    """The server lacks a feature that a command needs."""

    @classmethod
    def of(cls, feature: str, hint: str = "") -> "Refusal":
        return cls(f"This server does not support {feature}{hint}", _NOT_SUPPORTED)


class ServerError(NamedTuple):
    """What the server has said about a failure."""

    code: int | None
    message: str
    position: int  # That of the failed write among the writes of its command.


def first_error(error: OperationFailure) -> ServerError:
    """The error of a failed command, or of the first failed write in it."""
    details = error.details or {}
    found = (details.get("writeErrors") or [details])[0]
    return ServerError(
        found.get("code", error.code), found.get("errmsg", str(error)), found.get("index", 0)
    )


def is_unauthorized(error: OperationFailure) -> bool:
    code, said, _ = first_error(error)
    return code == _UNAUTHORIZED or (code == _ATLAS_ERROR and "not allowed to do action" in said)


def is_throttled(error: BaseException) -> bool:
    return isinstance(error, OperationFailure) and first_error(error).code == _THROTTLED


def is_snapshot_gone(error: OperationFailure) -> bool:
    return first_error(error).code in _SNAPSHOT_GONE


def is_unindexed(error: OperationFailure) -> bool:
    """Whether a server with `notablescan` found no index for a filter."""
    code, said, _ = first_error(error)
    return code in (2, _NO_QUERY_PLAN) and bool(re.search("notablescan|No query solutions", said))


def is_failed_pipeline(error: BaseException | None) -> bool:
    """Whether a pipeline, such as a view's, has failed on some document."""
    is_final = isinstance(error, OperationFailure) and not (error.timeout or is_throttled(error))
    return is_final and bool(re.search("executor error|failed to optimize", str(error), re.I))


def is_refusal(error: OperationFailure) -> bool:
    """Whether the error says that a command needs something that the server lacks."""
    code, said, _ = first_error(error)
    return code in _ALWAYS_REFUSALS or (code in _MAYBE_REFUSALS and bool(_REFUSING.search(said)))


def refuses_comment(error: OperationFailure) -> bool:
    is_of_command = not (error.details or {}).get("writeErrors")
    is_named = re.search(r"\bcomment\b", first_error(error).message, re.IGNORECASE)
    return is_of_command and bool(is_named) and is_refusal(error)


def _blamed(error: OperationFailure, features: Set[str]) -> Set[str]:
    """The features that a refusal names. One that names none may be due to any of them."""
    code, said, _ = first_error(error)
    named = {
        feature
        for feature in features
        if re.search(_PHRASES.get(feature, rf"\b{re.escape(feature.lstrip('$'))}\b"), said, re.I)
    }
    is_vague = code in _ALWAYS_REFUSALS and "$" not in said and not refuses_comment(error)
    return named or (features if is_vague else set())


class CapabilityTracker:
    """Holds one server's `Capabilities`, and narrows them by each refusal."""

    def __init__(self) -> None:
        self.current = Capabilities()
        self.confirmed: set[str] = set()  # The features that a trial has shown to work.
        self._lock = threading.Lock()
        forks.renew(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def reset(self, known: Capabilities) -> None:
        """Forgets all that trials and refusals have shown."""
        with self._lock:
            self.current, self.confirmed = known, set()

    def learn(self, error: OperationFailure, features: Set[str] = frozenset()) -> Set[str]:
        """Take in the failure of a command with these features. Return those that it lacks."""
        lacking = _blamed(error, features) if is_refusal(error) else set()
        with self._lock:
            self.current = self.current.without(*lacking)
            if is_unindexed(error):
                self.current = self.current.without(capabilities.TABLE_SCANS)
            elif is_throttled(error):  # A throttled getMore costs its cursor.
                narrower = self.current.without(capabilities.TRANSACTION_CURSORS)
                self.current = replace(narrower, throttles=True)
        return lacking

    @contextlib.contextmanager
    def using(self, features: Callable[[], Set[str]] | str) -> Iterator[None]:
        """Wrap a command. It raises `Refusal` if the server lacks one of the command's features.

        `features` is one feature's name, or a function that lists them. The function is called
        only if the server is known to lack something, or if the command fails.
        """
        needed = (lambda: {features}) if isinstance(features, str) else features
        if self.current.lacks and (known := self.current.lacks & needed()):
            raise Refusal.of(min(known))
        try:
            yield
        except OperationFailure as error:
            if lacking := self.learn(error, needed()):
                raise Refusal.of(" or ".join(sorted(lacking))) from error
            raise

    def confirm(self, features: Set[str], trial: Callable[[], object]) -> None:
        """Run a harmless command with these features, unless they are known to work or not to.

        Afterwards `using` refuses those that the server lacks, without sending a command.
        """
        if not (features <= self.confirmed or features & self.current.lacks):
            with contextlib.suppress(OperationFailure), self.using(lambda: features):
                trial()
                self.confirmed |= features
