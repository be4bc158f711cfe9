"""The table of connections, in memory that the server and all client processes share."""

import ctypes
from collections.abc import Iterable
from enum import IntEnum

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError


class KillRequest(IntEnum):
    """What a KILL has asked a connection to do. A higher value overrides a lower one."""

    NONE = 0
    STOP_STATEMENT = 1
    DISCONNECT = 2


class ConnectionSlot(ctypes.Structure):
    """One connection's entry in shared memory, which KILL and SHOW PROCESSLIST use."""

    _fields_ = (
        ("number", ctypes.c_uint32),  # The connection id, or 0 if the slot is free.
        ("user", ctypes.c_int),  # The 1-based index in the list of users, or 0 before the login.
        ("kill_request", ctypes.c_int),
        ("busy", ctypes.c_bool),
    )


def same_user(slots: Iterable[ConnectionSlot], own: ConnectionSlot) -> list[ConnectionSlot]:
    return [slot for slot in slots if slot.number and slot.user == own.user]


def kill(
    slots: Iterable[ConnectionSlot], own: ConnectionSlot, number: int, request: KillRequest
) -> None:
    found = [slot for slot in same_user(slots, own) if slot.number == number]
    if not found:
        raise MysqlError(ErrorCode.UNKNOWN_CONNECTION, f"You have no connection {number}.")
    found[0].kill_request = max(found[0].kill_request, request)
