"""Speaking to an arm's MCP server ourselves, as the arm's agent would."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .._util.text import most_telling_line, one_line
from ..config.servers import Server
from ..records.base import SetupError
from ..sandbox import bridge, twin_main
from ..sandbox.arm_environment import ArmEnvironment
from ..sandbox.folders import TrialFolder
from ..store.redaction import Redactor
from ..store.transcripts import Event
from .launch import Launch
from .meter import Meter

_TIMEOUT_SECONDS = 60
# $0 is a file, which then shows that the server ended while the bridge still ran.
_MARK_ITS_END = '"$@"; kill -0 "$PPID" && : > "$0"'
# What each agent was seen to offer a server, and to do when a local one has ended.
_HABITS = {
    "claude": {"has_roots": True, "has_elicitation": True, "restarts_servers": True},
    "codex": {"has_roots": False, "has_elicitation": True, "restarts_servers": False},
    "opencode": {"has_roots": True, "has_elicitation": False, "restarts_servers": False},
}


@dataclass(frozen=True)
class Listing:
    """What a server offers a model.

    Attributes:
        only_revision: The revision of MCP that it speaks, if it has no `initialize` for older ones.
    """

    tools: list[Event]
    instructions: str = ""
    has_resources: bool = False
    only_revision: str | None = None

    @classmethod
    def in_replies(cls, replies: Iterable[Event | None]) -> "Listing | None":
        """Pick it out of all that a server answered an agent. Return None if it is not there."""
        pages = []
        instructions = ""
        for reply in replies:
            match reply:
                case {"result": {"tools": list(page)}}:
                    pages.append(twin_main.tools_for_the_model(page))
                case {"result": {"instructions": str(text)}}:
                    instructions = text
        by_name = {tool["name"]: tool for page in pages for tool in page}
        return cls(list(by_name.values()), instructions) if pages else None

    @classmethod
    def _from_client(cls, answer: Event) -> "Listing":
        tools = twin_main.tools_for_the_model(answer["tools"])
        return cls(tools, answer["instructions"], answer["has_resources"], answer["only_revision"])

    @classmethod
    def of_twin(cls, launch: Launch) -> "Listing":
        """Ask a twin's bridge, which must be running."""
        try:
            return cls._from_client(twin_main.ask(launch.folder.home, {"list": "fresh tools"}))
        except twin_main.UsageError as error:
            raise SetupError(f"the MCP server did not list its tools: {error}") from None

    @classmethod
    def ask(cls, launch: Launch, name: str) -> "Listing":
        """Ask one of the agent's servers, from the trial's sandbox, or raise `SetupError`."""
        lines: list[str] = []

        def record(line: str) -> bool:
            lines.append(line)
            return True

        asking = dataclasses.replace(launch, record=record, timeout=_TIMEOUT_SECONDS, meter=Meter())
        ending = asking.execute(
            client_command("list"),
            stdin=client_settings(launch, launch.all_servers[name].as_reached()),
            expose=[bridge.client_script()],
        )
        if lines:
            return cls._from_client(json.loads(lines[-1]))
        redactor = Redactor(ArmEnvironment(launch.prepared_arm, launch.trial_env).secrets())
        reason = one_line(most_telling_line(redactor.text(ending.stderr)), 300)
        reason = reason or f"no answer within {_TIMEOUT_SECONDS} s"
        raise SetupError(f"the tools of the MCP server {name} could not be listed: {reason}")


def client_command(action: str) -> list[str]:
    return [str(bridge.install()), "-I", str(bridge.client_script()), action]


def client_settings(launch: Launch, server: Server) -> str:
    """Return the standard input of `bridge_main.py`."""
    folder = launch.folder
    command = None
    if server.command:
        local = server.without_cwd()
        marker = str(ended_marker(folder))
        command = ["/bin/sh", "-c", _MARK_ITS_END, marker, local.command, *local.args]
    agent = launch.agent if launch.agent in _HABITS else "claude"
    settings = {
        "server": {
            "command": command,
            "env": server.env,
            "type": server.type,
            "url": server.url,
            "headers": server.headers,
            "headers_helper": (server.model_extra or {}).get("headersHelper"),
        },
        **_HABITS[agent],
        # An agent tells a server where it works, and some servers keep to that folder.
        "root": folder.work.as_uri(),
        "socket": str(folder.home / twin_main.SOCKET),
        "ended_marker": str(ended_marker(folder)),
        "for_the_command": {"agent": agent, "files": str(twin_files(folder))},
    }
    return json.dumps(settings)


def ended_marker(folder: TrialFolder) -> Path:
    """Return the file that exists once the server behind a twin's bridge has ended by itself."""
    return folder.home / ".twin.ended"


def twin_files(folder: TrialFolder) -> Path:
    """Return where a twin saves images. It is outside the working folder, which checks look at."""
    return folder.home / "replies"
