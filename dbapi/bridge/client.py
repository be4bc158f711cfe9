"""One client's process: its login, and then the commands of the protocol."""

import contextlib
import logging
import os
import signal
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

from mysql_mimic.types import Commands

from mongosql import errors
from mongosql.dbapi.bridge import seats, statements
from mongosql.dbapi.bridge.guard import Guard
from mongosql.dbapi.bridge.login import log_in
from mongosql.dbapi.bridge.parsing import Parsed, decoded
from mongosql.dbapi.bridge.prepared import PreparedStatements
from mongosql.dbapi.bridge.refusals import Code, Fatal, Refusal, error_packet
from mongosql.dbapi.bridge.replies import Replies
from mongosql.dbapi.bridge.seats import Order, Seat
from mongosql.dbapi.bridge.session import Session
from mongosql.dbapi.bridge.settings import Settings
from mongosql.dbapi.bridge.stream import Stream
from mongosql.dbapi.bridge.variables import IDLE
from mongosql.engine.translate import translated

log = logging.getLogger("mongosql.bridge")

_MALFORMED = Fatal(Code.MALFORMED, "The packet is malformed.")


def attend(
    peer: socket.socket, settings: Settings, all: Sequence[Seat], at: int, folder: str
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server decides when to end.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    logging.getLogger("sqlglot").disabled = True  # It would log the client's SQL.
    tempfile.tempdir = folder
    with contextlib.suppress(OSError):
        stream, seat = Stream(peer), all[at]
        guard = Guard(stream, settings, seat)
        try:
            response = log_in(stream, settings, seat.number)
            seat.user = list(settings.users).index(response.user) + 1
            with contextlib.closing(Session(settings, response.user, all, seat, guard)) as session:
                session.use(response.database or session.database)
                _Client(stream, session, guard).run()
        except (Refusal, struct.error, OverflowError) as error:
            stream.write(error_packet(error if isinstance(error, Refusal) else _MALFORMED))
            stream.flush()
    os._exit(0)  # Without waiting for a thread that is stuck in DuckDB.


class _Client:
    def __init__(self, stream: Stream, session: Session, guard: Guard) -> None:
        self._stream = stream
        self._session = session
        self._guard = guard
        self._replies = Replies(stream, session, guard)
        self._prepared = prepared = PreparedStatements(session, self._replies)
        self._commands: dict[int, Callable[[bytes], object]] = {
            Commands.COM_QUERY: self._query,
            Commands.COM_PING: lambda _: self._replies.ok(),
            Commands.COM_INIT_DB: self._use,
            Commands.COM_FIELD_LIST: self._list_fields,
            Commands.COM_PROCESS_KILL: self._kill,
            Commands.COM_RESET_CONNECTION: self._reset,
            Commands.COM_STMT_PREPARE: prepared.prepare,
            Commands.COM_STMT_SEND_LONG_DATA: prepared.add_data,
            Commands.COM_STMT_EXECUTE: prepared.execute,
            Commands.COM_STMT_FETCH: prepared.fetch,
            Commands.COM_STMT_RESET: prepared.reset,
            Commands.COM_STMT_CLOSE: prepared.close,
        }

    def run(self) -> None:
        self._replies.ok()
        limit = self._session.settings.max_statement
        while self._session.seat.order != Order.DISCONNECT:
            message = self._stream.read(limit, time.monotonic() + IDLE, command=True)
            if not message or message[0] == Commands.COM_QUIT:
                return
            with self._guard:
                self._handle(message[0], message[1:])
                self._stream.flush()

    def _handle(self, command: int, data: bytes) -> None:
        try:
            if command not in self._commands:
                raise Refusal(Code.UNKNOWN_COMMAND, f"The bridge has no command {command:#04x}.")
            with translated():
                self._commands[command](data)
        except (Fatal, OSError, struct.error):
            raise
        except errors.Error as error:
            if self._session.is_stuck():
                raise Fatal(getattr(error, "code", Code.INTERRUPTED), str(error)) from error
            self._stream.write(error_packet(error))
        except Exception:
            log.exception("A command of connection %s has failed.", self._session.seat.number)
            message = "The bridge has failed on this statement; its log says why."
            self._stream.write(error_packet(Refusal(Code.OTHER, message)))

    def _query(self, data: bytes) -> None:
        self._replies.send(statements.run(self._session, Parsed(data), ()), binary=False)

    def _use(self, data: bytes) -> None:
        self._session.use(decoded(data))
        self._replies.ok()

    def _list_fields(self, data: bytes) -> None:
        relation = self._session.relation("", decoded(data.partition(b"\0")[0]))
        self._replies.fields(relation)

    def _kill(self, data: bytes) -> None:
        [number] = struct.unpack("<I", data)
        seats.kill(self._session.seats, self._session.seat, number, Order.DISCONNECT)
        self._replies.ok()

    def _reset(self, data: bytes) -> None:
        self._prepared.close_all()
        self._session.reset()
        self._replies.ok()
