"""The one place where errors of PyMongo, DuckDB and Arrow become those of PEP 249."""

import contextlib
import re
from collections.abc import Iterator

import bson.errors
import duckdb
import pyarrow as pa
from pymongo import errors as mongo

from mongosql import errors
from mongosql.scan.client import refusals

_AUTHENTICATION_FAILED = 18
_DUPLICATE_KEY, _INVALID_DOCUMENT, _IMMUTABLE_FIELD, _WRITE_CONFLICT = 11000, 121, 66, 112
# The transaction is too large, has expired, is unknown, or has an unsupported operation.
_TRANSACTION_LIMITS = (388, 257, 290, 251, 263)
_OVERSIZED, _OVERFLOW = (10334, 17419, 17420), 15
_TOO_LARGE = "A document, or a filter with its values, is larger than MongoDB's limit of 16 MB."
_URI_WITH_USER = re.compile(r"(?:mongodb(?:\+srv)?://|\.\.\.)\S*(?:@|:[^\d\s])\S*")
# The catalog and the schemas in which the driver shows DuckDB a statement's tables.
_OWN_QUALIFIER = re.compile(r"\b__(?:statement_\d+|nested|tables)\.")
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
    """A context manager that raises PEP 249's errors in place of the libraries' own."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _FOREIGN):
            # DuckDB quotes the statement, in which a mistyped data connection has its password.
            cause = None if _URI_WITH_USER.search(str(error)) else error
            raise translate(error) from cause


def translate(error: Exception) -> errors.Error:
    if isinstance(error, duckdb.Error):
        return _from_duckdb(error)
    if isinstance(error, mongo.PyMongoError):
        return _from_pymongo(error)
    if isinstance(error, mongo.DocumentTooLarge):
        return errors.DataError(_TOO_LARGE)
    if isinstance(error, RecursionError):
        return errors.ProgrammingError("The statement or a value is nested too deeply.")
    return errors.DataError(_sentence(str(error)))


_FOREIGN = (
    duckdb.Error,
    mongo.PyMongoError,
    bson.errors.BSONError,
    pa.ArrowException,
    UnicodeError,
    OverflowError,
    RecursionError,
)


def _from_duckdb(error: duckdb.Error) -> errors.Error:
    kind = next(ours for theirs, ours in _DUCKDB if isinstance(error, theirs))
    message, _, place = str(error).partition("\n\nLINE ")
    message = " ".join(re.sub(r"^[A-Z][A-Za-z ]* Error: ", "", message).split())
    message = _OWN_QUALIFIER.sub("", message)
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
    details = error.details or {}
    if isinstance(error, mongo.BulkWriteError | mongo.WriteConcernError) and not details.get(
        "writeErrors"
    ):
        [concern, *_] = details.get("writeConcernErrors") or [details]
        return errors.OperationalError(
            _sentence(f"The write concern was not met: {concern['errmsg']}")
        )
    if isinstance(error, mongo.BulkWriteError):
        details = details["writeErrors"][0]
    code, said = details.get("code", error.code), details.get("errmsg") or str(error)
    if code == _DUPLICATE_KEY:
        place = re.sub(r".*collection: (\S+) index: (\S+).* dup key:", r"in \1 (index \2):", said)
        return errors.IntegrityError(_sentence(f"Duplicate key {place}"))
    if code == _INVALID_DOCUMENT:
        why = "; ".join(dict.fromkeys(_violations(details.get("errInfo"), "")))
        return errors.IntegrityError(_sentence(f"The collection's validator refuses a row: {why}"))
    if code == _IMMUTABLE_FIELD:
        return errors.IntegrityError("MongoDB does not let a document's _id change.")
    if code in _OVERSIZED:
        return errors.DataError(_TOO_LARGE)
    if code == _OVERFLOW and re.search("nest|depth", said):
        return errors.DataError("A document is nested more deeply than MongoDB allows.")
    if refusals.is_snapshot_gone(error):
        return errors.SnapshotExpired(
            "MongoDB no longer has the snapshot that is being read; it keeps one for"
            " minSnapshotHistoryWindowInSeconds, which is 300 by default, so raise that or read"
            " without a snapshot."
        )
    if code in _TRANSACTION_LIMITS or "in a multi-document transaction" in said:
        said = (
            f"MongoDB ended the transaction ({said.rstrip('.')}); transactions end with an"
            " election and are limited in time, size and kind, so commit sooner or connect with"
            " autocommit=True"
        )
    elif code == _WRITE_CONFLICT:
        said = "Another transaction is changing the same document; roll back and try again"
    elif code == _AUTHENTICATION_FAILED:
        said = "MongoDB refused the login; check the user name, the password and authSource"
    elif refusals.is_unauthorized(error):
        # The server repeats the whole command, values and all.
        what = re.sub(r"\{ (\w+): (\"[^\"]*\"|1)?.*", r"\1 \2", said, flags=re.DOTALL)
        said = f"MongoDB refused access: {what.strip()}"
    elif refusals.is_throttled(error):
        said = f"The server keeps refusing requests as too frequent; raise its throughput: {said}"
    elif refusals.is_unindexed(error):
        said = (
            "The server refuses a filter that no index serves (notablescan); create an index, or"
            ' connect with pushdown="off" to read the whole collection'
        )
    elif refusals.is_refusal(error):
        is_worded = isinstance(error, refusals.Refusal)
        return errors.FeatureLacking(_sentence(said if is_worded else f"MongoDB reports: {said}"))
    else:
        said = f"MongoDB reports: {said}"
    return errors.OperationalError(_sentence(said))


def _violations(details: object, field: str) -> Iterator[str]:
    if isinstance(details, list):
        for item in details:
            yield from _violations(item, field)
    elif isinstance(details, dict):
        field = ".".join(filter(None, [field, details.get("propertyName")]))
        yield from (f'"{name}" is required' for name in details.get("missingProperties", ()))
        if "reason" in details and "specifiedAs" in details:
            rule = f"{details['reason']} {details['specifiedAs']}"
            yield f"{field}: {rule}" if field else rule
        for key, inner in details.items():
            if key not in ("specifiedAs", "consideredValue", "failingDocumentId"):
                yield from _violations(inner, field)


def without_passwords(text: str) -> str:
    return _URI_WITH_USER.sub("mongodb://...", text)


def _sentence(text: str) -> str:
    text = without_passwords(text).strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def as_duckdb_error(error: Exception) -> duckdb.Error:
    """Rebuilds DuckDB's exception from its text, which is all that an Arrow stream passes on."""
    if isinstance(error, duckdb.Error):
        return error
    kind = str(error).partition(" Error: ")[0].title().replace(" ", "")
    exception: type[duckdb.Error] = getattr(duckdb, f"{kind}Exception", duckdb.OperationalError)
    return exception(str(error))
