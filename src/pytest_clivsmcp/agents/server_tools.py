"""Reading the tools that a server lists, and finding those that the agent does not have.

An agent drops a tool whose definition it cannot use, and says nothing.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..config.servers import Server, safe_name, tool_prefix
from ..records.transcript import AvailableTools
from ..scoring.surface.classifier import is_forbidden
from ..store.transcripts import Event, Lines, decode_event
from .launch import Launch

# The names that Anthropic's API allows for a tool's arguments.
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True)
class Listing:
    """What a server offers a model. It is empty if that is not known."""

    tools: list[Event]
    instructions: str

    @classmethod
    def in_replies(cls, replies: Iterable[Event | None]) -> "Listing":
        """Pick it out of all that the server answered."""
        tools: dict[str, Event] = {}
        instructions = ""
        for reply in replies:
            match reply:
                case {"result": {"tools": list(page)}}:
                    tools |= {tool["name"]: tool for tool in page if _is_for_the_model(tool)}
                case {"result": {"instructions": str(text)}}:
                    instructions = text
        return cls(list(tools.values()), instructions)

    @classmethod
    def over_http(cls, server: Server) -> "Listing":
        """Ask a server for it."""
        from .remote_tools import ask_for_tools  # slow to import, and few arms need it

        return cls.in_replies(ask_for_tools(server))


class TappedLaunch(Launch):
    """A launch in which all that each local server prints is also written to a file."""

    @classmethod
    def of(cls, launch: Launch) -> "TappedLaunch":
        """Return the same launch, with its servers tapped."""
        return cls(**{f.name: getattr(launch, f.name) for f in dataclasses.fields(launch)})

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The arm's servers, each local one behind `tee`."""
        servers = dict(self._servers_as_configured)
        for name, server in servers.items():
            if server.command:
                tap = ["-c", '"$@" | tee -a "$0"', str(self._output_file(name))]
                arguments = [*tap, server.command, *server.args]
                servers[name] = server.model_copy(update={"command": "/bin/sh", "args": arguments})
        return servers

    def listings(self, available: AvailableTools) -> dict[str, Listing]:
        """Return what each connected server offers, once the agent has run."""
        listings = {}
        for name, server in self.servers.items():
            if available.servers.get(name) != "connected":
                continue
            if server.type == "http":
                listings[name] = Listing.over_http(server)
            elif self._output_file(name).exists():
                lines = Lines(self._output_file(name))
                listings[name] = Listing.in_replies(map(decode_event, lines))
        return listings

    def _output_file(self, name: str) -> Path:
        return self.folder.setup / f"output-of-{safe_name(name)}.jsonl"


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


def _is_for_the_model(tool: object) -> bool:
    """Say whether this is a tool's definition, and not one that is only for an app's own page."""
    match tool:
        case {"name": str(), "_meta": {"ui": {"visibility": list(visibility)}}}:
            return "model" in visibility
        case {"name": str()}:
            return True
    return False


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
