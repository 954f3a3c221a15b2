"""A loopback proxy that hands GitHub's hosts to the embedded app, and forwards nothing."""

import asyncio
import contextlib
import ssl
import threading
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import urlsplit

import trustme

from .app import PLAIN_HOST

_TLS_HOSTS = ("api.github.com", "raw.githubusercontent.com", "github.com")
_PLAIN_HOSTS = (PLAIN_HOST, f"api.{PLAIN_HOST}", f"raw.{PLAIN_HOST}")
# The ways in which a connection can end early. None of them is worth reporting.
_CONNECTION_ENDED = (
    OSError,
    ValueError,
    EOFError,
    asyncio.LimitOverrunError,
    asyncio.CancelledError,
)


class Authority(NamedTuple):
    """A certificate authority's own certificate, and a server context that it vouches for."""

    pem: bytes
    server_context: ssl.SSLContext


@cache
def certificate_authority() -> Authority:
    """Return this process's throwaway authority for GitHub's hosts."""
    issuer = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert(*_TLS_HOSTS).configure_cert(context)
    return Authority(issuer.cert_pem.bytes(), context)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Copy bytes until either side ends, then close the sink."""
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while chunk := await source.read(2**16):
            sink.write(chunk)
            await sink.drain()


async def _serve(
    from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter, app_port: int
) -> None:
    """Join one connection to the app if it is for one of GitHub's hosts, or else refuse it."""
    with contextlib.closing(to_client), contextlib.suppress(*_CONNECTION_ENDED):
        head = await from_client.readuntil(b"\r\n\r\n")
        method, target = head.decode("latin-1").split()[:2]
        if method == "CONNECT" and target.removesuffix(":443") in _TLS_HOSTS:
            to_client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await to_client.start_tls(certificate_authority().server_context)
            head = b""  # that request was for the proxy, and the app's follows it
        elif method == "CONNECT" or urlsplit(target).netloc not in _PLAIN_HOSTS:
            to_client.write(
                b"HTTP/1.1 403 This proxy forwards nothing\r\ncontent-length: 0\r\n\r\n"
            )
            return
        from_app, to_app = await asyncio.open_connection("127.0.0.1", app_port)
        to_app.write(head)
        await asyncio.gather(_copy(from_client, to_app), _copy(from_app, to_client))


@contextlib.contextmanager
def proxying(app_url: str) -> Iterator[str]:
    """Run a proxy for the app in a thread while the block runs, and yield its URL."""
    app_port = urlsplit(app_url).port or 80
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        start = asyncio.start_server(partial(_serve, app_port=app_port), "127.0.0.1", 0)
        server = asyncio.run_coroutine_threadsafe(start, loop).result()
        try:
            _, port = server.sockets[0].getsockname()
            yield f"http://127.0.0.1:{port}"
        finally:
            loop.call_soon_threadsafe(server.close)
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
