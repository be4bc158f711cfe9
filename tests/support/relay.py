"""A relay in front of a real server, which can lose a reply after the command has run."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Link)
        self.upstream = upstream
        self.uri = f"mongodb://127.0.0.1:{self.server_address[1]}/?directConnection=true&serverMonitoringMode=poll"
        self.doomed = set()
        self.lost = []
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def lose_first_reply_to(self, *commands):
        self.doomed = set(commands)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Link(socketserver.StreamRequestHandler):
    def handle(self):
        relay = self.server
        with (
            contextlib.suppress(OSError),
            socket.create_connection(relay.upstream) as server,
            server.makefile("rb") as replies,
        ):
            while request := _message(self.rfile):
                server.sendall(request)
                reply = _message(replies)
                # After the header, the flags, the section's kind, the length and a type.
                command = request[26:].partition(b"\0")[0].decode(errors="replace")
                if command in relay.doomed:
                    relay.doomed.remove(command)
                    relay.lost.append(command)
                    return
                self.wfile.write(reply)


def _message(stream):
    length = stream.read(4)
    return length and length + stream.read(int.from_bytes(length, "little") - 4)
