"""A trial's one way out of its closed network: what may pass, and what was refused.

A connection that may pass goes through the user's own proxy, if they have one.
"""

import asyncio
import base64
import errno
import ipaddress
import itertools
import json
import os
import socket
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import psutil

from .._util.tunnels import Connection, Switchboard, join
from ..config.hosts import HTTP_PORT, HTTPS_PORT, LOCALHOST, Host
from ..records.base import SetupError

_END_OF_HEAD = b"\r\n\r\n"

_SECONDS_BEFORE_TRYING_THE_PROXY = 2
_MOST_REFUSALS = 10_000
_MOST_HOSTS_NAMED = 5

_earlier_servers: set[Host] = set()


class Gateway:
    """Lets a trial's processes reach the hosts that were allowed. Nothing starts until first use.

    This class is an HTTP proxy on loopback, for macOS. Linux has the subclass `Namespace`.

    Attributes:
        refused: Each attempt to reach a host that did not get through, in order.
        unreachable: Those of them that are allowed, each with why we could not connect.
    """

    def __init__(self) -> None:
        self.refused: list[Host] = []
        self.unreachable: dict[Host, str] = {}
        self.allowed: frozenset[Host] = frozenset()
        self._lock = threading.RLock()  # a trial's servers are started from threads of their own
        self._resources = ExitStack()
        self._started_switchboard: Switchboard | None = None
        self._proxy_port: int | None = None

    def close(self) -> None:
        self._resources.close()

    def start_soon(self) -> None:
        """Begin in the background whatever is slow to start."""

    def allow(self, hosts: Iterable[Host]) -> None:
        with self._lock:
            self.allowed |= set(hosts)

    def explain(self, hosts: Iterable[Host], listed: Iterable[str]) -> str:
        """Name refused hosts, and how to allow them. `listed` is the present value of `hosts`."""
        unlisted: dict[str, None] = {}
        parts = []
        for host in itertools.islice(dict.fromkeys(hosts), _MOST_HOSTS_NAMED):
            if host in self.unreachable:
                parts.append(f"{host}, which is allowed ({self.unreachable[host]})")
            else:
                unlisted[str(host)] = None
        if unlisted:
            line = f"hosts = {json.dumps(list(dict.fromkeys([*listed, *unlisted])))}"
            parts.append(
                f"{', '.join(unlisted)}: to allow that, put `{line}` at the top of experiment.toml"
            )
        return "; ".join(parts)

    def share(self, port: int) -> bool:
        """Let this process and the trial both reach a server that we start on this port.

        Return False if it is known not to be listening.
        """
        self.allow([Host(LOCALHOST, port)])
        return True

    def variables(self) -> dict[str, str]:
        """Return the variables that lead a program to the gateway."""
        with self._lock:
            if self._proxy_port is None:
                listener = socket.create_server(("127.0.0.1", 0))
                self._proxy_port = listener.getsockname()[1]
                self._switchboard.serve(listener, self._act_as_proxy)
        url = f"http://127.0.0.1:{self._proxy_port}"
        settings = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1,localhost"}
        in_lower_case = {name.lower(): value for name, value in settings.items()}
        return settings | in_lower_case | {"NODE_USE_ENV_PROXY": "1"}

    @property
    def _switchboard(self) -> Switchboard:
        with self._lock:
            if self._started_switchboard is None:
                self._started_switchboard = self._resources.enter_context(closing(Switchboard()))
            return self._started_switchboard

    def _ports_of(self, name: str) -> set[int]:
        return {port for host in self.allowed if host.covers(name) for port in host.ports}

    def _refuse(self, host: Host) -> None:
        # To find nothing at a port of this machine is no refusal. Tools look for their daemons so.
        is_there = not host.is_loopback or is_in_use(host.port or HTTP_PORT)
        if is_there and "*" not in host.name and len(self.refused) < _MOST_REFUSALS:
            with suppress(ValueError):  # what is not a host's name must not reach a message
                Host.parse(str(host))
                self.refused.append(host)

    async def _act_as_proxy(self, client: Connection) -> None:
        head = await client.reader.readuntil(_END_OF_HEAD)
        method, target, rest = head.decode("latin-1").split(" ", 2)
        host = Host.of_url(f"https://{target}" if method == "CONNECT" else target)
        if host.port not in self._ports_of(host.name):
            self._refuse(host)
            client.writer.write(b"HTTP/1.1 403 Not in the trial's hosts\r\n\r\n")
        elif method == "CONNECT":
            client.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await self._pass_on(host, client)
        else:
            path = "/" + target.partition("//")[2].partition("/")[2]
            await self._pass_on(
                host, client, _last_request(f"{method} {path} {rest}".encode("latin-1"))
            )

    async def _pass_on(self, host: Host, client: Connection, head: bytes = b"") -> None:
        try:
            server = await _connect(host, client, head)
        except (OSError, SetupError) as error:
            if not host.is_loopback:  # a task may stop its own server on purpose
                self.unreachable[host] = str(error)
                self._refuse(host)
            return
        await join(client, server)


async def _connect(host: Host, client: Connection, head: bytes) -> Connection:
    """Connect to a host for a client. Raise `OSError` or `SetupError` if that fails.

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
            head = head or _last_request(await client.reader.readuntil(_END_OF_HEAD))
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
        status = (await proxy.reader.readuntil(_END_OF_HEAD)).split()[1]
    if status != b"200":
        with closing(proxy.writer):
            raise OSError(f"your proxy answered {status[:20].decode(errors='replace')}")


async def _open(host: Host, *, tls: bool = False) -> Connection:
    return Connection(*await asyncio.open_connection(host.name, host.port, ssl=tls or None))


def _last_request(head: bytes) -> bytes:
    """Make a request the last of its connection, since a further one might be for another host."""
    lines = head.removesuffix(_END_OF_HEAD).split(b"\r\n")
    kept = [line for line in lines if not line.lower().startswith((b"connection:", b"proxy-"))]
    return b"\r\n".join([*kept, b"Connection: close"]) + _END_OF_HEAD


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


def is_in_use(port: int) -> bool:
    """Say whether a server listens at this port of loopback, without disturbing it."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            with socket.socket(family) as probe:
                if os.uname().sysname == "Linux":  # elsewhere, this would let it share the port
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((address, port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return True
        except OverflowError:  # the number is no port
            break
    return False


def own_servers() -> set[Host]:
    """Return what this process and its children serve, less what `note_earlier_servers` found.

    That is how a task's servers are known, however its fixtures start them.
    """
    return _listeners() - _earlier_servers


def note_earlier_servers() -> None:
    """Keep from all trials what is served before any task has run, such as a debugger."""
    _earlier_servers.update(_listeners())


def _listeners() -> set[Host]:
    processes = [psutil.Process()]
    hosts = set()
    while processes:
        process = processes.pop()
        with suppress(psutil.Error):
            # What a sandbox serves is in another network, and must open nothing in this one.
            if any(Path(word).parent == Path(__file__).parent for word in process.cmdline()):
                continue
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr:
                    hosts.add(Host.at(each.laddr.ip, each.laddr.port))
            processes += process.children()
    return hosts
