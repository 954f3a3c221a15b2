"""A relay on loopback between an agent and its model's API, which sees what passes both ways."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ..store.transcripts import Event, decode_event
from .ollama import is_on_this_machine

# These describe the connection or the body as it was, and not as it is passed on.
_DROPPED_HEADERS = {
    "host",
    "connection",
    "content-length",
    "content-encoding",
    "accept-encoding",
    "transfer-encoding",
    "date",
    "server",
}
_BAD_GATEWAY = 502
_DISCONNECT_CHECK_SECONDS = 0.2


class Exchange(Protocol):
    """Sees one request and the events of its reply, and returns what to pass on."""

    def translate_request(self, request: Event) -> Event: ...

    def translate_event(self, event: Event) -> Event: ...


def relay(url: str, new_exchange: Callable[[], Exchange]) -> Starlette:
    """Return an app that passes requests on to the API at `url`, with the agent's credentials."""
    certificates = httpx.create_ssl_context()
    # An agent that runs on Node would trust these too.
    further_certificates = os.environ.get("NODE_EXTRA_CA_CERTS", "")
    if os.path.isfile(further_certificates):  # noqa: PTH113 - the name may be empty
        certificates.load_verify_locations(further_certificates)
    # The trial's own limit ends a request that takes too long.
    client = httpx.AsyncClient(
        timeout=None, verify=certificates, trust_env=not is_on_this_machine(url)
    )

    async def respond(request: Request) -> Response:
        return await _pass_on(request, client, url, new_exchange())

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with client:
            yield

    return Starlette(routes=[Route("/{path:path}", respond, methods=["POST"])], lifespan=lifespan)


async def _pass_on(
    request: Request, client: httpx.AsyncClient, url: str, exchange: Exchange
) -> Response:
    """Send one of the agent's requests to the API, and stream the reply back."""
    outgoing = client.build_request(
        "POST",
        url + request.url.path,
        params=request.url.query or None,
        content=json.dumps(exchange.translate_request(await request.json())),
        headers=_headers_to_pass_on(request.headers),
    )

    async def events(reply: httpx.Response) -> AsyncIterator[str]:
        try:
            async for line in _lines(reply):
                yield _translate_line(line, exchange) + "\n"
        finally:
            await reply.aclose()

    try:
        reply = await _unless_abandoned(client.send(outgoing, stream=True), request)
    except httpx.HTTPError as error:
        return JSONResponse({"error": {"message": f"cannot reach {url}: {error}"}}, _BAD_GATEWAY)
    if reply is None:
        return Response()
    return StreamingResponse(events(reply), reply.status_code, _headers_to_pass_on(reply.headers))


def _headers_to_pass_on(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _DROPPED_HEADERS}


async def _unless_abandoned(
    sending: Coroutine[None, None, httpx.Response], request: Request
) -> httpx.Response | None:
    """Wait for the server's reply, or give up when the agent does.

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


def _translate_line(line: str, exchange: Exchange) -> str:
    """Translate a line of server-sent events, if it holds an event's JSON."""
    if not line.startswith("data:"):
        return line
    event = decode_event(line.removeprefix("data:"))
    if not event:
        return line
    return f"data: {json.dumps(exchange.translate_event(event))}"
