"""The GraphQL mutations."""

from collections.abc import Callable
from typing import Any

from .nodes import Node, Nodes, locate
from .routes.code import decoded
from .state import Comment, Issue, Label, Refusal, Repo, Token, World, node_id


class Mutations:
    def __init__(self, world: World, token: Token) -> None:
        self._world, self._token = world, token

    def root(self) -> Node:
        def state(to: str) -> Callable[[Node], Node]:
            return lambda given: self._update(given | {"state": to})

        handlers: dict[str, Callable[[Node], Node]] = {
            "createIssue": self._create_issue,
            "createPullRequest": self._create_pull,
            **dict.fromkeys(("updateIssue", "updatePullRequest"), self._update),
            **dict.fromkeys(("closeIssue", "closePullRequest"), state("closed")),
            **dict.fromkeys(("reopenIssue", "reopenPullRequest"), state("open")),
            "markPullRequestReadyForReview": self._mark_ready,
            "mergePullRequest": self._merge,
            "addComment": self._add_comment,
            "updateIssueComment": self._update_comment,
            "deleteIssueComment": self._delete_comment,
            "replaceActorsForAssignable": self._update,
            "addLabelsToLabelable": lambda given: self._relabel(given, add=True),
            "removeLabelsFromLabelable": lambda given: self._relabel(given, add=False),
            "createRef": self._create_ref,
            "createCommitOnBranch": self._create_commit,
        }
        return {
            name: lambda input, handler=handler: handler(input)
            for name, handler in handlers.items()
        }

    def _find(self, wanted: str, kind: type, permission: str | None = None) -> tuple[Repo, Any]:
        repo, thing = locate(self._world, wanted)
        if not isinstance(thing, kind):
            raise Refusal(404, f"Could not resolve to a {kind.__name__} with the id '{wanted}'")
        self._token.require(permission or getattr(thing, "permission", "issues"), "write")
        return repo, thing

    def _issue(self, given: Node) -> tuple[Repo, Issue]:
        keys = ("id", "issueId", "pullRequestId", "subjectId", "labelableId", "assignableId")
        return self._find(next(given[key] for key in keys if key in given), Issue)

    def _labels(self, given: Node) -> list[Label]:
        return [self._find(each, Label)[1] for each in given.get("labelIds") or []]

    def _payload(self, repo: Repo, issue: Issue) -> Node:
        node = Nodes(self._world, self._token, repo).issue(issue)
        return dict.fromkeys(("issue", "pullRequest", "labelable", "subject", "assignable"), node)

    def _create_issue(self, given: Node) -> Node:
        repo, labels = self._find(given["repositoryId"], Repo, "issues")[0], self._labels(given)
        issue = repo.add_issue(given["title"], given.get("body"), self._token.login)
        issue.set_labels(labels, self._token.login)
        self._assign(issue, given)
        return self._payload(repo, issue)

    def _create_pull(self, given: Node) -> Node:
        repo = self._find(given["repositoryId"], Repo, "pull_requests")[0]
        branches = given["headRefName"], given["baseRefName"], bool(given.get("draft"))
        return self._payload(
            repo, repo.add_pull(given["title"], given.get("body"), self._token.login, *branches)
        )

    def _update(self, given: Node) -> Node:
        repo, issue = self._issue(given)
        issue.title = given.get("title") or issue.title
        issue.body = issue.body if given.get("body") is None else given["body"]
        self._assign(issue, given)
        if issue.pull and given.get("baseRefName") in repo.branches:
            issue.pull.base = given["baseRefName"]
        if given.get("labelIds") is not None:
            issue.set_labels(self._labels(given), self._token.login)
        if given.get("state"):
            issue.set_state(given["state"].lower(), given.get("stateReason"), self._token.login)
        return self._payload(repo, issue)

    def _assign(self, issue: Issue, given: Node) -> None:
        logins = {
            each: login for login in self._world.logins() for each in (login, node_id("U", login))
        }
        for key in ("assigneeIds", "actorIds", "actorLogins"):
            if given.get(key) is not None:
                issue.assign(logins[each] for each in given[key] if each in logins)

    def _delete_comment(self, given: Node) -> Node:
        repo, comment = self._find(given["id"], Comment)
        next(issue for issue in repo.issues if comment in issue.comments).comments.remove(comment)
        return {}

    def _mark_ready(self, given: Node) -> Node:
        repo, issue = self._issue(given)
        if issue.pull:
            issue.pull.draft = False
        return self._payload(repo, issue)

    def _merge(self, given: Node) -> Node:
        repo, issue = self._issue(given)
        repo.merge(repo.issue(issue.number, pull=True), self._token)
        return self._payload(repo, issue)

    def _add_comment(self, given: Node) -> Node:
        repo, issue = self._issue(given)
        comment = issue.add_comment(given["body"], self._token.login)
        node = Nodes(self._world, self._token, repo).of(comment)
        return self._payload(repo, issue) | {"commentEdge": {"node": node}}

    def _update_comment(self, given: Node) -> Node:
        repo, comment = self._find(given["id"], Comment)
        comment.body = given["body"]
        return {"issueComment": Nodes(self._world, self._token, repo).of(comment)}

    def _relabel(self, given: Node, *, add: bool) -> Node:
        (repo, issue), named = self._issue(given), self._labels(given)
        kept = [label for label in issue.labels if add or label not in named]
        issue.set_labels([*kept, *(named if add else ())], self._token.login)
        return self._payload(repo, issue)

    def _create_ref(self, given: Node) -> Node:
        repo = self._find(given["repositoryId"], Repo, "contents")[0]
        if (ref := given["name"].removeprefix("refs/")) in repo.refs:
            raise Refusal(422, f'A ref named "{given["name"]}" already exists in the repository.')
        repo.move_ref(ref, given["oid"], self._token)
        return {"ref": Nodes(self._world, self._token, repo).ref(ref)}

    def _create_commit(self, given: Node) -> Node:
        self._token.require("contents", "write")
        target, changes = given["branch"], given.get("fileChanges") or {}
        if target.get("id"):
            repo, branch = self._find(target["id"], str, "contents")
        else:
            owner, _, name = target["repositoryNameWithOwner"].partition("/")
            repo, branch = self._world.repo(owner, name), target["branchName"]
        files = repo.files_on(branch := branch.removeprefix("refs/").removeprefix("heads/"))
        if given["expectedHeadOid"] != repo.branches[branch]:
            raise Refusal(
                409, f'Expected branch to point to "{given["expectedHeadOid"]}" but it did not.'
            )
        for gone in changes.get("deletions") or []:
            files.pop(gone["path"], None)
        for added in changes.get("additions") or []:
            files[added["path"]] = repo.git.add_blob(decoded(added["contents"]))
        message = "\n\n".join(filter(None, given["message"].values()))
        commit, nodes = (
            repo.commit(branch, files, message, self._token),
            Nodes(self._world, self._token, repo),
        )
        return {"commit": nodes.commit(commit), "ref": nodes.ref(branch)}
