"""Pull requests."""

from ..git import as_diff
from ..payloads import Json
from ..state import Refusal
from .issues import edit_issue, select_and_order
from .table import Call, route


@route("GET pulls", "pull_requests")
def list_pulls(call: Call) -> list[Json]:
    """List the pull requests that pass the query's filters."""
    head = call.query.get("head", "").rpartition(":")[2]  # it may be OWNER:BRANCH
    base = call.query.get("base", "")
    chosen = []
    for issue in call.repo.issues:
        if not issue.pull:
            continue
        if head and head != issue.pull.head:
            continue
        if base and base != issue.pull.base:
            continue
        chosen.append(issue)
    page = call.page(select_and_order(call, chosen))
    return [call.payloads.listed_pull(issue) for issue in page]


@route("POST pulls", "pull_requests", 201)
def create_pull(call: Call) -> Json:
    """Open a pull request."""
    issue = call.repo.add_pull(
        head=call.body["head"],
        base=call.body["base"],
        draft=bool(call.body.get("draft")),
        title=call.body["title"],
        body=call.body.get("body"),
        author=call.token.login,
    )
    return call.payloads.pull(issue)


@route("GET pulls/{number:int}", "pull_requests")
def get_pull(call: Call, number: int) -> Json | str:
    """Return a pull request, or its diff."""
    issue = call.repo.pull_request(number)
    if call.wants_diff:
        return as_diff(call.repo.changes(issue))
    return call.payloads.pull(issue)


@route("PATCH pulls/{number:int}", "pull_requests")
def update_pull(call: Call, number: int) -> Json | str:
    """Change a pull request."""
    issue = call.repo.pull_request(number)
    assert issue.pull
    base = call.body.get("base") or issue.pull.base
    if base not in call.repo.branches:
        raise Refusal(422, "Validation Failed: base is invalid")
    edit_issue(call, issue)
    issue.pull.base = base
    return get_pull(call, number)


@route("GET pulls/{number:int}/files", "pull_requests")
def list_pull_files(call: Call, number: int) -> list[Json]:
    """List the files that a pull request changes."""
    issue = call.repo.pull_request(number)
    _, head = call.repo.base_and_head(issue)
    return [call.payloads.change(change, head) for change in call.page(call.repo.changes(issue))]


@route("GET pulls/{number:int}/commits", "pull_requests")
def list_pull_commits(call: Call, number: int) -> list[Json]:
    """List a pull request's commits, oldest first."""
    base, head = call.repo.base_and_head(call.repo.pull_request(number))
    commits = call.repo.git.ahead(base, head)
    return [call.payloads.commit(commit) for commit in call.page(commits)]


@route("GET pulls/{number:int}/reviews", "pull_requests")
@route("GET pulls/{number:int}/comments", "pull_requests")
def list_reviews(call: Call, number: int) -> list[Json]:
    """List a pull request's reviews or review comments, of which there are never any."""
    call.repo.pull_request(number)  # refuses an unknown number
    return []


@route("PUT pulls/{number:int}/merge", "pull_requests")
def merge_pull(call: Call, number: int) -> Json:
    """Merge a pull request."""
    commit = call.repo.merge(call.repo.pull_request(number), call.token)
    return {"sha": commit.sha, "merged": True, "message": "Pull Request successfully merged"}
