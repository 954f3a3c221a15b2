"""Serving an ASGI app on loopback, from a thread of this process."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp


class _Server(uvicorn.Server):
    """Starts and stops on events, where uvicorn itself polls ten times a second."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(
            uvicorn.Config(
                app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=1
            )
        )
        self.ready: Future[None] = Future()
        self.stop: Future[None] = Future()

    async def main_loop(self) -> None:
        self.ready.set_result(None)
        await asyncio.wrap_future(self.stop)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn gives connections a tenth of a second, even when there is none."""
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
            return
        for server in self.servers:
            server.close()
        await self.lifespan.shutdown()

    def serve_on(self, listener: socket.socket) -> None:
        try:
            asyncio.run(self.serve([listener]))
        except SystemExit:  # how uvicorn says that the app's start-up failed
            pass
        finally:
            if not self.ready.done():
                self.ready.set_exception(RuntimeError("the app failed to start: see its log"))


@contextmanager
def serving(app: ASGIApp) -> Iterator[str]:
    """Yields the app's URL, with no slash at the end."""
    server = _Server(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Without this, each small response waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.serve_on, args=[listener], daemon=True)
        thread.start()
        try:
            server.ready.result()
            yield url
        finally:
            server.stop.set_result(None)
            thread.join(timeout=5)
