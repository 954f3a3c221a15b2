"""Accounts, repositories themselves, and search."""

import time
from collections.abc import Iterable

from .. import payloads
from ..payloads import API, Json
from ..search import Query
from ..state import Refusal, Repo, not_found
from .table import Call, route


@route("GET /")
def root(call: Call) -> Json:
    return {"current_user_url": f"{API}/user", "repository_url": f"{API}/repos/{{owner}}/{{repo}}"}


@route("GET /meta")
def meta(call: Call) -> Json:
    return {"verifiable_password_authentication": False}


@route("GET /rate_limit")
def rate_limit(call: Call) -> Json:
    rate = {"limit": 5000, "used": 1, "remaining": 4999, "reset": int(time.time()) + 3600}
    return {"resources": dict.fromkeys(("core", "search", "graphql"), rate), "rate": rate}


@route("GET /user")
@route("GET /users/{login}")
def profile(call: Call, login: str | None = None) -> Json:
    if login and login not in (call.world.owner, *call.world.logins()):
        raise not_found()
    return payloads.profile(call.world, login or call.token.login)


@route("GET /user/repos")
@route("GET /users/{login}/repos")
@route("GET /orgs/{login}/repos")
def list_repos(call: Call, login: str | None = None) -> list[Json]:
    owned = (repo for repo in call.world.repos.values() if login in (None, repo.owner))
    return [call.shown(repo).repo() for repo in call.page(owned)]


@route("POST /user/repos", "administration", 201)
@route("POST /orgs/{login}/repos", "administration", 201)
def create_repo(call: Call, login: str | None = None) -> Json:
    if login and not call.world.is_organisation(login):
        raise not_found()
    repo = call.repo = Repo(login or call.token.login, call.body["name"], private=False)
    if call.world.repos.setdefault(repo.full_name.lower(), repo) is not repo:
        raise Refusal(422, "Repository creation failed: name already exists on this account")
    if call.body.get("auto_init"):
        readme = {"README.md": repo.git.add_blob(f"# {repo.name}".encode())}
        repo.commit(repo.default_branch, readme, "Initial commit", call.token)
    return update_repo(call)


@route("GET ")
def get_repo(call: Call) -> Json:
    return call.show.full_repo()


@route("PATCH ", "administration")
def update_repo(call: Call) -> Json:
    for key in {"description", "homepage", "private", "default_branch"} & set(call.body):
        setattr(call.repo, key, call.body[key])
    return get_repo(call)


@route("DELETE ", "administration")
def delete_repo(call: Call) -> None:
    del call.world.repos[call.repo.full_name.lower()]


@route("GET topics")
def topics(call: Call) -> Json:
    return {"names": call.repo.topics}


@route("PUT topics", "administration")
def set_topics(call: Call) -> Json:
    call.repo.topics = sorted(map(str, call.body["names"]))
    return topics(call)


@route("GET languages")
def languages(call: Call) -> Json:
    return payloads.languages(call.repo)


@route("GET assignees")
def assignees(call: Call) -> list[Json]:
    return [call.show.user(login) for login in call.world.logins()]


@route("GET tags", "contents")
def tags(call: Call) -> list[Json]:
    url, found = (
        call.show.url,
        ((r, sha) for r, sha in call.repo.refs.items() if r.startswith("tags/")),
    )
    return [
        {
            "name": ref.removeprefix("tags/"),
            **{f"{kind}_url": f"{url}/{kind}/refs/{ref}" for kind in ("zipball", "tarball")},
            "commit": {"sha": sha, "url": f"{url}/commits/{sha}"},
            "node_id": call.show.ref(ref)["node_id"],
        }
        for ref, sha in found
    ]


@route("GET releases")
@route("GET milestones")
@route("GET forks")
@route("GET /user/orgs")
@route("GET /orgs/{login}/issue-types")
def none_of_them(call: Call, login: str | None = None) -> list[Json]:
    return []


@route("GET releases/latest")
@route("GET license")
def absent(call: Call) -> None:
    raise not_found()


def _found(call: Call, items: Iterable[Json]) -> Json:
    scored = (item | {"score": 1.0} for item in items)
    return call.counted("items", scored) | {"incomplete_results": False}


def _query(call: Call) -> Query:
    return Query(call.world, call.token, call.query["q"])


@route("GET /search/repositories")
def search_repos(call: Call) -> Json:
    return _found(call, (call.shown(repo).repo() for repo in _query(call).repos()))


@route("GET /search/issues")
def search_issues(call: Call) -> Json:
    found = (call.shown(repo).issue(issue) for repo, issue in _query(call).issues())
    items = (
        {k: v for k, v in item.items() if k != "closed_by"} | {"body": item["body"] or ""}
        for item in found
    )
    return _found(call, items) | {"search_type": "lexical"}


@route("GET /search/code", "contents")
def search_code(call: Call) -> Json:
    items, query = [], _query(call)
    for repo, entry in query.code():
        content = call.shown(repo).content(entry, repo.resolve(None).sha)
        item = {key: content[key] for key in ("name", "path", "sha", "url", "git_url", "html_url")}
        item["repository"] = call.shown(repo).minimal_repo()
        if "text-match" in call.accept:  # gh prints these, and nothing without them
            item["text_matches"] = list(query.text_matches(repo.git.text(entry.sha)))
        items.append(item)
    return _found(call, items)
