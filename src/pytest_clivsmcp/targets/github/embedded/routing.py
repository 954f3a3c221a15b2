"""The table of REST routes, which the `*_routes.py` modules and `search.py` fill."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from starlette.routing import compile_path

from .payloads import API, Json, Payloads
from .state import Repo, Token, World

Item = TypeVar("Item")
Handler = TypeVar("Handler", bound=Callable[..., object])

_DEFAULT_PAGE_SIZE = 30
_LARGEST_PAGE_SIZE = 100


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
    def payloads(self) -> Payloads:
        return self.payloads_of(self.repo)

    def payloads_of(self, repo: Repo) -> Payloads:
        return Payloads(self.world, repo, self.token)

    @property
    def wants_diff(self) -> bool:
        """Whether the client asked for a diff in place of JSON."""
        return "diff" in self.accept or "patch" in self.accept

    def page(self, items: Iterable[Item]) -> list[Item]:
        """Return the page that the client asked for. If more follow, link to them in a header."""
        everything = list(items)
        requested_size = int(self.query.get("per_page", _DEFAULT_PAGE_SIZE))
        size = min(_LARGEST_PAGE_SIZE, max(1, requested_size))
        number = max(1, int(self.query.get("page", 1)))
        last = math.ceil(len(everything) / size)
        if number < last:
            links = [self._page_link(number + 1, "next"), self._page_link(last, "last")]
            self.headers["link"] = ", ".join(links)
        return everything[(number - 1) * size : number * size]

    def counted_page(self, key: str, items: Iterable[Json]) -> Json:
        """Return an object with a page under this key, and the count of items on all pages."""
        everything = list(items)
        return {"total_count": len(everything), key: self.page(everything)}

    def _page_link(self, number: int, relation: str) -> str:
        query = urlencode({**self.query, "page": number})
        return f'<{API}{self.path}?{query}>; rel="{relation}"'


class Route(NamedTuple):
    """A method and path, with the permission that they need and the function that answers them."""

    method: str
    path: str
    pattern: re.Pattern[str]
    convertors: Mapping[str, Any]
    permission: str | None
    status: int
    handler: Callable[..., object]

    def match(self, method: str, path: str) -> dict[str, Any] | None:
        """Return the parameters in a request's path, or None if it is not for this route."""
        found = self.pattern.match(path)
        if method != self.method or found is None:
            return None
        texts = found.groupdict()
        return {name: self.convertors[name].convert(text) for name, text in texts.items()}


# The first route that matches a request answers it.
ROUTES: list[Route] = []


def route(
    line: str, permission: str | None = None, status: int = 200
) -> Callable[[Handler], Handler]:
    """Add the decorated function to the table.

    `line` is "METHOD PATH", where a path with no leading slash is under a repository. The token
    needs `permission`, to read for GET and to write for any other method.

    A handler takes a `Call` and the path's parameters. It returns JSON, or text or bytes to send
    as they are, or None for no content. It may index the request's body without checking it:
    `app.py` turns the exception for a missing field or a wrong type into a 422.
    """
    method, _, path = line.partition(" ")
    if not path.startswith("/"):
        path = f"/repos/{{owner}}/{{name}}/{path}".rstrip("/")
    pattern, _, convertors = compile_path(path)

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, pattern, convertors, permission, status, handler))
        return handler

    return register
