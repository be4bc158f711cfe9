"""MySQL's error codes, and the driver's errors as MySQL error packets."""

import re
from enum import Enum

from mongosql import errors
from mongosql.dbapi.bridge.charsets import UTF8, Charset


class ErrorCode(Enum):
    """A MySQL error number with its SQLSTATE."""

    TOO_MANY_CONNECTIONS = 1040, "08004"
    OUT_OF_MEMORY = 1041, "HY001"
    ACCESS_DENIED = 1045, "28000"
    UNKNOWN_COMMAND = 1047, "08S01"
    CONSTRAINT = 1048, "23000"
    UNKNOWN_DATABASE = 1049, "42000"
    AMBIGUOUS = 1052, "23000"
    UNKNOWN_COLUMN = 1054, "42S22"
    DUPLICATE = 1062, "23000"
    SYNTAX = 1064, "42000"
    UNKNOWN_CONNECTION = 1094, "HY000"
    OTHER = 1105, "HY000"
    UNKNOWN_CHARSET = 1115, "42000"
    UNKNOWN_TABLE = 1146, "42S02"
    TOO_LARGE = 1153, "08S01"
    UNKNOWN_VARIABLE = 1193, "HY000"
    FORBIDDEN = 1227, "42000"
    WRONG_VALUE = 1231, "42000"
    UNSUPPORTED = 1235, "42000"
    OPERAND_COLUMNS = 1241, "21000"
    UNKNOWN_STATEMENT = 1243, "HY000"
    READ_ONLY = 1290, "HY000"
    UNKNOWN_SAVEPOINT = 1305, "42000"
    INTERRUPTED = 1317, "70100"
    DATA = 1366, "22000"
    TOO_MANY_STATEMENTS = 1461, "42000"
    MALFORMED = 1835, "HY000"
    TIMEOUT = 3024, "HY000"
    INSECURE = 3159, "HY000"


class MysqlError(errors.OperationalError):
    """An error that the client receives with a specific MySQL code."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class FatalMysqlError(MysqlError):
    """An error after which the connection is closed."""


_CODES: list[tuple[type[errors.Error], str, ErrorCode]] = [
    (errors.ProgrammingError, "There is no column", ErrorCode.UNKNOWN_COLUMN),
    (errors.ProgrammingError, "", ErrorCode.SYNTAX),
    (errors.IntegrityError, "Duplicate key", ErrorCode.DUPLICATE),
    (errors.IntegrityError, "", ErrorCode.CONSTRAINT),
    (errors.DataError, "", ErrorCode.DATA),
    (errors.NotSupportedError, "", ErrorCode.UNSUPPORTED),
    (errors.OperationalError, ".* its timeout", ErrorCode.TIMEOUT),
    (errors.OperationalError, ".* more memory", ErrorCode.OUT_OF_MEMORY),
]
MAX_MESSAGE = 500  # characters; the C client's buffer


def code_of(error: errors.Error) -> ErrorCode:
    fitting = (
        c for kind, start, c in _CODES if isinstance(error, kind) and re.match(start, str(error))
    )
    return error.code if isinstance(error, MysqlError) else next(fitting, ErrorCode.OTHER)


def error_packet(error: errors.Error, charset: Charset = UTF8) -> bytes:
    number, state = code_of(error).value
    text = f"#{state}{str(error)[:MAX_MESSAGE]}"
    return b"\xff" + number.to_bytes(2, "little") + charset.encode(text)
