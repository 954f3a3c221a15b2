"""A relay on loopback between an agent and its model's API. It holds the key, and counts."""

import asyncio
import concurrent.futures
import json
import os
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol
from urllib.parse import urlsplit

import httpx
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from .._util.web import serving
from ..config.hosts import Host
from ..model.replies import ApiReply
from ..records.base import SetupError
from ..records.transcript import Tokens
from ..sandbox.gateway import users_proxy
from ..store.transcripts import Event, decode_event
from .launch import Launch
from .streams import own_event

# A shell can learn the trial's key, so it must open only these paths, and not the account's files.
_MODEL_CALL = re.compile(
    r"(?:/v1)?/(?:messages|responses(?:/compact)?|chat/completions"
    r"|models/[\w-][\w.-]*:(?:generateContent|streamGenerateContent))"
)
_FREE_CALL = re.compile(r"(?:/v1)?/messages/count_tokens")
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
# How long a reply is read on after the agent has left, since most APIs tell its tokens last.
_PATIENCE_SECONDS = 3
# Anything shorter is a placeholder, and may be an ordinary word of a message.
_SHORTEST_KEY = 8


@dataclass(frozen=True)
class Api:
    """A real model's API.

    Attributes:
        headers: Further ones for each request. The agent does not learn them.
        certificate: A client certificate's file, its key's file, and that key's passphrase.
    """

    url: str
    key: str
    headers: Mapping[str, str] = field(default_factory=dict)
    certificate: tuple[str, str | None, str | None] | None = None


class Exchange(Protocol):
    """Sees one request and the events of its reply, and returns what to pass on."""

    def translate_request(self, request: Event) -> Event: ...

    def translate_event(self, event: Event) -> Event: ...


@contextmanager
def relaying(
    api: Api, launch: Launch, new_exchange: Callable[[], Exchange] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the relay's URL and a key for it alone. Afterwards, record the tokens that passed."""
    relay = _Relay(api, launch, new_exchange)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with relay.client:
            yield

    app = Starlette(routes=[Route("/{path:path}", relay, methods=["POST"])], lifespan=lifespan)
    try:
        with serving(app) as url:
            try:
                yield url, relay.key
            finally:
                concurrent.futures.wait(relay.endings, _PATIENCE_SECONDS + 1)
    finally:
        # What the API broke off is its own fault, and says nothing of the arm.
        usages = [reply.tokens.model_dump() for reply in relay.replies if not reply.failed]
        if usages:
            launch.record(own_event("relayed", requests=usages))


class _Relay:
    """An ASGI app. `replies` has the billed replies, and `endings` a future for each request."""

    def __init__(
        self, api: Api, launch: Launch, new_exchange: Callable[[], Exchange] | None
    ) -> None:
        self.key = f"trial-{secrets.token_hex(16)}"
        self.replies: list[ApiReply] = []
        self.endings: list[concurrent.futures.Future[None]] = []
        self.client = client_for(api.url, api.certificate)
        self._api = api
        self._launch = launch
        self._new_exchange = new_exchange
        # The size in bytes of the latest request whose tokens are known, and those tokens.
        self._latest = (0, Tokens())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        is_billed = bool(_MODEL_CALL.fullmatch(scope["path"]))
        if not any(self.key in value for value in request.headers.values()):
            return await _error(401, "this is not the trial's key")(scope, receive, send)
        if not (is_billed or _FREE_CALL.fullmatch(scope["path"])):
            return await _error(404, "only a model's calls are relayed")(scope, receive, send)
        try:
            body = await request.body()
        except ClientDisconnect:
            return None
        if is_billed and not self._launch.meter.allows_a_request():
            await receive()  # the agent is about to be stopped, as at its time limit
            return await Response()(scope, receive, send)

        ending: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.endings.append(ending)
        reply = ApiReply(self._model_in(body))
        passing = asyncio.ensure_future(self._pass_on(request, body, reply, send))
        agent_leaves = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([passing, agent_leaves], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait_for(passing, _PATIENCE_SECONDS)
        except TimeoutError:
            if reply.has_begun and not reply.tokens.context:
                reply.tokens = self._estimate(body)
        finally:
            agent_leaves.cancel()
            if is_billed and reply.tokens.total:
                self._latest = (len(body), reply.tokens)
                self.replies.append(reply)
                self._launch.meter.count(id(reply), reply)
            ending.set_result(None)

    def _model_in(self, body: bytes) -> str:
        """Name the request's model as prices do: with its provider, if the run's has one."""
        name = str((decode_event(body.decode(errors="replace")) or {}).get("model", ""))
        return self._launch.model if self._launch.model.endswith(name) else name

    def _estimate(self, body: bytes) -> Tokens:
        """Estimate the input of a request that was cut off, from how much it outgrew the last."""
        size, before = self._latest
        context = max(0, before.context + round((len(body) - size) / self._launch.bytes_per_token))
        cached = min(context, before.context) if before.cache_read or before.cache_write else 0
        return Tokens(input=context - cached, cache_read=cached, exact=False)

    async def _pass_on(self, request: Request, body: bytes, reply: ApiReply, send: Send) -> None:
        """Send a request to the API with the real key, and its reply to the agent."""
        exchange = self._new_exchange() if self._new_exchange else None
        if exchange:
            body = json.dumps(exchange.translate_request(json.loads(body))).encode()
        headers = httpx.Headers()
        for name, value in end_to_end(request.headers).items():
            is_a_key = name == "authorization" or name.endswith("api-key")
            headers[name] = value.replace(self.key, self._api.key) if is_a_key else value
        headers.update(self._api.headers)
        url = self._api.url.rstrip("/") + request.url.path
        query = request.url.query or None
        outgoing = self.client.build_request(
            "POST", url, params=query, content=body, headers=headers
        )
        try:
            answer = await self.client.send(outgoing, stream=True, follow_redirects=True)
        except httpx.HTTPError as error:
            failure = _error(502, f"cannot reach {Host.of_url(url)}: {error}")
            return await failure(request.scope, request.receive, send)
        reply.has_begun = answer.is_success
        lines = self._lines(answer, reply, exchange)
        response = StreamingResponse(lines, answer.status_code, end_to_end(answer.headers))
        try:
            await response.stream_response(send)
            reply.failed |= not reply.tokens.exact  # it ended before its final count
        except httpx.HTTPError:
            reply.failed = True  # the agent's connection is now closed, as the API's was
        finally:
            await answer.aclose()

    async def _lines(
        self, answer: httpx.Response, reply: ApiReply, exchange: Exchange | None
    ) -> AsyncIterator[str]:
        """Yield the API's answer as the agent is to get it, and let `reply` read it."""
        if "event-stream" not in answer.headers.get("content-type", ""):
            await answer.aread()
            _read(reply, decode_event(answer.text))
            may_quote_key = answer.is_error and len(self._api.key) >= _SHORTEST_KEY
            yield answer.text.replace(self._api.key, "[redacted]") if may_quote_key else answer.text
            return
        unfinished = ""
        async for text in answer.aiter_text():
            # httpx would also split at the Unicode line separators that JSON may hold.
            *lines, unfinished = (unfinished + text).split("\n")
            for index, line in enumerate(lines):
                event = decode_event(line[5:]) if line.startswith("data:") else None
                _read(reply, event)
                if event and exchange:
                    lines[index] = f"data: {json.dumps(exchange.translate_event(event))}"
            yield "".join(f"{line}\n" for line in lines)
        yield unfinished


def _read(reply: ApiReply, event: Event | None) -> None:
    with suppress(AttributeError, TypeError, ValueError):  # the agent's own count then stands
        reply.take(event or {})


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message}}, status)


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _DROPPED_HEADERS}


def client_for(
    url: str, certificate: tuple[str, str | None, str | None] | None = None
) -> httpx.AsyncClient:
    """Return a client that reaches this address as an agent would."""
    proxy = users_proxy(Host.of_url(url), urlsplit(url).scheme)
    return httpx.AsyncClient(
        timeout=None,  # the trial's own limit ends a request that takes too long
        verify=_tls_settings(certificate, os.environ.get("NODE_EXTRA_CA_CERTS", "")),
        proxy=proxy.geturl() if proxy else None,
        trust_env=False,
    )


@cache
def _tls_settings(
    certificate: tuple[str, str | None, str | None] | None, further_authorities: str
) -> ssl.SSLContext:
    """Trust what the agents would: the system's authorities, and those that Node is given."""
    try:
        settings = httpx.create_ssl_context()
        settings.load_default_certs()
        if certificate:
            settings.load_cert_chain(*certificate)
    except OSError as error:
        raise SetupError(
            f"cannot load a certificate ({error}): check SSL_CERT_FILE, and any client certificate"
        ) from None
    with suppress(OSError):  # Node goes on without them too
        settings.load_verify_locations(further_authorities)
    return settings
