"""The embedded GitHub as a Starlette app: hosts, tokens, and answers for what it lacks."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from .graphql_api import answer, load_schema
from .payloads import API
from .routes import ROUTES, Call
from .state import Refusal, Token, World

PLAIN_HOST = "github.localhost"
_REQUIRED_FIELDS = {
    *("q", "name", "names", "title", "body", "labels", "head", "base"),
    *("content", "message", "ref", "sha", "tree", "path", "mode"),
}
_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]


def github_app(world: World, schema_file: Path) -> ASGIApp:
    async def respond(request: Request) -> Response:
        try:
            call = _call(world, request, await request.body())
            if call.path == "/graphql":
                body = call.body if isinstance(call.body, dict) else {}
                content: object = answer(load_schema(schema_file), world, call.token, body)
            else:
                content = _dispatch(call, request.method.replace("HEAD", "GET"))
            return _response(request, content, call.status, call.headers)
        except Refusal as refusal:
            body = {"message": str(refusal), "documentation_url": "https://docs.github.com/rest"}
            return _response(request, body | {"status": str(refusal.status)}, refusal.status, {})

    app = Starlette(routes=[Route("/{path:path}", respond, methods=_METHODS)])

    async def behind_a_proxy(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("http://"):  # a plain proxy is sent the whole URL
            scope["path"] = urlsplit(scope["path"]).path or "/"
        await app(scope, receive, send)

    return behind_a_proxy


def _call(world: World, request: Request, content: bytes) -> Call:
    host = request.headers.get("host", "")
    path = re.sub(r"^/api(/v3|(?=/graphql))", "", request.scope["path"]).rstrip("/") or "/"
    if host.startswith("raw."):
        path = f"/raw{path}"
    elif host == "github.com":
        world.note_gap("github.com itself: git over HTTPS, and its pages")
        raise Refusal(501, "The embedded GitHub serves only its API")
    token = world.tokens.get(request.headers.get("authorization", "").rpartition(" ")[2])
    if path.startswith("/signed/") or (
        path.startswith("/raw/") and "token" in request.query_params
    ):
        token = Token("", {"contents": "read"})
    if token is None:
        raise Refusal(401, "Bad credentials")
    try:
        body = json.loads(content or "{}")
    except ValueError:
        raise Refusal(400, "Problems parsing JSON") from None
    return Call(
        world, token, path, dict(request.query_params), body, request.headers.get("accept", "")
    )


def _dispatch(call: Call, method: str) -> object:
    for route in ROUTES:
        if not (route.method == method and (found := route.pattern.match(call.path))):
            continue
        given = {
            name: route.convertors[name].convert(text) for name, text in found.groupdict().items()
        }
        if "owner" in given:
            call.repo = call.world.repo(given.pop("owner"), given.pop("name"))
        if route.permission:
            call.token.require(route.permission, "read" if method == "GET" else "write")
        call.status = route.status
        try:
            return route.handler(call, **given)
        except NotImplementedError:
            break
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, KeyError) and error.args[0] in _REQUIRED_FIELDS:
                raise Refusal(
                    422, f'Invalid request.\n\n"{error.args[0]}" wasn\'t supplied.'
                ) from None
            # A value of the wrong type, or our own bug: we cannot tell, so the trial is flagged.
            call.world.note_gap(f"{method} {route.path} could not take what it was sent")
            raise Refusal(422, "Invalid request.\n\nA value is not of the right type.") from None
    shape = re.sub(r"/\d+\b", "/N", re.sub(r"^/repos/[^/]+/[^/]+", "/repos/OWNER/REPO", call.path))
    call.world.note_gap(f"{method} {shape[:200]}")
    raise Refusal(501, f"The embedded GitHub does not implement {method} {shape}")


def _response(request: Request, content: object, status: int, headers: dict[str, str]) -> Response:
    if isinstance(content, Response):
        return content
    if content is None:
        return Response(status_code=204)
    if isinstance(content, str | bytes):
        return Response(content, status, headers, "text/plain; charset=utf-8")
    text = json.dumps(content, separators=(",", ":"), ensure_ascii=False)
    if request.headers.get("host") == f"api.{PLAIN_HOST}":  # gh follows links in a payload
        text = text.replace(API, f"http://api.{PLAIN_HOST}")
    return Response(
        text.encode(errors="replace"), status, headers, "application/json; charset=utf-8"
    )
