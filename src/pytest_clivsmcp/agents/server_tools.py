"""Reading the tools that a server lists, and finding those that the agent does not have.

An agent drops a tool whose definition it cannot use, and says nothing.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from .._util.text import one_line, suggest
from ..config.servers import Server, safe_name, tool_prefix
from ..records.base import SetupError, read_user_file
from ..records.transcript import AvailableTools
from ..sandbox import twin_main
from ..sandbox.overrides_main import overridden_tools
from ..scoring.surface.classifier import is_forbidden
from ..store.transcripts import Event, Lines, decode_event
from .launch import Launch
from .mcp_client import Listing

# The names that Anthropic's API allows for a tool's arguments.
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class TappedLaunch(Launch):
    """A launch in which all that each local server prints is also written to a file."""

    @classmethod
    def of(cls, launch: Launch) -> "TappedLaunch":
        """Return the same launch, with its servers tapped."""
        return cls(**{f.name: getattr(launch, f.name) for f in dataclasses.fields(launch)})

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The arm's servers, each local one behind `tee`, which sees no override."""
        servers = dict(self._servers_as_configured)
        for name, server in servers.items():
            if server.command:
                tap = ["-c", '"$@" | tee -a "$0"', str(self._output_file(name))]
                arguments = [*tap, server.command, *server.args]
                server = server.model_copy(update={"command": "/bin/sh", "args": arguments})
            servers[name] = self.behind_overrides(name, server)
        return servers

    def listings(self, available: AvailableTools) -> dict[str, Listing]:
        """Return what each connected server offers the model, once the agent has run.

        Raise `SetupError` if that cannot be read, or if an override names no tool.
        """
        listings = {}
        for name, server in self.servers.items():
            if available.servers.get(name) != "connected":
                continue
            has_tools = any(tool.startswith(tool_prefix(name)) for tool in available.tools)
            overheard = Listing.in_replies(self._replies(name))
            if overheard is None and server.command and not has_tools:
                overheard = Listing(tools=[])  # it has told the agent that there are none to list
            listings[name] = overheard or Listing.ask(self, name)
        return with_overrides(self, listings)

    def revision_faults(self, available: AvailableTools) -> Iterator[str]:
        """Name each server that is down for the agent, and that speaks only a new MCP."""
        for name, server in self.servers.items():
            if available.servers.get(name) == "connected":
                continue
            has_refused = any(reply and "error" in reply for reply in self._replies(name))
            if self.prepared_arm.is_served_by_a_fixture(name) or (
                server.command and not has_refused
            ):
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
