"""A client's prepared statements, and their cursors."""

import io
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from mysql_mimic.types import ServerStatus

from mongosql.dbapi.bridge.columns import TEXT
from mongosql.dbapi.bridge.mysql import statements
from mongosql.dbapi.bridge.mysql.parser import ParsedStatement
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, FatalMysqlError, MysqlError
from mongosql.dbapi.bridge.parameters import read_values
from mongosql.dbapi.bridge.replies import ReplyWriter
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.engine.interface import Result

MAX_PARAMETERS = 65_535
WANTS_CURSOR = 1


@dataclass
class _PreparedStatement:
    """A prepared statement, with its last parameter types and its open cursor."""

    parsed: ParsedStatement
    types: bytes = b""
    # Values sent in pieces before the execution.
    sent: dict[int, bytes] = field(default_factory=dict)
    open: tuple[Result, Iterator[bytes]] | None = None

    def close_cursor(self) -> None:
        if self.open:
            self.open[0].close()
        self.open = None


class PreparedStatements:
    """One client's prepared statements, with a handler for each COM_STMT command."""

    def __init__(self, session: BridgeSession, replies: ReplyWriter) -> None:
        self._session = session
        self._replies = replies
        self._statements: dict[int, _PreparedStatement] = {}
        self._numbers = itertools.count(1)

    @property
    def has_cursor(self) -> bool:
        return any(statement.open for statement in self._statements.values())

    def prepare(self, data: bytes) -> None:
        parsed = statements.parse(
            self._session, self._session.variables.client_charset.decode(data)
        )
        if len(self._statements) >= statements.MAX_PREPARED or parsed.parameters > MAX_PARAMETERS:
            raise MysqlError(
                ErrorCode.TOO_MANY_STATEMENTS,
                f"A connection may have {statements.MAX_PREPARED:,} prepared statements, each"
                f" with {MAX_PARAMETERS:,} parameters.",
            )
        columns, number = statements.describe(self._session, parsed), next(self._numbers)
        self._statements[number] = _PreparedStatement(parsed)
        self._replies.write(struct.pack("<xIHH3x", number, len(columns), parsed.parameters))
        self._replies.definitions([("?", TEXT, None)] * parsed.parameters)
        self._replies.definitions(columns)

    def _lookup(self, data: bytes) -> _PreparedStatement:
        [number] = struct.unpack_from("<I", data)
        if number not in self._statements:
            raise MysqlError(
                ErrorCode.UNKNOWN_STATEMENT, f"There is no prepared statement {number}."
            )
        return self._statements[number]

    def add_data(self, data: bytes) -> None:
        """Handle COM_STMT_SEND_LONG_DATA.

        It has no reply, so the only way to refuse is to hang up.
        """
        number, at = struct.unpack_from("<IH", data)
        if statement := self._statements.get(number):
            statement.sent[at] = statement.sent.get(at, b"") + data[6:]
            limit = self._session.settings.max_statement
            if sum(map(len, statement.sent.values())) > limit:
                raise FatalMysqlError(
                    ErrorCode.TOO_LARGE, f"The parameters pass the limit of {limit:,} bytes."
                )

    def execute(self, data: bytes) -> None:
        statement, [flags] = self._lookup(data), struct.unpack_from("<4xB4x", data)
        statement.close_cursor()
        sent, statement.sent, count = statement.sent, {}, statement.parsed.parameters
        values, statement.types = read_values(
            io.BytesIO(data[9:]),
            count,
            statement.types,
            sent,
            self._session.variables.client_charset,
        )
        with self._replies.logged(statement.parsed.text):
            outcome = statements.run(self._session, statement.parsed, values)
            if outcome.result.result_schema and flags & WANTS_CURSOR:
                statement.open = outcome.result, self._replies.rows(outcome, binary=True)
                self._replies.result_schema(
                    outcome.columns, ServerStatus.SERVER_STATUS_CURSOR_EXISTS
                )
            else:
                self._replies.send(outcome, binary=True)

    def fetch(self, data: bytes) -> None:
        statement, [wanted] = self._lookup(data), struct.unpack("<4xI", data)
        if statement.open is None:
            raise MysqlError(ErrorCode.UNKNOWN_STATEMENT, "The statement has no open cursor.")
        try:
            for row in itertools.islice(statement.open[1], wanted):
                self._replies.write(row)
                wanted -= 1
        except BaseException:
            statement.close_cursor()  # Otherwise the next fetch would look like a normal end.
            raise
        if wanted:
            statement.close_cursor()
            self._replies.end(ServerStatus.SERVER_STATUS_LAST_ROW_SENT)
        else:
            self._replies.end(ServerStatus.SERVER_STATUS_CURSOR_EXISTS)

    def reset(self, data: bytes) -> None:
        statement = self._lookup(data)
        statement.close_cursor()
        statement.sent = {}
        self._replies.ok()

    def close(self, data: bytes) -> None:
        if statement := self._statements.pop(struct.unpack("<I", data)[0], None):
            statement.close_cursor()

    def close_all(self) -> None:
        while self._statements:
            self._statements.popitem()[1].close_cursor()
