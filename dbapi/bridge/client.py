"""Serves one client: logs it in, and then runs its commands."""

import contextlib
import functools
import logging
import signal
import socket
import struct
import time
import traceback
from collections.abc import Callable

from mysql_mimic.types import Commands

from mongosql import errors
from mongosql.dbapi.bridge import activity_log
from mongosql.dbapi.bridge.connection_slots import ConnectionSlot, KillRequest
from mongosql.dbapi.bridge.guard import ProcessGuard
from mongosql.dbapi.bridge.login import log_in
from mongosql.dbapi.bridge.mysql import statements
from mongosql.dbapi.bridge.mysql.variables import IDLE_TIMEOUT
from mongosql.dbapi.bridge.mysql_errors import (
    ErrorCode,
    FatalMysqlError,
    MysqlError,
    code_of,
    error_packet,
)
from mongosql.dbapi.bridge.prepared import PreparedStatements
from mongosql.dbapi.bridge.replies import ReplyWriter
from mongosql.dbapi.bridge.session import BridgeSession, ServerShare
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream
from mongosql.engine.interface import translated

log = logging.getLogger("mongosql.bridge")

_STATEMENTS = (Commands.COM_QUERY, Commands.COM_STMT_EXECUTE)
_MALFORMED = FatalMysqlError(ErrorCode.MALFORMED, "The packet is malformed.")


def serve_client(
    peer: socket.socket, settings: BridgeSettings, share: ServerShare, slot: ConnectionSlot
) -> bool:
    """Returns whether all the client's work has ended, so that the process can serve another."""
    session, is_stuck = None, False
    with contextlib.suppress(OSError), contextlib.closing(PacketStream(peer)) as stream:
        record = functools.partial(
            activity_log.record, settings.log, connection=slot.number, host=slot.host.decode()
        )
        with contextlib.closing(ProcessGuard(stream, settings, slot, share.notices)) as guard:
            try:
                login = log_in(stream, settings, slot.number)
                session = BridgeSession(settings, login, share, slot, guard)
                session.use(login.database or session.database)
                record("login", user=login.account, database=session.database)
                _CommandLoop(stream, session).run()
            except (errors.Error, struct.error, OverflowError) as error:
                failure = error if isinstance(error, errors.Error) else _MALFORMED
                user = session.login.account if session else getattr(error, "user", None)
                record("refusal", user=user, error=code_of(failure).value[0])
                stream.write(error_packet(failure))
                stream.flush()
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It would interrupt the clean-up.
                if session:
                    is_stuck = session.is_stuck()
                    session.close()
    return not is_stuck


class _CommandLoop:
    """Reads a logged-in client's commands and dispatches each to its handler."""

    def __init__(self, stream: PacketStream, session: BridgeSession) -> None:
        self._stream = stream
        self._session = session
        self._replies = ReplyWriter(stream, session)
        self._prepared = prepared = PreparedStatements(session, self._replies)
        self._commands: dict[int, Callable[[bytes], object]] = {
            Commands.COM_QUERY: self._query,
            Commands.COM_PING: lambda _: self._replies.ok(),
            Commands.COM_STATISTICS: self._statistics,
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
        while self._session.slot.kill_request != KillRequest.DISCONNECT:
            message = self._stream.read(limit, time.monotonic() + IDLE_TIMEOUT, command=True)
            if not message or message[0] == Commands.COM_QUIT:
                return
            self._session.guard.timeout = self._session.variables.timeout
            with self._session.guard:
                self._handle(message[0], message[1:])
                self._session.slot.in_transaction = (
                    self._session.is_in_transaction or self._prepared.has_cursor
                )
                self._stream.flush()

    def _handle(self, command: int, data: bytes) -> None:
        try:
            if command not in self._commands:
                raise MysqlError(
                    ErrorCode.UNKNOWN_COMMAND, f"The bridge has no command {command:#04x}."
                )
            with translated():
                if command in _STATEMENTS and not self._prepared.has_cursor:
                    self._session.follow_server()
                self._commands[command](data)
        except (FatalMysqlError, OSError, struct.error):
            raise
        except errors.Error as error:
            if self._session.is_stuck():
                raise FatalMysqlError(
                    getattr(error, "code", ErrorCode.INTERRUPTED), str(error)
                ) from error
            self._stream.write(error_packet(error, self._session.variables.results_charset))
        except Exception as error:
            number = self._session.slot.number
            place = "".join(traceback.format_tb(error.__traceback__))  # Its text may have values.
            log.error(
                "A command of connection %s has failed with %s:\n%s", number, type(error), place
            )
            message = "The bridge has failed on this statement; its log says why."
            self._stream.write(error_packet(MysqlError(ErrorCode.OTHER, message)))

    def _query(self, data: bytes) -> None:
        with self._replies.logged(sql := self._decoded(data)):
            self._replies.send(statements.run(self._session, sql, ()), binary=False)

    def _decoded(self, data: bytes) -> str:
        return self._session.variables.client_charset.decode(data)

    def _statistics(self, data: bytes) -> None:
        uptime = int(time.time() - self._session.share.notices.started)
        self._stream.write(f"Uptime: {uptime}  Threads: {len(self._session.own_slots())}".encode())

    def _use(self, data: bytes) -> None:
        self._session.use(self._decoded(data))
        self._replies.ok()

    def _list_fields(self, data: bytes) -> None:
        relation = self._session.relation("", self._decoded(data.partition(b"\0")[0]))
        self._replies.fields(relation)

    def _kill(self, data: bytes) -> None:
        [number] = struct.unpack("<I", data)
        self._session.kill(number, KillRequest.DISCONNECT)
        self._replies.ok()

    def _reset(self, data: bytes) -> None:
        self._prepared.close_all()
        self._session.reset()
        self._replies.ok()
