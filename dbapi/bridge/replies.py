"""Writes the protocol's replies: OK packets, column definitions and streamed rows."""

from collections.abc import Iterator, Sequence

from mysql_mimic import packets
from mysql_mimic.types import ServerStatus, uint_len

from mongosql.dbapi.bridge.columns import TEXT, MysqlType, mysql_type
from mongosql.dbapi.bridge.guard import ProcessGuard
from mongosql.dbapi.bridge.login import CAPABILITIES
from mongosql.dbapi.bridge.relations import Relation
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.dbapi.bridge.stream import PacketStream
from mongosql.dbapi.cursor import Cursor

ROWS_AT_ONCE = 1000

Columns = Sequence[tuple[str, MysqlType]]


def columns_of(cursor: Cursor | None) -> Columns:
    described = cursor.description if cursor else None
    return [(column.name, mysql_type(column.type_code)) for column in described or ()]


class ReplyWriter:
    """Encodes replies and result sets onto one client's packet stream."""

    def __init__(self, stream: PacketStream, session: BridgeSession, guard: ProcessGuard) -> None:
        self.write = stream.write
        self._session = session
        self._guard = guard

    def ok(self, rows: int = 0, identity: int = 0) -> None:
        status, warnings = self._session.status(), len(self._session.warnings)
        self.write(packets.make_ok(CAPABILITIES, status, False, rows, identity, warnings))

    def end(self, flags: int = 0) -> None:
        status, warnings = self._session.status(), len(self._session.warnings)
        self.write(packets.make_eof(CAPABILITIES, status, warnings, flags))

    def definitions(self, columns: Columns, flags: int = 0) -> None:
        for name, type in columns:
            self.write(type.definition(name))
        if columns:
            self.end(flags)

    def parameters(self, count: int) -> None:
        self.definitions([("?", TEXT)] * count)

    def fields(self, relation: Relation) -> None:
        for field in relation.row.fields:
            self.write(mysql_type(field.type.sql).definition(field.name, relation.name, True))
        self.end()

    def result_schema(self, columns: Columns, opens_cursor: bool = False) -> None:
        self.write(uint_len(len(columns)))
        self.definitions(columns, ServerStatus.SERVER_STATUS_CURSOR_EXISTS if opens_cursor else 0)

    def send(self, cursor: Cursor | None, binary: bool) -> None:
        if cursor is None:
            self.ok()
        elif cursor.description is None:
            self.ok(max(cursor.rowcount, 0), max(cursor.lastrowid or 0, 0))
        else:
            with cursor:
                self.result_schema(columns_of(cursor))
                for row in self.rows(cursor, binary):
                    self.write(row)
            self.end()

    def rows(self, cursor: Cursor, binary: bool) -> Iterator[bytes]:
        columns = columns_of(cursor)
        encoders = [type.encoder(name) for name, type in columns]
        conversions = [(at, type.convert) for at, (_, type) in enumerate(columns) if type.convert]
        encode = packets.make_binary_resultrow if binary else packets.make_text_resultset_row
        while chunk := self._session.fetch(cursor, ROWS_AT_ONCE):
            self._guard.check()
            for row in map(list, chunk):
                for at, convert in conversions:
                    if row[at] is not None:
                        row[at] = convert(row[at])
                yield encode(row, encoders)
