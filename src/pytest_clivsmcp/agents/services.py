"""What we keep running beside an agent: HTTP servers, their proxies, and a twin's bridge.

Each starts before the agent, with the trial's folder, variables and confinement.
"""

import copy
import dataclasses
import math
import re
import shutil
import socket
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from .._util.text import most_telling_line, one_line
from .._util.web import serving
from ..config.servers import Server
from ..records.base import SetupError
from ..sandbox import bridge, twin_main
from ..sandbox.overrides_main import overridden
from ..sandbox.prepared_arm import ArmEnvironment
from ..sandbox.process import AgentExit, Cue
from ..store.redaction import Redactor
from . import mcp_client
from .launch import Launch
from .relay import client_for, end_to_end

_START_SECONDS = 60
_POLL_SECONDS = 0.02
_LINES_KEPT = 50
# Puts all that a program prints in one stream, in order.
_WITH_ONE_STREAM = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"]
_END_OF_EVENT = re.compile(rb"(\r\n\r\n|\n\n|\r\r)")


@dataclasses.dataclass(frozen=True)
class Services:
    """What runs beside one agent. `launch` has the ports at which the agent finds it."""

    launch: Launch
    servers: list["_Process"]
    bridges: list["_Process"]

    def dead_server(self) -> str | None:
        """Describe a server that has ended by itself, which is the arm's own doing."""
        ended = [server for server in self.servers if not server.is_serving]
        if mcp_client.ended_marker(self.launch.folder).exists():
            ended += self.bridges
        return ended[0].describe("stopped during the trial") if ended else None

    def dead_bridge(self) -> str | None:
        """Describe a bridge that has ended although its server had not, which is our fault."""
        for process in self.bridges:
            if not (process.is_serving or self.dead_server()):
                return process.describe("was cut off, since the twin's bridge stopped")
        return None


@contextmanager
def services_for(launch: Launch) -> Iterator[Services]:
    """Start all that the arm needs, and stop it afterwards. Raise `SetupError` if it fails."""
    ports = {}
    for name, server in launch.prepared_arm.all_servers.items():
        if server.is_started_by_us:
            ports[name] = _free_port()
    if ports or launch.arm.is_bridged:
        # An agent may hand its tool a file in /tmp, as it can with a server that it starts itself.
        shared_tmp = launch.folder.root / "shared-tmp"
        shared_tmp.mkdir(exist_ok=True)
        launch = dataclasses.replace(launch, ports=ports, shared_tmp=shared_tmp)
    servers = []
    bridges = []
    with ExitStack() as stack:
        proxies = {}
        for name, server in launch.all_servers.items():
            if server.url and (overrides := launch.prepared_arm.overrides(name)):
                proxies[name] = stack.enter_context(overriding(server.url, overrides))
        if proxies:
            launch = dataclasses.replace(launch, proxies=proxies)
        for name, server in launch.all_servers.items():
            if server.is_started_by_us:
                servers.append(_start_http_server(launch, name, server, stack))
            if launch.arm.is_bridged:
                bridges.append(_start_bridge(launch, name, server.as_reached(), stack))
        yield Services(launch, servers, bridges)


def _free_port() -> int:
    """Return a port that is free now. A server that loses it to another ends, which is noticed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _start_http_server(launch: Launch, name: str, server: Server, stack: ExitStack) -> "_Process":
    _require_program(launch, name, server)
    local = server.without_cwd()
    process = _Process(launch, name, server, [local.command or "", *local.args], env=server.env)
    stack.enter_context(process)
    address = urlsplit(server.url or "")
    port = address.port or 0

    def is_listening() -> bool:
        if launch.prepared_arm.has_closed_network and not launch.folder.gateway.share(port):
            return False
        try:
            socket.create_connection((address.hostname, port), timeout=1).close()
        except OSError:
            return False
        return True

    process.wait_until(is_listening, "did not listen on ${PORT}")
    return process


def _start_bridge(launch: Launch, name: str, server: Server, stack: ExitStack) -> "_Process":
    _require_program(launch, name, server)
    command = mcp_client.client_command("serve")
    settings = mcp_client.client_settings(launch, launch.behind_overrides(name, server))
    process = _Process(launch, name, server, command, env={}, stdin=settings)
    stack.enter_context(process)
    process.wait_until((launch.folder.home / twin_main.SOCKET).exists, "did not connect")
    return process


def _require_program(launch: Launch, name: str, server: Server) -> None:
    search_path = server.env.get("PATH", launch.prepared_arm.search_path)
    if server.command and not shutil.which(server.command, path=search_path):
        raise SetupError(f"the MCP server {name} needs {server.command}, which is not a program")


class _Process:
    """One server, or the bridge with its server. A thread watches it from entry to exit."""

    def __init__(
        self,
        launch: Launch,
        name: str,
        server: Server,
        command: list[str],
        *,
        env: dict[str, str],
        stdin: str = "",
    ) -> None:
        self._launch = launch
        self._name = name
        self._server = server
        self._last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._should_stop = threading.Event()
        self._ending = AgentExit(code=None)
        self._is_ready: Callable[[], bool] = lambda: False
        self._thread = threading.Thread(target=self._run, args=(command, env, stdin))

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._should_stop.set()
        self._thread.join()

    @property
    def is_serving(self) -> bool:
        return self._is_ready() and self._thread.is_alive()

    def wait_until(self, is_ready: Callable[[], bool], problem: str) -> None:
        """Wait for it to start. Raise `SetupError` with this problem if it does not."""
        self._is_ready = is_ready
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_serving:
            if not self._thread.is_alive():
                raise SetupError(f"{self.describe(problem)}; {self._advice()}")
            if time.monotonic() > deadline:
                fault = self.describe(f"{problem} within {_START_SECONDS} s")
                raise SetupError(
                    "; ".join(filter(None, [fault, self._launch.advice_on_refusals()]))
                )
            time.sleep(_POLL_SECONDS)

    def describe(self, problem: str) -> str:
        """Describe a problem with the server, and quote its last output."""
        message = f"the MCP server {self._name} {problem}"
        output = "\n".join([*self._last_lines.copy(), self._ending.stderr]).strip()
        if not output:
            return message
        secrets = ArmEnvironment(self._launch.prepared_arm, self._launch.trial_env).secrets()
        said = most_telling_line(Redactor(secrets).text(output))
        return f"{message}; it last said: {one_line(said, 300)}"

    def _advice(self) -> str:
        refusals = self._launch.advice_on_refusals()
        if refusals:
            return refusals
        if not self._server.command:
            return "check its `url` and `headers`"
        advice = "its command must stay running"
        if self._launch.prepared_arm.is_confined:
            advice += ", and if it needs a file that confinement hides, add its folder to `expose`"
        return advice

    def _run(self, command: list[str], env: dict[str, str], stdin: str) -> None:
        # Outside Linux, the end of any command kills every process that has the folder's id.
        folder = copy.copy(self._launch.folder)
        folder.id = f"{folder.id}-{id(self)}"
        launch = dataclasses.replace(
            self._launch, folder=folder, timeout=math.inf, record=self._record
        )
        try:
            shown = launch.prepared_arm.visibility.shown([], [self._server])
            if launch.arm.is_bridged:
                shown.add(bridge.client_script())
            self._ending = launch.execute(
                [*_WITH_ONE_STREAM, *command],
                env=launch.unhiding_env | env,
                stdin=stdin,
                poll=self._poll,
                expose=shown,
            )
        except (OSError, SetupError) as error:
            self._last_lines.append(str(error))

    def _record(self, line: str) -> bool:
        self._last_lines.append(line)
        return not self._should_stop.is_set()

    def _poll(self) -> Cue | None:
        return "stop" if self._should_stop.is_set() else None


@contextmanager
def overriding(url: str, overrides: dict[str, Any]) -> Iterator[str]:
    """Serve a proxy for `url` that applies the arm's overrides. Yield its host and port."""
    try:
        client = client_for(url)
    except ValueError:
        raise SetupError("an MCP server's `url` is not an address") from None
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # they are the agent's
    server = urlsplit(url)

    def as_local(address: str) -> str | None:
        """Return the path of an address that the server gives, unless that is another host's."""
        parts = urlsplit(urljoin(url, address))
        if (parts.hostname, parts.port) != (server.hostname, server.port):
            return None
        return parts._replace(scheme="", netloc="").geturl()

    def rewritten(event: bytes) -> bytes:
        lines = event.splitlines()
        others = [line for line in lines if not line.startswith(b"data:")]
        data = b"\n".join(line[5:].removeprefix(b" ") for line in lines if line not in others)
        new = overridden(data, overrides)
        if re.search(rb"(?m)^event: ?endpoint\r?$", event):  # where the SSE transport takes calls
            new = (as_local(data.decode()) or data.decode()).encode()
        return event if new == data else b"\n".join([*others, b"data: " + new])

    async def body_of(answer: httpx.Response) -> AsyncIterator[bytes]:
        try:
            if "event-stream" not in answer.headers.get("content-type", ""):
                yield overridden(await answer.aread(), overrides)
                return
            unfinished = bytearray()
            # The agent sees the stream end, as it would without us.
            with suppress(httpx.HTTPError):
                async for chunk in answer.aiter_bytes():
                    searched = max(0, len(unfinished) - 3)
                    unfinished += chunk
                    while end := _END_OF_EVENT.search(unfinished, searched):
                        yield rewritten(bytes(unfinished[: end.start()])) + bytes(end[0])
                        unfinished = unfinished[end.end() :]
                        searched = 0
            yield bytes(unfinished)
        finally:
            await answer.aclose()

    async def pass_on(request: Request) -> Response:
        path = request.scope["raw_path"].decode("latin-1")
        outgoing = client.build_request(
            request.method,
            server._replace(path=path, query=request.url.query).geturl(),
            content=await request.body(),
            headers=end_to_end(request.headers),
        )
        try:
            answer = await client.send(outgoing, stream=True)
        except httpx.HTTPError as error:
            return PlainTextResponse(f"cannot reach {server.hostname}: {error}", 502)
        headers = end_to_end(answer.headers)
        if answer.has_redirect_location:
            target = urljoin(str(outgoing.url), headers["location"])
            headers["location"] = as_local(target) or ""
            if not headers["location"]:  # there, the agent would get the server's own texts
                await answer.aclose()
                advice = f"it has moved to {urlsplit(target).hostname}: put that in its `url`"
                return PlainTextResponse(advice, 502)
        return StreamingResponse(body_of(answer), answer.status_code, headers)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with client:
            yield

    route = Route("/{path:path}", pass_on, methods=["GET", "POST", "DELETE"])
    with serving(Starlette(routes=[route], lifespan=lifespan)) as address:
        yield urlsplit(address).netloc
