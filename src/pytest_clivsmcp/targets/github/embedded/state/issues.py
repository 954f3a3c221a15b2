"""Issues and pull requests, with their labels, comments and events."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .base import Refusal, Thing, now


@dataclass(eq=False)
class Label(Thing):
    """A label. `default` is true for those that a repository starts with."""

    name: str
    color: str = "ededed"
    description: str | None = None
    default: bool = False


@dataclass(eq=False)
class Comment(Thing):
    """A comment on an issue or pull request."""

    author: str
    body: str


@dataclass(eq=False)
class Event(Thing):
    """A step in an issue's history: "closed", "reopened", "labeled" or "unlabeled"."""

    actor: str
    kind: str
    label: Label | None = None


@dataclass(eq=False)
class Pull:
    """What a pull request has and an issue lacks. `head` and `base` are branches.

    `last_seen` holds the hashes of the base and the head. It stands in for the branches once the
    pull request is merged or one of them is gone.
    """

    head: str
    base: str
    draft: bool
    last_seen: tuple[str, str]
    merge_commit: str | None = None


@dataclass(eq=False)
class Issue(Thing):
    """An issue, or a pull request if it has `pull`."""

    number: int
    title: str
    body: str | None
    author: str
    pull: Pull | None = None
    labels: list[Label] = field(default_factory=list)
    assignees: list[str] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    state_reason: str | None = None
    closed_at: str | None = None

    @property
    def state(self) -> str:
        """Either "open" or "closed"."""
        return "closed" if self.closed_at else "open"

    @property
    def permission(self) -> str:
        """The permission that a token needs to read or change it."""
        return "pull_requests" if self.pull else "issues"

    @property
    def id_prefix(self) -> str:
        """The start of its GraphQL id."""
        return "PR" if self.pull else "I"

    @property
    def page_path(self) -> str:
        """The path of its web page, under the repository's."""
        if self.pull:
            return f"pull/{self.number}"
        return f"issues/{self.number}"

    def set_state(self, state: str, reason: str | None, actor: str) -> None:
        """Close or reopen it, unless it is in that state already."""
        if state == self.state:
            return
        self.updated_at = now()
        if state == "closed":
            self.events.append(Event(actor, "closed"))
            self.closed_at = now()
            self.state_reason = (reason or "completed").lower()
        else:
            self.events.append(Event(actor, "reopened"))
            self.closed_at = None
            self.state_reason = "reopened"

    def set_labels(self, labels: Iterable[Label], actor: str) -> None:
        """Replace the labels, with an event for each that comes or goes."""
        new_labels = list(dict.fromkeys(labels))
        for label in new_labels:
            if label not in self.labels:
                self.events.append(Event(actor, "labeled", label))
        for label in self.labels:
            if label not in new_labels:
                self.events.append(Event(actor, "unlabeled", label))
        self.labels = new_labels
        self.updated_at = now()

    def assign(self, logins: Iterable[str]) -> None:
        """Replace the assignees."""
        self.assignees = list(dict.fromkeys(logins))
        self.updated_at = now()

    def add_comment(self, body: str, author: str) -> Comment:
        """Add a comment and return it. Refuse a blank one."""
        if not body.strip():
            raise Refusal(422, "Validation Failed: body cannot be blank")
        comment = Comment(author, body)
        self.comments.append(comment)
        return comment
