"""Which of the surfaces under test an agent really called."""

from collections.abc import Iterable

from ...config.servers import tool_prefix
from ...records.result import SurfaceName
from ...records.surface import Surface
from ...records.transcript import ToolCall
from .programs import started_by
from .skill_files import folder_entered, runs_skill_script

_RESOURCE_READERS = {"ReadMcpResourceTool", "ReadMcpResourceDirTool"}


def surfaces_used(calls: Iterable[ToolCall], surface: Surface) -> list[SurfaceName]:
    """A call that failed is a use too, but one that the agent's own program refused is not."""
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
    if call.name in _RESOURCE_READERS:
        return bool(surface.servers)
    return any(call.name.startswith(tool_prefix(server)) for server in surface.servers)


def _runs_a_cli(call: ToolCall, surface: Surface) -> bool:
    """The skill's own scripts are part of its CLI."""
    cwd = call.cwd or ""
    for start in started_by(call, surface):
        cwd = folder_entered(start.words, cwd) or cwd
        if start.name in surface.commands or start.name in surface.hidden_commands:
            return True
        if surface.skill and runs_skill_script(start.words, surface.skill, cwd):
            return True
    return False
