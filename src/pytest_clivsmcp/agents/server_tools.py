"""Finding the tools that a server lists but the agent does not have.

An agent drops a tool whose definition it cannot use, and says nothing.
"""

import dataclasses
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ..config.servers import Server, safe_name, tool_prefix
from ..records.transcript import AvailableTools
from ..scoring.surface.classifier import is_forbidden
from ..store.transcripts import Event, Lines, decode_event
from .launch import Launch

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
        """The arm's servers, each local one behind `tee`."""
        servers = dict(self._servers_as_configured)
        for name, server in servers.items():
            if server.command:
                tap = ["-c", '"$@" | tee -a "$0"', str(self._output_file(name))]
                arguments = [*tap, server.command, *server.args]
                servers[name] = server.model_copy(update={"command": "/bin/sh", "args": arguments})
        return servers

    def listed_tools(self, name: str) -> list[Event]:
        """Return the tools that a server lists, once the agent has run. Empty if unknown."""
        server = self.servers[name]
        replies: Iterator[Event | None]
        if server.type == "http":
            from .remote_tools import ask_for_tools  # slow to import, and few arms need it

            replies = ask_for_tools(server)
        elif self._output_file(name).exists():
            replies = (decode_event(line) for line in Lines(self._output_file(name)))
        else:
            return []
        tools: dict[str, Event] = {}
        for reply in replies:
            match reply:
                case {"result": {"tools": list(page)}}:
                    tools |= {tool["name"]: tool for tool in page if _is_for_the_model(tool)}
        return list(tools.values())

    def _output_file(self, name: str) -> Path:
        return self.folder.setup / f"output-of-{safe_name(name)}.jsonl"


def dropped_tools(launch: TappedLaunch, available: AvailableTools) -> Iterator[str]:
    """Describe each tool that a server lists and the agent lacks, unless the arm forbids it."""
    for server in launch.servers:
        if available.servers.get(server) != "connected":
            continue
        prefix = tool_prefix(server)
        names = {name for name in available.tools if name.startswith(prefix) and "*" not in name}
        listed = launch.listed_tools(server)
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
