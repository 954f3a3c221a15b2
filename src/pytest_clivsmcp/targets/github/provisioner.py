"""Making a trial's repository, and deleting it and no other.

As a program, it deletes one: that is what goes in the clean-up ledger.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...records.base import SetupError
from ...sandbox.environment import load_env_files
from .account import CONTROLLER, OWNER, setting
from .client import Client, GitHubError

_OUR_NAMES = re.compile(r"[\w.-]+/clivsmcp-([0-9a-f]{12})")


def _mark(trial_id: str) -> str:
    """A repository's homepage, which only an administrator can change, says that we made it."""
    return f"https://clivsmcp.invalid/{trial_id}"


def create_repo(client: Client, owner: str, trial_id: str, before: Callable[[str], None]) -> Any:
    """`before` is given the repository's full name, before it exists."""
    if (account := client.find(f"/users/{owner}")) is None:
        raise GitHubError(f"{OWNER} is {owner}, but GitHub has no such account")
    path = f"/orgs/{owner}/repos" if account["type"] == "Organization" else "/user/repos"
    # That route makes a repository for the token's owner, whoever is asked for.
    if (
        path == "/user/repos"
        and (login := client.send("GET", "/user")["login"]).lower() != owner.lower()
    ):
        raise GitHubError(f"{OWNER} is the user {owner}, but {CONTROLLER} belongs to {login}")
    before(f"{account['login']}/{(name := f'clivsmcp-{trial_id}')}")
    settings = {"name": name, "private": True, "auto_init": True, "homepage": _mark(trial_id)}
    return client.send("POST", path, settings)


def delete_repo(client: Client, full_name: str) -> None:
    ours = _OUR_NAMES.fullmatch(full_name)
    if (repo := ours and client.find(f"/repos/{full_name}")) is None and ours:
        return
    if not (ours and repo and repo["homepage"] == _mark(ours[1])):
        raise GitHubError(f"{full_name} does not bear our mark, so it is left as it is")
    client.send("DELETE", f"/repos/{full_name}")


def removal_command(api: str, full_name: str, root: Path) -> list[str]:
    """It holds no token: that is read again from the environment or .env."""
    return [sys.executable, "-m", __name__, api, full_name, str(root)]


if __name__ == "__main__":
    try:
        load_env_files(Path.cwd(), Path(sys.argv[3]))
        delete_repo(Client(sys.argv[1], setting(CONTROLLER)), sys.argv[2])
    except SetupError as error:
        sys.exit(str(error))
