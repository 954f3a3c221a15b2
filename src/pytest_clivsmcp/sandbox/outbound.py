"""Connecting to a real host for a trial, through the user's proxy where that applies."""

import asyncio
import base64
import ipaddress
from contextlib import closing, suppress
from urllib.parse import SplitResult, unquote, urlsplit

from .._util.tunnels import Connection
from ..config.hosts import HTTP_PORT, HTTPS_PORT, Host
from ..records.base import SetupError

END_OF_HEAD = b"\r\n\r\n"

_SECONDS_BEFORE_TRYING_THE_PROXY = 2


async def connect(host: Host, client: Connection, head: bytes) -> Connection:
    """Return a connection for a client. Raise `OSError` or `SetupError` if there is none.

    `head` is the start of an HTTP request that has been read from the client already.
    """
    proxy = users_proxy(host)
    server = None
    if proxy is None:
        server = await _open(host)
    elif host.port not in (HTTP_PORT, HTTPS_PORT):
        # A database's driver knows no proxy, so the user may well reach such a port directly.
        with suppress(OSError):
            server = await asyncio.wait_for(_open(host), _SECONDS_BEFORE_TRYING_THE_PROXY)
    if server is None:
        assert proxy
        login = b""
        if proxy.username:
            secret = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            login = b"Proxy-Authorization: Basic %b\r\n" % base64.b64encode(secret)
        if host.port == HTTP_PORT:  # few proxies open a tunnel to this port
            head = head or last_request(await client.reader.readuntil(END_OF_HEAD))
            method, path, rest = head.split(b" ", 2)
            url = b"http://%b/%b" % (host.name.encode(), path.removeprefix(b"/"))
            head = b" ".join([method, url, rest.replace(b"\r\n", b"\r\n" + login, 1)])
        server = await _open(Host.of_url(proxy.geturl()), tls=proxy.scheme == "https")
        if host.port != HTTP_PORT:
            await _open_tunnel(server, host, login)
    server.writer.write(head)
    return server


async def _open_tunnel(proxy: Connection, host: Host, login: bytes) -> None:
    place = f"{host.name}:{host.port}".encode()
    proxy.writer.write(b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (place, place, login))
    status = b"nothing"
    with suppress(EOFError, IndexError):
        status = (await proxy.reader.readuntil(END_OF_HEAD)).split()[1]
    if status != b"200":
        with closing(proxy.writer):
            raise OSError(f"your proxy answered {status[:20].decode(errors='replace')}")


async def _open(host: Host, *, tls: bool = False) -> Connection:
    return Connection(*await asyncio.open_connection(host.name, host.port, ssl=tls or None))


def last_request(head: bytes) -> bytes:
    """Make a request the last of its connection, since a further one might be for another host."""
    lines = head.removesuffix(END_OF_HEAD).split(b"\r\n")
    kept = [line for line in lines if not line.lower().startswith((b"connection:", b"proxy-"))]
    return b"\r\n".join([*kept, b"Connection: close"]) + END_OF_HEAD


def users_proxy(host: Host, scheme: str | None = None) -> SplitResult | None:
    """Return the proxy for a host, if any. Raise `SetupError` for one that cannot be used."""
    from urllib.request import getproxies_environment, proxy_bypass  # slow to import

    proxies = getproxies_environment()
    scheme = scheme or ("http" if host.port == HTTP_PORT else "https")
    url = proxies.get(scheme)
    if not url or host.is_loopback or proxy_bypass(f"{host.name}:{host.port}"):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host.name) in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    with suppress(ValueError):
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    raise SetupError(f"{scheme.upper()}_PROXY is not a URL such as http://proxy.example.com:3128")
