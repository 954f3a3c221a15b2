"""A loopback proxy that hands GitHub's hosts to the embedded app, and forwards nothing."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import urlsplit

import trustme

from ...._util.tunnels import Connection, Switchboard, join
from .app import PLAIN_HOST

_TLS_HOSTS = ("api.github.com", "raw.githubusercontent.com", "github.com")
_PLAIN_HOSTS = (PLAIN_HOST, f"api.{PLAIN_HOST}", f"raw.{PLAIN_HOST}")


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


async def _serve(app_port: int, client: Connection) -> None:
    """Join one connection to the app if it is for one of GitHub's hosts, or else refuse it."""
    head = await client.reader.readuntil(b"\r\n\r\n")
    method, target = head.decode("latin-1").split()[:2]
    if method == "CONNECT" and target.removesuffix(":443") in _TLS_HOSTS:
        client.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await client.writer.start_tls(certificate_authority().server_context)
        head = b""  # that request was for the proxy, and the app's follows it
    elif method == "CONNECT" or urlsplit(target).netloc not in _PLAIN_HOSTS:
        client.writer.write(
            b"HTTP/1.1 403 This proxy forwards nothing\r\ncontent-length: 0\r\n\r\n"
        )
        return
    app = Connection(*await asyncio.open_connection("127.0.0.1", app_port))
    app.writer.write(head)
    await join(client, app)


@contextlib.contextmanager
def proxying(app_url: str) -> Iterator[str]:
    """Run a proxy for the app in a thread while the block runs, and yield its URL."""
    listener = socket.create_server(("127.0.0.1", 0))
    with contextlib.closing(Switchboard()) as switchboard:
        switchboard.serve(listener, partial(_serve, urlsplit(app_url).port or 80))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
