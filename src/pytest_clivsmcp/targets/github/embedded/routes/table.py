"""The table of routes, and what a route's handler is given."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from starlette.routing import compile_path

from ..payloads import API, Json, Payloads
from ..state import Repo, Token, World

Item = TypeVar("Item")
Handler = TypeVar("Handler", bound=Callable[..., object])


@dataclass
class Call:
    """A request. `repo` is set for routes under one; `status` and `headers` go on the response."""

    world: World
    token: Token
    path: str
    query: Mapping[str, str]
    body: Any
    accept: str
    repo: Repo = field(init=False)
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def show(self) -> Payloads:
        return self.shown(self.repo)

    def shown(self, repo: Repo) -> Payloads:
        return Payloads(self.world, repo, self.token)

    def page(self, items: Iterable[Item]) -> list[Item]:
        everything = list(items)
        size = min(100, max(1, int(self.query.get("per_page", 30))))
        number, last = max(1, int(self.query.get("page", 1))), -(-len(everything) // size)
        if number < last:
            self.headers["link"] = ", ".join(
                f'<{API}{self.path}?{urlencode({**self.query, "page": page})}>; rel="{name}"'
                for name, page in (("next", number + 1), ("last", last))
            )
        return everything[(number - 1) * size : number * size]

    def counted(self, name: str, items: Iterable[Json]) -> Json:
        everything = list(items)
        return {"total_count": len(everything), name: self.page(everything)}


class Route(NamedTuple):
    method: str
    path: str
    pattern: re.Pattern[str]
    convertors: Mapping[str, Any]
    permission: str | None
    status: int
    handler: Callable[..., object]


ROUTES: list[Route] = []


def route(
    line: str, permission: str | None = None, status: int = 200
) -> Callable[[Handler], Handler]:
    """`line` is "METHOD PATH", where a path with no leading slash is under a repository.

    A handler returns JSON, or text or bytes to send as they are, or None for no content.
    """
    method, _, path = line.partition(" ")
    path = path if path.startswith("/") else f"/repos/{{owner}}/{{name}}/{path}".rstrip("/")
    pattern, _, convertors = compile_path(path)

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, pattern, convertors, permission, status, handler))
        return handler

    return register
