"""A relay on loopback between Codex and a server that knows only plain function tools.

Codex offers an MCP server as one `namespace` tool, and patches as a `custom` tool. Servers other
than OpenAI's drop or garble both, so the model would have a shell and no MCP tool. The relay
offers each as a function, and turns the model's calls back into the form that Codex expects.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Coroutine

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ...store.transcripts import decode_event
from ..ollama import is_on_this_machine
from ..rehearsal.usage import Json

_TEXT_ARGUMENT = "input"
# These describe the connection or the body as it was, and not as it is passed on.
_OWN_HEADERS = {"host", "content-length", "accept-encoding", "connection"}


class PlainTools:
    """Translates one request, and the reply to it."""

    def __init__(self) -> None:
        self._namespaced: dict[str, tuple[str, str]] = {}
        self._custom: set[str] = set()

    def request(self, body: Json) -> Json:
        tools = []
        for tool in body.get("tools") or []:
            tools += self._functions(tool)
        items = [_as_plain_item(item) for item in body["input"]]
        return body | {"tools": tools, "input": items}

    def _functions(self, tool: Json) -> list[Json]:
        if tool["type"] == "namespace":
            functions = []
            for member in tool["tools"]:
                name = _joined(tool["name"], member["name"])
                self._namespaced[name] = tool["name"], member["name"]
                functions.append(member | {"name": name})
            return functions
        if tool["type"] == "custom":
            self._custom.add(tool["name"])
            return [_taking_text(tool)]
        return [tool]

    def event(self, event: Json) -> Json:
        """Codex takes the model's calls from the events that carry an item."""
        item = event.get("item")
        if not isinstance(item, dict) or item.get("type") != "function_call":
            return event
        if item.get("name") in self._namespaced:
            namespace, name = self._namespaced[item["name"]]
            return event | {"item": item | {"namespace": namespace, "name": name}}
        if item.get("name") in self._custom:
            arguments = decode_event(item.get("arguments") or "") or {}
            text = str(arguments.get(_TEXT_ARGUMENT, ""))
            return event | {"item": item | {"type": "custom_tool_call", "input": text}}
        return event


def _joined(namespace: str, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}"


def _taking_text(tool: Json) -> Json:
    """A custom tool as a function of one string."""
    grammar = (tool.get("format") or {}).get("definition", "")
    text = {"type": "string", "description": f"Text in this grammar:\n{grammar}"}
    return {
        "type": "function",
        "name": tool["name"],
        "description": f"Give {tool['name']} its text in `{_TEXT_ARGUMENT}`.",
        "parameters": {
            "type": "object",
            "properties": {_TEXT_ARGUMENT: text},
            "required": [_TEXT_ARGUMENT],
        },
    }


def _as_plain_item(item: Json) -> Json:
    """A message, an earlier call or its output, in the form that any server knows."""
    item = dict(item)
    # Codex's own prompt and its list of skills have this role, which a chat template may skip.
    if item.get("role") == "developer":
        item["role"] = "system"
    if namespace := item.pop("namespace", None):
        item["name"] = _joined(namespace, item["name"])
    if item.get("type") == "custom_tool_call":
        item["type"] = "function_call"
        item["arguments"] = json.dumps({_TEXT_ARGUMENT: item.pop("input")})
    if item.get("type") == "custom_tool_call_output":
        item["type"] = "function_call_output"
    output = item.get("output")
    if isinstance(output, list) and all("text" in part for part in output):
        item["output"] = "\n".join(part["text"] for part in output)
    return item


def relay(url: str) -> Starlette:
    """An app that passes /responses on to the API at `url`, with Codex's own credentials."""

    async def responses(request: Request) -> Response:
        tools = PlainTools()
        body = tools.request(await request.json())
        headers = {k: v for k, v in request.headers.items() if k not in _OWN_HEADERS}
        # The trial's own limit ends a request that takes too long.
        client = httpx.AsyncClient(timeout=None, trust_env=not is_on_this_machine(url))
        sent = client.build_request("POST", f"{url}/responses", json=body, headers=headers)

        async def events(reply: httpx.Response) -> AsyncIterator[str]:
            try:
                async for line in _lines(reply):
                    yield _translated(line, tools) + "\n"
            finally:
                await client.aclose()

        try:
            reply = await _unless_abandoned(client.send(sent, stream=True), request)
        except httpx.HTTPError as error:
            await client.aclose()
            return JSONResponse({"error": {"message": f"cannot reach {url}: {error}"}}, 502)
        if reply is None:
            await client.aclose()
            return Response()
        content_type = reply.headers.get("content-type")
        return StreamingResponse(events(reply), reply.status_code, media_type=content_type)

    return Starlette(routes=[Route("/responses", responses, methods=["POST"])])


async def _unless_abandoned(
    sending: Coroutine[None, None, httpx.Response], request: Request
) -> httpx.Response | None:
    """Wait for the server's reply, or give up when Codex does.

    A local server would go on reading a stopped trial's prompt, in the next trial's time.
    """
    task = asyncio.ensure_future(sending)
    while not task.done():
        if await request.is_disconnected():
            task.cancel()
            return None
        await asyncio.wait([task], timeout=0.2)
    return task.result()


async def _lines(reply: httpx.Response) -> AsyncIterator[str]:
    """httpx would also split at the Unicode line separators that JSON may hold."""
    unfinished = ""
    async for text in reply.aiter_text():
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            yield line
    if unfinished:
        yield unfinished


def _translated(line: str, tools: PlainTools) -> str:
    if line.startswith("data:") and (event := decode_event(line.removeprefix("data:"))):
        return f"data: {json.dumps(tools.event(event))}"
    return line
