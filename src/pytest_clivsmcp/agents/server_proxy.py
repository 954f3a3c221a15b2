"""A proxy on loopback in front of an HTTP MCP server, which applies an arm's overrides."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from .._util.web import serving
from ..records.base import SetupError
from ..sandbox.overrides_main import overridden
from .relay import client_for, end_to_end

_END_OF_EVENT = re.compile(rb"(\r\n\r\n|\n\n|\r\r)")


@contextmanager
def overriding(url: str, overrides: dict[str, Any]) -> Iterator[str]:
    """Yield the host and port that stand for those of `url`."""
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
