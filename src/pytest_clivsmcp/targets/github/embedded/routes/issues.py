"""Issues, and their comments and events. These routes serve pull requests too."""

from collections.abc import Iterable
from typing import Any

from ..payloads import Json
from ..state import Comment, Issue, Label, Refusal, not_found, now
from .table import Call, route


@route("GET issues", "issues")
def list_issues(call: Call) -> list[Json]:
    """List the issues and pull requests that pass the query's filters."""
    issues = [issue for issue in call.repo.issues if _passes_filters(call, issue)]
    page = call.page(select_and_order(call, issues))
    return [call.payloads.issue(issue) for issue in page]


@route("POST issues", "issues", 201)
def create_issue(call: Call) -> Json:
    """Open an issue."""
    call.body = _checked_body(call)
    call.body.pop("state", None)  # a new issue is always open
    issue = call.repo.add_issue(call.body["title"], None, call.token.login)
    edit_issue(call, issue)
    return call.payloads.issue(issue)


@route("GET issues/{number:int}")
def get_issue(call: Call, number: int) -> Json:
    """Return an issue."""
    return call.payloads.issue(find_issue(call, number))


@route("PATCH issues/{number:int}")
@route("POST issues/{number:int}")
def update_issue(call: Call, number: int) -> Json:
    """Change an issue."""
    edit_issue(call, find_issue(call, number, "write"))
    return get_issue(call, number)


@route("GET issues/{number:int}/comments")
def list_comments(call: Call, number: int) -> list[Json]:
    """List the comments on an issue."""
    issue = find_issue(call, number)
    return [call.payloads.comment(issue, comment) for comment in call.page(issue.comments)]


@route("GET issues/comments", "issues")
def list_all_comments(call: Call) -> list[Json]:
    """List the comments on all issues."""
    items = []
    for issue in call.repo.issues:
        items += [call.payloads.comment(issue, comment) for comment in issue.comments]
    return call.page(items)


@route("POST issues/{number:int}/comments", status=201)
def add_comment(call: Call, number: int) -> Json:
    """Comment on an issue."""
    issue = find_issue(call, number, "write")
    comment = issue.add_comment(call.body["body"], call.token.login)
    return call.payloads.comment(issue, comment)


@route("GET issues/comments/{comment_id:int}", "issues")
def get_comment(call: Call, comment_id: int) -> Json:
    """Return a comment."""
    issue, comment = _find_comment(call, comment_id)
    return call.payloads.comment(issue, comment)


@route("PATCH issues/comments/{comment_id:int}", "issues")
def update_comment(call: Call, comment_id: int) -> Json:
    """Replace a comment's text."""
    text = str(call.body["body"])
    issue, comment = _find_comment(call, comment_id)
    comment.body = text
    return call.payloads.comment(issue, comment)


@route("DELETE issues/comments/{comment_id:int}", "issues")
def delete_comment(call: Call, comment_id: int) -> None:
    """Delete a comment."""
    issue, comment = _find_comment(call, comment_id)
    issue.comments.remove(comment)


@route("GET issues/{number:int}/events")
def list_events(call: Call, number: int) -> list[Json]:
    """List an issue's events."""
    issue = find_issue(call, number)
    return [call.payloads.event(event) for event in call.page(issue.events)]


@route("GET issues/{number:int}/timeline")
def get_timeline(call: Call, number: int) -> list[Json]:
    """List an issue's events and comments together, oldest first."""
    entries = []
    for comment in list_comments(call, number):
        entries.append(comment | {"event": "commented", "actor": comment["user"]})
    entries += list_events(call, number)
    return sorted(entries, key=lambda entry: entry["id"])


@route("GET issues/{number:int}/sub_issues", "issues")
def list_sub_issues(call: Call, number: int) -> list[Json]:
    """List an issue's sub-issues, of which there are never any."""
    return []


def find_issue(call: Call, number: int, level: str = "read") -> Issue:
    """Return an issue or pull request, if the token has the permission for that kind."""
    issue = call.repo.issue(number)
    call.token.require(issue.permission, level)
    return issue


def find_or_create_labels(call: Call, given: Any) -> list[Label]:
    """Return the labels in a list of names, or of objects with names.

    As on GitHub, naming a label that does not exist makes it.
    """
    if not isinstance(given, list):
        raise Refusal(422, "Invalid request.\n\nFor 'properties/labels', it is not an array.")
    labels = []
    for item in given:
        name = item["name"] if isinstance(item, dict) else item
        label = call.repo.label(name)
        if label is None:
            label = call.repo.add_label(Label(name))
        labels.append(label)
    return labels


def select_and_order(call: Call, issues: Iterable[Issue]) -> list[Issue]:
    """Apply the query's `state` and `direction`. By default: the open ones, newest first."""
    state = call.query.get("state", "open").lower()
    chosen = [issue for issue in issues if state in ("all", issue.state)]
    if call.query.get("direction") != "asc":
        chosen.reverse()
    return chosen


def edit_issue(call: Call, issue: Issue) -> None:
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
        issue.set_labels(find_or_create_labels(call, body["labels"]), actor)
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
    """Say whether an issue passes the query's `labels`, `creator`, `assignee` and `since`."""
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
    """Return the issue that has this comment, and the comment, or refuse with a 404."""
    for issue in call.repo.issues:
        for comment in issue.comments:
            if comment.id == comment_id:
                return issue, comment
    raise not_found()
