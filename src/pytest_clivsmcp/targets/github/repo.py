"""A trial's own repository: seeding it, and reading what became of it."""

import base64
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, final
from urllib.parse import quote

from .client import Client, GitHubError

# How often to try a request while GitHub does not yet know of a new repository or branch.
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
        self._controller = controller
        self._agent = agent

    def get(self, path: str, **query: Any) -> Any:
        """Return the JSON at a path, or None if there is no such thing."""
        return self._controller.find(self._api_path(path), **query)

    def get_all(self, path: str, **query: Any) -> list[Any]:
        """Return the items on every page of a list."""
        return self._controller.list_all(self._api_path(path), **query)

    def send(self, method: str, path: str, body: object = None) -> Any:
        """Make a request and return its JSON.

        It is tried again while GitHub does not yet know of a new repository or branch.
        """
        for attempt in range(1, SETTLING_TRIES):
            try:
                return self._controller.send(method, self._api_path(path), body)
            except GitHubError as error:
                if error.status not in (404, 409):
                    raise
            time.sleep(attempt)
        return self._controller.send(method, self._api_path(path), body)

    def wait_until(
        self,
        path: str,
        ready: Callable[[Any], object] = bool,
        *,
        timeout: float = 120,
        **query: Any,
    ) -> Any:
        """Poll with the agent's own token until `ready` accepts the JSON, and return that.

        GitHub's lists lag behind writes, so an agent may not see at once what a task has seeded.
        """
        deadline = time.monotonic() + timeout
        while True:
            found = self._agent.find(self._api_path(path), **query)
            if found is not None and ready(found):
                return found
            if time.monotonic() > deadline:
                raise GitHubError(f"after {timeout:g} s the agent's token still cannot see {path}")
            time.sleep(2)

    def write_file(
        self, path: str, text: str, *, branch: str | None = None, message: str = ""
    ) -> str:
        """Commit one file, and return the commit's hash."""
        branch = branch or self.default_branch
        self._wait_for_branch(branch)
        body = {
            "branch": branch,
            "message": message or f"Update {path}",
            "content": base64.b64encode(text.encode()).decode(),
        }
        contents_path = f"contents/{quote(path)}"
        existing = self.get(contents_path, ref=branch)
        if existing:
            body["sha"] = existing["sha"]
        written = self.send("PUT", contents_path, body)
        return str(written["commit"]["sha"])

    def read_file(self, path: str, ref: str | None = None) -> str | None:
        """Return a file's text, or None if no file has that path."""
        found = self.get(f"contents/{quote(path)}", ref=ref or self.default_branch)
        if not (isinstance(found, dict) and "content" in found):
            return None
        return base64.b64decode(found["content"]).decode(errors="replace")

    def create_branch(self, name: str) -> None:
        """Start a branch at the head of the default branch."""
        start = self._wait_for_branch(self.default_branch)
        self.send("POST", "git/refs", {"ref": f"refs/heads/{name}", "sha": start})

    def create_label(self, name: str) -> None:
        """Make a label, unless it exists: GitHub starts a repository with some."""
        if not self.get(f"labels/{quote(name)}"):
            self.send("POST", "labels", {"name": name, "color": "ededed"})

    def create_issue(
        self, title: str, body: str = "", labels: Iterable[str] = (), *, closed: bool = False
    ) -> int:
        """Make an issue, and return its number."""
        issue = self.send("POST", "issues", {"title": title, "body": body, "labels": list(labels)})
        if closed:
            self.send("PATCH", f"issues/{issue['number']}", {"state": "closed"})
        return int(issue["number"])

    def create_pull(self, title: str, branch: str, body: str = "") -> int:
        """Open a pull request from a branch into the default branch, and return its number."""
        fields = {"title": title, "body": body, "head": branch, "base": self.default_branch}
        return int(self.send("POST", "pulls", fields)["number"])

    def snapshot(self) -> dict[str, Any]:
        """Read the state that an agent could change.

        Its keys are "settings", "label NAME", "branch NAME" and "tag NAME" (hashes), and
        "issue N" or "pull N" (title, body, state, locked, labels, assignees and comments).
        """
        repo = self.send("GET", "")
        settings = {key: repo.get(key) for key in ("description", "topics", "default_branch")}
        state: dict[str, Any] = {"settings": settings}
        for label in self.get_all("labels"):
            state[f"label {label['name']}"] = (label["color"], label["description"])
        for branch in self.get_all("branches"):
            state[f"branch {branch['name']}"] = branch["commit"]["sha"]
        for tag in self.get_all("tags"):
            state[f"tag {tag['name']}"] = tag["commit"]["sha"]
        # Issues are read by number, because their list lags behind a write by seconds.
        for number in itertools.count(1):
            issue = self.get(f"issues/{number}")
            if issue is None:
                break
            kind = "pull" if "pull_request" in issue else "issue"
            state[f"{kind} {number}"] = self._issue_snapshot(number, issue)
        return state

    def changes_since(self, before: Mapping[str, Any]) -> dict[str, Any]:
        """Return each key that differs from a snapshot, with its new value: None if it is gone."""
        after = self.snapshot()
        keys = {**before, **after}
        return {key: after.get(key) for key in keys if before.get(key) != after.get(key)}

    def _issue_snapshot(self, number: int, issue: Mapping[str, Any]) -> dict[str, Any]:
        comments = self.get_all(f"issues/{number}/comments")
        return {
            "title": issue["title"] or "",
            "body": issue["body"] or "",
            "state": issue["state"] or "",
            "locked": issue["locked"],
            "labels": sorted(label["name"] for label in issue["labels"]),
            "assignees": sorted(person["login"] for person in issue["assignees"]),
            "comments": [comment["body"] for comment in comments],
        }

    def _wait_for_branch(self, branch: str) -> str:
        """Wait until GitHub knows of a branch, and return the hash of its head."""
        ref = self.send("GET", f"git/ref/heads/{quote(branch)}")
        return str(ref["object"]["sha"])

    def _api_path(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return f"/repos/{self.full_name}/{path}".rstrip("/")
