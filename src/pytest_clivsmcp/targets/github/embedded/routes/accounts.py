"""Accounts, and repositories themselves."""

import time

from ..payloads import API, Json, profile_payload
from ..state import Refusal, Repo, not_found
from .table import Call, route

_EDITABLE_SETTINGS = {"description", "homepage", "private", "default_branch"}


@route("GET /")
def get_root(call: Call) -> Json:
    """Return links into the API."""
    return {"current_user_url": f"{API}/user", "repository_url": f"{API}/repos/{{owner}}/{{repo}}"}


@route("GET /meta")
def get_meta(call: Call) -> Json:
    """Describe the server."""
    return {"verifiable_password_authentication": False}


@route("GET /rate_limit")
def get_rate_limit(call: Call) -> Json:
    """Report a rate limit that is never used up."""
    rate = {"limit": 5000, "used": 1, "remaining": 4999, "reset": int(time.time()) + 3600}
    return {"resources": {"core": rate, "search": rate, "graphql": rate}, "rate": rate}


@route("GET /user")
@route("GET /users/{login}")
def get_profile(call: Call, login: str | None = None) -> Json:
    """Return an account, by default the token's own."""
    if login and not call.world.has_account(login):
        raise not_found()
    return profile_payload(call.world, login or call.token.login)


@route("GET /user/repos")
@route("GET /users/{login}/repos")
@route("GET /orgs/{login}/repos")
def list_repos(call: Call, login: str | None = None) -> list[Json]:
    """List an account's repositories, or all of them."""
    repos = list(call.world.repos.values())
    if login is not None:
        repos = [repo for repo in repos if repo.owner == login]
    return [call.payloads_of(repo).repo() for repo in call.page(repos)]


@route("POST /user/repos", "administration", 201)
@route("POST /orgs/{login}/repos", "administration", 201)
def create_repo(call: Call, login: str | None = None) -> Json:
    """Make a repository for an organisation, or for the token's user."""
    if login and not call.world.is_organisation(login):
        raise not_found()
    repo = Repo(login or call.token.login, call.body["name"], private=False)
    key = repo.full_name.lower()
    if key in call.world.repos:
        raise Refusal(422, "Repository creation failed: name already exists on this account")
    call.world.repos[key] = repo
    if call.body.get("auto_init"):
        readme = repo.git.add_blob(f"# {repo.name}".encode())
        repo.commit(repo.default_branch, {"README.md": readme}, "Initial commit", call.token)
    call.repo = repo
    return update_repo(call)


@route("GET ")
def get_repo(call: Call) -> Json:
    """Return the repository."""
    return call.payloads.full_repo()


@route("PATCH ", "administration")
def update_repo(call: Call) -> Json:
    """Change the repository's settings."""
    for key in _EDITABLE_SETTINGS & set(call.body):
        setattr(call.repo, key, call.body[key])
    return get_repo(call)


@route("DELETE ", "administration")
def delete_repo(call: Call) -> None:
    """Delete the repository."""
    del call.world.repos[call.repo.full_name.lower()]


@route("GET topics")
def get_topics(call: Call) -> Json:
    """Return the repository's topics."""
    return {"names": call.repo.topics}


@route("PUT topics", "administration")
def set_topics(call: Call) -> Json:
    """Replace the repository's topics."""
    call.repo.topics = sorted(str(name) for name in call.body["names"])
    return get_topics(call)


@route("GET languages")
def get_languages(call: Call) -> Json:
    """Return the bytes of code in each language."""
    return call.repo.languages()


@route("GET assignees")
def list_assignees(call: Call) -> list[Json]:
    """List the users to whom an issue can be assigned."""
    return [call.payloads.user(login) for login in call.world.logins()]


@route("GET releases")
@route("GET milestones")
@route("GET forks")
@route("GET /user/orgs")
@route("GET /orgs/{login}/issue-types")
def list_nothing(call: Call, login: str | None = None) -> list[Json]:
    """Answer for a list that is always empty here."""
    return []


@route("GET releases/latest")
@route("GET license")
def find_nothing(call: Call) -> None:
    """Answer for a thing that never exists here."""
    raise not_found()
