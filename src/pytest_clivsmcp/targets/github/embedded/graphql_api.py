"""GraphQL, executed against GitHub's published schema.

A query begins at a field of `_query_root` or `_Mutations`, and goes on through nodes, which
`graphql_nodes.py` explains. A field that we lack gets a blank value, and is noted as a gap.
"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import graphql
from graphql import GraphQLResolveInfo, GraphQLSchema

from .graphql_nodes import Node, RepoNodes, account_node, connection, repository_node
from .payloads import Json
from .search import Query
from .state import Comment, Issue, Label, Refusal, Repo, Token, World, decode_base64, node_id

# The one argument of a mutation, which the schema calls `input`.
_Input = dict[str, Any]

# Each mutation has its own name for the id of the issue that it changes, and for the issue in its
# reply. One method serves several mutations, so it accepts or gives them all.
_ISSUE_ID_KEYS = ("id", "issueId", "pullRequestId", "subjectId", "labelableId", "assignableId")
_ISSUE_REPLY_KEYS = ("issue", "pullRequest", "labelable", "subject", "assignable")

_RULES = list(graphql.specified_rules)
# GitHub accepts queries of gh's that this rule rejects.
_RULES.remove(graphql.OverlappingFieldsCanBeMergedRule)
_ERROR_TYPES = {403: "FORBIDDEN", 404: "NOT_FOUND"}
_BLANK_SCALARS = {"Int": 0, "Float": 0.0, "Boolean": False, "DateTime": "1970-01-01T00:00:00Z"}
# Fields for which nothing is the true answer here, so that asking is no gap.
_TRULY_EMPTY = """
    clientMutationId milestone milestones reactionGroups reactions projectCards projectItems
    projects projectsV2 issueType issueTypes issueFieldValues parent subIssues subIssuesSummary
    blockedBy blocking locked activeLockReason isPinned closedByPullRequestsReferences
    includesCreatedEdit isMinimized minimizedReason lastEditedAt editor
    reviews latestReviews reviewRequests reviewDecision reviewThreads autoMergeRequest
    statusCheckRollup isCrossRepository maintainerCanModify potentialMergeCommit isInMergeQueue
    isMergeQueueEnabled closingIssuesReferences branchProtectionRule submodule
    isFork isArchived archivedAt isTemplate isMirror mirrorUrl templateRepository forkCount forks
    stargazerCount watchers diskUsage licenseInfo latestRelease releases codeOfConduct contactLinks
    fundingLinks issueTemplates pullRequestTemplates hasDiscussionsEnabled deleteBranchOnMerge
    autoMergeAllowed isBlankIssuesEnabled isSecurityPolicyEnabled securityPolicyUrl
    isUserConfigurationRepository openGraphImageUrl usesCustomOpenGraphImage viewerCanAdminister
    viewerDefaultCommitEmail viewerDefaultMergeMethod viewerHasStarred viewerPossibleCommitEmails
    viewerSubscription teams organizations
""".split()  # noqa: SIM905


@cache
def load_schema(file: Path) -> GraphQLSchema:
    document = graphql.parse(file.read_text("utf-8"), no_location=True)
    return graphql.build_ast_schema(document, assume_valid=True)


def answer_query(schema: GraphQLSchema, world: World, token: Token, request: Json) -> Json:
    try:
        document = graphql.parse(str(request.get("query", "")))
        errors = graphql.validate(schema, document, _RULES)
    except graphql.GraphQLError as error:
        errors = [error]
    if errors:
        return {"errors": [error.formatted for error in errors]}
    variables = request.get("variables")
    if not isinstance(variables, dict):
        variables = None
    result = graphql.execute_sync(
        schema,
        document,
        root_value=_query_root(world, token) | _Mutations(world, token).root(),
        context_value=world,
        variable_values=variables,
        operation_name=request.get("operationName"),
        field_resolver=_resolve_field,
    )
    reply: Json = {"data": result.data}
    if result.errors:
        reply["errors"] = [_report_error(error, world) for error in result.errors]
    return reply


def _report_error(error: graphql.GraphQLError, world: World) -> Json:
    """Return an error as the reply lists it. Note a gap if it is our fault and not the query's."""
    cause = error.original_error
    if isinstance(cause, Refusal):
        return {"type": _ERROR_TYPES.get(cause.status, "UNPROCESSABLE"), **error.formatted}
    if error.path:  # the query was valid, and one of our fields raised
        path = ".".join(str(step) for step in error.path)
        world.note_gap(f"GraphQL {path}")
    return dict(error.formatted)


def _resolve_field(source: Node, info: "GraphQLResolveInfo[World]", **arguments: Any) -> Any:
    name = info.field_name
    if name in source:
        value = source[name]
        if callable(value):
            value = value(**arguments)
        type_name = graphql.get_named_type(info.return_type).name
        if isinstance(value, list) and type_name.endswith("Connection"):
            return connection(value, **arguments)
        return value
    if name not in _TRULY_EMPTY and not source.get("blank"):
        info.context.note_gap(f"GraphQL {info.parent_type.name}.{name}")
    if info.parent_type is info.schema.mutation_type:
        raise Refusal(501, f"The embedded GitHub does not implement {name}")
    return _blank_value(info.return_type, info.schema)


def _blank_value(field_type: graphql.GraphQLOutputType, schema: GraphQLSchema) -> Any:
    """Return an empty value of a type.

    An empty node is marked "blank", so that its own fields are not noted as further gaps.
    """
    kind: Any = field_type
    is_required = isinstance(field_type, graphql.GraphQLNonNull)
    if is_required:
        kind = kind.of_type
    if isinstance(kind, graphql.GraphQLList):
        return []
    if kind.name.endswith("Connection"):
        return connection([]) | {"blank": True}
    if not is_required:
        return None
    if isinstance(kind, graphql.GraphQLEnumType):
        return next(iter(kind.values))
    if isinstance(kind, graphql.GraphQLScalarType):
        return _BLANK_SCALARS.get(kind.name, "")
    if graphql.is_abstract_type(kind):
        kind = schema.get_possible_types(kind)[0]
    return {"__typename": kind.name, "blank": True}


def _query_root(world: World, token: Token) -> Node:
    def node(id: str) -> Node:
        repo, thing = _locate(world, id)
        return RepoNodes(world, token, repo).of(thing)

    def account(login: str) -> Node | None:
        return account_node(world, token, login) if world.has_account(login) else None

    def search(query: str, type: str, **paging: Any) -> Node:
        parsed = Query(world, token, query)
        if type == "REPOSITORY":
            found = [RepoNodes(world, token, repo).repo() for repo in parsed.repos()]
        else:
            found = [RepoNodes(world, token, repo).issue(issue) for repo, issue in parsed.issues()]
        counts = {"issueCount": len(found), "repositoryCount": len(found)}
        # gh asks for `last` in a search, and GitHub pages forwards all the same.
        page_size = paging.get("first") or paging.get("last")
        return connection(found, first=page_size, after=paging.get("after")) | counts

    return {
        "viewer": account_node(world, token, token.login),
        "repository": lambda owner, name, **_: repository_node(world, token, owner, name),
        "repositoryOwner": account,
        "user": account,
        "organization": account,
        "node": node,
        "nodes": lambda ids: [node(each) for each in ids],
        "search": search,
    }


def _locate(world: World, wanted_id: str) -> tuple[Repo, Any]:
    """Return the repository that an id belongs in, and the thing that it stands for."""
    for repo in world.repos.values():
        for thing_id, thing in _things_by_id(repo):
            if thing_id == wanted_id:
                return repo, thing
    raise Refusal(404, f"Could not resolve to a node with the global id of '{wanted_id}'")


def _things_by_id(repo: Repo) -> Iterator[tuple[str, object]]:
    """Yield each thing in a repository that an id can find, after its id. A ref is its name."""
    yield node_id("R", repo.id), repo
    for label in repo.labels:
        yield node_id("LA", label.id), label
    for issue in repo.issues:
        yield node_id(issue.id_prefix, issue.id), issue
        for comment in issue.comments:
            yield node_id("IC", comment.id), comment
    for ref in repo.refs:
        yield node_id("REF", (repo.id, ref)), ref


class _Mutations:
    """Makes changes with one token. Each mutation takes its `input` and returns its reply."""

    def __init__(self, world: World, token: Token) -> None:
        self._world = world
        self._token = token

    def root(self) -> Node:
        return {
            "createIssue": self._create_issue,
            "createPullRequest": self._create_pull,
            "updateIssue": self._update,
            "updatePullRequest": self._update,
            "closeIssue": partial(self._set_state, "closed"),
            "closePullRequest": partial(self._set_state, "closed"),
            "reopenIssue": partial(self._set_state, "open"),
            "reopenPullRequest": partial(self._set_state, "open"),
            "markPullRequestReadyForReview": self._mark_ready,
            "mergePullRequest": self._merge,
            "addComment": self._add_comment,
            "updateIssueComment": self._update_comment,
            "deleteIssueComment": self._delete_comment,
            "replaceActorsForAssignable": self._update,
            "addLabelsToLabelable": self._add_labels,
            "removeLabelsFromLabelable": self._remove_labels,
            "createRef": self._create_ref,
            "createCommitOnBranch": self._create_commit,
        }

    def _create_issue(self, input: _Input) -> Node:
        repo, _ = self._find(input["repositoryId"], Repo, "issues")
        labels = self._find_labels(input)
        issue = repo.add_issue(input["title"], input.get("body"), self._token.login)
        issue.set_labels(labels, self._token.login)
        self._assign(issue, input)
        return self._reply(repo, issue)

    def _create_pull(self, input: _Input) -> Node:
        repo, _ = self._find(input["repositoryId"], Repo, "pull_requests")
        issue = repo.add_pull(
            title=input["title"],
            body=input.get("body"),
            author=self._token.login,
            head=input["headRefName"],
            base=input["baseRefName"],
            draft=bool(input.get("draft")),
        )
        return self._reply(repo, issue)

    def _update(self, input: _Input) -> Node:
        """Change whichever fields of an issue or pull request the input gives."""
        repo, issue = self._find_issue(input)
        if input.get("title"):
            issue.title = input["title"]
        if input.get("body") is not None:
            issue.body = input["body"]
        self._assign(issue, input)
        if issue.pull and input.get("baseRefName") in repo.branches:
            issue.pull.base = input["baseRefName"]
        if input.get("labelIds") is not None:
            issue.set_labels(self._find_labels(input), self._token.login)
        if input.get("state"):
            issue.set_state(input["state"].lower(), input.get("stateReason"), self._token.login)
        return self._reply(repo, issue)

    def _set_state(self, state: str, input: _Input) -> Node:
        return self._update(input | {"state": state})

    def _mark_ready(self, input: _Input) -> Node:
        repo, issue = self._find_issue(input)
        if issue.pull:
            issue.pull.draft = False
        return self._reply(repo, issue)

    def _merge(self, input: _Input) -> Node:
        repo, issue = self._find_issue(input)
        repo.merge(repo.pull_request(issue.number), self._token)
        return self._reply(repo, issue)

    def _add_comment(self, input: _Input) -> Node:
        repo, issue = self._find_issue(input)
        comment = issue.add_comment(input["body"], self._token.login)
        node = self._nodes(repo).of(comment)
        return self._reply(repo, issue) | {"commentEdge": {"node": node}}

    def _update_comment(self, input: _Input) -> Node:
        repo, comment = self._find(input["id"], Comment)
        comment.body = input["body"]
        return {"issueComment": self._nodes(repo).of(comment)}

    def _delete_comment(self, input: _Input) -> Node:
        repo, comment = self._find(input["id"], Comment)
        repo.issue_with(comment).comments.remove(comment)
        return {}

    def _add_labels(self, input: _Input) -> Node:
        repo, issue = self._find_issue(input)
        added = self._find_labels(input)
        issue.set_labels([*issue.labels, *added], self._token.login)
        return self._reply(repo, issue)

    def _remove_labels(self, input: _Input) -> Node:
        repo, issue = self._find_issue(input)
        removed = self._find_labels(input)
        kept = [label for label in issue.labels if label not in removed]
        issue.set_labels(kept, self._token.login)
        return self._reply(repo, issue)

    def _create_ref(self, input: _Input) -> Node:
        repo, _ = self._find(input["repositoryId"], Repo, "contents")
        ref = input["name"].removeprefix("refs/")
        if ref in repo.refs:
            raise Refusal(422, f'A ref named "{input["name"]}" already exists in the repository.')
        repo.move_ref(ref, input["oid"], self._token)
        return {"ref": self._nodes(repo).ref(ref)}

    def _create_commit(self, input: _Input) -> Node:
        """Commit files to a branch, if its head is where the client expects it."""
        self._token.require("contents", "write")
        repo, branch = self._find_branch(input["branch"])
        files = repo.files_on(branch)
        expected_head = input["expectedHeadOid"]
        if expected_head != repo.branches[branch]:
            raise Refusal(409, f'Expected branch to point to "{expected_head}" but it did not.')
        changes = input.get("fileChanges") or {}
        for deletion in changes.get("deletions") or []:
            files.pop(deletion["path"], None)
        for addition in changes.get("additions") or []:
            files[addition["path"]] = repo.git.add_blob(decode_base64(addition["contents"]))
        headline_and_body = [part for part in input["message"].values() if part]
        commit = repo.commit(branch, files, "\n\n".join(headline_and_body), self._token)
        nodes = self._nodes(repo)
        return {"commit": nodes.commit(commit), "ref": nodes.ref(branch)}

    def _find(self, wanted_id: str, kind: type, permission: str | None = None) -> tuple[Repo, Any]:
        """Return the repository that an id belongs in, and the thing that it stands for.

        Refuse unless the thing is of this kind, and the token may write under the permission. By
        default that is an issue's own, or "issues" for anything else.
        """
        repo, thing = _locate(self._world, wanted_id)
        if not isinstance(thing, kind):
            raise Refusal(404, f"Could not resolve to a {kind.__name__} with the id '{wanted_id}'")
        if permission is None:
            permission = thing.permission if isinstance(thing, Issue) else "issues"
        self._token.require(permission, "write")
        return repo, thing

    def _find_issue(self, input: _Input) -> tuple[Repo, Issue]:
        issue_id = next(input[key] for key in _ISSUE_ID_KEYS if key in input)
        return self._find(issue_id, Issue)

    def _find_labels(self, input: _Input) -> list[Label]:
        return [self._find(label_id, Label)[1] for label_id in input.get("labelIds") or []]

    def _find_branch(self, target: _Input) -> tuple[Repo, str]:
        """Return the repository and bare name of a branch that is given by its id or by names."""
        if target.get("id"):
            repo, branch = self._find(target["id"], str, "contents")
        else:
            owner, _, name = target["repositoryNameWithOwner"].partition("/")
            repo = self._world.repo(owner, name)
            branch = target["branchName"]
        return repo, branch.removeprefix("refs/").removeprefix("heads/")

    def _assign(self, issue: Issue, input: _Input) -> None:
        """Replace the assignees, if the input gives any list of them. Unknown ones are left out."""
        logins = {}  # by login and by id
        for login in self._world.logins():
            logins[login] = login
            logins[node_id("U", login)] = login
        for key in ("assigneeIds", "actorIds", "actorLogins"):
            if input.get(key) is not None:
                issue.assign(logins[person] for person in input[key] if person in logins)

    def _nodes(self, repo: Repo) -> RepoNodes:
        return RepoNodes(self._world, self._token, repo)

    def _reply(self, repo: Repo, issue: Issue) -> Node:
        node = self._nodes(repo).issue(issue)
        return dict.fromkeys(_ISSUE_REPLY_KEYS, node)
