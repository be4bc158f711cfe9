"""The connections, in memory that their processes share."""

import ctypes
from collections.abc import Iterable
from enum import IntEnum

from mongosql.dbapi.bridge.refusals import Code, Refusal


class Order(IntEnum):
    NONE = 0
    STOP_STATEMENT = 1
    DISCONNECT = 2


class Seat(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_uint32),  # 0 if it is free.
        ("user", ctypes.c_int),  # A place in the list of users, from 1. 0 before the login.
        ("order", ctypes.c_int),
        ("busy", ctypes.c_bool),
    )


def same_user(seats: Iterable[Seat], own: Seat) -> list[Seat]:
    return [seat for seat in seats if seat.number and seat.user == own.user]


def kill(seats: Iterable[Seat], own: Seat, number: int, order: Order) -> None:
    found = [seat for seat in same_user(seats, own) if seat.number == number]
    if not found:
        raise Refusal(Code.UNKNOWN_CONNECTION, f"You have no connection {number}.")
    found[0].order = max(found[0].order, order)
