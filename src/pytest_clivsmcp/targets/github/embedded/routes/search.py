"""Searches for repositories, issues and code."""

from ..payloads import Json
from ..search import Query
from .table import Call, route

_CODE_RESULT_KEYS = ("name", "path", "sha", "url", "git_url", "html_url")


@route("GET /search/repositories")
def search_repos(call: Call) -> Json:
    """Search for repositories."""
    items = [call.payloads_of(repo).repo() for repo in _query(call).repos()]
    return _results(call, items)


@route("GET /search/issues")
def search_issues(call: Call) -> Json:
    """Search for issues and pull requests."""
    items = []
    for repo, issue in _query(call).issues():
        item = call.payloads_of(repo).issue(issue)
        del item["closed_by"]
        item["body"] = item["body"] or ""
        items.append(item)
    return _results(call, items) | {"search_type": "lexical"}


@route("GET /search/code", "contents")
def search_code(call: Call) -> Json:
    """Search for files on default branches."""
    query = _query(call)
    items = []
    for repo, entry in query.code():
        payloads = call.payloads_of(repo)
        content = payloads.content(entry, repo.resolve("HEAD").sha)
        item = {key: content[key] for key in _CODE_RESULT_KEYS}
        item["repository"] = payloads.minimal_repo()
        if "text-match" in call.accept:  # gh prints these, and nothing without them
            item["text_matches"] = list(query.text_matches(repo.git.text(entry.sha)))
        items.append(item)
    return _results(call, items)


def _query(call: Call) -> Query:
    """Parse the request's search."""
    return Query(call.world, call.token, call.query["q"])


def _results(call: Call, items: list[Json]) -> Json:
    """Return a page of search results, all with the same score."""
    scored = [item | {"score": 1.0} for item in items]
    return call.counted_page("items", scored) | {"incomplete_results": False}
