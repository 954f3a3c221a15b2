"""A trial's own repository: seeding it, and reading what became of it."""

import base64
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, final
from urllib.parse import quote

from .client import Client, GitHubError

SETTLING_TRIES = 6


@final
class SandboxRepo:
    """A private repository that is deleted at teardown. It starts with a README.

    Paths are relative to the repository's API, such as "issues/3", unless they start with "/".
    Every request is made with the controller's token, except in `wait_until`. A fault of
    GitHub's raises, and makes the trial an `error`.
    """

    def __init__(self, controller: Client, agent: Client, made: Mapping[str, Any]) -> None:
        self.full_name: str = made["full_name"]
        self.default_branch: str = made["default_branch"]
        self._controller, self._agent = controller, agent

    def _path(self, path: str) -> str:
        return path if path.startswith("/") else f"/repos/{self.full_name}/{path}".rstrip("/")

    def get(self, path: str, **query: Any) -> Any:
        """The JSON, or None if there is no such thing."""
        return self._controller.find(self._path(path), **query)

    def get_all(self, path: str, **query: Any) -> list[Any]:
        """Every page of a list."""
        return self._controller.list_all(self._path(path), **query)

    def send(self, method: str, path: str, body: object = None) -> Any:
        """A request that is tried again while a new repository or branch is still unknown."""
        for attempt in range(1, SETTLING_TRIES):
            try:
                return self._controller.send(method, self._path(path), body)
            except GitHubError as error:
                if error.status not in (404, 409):
                    raise
            time.sleep(attempt)
        return self._controller.send(method, self._path(path), body)

    def wait_until(
        self,
        path: str,
        ready: Callable[[Any], object] = bool,
        *,
        timeout: float = 120,
        **query: Any,
    ) -> Any:
        """Poll with the agent's own token until the JSON is ready: lists trail writes."""
        deadline = time.monotonic() + timeout
        while (found := self._agent.find(self._path(path), **query)) is None or not ready(found):
            if time.monotonic() > deadline:
                raise GitHubError(f"after {timeout:g} s the agent's token still cannot see {path}")
            time.sleep(2)
        return found

    def write_file(
        self, path: str, text: str, *, branch: str | None = None, message: str = ""
    ) -> str:
        """Commit one file, and return the commit's hash."""
        branch = branch or self.default_branch
        self._await_branch(branch)
        body = {"branch": branch, "message": message or f"Update {path}"}
        body["content"] = base64.b64encode(text.encode()).decode()
        if existing := self.get(f"contents/{quote(path)}", ref=branch):
            body["sha"] = existing["sha"]
        return str(self.send("PUT", f"contents/{quote(path)}", body)["commit"]["sha"])

    def _await_branch(self, branch: str) -> str:
        return str(self.send("GET", f"git/ref/heads/{quote(branch)}")["object"]["sha"])

    def read_file(self, path: str, ref: str | None = None) -> str | None:
        found = self.get(f"contents/{quote(path)}", ref=ref or self.default_branch)
        is_file = isinstance(found, dict) and "content" in found
        return base64.b64decode(found["content"]).decode(errors="replace") if is_file else None

    def create_branch(self, name: str) -> None:
        start = self._await_branch(self.default_branch)
        self.send("POST", "git/refs", {"ref": f"refs/heads/{name}", "sha": start})

    def create_label(self, name: str) -> None:
        if not self.get(f"labels/{quote(name)}"):  # GitHub starts a repository with some
            self.send("POST", "labels", {"name": name, "color": "ededed"})

    def create_issue(
        self, title: str, body: str = "", labels: Iterable[str] = (), *, closed: bool = False
    ) -> int:
        made = self.send("POST", "issues", {"title": title, "body": body, "labels": list(labels)})
        if closed:
            self.send("PATCH", f"issues/{made['number']}", {"state": "closed"})
        return int(made["number"])

    def create_pull(self, title: str, branch: str, body: str = "") -> int:
        fields = {"title": title, "body": body, "head": branch, "base": self.default_branch}
        return int(self.send("POST", "pulls", fields)["number"])

    def snapshot(self) -> dict[str, Any]:
        """The state that an agent could change, by direct reads.

        Its keys are "settings", "label NAME", "branch NAME" and "tag NAME" (hashes), and
        "issue N" or "pull N" (title, body, state, locked, labels, assignees and comments).
        """
        repo = self.send("GET", "")
        state: dict[str, Any] = {
            "settings": {key: repo.get(key) for key in ("description", "topics", "default_branch")}
        }
        state |= {
            f"label {x['name']}": (x["color"], x["description"]) for x in self.get_all("labels")
        }
        state |= {f"branch {x['name']}": x["commit"]["sha"] for x in self.get_all("branches")}
        state |= {f"tag {x['name']}": x["commit"]["sha"] for x in self.get_all("tags")}
        # By number, since the list trails a write by seconds.
        for number in itertools.count(1):
            if (issue := self.get(f"issues/{number}")) is None:
                break
            state[f"{'pull' if 'pull_request' in issue else 'issue'} {number}"] = {
                **{key: issue[key] or "" for key in ("title", "body", "state")},
                "locked": issue["locked"],
                "labels": sorted(label["name"] for label in issue["labels"]),
                "assignees": sorted(person["login"] for person in issue["assignees"]),
                "comments": [each["body"] for each in self.get_all(f"issues/{number}/comments")],
            }
        return state

    def changes_since(self, before: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of a snapshot that now differ, with their new values; None if they are gone."""
        after = self.snapshot()
        return {
            key: after.get(key) for key in {**before, **after} if before.get(key) != after.get(key)
        }
