"""Writes the protocol's replies: OK packets, column definitions and streamed rows."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from mysql_mimic import packets
from mysql_mimic.types import uint_len

from mongosql import errors
from mongosql.dbapi.bridge import activity_log
from mongosql.dbapi.bridge.charsets import UTF8, Charset
from mongosql.dbapi.bridge.columns import STORED_TEXT, TEXT, ColumnOrigin, MysqlType, mysql_type
from mongosql.dbapi.bridge.login import CAPABILITIES
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, code_of
from mongosql.dbapi.bridge.relations import Relation
from mongosql.dbapi.bridge.row_packets import ColumnPacker, packed_rows
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.dbapi.bridge.stream import PacketStream
from mongosql.engine.interface import Result, ResultSchema, Row
from mongosql.scan.client.tracing import StatementTrace, current_trace

FEW_ROWS = 100
ROWS_AT_ONCE = 10_000

Columns = Sequence[tuple[str, MysqlType, ColumnOrigin | None]]


class Outcome(NamedTuple):
    """A statement's result, and where its columns come from if that is known."""

    result: Result
    origins: Sequence[ColumnOrigin | None] = ()
    scales: Sequence[int | None] = ()  # Of times: the digits of the fraction of a second.

    @property
    def columns(self) -> Columns:
        schema = self.result.result_schema or ResultSchema((), ())
        origins = dict(enumerate(self.origins))
        scales = dict(enumerate(self.scales))
        columns = []
        for at, name in enumerate(schema.names):
            origin = origins.get(at)
            scale = scales.get(at)
            is_stored = origin and not origin.is_key
            type = mysql_type(str(schema.types[at]), STORED_TEXT if is_stored else TEXT)
            if scale is not None and type.decimals:
                type = type._replace(decimals=scale)
            columns.append((name, type, origin))
        return columns


class ReplyWriter:
    """Encodes replies and result sets onto one client's packet stream."""

    def __init__(self, stream: PacketStream, session: BridgeSession) -> None:
        self.write = stream.write
        self._write_all = stream.write_all
        self._session = session
        self._rows = 0  # Those that the current statement has sent or written.

    @contextlib.contextmanager
    def logged(self, sql: str) -> Iterator[None]:
        """Shows a statement in the process list while it runs, and then logs it."""
        session, started, code = self._session, time.monotonic(), None
        session.slot.show(sql)
        self._rows = 0
        token = current_trace.set(StatementTrace(activity_log.outline(sql)))
        try:
            yield
        except BaseException as error:
            code = (code_of(error) if isinstance(error, errors.Error) else ErrorCode.OTHER).value[0]
            raise
        finally:
            current_trace.reset(token)
            session.slot.show("")
            activity_log.record(
                session.settings.log,
                "statement",
                connection=session.slot.number,
                user=session.login.account,
                seconds=round(time.monotonic() - started, 4),
                rows=self._rows,
                error=code,
                sql=activity_log.masked(sql),
            )

    def ok(self, rows: int = 0, identity: int = 0) -> None:
        status, warnings = self._session.status(), len(self._session.warnings)
        self.write(packets.make_ok(CAPABILITIES, status, False, rows, identity, warnings))

    def end(self, flags: int = 0) -> None:
        status, warnings = self._session.status(), len(self._session.warnings)
        self.write(packets.make_eof(CAPABILITIES, status, warnings, flags))

    def definitions(self, columns: Columns, flags: int = 0) -> None:
        for name, type, origin in columns:
            self.write(type.definition(name, origin, self._session.variables.results_charset))
        if columns:
            self.end(flags)

    def fields(self, relation: Relation) -> None:
        charset = self._session.variables.results_charset
        for name, type in relation.types.items():
            origin = relation.origin(name, relation.name)
            self.write(type.definition(name, origin, charset, listing=True))
        self.end()

    def result_schema(self, columns: Columns, flags: int = 0) -> None:
        self.write(uint_len(len(columns)))
        self.definitions(columns, flags)

    def send(self, outcome: Outcome, binary: bool) -> None:
        with contextlib.closing(outcome.result) as result:
            if not result.result_schema:
                self._rows = max(result.rowcount, 0)
                self.ok(self._rows, max(result.lastrowid or 0, 0))
                return
            columns = outcome.columns
            self.result_schema(columns)
            for rows in self._payloads(result, columns, binary):
                if isinstance(rows, list):
                    for row in rows:
                        self.write(row)
                else:
                    self._write_all(rows)
        self.end()

    def rows(self, outcome: Outcome, binary: bool) -> Iterator[bytes]:
        for rows in self._payloads(outcome.result, outcome.columns, binary):
            yield from rows if isinstance(rows, list) else rows.to_pylist()

    def _payloads(
        self, result: Result, columns: Columns, binary: bool
    ) -> Iterator[list[bytes] | pa.Array]:
        """A few rows are encoded one by one, which is quicker for them."""
        reader = self._session.engine.rows(result)
        assert reader
        charset = self._session.variables.results_charset
        encoders = [type.encoder(name) for name, type, _ in columns]
        converters = [_converter(type, charset) for _, type, _ in columns]
        encode = packets.make_binary_resultrow if binary else packets.make_text_resultset_row

        def by_python(rows: Sequence[Row]) -> list[bytes]:
            self._rows += len(rows)
            if any(converters):
                pairs = (zip(converters, row, strict=True) for row in rows)
                rows = [
                    tuple(f(v) if f and v is not None else v for f, v in each) for each in pairs
                ]
            return [encode(row, encoders) for row in rows]

        def one_value(at: int, value: Any) -> bytes:
            convert = converters[at]
            row: bytes = encode([convert(value) if convert else value], encoders[at : at + 1])
            return row[2:] if binary else row  # Without the header and the bitmap of NULLs.

        if 0 <= result.rowcount <= FEW_ROWS:
            yield by_python(reader.take(None))
            return
        packers = [
            ColumnPacker(
                type,
                columns[at][1],
                functools.partial(one_value, at),
                reader.values,
                charset is UTF8,
            )
            for at, type in enumerate(reader.result_schema.types)
        ]
        for batch in reader.batches(ROWS_AT_ONCE):
            self._session.guard.check()
            self._rows += len(batch)
            yield packed_rows(batch, packers, binary)


def _converter(type: MysqlType, charset: Charset) -> Callable[[Any], Any] | None:
    if charset is UTF8 or not type.is_text:
        return type.convert
    return lambda value: charset.encode(str(type.convert(value) if type.convert else value))
