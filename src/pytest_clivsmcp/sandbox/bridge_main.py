"""Our MCP client, on the official SDK. `bridge.py` installs both in the tool cache.

It runs on the Python of that virtualenv, and cannot import our package. Standard input has its
settings as JSON, since they hold secrets. Its argument says what to do:

    list    print what the server offers, as JSON
    serve   keep a session with the server until SIGINT, and answer `twin_main.py` on a socket
"""

import asyncio
import json
import os
import subprocess
import sys
import warnings
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import mcp_types
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

Json = dict[str, Any]

MOST_PAGES = 100
MOST_REQUEST_BYTES = 2**30


class Session:
    """One connection to the server. `is_lost` tells that only a new one can reach it again."""

    def __init__(self, settings: Json) -> None:
        self.is_lost = False
        self._settings = settings
        self._client: Client
        self._has_handshake = True
        self._last_page: Json = {}
        self._listing: Json | None = None
        self._listing_lock = asyncio.Lock()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            # The handshake comes first, since some servers end on any other first request.
            try:
                self._client = await stack.enter_async_context(self._connect("legacy"))
            except* ConnectionClosedError:
                raise
            except* MCPError:
                self._has_handshake = False
            if not self._has_handshake:
                self._client = await stack.enter_async_context(self._connect("auto"))
            yield

    @asynccontextmanager
    async def _connect(self, mode: str) -> AsyncIterator[Client]:
        """Connect with the agent's own capabilities, by which a server may choose its tools."""
        settings = self._settings

        async def roots(context: object) -> Any:
            return mcp_types.ListRootsResult(roots=[mcp_types.Root(uri=settings["root"])])

        async def cancel(context: object, question: object) -> Any:
            return mcp_types.ElicitResult(action="cancel")  # nobody is there to ask

        async with AsyncExitStack() as stack:
            client = Client(
                await transport(settings["server"], stack),
                mode=mode,
                list_roots_callback=roots if settings["has_roots"] else None,
                elicitation_callback=cancel if settings["has_elicitation"] else None,
                middleware=[self._keep_page],
                validate_tool_results=False,
            )
            yield await stack.enter_async_context(client)

    async def _keep_page(self, message: Any, call_next: Any) -> Any:
        """Keep the tools as they were sent. The SDK refuses a whole page for one odd schema."""
        result = await call_next(message)
        if message.method == "tools/list":
            self._last_page = result
        return result

    async def listing(self, *, fresh: bool = False) -> Json:
        async with self._listing_lock:
            if fresh or self._listing is None:
                self._listing = {
                    "tools": await self._tools(),
                    "instructions": self._client.instructions or "",
                    "has_resources": self._client.server_capabilities.resources is not None,
                    "only_revision": None if self._has_handshake else self._client.protocol_version,
                }
            return self._listing

    async def _tools(self) -> list[Json]:
        tools = []
        cursor = None
        for _ in range(MOST_PAGES):
            with suppress(ValidationError):
                await self._client.list_tools(cursor=cursor)
            page = self._last_page
            if not isinstance(page.get("tools"), list):
                raise ValueError("its reply to tools/list has no list of tools")
            tools += page["tools"]
            cursor = page.get("nextCursor")
            if not cursor:
                return tools
        raise ValueError(f"its list of tools has over {MOST_PAGES} pages")

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one request of the twin's command, or cancel it if the command ends first."""
        with suppress(ValueError, OSError):
            work = asyncio.create_task(self._reply_to(json.loads(await reader.readline())))
            command_ends = asyncio.create_task(reader.read())
            await asyncio.wait([work, command_ends], return_when=asyncio.FIRST_COMPLETED)
            command_ends.cancel()
            if not work.cancel():
                writer.write(json.dumps(work.result()).encode())
                await writer.drain()
        writer.close()

    async def _reply_to(self, request: Json) -> Json:
        try:
            return await self._ask_server(request)
        except Exception as error:  # an agent, too, shows the model whatever went wrong
            self.is_lost |= isinstance(error, SessionNotFoundError)
            return {"failure": describe(error)}

    async def _ask_server(self, request: Json) -> Json:
        client = self._client
        match request:
            case {"call": str(name), "arguments": dict(arguments)}:
                return as_json(await client.call_tool(name, arguments))
            case {"read": str(uri)}:
                return as_json(await client.read_resource(uri))
            case {"list": "resources"}:
                found = await all_pages(client.list_resources, "resources")
                with suppress(MCPError):  # a server need have no templates
                    found += await all_pages(client.list_resource_templates, "resourceTemplates")
                return {"resources": found}
        listing = await self.listing(fresh=request["list"] == "fresh tools")
        return {**listing, **self._settings["for_the_command"]}


async def transport(server: Json, stack: AsyncExitStack) -> Any:
    if server["command"]:
        program, *arguments = server["command"]
        variables = {**os.environ, **server["env"]}
        return StdioServerParameters(command=program, args=arguments, env=variables)
    headers = server["headers"]
    if server["headers_helper"]:
        headers = headers | json.loads(
            subprocess.check_output(server["headers_helper"], shell=True)
        )
    if server["type"] == "sse":
        return sse_client(server["url"], headers, sse_read_timeout=None, max_sse_event_size=None)

    import httpx2  # the SDK's own HTTP client

    # The trial's time limit ends a call that takes too long.
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
    return streamable_http_client(
        server["url"], http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
    )


async def all_pages(ask: Any, key: str) -> list[Json]:
    found = []
    cursor = None
    for _ in range(MOST_PAGES):
        page = as_json(await ask(cursor=cursor))
        found += page[key]
        cursor = page.get("nextCursor")
        if not cursor:
            break
    return found


def as_json(result: Any) -> Json:
    return dict(result.model_dump(mode="json", by_alias=True, exclude_none=True))


def describe(error: BaseException) -> str:
    """Word an error in one line, without the groups in which tasks wrap it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    words = str(error) or type(error).__name__
    if isinstance(error, MCPError) and error.error.data is not None:
        words += f" {json.dumps(error.error.data, ensure_ascii=False)}"
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        words += f": {describe(error.__cause__)}"
    return " ".join(words.split())


async def print_listing(settings: Json) -> None:
    session = Session(settings)
    async with session.open():
        print(json.dumps(await session.listing()), flush=True)


async def serve(settings: Json) -> None:
    """Answer the twin's commands, and connect again whenever the agent would have."""
    ended_marker = Path(settings["ended_marker"])
    waiting: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
    listener = None
    while True:
        session = Session(settings)
        async with session.open(), asyncio.TaskGroup() as answers:
            await session.listing()
            ended_marker.unlink(missing_ok=True)
            # The socket's file tells the plugin that the server is ready.
            listener = listener or await asyncio.start_unix_server(
                lambda *streams: waiting.put_nowait(streams),
                settings["socket"],
                limit=MOST_REQUEST_BYTES,
            )
            while True:
                streams = await waiting.get()
                if session.is_lost or (settings["restarts_servers"] and ended_marker.exists()):
                    waiting.put_nowait(streams)
                    break
                answers.create_task(session.answer(*streams))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # that agents' capabilities are deprecated
    action = {"list": print_listing, "serve": serve}[sys.argv[1]]
    try:
        asyncio.run(action(json.load(sys.stdin)))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        sys.exit(describe(error))
