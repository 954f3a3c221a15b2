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
    """A uvicorn server that starts and stops without delay.

    Plain uvicorn looks for a request to stop ten times a second, and then sleeps for another tenth
    of a second. To learn that it has started, a caller must poll too. Trials start and stop their
    own servers, so each trial would pay for those waits.

    Attributes:
        ready: Done when the server accepts connections, or with an exception if it cannot start.
        stop: Set its result to stop the server.
    """

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=1
        )
        super().__init__(config)
        self.ready: Future[None] = Future()
        self.stop: Future[None] = Future()

    async def main_loop(self) -> None:
        """Wait for `stop`, in place of uvicorn's polling loop."""
        self.ready.set_result(None)
        await asyncio.wrap_future(self.stop)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Shut down, skipping uvicorn's wait for connections to close if there are none."""
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
            return
        for server in self.servers:
            server.close()
        await self.lifespan.shutdown()

    def serve_on(self, listener: socket.socket) -> None:
        """Serve until stopped. This is what the server's thread runs."""
        try:
            asyncio.run(self.serve([listener]))
        except SystemExit:
            pass  # This is how uvicorn says that the app's start-up failed.
        finally:
            if not self.ready.done():
                self.ready.set_exception(RuntimeError("the app failed to start: see its log"))


@contextmanager
def serving(app: ASGIApp) -> Iterator[str]:
    """Serve an app on a free port, and yield its URL with no slash at the end."""
    server = _Server(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Without this, each small response waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.serve_on, args=[listener], daemon=True)
        thread.start()
        try:
            server.ready.result()
            yield f"http://127.0.0.1:{port}"
        finally:
            server.stop.set_result(None)
            thread.join(timeout=5)
