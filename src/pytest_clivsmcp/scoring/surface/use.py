"""Finding which of the surfaces under test, the CLI and the MCP server, an agent really called."""

from collections.abc import Iterable

from ...config.servers import tool_prefix
from ...records.result import SurfaceName
from ...records.surface import Surface
from ...records.transcript import ToolCall
from .programs import programs_started_by
from .skill_files import folder_entered, runs_skill_script

_RESOURCE_READERS = {"ReadMcpResourceTool", "ReadMcpResourceDirTool"}


def surfaces_used(calls: Iterable[ToolCall], surface: Surface) -> list[SurfaceName]:
    """Return which of "cli" and "mcp" the calls used.

    A call that failed counts as a use, but one that the agent's own program refused does not.
    """
    used: set[SurfaceName] = set()
    for call in calls:
        if call.refused:
            continue
        if _calls_a_server(call, surface):
            used.add("mcp")
        if call.command and "cli" not in used and _runs_a_cli(call, surface):
            used.add("cli")
    return sorted(used)


def _calls_a_server(call: ToolCall, surface: Surface) -> bool:
    """Say whether a call uses a tool of one of the arm's MCP servers, or reads a resource."""
    if call.name in _RESOURCE_READERS:
        return bool(surface.servers)
    return any(call.name.startswith(tool_prefix(server)) for server in surface.servers)


def _runs_a_cli(call: ToolCall, surface: Surface) -> bool:
    """Say whether a shell call runs any arm's CLI. The skill's scripts count as part of its CLI."""
    cwd = call.cwd or ""
    for invocation in programs_started_by(call, surface):
        cwd = folder_entered(invocation.words, cwd) or cwd
        if invocation.name in surface.commands or invocation.name in surface.hidden_commands:
            return True
        if surface.skill and runs_skill_script(invocation.words, surface.skill, cwd):
            return True
    return False
