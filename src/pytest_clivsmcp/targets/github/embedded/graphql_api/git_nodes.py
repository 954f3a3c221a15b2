"""The nodes of refs, commits, trees and blobs."""

from collections.abc import Callable

from ..git import Commit, Entry, email
from ..payloads import WEB
from ..state import Refusal, Repo, Run, Token, node_id
from .nodes import Node


class GitNodes:
    """Makes the nodes of what one repository keeps in git, as one token sees it."""

    def __init__(self, token: Token, repo: Repo, account_node: Callable[[str], Node]) -> None:
        self._token = token
        self._repo = repo
        self._git = repo.git
        self._account_node = account_node
        self._repo_page = f"{WEB}/{repo.full_name}"

    def ref(self, name: str) -> Node | None:
        """Return the branch or tag with this short or full name, if there is one."""
        name = name.removeprefix("refs/")
        for ref in (name, f"heads/{name}", f"tags/{name}"):
            if ref in self._repo.refs:
                return self._ref_node(ref)
        return None

    def refs_under(self, prefix: str) -> list[Node | None]:
        """Return the refs whose full names have a prefix, such as "refs/heads/"."""
        names = [ref for ref in sorted(self._repo.refs) if f"refs/{ref}".startswith(prefix)]
        return [self.ref(name) for name in names]

    def commit(self, commit: Commit) -> Node:
        """Return a commit."""
        git = self._git
        headline, _, body = commit.message.partition("\n")
        author = {
            "name": commit.author,
            "email": email(commit.author),
            "date": commit.date,
            "user": self._account_node(commit.author),
        }
        return {
            "__typename": "Commit",
            "id": node_id("C", commit.sha),
            "oid": commit.sha,
            "abbreviatedOid": commit.sha[:7],
            "url": f"{self._repo_page}/commit/{commit.sha}",
            "message": commit.message,
            "messageHeadline": headline,
            "messageBody": body.strip(),
            "committedDate": commit.date,
            "authoredDate": commit.date,
            "author": author,
            "committer": author,
            "authors": [author],
            "statusCheckRollup": lambda: self._checks(commit),
            "tree": lambda: self._blob_or_tree(Entry("", "tree", commit.tree)),
            "history": lambda **_: [self.commit(earlier) for earlier in git.history(commit.sha)],
            "parents": lambda **_: [self.commit(git.commits[sha]) for sha in commit.parents],
        }

    def find_object(self, expression: str | None = None, oid: str | None = None) -> Node | None:
        """Return the commit, tree or blob that a hash, a ref or REF:PATH names, if there is one."""
        self._token.require("contents", "read")
        name = expression or oid or ""
        if name in self._git.blobs:
            return self._blob_or_tree(Entry("", "blob", name))
        if name in self._git.trees:
            return self._blob_or_tree(Entry("", "tree", name))
        ref, colon, path = name.partition(":")
        try:
            commit = self._repo.resolve(ref)
        except Refusal:
            return None
        if not colon:
            return self.commit(commit)
        entry = self._git.find(commit.tree, path.strip("/"))
        if entry is None:
            return None
        return self._blob_or_tree(entry)

    def _ref_node(self, ref: str) -> Node:
        """Return a ref that exists, given a name such as "heads/main"."""
        refs = self._repo.refs
        kind, _, short_name = ref.partition("/")
        return {
            "__typename": "Ref",
            "id": node_id("REF", (self._repo.id, ref)),
            "name": short_name,
            "prefix": f"refs/{kind}/",
            "target": self.commit(self._git.commits[refs[ref]]),
            "compare": lambda headRef: self._comparison(refs[ref], headRef),
        }

    def _comparison(self, base: str, head_ref: str) -> Node:
        """Return how many commits a ref is ahead of a commit, and behind it."""
        head = self._repo.resolve(head_ref).sha
        return {
            "aheadBy": len(self._git.ahead(base, head)),
            "behindBy": len(self._git.ahead(head, base)),
        }

    def _checks(self, commit: Commit) -> Node | None:
        """Return the checks on a commit and their overall state, or None if it has none."""
        runs = [run for run in self._repo.runs if run.commit is commit]
        if not runs:
            return None
        any_failed = any(run.conclusion == "failure" for run in runs)
        return {
            "state": "FAILURE" if any_failed else "SUCCESS",
            "contexts": [self._check_run(run) for run in runs],
        }

    def _check_run(self, run: Run) -> Node:
        """Return a run's job as a check."""
        workflow_run = {"event": "push", "workflow": {"name": run.workflow.name}}
        return {
            "__typename": "CheckRun",
            "name": run.job,
            "status": "COMPLETED",
            "conclusion": run.conclusion.upper(),
            "isRequired": False,
            "startedAt": run.created_at,
            "completedAt": run.created_at,
            "detailsUrl": f"{self._repo_page}/actions/runs/{run.id}",
            "checkSuite": {"workflowRun": workflow_run},
        }

    def _blob_or_tree(self, entry: Entry) -> Node:
        """Return the object that an entry points at."""
        node: Node = {
            "__typename": entry.type.title(),
            "oid": entry.sha,
            "id": node_id("B", entry.sha),
        }
        if entry.type == "blob":
            return node | {
                "text": self._git.text(entry.sha),
                "byteSize": len(self._git.blobs[entry.sha]),
                "isBinary": False,
                "isTruncated": False,
            }
        children = (child.inside(entry.path) for child in self._git.trees[entry.sha])
        return node | {"entries": lambda: [self._tree_entry(child) for child in children]}

    def _tree_entry(self, entry: Entry) -> Node:
        """Return a file or folder as a tree lists it."""
        return {
            "name": entry.name,
            "nameRaw": entry.name,
            "path": entry.path,
            "pathRaw": entry.path,
            "type": entry.type,
            "mode": int(entry.mode, 8),
            "oid": entry.sha,
            "size": len(self._git.blobs.get(entry.sha, b"")),
            "object": self._blob_or_tree(entry),
        }
