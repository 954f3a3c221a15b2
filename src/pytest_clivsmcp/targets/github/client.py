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

WRITE_GAP = 1.0
# GitHub allows 500. The rest is left for the agents' own writes.
WRITES_AN_HOUR = 400
# A third of the 30 searches a minute, which the agents need too.
SEARCH_GAP = 6.0
TRIES = 4
LONGEST_WAIT = 3700


class GitHubError(SetupError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Limiter:
    """One request of a kind at a time, spaced out, for all this machine's users of a token."""

    def __init__(self, token: str, kind: str, gap: float, hourly: int) -> None:
        self._kind, self._gap, self._hourly = kind, gap, hourly
        self._file = (
            cache_folder("github") / f"{kind}-{hashlib.sha256(token.encode()).hexdigest()[:16]}"
        )

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with locked(self._file.with_name(f"{self._file.name}.lock")):
            times: list[float] = []
            with contextlib.suppress(FileNotFoundError, ValueError):
                times = json.loads(self._file.read_bytes())[-self._hourly :]
            ready = times[-1] + self._gap if times else 0
            if len(times) == self._hourly:
                ready = max(ready, times[0] + 3600)
            _wait(min(ready - time.time(), 3600), f"to stay within GitHub's limit on {self._kind}")
            try:
                yield
            finally:
                self._file.write_text(json.dumps([*times, time.time()]))


def _wait(seconds: float, why: str) -> None:
    if seconds > 10:
        trial_log.warning("waiting %.0f s %s", seconds, why)
    time.sleep(max(0, seconds))


class Client:
    """`paced` is false only for the embedded GitHub, which has no limits."""

    def __init__(self, api: str, token: str, *, paced: bool = True) -> None:
        self._api, self._paced = api, paced
        self._writes = Limiter(token, "writes", WRITE_GAP, WRITES_AN_HOUR)
        self._searches = Limiter(token, "searches", SEARCH_GAP, 600)
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
            timeout=30,
            # A proxy of the user's cannot reach this machine's loopback.
            trust_env=not (is_loopback := "//127.0.0.1" in api),
            verify=not is_loopback,
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        response = self._request(method, self._api + path, body, query)
        return response.json() if response.content else None

    def find(self, path: str, **query: Any) -> Any:
        """None if there is no such thing."""
        try:
            return self.send("GET", path, **query)
        except GitHubError as error:
            if error.status not in (404, 410):
                raise
        return None

    def list_all(self, path: str, **query: Any) -> list[Any]:
        items: list[Any] = []
        # By number, not by the link itself, so that the token goes to no other host.
        for page in range(1, 1000):
            response = self._request(
                "GET", self._api + path, None, query | {"per_page": 100, "page": page}
            )
            items += response.json()
            if "next" not in response.links:
                break
        return items

    def _request(
        self, method: str, url: str, body: object, query: dict[str, Any]
    ) -> httpx.Response:
        what = f"{method} {url.removeprefix(self._api)}"
        limiter = (
            self._writes if method != "GET" else self._searches if "/search/" in what else None
        )
        with limiter.turn() if limiter and self._paced else contextlib.nullcontext():
            for attempt in range(TRIES):
                try:
                    response = self._http.request(method, url, json=body, params=query)
                except httpx.HTTPError as error:
                    problem, wait = GitHubError(f"GitHub did not answer {what}: {error}"), None
                else:
                    if response.is_success:
                        return response
                    said = f"GitHub answered {response.status_code} to {what}: {_message(response)}"
                    problem, wait = (
                        GitHubError(said, response.status_code),
                        _limit_wait(response, attempt),
                    )
                # A write that was lost on the way back must not be made twice.
                if wait is None and (problem.status or 500) >= 500 and method in ("GET", "DELETE"):
                    wait = 2**attempt
                if wait is None or wait > LONGEST_WAIT or attempt == TRIES - 1:
                    break
                _wait(wait, f"to retry: {problem}")
        raise problem


def _message(response: httpx.Response) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        body = response.json()
        return one_line(f"{body['message']} {body.get('errors', '')}".strip(), 300)
    return response.reason_phrase


def _limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """How long GitHub asks us to wait, if this is a rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and headers.get("x-ratelimit-reset", "").isdecimal()
    ):
        return int(headers["x-ratelimit-reset"]) - time.time() + 1
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return 60.0 * 2.0**attempt
    return None
