"""The embedded GitHub as a Starlette app, and the proxy that leads GitHub's host names to it."""

import asyncio
import contextlib
import json
import re
import socket
import ssl
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import trustme
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ...._util.text import compact_json
from ...._util.tunnels import Connection, Switchboard, join
from . import code_routes, issue_routes, repo_routes, search  # noqa: F401 (each adds to ROUTES)
from .graphql_api import answer_query, load_schema
from .payloads import API
from .routing import ROUTES, Call
from .state import Refusal, Token, World

# The host that stands in for github.com where programs cannot be made to trust our certificate.
PLAIN_HOST = "github.localhost"
_TLS_HOSTS = ("api.github.com", "raw.githubusercontent.com", "github.com")
_PLAIN_HOSTS = (PLAIN_HOST, f"api.{PLAIN_HOST}", f"raw.{PLAIN_HOST}")

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
# What GitHub Enterprise Server puts before a path: /api/v3, or /api before /graphql.
_ENTERPRISE_PREFIX = re.compile(r"^/api(/v3|(?=/graphql))")
# Handlers look these up without checking, so a KeyError for one means that the client left it out.
_REQUIRED_FIELDS = {
    "base",
    "body",
    "content",
    "head",
    "labels",
    "message",
    "mode",
    "name",
    "names",
    "path",
    "q",
    "ref",
    "sha",
    "title",
    "tree",
}


def github_app(world: World, schema_file: Path) -> ASGIApp:
    """Return an app that serves this account. The schema is read at the first GraphQL request."""

    async def respond(request: Request) -> Response:
        try:
            call = _read_call(world, request, await request.body())
            content: object
            if call.path == "/graphql":
                body = call.body if isinstance(call.body, dict) else {}
                content = answer_query(load_schema(schema_file), world, call.token, body)
            else:
                content = _dispatch(call, request.method.replace("HEAD", "GET"))
            return _response(request, content, call.status, call.headers)
        except Refusal as refusal:
            error = {
                "message": str(refusal),
                "documentation_url": "https://docs.github.com/rest",
                "status": str(refusal.status),
            }
            return _response(request, error, refusal.status, {})

    app = Starlette(routes=[Route("/{path:path}", respond, methods=_METHODS)])

    async def behind_a_proxy(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("http://"):  # a plain proxy is sent the whole URL
            scope["path"] = urlsplit(scope["path"]).path or "/"
        await app(scope, receive, send)

    return behind_a_proxy


def _read_call(world: World, request: Request, content: bytes) -> Call:
    """Return the request as handlers take it. Refuse it if its host, token or JSON is wrong."""
    host = request.headers.get("host", "")
    path = _ENTERPRISE_PREFIX.sub("", request.scope["path"]).rstrip("/") or "/"
    if host.startswith("raw."):
        path = f"/raw{path}"
    elif host == "github.com":
        world.note_gap("github.com itself: git over HTTPS, and its pages")
        raise Refusal(501, "The embedded GitHub serves only its API")
    token = _authenticate(world, request, path)
    try:
        body = json.loads(content or "{}")
    except ValueError:
        raise Refusal(400, "Problems parsing JSON") from None
    accept = request.headers.get("accept", "")
    return Call(world, token, path, dict(request.query_params), body, accept)


def _authenticate(world: World, request: Request, path: str) -> Token:
    """Return the request's token. A signed link to a log or a file needs none of its own."""
    is_signed_log = path.startswith("/signed/")
    is_signed_file = path.startswith("/raw/") and "token" in request.query_params
    if is_signed_log or is_signed_file:
        return Token("", {"contents": "read"})
    secret = request.headers.get("authorization", "").rpartition(" ")[2]
    token = world.tokens.get(secret)
    if token is None:
        raise Refusal(401, "Bad credentials")
    return token


def _dispatch(call: Call, method: str) -> object:
    for route in ROUTES:
        arguments = route.match(method, call.path)
        if arguments is None:
            continue
        if "owner" in arguments:
            call.repo = call.world.repo(arguments.pop("owner"), arguments.pop("name"))
        if route.permission:
            level = "read" if method == "GET" else "write"
            call.token.require(route.permission, level)
        call.status = route.status
        try:
            return route.handler(call, **arguments)
        except NotImplementedError:
            break
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise _invalid_request(call.world, f"{method} {route.path}", error) from None
    # Without the repository and numbers, the same gap reads the same in every trial.
    shape = re.sub(r"^/repos/[^/]+/[^/]+", "/repos/OWNER/REPO", call.path)
    shape = re.sub(r"/\d+\b", "/N", shape)
    call.world.note_gap(f"{method} {shape[:200]}")
    raise Refusal(501, f"The embedded GitHub does not implement {method} {shape}")


def _invalid_request(world: World, route_name: str, error: Exception) -> Refusal:
    """Return the refusal for a request that made its handler raise."""
    if isinstance(error, KeyError) and error.args[0] in _REQUIRED_FIELDS:
        return Refusal(422, f'Invalid request.\n\n"{error.args[0]}" wasn\'t supplied.')
    # A value of the wrong type, or our own bug: we cannot tell, so the trial is flagged.
    world.note_gap(f"{route_name} could not take what it was sent")
    return Refusal(422, "Invalid request.\n\nA value is not of the right type.")


def _response(request: Request, content: object, status: int, headers: dict[str, str]) -> Response:
    if isinstance(content, Response):
        return content
    if content is None:
        return Response(status_code=204)
    if isinstance(content, str | bytes):
        return Response(content, status, headers, "text/plain; charset=utf-8")
    text = compact_json(content)
    if request.headers.get("host") == f"api.{PLAIN_HOST}":  # gh follows links in a payload
        text = text.replace(API, f"http://api.{PLAIN_HOST}")
    body = text.encode(errors="replace")
    return Response(body, status, headers, "application/json; charset=utf-8")


class Authority(NamedTuple):
    """A certificate authority's own certificate, and a server context that it vouches for."""

    pem: bytes
    server_context: ssl.SSLContext


@cache
def certificate_authority() -> Authority:
    """Return this process's throwaway authority for GitHub's hosts."""
    issuer = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert(*_TLS_HOSTS).configure_cert(context)
    return Authority(issuer.cert_pem.bytes(), context)


@contextlib.contextmanager
def proxying(app_url: str) -> Iterator[str]:
    """Run a proxy for the app in a thread while the block runs, and yield its URL."""
    listener = socket.create_server(("127.0.0.1", 0))
    with contextlib.closing(Switchboard()) as switchboard:
        switchboard.serve(listener, partial(_proxy_connection, urlsplit(app_url).port or 80))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


async def _proxy_connection(app_port: int, client: Connection) -> None:
    """Join one connection to the app if it is for one of GitHub's hosts, or else refuse it."""
    head = await client.reader.readuntil(b"\r\n\r\n")
    method, target = head.decode("latin-1").split()[:2]
    if method == "CONNECT" and target.removesuffix(":443") in _TLS_HOSTS:
        client.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await client.writer.start_tls(certificate_authority().server_context)
        head = b""  # that request was for the proxy, and the app's follows it
    elif method == "CONNECT" or urlsplit(target).netloc not in _PLAIN_HOSTS:
        client.writer.write(
            b"HTTP/1.1 403 This proxy forwards nothing\r\ncontent-length: 0\r\n\r\n"
        )
        return
    app = Connection(*await asyncio.open_connection("127.0.0.1", app_port))
    app.writer.write(head)
    await join(client, app)
