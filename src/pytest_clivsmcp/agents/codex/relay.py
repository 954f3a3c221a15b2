"""A relay on loopback between Codex and a server that knows only plain function tools.

It passes on each request and its reply, translated by `PlainTools`.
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
from .plain_tools import PlainTools

# These describe the connection or the body as it was, and not as it is passed on.
_DROPPED_HEADERS = {"host", "content-length", "accept-encoding", "connection"}
_BAD_GATEWAY = 502
_DISCONNECT_CHECK_SECONDS = 0.2


def relay(url: str) -> Starlette:
    """Return an app that passes /responses on to the API at `url`, with Codex's own credentials."""

    async def responses(request: Request) -> Response:
        return await _pass_on(request, url)

    return Starlette(routes=[Route("/responses", responses, methods=["POST"])])


async def _pass_on(request: Request, url: str) -> Response:
    """Send one of Codex's requests to the API, and stream the reply back."""
    tools = PlainTools()
    body = tools.translate_request(await request.json())
    headers = {key: value for key, value in request.headers.items() if key not in _DROPPED_HEADERS}
    # The trial's own limit ends a request that takes too long.
    client = httpx.AsyncClient(timeout=None, trust_env=not is_on_this_machine(url))
    outgoing = client.build_request("POST", f"{url}/responses", json=body, headers=headers)

    async def events(reply: httpx.Response) -> AsyncIterator[str]:
        try:
            async for line in _lines(reply):
                yield _translate_line(line, tools) + "\n"
        finally:
            await client.aclose()

    try:
        reply = await _unless_abandoned(client.send(outgoing, stream=True), request)
    except httpx.HTTPError as error:
        await client.aclose()
        return JSONResponse({"error": {"message": f"cannot reach {url}: {error}"}}, _BAD_GATEWAY)
    if reply is None:
        await client.aclose()
        return Response()
    content_type = reply.headers.get("content-type")
    return StreamingResponse(events(reply), reply.status_code, media_type=content_type)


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
        await asyncio.wait([task], timeout=_DISCONNECT_CHECK_SECONDS)
    return task.result()


async def _lines(reply: httpx.Response) -> AsyncIterator[str]:
    """Yield a reply's lines, split at newlines only.

    httpx would also split at the Unicode line separators that JSON may hold.
    """
    unfinished = ""
    async for text in reply.aiter_text():
        lines = (unfinished + text).split("\n")
        unfinished = lines.pop()
        for line in lines:
            yield line
    if unfinished:
        yield unfinished


def _translate_line(line: str, tools: PlainTools) -> str:
    """Translate a line of server-sent events, if it holds an event's JSON."""
    if not line.startswith("data:"):
        return line
    event = decode_event(line.removeprefix("data:"))
    if not event:
        return line
    return f"data: {json.dumps(tools.translate_event(event))}"
