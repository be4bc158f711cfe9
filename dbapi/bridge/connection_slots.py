"""The connections, in memory that their processes share."""

import ctypes
from collections.abc import Iterable
from enum import IntEnum

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError


class Order(IntEnum):
    NONE = 0
    STOP_STATEMENT = 1
    DISCONNECT = 2


class ConnectionSlot(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_uint32),  # 0 if it is free.
        ("user", ctypes.c_int),  # A place in the list of users, from 1. 0 before the login.
        ("order", ctypes.c_int),
        ("busy", ctypes.c_bool),
    )


def same_user(slots: Iterable[ConnectionSlot], own: ConnectionSlot) -> list[ConnectionSlot]:
    return [slot for slot in slots if slot.number and slot.user == own.user]


def kill(slots: Iterable[ConnectionSlot], own: ConnectionSlot, number: int, order: Order) -> None:
    found = [slot for slot in same_user(slots, own) if slot.number == number]
    if not found:
        raise MysqlError(ErrorCode.UNKNOWN_CONNECTION, f"You have no connection {number}.")
    found[0].order = max(found[0].order, order)
