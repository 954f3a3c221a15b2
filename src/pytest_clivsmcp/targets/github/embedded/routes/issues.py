"""Issues, their comments, and labels."""

from collections.abc import Iterable
from typing import Any

from ..payloads import Json
from ..state import Comment, Issue, Label, Refusal, not_found, now
from .table import Call, route


def _issue(call: Call, number: int, level: str = "read") -> Issue:
    """These routes serve pull requests too, under that permission."""
    issue = call.repo.issue(number)
    call.token.require(issue.permission, level)
    return issue


def _labels(call: Call, given: Any) -> list[Label]:
    """As on GitHub, naming a label that does not exist makes it."""
    if not isinstance(given, list):
        raise Refusal(422, "Invalid request.\n\nFor 'properties/labels', it is not an array.")
    names = (each["name"] if isinstance(each, dict) else each for each in given)
    return [call.repo.label(name) or call.repo.add_label(Label(name)) for name in names]


def in_state(call: Call, issues: Iterable[Issue]) -> list[Issue]:
    state = call.query.get("state", "open").lower()
    chosen = [issue for issue in issues if state in ("all", issue.state)]
    return chosen if call.query.get("direction") == "asc" else chosen[::-1]


def _checked(call: Call) -> Json:
    """A request that is refused must change nothing."""
    body: Json = {key: value for key, value in call.body.items() if value is not None}
    for key in ("labels", "assignees"):
        if not isinstance(body.get(key, []), list):
            raise Refusal(422, f"Invalid request.\n\nFor 'properties/{key}', it is not an array.")
    if not set(body.get("assignees", [])) <= set(call.world.logins()):
        raise Refusal(422, "Validation Failed: assignees is invalid")
    for key in sorted({"milestone", "type"} & set(body)):
        raise Refusal(422, f"Validation Failed: {key} is invalid")
    return body


def edit(call: Call, issue: Issue) -> None:
    body, actor = _checked(call), call.token.login
    if body.get("state", "open") not in ("open", "closed"):
        raise Refusal(422, "Validation Failed: state must be open or closed")
    issue.title, issue.updated_at = str(body.get("title") or issue.title), now()
    issue.body = str(body["body"]) if "body" in body else issue.body
    issue.assign(body.get("assignees", issue.assignees))
    if "labels" in body:
        issue.set_labels(_labels(call, body["labels"]), actor)
    issue.set_state(body.get("state", issue.state), body.get("state_reason"), actor)


@route("GET issues", "issues")
def list_issues(call: Call) -> list[Json]:
    wanted = set(filter(None, call.query.get("labels", "").lower().split(",")))
    asked = call.query.get
    chosen = (
        issue
        for issue in call.repo.issues
        if wanted <= {label.name.lower() for label in issue.labels}
        and asked("creator", issue.author) == issue.author
        and asked("assignee") in (None, *issue.assignees, "*" if issue.assignees else "none")
        and issue.updated_at >= asked("since", "")
    )
    return list(map(call.show.issue, call.page(in_state(call, chosen))))


@route("POST issues", "issues", 201)
def create_issue(call: Call) -> Json:
    call.body = {key: value for key, value in _checked(call).items() if key != "state"}
    edit(call, issue := call.repo.add_issue(call.body["title"], None, call.token.login))
    return call.show.issue(issue)


@route("GET issues/{number:int}")
def get_issue(call: Call, number: int) -> Json:
    return call.show.issue(_issue(call, number))


@route("PATCH issues/{number:int}")
@route("POST issues/{number:int}")
def update_issue(call: Call, number: int) -> Json:
    edit(call, _issue(call, number, "write"))
    return get_issue(call, number)


@route("GET issues/{number:int}/comments")
def comments(call: Call, number: int) -> list[Json]:
    issue = _issue(call, number)
    return [call.show.comment(issue, comment) for comment in call.page(issue.comments)]


@route("GET issues/comments", "issues")
def all_comments(call: Call) -> list[Json]:
    return call.page(call.show.comment(i, c) for i in call.repo.issues for c in i.comments)


@route("POST issues/{number:int}/comments", status=201)
def add_comment(call: Call, number: int) -> Json:
    issue = _issue(call, number, "write")
    return call.show.comment(issue, issue.add_comment(call.body["body"], call.token.login))


def _comment(call: Call, comment_id: int) -> tuple[Issue, Comment]:
    for issue in call.repo.issues:
        for comment in (each for each in issue.comments if each.id == comment_id):
            return issue, comment
    raise not_found()


@route("GET issues/comments/{comment_id:int}", "issues")
def get_comment(call: Call, comment_id: int) -> Json:
    return call.show.comment(*_comment(call, comment_id))


@route("PATCH issues/comments/{comment_id:int}", "issues")
def update_comment(call: Call, comment_id: int) -> Json:
    _comment(call, comment_id)[1].body = str(call.body["body"])
    return get_comment(call, comment_id)


@route("DELETE issues/comments/{comment_id:int}", "issues")
def delete_comment(call: Call, comment_id: int) -> None:
    issue, comment = _comment(call, comment_id)
    issue.comments.remove(comment)


@route("GET issues/{number:int}/events")
def events(call: Call, number: int) -> list[Json]:
    return call.page(map(call.show.event, _issue(call, number).events))


@route("GET issues/{number:int}/timeline")
def timeline(call: Call, number: int) -> list[Json]:
    said = [c | {"event": "commented", "actor": c["user"]} for c in comments(call, number)]
    return sorted([*events(call, number), *said], key=lambda entry: entry["id"])


@route("GET issues/{number:int}/sub_issues", "issues")
def sub_issues(call: Call, number: int) -> list[Json]:
    return []


@route("GET issues/{number:int}/labels")
def issue_labels(call: Call, number: int) -> list[Json]:
    return list(map(call.show.label, _issue(call, number).labels))


@route("PUT issues/{number:int}/labels")
def set_labels(call: Call, number: int, keep: Iterable[Label] = ()) -> list[Json]:
    issue = _issue(call, number, "write")
    given = call.body["labels"] if isinstance(call.body, dict) else call.body
    issue.set_labels([*keep, *_labels(call, given)], call.token.login)
    return issue_labels(call, number)


@route("POST issues/{number:int}/labels")
def add_labels(call: Call, number: int) -> list[Json]:
    return set_labels(call, number, call.repo.issue(number).labels)


@route("DELETE issues/{number:int}/labels/{label:path}")
def remove_label(call: Call, number: int, label: str) -> list[Json]:
    issue, gone = _issue(call, number, "write"), _label(call, label)
    issue.set_labels([each for each in issue.labels if each is not gone], call.token.login)
    return issue_labels(call, number)


def _label(call: Call, name: str) -> Label:
    if label := call.repo.label(name):
        return label
    raise not_found()


@route("GET labels", "issues")
def list_labels(call: Call) -> list[Json]:
    return call.page(map(call.show.label, sorted(call.repo.labels, key=lambda each: each.name)))


@route("POST labels", "issues", 201)
def create_label(call: Call) -> Json:
    return update_label(call, call.repo.add_label(Label(call.body["name"])).name)


@route("GET labels/{label:path}", "issues")
def get_label(call: Call, label: str) -> Json:
    return call.show.label(_label(call, label))


@route("PATCH labels/{label:path}", "issues")
def update_label(call: Call, label: str) -> Json:
    found = _label(call, label)
    found.name = call.body.get("new_name") or found.name
    found.color = call.body.get("color") or found.color
    found.description = call.body.get("description", found.description)
    return call.show.label(found)


@route("DELETE labels/{label:path}", "issues")
def delete_label(call: Call, label: str) -> None:
    gone = _label(call, label)
    for labels in (call.repo.labels, *(issue.labels for issue in call.repo.issues)):
        labels[:] = [each for each in labels if each is not gone]
