"""The state as GraphQL objects: dicts of fields, where a function takes a field's arguments
and a list can stand for a connection."""

import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

from . import payloads
from .git import Commit, Entry, email
from .payloads import WEB
from .search import Query
from .state import Comment, Issue, Label, Refusal, Repo, Thing, Token, World, node_id

Node = dict[str, Any]


def _node(typename: str, kind: str, thing: Thing) -> Node:
    return {
        "__typename": typename,
        "id": node_id(kind, thing.id),
        # The schema's Int has 32 bits, which GitHub itself overlooks.
        "databaseId": thing.id % 2**31,
        "fullDatabaseId": str(thing.id),
        "createdAt": thing.created_at,
        "updatedAt": thing.updated_at,
    }


def account(world: World, token: Token, login: str) -> Node:
    facts = payloads.user(world, login)
    owned = (repo for repo in world.repos.values() if repo.owner == login)
    return {
        "__typename": facts["type"],
        "id": facts["node_id"],
        "databaseId": facts["id"],
        "login": login,
        "name": None,
        "url": facts["html_url"],
        "avatarUrl": facts["avatar_url"],
        "email": "",
        "repositories": lambda **_: [Nodes(world, token, repo).repo() for repo in owned],
        "repository": lambda name, **_: repository(world, token, login, name),
    }


def repository(world: World, token: Token, owner: str, name: str) -> Node:
    if repo := world.repos.get(f"{owner}/{name}".lower()):
        return Nodes(world, token, repo).repo()
    raise Refusal(404, f"Could not resolve to a Repository with the name '{owner}/{name}'.")


def locate(world: World, wanted: str) -> tuple[Repo, Any]:
    """What a node's id stands for, and its repository."""
    for repo in world.repos.values():
        things: list[tuple[str, Any]] = [("R", repo), *(("LA", label) for label in repo.labels)]
        things += [("PR" if issue.pull else "I", issue) for issue in repo.issues]
        things += [("IC", comment) for issue in repo.issues for comment in issue.comments]
        for kind, thing in things:
            if node_id(kind, thing.id) == wanted:
                return repo, thing
        for ref in (ref for ref in repo.refs if node_id("REF", (repo.id, ref)) == wanted):
            return repo, ref
    raise Refusal(404, f"Could not resolve to a node with the global id of '{wanted}'")


def query_root(world: World, token: Token) -> Node:
    def node(id: str) -> Node:
        repo, thing = locate(world, id)
        return Nodes(world, token, repo).of(thing)

    def owner(login: str) -> Node | None:
        return account(world, token, login) if login in (world.owner, *world.logins()) else None

    def search(query: str, type: str, **page: Any) -> Node:
        asked = Query(world, token, query)
        found = (
            [Nodes(world, token, repo).repo() for repo in asked.repos()]
            if type == "REPOSITORY"
            else [Nodes(world, token, repo).issue(issue) for repo, issue in asked.issues()]
        )
        return connection(found, **page) | dict.fromkeys(
            ("issueCount", "repositoryCount"), len(found)
        )

    return {
        "viewer": account(world, token, token.login),
        "repository": lambda owner, name, **_: repository(world, token, owner, name),
        **dict.fromkeys(("repositoryOwner", "user", "organization"), owner),
        "node": node,
        "nodes": lambda ids: list(map(node, ids)),
        "search": search,
    }


def connection(items: list[Node], **page: Any) -> Node:
    start, stop = int(page.get("after") or 0), len(items)
    if page.get("first") is not None:
        stop = min(stop, start + page["first"])
    elif page.get("last") is not None:
        start = max(start, stop - page["last"])
    return {
        "nodes": items[start:stop],
        "edges": [
            {"node": item, "cursor": str(n)} for n, item in enumerate(items[start:stop], start + 1)
        ],
        "totalCount": len(items),
        "pageInfo": {
            "hasPreviousPage": start > 0,
            "hasNextPage": stop < len(items),
            "startCursor": str(start + 1),
            "endCursor": str(stop),
        },
    }


class Nodes:
    """Of one repository, as one token sees it."""

    def __init__(self, world: World, token: Token, repo: Repo) -> None:
        self._world, self._token, self._repo = world, token, repo
        self._page = f"{WEB}/{repo.full_name}"

    def of(self, thing: object) -> Node:
        match thing:
            case Issue():
                return self.issue(thing)
            case Label():
                return self.label(thing)
            case Comment():
                return self.comment(
                    next(i for i in self._repo.issues if thing in i.comments), thing
                )
            case str():
                return self.ref(thing) or {}
        return self.repo()

    def _account(self, login: str) -> Node:
        return account(self._world, self._token, login)

    def repo(self) -> Node:
        repo, token = self._repo, self._token
        sizes = payloads.languages(repo)
        people = [self._account(login) for login in self._world.logins()]
        role = (
            "ADMIN"
            if token.can("administration", "write")
            else "WRITE"
            if token.can("contents", "write")
            else "READ"
        )
        return _node("Repository", "R", repo) | {
            "name": repo.name,
            "nameWithOwner": repo.full_name,
            "url": self._page,
            "owner": self._account(repo.owner),
            "description": repo.description,
            "homepageUrl": repo.homepage,
            "sshUrl": f"git@github.com:{repo.full_name}.git",
            "isPrivate": repo.private,
            "visibility": "PRIVATE" if repo.private else "PUBLIC",
            "isInOrganization": self._world.is_organisation(repo.owner),
            "isEmpty": not repo.refs,
            "pushedAt": repo.updated_at,
            "viewerPermission": role,
            **dict.fromkeys(("hasIssuesEnabled", "hasWikiEnabled", "hasProjectsEnabled"), True),
            **dict.fromkeys(
                ("mergeCommitAllowed", "squashMergeAllowed", "rebaseMergeAllowed"), True
            ),
            "repositoryTopics": [{"topic": {"name": topic}} for topic in repo.topics],
            "primaryLanguage": next(({"name": name} for name in sizes), None),
            "languages": {
                **connection([{"name": name} for name in sizes]),
                "edges": [{"size": size, "node": {"name": name}} for name, size in sizes.items()],
            },
            **dict.fromkeys(("assignableUsers", "mentionableUsers", "suggestedActors"), people),
            "defaultBranchRef": lambda: self.ref(repo.default_branch),
            "ref": lambda qualifiedName: self.ref(qualifiedName),
            "refs": lambda refPrefix, **_: [
                self.ref(r) for r in sorted(repo.refs) if f"refs/{r}".startswith(refPrefix)
            ],
            "object": self._object,
            "labels": lambda query=None, **_: [
                self.label(each)
                for each in repo.labels
                if (query or "").lower() in each.name.lower()
            ],
            "label": lambda name: (label := repo.label(name)) and self.label(label),
            "issues": lambda **given: list(self._listed(False, given)),
            "pullRequests": lambda **given: list(self._listed(True, given)),
            "issue": lambda number: self._numbered(number, "an Issue"),
            "pullRequest": lambda number: self._numbered(number, "a PullRequest"),
            "issueOrPullRequest": lambda number: self._numbered(number, "an issue or pull request"),
        }

    def _numbered(self, number: int, kind: str) -> Node:
        for issue in self._repo.issues:
            if issue.number == number and kind != ("an Issue" if issue.pull else "a PullRequest"):
                return self.issue(issue)
        raise Refusal(404, f"Could not resolve to {kind} with the number of {number}.")

    def _listed(self, pulls: bool, given: Node) -> Iterator[Node]:
        self._token.require("pull_requests" if pulls else "issues", "read")
        filters = given | {k: v for k, v in (given.get("filterBy") or {}).items() if v}
        newest_first = (given.get("orderBy") or {}).get("direction") == "DESC"
        for issue in self._repo.issues[:: -1 if newest_first else 1]:
            if bool(issue.pull) == pulls and issue.updated_at >= filters.get("since", ""):
                node = self.issue(issue)
                facts: dict[str, Iterable[object]] = {
                    "states": [node["state"]],
                    "labels": [label.name for label in issue.labels],
                    "createdBy": [issue.author],
                    "assignee": issue.assignees,
                    **{name: [node.get(name)] for name in ("headRefName", "baseRefName")},
                }
                asked = (
                    (filters[name], values) for name, values in facts.items() if filters.get(name)
                )
                if all({*([a] if isinstance(a, str) else a)} & {*values} for a, values in asked):
                    yield node

    def label(self, label: Label) -> Node:
        facts = {"name": label.name, "color": label.color, "description": label.description}
        url = f"{self._page}/labels/{label.name}"
        return _node("Label", "LA", label) | facts | {"isDefault": label.default, "url": url}

    def _written(self, thing: Issue | Comment) -> Node:
        return {
            "author": self._account(thing.author),
            "authorAssociation": "MEMBER",
            "viewerDidAuthor": thing.author == self._token.login,
            **dict.fromkeys(("body", "bodyText"), thing.body or ""),
            "repository": self.repo,
        }

    def _page_of(self, issue: Issue) -> str:
        return f"{self._page}/{'pull' if issue.pull else 'issues'}/{issue.number}"

    def comment(self, issue: Issue, comment: Comment) -> Node:
        url = f"{self._page_of(issue)}#issuecomment-{comment.id}"
        return _node("IssueComment", "IC", comment) | self._written(comment) | {"url": url}

    def issue(self, issue: Issue) -> Node:
        self._token.require(issue.permission, "read")
        people = [self._account(login) for login in issue.assignees]
        node = (
            _node("Issue", "I", issue)
            | self._written(issue)
            | {
                "number": issue.number,
                "title": issue.title,
                "url": self._page_of(issue),
                "state": issue.state.upper(),
                "stateReason": (issue.state_reason or "").upper() or None,
                "closed": bool(issue.closed_at),
                "closedAt": issue.closed_at,
                "labels": [self.label(label) for label in issue.labels],
                **dict.fromkeys(("assignees", "assignedActors"), people),
                "comments": [self.comment(issue, comment) for comment in issue.comments],
            }
        )
        return node | self._pull(issue) if issue.pull else node

    def _pull(self, issue: Issue) -> Node:
        pull = issue.pull
        assert pull
        repo, merged = self._repo, pull.merge_commit
        (base, head), changes = repo.ends(issue), repo.changes(issue)
        kinds = {"added": "ADDED", "modified": "MODIFIED", "removed": "DELETED"}
        files: list[Node] = [
            {
                "path": c.path,
                "additions": c.count("+"),
                "deletions": c.count("-"),
                "changeType": kinds[c.status],
            }
            for c in changes
        ]
        return _node("PullRequest", "PR", issue) | {
            "state": "MERGED" if merged else issue.state.upper(),
            "headRefName": pull.head,
            "headRefOid": head,
            "baseRefName": pull.base,
            "baseRefOid": base,
            "headRef": self.ref(pull.head),
            "baseRef": self.ref(pull.base),
            **dict.fromkeys(("headRepository", "baseRepository"), self.repo),
            "headRepositoryOwner": self._account(repo.owner),
            "isDraft": pull.draft,
            "mergeable": "MERGEABLE",
            "mergeStateStatus": "CLEAN",
            "merged": bool(merged),
            "mergedAt": merged and issue.closed_at,
            "mergeCommit": merged and self.commit(repo.git.commits[merged]),
            "mergedBy": merged and self._account(repo.git.commits[merged].author),
            **{side: sum(file[side] for file in files) for side in ("additions", "deletions")},
            "changedFiles": len(files),
            "files": files,
            "commits": [{"commit": self.commit(commit)} for commit in repo.git.ahead(base, head)],
        }

    def ref(self, name: str) -> Node | None:
        refs, name = self._repo.refs, name.removeprefix("refs/")
        ref = next((ref for ref in (name, f"heads/{name}", f"tags/{name}") if ref in refs), None)
        if ref is None:
            return None
        kind, _, short = ref.partition("/")
        return {
            "__typename": "Ref",
            "id": node_id("REF", (self._repo.id, ref)),
            "name": short,
            "prefix": f"refs/{kind}/",
            "target": self.commit(self._repo.git.commits[refs[ref]]),
            "compare": lambda headRef: self._comparison(refs[ref], self._repo.resolve(headRef).sha),
        }

    def _comparison(self, base: str, head: str) -> Node:
        git = self._repo.git
        return {"aheadBy": len(git.ahead(base, head)), "behindBy": len(git.ahead(head, base))}

    def commit(self, commit: Commit) -> Node:
        git, (headline, _, rest) = self._repo.git, commit.message.partition("\n")
        signer = {"name": commit.author, "email": email(commit.author), "date": commit.date}
        author = signer | {"user": self._account(commit.author)}
        return {
            "__typename": "Commit",
            "id": node_id("C", commit.sha),
            "oid": commit.sha,
            "abbreviatedOid": commit.sha[:7],
            "url": f"{self._page}/commit/{commit.sha}",
            "message": commit.message,
            "messageHeadline": headline,
            "messageBody": rest.strip(),
            **dict.fromkeys(("committedDate", "authoredDate"), commit.date),
            "author": author,
            "committer": author,
            "authors": [author],
            "statusCheckRollup": lambda: self._rollup(commit),
            "tree": lambda: self._entry_object(Entry("", "tree", commit.tree)),
            "history": lambda **_: list(map(self.commit, git.history(commit.sha))),
            "parents": lambda **_: [self.commit(git.commits[sha]) for sha in commit.parents],
        }

    def _rollup(self, commit: Commit) -> Node | None:
        runs = [run for run in self._repo.runs if run.commit is commit]
        checks = [
            {
                "__typename": "CheckRun",
                "name": run.job,
                "status": "COMPLETED",
                "conclusion": run.conclusion.upper(),
                "isRequired": False,
                **dict.fromkeys(("startedAt", "completedAt"), run.created_at),
                "detailsUrl": f"{self._page}/actions/runs/{run.id}",
                "checkSuite": {
                    "workflowRun": {"event": "push", "workflow": {"name": run.workflow.name}}
                },
            }
            for run in runs
        ]
        failed = any(run.conclusion == "failure" for run in runs)
        return {"state": "FAILURE" if failed else "SUCCESS", "contexts": checks} if runs else None

    def _object(self, expression: str | None = None, oid: str | None = None) -> Node | None:
        self._token.require("contents", "read")
        for kind, known in (("blob", self._repo.git.blobs), ("tree", self._repo.git.trees)):
            if (sha := expression or oid or "") in known:
                return self._entry_object(Entry("", kind, sha))
        ref, colon, path = (expression or oid or "").partition(":")
        try:
            commit = self._repo.resolve(ref)
        except Refusal:
            return None
        if not colon:
            return self.commit(commit)
        entry = self._repo.git.find(commit.tree, path.strip("/"))
        return self._entry_object(entry) if entry else None

    def _entry_object(self, entry: Entry) -> Node:
        git = self._repo.git
        node: Node = {
            "__typename": entry.type.title(),
            "oid": entry.sha,
            "id": node_id("B", entry.sha),
        }
        if entry.type == "blob":
            facts = {"text": git.text(entry.sha), "byteSize": len(git.blobs[entry.sha])}
            return node | facts | {"isBinary": False, "isTruncated": False}
        inside = (
            Entry(posixpath.join(entry.path, e.path), e.type, e.sha) for e in git.trees[entry.sha]
        )
        return node | {"entries": lambda: list(map(self._tree_entry, inside))}

    def _tree_entry(self, entry: Entry) -> Node:
        name = entry.path.rpartition("/")[2]
        return {
            "name": name,
            "nameRaw": name,
            "path": entry.path,
            "pathRaw": entry.path,
            "type": entry.type,
            "mode": int(entry.mode, 8),
            "oid": entry.sha,
            "size": len(self._repo.git.blobs.get(entry.sha, b"")),
            "object": self._entry_object(entry),
        }
