"""What the embedded GitHub holds, and the changes that both of its APIs can make.

A `World` holds repositories, and a `Repo` holds everything else. GraphQL errors quote the names of
`Repo`, `Issue`, `Label` and `Comment`, so agents read those names.
"""

import base64
import itertools
import re
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from .git import Commit, FileChange, Files, Objects

T = TypeVar("T")

PERMISSIONS = ("administration", "contents", "issues", "pull_requests", "actions", "workflows")
# Ids are as long as GitHub's own, since their length is part of what is measured.
_ids = itertools.count(3_400_000_001)
_WORKFLOW_FOLDER = ".github/workflows/"
_DEFAULT_LABELS = {
    "bug": "d73a4a",
    "documentation": "0075ca",
    "duplicate": "cfd3d7",
    "enhancement": "a2eeef",
    "good first issue": "7057ff",
    "help wanted": "008672",
    "invalid": "e4e669",
    "question": "d876e3",
    "wontfix": "ffffff",
}
_LANGUAGES = {"py": "Python", "js": "JavaScript", "ts": "TypeScript", "go": "Go", "rs": "Rust"}
# Such as main^ or main~2.
_ANCESTOR = re.compile(r"(?P<start>.+)(?:\^|~(?P<steps>\d{1,3}))")
_SHORTEST_HASH = 7
_MOST_GAPS = 50


class Refusal(Exception):
    """An error to send to the client, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def not_found() -> Refusal:
    return Refusal(404, "Not Found")


def or_not_found(found: T | None) -> T:
    if found is None:
        raise not_found()
    return found


def now() -> str:
    return datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_id(prefix: str, key: object) -> str:
    """Return a GraphQL id that looks like GitHub's. The prefix gives the type: "I" is an issue."""
    checksum = zlib.crc32(str(key).encode())
    encoded = base64.urlsafe_b64encode(f"{checksum:09x}".encode()).decode()
    return f"{prefix}_kwDO{encoded}"


def decode_base64(content: str) -> bytes:
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise Refusal(422, "content is not valid Base64") from None


@dataclass(frozen=True)
class Token:
    """A user's token. `grants` maps a permission to "read" or "write"."""

    login: str
    grants: Mapping[str, str]

    def can(self, permission: str, level: str) -> bool:
        return self.grants.get(permission) in (level, "write")

    def require(self, permission: str, level: str) -> None:
        if not self.can(permission, level):
            raise Refusal(403, "Resource not accessible by personal access token")


@dataclass(eq=False, kw_only=True)
class Thing:
    """Anything that has an id and times. Each is equal only to itself."""

    id: int = field(default_factory=lambda: next(_ids))
    created_at: str = field(default_factory=now)
    updated_at: str = field(default_factory=now)


@dataclass(eq=False)
class Label(Thing):
    """`default` is true for the labels that a repository starts with."""

    name: str
    color: str = "ededed"
    description: str | None = None
    default: bool = False


@dataclass(eq=False)
class Comment(Thing):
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
        return f"pull/{self.number}" if self.pull else f"issues/{self.number}"

    def set_state(self, state: str, reason: str | None, actor: str) -> None:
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
        self.assignees = list(dict.fromkeys(logins))
        self.updated_at = now()

    def add_comment(self, body: str, author: str) -> Comment:
        if not body.strip():
            raise Refusal(422, "Validation Failed: body cannot be blank")
        comment = Comment(author, body)
        self.comments.append(comment)
        return comment


@dataclass(eq=False)
class Workflow(Thing):
    path: str
    name: str


@dataclass(frozen=True)
class Step:
    """A `run:` step of a workflow. `command` is its first line."""

    name: str
    command: str


@dataclass(eq=False)
class Run(Thing):
    """A finished run of a workflow. It has one job, with a step for each command."""

    workflow: Workflow
    number: int
    branch: str
    commit: Commit
    job: str
    steps: list[Step]

    @property
    def conclusion(self) -> str:
        fails = any(re.search(r"\bexit [1-9]|^false$", step.command) for step in self.steps)
        return "failure" if fails else "success"

    def output_of(self, step: Step, git: Objects) -> str:
        """Return what a step printed. The only command that prints is `base64 -d FILE`."""
        found = re.match(r"base64 -d ([^\s;]+)", step.command)
        if found is None:
            return ""
        blob = git.files(self.commit.tree).get(found[1])
        return base64.b64decode(git.text(blob)).decode(errors="replace")


@dataclass(eq=False)
class Repo(Thing):
    """A repository.

    `refs` maps a name such as "heads/main" to a commit's hash. `issues` holds pull requests too,
    in the order of their numbers. `workflows` is keyed by path.
    """

    owner: str
    name: str
    private: bool = True
    description: str | None = None
    homepage: str | None = None
    default_branch: str = "main"
    topics: list[str] = field(default_factory=list)
    git: Objects = field(default_factory=Objects)
    refs: dict[str, str] = field(default_factory=dict)
    labels: list[Label] = field(init=False)
    issues: list[Issue] = field(default_factory=list)
    workflows: dict[str, Workflow] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.labels = [Label(name, color, default=True) for name, color in _DEFAULT_LABELS.items()]

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def branches(self) -> dict[str, str]:
        """The hash at the head of each branch, in the order of their names."""
        heads = (ref for ref in sorted(self.refs) if ref.startswith("heads/"))
        return {ref.removeprefix("heads/"): self.refs[ref] for ref in heads}

    def all_refs(self) -> dict[str, str]:
        """Return the refs, with those that GitHub keeps for pull requests."""
        refs = dict(self.refs)
        for issue in self.issues:
            if issue.pull:
                _, head = self.base_and_head(issue)
                refs[f"pull/{issue.number}/head"] = head
        return refs

    def resolve(self, ref: str | None) -> Commit:
        """Return the commit that a branch, tag or hash names, written in any of the usual ways."""
        name = self.default_branch if ref is None or ref in ("", "HEAD") else ref
        name = name.removeprefix("refs/")
        ancestor = _ANCESTOR.fullmatch(name)
        if ancestor:
            history = self.git.history(self.resolve(ancestor["start"]).sha)
            steps = int(ancestor["steps"] or 1)
            name = history[steps].sha if steps < len(history) else ""
        refs = self.all_refs()
        for candidate in (name, f"heads/{name}", f"tags/{name}"):
            if candidate in refs:
                return self.git.commits[refs[candidate]]
        if len(name) >= _SHORTEST_HASH:
            for sha, commit in self.git.commits.items():
                if sha.startswith(name):
                    return commit
        raise Refusal(404, f"No commit found for the ref {ref}")

    def move_ref(self, ref: str, sha: str, token: Token) -> None:
        """Point a ref at a commit, as a push does. On a branch, that starts workflows."""
        if sha not in self.git.commits:
            raise Refusal(422, "Object does not exist")
        before = self.refs.get(ref) or self.refs.get(f"heads/{self.default_branch}")
        changes = self.git.changes(before, sha)
        if any(change.path.startswith(_WORKFLOW_FOLDER) for change in changes):
            token.require("workflows", "write")
        self.refs[ref] = sha
        self.updated_at = now()
        if ref.startswith("heads/"):
            self._run_workflows(ref.removeprefix("heads/"), self.git.commits[sha])

    def commit(
        self, branch: str, files: Files, message: str, token: Token, *other_parents: str
    ) -> Commit:
        """Add a commit to a branch, and return it. `files` is its whole tree."""
        parents = list(other_parents)
        head = self.branches.get(branch)
        if head:
            parents.insert(0, head)
        modes = self.git.modes(self.git.commits[parents[0]].tree) if parents else {}
        tree = self.git.add_tree(files, modes)
        commit = self.git.add_commit(tree, parents, message, token.login, now())
        self.move_ref(f"heads/{branch}", commit.sha, token)
        return commit

    def files_on(self, branch: str) -> dict[str, str]:
        """Return the path and blob of each file on a branch. An empty repository has none."""
        if not self.refs:
            return {}
        if branch not in self.branches:
            raise Refusal(404, f"Branch {branch} not found")
        return self.git.files(self.resolve(branch).tree)

    def languages(self) -> dict[str, int]:
        """Return the bytes of code in each language on the default branch."""
        sizes: dict[str, int] = {}
        for path, blob in self.files_on(self.default_branch).items():
            extension = path.rpartition(".")[2]
            language = _LANGUAGES.get(extension)
            if language:
                sizes[language] = sizes.get(language, 0) + len(self.git.blobs[blob])
        return sizes

    def _run_workflows(self, branch: str, commit: Commit) -> None:
        """Record the workflows in a pushed commit, and a run of each that a push starts."""
        for path, blob in self.git.files(commit.tree).items():
            if not (path.startswith(_WORKFLOW_FOLDER) and path.endswith((".yml", ".yaml"))):
                continue
            text = self.git.text(blob)
            name = re.search(r"^name: *['\"]?([^'\"\n]+)", text, re.MULTILINE)
            workflow = self.workflows.setdefault(path, Workflow(path, name[1] if name else path))
            runs_on_push = re.search(r"^on:.*push|^ +push:", text, re.MULTILINE)
            if not runs_on_push or "[skip ci]" in commit.message:
                continue
            number = 1 + sum(run.workflow is workflow for run in self.runs)
            job = re.search(r"^jobs:\s+([\w-]+):", text, re.MULTILINE)
            # A step's own name is found only on the line before its `run:`.
            found = re.findall(r"(?:- name: *(.+)\n +)?\brun: *(.+)", text)
            steps = [Step(title or f"Run {command}", command) for title, command in found]
            self.runs.append(Run(workflow, number, branch, commit, job[1] if job else "job", steps))

    def label(self, name: str) -> Label | None:
        return next((label for label in self.labels if label.name.lower() == name.lower()), None)

    def add_label(self, label: Label) -> Label:
        if self.label(label.name):
            raise Refusal(422, "Validation Failed: the label already_exists")
        self.labels.append(label)
        return label

    def issue(self, number: int) -> Issue:
        if not 1 <= number <= len(self.issues):
            raise not_found()
        return self.issues[number - 1]

    def pull_request(self, number: int) -> Issue:
        issue = self.issue(number)
        if not issue.pull:
            raise not_found()
        return issue

    def issue_with(self, comment: Comment) -> Issue:
        return next(issue for issue in self.issues if comment in issue.comments)

    def add_issue(
        self, title: str, body: str | None, author: str, pull: Pull | None = None
    ) -> Issue:
        if not title.strip():
            raise Refusal(422, "Validation Failed: title can't be blank")
        issue = Issue(len(self.issues) + 1, title.strip(), body or None, author, pull)
        self.issues.append(issue)
        return issue

    def add_pull(
        self, title: str, body: str | None, author: str, head: str, base: str, draft: bool
    ) -> Issue:
        head = _branch_name(head)
        base = _branch_name(base)
        for role, name in (("head", head), ("base", base)):
            if name not in self.branches:
                raise Refusal(422, f"Validation Failed: {role} is invalid")
        hashes = (self.branches[base], self.branches[head])
        if not self.git.ahead(*hashes):
            raise Refusal(422, f"Validation Failed: No commits between {base} and {head}")
        open_pulls = [issue.pull for issue in self.issues if issue.pull and issue.state == "open"]
        if any(pull.head == head and pull.base == base for pull in open_pulls):
            raise Refusal(422, f"A pull request already exists for {self.owner}:{head}.")
        return self.add_issue(title, body, author, Pull(head, base, draft, hashes))

    def base_and_head(self, issue: Issue) -> tuple[str, str]:
        """Return the hashes at a pull request's base and head, and remember them."""
        pull = issue.pull
        assert pull
        if not pull.merge_commit:
            branches = self.branches
            if pull.base in branches and pull.head in branches:
                pull.last_seen = (branches[pull.base], branches[pull.head])
        return pull.last_seen

    def changes(self, issue: Issue) -> list[FileChange]:
        return self.git.changes(*self.base_and_head(issue))

    def merge(self, issue: Issue, token: Token) -> Commit:
        """Merge a pull request, and return the merge commit.

        Any file that the base has changed too is a conflict, wherever in it the changes are.
        """
        token.require("contents", "write")
        pull = issue.pull
        assert pull
        files = self.files_on(pull.base)
        changes = self.changes(issue)
        has_conflict = any(files.get(change.path) != change.before for change in changes)
        if issue.closed_at or pull.draft or has_conflict:
            raise Refusal(405, "Pull Request is not mergeable")
        for change in changes:
            if change.after:
                files[change.path] = change.after
            else:
                del files[change.path]
        message = f"Merge pull request #{issue.number} from {self.owner}/{pull.head}"
        _, head = pull.last_seen
        commit = self.commit(pull.base, files, message, token, head)
        pull.merge_commit = commit.sha
        issue.set_state("closed", None, token.login)
        return commit


def _branch_name(given: str) -> str:
    """Return the bare name of a branch that may be given as OWNER:NAME or refs/heads/NAME."""
    return given.rpartition(":")[2].removeprefix("refs/heads/")


class World:
    """One account, with its tokens and repositories.

    `tokens` is keyed by secret, and `repos` by full name in lower case. `gaps` lists what clients
    asked for that the embedded GitHub lacks.
    """

    def __init__(self, owner: str, *, organisation: bool = True) -> None:
        self.owner = owner
        self.organisation = organisation
        self.tokens: dict[str, Token] = {}
        self.repos: dict[str, Repo] = {}
        self.gaps: list[str] = []

    def find_repo(self, owner: str, name: str) -> Repo | None:
        return self.repos.get(f"{owner}/{name}".lower())

    def repo(self, owner: str, name: str) -> Repo:
        return or_not_found(self.find_repo(owner, name))

    def is_organisation(self, login: str) -> bool:
        return self.organisation and login.lower() == self.owner.lower()

    def logins(self) -> list[str]:
        return sorted({token.login for token in self.tokens.values()})

    def has_account(self, login: str) -> bool:
        return login == self.owner or login in self.logins()

    def note_gap(self, what: str) -> None:
        if what not in self.gaps and len(self.gaps) < _MOST_GAPS:
            self.gaps.append(what)
