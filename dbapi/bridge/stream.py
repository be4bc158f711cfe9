"""MySQL's packet framing on a socket."""

import contextlib
import select
import socket
import ssl
import threading
import time

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, FatalMysqlError
from mongosql.dbapi.bridge.row_packets import framed
from mongosql.dbapi.column_text import text_bytes

MAX_PACKET = 0xFFFFFF  # bytes; a packet of this size is continued by the next one
WRITE_TIMEOUT = 60  # seconds, as MySQL's net_write_timeout
SEND_AT = 2**16


class PacketStream:
    """Reads and writes MySQL packets. Unlike mysql-mimic's stream, it limits size and time."""

    def __init__(self, peer: socket.socket) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._peer = peer
        self._sequence = 0
        self._unsent = bytearray()
        self.lock = threading.RLock()  # The guard's thread may write a final error.

    def read(self, limit: int, deadline: float, command: bool = False) -> bytes:
        """Read one message.

        An oversized `command` is drained, so that its sender gets the error.
        """
        self.flush()
        parts, total, size = [], 0, MAX_PACKET
        while size == MAX_PACKET and total <= 4 * max(limit, MAX_PACKET if command else 0):
            header = self._read_exactly(4, deadline)
            size, self._sequence = int.from_bytes(header[:3], "little"), header[3] + 1
            total += size
            for start in range(0, size if command or total <= limit else 0, SEND_AT):
                part = self._read_exactly(min(size - start, SEND_AT), deadline)
                if total <= limit:
                    parts.append(part)
        if total > limit:
            raise FatalMysqlError(
                ErrorCode.TOO_LARGE, f"The message is larger than the limit of {limit:,} bytes."
            )
        return b"".join(parts)

    def _read_exactly(self, size: int, deadline: float) -> bytes:
        """Read `size` bytes and no more, so that plaintext cannot pass for data sent under TLS."""
        data = bytearray()
        while len(data) < size:
            self._peer.settimeout(max(deadline - time.monotonic(), 1e-3))
            if not (part := self._peer.recv(size - len(data))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    def write(self, message: bytes) -> None:
        with self.lock:
            for start in range(0, len(message) + 1, MAX_PACKET):
                part = message[start : start + MAX_PACKET]
                self._unsent += (len(part) | self._sequence % 256 << 24).to_bytes(4, "little")
                self._unsent += part
                self._sequence += 1
            if len(self._unsent) >= SEND_AT:
                self.flush()

    def write_all(self, messages: pa.Array) -> None:
        if pc.max(pc.binary_length(messages)).as_py() >= MAX_PACKET:
            for message in messages:
                self.write(message.as_py())
            return
        with self.lock:
            self._unsent += text_bytes(framed(messages, self._sequence))
            self._sequence += len(messages)
            self.flush()

    def flush(self, timeout: float = WRITE_TIMEOUT) -> None:
        with self.lock:
            unsent, self._unsent = self._unsent, bytearray()
            self._peer.settimeout(timeout)
            self._peer.sendall(unsent)

    def start_tls(self, context: ssl.SSLContext) -> None:
        self._peer = context.wrap_socket(self._peer, server_side=True)

    def has_hung_up(self) -> bool:
        if not hasattr(select, "POLLRDHUP") or self._peer.fileno() < 0:
            return False
        poll = select.poll()
        poll.register(self._peer, select.POLLRDHUP)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._peer.close()

    def hang_up(self) -> None:
        """Shut the socket down from any thread, which makes a waiting read fail."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._peer, socket.SHUT_RD)
