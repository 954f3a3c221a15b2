"""The payloads of accounts and repositories, which all the others include."""

import re
import zlib
from typing import Any

from ..state import Repo, Token, World, node_id

API = "https://api.github.com"
WEB = "https://github.com"
RAW = "https://raw.githubusercontent.com"

Json = dict[str, Any]

# Templates for `link_fields`.
_USER_LINKS = (
    "followers following{/other_user} gists{/gist_id} starred{/owner}{/repo} subscriptions "
    "organizations=orgs repos events{/privacy} received_events"
)
_REPO_LINKS = (
    "forks keys{/key_id} collaborators{/collaborator} teams hooks events assignees{/user} "
    "issue_events=issues/events{/number} branches{/branch} tags blobs=git/blobs{/sha} "
    "git_tags=git/tags{/sha} git_refs=git/refs{/sha} trees=git/trees{/sha} statuses/{sha} "
    "languages stargazers contributors subscribers subscription commits{/sha} comments{/number} "
    "git_commits=git/commits{/sha} issue_comment=issues/comments{/number} contents/{+path} "
    "compare/{base}...{head} merges archive={archive_format}{/ref} downloads issues{/number} "
    "pulls{/number} milestones{/number} notifications{?since,all,participating} labels{/name} "
    "releases{/id} deployments"
)


def link_fields(base: str, templates: str) -> Json:
    """Return a NAME_url field for each of the templates, which are separated by spaces.

    A template is NAME=PATH, or just a path, whose first word is then the name. So "keys{/key_id}"
    gives {"keys_url": "BASE/keys{/key_id}"}.
    """
    fields = {}
    for template in templates.split():
        name = re.split(r"[^a-z_]", template)[0]
        path = template.rpartition("=")[2]
        fields[f"{name}_url"] = f"{base}/{path}"
    return fields


def user_payload(world: World, login: str) -> Json:
    """Return a user or organisation, as other payloads include it."""
    is_organisation = world.is_organisation(login)
    user_id = 100_000_000 + zlib.crc32(login.encode()) % 100_000_000
    url = f"{API}/users/{login}"
    return {
        "login": login,
        "id": user_id,
        "node_id": node_id("O" if is_organisation else "U", login),
        "avatar_url": f"https://avatars.githubusercontent.com/u/{user_id}?v=4",
        "gravatar_id": "",
        "url": url,
        "html_url": f"{WEB}/{login}",
        **link_fields(url, _USER_LINKS),
        "type": "Organization" if is_organisation else "User",
        "user_view_type": "public",
        "site_admin": False,
    }


def profile_payload(world: World, login: str) -> Json:
    """Return a user or organisation in full."""
    return {
        **user_payload(world, login),
        "name": None,
        "company": None,
        "location": None,
        "email": None,
        "hireable": None,
        "bio": None,
        "twitter_username": None,
        "public_repos": 0,
        "public_gists": 0,
        "followers": 0,
        "following": 0,
        "created_at": "2020-01-01T00:00:00Z",
        "updated_at": "2020-01-01T00:00:00Z",
        "blog": "",
    }


class RepoPayloads:
    """Writes the payloads of one repository itself, as one token sees it.

    `url` is the repository's address in the API, and `html_url` is its web page.
    """

    def __init__(self, world: World, repo: Repo, token: Token) -> None:
        self._world = world
        self._repo = repo
        self._token = token
        self.url = f"{API}/repos/{repo.full_name}"
        self.html_url = f"{WEB}/{repo.full_name}"

    def user(self, login: str) -> Json:
        """Return a user or organisation."""
        return user_payload(self._world, login)

    def minimal_repo(self) -> Json:
        """Return the repository as runs, statuses and code searches include it."""
        repo = self._repo
        return {
            "id": repo.id,
            "node_id": node_id("R", repo.id),
            "name": repo.name,
            "full_name": repo.full_name,
            "private": repo.private,
            "owner": self.user(repo.owner),
            "html_url": self.html_url,
            "description": repo.description,
            "fork": False,
            "url": self.url,
            **link_fields(self.url, _REPO_LINKS),
        }

    def repo(self) -> Json:
        """Return the repository as lists and pull requests include it."""
        repo = self._repo
        first_language = next(iter(repo.languages()), None)
        open_issues = sum(issue.state == "open" for issue in repo.issues)
        is_admin = self._token.can("administration", "write")
        can_push = self._token.can("contents", "write")
        return {
            **self.minimal_repo(),
            "created_at": repo.created_at,
            "updated_at": repo.updated_at,
            "pushed_at": repo.updated_at,
            "git_url": f"git://github.com/{repo.full_name}.git",
            "ssh_url": f"git@github.com:{repo.full_name}.git",
            "clone_url": f"{self.html_url}.git",
            "svn_url": self.html_url,
            "homepage": repo.homepage,
            "language": first_language,
            "size": 0,
            "stargazers_count": 0,
            "watchers_count": 0,
            "forks_count": 0,
            "forks": 0,
            "watchers": 0,
            "has_issues": True,
            "has_projects": True,
            "has_downloads": True,
            "has_wiki": True,
            "has_pages": False,
            "has_discussions": False,
            "archived": False,
            "disabled": False,
            "allow_forking": False,
            "is_template": False,
            "mirror_url": None,
            "license": None,
            "open_issues_count": open_issues,
            "open_issues": open_issues,
            "web_commit_signoff_required": False,
            "topics": repo.topics,
            "visibility": "private" if repo.private else "public",
            "default_branch": repo.default_branch,
            "permissions": {
                "admin": is_admin,
                "maintain": is_admin,
                "push": can_push,
                "triage": can_push,
                "pull": True,
            },
        }

    def full_repo(self) -> Json:
        """Return the repository as its own route gives it."""
        payload = {
            **self.repo(),
            "temp_clone_token": "",
            "allow_squash_merge": True,
            "allow_merge_commit": True,
            "allow_rebase_merge": True,
            "allow_auto_merge": False,
            "delete_branch_on_merge": False,
            "allow_update_branch": False,
            "use_squash_pr_title_as_default": False,
            "squash_merge_commit_message": "COMMIT_MESSAGES",
            "squash_merge_commit_title": "COMMIT_OR_PR_TITLE",
            "merge_commit_message": "PR_TITLE",
            "merge_commit_title": "MERGE_MESSAGE",
            "custom_properties": {},
        }
        if self._world.is_organisation(self._repo.owner):
            payload["organization"] = self.user(self._repo.owner)
        return payload | {"network_count": 0, "subscribers_count": 0}
