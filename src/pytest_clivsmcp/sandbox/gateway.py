"""A trial's one way out of its closed network: what may pass, and what was refused.

A connection that may pass goes through the user's own proxy, if they have one.
"""

import array
import asyncio
import base64
import errno
import fcntl
import ipaddress
import itertools
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import psutil

from .._util.tunnels import Connection, Switchboard, join
from ..config.hosts import HTTP_PORT, HTTPS_PORT, LOCALHOST, Host
from ..records.base import SetupError
from .environment import start_script

_END_OF_HEAD = b"\r\n\r\n"

_SECONDS_BEFORE_TRYING_THE_PROXY = 2
_MOST_REFUSALS = 10_000
_MOST_HOSTS_NAMED = 5

# The files in the sandbox that send every lookup to us, by their place there.
NAME_SETTINGS = {
    Path("/etc", name): Path(__file__).with_name("etc") / name for name in ("hosts", "resolv.conf")
}
_NAME_SERVER = ("127.0.0.53", 53)
# Names get the addresses after this one, in a range that no real host has.
_OWN_ADDRESS = IPv4Address("198.18.0.1")
# A program could otherwise make us use memory, and with a pattern in `hosts` sockets, without end.
_MOST_NAMES = 10_000
_MOST_OPEN_PORTS = 400
_LOOPBACK = ("127.0.0.1", "::1")
_IPV4 = re.compile(r"\d+(\.\d+){3}")

_NS_GET_USERNS = 0xB701  # from <linux/nsfs.h>
_SIOCSIFADDR = 0x8916  # from <linux/sockios.h>
_SO_ATTACH_FILTER = 26  # from <asm-generic/socket.h>
# `ip route add local 0.0.0.0/0 dev lo`, as a netlink message: its header, route and device.
_EVERY_ADDRESS_IS_LOCAL = (
    struct.pack("IHHII", 36, 24, 0x401, 1, 0)
    + struct.pack("8BI", socket.AF_INET, 0, 0, 0, 255, 3, 254, 2, 0)
    + struct.pack("HHI", 8, 4, 1)
)
# A packet filter that keeps only the kernel's "connection refused".
_ONLY_REFUSALS = (
    (0xB1, 0, 0, 0),  # skip the IP header
    (0x50, 0, 0, 13),  # load the TCP flags
    (0x15, 0, 3, 0x14),  # drop it unless they are RST and ACK
    (0x40, 0, 0, 4),  # load the sequence number
    (0x15, 0, 1, 0),  # drop it unless that is 0
    (0x06, 0, 0, 80),  # keep
    (0x06, 0, 0, 0),  # drop
)
_DNS_HEADER_SIZE = 12
_DNS_ANSWERED, _DNS_NO_SUCH_NAME = 0x8580, 0x8583
_DNS_ASKS_FOR_IPV4 = b"\0\1\0\1"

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


class Namespace(Gateway):
    """The gateway on Linux: a network namespace with no way out, shared by a trial's processes.

    Every address in it is local. We answer its name lookups, give each name an address, and listen
    there if the name is allowed. So any program reaches it with no proxy, and with its own TLS.
    """

    def __init__(self) -> None:
        super().__init__()
        self._descriptors: list[int] = []
        self._addresses: dict[str, str] = {}
        self._starters: list[threading.Thread] = []
        self._open: set[Host] = set()

    def variables(self) -> dict[str, str]:
        return {}

    def descriptors(self) -> list[int]:
        """Return the namespaces that a process must enter, in order. The first call makes them."""
        with self._lock:
            if not self._descriptors:
                self._create()
        return self._descriptors

    def start_soon(self) -> None:
        def start() -> None:
            with suppress(OSError):  # its first user meets the error again
                self.descriptors()

        starter = threading.Thread(target=start, daemon=True)
        starter.start()
        self._starters.append(starter)

    def close(self) -> None:
        for starter in self._starters:
            starter.join()
        super().close()

    def allow(self, hosts: Iterable[Host]) -> None:
        with self._lock:
            self.descriptors()
            super().allow(hosts)
            for host in self.allowed:
                if host.name == LOCALHOST or _IPV4.fullmatch(host.name):
                    self._open_ports(host.name)

    def share(self, port: int) -> bool:
        host = Host(LOCALHOST, port)
        with self._lock:
            self.descriptors()
            inside = self._connect_inside(port)
            if inside is None:
                if host not in self._open and is_in_use(port):  # as when Docker runs the server
                    self.allow([host])
                return False
            inside.close()
            if host not in self._open:
                self._open.add(host)
                for address in _LOOPBACK:
                    with suppress(OSError):
                        listener = socket.create_server((address, port), family=_family(address))
                        self._switchboard.serve(listener, partial(self._pass_inside, port))
            return True

    def _create(self) -> None:
        """Have bubblewrap make the namespace, since some systems let nothing else do so."""
        command = [shutil.which("bwrap") or "bwrap", "--unshare-net", "--dev-bind", "/", "/"]
        command += ["/bin/sh", "-c", "echo $$; read line"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, env={}, stdin=pipe, stdout=pipe, stderr=pipe) as holder:
            assert holder.stdout and holder.stderr
            pid = holder.stdout.readline()
            if not pid:
                raise OSError(holder.stderr.read().decode(errors="replace").strip())
            network = os.open(f"/proc/{int(pid)}/ns/net", os.O_RDONLY)
        self._resources.callback(os.close, network)
        owner = fcntl.ioctl(network, _NS_GET_USERNS)
        self._resources.callback(os.close, owner)
        is_ours = os.path.samestat(os.fstat(owner), Path("/proc/self/ns/user").stat())
        descriptors = [network] if is_ours else [owner, network]

        self._channel, their_end = socket.socketpair()
        with their_end:
            passed = [their_end.fileno(), *descriptors]
            maker = start_script(
                "socket_maker.py", passed, {}, stderr=subprocess.DEVNULL, pass_fds=passed
            )
        self._resources.enter_context(maker)
        self._resources.enter_context(self._channel)
        self._set_up()
        self._descriptors = descriptors

    def _set_up(self) -> None:
        with self._socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
            kernel.send(_EVERY_ADDRESS_IS_LOCAL)
        name_server = self._socket(socket.AF_INET, socket.SOCK_DGRAM)
        # Some programs look no name up on a machine that has only loopback's address.
        alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, _OWN_ADDRESS.packed)
        fcntl.ioctl(name_server, _SIOCSIFADDR, alias)
        name_server.bind(_NAME_SERVER)
        self._switchboard.watch(name_server, self._answer_lookups(name_server))

        packets = self._socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
        code = array.array("B", b"".join(struct.pack("HBBI", *step) for step in _ONLY_REFUSALS))
        program = struct.pack("HP", len(_ONLY_REFUSALS), code.buffer_info()[0])
        packets.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        self._switchboard.watch(packets, self._note_refusals(packets))

    def _socket(
        self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        """Return a new socket that belongs to the namespace."""
        with self._lock:
            self._channel.send(bytes([family, kind, protocol]))
            error, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            raise OSError(os.strerror(error[0]) if error else "cannot enter its network namespace")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def _open_ports(self, name: str) -> None:
        """Listen at each allowed port of a name, and pass its connections on to the real host."""
        addresses = _LOOPBACK if name == LOCALHOST else [self._addresses.get(name, name)]
        with self._lock:
            for host in {Host(name, port) for port in self._ports_of(name)} - self._open:
                self._open.add(host)
                for address in addresses:
                    # The machine may have no IPv6, or the trial's own server may have the port.
                    with suppress(OSError):
                        listener = self._resources.enter_context(self._socket(_family(address)))
                        listener.bind((address, host.port))
                        listener.listen(socket.SOMAXCONN)
                        self._switchboard.serve(listener, partial(self._pass_on, host))

    def _connect_inside(self, port: int) -> socket.socket | None:
        for address in _LOOPBACK:
            with suppress(OSError), self._socket(_family(address)) as attempt:
                attempt.settimeout(1)
                attempt.connect((address, port))
                return attempt.dup()
        return None

    async def _pass_inside(self, port: int, client: Connection) -> None:
        inside = self._connect_inside(port)
        if inside is not None:
            await join(client, Connection(*await asyncio.open_connection(sock=inside)))

    async def _answer_lookups(self, name_server: socket.socket) -> None:
        while True:
            query, asker = await asyncio.get_running_loop().sock_recvfrom(name_server, 512)
            with suppress(IndexError, OSError):
                name_server.sendto(self._answer(query), asker)

    def _answer(self, query: bytes) -> bytes:
        """Answer a DNS query. A name that is not allowed has an address too, to learn the port."""
        labels = []
        end = _DNS_HEADER_SIZE
        while size := query[end]:
            labels.append(query[end + 1 : end + 1 + size].decode("latin-1").lower())
            end += 1 + size
        question = query[_DNS_HEADER_SIZE : end + 5]
        address = self._address_of(".".join(labels))
        record = b""
        if address and question.endswith(_DNS_ASKS_FOR_IPV4):
            # It points back to the question's name, and must not be cached.
            record = b"\xc0\x0c" + _DNS_ASKS_FOR_IPV4 + struct.pack("!IH", 0, 4)
            record += IPv4Address(address).packed
        flags = _DNS_ANSWERED if address else _DNS_NO_SUCH_NAME
        return query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0) + question + record

    def _address_of(self, name: str) -> str | None:
        is_own_name = name == socket.gethostname().lower() and not self._ports_of(name)
        if is_own_name or Host.at(name, None).is_loopback:
            return _LOOPBACK[0]
        if len(self._addresses) < _MOST_NAMES and not name.endswith(".arpa"):
            self._addresses.setdefault(name, str(_OWN_ADDRESS + 1 + len(self._addresses)))
        if name in self._addresses and len(self._open) < _MOST_OPEN_PORTS:
            self._open_ports(name)
        return self._addresses.get(name)

    async def _note_refusals(self, packets: socket.socket) -> None:
        while True:
            packet = await asyncio.get_running_loop().sock_recv(packets, 80)
            address = socket.inet_ntoa(packet[12:16])
            (port,) = struct.unpack_from("!H", packet, 4 * (packet[0] & 0xF))
            names = {given: name for name, given in self._addresses.items()}
            self._refuse(Host.at(names.get(address, address), port))


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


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
    for address in _LOOPBACK:
        try:
            with socket.socket(_family(address)) as probe:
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
