"""Checks that GitHub will work, made before any money is spent.

`check_account` tries each token's permissions on a throwaway repository of real GitHub.
`check_container` tries whether github-mcp-server, in Docker, can reach the embedded GitHub.
"""

import json
import secrets
import subprocess
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ...records.base import SetupError
from ...sandbox.environment import installer_environment
from ...sandbox.folders import TrialFolder
from ...sandbox.ledger import MARKER, CleanupAction, LedgerEntry
from ...store.transcripts import Event, decode_event
from . import programs
from .backends import UNREACHABLE, embedded_github
from .client import Client, GitHubError
from .programs import CONTROLLER, OWNER, READER, WRITER, Host, required_setting
from .provisioner import create_repo, delete_repo, removal_command
from .repo import SandboxRepo

# For each permission that an agent's token needs, a path that cannot be read without it.
_PATHS_TO_READ = {
    "Metadata": "",
    "Contents": "readme",
    "Issues": "issues/1",
    "Pull requests": "pulls",
    "Actions": "actions/runs",
}
_IDLE_WORKFLOW = (
    "on: workflow_dispatch\njobs: {idle: {runs-on: ubuntu-latest, steps: [run: ':']}}\n"
)

_TIMEOUT_SECONDS = 60
_GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "pytest-clivsmcp", "version": "1"},
}
_REQUESTS: list[Event] = [
    {"id": 1, "method": "initialize", "params": _GREETING},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/call", "params": {"name": "get_me", "arguments": {}}},
]


def check_account(agent_variables: Collection[str], session: str, folder: Path, root: Path) -> None:
    """Raise `SetupError` unless the controller's token and the agents' have the right permissions.

    `agent_variables` names the agents' tokens that the run will use. The other arguments are for
    the clean-up ledger, which deletes the throwaway repository if this is interrupted.
    """
    owner = required_setting(OWNER)
    api = Host.configured().api
    tokens = {name: required_setting(name) for name in (CONTROLLER, *agent_variables)}
    for name in agent_variables:
        if tokens[name] == tokens[CONTROLLER]:
            raise SetupError(
                f"{name} is the controller's token, which no agent may have: make another"
            )
    with ExitStack() as stack:
        clients = {}
        for name, token in tokens.items():
            clients[name] = stack.enter_context(closing(Client(api, token)))
        controller = clients[CONTROLLER]

        def arrange_removal(full_name: str) -> None:
            command = removal_command(api, full_name, root)
            action = CleanupAction(owner=session, since=time.time(), command=command, cwd=folder)
            stack.callback(LedgerEntry.open(action).settle)

        with _needing(CONTROLLER, "Administration: write, for all repositories"):
            created = create_repo(controller, owner, secrets.token_hex(6), arrange_removal)
        repo = SandboxRepo(controller, controller, created)
        _check_can_write(repo, CONTROLLER)
        with _needing(CONTROLLER, "Workflows: write"):
            repo.write_file(".github/workflows/idle.yml", _IDLE_WORKFLOW)
        for name in agent_variables:
            repo_as_agent = SandboxRepo(clients[name], clients[name], created)
            for permission, path in _PATHS_TO_READ.items():
                with _needing(name, f"{permission}: read, for all repositories"):
                    repo_as_agent.send("GET", path)
            if name == WRITER:
                _check_can_write(repo_as_agent, name)
            else:
                _check_cannot_write(repo_as_agent)
        with _needing(CONTROLLER, "to delete repositories"):
            delete_repo(controller, created["full_name"])


def _check_can_write(repo: SandboxRepo, variable: str) -> None:
    with _needing(variable, "Issues: write"):
        repo.create_issue("Preflight")
    branch = f"preflight-{secrets.token_hex(2)}"
    with _needing(variable, "Contents: write"):
        repo.create_branch(branch)
        repo.write_file("preflight.txt", "preflight\n", branch=branch)
    with _needing(variable, "Pull requests: write"):
        repo.create_pull("Preflight", branch)


def _check_cannot_write(repo: SandboxRepo) -> None:
    # Anyone who can read a repository may open an issue in it, but not make a label.
    for write in (repo.create_branch, repo.create_label):
        try:
            write("must-be-refused")
        except GitHubError as error:
            if error.status not in (403, 404):
                raise
        else:
            raise SetupError(f"{READER} can write, and must be read-only: make one that cannot")


@contextmanager
def _needing(variable: str, permission: str) -> Iterator[None]:
    """Turn a refusal in the block into an error that names the token and the permission."""
    try:
        yield
    except GitHubError as error:
        if error.status == 401:
            raise SetupError(f"GitHub does not accept {variable}: make a new token") from None
        if error.status in (403, 404):
            raise SetupError(f"{variable} lacks the permission {permission} ({error})") from None
        raise


def check_container(session: str) -> None:
    """Raise `SetupError` if the server's `get_me` says that it cannot connect.

    The embedded GitHub listens on this machine's loopback. Docker Desktop and its like run
    containers in a virtual machine, which has its own loopback unless host networking is on.
    """
    launcher = programs.supplies(gh=False, server=True).folders[0] / programs.SERVER
    folder = TrialFolder(session, avoid=())
    try:
        with embedded_github(READER, folder.setup) as backend:
            variables = {"GITHUB_HOST": "", **backend.env, MARKER: folder.id}
            variables["GITHUB_PERSONAL_ACCESS_TOKEN"] = backend.agent_token
            reply = _last_reply([str(launcher), "stdio"], installer_environment() | variables)
    finally:
        folder.close()
    if UNREACHABLE.search(reply):
        raise SetupError(
            f"{programs.SERVER} runs in Docker, and its container cannot reach the embedded GitHub "
            "on this machine's loopback: turn on host networking in Docker Desktop, or install "
            f"the server itself and put it on PATH or in {programs.SERVER_SETTING}"
        )


def _last_reply(command: list[str], variables: dict[str, str]) -> str:
    """Send the requests to an MCP server, and return its reply to the last, or "" if none came."""
    with subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        errors="replace",
    ) as server:
        assert server.stdin and server.stdout
        timer = threading.Timer(_TIMEOUT_SECONDS, server.kill)
        timer.start()
        reply = ""
        try:
            with suppress(BrokenPipeError):
                for request in _REQUESTS:
                    print(json.dumps({"jsonrpc": "2.0", **request}), file=server.stdin, flush=True)
                    if "id" in request:
                        reply = _reply_to(request["id"], server.stdout)
                server.stdin.close()
            server.wait()
        finally:
            timer.cancel()
        return reply


def _reply_to(request_id: int, lines: Iterable[str]) -> str:
    for line in lines:
        if (decode_event(line) or {}).get("id") == request_id:
            return line
    return ""
