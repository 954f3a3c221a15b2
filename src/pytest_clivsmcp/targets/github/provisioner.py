"""Making a trial's repository, and deleting it and no other.

Run as a program, this deletes one repository:

    python -m pytest_clivsmcp.targets.github.provisioner API OWNER/NAME ROOT

Clean-up ledgers hold that command, so the module's name and its arguments must not change.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...records.base import SetupError
from ...sandbox.environment import load_env_files
from .client import Client, GitHubError
from .programs import CONTROLLER, OWNER, required_setting

_OUR_NAMES = re.compile(r"[\w.-]+/clivsmcp-(?P<trial_id>[0-9a-f]{12})")


def create_repo(
    client: Client, owner: str, trial_id: str, before_creating: Callable[[str], None]
) -> Any:
    """Make a private repository for a trial, and return GitHub's description of it.

    `before_creating` is given the repository's full name before it exists, so that its removal
    can be arranged first.
    """
    account = client.find(f"/users/{owner}")
    if account is None:
        raise GitHubError(f"{OWNER} is {owner}, but GitHub has no such account")
    if account["type"] == "Organization":
        path = f"/orgs/{owner}/repos"
    else:
        # This route makes a repository for the token's owner, whoever is asked for.
        path = "/user/repos"
        login = client.send("GET", "/user")["login"]
        if login.lower() != owner.lower():
            raise GitHubError(f"{OWNER} is the user {owner}, but {CONTROLLER} belongs to {login}")
    name = f"clivsmcp-{trial_id}"
    before_creating(f"{account['login']}/{name}")
    settings = {"name": name, "private": True, "auto_init": True, "homepage": _mark(trial_id)}
    return client.send("POST", path, settings)


def delete_repo(client: Client, full_name: str) -> None:
    """Delete a repository, unless it is gone already. Raise `GitHubError` if it is not ours."""
    not_ours = f"{full_name} does not bear our mark, so it is left as it is"
    our_name = _OUR_NAMES.fullmatch(full_name)
    if our_name is None:
        raise GitHubError(not_ours)
    repo = client.find(f"/repos/{full_name}")
    if repo is None:
        return
    if not repo or repo["homepage"] != _mark(our_name["trial_id"]):
        raise GitHubError(not_ours)
    client.send("DELETE", f"/repos/{full_name}")


def removal_command(api: str, full_name: str, root: Path) -> list[str]:
    """The command holds no token: that is read again from the environment or .env."""
    return [sys.executable, "-m", __name__, api, full_name, str(root)]


def _mark(trial_id: str) -> str:
    """Return the homepage that marks a repository as ours. Only an administrator can change it."""
    return f"https://clivsmcp.invalid/{trial_id}"


def _main() -> None:
    api, full_name, root = sys.argv[1:4]
    try:
        load_env_files(Path.cwd(), Path(root))
        # It must not wait behind our other writes, for a clean-up has a time limit.
        client = Client(api, required_setting(CONTROLLER), paced=False)
        delete_repo(client, full_name)
    except SetupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
