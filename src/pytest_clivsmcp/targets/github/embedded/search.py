"""GitHub's search syntax, over repositories, issues and code."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from .git import Entry
from .state import Issue, Repo, Token, World

_TERM = re.compile(r'(-?)(?:([a-z]+):)?(?:"([^"]*)"|([^\s()]+))')
_Tests = Mapping[str, Callable[[str], bool]]


class Query:
    def __init__(self, world: World, token: Token, text: str) -> None:
        self._world, self._token = world, token
        self._alternatives: list[list[tuple[bool, str]]] = [[]]
        self._qualifiers: dict[str, list[tuple[bool, str]]] = defaultdict(list)
        for minus, name, quoted, bare in _TERM.findall(text):
            if name:
                self._qualifiers[name].append((not minus, (quoted or bare).lower()))
            elif bare == "OR":
                self._alternatives.append([])
            elif bare != "AND":
                self._alternatives[-1].append((not minus, (quoted or bare).lower()))
        self._fields = {f for _, value in self._qualifiers.pop("in", []) for f in value.split(",")}
        self._oldest_first = any(v.endswith("-asc") for _, v in self._qualifiers.pop("sort", []))

    def _matches(self, repo: Repo, texts: Mapping[str, str], tests: _Tests) -> bool:
        owned = dict.fromkeys(("user", "org", "owner"), repo.owner.lower().__eq__)
        tests = {"repo": repo.full_name.lower().__eq__, **owned, **tests}
        for name, conditions in self._qualifiers.items():
            if name not in tests:
                self._world.note_gap(f"the search qualifier {name}:")
                continue
            for wanted, value in conditions:
                choices = value.replace("@me", self._token.login.lower()).split(",")
                if any(tests[name](choice.strip('"')) for choice in choices) != wanted:
                    return False
        searched = " ".join(
            t for name, t in texts.items() if name in (self._fields or texts)
        ).lower()
        return any(
            all((w in searched) == wanted for wanted, w in words) for words in self._alternatives
        )

    def repos(self) -> Iterator[Repo]:
        for repo in self._world.repos.values():
            texts = {"name": repo.full_name, "description": repo.description or ""}
            texts["topics"] = " ".join(repo.topics)
            visibility = ("private" if repo.private else "public").__eq__
            tests = {"topic": repo.topics.__contains__, "is": visibility, "fork": "true".__eq__}
            if self._matches(repo, texts, tests):
                yield repo

    def issues(self) -> Iterator[tuple[Repo, Issue]]:
        for repo in self._world.repos.values():
            for issue in repo.issues if self._oldest_first else reversed(repo.issues):
                texts = {"title": issue.title, "body": issue.body or ""}
                texts["comments"] = " ".join(comment.body for comment in issue.comments)
                if self._token.can(issue.permission, "read") and self._matches(
                    repo, texts, _issue_tests(issue)
                ):
                    yield repo, issue

    def code(self) -> Iterator[tuple[Repo, Entry]]:
        for repo in self._world.repos.values():
            for path, blob in repo.files_on(repo.default_branch).items():
                tests = dict.fromkeys(("path", "filename", "extension"), path.lower().__contains__)
                if self._matches(repo, {"file": repo.git.text(blob), "path": path}, tests):
                    yield repo, Entry(path, "blob", blob)


def _issue_tests(issue: Issue) -> _Tests:
    pull = issue.pull
    facts = {issue.state, "private", "unlocked", *(("pr", "pull-request") if pull else ("issue",))}
    if pull:
        facts |= {"merged" if pull.merge_commit else "unmerged", *["draft"] * pull.draft}
    absent = {"milestone", "project", *["label"] * (not issue.labels)}
    absent |= {"assignee"} if not issue.assignees else set()
    return {
        **dict.fromkeys(("is", "type", "state"), facts.__contains__),
        **dict.fromkeys(("author", "involves"), issue.author.lower().__eq__),
        "label": [label.name.lower() for label in issue.labels].__contains__,
        "assignee": issue.assignees.__contains__,
        "no": absent.__contains__,
        "head": (pull.head.lower() if pull else "").__eq__,
        "base": (pull.base.lower() if pull else "").__eq__,
        "draft": str(bool(pull and pull.draft)).lower().__eq__,
    }
