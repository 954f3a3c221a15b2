"""Checking that an agent started with its arm's surface, no more and no less."""

from collections.abc import Iterator, Mapping

from ...config.arm import BANNED_TOOLS
from ...config.servers import tool_prefix
from ...records.surface import Surface
from ...records.transcript import AvailableTools
from .classifier import RESOURCE_TOOLS


def down_servers(states: Mapping[str, str]) -> list[str]:
    """Return a message for each MCP server that is not connected, given each one's state."""
    messages = []
    for name, state in states.items():
        if state != "connected":
            messages.append(f"the MCP server {name} did not connect ({state})")
    return messages


def delivery_faults(offer: AvailableTools, surface: Surface, *, tool_search: bool) -> Iterator[str]:
    """Yield a message for each difference between what the agent says it has and its surface."""
    yield from _server_faults(offer, surface)
    yield from _tool_faults(offer, surface, tool_search=tool_search)
    if surface.skill and surface.skill not in offer.skills:
        yield f"the agent does not list the skill {surface.skill} (check its front matter)"


def _server_faults(available: AvailableTools, surface: Surface) -> Iterator[str]:
    """Report servers that are down, that have no tools, or that are not the arm's."""
    states = {server: available.servers.get(server, "absent") for server in surface.servers}
    yield from down_servers(states)

    for server, state in states.items():
        has_tools = any(tool.startswith(tool_prefix(server)) for tool in available.tools)
        if state == "connected" and not has_tools:
            yield f"the MCP server {server} offers no tools"

    extra_servers = [server for server in available.servers if server not in surface.servers]
    if extra_servers:
        yield f"the agent has MCP servers that are not the arm's: {', '.join(extra_servers)}"


def _tool_faults(
    available: AvailableTools, surface: Surface, *, tool_search: bool
) -> Iterator[str]:
    """Report tools that the agent should not have, and then those that it lacks."""
    required = surface.tools
    if not tool_search:
        required = [tool for tool in required if tool != "ToolSearch"]

    server_prefixes = tuple(tool_prefix(server) for server in surface.servers)
    extra_tools = []
    for tool in available.tools:
        if tool in required or tool.startswith(server_prefixes):
            continue
        if not _is_optional_tool(tool, surface):
            extra_tools.append(tool)
    if extra_tools:
        yield f"the agent has tools that are not the arm's: {', '.join(extra_tools)}"

    accounted_for = available.tools + available.lacking
    missing_tools = [tool for tool in required if tool not in accounted_for]
    if missing_tools:
        yield f"the agent lacks {', '.join(missing_tools)} (check `tools` for a misspelling)"


def _is_optional_tool(tool: str, surface: Surface) -> bool:
    """Say whether the agent may have this built-in tool although the arm does not name it."""
    if surface.servers and tool in RESOURCE_TOOLS:
        return True
    is_built_in = not tool.startswith("mcp__")
    return surface.has_default_tools and is_built_in and tool not in BANNED_TOOLS
