"""Passing TCP connections on, from a thread of this process."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import NamedTuple

# The ways in which a connection can end early. None of them is worth reporting.
_CONNECTION_ENDED = (OSError, ValueError, EOFError, asyncio.LimitOverrunError)


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Switchboard:
    """Runs coroutines in a thread of its own. `close` cancels them, and closes their sockets."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._sockets: list[socket.socket] = []
        self._stop: Future[None] = Future()
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)
        self._thread.start()

    async def _run(self) -> None:
        self._loop.set_result(asyncio.get_running_loop())
        await asyncio.wrap_future(self._stop)

    def close(self) -> None:
        self._stop.set_result(None)
        self._thread.join(timeout=2)
        for each in self._sockets:
            each.close()

    def watch(self, watched: socket.socket, work: Coroutine[None, None, None]) -> None:
        """Start the coroutine that reads this socket. Any thread may call this."""
        watched.setblocking(False)
        self._sockets.append(watched)
        self._loop.result().call_soon_threadsafe(self._start, work)

    def serve(
        self, listener: socket.socket, handler: Callable[[Connection], Awaitable[None]]
    ) -> None:
        """Give each connection to the handler, and close it afterwards."""

        async def handle(client: socket.socket) -> None:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            reader = asyncio.StreamReader()
            writers: list[asyncio.StreamWriter] = []
            # A protocol with a callback counts as a server's, which matters if TLS is started.
            protocol = asyncio.StreamReaderProtocol(reader, lambda _, new: writers.append(new))
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, client)
            connection = Connection(reader, writers[0])
            with closing(connection.writer), suppress(*_CONNECTION_ENDED):
                await handler(connection)

        async def accept() -> None:
            while True:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
                self._start(handle(client))

        self.watch(listener, accept())

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop itself holds a task only weakly
        task.add_done_callback(self._tasks.discard)


async def join(client: Connection, server: Connection) -> None:
    """Copy bytes both ways until both sides have ended, and close the server's side."""
    with closing(server.writer):
        await asyncio.gather(_copy(client, server), _copy(server, client))


async def _copy(source: Connection, sink: Connection) -> None:
    while chunk := await source.reader.read(2**16):
        sink.writer.write(chunk)
        await sink.writer.drain()
    if sink.writer.can_write_eof():
        sink.writer.write_eof()
    else:
        sink.writer.close()
