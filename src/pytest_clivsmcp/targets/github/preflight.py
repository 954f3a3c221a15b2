"""Trying each permission on a throwaway repository of real GitHub, before any money is spent."""

import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ...records.base import SetupError
from ...sandbox.ledger import CleanupAction, LedgerEntry
from .account import CONTROLLER, OWNER, READER, WRITER, Host, setting
from .client import Client, GitHubError
from .provisioner import create_repo, delete_repo, removal_command
from .repo import SandboxRepo

_READS = {
    "Contents": "readme",
    "Issues": "issues/1",
    "Pull requests": "pulls",
    "Actions": "actions/runs",
}
_IDLE_WORKFLOW = (
    "on: workflow_dispatch\njobs: {idle: {runs-on: ubuntu-latest, steps: [run: ':']}}\n"
)


@contextmanager
def _needing(variable: str, permission: str) -> Iterator[None]:
    try:
        yield
    except GitHubError as error:
        if error.status == 401:
            raise SetupError(f"GitHub does not accept {variable}: make a new token") from None
        if error.status in (403, 404):
            raise SetupError(f"{variable} lacks the permission {permission} ({error})") from None
        raise


def check_account(agent_variables: Collection[str], session: str, folder: Path, root: Path) -> None:
    owner, api = setting(OWNER), Host.configured().api
    tokens = {name: setting(name) for name in (CONTROLLER, *agent_variables)}
    for name in agent_variables:
        if tokens[name] == tokens[CONTROLLER]:
            raise SetupError(
                f"{name} is the controller's token, which no agent may have: make another"
            )
    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(closing(Client(api, token))) for name, token in tokens.items()
        }

        def record(full_name: str) -> None:
            command = removal_command(api, full_name, root)
            stack.callback(
                LedgerEntry.open(
                    CleanupAction(owner=session, since=time.time(), command=command, cwd=folder)
                ).settle
            )

        with _needing(CONTROLLER, "Administration: write, for all repositories"):
            made = create_repo(clients[CONTROLLER], owner, secrets.token_hex(6), record)
        _check_writes(
            controller := SandboxRepo(clients[CONTROLLER], clients[CONTROLLER], made), CONTROLLER
        )
        with _needing(CONTROLLER, "Workflows: write"):
            controller.write_file(".github/workflows/idle.yml", _IDLE_WORKFLOW)
        for name in agent_variables:
            _check_agent(SandboxRepo(clients[name], clients[name], made), name)
        with _needing(CONTROLLER, "to delete repositories"):
            delete_repo(clients[CONTROLLER], made["full_name"])


def _check_agent(repo: SandboxRepo, variable: str) -> None:
    for permission, path in {"Metadata": "", **_READS}.items():
        with _needing(variable, f"{permission}: read, for all repositories"):
            repo.send("GET", path)
    if variable == WRITER:
        _check_writes(repo, variable)
        return
    # Anyone who can read a repository may open an issue in it, but not make a label.
    for write in (repo.create_branch, repo.create_label):
        try:
            write("must-be-refused")
        except GitHubError as error:
            if error.status not in (403, 404):
                raise
        else:
            raise SetupError(f"{READER} can write, and must be read-only: make one that cannot")


def _check_writes(repo: SandboxRepo, variable: str) -> None:
    with _needing(variable, "Issues: write"):
        repo.create_issue("Preflight")
    with _needing(variable, "Contents: write"):
        repo.create_branch(branch := f"preflight-{secrets.token_hex(2)}")
        repo.write_file("preflight.txt", "preflight\n", branch=branch)
    with _needing(variable, "Pull requests: write"):
        repo.create_pull("Preflight", branch)
