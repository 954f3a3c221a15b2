"""The fields at which a query begins, and finding a thing by its id."""

from collections.abc import Iterator
from typing import Any

from ..search import Query
from ..state import Refusal, Repo, Token, World, node_id
from .nodes import Node, connection
from .repo_nodes import RepoNodes, account_node, repository_node


def query_root(world: World, token: Token) -> Node:
    """Return the fields of the schema's Query type, as one token sees them."""

    def node(id: str) -> Node:
        repo, thing = locate(world, id)
        return RepoNodes(world, token, repo).of(thing)

    def account(login: str) -> Node | None:
        if not world.has_account(login):
            return None
        return account_node(world, token, login)

    def search(query: str, type: str, **paging: Any) -> Node:
        parsed = Query(world, token, query)
        found = []
        if type == "REPOSITORY":
            for repo in parsed.repos():
                found.append(RepoNodes(world, token, repo).repo())
        else:
            for repo, issue in parsed.issues():
                found.append(RepoNodes(world, token, repo).issues.issue(issue))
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


def locate(world: World, wanted_id: str) -> tuple[Repo, Any]:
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
