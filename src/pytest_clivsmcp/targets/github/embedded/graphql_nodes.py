"""Nodes: the form in which the state is given to GraphQL.

A node is a dict of an object's fields. A value that is a function is called with the field's
arguments, and only if the query asks for that field, so its parameters have the schema's names.
Where the schema has a connection, the value can be a plain list of nodes.
"""

from functools import partial
from typing import Any

from .git import Commit, Entry, email
from .payloads import WEB, user_payload
from .state import Comment, Issue, Label, Refusal, Repo, Run, Thing, Token, World, node_id

Node = dict[str, Any]

_LARGEST_PAGE_SIZE = 100
_CHANGE_TYPES = {"added": "ADDED", "modified": "MODIFIED", "removed": "DELETED"}


def connection(items: list[Node], **paging: Any) -> Node:
    """Return the page of a list that `after`, `first` and `last` choose.

    An item's cursor is its position in the list, counted from one.
    """
    size = paging.get("first") or paging.get("last") or 0
    if size > _LARGEST_PAGE_SIZE:
        limit = f"the limit of {_LARGEST_PAGE_SIZE} records"
        raise Refusal(422, f"Requesting {size} records on the connection exceeds {limit}.")
    start = int(paging.get("after") or 0)
    stop = len(items)
    if paging.get("first") is not None:
        stop = min(stop, start + paging["first"])
    elif paging.get("last") is not None:
        start = max(start, stop - paging["last"])
    page = items[start:stop]
    numbered = enumerate(page, start + 1)
    return {
        "nodes": page,
        "edges": [{"node": item, "cursor": str(position)} for position, item in numbered],
        "totalCount": len(items),
        "pageInfo": {
            "hasPreviousPage": start > 0,
            "hasNextPage": stop < len(items),
            "startCursor": str(start + 1),
            "endCursor": str(stop),
        },
    }


def account_node(world: World, token: Token, login: str) -> Node:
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
    repo = world.find_repo(owner, name)
    if repo is None:
        raise Refusal(404, f"Could not resolve to a Repository with the name '{owner}/{name}'.")
    return RepoNodes(world, token, repo).repo()


class RepoNodes:
    """Makes the nodes of anything in one repository, as one token sees it."""

    def __init__(self, world: World, token: Token, repo: Repo) -> None:
        self._world = world
        self._token = token
        self._repo = repo
        self._account = partial(account_node, world, token)
        self._git = repo.git
        self._repo_page = f"{WEB}/{repo.full_name}"

    def of(self, thing: object) -> Node:
        """Return the node of anything that `graphql_api._locate` can find."""
        match thing:
            case Issue():
                return self.issue(thing)
            case Label():
                return self.label(thing)
            case Comment():
                return self.comment(self._repo.issue_with(thing), thing)
            case str():
                return self.ref(thing) or {}
        return self.repo()

    def repo(self) -> Node:
        repo = self._repo
        sizes = repo.languages()
        languages = [{"name": name} for name in sizes]
        language_edges = [{"size": size, "node": {"name": name}} for name, size in sizes.items()]
        issues = [issue for issue in repo.issues if not issue.pull]
        pulls = [issue for issue in repo.issues if issue.pull]
        people = [self._account(login) for login in self._world.logins()]
        return {
            **_identity_fields("Repository", "R", repo),
            "name": repo.name,
            "nameWithOwner": repo.full_name,
            "url": self._repo_page,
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
            "defaultBranchRef": lambda: self.ref(repo.default_branch),
            "ref": lambda qualifiedName: self.ref(qualifiedName),
            "refs": lambda refPrefix, **_: self._refs_under(refPrefix),
            "object": self._find_object,
            "labels": self._labels,
            "label": self._label,
            "issues": lambda **arguments: self._listed(arguments, pulls=False),
            "pullRequests": lambda **arguments: self._listed(arguments, pulls=True),
            "issue": partial(self._by_number, issues, "an Issue"),
            "pullRequest": partial(self._by_number, pulls, "a PullRequest"),
            "issueOrPullRequest": partial(self._by_number, repo.issues, "an issue or pull request"),
        }

    def _viewer_permission(self) -> str:
        if self._token.can("administration", "write"):
            return "ADMIN"
        if self._token.can("contents", "write"):
            return "WRITE"
        return "READ"

    def _labels(self, query: str | None = None, **_: Any) -> list[Node]:
        wanted = (query or "").lower()
        found = [label for label in self._repo.labels if wanted in label.name.lower()]
        return [self.label(label) for label in found]

    def _label(self, name: str) -> Node | None:
        label = self._repo.label(name)
        return self.label(label) if label else None

    # Issues and pull requests

    def _by_number(self, candidates: list[Issue], description: str, number: int) -> Node:
        for issue in candidates:
            if issue.number == number:
                return self.issue(issue)
        raise Refusal(404, f"Could not resolve to {description} with the number of {number}.")

    def _listed(self, arguments: dict[str, Any], *, pulls: bool) -> list[Node]:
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
        return {
            **_identity_fields("Label", "LA", label),
            "name": label.name,
            "color": label.color,
            "description": label.description,
            "isDefault": label.default,
            "url": f"{self._repo_page}/labels/{label.name}",
        }

    def comment(self, issue: Issue, comment: Comment) -> Node:
        return {
            **_identity_fields("IssueComment", "IC", comment),
            **self._authored_fields(comment),
            "url": f"{self._repo_page}/{issue.page_path}#issuecomment-{comment.id}",
        }

    def issue(self, issue: Issue) -> Node:
        self._token.require(issue.permission, "read")
        assignees = [self._account(login) for login in issue.assignees]
        node = {
            **_identity_fields("Issue", "I", issue),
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
        return {
            "author": self._account(thing.author),
            "authorAssociation": "MEMBER",
            "viewerDidAuthor": thing.author == self._token.login,
            "body": thing.body or "",
            "bodyText": thing.body or "",
            "repository": self.repo,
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
            **_identity_fields("PullRequest", "PR", issue),
            "headRefName": pull.head,
            "headRefOid": head,
            "baseRefName": pull.base,
            "baseRefOid": base,
            "headRef": self.ref(pull.head),
            "baseRef": self.ref(pull.base),
            "headRepository": self.repo,
            "baseRepository": self.repo,
            "headRepositoryOwner": self._account(repo.owner),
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
            "files": [
                {
                    "path": change.path,
                    "additions": change.additions,
                    "deletions": change.deletions,
                    "changeType": _CHANGE_TYPES[change.status],
                }
                for change in changes
            ],
            "commits": [{"commit": self.commit(commit)} for commit in commits],
        }
        if pull.merge_commit:
            merge_commit = repo.git.commits[pull.merge_commit]
            fields |= {
                "state": "MERGED",
                "merged": True,
                "mergedAt": issue.closed_at,
                "mergeCommit": self.commit(merge_commit),
                "mergedBy": self._account(merge_commit.author),
            }
        return fields

    # Git

    def ref(self, name: str) -> Node | None:
        """Return the branch or tag with this short or full name, if there is one."""
        name = name.removeprefix("refs/")
        for ref in (name, f"heads/{name}", f"tags/{name}"):
            if ref in self._repo.refs:
                return self._ref_node(ref)
        return None

    def _refs_under(self, prefix: str) -> list[Node | None]:
        names = [ref for ref in sorted(self._repo.refs) if f"refs/{ref}".startswith(prefix)]
        return [self.ref(name) for name in names]

    def commit(self, commit: Commit) -> Node:
        git = self._git
        headline, _, body = commit.message.partition("\n")
        author = {
            "name": commit.author,
            "email": email(commit.author),
            "date": commit.date,
            "user": self._account(commit.author),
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

    def _find_object(self, expression: str | None = None, oid: str | None = None) -> Node | None:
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
        return self._blob_or_tree(entry) if entry else None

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


def _identity_fields(typename: str, id_prefix: str, thing: Thing) -> Node:
    return {
        "__typename": typename,
        "id": node_id(id_prefix, thing.id),
        # The schema's Int has 32 bits, which GitHub itself overlooks.
        "databaseId": thing.id % 2**31,
        "fullDatabaseId": str(thing.id),
        "createdAt": thing.created_at,
        "updatedAt": thing.updated_at,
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
