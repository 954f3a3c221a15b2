"""A repository's labels, and those on each issue."""

from collections.abc import Iterable

from ..payloads import Json
from ..state import Label, not_found
from .issues import find_issue, find_or_create_labels
from .table import Call, route


@route("GET issues/{number:int}/labels")
def list_issue_labels(call: Call, number: int) -> list[Json]:
    """List the labels on an issue."""
    issue = find_issue(call, number)
    return [call.payloads.label(label) for label in issue.labels]


@route("PUT issues/{number:int}/labels")
def set_issue_labels(call: Call, number: int, keep: Iterable[Label] = ()) -> list[Json]:
    """Replace an issue's labels with those in `keep` and those in the request."""
    issue = find_issue(call, number, "write")
    given = call.body["labels"] if isinstance(call.body, dict) else call.body
    labels = find_or_create_labels(call, given)
    issue.set_labels([*keep, *labels], call.token.login)
    return list_issue_labels(call, number)


@route("POST issues/{number:int}/labels")
def add_issue_labels(call: Call, number: int) -> list[Json]:
    """Put more labels on an issue."""
    return set_issue_labels(call, number, keep=call.repo.issue(number).labels)


@route("DELETE issues/{number:int}/labels/{label:path}")
def remove_issue_label(call: Call, number: int, label: str) -> list[Json]:
    """Take a label off an issue."""
    issue = find_issue(call, number, "write")
    removed = _find_label(call, label)
    kept = [other for other in issue.labels if other is not removed]
    issue.set_labels(kept, call.token.login)
    return list_issue_labels(call, number)


@route("GET labels", "issues")
def list_labels(call: Call) -> list[Json]:
    """List the repository's labels by name."""
    labels = sorted(call.repo.labels, key=lambda label: label.name)
    return call.page(call.payloads.label(label) for label in labels)


@route("POST labels", "issues", 201)
def create_label(call: Call) -> Json:
    """Make a label."""
    label = call.repo.add_label(Label(call.body["name"]))
    return update_label(call, label.name)


@route("GET labels/{label:path}", "issues")
def get_label(call: Call, label: str) -> Json:
    """Return a label."""
    return call.payloads.label(_find_label(call, label))


@route("PATCH labels/{label:path}", "issues")
def update_label(call: Call, label: str) -> Json:
    """Change a label's name, colour or description."""
    found = _find_label(call, label)
    found.name = call.body.get("new_name") or found.name
    found.color = call.body.get("color") or found.color
    found.description = call.body.get("description", found.description)
    return call.payloads.label(found)


@route("DELETE labels/{label:path}", "issues")
def delete_label(call: Call, label: str) -> None:
    """Delete a label, and take it off every issue."""
    deleted = _find_label(call, label)
    call.repo.labels.remove(deleted)
    for issue in call.repo.issues:
        if deleted in issue.labels:
            issue.labels.remove(deleted)


def _find_label(call: Call, name: str) -> Label:
    """Return the label of this name, or refuse with a 404."""
    label = call.repo.label(name)
    if label is None:
        raise not_found()
    return label
