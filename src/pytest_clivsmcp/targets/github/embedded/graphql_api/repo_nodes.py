"""The nodes of accounts and repositories."""

from functools import partial
from typing import Any

from ..payloads import WEB, user_payload
from ..state import Comment, Issue, Label, Refusal, Repo, Token, World
from .git_nodes import GitNodes
from .issue_nodes import IssueNodes
from .nodes import Node, connection, identity_fields


def account_node(world: World, token: Token, login: str) -> Node:
    """Return a user or organisation."""
    user = user_payload(world, login)
    owned = (repo for repo in world.repos.values() if repo.owner == login)
    return {
        "__typename": user["type"],
        "id": user["node_id"],
        "databaseId": user["id"],
        "login": login,
        "name": None,
        "url": user["html_url"],
        "avatarUrl": user["avatar_url"],
        "email": "",
        "repositories": lambda **_: [RepoNodes(world, token, repo).repo() for repo in owned],
        "repository": lambda name, **_: repository_node(world, token, login, name),
    }


def repository_node(world: World, token: Token, owner: str, name: str) -> Node:
    """Return the repository of this name, or refuse."""
    repo = world.find_repo(owner, name)
    if repo is None:
        raise Refusal(404, f"Could not resolve to a Repository with the name '{owner}/{name}'.")
    return RepoNodes(world, token, repo).repo()


class RepoNodes:
    """Makes the nodes of one repository, as one token sees it.

    `git` and `issues` make the nodes of what is in it.
    """

    def __init__(self, world: World, token: Token, repo: Repo) -> None:
        self._world = world
        self._token = token
        self._repo = repo
        self._account = partial(account_node, world, token)
        self.git = GitNodes(token, repo, self._account)
        self.issues = IssueNodes(token, repo, self.git, self._account, self.repo)

    def of(self, thing: object) -> Node:
        """Return the node of anything that `locate` can find."""
        match thing:
            case Issue():
                return self.issues.issue(thing)
            case Label():
                return self.issues.label(thing)
            case Comment():
                return self.issues.comment(self._repo.issue_with(thing), thing)
            case str():
                return self.git.ref(thing) or {}
        return self.repo()

    def repo(self) -> Node:
        """Return the repository itself."""
        repo = self._repo
        issues = self.issues
        sizes = repo.languages()
        languages = [{"name": name} for name in sizes]
        language_edges = [{"size": size, "node": {"name": name}} for name, size in sizes.items()]
        people = [self._account(login) for login in self._world.logins()]
        return {
            **identity_fields("Repository", "R", repo),
            "name": repo.name,
            "nameWithOwner": repo.full_name,
            "url": f"{WEB}/{repo.full_name}",
            "owner": self._account(repo.owner),
            "description": repo.description,
            "homepageUrl": repo.homepage,
            "sshUrl": f"git@github.com:{repo.full_name}.git",
            "isPrivate": repo.private,
            "visibility": "PRIVATE" if repo.private else "PUBLIC",
            "isInOrganization": self._world.is_organisation(repo.owner),
            "isEmpty": not repo.refs,
            "pushedAt": repo.updated_at,
            "viewerPermission": self._viewer_permission(),
            "hasIssuesEnabled": True,
            "hasWikiEnabled": True,
            "hasProjectsEnabled": True,
            "mergeCommitAllowed": True,
            "squashMergeAllowed": True,
            "rebaseMergeAllowed": True,
            "repositoryTopics": [{"topic": {"name": topic}} for topic in repo.topics],
            "primaryLanguage": languages[0] if languages else None,
            "languages": connection(languages) | {"edges": language_edges},
            "assignableUsers": people,
            "mentionableUsers": people,
            "suggestedActors": people,
            "defaultBranchRef": lambda: self.git.ref(repo.default_branch),
            "ref": lambda qualifiedName: self.git.ref(qualifiedName),
            "refs": lambda refPrefix, **_: self.git.refs_under(refPrefix),
            "object": self.git.find_object,
            "labels": self._labels,
            "label": self._label,
            "issues": lambda **arguments: issues.listed(arguments, pulls=False),
            "pullRequests": lambda **arguments: issues.listed(arguments, pulls=True),
            "issue": issues.issue_by_number,
            "pullRequest": issues.pull_by_number,
            "issueOrPullRequest": issues.either_by_number,
        }

    def _viewer_permission(self) -> str:
        """Return the role that the token's permissions amount to."""
        if self._token.can("administration", "write"):
            return "ADMIN"
        if self._token.can("contents", "write"):
            return "WRITE"
        return "READ"

    def _labels(self, query: str | None = None, **_: Any) -> list[Node]:
        """Return the labels whose names contain the query, in any case."""
        wanted = (query or "").lower()
        found = [label for label in self._repo.labels if wanted in label.name.lower()]
        return [self.issues.label(label) for label in found]

    def _label(self, name: str) -> Node | None:
        """Return the label of this name, if there is one."""
        label = self._repo.label(name)
        if label is None:
            return None
        return self.issues.label(label)
