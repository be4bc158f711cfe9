"""A relay in front of a real server, which can lose a reply after the command has run."""

import contextlib
import socket
import socketserver
import threading
import time

_ZSTD = b"\x020\0\x05\0\0\0zstd\0"  # As the first item of a handshake's list.


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    compresses = False  # So that it can read every message, also if a busy machine seems far.

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Link)
        self.upstream = upstream
        self.uri = f"mongodb://127.0.0.1:{self.server_address[1]}/?directConnection=true&serverMonitoringMode=poll"
        self.doomed = set()
        self.lost = []
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def lose_first_reply_to(self, *commands):
        self.doomed = set(commands)

    def answer(self, request, ask):
        """The reply to a message, or None to drop the connection. `ask` sends one to the server."""
        reply = ask(request)
        # After the header, the flags, the section's kind, the length and a type.
        command = request[26:].partition(b"\0")[0].decode(errors="replace")
        if command not in self.doomed:
            return reply
        self.doomed.remove(command)
        self.lost.append(command)
        return None

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Distant(Relay):
    """Answers as late as a server in another region. It notes how each message was compressed."""

    compresses = True

    def __init__(self, upstream):
        super().__init__(upstream)
        self.compressors = []  # MongoDB's number for each, or None.

    def answer(self, request, ask):
        is_compressed = int.from_bytes(request[12:16], "little") == 2012
        self.compressors.append(request[24] if is_compressed else None)
        time.sleep(0.006)
        return super().answer(request, ask)


class _Link(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(self.server.upstream) as server,
            server.makefile("rb") as replies,
        ):

            def ask(request):
                if not self.server.compresses:  # No compressor is agreed on.
                    request = request.replace(_ZSTD, _ZSTD.replace(b"zstd", b"none"))
                server.sendall(request)
                return _message(replies)

            while (request := _message(self.rfile)) and (reply := self.server.answer(request, ask)):
                self.wfile.write(reply)


def _message(stream):
    length = stream.read(4)
    return length and length + stream.read(int.from_bytes(length, "little") - 4)
