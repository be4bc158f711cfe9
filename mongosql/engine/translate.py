"""The one place where errors of PyMongo, DuckDB and Arrow become those of PEP 249."""

import contextlib
import re

import bson.errors
import duckdb
import pyarrow as pa
from pymongo import errors as mongo

from mongosql import errors

_UNAUTHORIZED, _AUTHENTICATION_FAILED = 13, 18
_SNAPSHOT_GONE = (239, 246, 286)  # SnapshotTooOld, SnapshotUnavailable, ChangeStreamHistoryLost
_DUCKDB: list[tuple[type[Exception], type[errors.Error]]] = [
    (duckdb.InvalidInputException, errors.DataError),
    (duckdb.ProgrammingError, errors.ProgrammingError),
    (duckdb.PermissionException, errors.ProgrammingError),
    (duckdb.DataError, errors.DataError),
    (duckdb.IntegrityError, errors.IntegrityError),
    (duckdb.NotSupportedError, errors.NotSupportedError),
    (duckdb.InternalError, errors.InternalError),
    (duckdb.Error, errors.OperationalError),
]


class translated(contextlib.AbstractContextManager[None]):
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _FOREIGN):
            raise translate(error) from error


def translate(error: Exception) -> errors.Error:
    if isinstance(error, duckdb.Error):
        return _from_duckdb(error)
    if isinstance(error, mongo.PyMongoError):
        return _from_pymongo(error)
    if isinstance(error, RecursionError):
        return errors.ProgrammingError("The statement or a value is nested too deeply.")
    return errors.DataError(_sentence(str(error)))


_FOREIGN = (
    duckdb.Error,
    mongo.PyMongoError,
    bson.errors.BSONError,
    pa.ArrowException,
    UnicodeError,
    RecursionError,
)


def _from_duckdb(error: duckdb.Error) -> errors.Error:
    kind = next(ours for theirs, ours in _DUCKDB if isinstance(error, theirs))
    message, _, place = str(error).partition("\n\nLINE ")
    message = " ".join(re.sub(r"^[A-Z][A-Za-z ]* Error: ", "", message).split())
    if isinstance(error, duckdb.PermissionException):
        message = f"{message.partition(' - ')[0]}; connect with external_access=True to allow it"
    elif isinstance(error, duckdb.OutOfMemoryException):
        message = "The query needs more memory than memory_limit allows; raise that option"
    elif isinstance(error, duckdb.ParserException) and place:
        message += f" on line {place.partition(':')[0]}"
    return kind(_sentence(message))


def _from_pymongo(error: mongo.PyMongoError) -> errors.Error:
    if isinstance(error, mongo.ConnectionFailure):
        # The rest is timeouts and the topology's description.
        cause = re.split(r" \(configured timeouts|, Timeout: ", str(error))[0]
        return errors.OperationalError(_sentence(f"Cannot reach MongoDB: {cause}"))
    if isinstance(error, mongo.InvalidOperation):
        return errors.InterfaceError(_sentence(str(error)))
    if not isinstance(error, mongo.OperationFailure):
        return errors.OperationalError(_sentence(str(error)))
    said = (error.details or {}).get("errmsg") or str(error)
    if error.code == _AUTHENTICATION_FAILED:
        said = "MongoDB refused the login; check the user name, the password and authSource"
    elif error.code == _UNAUTHORIZED:
        # The server repeats the whole command, values and all.
        what = re.sub(r"\{ (\w+): (\"[^\"]*\"|1)?.*", r"\1 \2", said, flags=re.DOTALL)
        said = f"MongoDB refused access: {what.strip()}"
    elif error.code in _SNAPSHOT_GONE:
        said = (
            "MongoDB no longer has the snapshot that is being read; it keeps one for"
            " minSnapshotHistoryWindowInSeconds, which is 300 by default"
        )
    else:
        said = f"MongoDB reports: {said}"
    return errors.OperationalError(_sentence(said))


def _sentence(text: str) -> str:
    text = text.strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def as_duckdb_error(error: Exception) -> duckdb.Error:
    """Through an Arrow stream only the text of DuckDB's error arrives."""
    if isinstance(error, duckdb.Error):
        return error
    kind = str(error).partition(" Error: ")[0].title().replace(" ", "")
    exception: type[duckdb.Error] = getattr(duckdb, f"{kind}Exception", duckdb.OperationalError)
    return exception(str(error))
