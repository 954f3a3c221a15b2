"""GitHub's search syntax, over repositories, issues and code."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .git import Entry
from .payloads import languages
from .state import Issue, Repo, Token, World

_TERM = re.compile(r'(-?)(?:([a-z]+):)?(?:"([^"]*)"|([^\s()]+))')
_Tests = Mapping[str, Callable[[str], bool]]
# These limit a whole search, on whichever side of an OR they stand.
_SCOPES = {"repo", "user", "org", "owner", "is", "type", "state"}


class _Term(NamedTuple):
    """`name` is a qualifier's, or empty for words."""

    wanted: bool
    name: str
    value: str


def _whole(words: str) -> re.Pattern[str]:
    """GitHub matches whole words, whatever stands between them, and their plurals."""
    return re.compile(
        r"(?<![^\W_])" + r"[\W_]+".join(re.findall(r"[^\W_]+", words)) + r"s?(?![^\W_])", re.I
    )


class Query:
    def __init__(self, world: World, token: Token, text: str) -> None:
        self._world, self._token = world, token
        # Any one of the clauses must hold, and all the terms in it.
        self._clauses: list[list[_Term]] = [[]]
        self._scope: list[_Term] = []
        self._fields: set[str] = set()
        self._oldest_first = negated = False
        for minus, name, quoted, bare in _TERM.findall(text):
            term = _Term(not (minus or negated), name, (quoted or bare).lower())
            negated = bare == "NOT" and not name
            if name == "in":
                self._fields |= set(term.value.split(","))
            elif name == "sort":
                self._oldest_first = term.value.endswith("-asc")
            elif name in _SCOPES:
                self._scope.append(term)
            elif bare == "OR" and not name:
                self._clauses.append([])
            elif name or bare not in ("AND", "NOT"):
                self._clauses[-1].append(term)

    def _matches(self, repo: Repo, texts: Mapping[str, str], tests: _Tests) -> bool:
        owned = dict.fromkeys(("user", "org", "owner"), repo.owner.lower().__eq__)
        searched = " ".join(
            t for name, t in texts.items() if name in (self._fields or texts)
        ).lower()
        tests = {
            "repo": repo.full_name.lower().__eq__,
            "language": [name.lower() for name in languages(repo)].__contains__,
            "": lambda words: bool(_whole(words).search(searched)),
            **owned,
            **tests,
        }

        def holds(term: _Term) -> bool:
            if term.name not in tests:
                self._world.note_gap(f"the search qualifier {term.name}:")
                return True
            value = term.value.replace("@me", self._token.login.lower())
            choices = value.split(",") if term.name else [value]
            return any(tests[term.name](choice.strip('"')) for choice in choices) == term.wanted

        return all(map(holds, self._scope)) and any(
            all(map(holds, terms)) for terms in self._clauses
        )

    def text_matches(self, text: str) -> Iterator[dict[str, object]]:
        words = [t.value for terms in self._clauses for t in terms if t.wanted and not t.name]
        for line in text.splitlines():
            found = (match for each in words for match in _whole(each).finditer(line))
            if matches := [{"text": match[0], "indices": match.span()} for match in found]:
                yield {
                    "object_type": "FileContent",
                    "property": "content",
                    "fragment": line,
                    "matches": matches,
                }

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
