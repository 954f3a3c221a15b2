"""Pull requests."""

from ..payloads import Json
from ..state import Refusal
from .code import as_diff, wants_diff
from .issues import edit, in_state
from .table import Call, route


@route("GET pulls", "pull_requests")
def list_pulls(call: Call) -> list[Json]:
    head, base = call.query.get("head", "").rpartition(":")[2], call.query.get("base", "")
    chosen = (
        issue
        for issue in call.repo.issues
        if issue.pull and head in ("", issue.pull.head) and base in ("", issue.pull.base)
    )
    return list(map(call.show.listed_pull, call.page(in_state(call, chosen))))


@route("POST pulls", "pull_requests", 201)
def create_pull(call: Call) -> Json:
    body = call.body
    branches = body["head"], body["base"], bool(body.get("draft"))
    return call.show.pull(
        call.repo.add_pull(body["title"], body.get("body"), call.token.login, *branches)
    )


@route("GET pulls/{number:int}", "pull_requests")
def get_pull(call: Call, number: int) -> Json | str:
    issue = call.repo.issue(number, pull=True)
    return as_diff(call.repo.changes(issue)) if wants_diff(call) else call.show.pull(issue)


@route("PATCH pulls/{number:int}", "pull_requests")
def update_pull(call: Call, number: int) -> Json | str:
    issue = call.repo.issue(number, pull=True)
    assert issue.pull
    if (base := call.body.get("base") or issue.pull.base) not in call.repo.branches:
        raise Refusal(422, "Validation Failed: base is invalid")
    edit(call, issue)
    issue.pull.base = base
    return get_pull(call, number)


@route("GET pulls/{number:int}/files", "pull_requests")
def files(call: Call, number: int) -> list[Json]:
    issue = call.repo.issue(number, pull=True)
    head = call.repo.ends(issue)[1]
    return [call.show.change(change, head) for change in call.page(call.repo.changes(issue))]


@route("GET pulls/{number:int}/commits", "pull_requests")
def commits(call: Call, number: int) -> list[Json]:
    ends = call.repo.ends(call.repo.issue(number, pull=True))
    return call.page(map(call.show.commit, call.repo.git.ahead(*ends)))


@route("GET pulls/{number:int}/reviews", "pull_requests")
@route("GET pulls/{number:int}/comments", "pull_requests")
def reviews(call: Call, number: int) -> list[Json]:
    call.repo.issue(number, pull=True)
    return []


@route("PUT pulls/{number:int}/merge", "pull_requests")
def merge(call: Call, number: int) -> Json:
    commit = call.repo.merge(call.repo.issue(number, pull=True), call.token)
    return {"sha": commit.sha, "merged": True, "message": "Pull Request successfully merged"}
