"""Checking that github-mcp-server, in its container, can reach the embedded GitHub.

That listens on this machine's loopback. Docker Desktop and its like run containers in a virtual
machine, whose loopback is another one unless host networking is switched on.
"""

import json
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress

from ...records.base import SetupError
from ...sandbox.environment import installer_environment
from ...sandbox.folders import TrialFolder
from ...sandbox.ledger import MARKER
from ...store.transcripts import Event, decode_event
from . import programs
from .account import READER
from .backends import UNREACHABLE, embedded_github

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


def check_container(session: str) -> None:
    """Raise `SetupError` if the server says that it cannot connect when it is asked who it is."""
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
