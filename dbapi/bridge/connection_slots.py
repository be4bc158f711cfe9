"""The table of connections, in memory that the server and all client processes share."""

import ctypes
import time
from enum import IntEnum

MAX_USER = 512  # bytes
MAX_SHOWN = 4096  # bytes of a statement


class KillRequest(IntEnum):
    """What a KILL has asked a connection to do. A higher value overrides a lower one."""

    NONE = 0
    STOP_STATEMENT = 1
    DISCONNECT = 2


class ServerNotices(ctypes.Structure):
    """What the server tells all client processes."""

    _fields_ = (
        ("reloads", ctypes.c_uint32),  # How often it has read its files again.
        ("flushes", ctypes.c_uint32),  # How often the shared schemas have been discarded.
        ("is_draining", ctypes.c_bool),
        ("started", ctypes.c_double),
    )


class ConnectionSlot(ctypes.Structure):
    """One connection's entry in shared memory, which KILL and SHOW PROCESSLIST use."""

    _fields_ = (
        ("number", ctypes.c_uint32),  # The connection id, or 0 if the slot is free.
        ("kill_request", ctypes.c_int),
        ("busy", ctypes.c_bool),
        ("in_transaction", ctypes.c_bool),
        ("since", ctypes.c_double),  # When it last became busy or idle.
        ("user", ctypes.c_char * MAX_USER),  # It is empty before the login.
        ("host", ctypes.c_char * 64),
        ("database", ctypes.c_char * 256),
        ("statement", ctypes.c_char * MAX_SHOWN),
    )

    def show(self, statement: str) -> None:
        self.statement = statement.replace("\0", " ").encode(errors="replace")[:MAX_SHOWN]
        self.since = time.time()
