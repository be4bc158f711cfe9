"""A TCP proxy on loopback that holds a link to a speed and a round-trip time."""

import asyncio
import contextlib
import multiprocessing
import socket
import time
from collections.abc import Iterator


async def _carry(reader, writer, bytes_a_second, delay, busy):
    """`busy` holds the time until which this direction is taken, for all connections."""
    in_flight = asyncio.Queue(256)

    async def deliver():
        while item := await in_flight.get():
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
            await writer.drain()

    delivery = asyncio.create_task(deliver())
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(2**16):
            busy[0] = max(busy[0], time.monotonic()) + len(data) / bytes_a_second
            await in_flight.put((busy[0] + delay, data))
        await in_flight.put(None)
        await delivery


async def _serve(listener, port, bytes_a_second, delay):
    up, down = [0.0], [0.0]

    async def connect(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            _carry(client_reader, server_writer, bytes_a_second, delay, up),
            _carry(server_reader, client_writer, bytes_a_second, delay, down),
        )

    await (await asyncio.start_server(connect, sock=listener)).serve_forever()


def _run(*arguments):
    asyncio.run(_serve(*arguments))


@contextlib.contextmanager
def proxy(port: int, megabits: float, round_trip: float) -> Iterator[int]:
    """The port that leads to `port` over the slow link."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        arguments = listener, port, megabits * 1e6 / 8, round_trip / 2
        process = multiprocessing.get_context("spawn").Process(target=_run, args=arguments)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
