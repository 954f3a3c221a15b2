"""A trial's one way out of its closed network: what may pass, and what was refused."""

import asyncio
import base64
import errno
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

_END_OF_HEAD = b"\r\n\r\n"
_MOST_REFUSALS = 10_000

_earlier_servers: set[Host] = set()


class Gateway:
    """Lets a trial's processes reach the hosts that were allowed. Nothing starts until first use.

    This class does so as a proxy on loopback. On Linux, its subclass needs no proxy.

    Attributes:
        refused: Each attempt to reach another host, in order.
    """

    def __init__(self) -> None:
        self.refused: list[Host] = []
        self.allowed: frozenset[Host] = frozenset()
        self._lock = threading.RLock()  # a trial's servers are started from threads of their own
        self._resources = ExitStack()
        self._started_switchboard: Switchboard | None = None
        self._proxy_port: int | None = None

    def close(self) -> None:
        self._resources.close()

    def allow(self, hosts: Iterable[Host]) -> None:
        with self._lock:
            self.allowed |= set(hosts)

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
                self.refused.append(Host.parse(str(host)))

    async def _act_as_proxy(self, client: Connection) -> None:
        head = await client.reader.readuntil(_END_OF_HEAD)
        method, target, rest = head.decode("latin-1").split(" ", 2)
        host = Host.of_url(f"https://{target}" if method == "CONNECT" else target)
        if host.port not in self._ports_of(host.name):
            self._refuse(host)
            client.writer.write(b"HTTP/1.1 403 Not in the trial's hosts\r\n\r\n")
        elif method == "CONNECT":
            client.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await pass_on(host, client)
        else:
            path = "/" + target.partition("//")[2].partition("/")[2]
            await pass_on(host, client, _closing(f"{method} {path} {rest}".encode("latin-1")))


async def pass_on(host: Host, client: Connection, head: bytes = b"") -> None:
    """Join a client to a host, through the user's proxy if that applies.

    `head` is the start of an HTTP request that has been read from the client already.
    """
    proxy = _users_proxy(host)
    if proxy is None or host.port not in (HTTP_PORT, HTTPS_PORT):
        # A database's driver knows no proxy, so the user reaches such a port directly if at all.
        with suppress(OSError):
            server = await _connect(host)
            proxy = None
            server.writer.write(head)
            await join(client, server)
    if proxy is None:
        return
    server = await _connect(Host.of_url(proxy.geturl()), tls=proxy.scheme == "https")
    login = b""
    if proxy.username:
        secret = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        login = b"Proxy-Authorization: Basic %b\r\n" % base64.b64encode(secret)
    with closing(server.writer):
        if host.port == HTTP_PORT:  # few proxies open a tunnel to this port
            head = head or _closing(await client.reader.readuntil(_END_OF_HEAD))
            method, path, rest = head.split(b" ", 2)
            url = b"http://%b/%b" % (host.name.encode(), path.removeprefix(b"/"))
            head = b" ".join([method, url, rest.replace(b"\r\n", b"\r\n" + login, 1)])
        else:
            place = f"{host.name}:{host.port}".encode()
            server.writer.write(
                b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (place, place, login)
            )
            if (await server.reader.readuntil(_END_OF_HEAD)).split()[1:2] != [b"200"]:
                return
        server.writer.write(head)
        await join(client, server)


def _closing(head: bytes) -> bytes:
    """Make a request the last of its connection, since a further one might be for another host."""
    lines = head.removesuffix(_END_OF_HEAD).split(b"\r\n")
    kept = [line for line in lines if not line.lower().startswith((b"connection:", b"proxy-"))]
    return b"\r\n".join([*kept, b"Connection: close"]) + _END_OF_HEAD


def _users_proxy(host: Host) -> SplitResult | None:
    from urllib.request import getproxies_environment, proxy_bypass  # slow to import

    url = getproxies_environment().get("http" if host.port == HTTP_PORT else "https")
    if not url or host.is_loopback or proxy_bypass(f"{host.name}:{host.port}"):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


async def _connect(host: Host, *, tls: bool = False) -> Connection:
    return Connection(*await asyncio.open_connection(host.name, host.port, ssl=tls or None))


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
