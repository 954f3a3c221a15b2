"""A trial's one way out of its closed network: what may pass, and what was refused."""

import errno
import itertools
import json
import os
import socket
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from .._util.tunnels import Connection, Switchboard, join
from ..config.hosts import HTTP_PORT, LOCALHOST, Host
from ..records.base import SetupError
from .outbound import END_OF_HEAD, connect, last_request

_MOST_REFUSALS = 10_000
_MOST_HOSTS_NAMED = 5

_earlier_servers: set[Host] = set()


class Gateway:
    """Lets a trial's processes reach the hosts that were allowed. Nothing starts until first use.

    This class does so as a proxy on loopback. On Linux, its subclass needs no proxy.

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
        """Name refused hosts, each with what would let it be reached. `listed` is `hosts` now."""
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
        head = await client.reader.readuntil(END_OF_HEAD)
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
                host, client, last_request(f"{method} {path} {rest}".encode("latin-1"))
            )

    async def _pass_on(self, host: Host, client: Connection, head: bytes = b"") -> None:
        try:
            server = await connect(host, client, head)
        except (OSError, SetupError) as error:
            if not host.is_loopback:  # a task may stop its own server on purpose
                self.unreachable[host] = str(error)
                self._refuse(host)
            return
        await join(client, server)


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
