"""Asking an MCP server for its list of tools, over streamable HTTP."""

from collections.abc import Iterator
from contextlib import suppress

import httpx

from ..config.hosts import Host
from ..config.servers import Server
from ..store.transcripts import Event, decode_event

# The arguments of `initialize`.
GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "pytest-clivsmcp", "version": "1"},
}

_TIMEOUT_SECONDS = 20
_MOST_PAGES = 100
_SESSION_HEADER = "mcp-session-id"


def ask_for_tools(server: Server) -> Iterator[Event]:
    """Yield the server's greeting, and then its reply to `tools/list` for each page.

    A fault only ends the list. The agent has connected, perhaps in a way that we do not know.
    """
    url = server.url or ""
    client = httpx.Client(
        headers={"Accept": "application/json, text/event-stream", **server.headers},
        timeout=_TIMEOUT_SECONDS,
        trust_env=not Host.of_url(url).is_loopback,
    )
    with client, suppress(httpx.HTTPError, LookupError, TypeError):
        greeting = _ask(client, url, "initialize", GREETING)
        yield greeting
        client.headers["mcp-protocol-version"] = greeting["result"]["protocolVersion"]
        client.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        arguments: Event = {}
        for _ in range(_MOST_PAGES):
            page = _ask(client, url, "tools/list", arguments)
            yield page
            if not page["result"].get("nextCursor"):
                break
            arguments = {"cursor": page["result"]["nextCursor"]}
        if _SESSION_HEADER in client.headers:
            client.delete(url)


def _ask(client: httpx.Client, url: str, method: str, arguments: Event) -> Event:
    """Make one request, and return its reply, which may come as JSON or in a stream of events."""
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}
    with client.stream("POST", url, json=request) as response:
        if _SESSION_HEADER in response.headers:
            client.headers[_SESSION_HEADER] = response.headers[_SESSION_HEADER]
        if "event-stream" not in response.headers.get("content-type", ""):
            return decode_event(response.read().decode(errors="replace")) or {}
        for line in response.iter_lines():
            reply = decode_event(line.removeprefix("data:")) or {}
            if "result" in reply or "error" in reply:
                return reply
    return {}
