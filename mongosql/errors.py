"""The exception tree of PEP 249."""

import builtins
import difflib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable


class Warning(builtins.Warning):
    """Something worth knowing that did not stop the statement."""


class Error(Exception):
    """The base of every error that the driver raises."""


class InterfaceError(Error):
    """The driver was misused, such as a closed cursor or a malformed URI."""


class DatabaseError(Error):
    """The base of errors about a statement, the data or the server."""


class DataError(DatabaseError):
    """A value does not fit its column, or cannot be converted or computed."""


class OperationalError(DatabaseError):
    """The server is unreachable, refuses the user, or the statement was stopped."""


class SnapshotExpired(OperationalError):
    """The server no longer keeps the snapshot that is being read. No retry can help."""


class ScanLost(OperationalError):
    """A scan's cursor is gone, and a new cursor could miss or repeat rows."""


class HistoryLost(OperationalError):
    """The oplog no longer has the changes that are asked for."""


class IntegrityError(DatabaseError):
    """A constraint was violated."""


class InternalError(DatabaseError):
    """A fault in the driver or in DuckDB."""


class ProgrammingError(DatabaseError):
    """The SQL, a name in it, its parameters or an option is wrong."""


class NotSupportedError(DatabaseError):
    """The statement is valid, but the driver cannot run it."""


class FeatureLacking(NotSupportedError, OperationalError):
    """The server refuses something that the statement needs, and the driver has no substitute."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of an error message: a "did you mean" with the nearest known name, or a full stop."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f'; did you mean "{by_lower[nearest[0]]}"?' if nearest else "."


def warn(message: str) -> None:
    """Issue a warning that points at the nearest line of the user's own code."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    ours = itertools.takewhile(lambda name: name.partition(".")[0] == "mongosql", modules)
    warnings.warn(message, Warning, stacklevel=len(list(ours)) + 1)
