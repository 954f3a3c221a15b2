"""GitHub's search syntax, over repositories, issues and code, and the routes under /search."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .git import Entry
from .payloads import Json
from .routing import Call, route
from .state import Issue, Repo, Token, World

# Its groups are a minus sign, a qualifier, and a value either in quotes or bare.
_TERM = re.compile(r'(-?)(?:([a-z]+):)?(?:"([^"]*)"|([^\s()]+))')
# These limit a whole search, on whichever side of an OR they stand.
_SCOPE_QUALIFIERS = {"repo", "user", "org", "owner", "is", "type", "state"}
_CODE_RESULT_KEYS = ("name", "path", "sha", "url", "git_url", "html_url")

# Says whether the thing being searched has a qualifier's value, which is in lower case.
_Test = Callable[[str], bool]


class _Term(NamedTuple):
    """One part of a query, such as -label:bug. Plain words have an empty qualifier."""

    wanted: bool  # false after a minus sign or NOT
    qualifier: str
    value: str


class Query:
    """A parsed search, and what one token finds with it."""

    def __init__(self, world: World, token: Token, text: str) -> None:
        self._world = world
        self._token = token
        # Any one of the clauses must hold, and all the terms in it.
        self._clauses: list[list[_Term]] = [[]]
        self._scope: list[_Term] = []
        # The fields that `in:` names. If it names none, all are searched.
        self._fields: set[str] = set()
        self._oldest_first = False
        self._parse(text)

    def _parse(self, text: str) -> None:
        follows_not = False
        for minus, qualifier, quoted, bare in _TERM.findall(text):
            is_negated = bool(minus) or follows_not
            term = _Term(not is_negated, qualifier, (quoted or bare).lower())
            is_operator = not qualifier and bare in ("AND", "OR", "NOT")
            follows_not = is_operator and bare == "NOT"
            if is_operator:
                if bare == "OR":
                    self._clauses.append([])
            elif qualifier == "in":
                self._fields.update(term.value.split(","))
            elif qualifier == "sort":
                self._oldest_first = term.value.endswith("-asc")
            elif qualifier in _SCOPE_QUALIFIERS:
                self._scope.append(term)
            else:
                self._clauses[-1].append(term)

    def repos(self) -> Iterator[Repo]:
        for repo in self._world.repos.values():
            texts = {
                "name": repo.full_name,
                "description": repo.description or "",
                "topics": " ".join(repo.topics),
            }
            tests = {
                "topic": _one_of(*repo.topics),
                "is": _one_of("private" if repo.private else "public"),
                "fork": _one_of("true"),
            }
            if self._matches(repo, texts, tests):
                yield repo

    def issues(self) -> Iterator[tuple[Repo, Issue]]:
        """Yield the issues and pull requests that match and that the token may read."""
        for repo in self._world.repos.values():
            in_order = repo.issues if self._oldest_first else reversed(repo.issues)
            for issue in in_order:
                texts = {
                    "title": issue.title,
                    "body": issue.body or "",
                    "comments": " ".join(comment.body for comment in issue.comments),
                }
                if not self._token.can(issue.permission, "read"):
                    continue
                if self._matches(repo, texts, _issue_tests(issue)):
                    yield repo, issue

    def code(self) -> Iterator[tuple[Repo, Entry]]:
        """Yield the files on default branches that match."""
        for repo in self._world.repos.values():
            for path, blob in repo.files_on(repo.default_branch).items():
                texts = {"file": repo.git.text(blob), "path": path}
                tests = dict.fromkeys(("path", "filename", "extension"), _part_of(path.lower()))
                if self._matches(repo, texts, tests):
                    yield repo, Entry(path, "blob", blob)

    def text_matches(self, text: str) -> Iterator[dict[str, object]]:
        """Yield each line that has words of the query, as an item of GitHub's `text_matches`."""
        phrases = []
        for clause in self._clauses:
            phrases += [term.value for term in clause if term.wanted and not term.qualifier]
        for line in text.splitlines():
            matches = []
            for phrase in phrases:
                for match in _phrase_pattern(phrase).finditer(line):
                    matches.append({"text": match[0], "indices": match.span()})
            if matches:
                yield {
                    "object_type": "FileContent",
                    "property": "content",
                    "fragment": line,
                    "matches": matches,
                }

    def _matches(
        self, repo: Repo, texts: Mapping[str, str], own_tests: Mapping[str, _Test]
    ) -> bool:
        """Say whether the query matches one thing in a repository.

        `texts` holds the thing's fields, in which words are looked for. `own_tests` holds the
        qualifiers that apply to its kind.
        """
        fields = self._fields or texts.keys()
        searched = " ".join(text for field, text in texts.items() if field in fields).lower()
        is_owner = _one_of(repo.owner.lower())
        languages = [language.lower() for language in repo.languages()]
        tests: dict[str, _Test] = {
            "": lambda phrase: bool(_phrase_pattern(phrase).search(searched)),
            "repo": _one_of(repo.full_name.lower()),
            "language": _one_of(*languages),
            "user": is_owner,
            "org": is_owner,
            "owner": is_owner,
            **own_tests,
        }
        if not all(self._holds(term, tests) for term in self._scope):
            return False
        return any(all(self._holds(term, tests) for term in clause) for clause in self._clauses)

    def _holds(self, term: _Term, tests: Mapping[str, _Test]) -> bool:
        """An unknown qualifier counts as satisfied, and is noted as a gap."""
        test = tests.get(term.qualifier)
        if test is None:
            self._world.note_gap(f"the search qualifier {term.qualifier}:")
            return True
        value = term.value.replace("@me", self._token.login.lower())
        choices = value.split(",") if term.qualifier else [value]
        is_present = any(test(choice.strip('"')) for choice in choices)
        return is_present == term.wanted


def _issue_tests(issue: Issue) -> dict[str, _Test]:
    """Return a test for each qualifier that applies to issues and pull requests."""
    pull = issue.pull
    facts = [issue.state, "private", "unlocked"]
    if pull:
        facts += ["pr", "pull-request"]
        facts.append("merged" if pull.merge_commit else "unmerged")
        if pull.draft:
            facts.append("draft")
    else:
        facts.append("issue")
    absent = ["milestone", "project"]
    if not issue.labels:
        absent.append("label")
    if not issue.assignees:
        absent.append("assignee")
    is_fact = _one_of(*facts)
    is_author = _one_of(issue.author.lower())
    labels = [label.name.lower() for label in issue.labels]
    return {
        "is": is_fact,
        "type": is_fact,
        "state": is_fact,
        "author": is_author,
        "involves": is_author,
        "label": _one_of(*labels),
        "assignee": _one_of(*issue.assignees),
        "no": _one_of(*absent),
        "head": _one_of(pull.head.lower() if pull else ""),
        "base": _one_of(pull.base.lower() if pull else ""),
        "draft": _one_of("true" if "draft" in facts else "false"),
    }


def _one_of(*accepted: str) -> _Test:
    return lambda value: value in accepted


def _part_of(text: str) -> _Test:
    return lambda value: value in text


def _phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Return a pattern that finds a phrase as GitHub does.

    GitHub matches whole words, whatever stands between them, and their plurals.
    """
    letter_or_digit = r"[^\W_]"
    words = re.findall(f"{letter_or_digit}+", phrase)
    joined = r"[\W_]+".join(words)
    return re.compile(f"(?<!{letter_or_digit}){joined}s?(?!{letter_or_digit})", re.IGNORECASE)


@route("GET /search/repositories")
def search_repos(call: Call) -> Json:
    items = [call.payloads_of(repo).repo() for repo in _query(call).repos()]
    return _results(call, items)


@route("GET /search/issues")
def search_issues(call: Call) -> Json:
    items = []
    for repo, issue in _query(call).issues():
        item = call.payloads_of(repo).issue(issue)
        del item["closed_by"]
        item["body"] = item["body"] or ""
        items.append(item)
    return _results(call, items) | {"search_type": "lexical"}


@route("GET /search/code", "contents")
def search_code(call: Call) -> Json:
    query = _query(call)
    items = []
    for repo, entry in query.code():
        payloads = call.payloads_of(repo)
        content = payloads.content(entry, repo.resolve("HEAD").sha)
        item = {key: content[key] for key in _CODE_RESULT_KEYS}
        item["repository"] = payloads.minimal_repo()
        if "text-match" in call.accept:  # gh prints these, and nothing without them
            item["text_matches"] = list(query.text_matches(repo.git.text(entry.sha)))
        items.append(item)
    return _results(call, items)


def _query(call: Call) -> Query:
    return Query(call.world, call.token, call.query["q"])


def _results(call: Call, items: list[Json]) -> Json:
    scored = [item | {"score": 1.0} for item in items]
    return call.counted_page("items", scored) | {"incomplete_results": False}
