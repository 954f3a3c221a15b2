"""Routes for issues, comments, labels and pull requests. Those for issues serve both kinds."""

from collections.abc import Iterable
from typing import Any

from .git import as_diff
from .payloads import Json
from .routing import Call, route
from .state import Comment, Issue, Label, Refusal, not_found, now, or_not_found


@route("GET issues", "issues")
def list_issues(call: Call) -> list[Json]:
    issues = [issue for issue in call.repo.issues if _passes_filters(call, issue)]
    page = call.page(_select_and_order(call, issues))
    return [call.payloads.issue(issue) for issue in page]


@route("POST issues", "issues", 201)
def create_issue(call: Call) -> Json:
    call.body = _checked_body(call)
    call.body.pop("state", None)  # a new issue is always open
    issue = call.repo.add_issue(call.body["title"], None, call.token.login)
    _edit_issue(call, issue)
    return call.payloads.issue(issue)


@route("GET issues/{number:int}")
def get_issue(call: Call, number: int) -> Json:
    return call.payloads.issue(_find_issue(call, number))


@route("PATCH issues/{number:int}")
@route("POST issues/{number:int}")
def update_issue(call: Call, number: int) -> Json:
    _edit_issue(call, _find_issue(call, number, "write"))
    return get_issue(call, number)


@route("GET issues/{number:int}/comments")
def list_comments(call: Call, number: int) -> list[Json]:
    issue = _find_issue(call, number)
    return [call.payloads.comment(issue, comment) for comment in call.page(issue.comments)]


@route("GET issues/comments", "issues")
def list_all_comments(call: Call) -> list[Json]:
    items = []
    for issue in call.repo.issues:
        items += [call.payloads.comment(issue, comment) for comment in issue.comments]
    return call.page(items)


@route("POST issues/{number:int}/comments", status=201)
def add_comment(call: Call, number: int) -> Json:
    issue = _find_issue(call, number, "write")
    comment = issue.add_comment(call.body["body"], call.token.login)
    return call.payloads.comment(issue, comment)


@route("GET issues/comments/{comment_id:int}", "issues")
def get_comment(call: Call, comment_id: int) -> Json:
    issue, comment = _find_comment(call, comment_id)
    return call.payloads.comment(issue, comment)


@route("PATCH issues/comments/{comment_id:int}", "issues")
def update_comment(call: Call, comment_id: int) -> Json:
    text = str(call.body["body"])
    issue, comment = _find_comment(call, comment_id)
    comment.body = text
    return call.payloads.comment(issue, comment)


@route("DELETE issues/comments/{comment_id:int}", "issues")
def delete_comment(call: Call, comment_id: int) -> None:
    issue, comment = _find_comment(call, comment_id)
    issue.comments.remove(comment)


@route("GET issues/{number:int}/events")
def list_events(call: Call, number: int) -> list[Json]:
    issue = _find_issue(call, number)
    return [call.payloads.event(event) for event in call.page(issue.events)]


@route("GET issues/{number:int}/timeline")
def get_timeline(call: Call, number: int) -> list[Json]:
    entries = []
    for comment in list_comments(call, number):
        entries.append(comment | {"event": "commented", "actor": comment["user"]})
    entries += list_events(call, number)
    return sorted(entries, key=lambda entry: entry["id"])


def _find_issue(call: Call, number: int, level: str = "read") -> Issue:
    """Return an issue or pull request, if the token has the permission for that kind."""
    issue = call.repo.issue(number)
    call.token.require(issue.permission, level)
    return issue


def _find_or_create_labels(call: Call, given: Any) -> list[Label]:
    """Return the labels in a list of names, or of objects with names.

    As on GitHub, naming a label that does not exist makes it.
    """
    if not isinstance(given, list):
        raise Refusal(422, "Invalid request.\n\nFor 'properties/labels', it is not an array.")
    labels = []
    for item in given:
        name = item["name"] if isinstance(item, dict) else item
        labels.append(call.repo.label(name) or call.repo.add_label(Label(name)))
    return labels


def _select_and_order(call: Call, issues: Iterable[Issue]) -> list[Issue]:
    """Apply the query's `state` and `direction`. By default: the open ones, newest first."""
    state = call.query.get("state", "open").lower()
    chosen = [issue for issue in issues if state in ("all", issue.state)]
    if call.query.get("direction") != "asc":
        chosen.reverse()
    return chosen


def _edit_issue(call: Call, issue: Issue) -> None:
    """Change whichever fields of an issue or pull request the request gives."""
    body = _checked_body(call)
    actor = call.token.login
    if body.get("state", "open") not in ("open", "closed"):
        raise Refusal(422, "Validation Failed: state must be open or closed")
    if body.get("title"):
        issue.title = str(body["title"])
    if "body" in body:
        issue.body = str(body["body"])
    issue.updated_at = now()
    issue.assign(body.get("assignees", issue.assignees))
    if "labels" in body:
        issue.set_labels(_find_or_create_labels(call, body["labels"]), actor)
    issue.set_state(body.get("state", issue.state), body.get("state_reason"), actor)


def _checked_body(call: Call) -> Json:
    """Return an issue's fields from the request, without nulls. Refuse any that are invalid.

    This is done before any change, because a request that is refused must change nothing.
    """
    body: Json = {key: value for key, value in call.body.items() if value is not None}
    for key in ("labels", "assignees"):
        if not isinstance(body.get(key, []), list):
            raise Refusal(422, f"Invalid request.\n\nFor 'properties/{key}', it is not an array.")
    assignees = set(body.get("assignees", []))
    if not assignees.issubset(call.world.logins()):
        raise Refusal(422, "Validation Failed: assignees is invalid")
    for key in ("milestone", "type"):  # there are none of either to name
        if key in body:
            raise Refusal(422, f"Validation Failed: {key} is invalid")
    return body


def _passes_filters(call: Call, issue: Issue) -> bool:
    query = call.query
    wanted_labels = {name for name in query.get("labels", "").lower().split(",") if name}
    labels = {label.name.lower() for label in issue.labels}
    if not wanted_labels.issubset(labels):
        return False
    if "creator" in query and query["creator"] != issue.author:
        return False
    if "assignee" in query:
        wildcard = "*" if issue.assignees else "none"
        if query["assignee"] not in (*issue.assignees, wildcard):
            return False
    return issue.updated_at >= query.get("since", "")


def _find_comment(call: Call, comment_id: int) -> tuple[Issue, Comment]:
    for issue in call.repo.issues:
        for comment in issue.comments:
            if comment.id == comment_id:
                return issue, comment
    raise not_found()


@route("GET issues/{number:int}/labels")
def list_issue_labels(call: Call, number: int) -> list[Json]:
    issue = _find_issue(call, number)
    return [call.payloads.label(label) for label in issue.labels]


@route("PUT issues/{number:int}/labels")
def set_issue_labels(call: Call, number: int, keep: Iterable[Label] = ()) -> list[Json]:
    """Replace an issue's labels with those in `keep` and those in the request."""
    issue = _find_issue(call, number, "write")
    given = call.body["labels"] if isinstance(call.body, dict) else call.body
    labels = _find_or_create_labels(call, given)
    issue.set_labels([*keep, *labels], call.token.login)
    return list_issue_labels(call, number)


@route("POST issues/{number:int}/labels")
def add_issue_labels(call: Call, number: int) -> list[Json]:
    return set_issue_labels(call, number, keep=call.repo.issue(number).labels)


@route("DELETE issues/{number:int}/labels/{label:path}")
def remove_issue_label(call: Call, number: int, label: str) -> list[Json]:
    issue = _find_issue(call, number, "write")
    removed = _find_label(call, label)
    kept = [other for other in issue.labels if other is not removed]
    issue.set_labels(kept, call.token.login)
    return list_issue_labels(call, number)


@route("GET labels", "issues")
def list_labels(call: Call) -> list[Json]:
    labels = sorted(call.repo.labels, key=lambda label: label.name)
    return call.page(call.payloads.label(label) for label in labels)


@route("POST labels", "issues", 201)
def create_label(call: Call) -> Json:
    label = call.repo.add_label(Label(call.body["name"]))
    return update_label(call, label.name)


@route("GET labels/{label:path}", "issues")
def get_label(call: Call, label: str) -> Json:
    return call.payloads.label(_find_label(call, label))


@route("PATCH labels/{label:path}", "issues")
def update_label(call: Call, label: str) -> Json:
    found = _find_label(call, label)
    found.name = call.body.get("new_name") or found.name
    found.color = call.body.get("color") or found.color
    found.description = call.body.get("description", found.description)
    return call.payloads.label(found)


@route("DELETE labels/{label:path}", "issues")
def delete_label(call: Call, label: str) -> None:
    deleted = _find_label(call, label)
    call.repo.labels.remove(deleted)
    for issue in call.repo.issues:
        if deleted in issue.labels:
            issue.labels.remove(deleted)


def _find_label(call: Call, name: str) -> Label:
    return or_not_found(call.repo.label(name))


@route("GET pulls", "pull_requests")
def list_pulls(call: Call) -> list[Json]:
    head = call.query.get("head", "").rpartition(":")[2]  # it may be OWNER:BRANCH
    base = call.query.get("base", "")
    chosen = []
    for issue in call.repo.issues:
        if issue.pull and head in ("", issue.pull.head) and base in ("", issue.pull.base):
            chosen.append(issue)
    page = call.page(_select_and_order(call, chosen))
    return [call.payloads.listed_pull(issue) for issue in page]


@route("POST pulls", "pull_requests", 201)
def create_pull(call: Call) -> Json:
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
    issue = call.repo.pull_request(number)
    if call.wants_diff:
        return as_diff(call.repo.changes(issue))
    return call.payloads.pull(issue)


@route("PATCH pulls/{number:int}", "pull_requests")
def update_pull(call: Call, number: int) -> Json | str:
    issue = call.repo.pull_request(number)
    assert issue.pull
    base = call.body.get("base") or issue.pull.base
    if base not in call.repo.branches:
        raise Refusal(422, "Validation Failed: base is invalid")
    _edit_issue(call, issue)
    issue.pull.base = base
    return get_pull(call, number)


@route("GET pulls/{number:int}/files", "pull_requests")
def list_pull_files(call: Call, number: int) -> list[Json]:
    issue = call.repo.pull_request(number)
    _, head = call.repo.base_and_head(issue)
    return [call.payloads.change(change, head) for change in call.page(call.repo.changes(issue))]


@route("GET pulls/{number:int}/commits", "pull_requests")
def list_pull_commits(call: Call, number: int) -> list[Json]:
    base, head = call.repo.base_and_head(call.repo.pull_request(number))
    commits = call.repo.git.ahead(base, head)
    return [call.payloads.commit(commit) for commit in call.page(commits)]


@route("GET pulls/{number:int}/reviews", "pull_requests")
@route("GET pulls/{number:int}/comments", "pull_requests")
def list_reviews(call: Call, number: int) -> list[Json]:
    call.repo.pull_request(number)  # refuses an unknown number
    return []


@route("PUT pulls/{number:int}/merge", "pull_requests")
def merge_pull(call: Call, number: int) -> Json:
    commit = call.repo.merge(call.repo.pull_request(number), call.token)
    return {"sha": commit.sha, "merged": True, "message": "Pull Request successfully merged"}
