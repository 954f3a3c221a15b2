"""The nodes of issues and pull requests, and of their labels and comments."""

from collections.abc import Callable
from typing import Any

from ..git import FileChange
from ..payloads import WEB
from ..state import Comment, Issue, Label, Refusal, Repo, Token
from .git_nodes import GitNodes
from .nodes import Node, identity_fields

_CHANGE_TYPES = {"added": "ADDED", "modified": "MODIFIED", "removed": "DELETED"}


class IssueNodes:
    """Makes the nodes of one repository's issues and pull requests, as one token sees them."""

    def __init__(
        self,
        token: Token,
        repo: Repo,
        git: GitNodes,
        account_node: Callable[[str], Node],
        repo_node: Callable[[], Node],
    ) -> None:
        self._token = token
        self._repo = repo
        self._git = git
        self._account_node = account_node
        self._repo_node = repo_node
        self._repo_page = f"{WEB}/{repo.full_name}"

    def issue_by_number(self, number: int) -> Node:
        """Return the issue with this number, or refuse."""
        issues = [issue for issue in self._repo.issues if not issue.pull]
        return self._by_number(number, issues, "an Issue")

    def pull_by_number(self, number: int) -> Node:
        """Return the pull request with this number, or refuse."""
        pulls = [issue for issue in self._repo.issues if issue.pull]
        return self._by_number(number, pulls, "a PullRequest")

    def either_by_number(self, number: int) -> Node:
        """Return the issue or pull request with this number, or refuse."""
        return self._by_number(number, self._repo.issues, "an issue or pull request")

    def _by_number(self, number: int, candidates: list[Issue], description: str) -> Node:
        """Return the candidate with this number. The description is for the refusal."""
        for issue in candidates:
            if issue.number == number:
                return self.issue(issue)
        raise Refusal(404, f"Could not resolve to {description} with the number of {number}.")

    def listed(self, arguments: dict[str, Any], *, pulls: bool) -> list[Node]:
        """Return the issues, or the pull requests, that a field's arguments ask for."""
        self._token.require("pull_requests" if pulls else "issues", "read")
        filter_by = arguments.get("filterBy") or {}
        filters = arguments | {name: value for name, value in filter_by.items() if value}
        order_by = arguments.get("orderBy") or {}
        candidates = [issue for issue in self._repo.issues if bool(issue.pull) == pulls]
        if order_by.get("direction") == "DESC":
            candidates.reverse()
        nodes = []
        for issue in candidates:
            if issue.updated_at < filters.get("since", ""):
                continue
            node = self.issue(issue)
            if _passes_filters(issue, node, filters):
                nodes.append(node)
        return nodes

    def label(self, label: Label) -> Node:
        """Return a label."""
        return {
            **identity_fields("Label", "LA", label),
            "name": label.name,
            "color": label.color,
            "description": label.description,
            "isDefault": label.default,
            "url": f"{self._repo_page}/labels/{label.name}",
        }

    def comment(self, issue: Issue, comment: Comment) -> Node:
        """Return a comment on an issue."""
        return {
            **identity_fields("IssueComment", "IC", comment),
            **self._authored_fields(comment),
            "url": f"{self._repo_page}/{issue.page_path}#issuecomment-{comment.id}",
        }

    def issue(self, issue: Issue) -> Node:
        """Return an issue or pull request. Refuse if the token may not read it."""
        self._token.require(issue.permission, "read")
        assignees = [self._account_node(login) for login in issue.assignees]
        node = {
            **identity_fields("Issue", "I", issue),
            **self._authored_fields(issue),
            "number": issue.number,
            "title": issue.title,
            "url": f"{self._repo_page}/{issue.page_path}",
            "state": issue.state.upper(),
            "stateReason": issue.state_reason.upper() if issue.state_reason else None,
            "closed": bool(issue.closed_at),
            "closedAt": issue.closed_at,
            "labels": [self.label(label) for label in issue.labels],
            "assignees": assignees,
            "assignedActors": assignees,
            "comments": [self.comment(issue, comment) for comment in issue.comments],
        }
        if issue.pull:
            node |= self._pull_fields(issue)
        return node

    def _authored_fields(self, thing: Issue | Comment) -> Node:
        """Return the fields that issues, pull requests and comments share."""
        return {
            "author": self._account_node(thing.author),
            "authorAssociation": "MEMBER",
            "viewerDidAuthor": thing.author == self._token.login,
            "body": thing.body or "",
            "bodyText": thing.body or "",
            "repository": self._repo_node,
        }

    def _pull_fields(self, issue: Issue) -> Node:
        """Return the fields in which a pull request differs from an issue."""
        pull = issue.pull
        assert pull
        repo = self._repo
        base, head = repo.base_and_head(issue)
        changes = repo.changes(issue)
        commits = repo.git.ahead(base, head)
        fields = {
            **identity_fields("PullRequest", "PR", issue),
            "headRefName": pull.head,
            "headRefOid": head,
            "baseRefName": pull.base,
            "baseRefOid": base,
            "headRef": self._git.ref(pull.head),
            "baseRef": self._git.ref(pull.base),
            "headRepository": self._repo_node,
            "baseRepository": self._repo_node,
            "headRepositoryOwner": self._account_node(repo.owner),
            "isDraft": pull.draft,
            "mergeable": "MERGEABLE",
            "mergeStateStatus": "CLEAN",
            "merged": False,
            "mergedAt": None,
            "mergeCommit": None,
            "mergedBy": None,
            "additions": sum(change.additions for change in changes),
            "deletions": sum(change.deletions for change in changes),
            "changedFiles": len(changes),
            "files": [_changed_file(change) for change in changes],
            "commits": [{"commit": self._git.commit(commit)} for commit in commits],
        }
        if pull.merge_commit:
            merge_commit = repo.git.commits[pull.merge_commit]
            fields |= {
                "state": "MERGED",
                "merged": True,
                "mergedAt": issue.closed_at,
                "mergeCommit": self._git.commit(merge_commit),
                "mergedBy": self._account_node(merge_commit.author),
            }
        return fields


def _changed_file(change: FileChange) -> Node:
    """Return a file that a pull request changes."""
    return {
        "path": change.path,
        "additions": change.additions,
        "deletions": change.deletions,
        "changeType": _CHANGE_TYPES[change.status],
    }


def _passes_filters(issue: Issue, node: Node, filters: dict[str, Any]) -> bool:
    """Say whether, for each filter that is set, the issue has one of the values asked for."""
    values_by_filter: dict[str, list[Any]] = {
        "states": [node["state"]],
        "labels": [label.name for label in issue.labels],
        "createdBy": [issue.author],
        "assignee": issue.assignees,
        "headRefName": [node.get("headRefName")],
        "baseRefName": [node.get("baseRefName")],
    }
    for name, values in values_by_filter.items():
        wanted = filters.get(name)
        if not wanted:
            continue
        if isinstance(wanted, str):
            wanted = [wanted]
        if set(wanted).isdisjoint(values):
            return False
    return True
