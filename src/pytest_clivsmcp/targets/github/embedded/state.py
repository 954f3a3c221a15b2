"""What the embedded GitHub holds, and the changes that both of its APIs can make."""

import base64
import itertools
import re
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .git import Commit, FileChange, Files, Objects

WORKFLOWS = ".github/workflows/"
PERMISSIONS = ("administration", "contents", "issues", "pull_requests", "actions", "workflows")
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
# Ids as long as GitHub's own, since their length is part of what is measured.
_ids = itertools.count(3_400_000_001)


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def not_found() -> Refusal:
    return Refusal(404, "Not Found")


def now() -> str:
    return datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_id(kind: str, key: object) -> str:
    digest = base64.urlsafe_b64encode(f"{zlib.crc32(str(key).encode()):09x}".encode()).decode()
    return f"{kind}_kwDO{digest}"


@dataclass(frozen=True)
class Token:
    """`grants` maps a permission to "read" or "write"."""

    login: str
    grants: Mapping[str, str]

    def can(self, permission: str, level: str) -> bool:
        return self.grants.get(permission) in (level, "write")

    def require(self, permission: str, level: str) -> None:
        if not self.can(permission, level):
            raise Refusal(403, "Resource not accessible by personal access token")


@dataclass(eq=False, kw_only=True)
class Thing:
    id: int = field(default_factory=lambda: next(_ids))
    created_at: str = field(default_factory=now)
    updated_at: str = field(default_factory=now)


@dataclass(eq=False)
class Label(Thing):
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
    actor: str
    kind: str
    label: Label | None = None


@dataclass(eq=False)
class Pull:
    """`last_seen` stands in for the base and head once it is merged or its branch is gone."""

    head: str
    base: str
    draft: bool
    last_seen: tuple[str, str]
    merge_commit: str | None = None


@dataclass(eq=False)
class Issue(Thing):
    """A pull request too, if it has `pull`."""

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
        return "pull_requests" if self.pull else "issues"

    def set_state(self, state: str, reason: str | None, actor: str) -> None:
        if state != self.state:
            self.events.append(Event(actor, "closed" if state == "closed" else "reopened"))
            self.closed_at, self.updated_at = now() if state == "closed" else None, now()
            self.state_reason = (reason or "completed").lower() if self.closed_at else "reopened"

    def set_labels(self, labels: Iterable[Label], actor: str) -> None:
        new = list(dict.fromkeys(labels))
        self.events += [Event(actor, "labeled", each) for each in new if each not in self.labels]
        self.events += [Event(actor, "unlabeled", each) for each in self.labels if each not in new]
        self.labels, self.updated_at = new, now()

    def assign(self, logins: Iterable[str]) -> None:
        self.assignees, self.updated_at = list(dict.fromkeys(logins)), now()

    def add_comment(self, body: str, author: str) -> Comment:
        if not body.strip():
            raise Refusal(422, "Validation Failed: body cannot be blank")
        self.comments.append(comment := Comment(author, body))
        return comment


@dataclass(eq=False)
class Workflow(Thing):
    path: str
    name: str


@dataclass(eq=False)
class Run(Thing):
    workflow: Workflow
    number: int
    branch: str
    commit: Commit
    job: str
    commands: list[str]

    @property
    def conclusion(self) -> str:
        """Nothing is run: a step fails if it says so."""
        fails = any(re.search(r"\bexit [1-9]|^false$", command) for command in self.commands)
        return "failure" if fails else "success"


@dataclass(eq=False)
class Repo(Thing):
    owner: str
    name: str
    private: bool = True
    description: str | None = None
    homepage: str | None = None
    default_branch: str = "main"
    topics: list[str] = field(default_factory=list)
    git: Objects = field(default_factory=Objects)
    refs: dict[str, str] = field(default_factory=dict)
    labels: list[Label] = field(
        default_factory=lambda: [Label(*each, default=True) for each in _DEFAULT_LABELS.items()]
    )
    issues: list[Issue] = field(default_factory=list)
    workflows: dict[str, Workflow] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def branches(self) -> dict[str, str]:
        heads = (ref for ref in sorted(self.refs) if ref.startswith("heads/"))
        return {ref.removeprefix("heads/"): self.refs[ref] for ref in heads}

    def all_refs(self) -> dict[str, str]:
        """With those that GitHub keeps for pull requests."""
        return self.refs | {f"pull/{i.number}/head": self.ends(i)[1] for i in self.issues if i.pull}

    def resolve(self, ref: str | None) -> Commit:
        """A branch, tag or hash, written in any of the usual ways."""
        name = (self.default_branch if ref in (None, "", "HEAD") else ref or "").removeprefix(
            "refs/"
        )
        if earlier := re.fullmatch(r"(.+)(?:\^|~(\d{1,3}))", name):
            line = self.git.history(self.resolve(earlier[1]).sha)[int(earlier[2] or 1) :]
            name = line[0].sha if line else ""
        refs = self.all_refs()
        shas = [refs[r] for r in (name, f"heads/{name}", f"tags/{name}") if r in refs]
        shas += [sha for sha in self.git.commits if len(name) >= 7 and sha.startswith(name)]
        if not shas:
            raise Refusal(404, f"No commit found for the ref {ref}")
        return self.git.commits[shas[0]]

    def move_ref(self, ref: str, sha: str, token: Token) -> None:
        if sha not in self.git.commits:
            raise Refusal(422, "Object does not exist")
        before = self.refs.get(ref) or self.refs.get(f"heads/{self.default_branch}")
        if any(change.path.startswith(WORKFLOWS) for change in self.git.changes(before, sha)):
            token.require("workflows", "write")
        self.refs[ref], self.updated_at = sha, now()
        if ref.startswith("heads/"):
            self._run_workflows(ref.removeprefix("heads/"), self.git.commits[sha])

    def commit(self, branch: str, files: Files, message: str, token: Token, *more: str) -> Commit:
        parents = [*filter(None, [self.branches.get(branch)]), *more]
        commit = self.git.add_commit(self.git.add_tree(files), parents, message, token.login, now())
        self.move_ref(f"heads/{branch}", commit.sha, token)
        return commit

    def files_on(self, branch: str) -> dict[str, str]:
        if self.refs and branch not in self.branches:
            raise Refusal(404, f"Branch {branch} not found")
        return self.git.files(self.resolve(branch).tree) if self.refs else {}

    def _run_workflows(self, branch: str, commit: Commit) -> None:
        for path, blob in self.git.files(commit.tree).items():
            if not (path.startswith(WORKFLOWS) and path.endswith((".yml", ".yaml"))):
                continue
            text = self.git.text(blob)
            name = re.search(r"^name: *['\"]?([^'\"\n]+)", text, re.M)
            workflow = self.workflows.setdefault(path, Workflow(path, name[1] if name else path))
            if re.search(r"^on:.*push|^ +push:", text, re.M) and "[skip ci]" not in commit.message:
                job = re.search(r"^jobs:\s+([\w-]+):", text, re.M)
                number = 1 + sum(run.workflow is workflow for run in self.runs)
                commands = re.findall(r"\brun: *(.+)", text)
                self.runs.append(
                    Run(workflow, number, branch, commit, job[1] if job else "job", commands)
                )

    def label(self, name: str) -> Label | None:
        return next((each for each in self.labels if each.name.lower() == name.lower()), None)

    def add_label(self, label: Label) -> Label:
        if self.label(label.name):
            raise Refusal(422, "Validation Failed: the label already_exists")
        self.labels.append(label)
        return label

    def issue(self, number: int, *, pull: bool = False) -> Issue:
        if not 1 <= number <= len(self.issues) or (pull and not self.issues[number - 1].pull):
            raise not_found()
        return self.issues[number - 1]

    def add_issue(
        self, title: str, body: str | None, author: str, pull: Pull | None = None
    ) -> Issue:
        if not title.strip():
            raise Refusal(422, "Validation Failed: title can't be blank")
        self.issues.append(Issue(len(self.issues) + 1, title.strip(), body or None, author, pull))
        return self.issues[-1]

    def add_pull(
        self, title: str, body: str | None, author: str, head: str, base: str, draft: bool
    ) -> Issue:
        head, base = (name.rpartition(":")[2].removeprefix("refs/heads/") for name in (head, base))
        for role, name in (("head", head), ("base", base)):
            if name not in self.branches:
                raise Refusal(422, f"Validation Failed: {role} is invalid")
        ends = self.branches[base], self.branches[head]
        if not self.git.ahead(*ends):
            raise Refusal(422, f"Validation Failed: No commits between {base} and {head}")
        open_ones = [issue.pull for issue in self.issues if issue.pull and issue.state == "open"]
        if any((pull.head, pull.base) == (head, base) for pull in open_ones):
            raise Refusal(422, f"A pull request already exists for {self.owner}:{head}.")
        return self.add_issue(title, body, author, Pull(head, base, draft, ends))

    def ends(self, issue: Issue) -> tuple[str, str]:
        """The commits at a pull request's base and head."""
        pull = issue.pull
        assert pull
        if not pull.merge_commit and {pull.base, pull.head} <= set(self.branches):
            pull.last_seen = self.branches[pull.base], self.branches[pull.head]
        return pull.last_seen

    def changes(self, issue: Issue) -> list[FileChange]:
        return self.git.changes(*self.ends(issue))

    def merge(self, issue: Issue, token: Token) -> Commit:
        token.require("contents", "write")
        pull = issue.pull
        assert pull
        files, changes = self.files_on(pull.base), self.changes(issue)
        if issue.closed_at or pull.draft or any(files.get(c.path) != c.before for c in changes):
            raise Refusal(405, "Pull Request is not mergeable")
        merged = {p: sha for p, sha in (files | {c.path: c.after for c in changes}).items() if sha}
        message = f"Merge pull request #{issue.number} from {self.owner}/{pull.head}"
        commit = self.commit(pull.base, merged, message, token, pull.last_seen[1])
        pull.merge_commit = commit.sha
        issue.set_state("closed", None, token.login)
        return commit


class World:
    """One account, and its tokens. `gaps` lists what was asked for that is not modelled."""

    def __init__(self, owner: str, *, organisation: bool = True) -> None:
        self.owner, self.organisation = owner, organisation
        self.tokens: dict[str, Token] = {}
        self.repos: dict[str, Repo] = {}
        self.gaps: list[str] = []

    def repo(self, owner: str, name: str) -> Repo:
        if repo := self.repos.get(f"{owner}/{name}".lower()):
            return repo
        raise not_found()

    def is_organisation(self, login: str) -> bool:
        return self.organisation and login.lower() == self.owner.lower()

    def logins(self) -> list[str]:
        return sorted({token.login for token in self.tokens.values()})

    def note_gap(self, what: str) -> None:
        if what not in self.gaps and len(self.gaps) < 50:
            self.gaps.append(what)
