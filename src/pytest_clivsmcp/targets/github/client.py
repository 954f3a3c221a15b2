"""A GitHub client that keeps within the rate limits."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from typing import Any

import httpx

from ..._util.locks import locked
from ..._util.logs import trial_log
from ..._util.text import one_line
from ...records.base import SetupError
from ...sandbox.toolcache import cache_folder

# Gaps and waits are in seconds.
WRITE_GAP = 1.0
# GitHub allows 500. The rest is left for the agents' own writes, and for clean-ups.
WRITES_AN_HOUR = 400
# A third of the 30 searches a minute, which the agents need too.
SEARCH_GAP = 6.0
SEARCHES_AN_HOUR = 600
TRIES = 4
LONGEST_WAIT = 3700

_HOUR = 3600
# How GitHub answers a check that reads what the agent never made, or has removed.
_ABSENT = (404, 409, 410, 422)


class GitHubError(SetupError):
    """A request to GitHub failed. `status` is the HTTP status, if GitHub refused it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Calls the REST API with one token. A request that fails raises `GitHubError`.

    `paced` is false for the embedded GitHub, which has no rate limits, and for a clean-up.
    """

    def __init__(self, api: str, token: str, *, paced: bool = True) -> None:
        self._api = api
        self._paced = paced
        self._writes = Limiter(token, "writes", WRITE_GAP, WRITES_AN_HOUR)
        self._searches = Limiter(token, "searches", SEARCH_GAP, SEARCHES_AN_HOUR)
        is_loopback = "//127.0.0.1" in api
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
            timeout=30,
            # A proxy of the user's cannot reach this machine's loopback.
            trust_env=not is_loopback,
            verify=not is_loopback,
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Make a request. Return the JSON of the reply, or None if the reply is empty."""
        response = self._request(method, path, body, query)
        return response.json() if response.content else None

    def find(self, path: str, **query: Any) -> Any:
        """Return the JSON at a path, or None if there is no such thing."""
        try:
            return self.send("GET", path, **query)
        except GitHubError as error:
            if error.status not in (404, 410):
                raise
        return None

    def list_all(self, path: str, **query: Any) -> list[Any]:
        """Return the items on every page of a list."""
        items: list[Any] = []
        # Pages are asked for by number, not by GitHub's link, so the token goes to no other host.
        for page in range(1, 1000):
            response = self._request("GET", path, None, query | {"per_page": 100, "page": page})
            items += response.json()
            if "next" not in response.links:
                break
        return items

    def _request(
        self, method: str, path: str, body: object, query: dict[str, Any]
    ) -> httpx.Response:
        """Make a request in its turn, and try again after a rate limit or a transient fault."""
        url = self._api + path
        with self._turn(method, path):
            for attempt in range(TRIES):
                delay = None
                try:
                    response = self._http.request(method, url, json=body, params=query)
                except httpx.HTTPError as error:
                    problem = GitHubError(f"GitHub did not answer {method} {path}: {error}")
                else:
                    if response.is_success:
                        return response
                    status = response.status_code
                    message = f"GitHub answered {status} to {method} {path}: {_reason(response)}"
                    problem = GitHubError(message, status)
                    problem.may_be_the_agents_doing = method == "GET" and status in _ABSENT
                    delay = _rate_limit_delay(response, attempt)
                is_fault = problem.status is None or problem.status >= 500
                # A write whose reply was lost must not be made twice.
                is_safe_to_repeat = method in ("GET", "DELETE")
                if delay is None and is_fault and is_safe_to_repeat:
                    delay = 2**attempt
                if delay is None or delay > LONGEST_WAIT or attempt == TRIES - 1:
                    break
                _wait(delay, f"to retry: {problem}")
        raise problem

    def _turn(self, method: str, path: str) -> contextlib.AbstractContextManager[None]:
        """Return what makes this request wait for its turn. Only writes and searches wait."""
        if not self._paced:
            return contextlib.nullcontext()
        if method != "GET":
            return self._writes.turn()
        if "/search/" in path:
            return self._searches.turn()
        return contextlib.nullcontext()


class Limiter:
    """Lets requests of one kind through one at a time, `gap` seconds apart and `hourly` an hour.

    It keeps their times in a file, so the limit covers every user of the token on this machine.
    """

    def __init__(self, token: str, kind: str, gap: float, hourly: int) -> None:
        self._kind = kind
        self._gap = gap
        self._hourly = hourly
        token_digest = hashlib.sha256(token.encode()).hexdigest()[:16]
        self._file = cache_folder("github") / f"{kind}-{token_digest}"

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until a request may be made, and keep others waiting while the block runs."""
        with locked(self._file.with_name(f"{self._file.name}.lock")):
            recent: list[float] = []
            with contextlib.suppress(FileNotFoundError, ValueError):
                recent = json.loads(self._file.read_bytes())[-self._hourly :]
            ready_at = recent[-1] + self._gap if recent else 0.0
            if len(recent) == self._hourly:
                ready_at = max(ready_at, recent[0] + _HOUR)
            seconds = min(ready_at - time.time(), _HOUR)
            _wait(seconds, f"to stay within GitHub's limit on {self._kind}")
            try:
                yield
            finally:
                self._file.write_text(json.dumps([*recent, time.time()]))


def _wait(seconds: float, why: str) -> None:
    """Sleep, and tell the user why if it is for long."""
    if seconds > 10:
        trial_log.warning("waiting %.0f s %s", seconds, why)
    time.sleep(max(0, seconds))


def _reason(response: httpx.Response) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        body = response.json()
        return one_line(f"{body['message']} {body.get('errors', '')}".strip(), 300)
    return response.reason_phrase


def _rate_limit_delay(response: httpx.Response, attempt: int) -> float | None:
    """Return the seconds to wait if the response reports a rate limit, and otherwise None."""
    if response.status_code not in (403, 429):
        return None
    retry_after = response.headers.get("retry-after", "")
    if retry_after.isdecimal():
        return float(retry_after)
    is_used_up = response.headers.get("x-ratelimit-remaining") == "0"
    reset_at = response.headers.get("x-ratelimit-reset", "")
    if is_used_up and reset_at.isdecimal():
        return int(reset_at) - time.time() + 1
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return 60.0 * 2.0**attempt
    return None
