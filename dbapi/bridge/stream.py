"""Packets on a socket. Unlike mysql-mimic's stream, it has limits of size and time."""

import contextlib
import select
import socket
import ssl
import threading
import time

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, FatalMysqlError

FULL = 0xFFFFFF  # bytes of a packet that another continues
WRITE_PATIENCE = 60  # seconds, as MySQL's net_write_timeout
SEND_AT = 2**16


class PacketStream:
    def __init__(self, peer: socket.socket) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._peer = peer
        self._sequence = 0
        self._unsent = bytearray()
        self.lock = threading.RLock()  # The guard has the last word from its own thread.

    def read(self, limit: int, deadline: float, command: bool = False) -> bytes:
        """A `command` past the limit is read and dropped, so that its sender hears why."""
        self.flush()
        parts, total, size = [], 0, FULL
        while size == FULL and total <= 4 * max(limit, FULL if command else 0):
            header = self._exactly(4, deadline)
            size, self._sequence = int.from_bytes(header[:3], "little"), header[3] + 1
            total += size
            for start in range(0, size if command or total <= limit else 0, SEND_AT):
                part = self._exactly(min(size - start, SEND_AT), deadline)
                parts += [part] * (total <= limit)
        if total > limit:
            raise FatalMysqlError(
                ErrorCode.TOO_LARGE, f"The message is larger than the limit of {limit:,} bytes."
            )
        return b"".join(parts)

    def _exactly(self, size: int, deadline: float) -> bytes:
        """It never reads ahead, so nothing that came before TLS can pass for what came after."""
        data = bytearray()
        while len(data) < size:
            self._peer.settimeout(max(deadline - time.monotonic(), 1e-3))
            if not (part := self._peer.recv(size - len(data))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    def write(self, message: bytes) -> None:
        with self.lock:
            for start in range(0, len(message) + 1, FULL):
                part = message[start : start + FULL]
                self._unsent += (len(part) | self._sequence % 256 << 24).to_bytes(4, "little")
                self._unsent += part
                self._sequence += 1
            if len(self._unsent) >= SEND_AT:
                self.flush()

    def flush(self, patience: float = WRITE_PATIENCE) -> None:
        with self.lock:
            unsent, self._unsent = self._unsent, bytearray()
            self._peer.settimeout(patience)
            self._peer.sendall(unsent)

    def start_tls(self, context: ssl.SSLContext) -> None:
        self._peer = context.wrap_socket(self._peer, server_side=True)

    def has_hung_up(self) -> bool:
        if not hasattr(select, "POLLRDHUP") or self._peer.fileno() < 0:
            return False
        poll = select.poll()
        poll.register(self._peer, select.POLLRDHUP)
        return bool(poll.poll(0))

    def hang_up(self) -> None:
        """From any thread. A read that is waiting fails."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._peer, socket.SHUT_RD)
