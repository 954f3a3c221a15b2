"""A loopback proxy that hands GitHub's hosts to the embedded app, and forwards nothing."""

import asyncio
import contextlib
import ssl
import threading
from collections.abc import Iterator
from functools import cache, partial
from urllib.parse import urlsplit

import trustme

from .app import PLAIN_HOST

_TLS_HOSTS = ("api.github.com", "raw.githubusercontent.com", "github.com")
_PLAIN_HOSTS = (PLAIN_HOST, f"api.{PLAIN_HOST}", f"raw.{PLAIN_HOST}")


@cache
def authority() -> tuple[bytes, ssl.SSLContext]:
    """A throwaway certificate authority, and a server context that it vouches for."""
    issuer, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert(*_TLS_HOSTS).configure_cert(context)
    return issuer.cert_pem.bytes(), context


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while chunk := await source.read(2**16):
            sink.write(chunk)
            await sink.drain()


async def _serve(client: asyncio.StreamReader, back: asyncio.StreamWriter, app_port: int) -> None:
    ended = (OSError, ValueError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
    with contextlib.closing(back), contextlib.suppress(*ended):
        head = await client.readuntil(b"\r\n\r\n")
        method, target = head.decode("latin-1").split()[:2]
        if method == "CONNECT" and target.removesuffix(":443") in _TLS_HOSTS:
            back.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await back.start_tls(authority()[1])
            head = b""
        elif method == "CONNECT" or urlsplit(target).netloc not in _PLAIN_HOSTS:
            back.write(b"HTTP/1.1 403 This proxy forwards nothing\r\ncontent-length: 0\r\n\r\n")
            return
        app, onward = await asyncio.open_connection("127.0.0.1", app_port)
        onward.write(head)
        await asyncio.gather(_copy(client, onward), _copy(app, back))


@contextlib.contextmanager
def proxying(app_url: str) -> Iterator[str]:
    """Yields the proxy's URL."""
    port = urlsplit(app_url).port or 80
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        start = asyncio.start_server(partial(_serve, app_port=port), "127.0.0.1", 0)
        server = asyncio.run_coroutine_threadsafe(start, loop).result()
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(server.close)
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
