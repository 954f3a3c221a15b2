"""Learning what an arm's MCP servers list, by tapping their output or by asking them ourselves.

An agent drops a tool whose definition it cannot use, and says nothing. Only the server's own
listing shows that.
"""

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._util.text import most_telling_line, one_line, suggest
from ..config.servers import Server, safe_name, tool_prefix
from ..records.base import SetupError, read_user_file
from ..records.transcript import AvailableTools
from ..sandbox import bridge, twin_main
from ..sandbox.folders import TrialFolder
from ..sandbox.overrides_main import overridden_tools
from ..sandbox.prepared_arm import ArmEnvironment
from ..scoring.surface import is_forbidden
from ..store.redaction import Redactor
from ..store.transcripts import Event, Lines, decode_event
from .launch import Launch, Meter

_TIMEOUT_SECONDS = 60
# Runs the server. If it ends while the bridge still runs, this creates the file that is in $0.
_MARK_ITS_END = '"$@"; kill -0 "$PPID" && : > "$0"'
# The names that Anthropic's API allows for a tool's arguments.
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# The capabilities that each agent tells a server of, and whether it restarts one that has ended.
_AS_EACH_AGENT = {
    "claude": {"has_roots": True, "has_elicitation": True, "restarts_servers": True},
    "codex": {"has_roots": False, "has_elicitation": True, "restarts_servers": False},
    "opencode": {"has_roots": True, "has_elicitation": False, "restarts_servers": False},
}


@dataclass(frozen=True)
class Listing:
    """What a server has for a model.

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
    agent = launch.agent if launch.agent in _AS_EACH_AGENT else "claude"
    settings = {
        "server": {
            "command": command,
            "env": server.env,
            "type": server.type,
            "url": server.url,
            "headers": server.headers,
            "headers_helper": (server.model_extra or {}).get("headersHelper"),
        },
        **_AS_EACH_AGENT[agent],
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


class TappedLaunch(Launch):
    """A launch in which all that each local server prints is also written to a file."""

    @classmethod
    def of(cls, launch: Launch) -> "TappedLaunch":
        return cls(**{f.name: getattr(launch, f.name) for f in dataclasses.fields(launch)})

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The arm's servers, each local one behind `tee`. That sees no override."""
        servers = dict(self._servers_as_configured)
        for name, server in servers.items():
            if server.command:
                tap = ["-c", '"$@" | tee -a "$0"', str(self._output_file(name))]
                arguments = [*tap, server.command, *server.args]
                server = server.model_copy(update={"command": "/bin/sh", "args": arguments})
            servers[name] = self.behind_overrides(name, server)
        return servers

    def listings(self, available: AvailableTools) -> dict[str, Listing]:
        """Return each connected server's listing, once the agent has run.

        Raise `SetupError` if that cannot be read, or if an override names no tool.
        """
        listings = {}
        for name, server in self.servers.items():
            if available.servers.get(name) != "connected":
                continue
            has_tools = any(tool.startswith(tool_prefix(name)) for tool in available.tools)
            tapped = Listing.in_replies(self._replies(name))
            if tapped is None and server.command and not has_tools:
                tapped = Listing(tools=[])  # it has told the agent that there are none to list
            listings[name] = tapped or Listing.ask(self, name)
        return with_overrides(self, listings)

    def revision_faults(self, available: AvailableTools) -> Iterator[str]:
        """Name each server that is down for the agent, and that speaks only a new MCP."""
        for name, server in self.servers.items():
            is_connected = available.servers.get(name) == "connected"
            if is_connected or self.prepared_arm.is_served_by_a_fixture(name):
                continue
            has_refused = any(reply and "error" in reply for reply in self._replies(name))
            if server.command and not has_refused:
                continue
            with suppress(SetupError):  # then the agent's own words say more
                revision = Listing.ask(self, name).only_revision
                if revision:
                    yield (
                        f"the MCP server {name} speaks only revision {revision} of MCP, and "
                        f"{self.agent} did not connect with that: pin a newer agent in `npm`, or "
                        "have the server answer `initialize` too"
                    )

    def _replies(self, name: str) -> list[Event | None]:
        file = self._output_file(name)
        return [decode_event(line) for line in Lines(file)] if file.exists() else []

    def _output_file(self, name: str) -> Path:
        return self.folder.setup / f"output-of-{safe_name(name)}.jsonl"


def with_overrides(launch: Launch, listings: Mapping[str, Listing]) -> dict[str, Listing]:
    """Apply the arm's overrides to its servers' own listings. Refuse one that names no tool."""
    shown = dict(listings)
    known = []
    for server, listing in listings.items():
        names = [safe_name(tool["name"]) for tool in listing.tools]
        known += [*names, *(tool_prefix(server) + name for name in names)]
        if overrides := launch.prepared_arm.overrides(server):
            instructions = overrides["instructions"]
            shown[server] = dataclasses.replace(
                listing,
                tools=overridden_tools(listing.tools, overrides),
                instructions=listing.instructions if instructions is None else instructions,
            )
            if listing.tools and not shown[server].tools:
                raise SetupError(f"every tool of {server} is hidden: leave that server out")
    if listings and len(listings) == len(launch.servers):
        for key in ("hide", "describe"):
            for name in getattr(launch.arm, key):
                if safe_name(name) not in known:
                    advice = suggest(name, [each for each in known if not each.startswith("mcp__")])
                    raise SetupError(f"`{key}` names {name!r}, which is not a tool: {advice}")
    return shown


def dropped_tools(
    launch: Launch, listings: Mapping[str, Listing], available: AvailableTools
) -> Iterator[str]:
    """Describe each tool that a server lists and the agent lacks, unless the arm forbids it."""
    for server, listing in listings.items():
        prefix = tool_prefix(server)
        names = {name for name in available.tools if name.startswith(prefix) and "*" not in name}
        listed = listing.tools
        # An agent may shorten or respell a name, so names count only if some tool must be missing.
        if len(names) >= len(listed):
            continue
        for tool in listed:
            name = tool["name"]
            is_there = prefix + safe_name(name) in names
            if not is_there and not is_forbidden(server, name, launch.surface):
                yield (
                    f"{launch.agent} dropped the tool {name} of the server {server}"
                    f"{_likely_reason(tool)}: change the tool, or list it in `forbid` to do without"
                )


def outdated_skill_notice(launch: Launch) -> str | None:
    """Name what a twin's server has gained since its skill was written."""
    if not (launch.arm.is_bridged and launch.all_servers and launch.skill_folder):
        return None
    words = set()
    for file in launch.skill_folder.rglob("*.md"):
        words.update(re.findall(r"[\w.-]*\w", read_user_file(file)))
    missing = []
    for subcommand, tool in twin_main.subcommands(Listing.of_twin(launch).tools).items():
        if subcommand not in words:
            missing.append(subcommand)
            continue
        for flag in twin_main.flags(tool.get("inputSchema") or {}):
            if re.fullmatch(r"[\w.-]*\w", flag) and f"--{flag}" not in words:
                missing.append(f"{subcommand} --{flag}")
    if not missing:
        return None
    return (
        f"its skill does not mention {one_line(', '.join(missing), 200)}, which the server has, "
        "so the comparison favours the server: add them to the skill"
    )


def _likely_reason(tool: Event) -> str:
    """Name what a model's API would refuse in the tool's definition, as the end of a sentence."""
    schema = tool.get("inputSchema")
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return ', whose inputSchema does not have the type "object"'
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in schema:
            return f", whose inputSchema has {keyword} at its top level"
    for name in schema.get("properties") or {}:
        if not _ARGUMENT_NAME.fullmatch(str(name)):
            return f", whose argument {name!r} has more than letters, digits, '_', '.' and '-'"
    return ""
