"""Whether an agent started with its arm's surface, no more and no less."""

from collections.abc import Iterator, Mapping

from ...config.arm import BANNED_TOOLS
from ...config.servers import tool_prefix
from ...records.surface import Surface
from ...records.transcript import AvailableTools
from .classifier import RESOURCE_TOOLS


def down_servers(states: Mapping[str, str]) -> list[str]:
    down = {name: state for name, state in states.items() if state != "connected"}
    return [f"the MCP server {name} did not connect ({state})" for name, state in down.items()]


def delivery_faults(offer: AvailableTools, surface: Surface, *, tool_search: bool) -> Iterator[str]:
    states = {server: offer.servers.get(server, "absent") for server in surface.servers}
    yield from down_servers(states)
    for server in (server for server, state in states.items() if state == "connected"):
        if not any(tool.startswith(tool_prefix(server)) for tool in offer.tools):
            yield f"the MCP server {server} offers no tools"
    if strangers := [server for server in offer.servers if server not in surface.servers]:
        yield f"the agent has MCP servers that are not the arm's: {', '.join(strangers)}"

    wanted = [tool for tool in surface.tools if tool_search or tool != "ToolSearch"]
    allowed = {*wanted, *(RESOURCE_TOOLS if surface.servers else ())}
    if surface.has_default_tools:
        built_in = {tool for tool in offer.tools if not tool.startswith("mcp__")}
        allowed |= built_in - set(BANNED_TOOLS)
    prefixes = tuple(tool_prefix(server) for server in surface.servers)
    if extra := [t for t in offer.tools if t not in allowed and not t.startswith(prefixes)]:
        yield f"the agent has tools that are not the arm's: {', '.join(extra)}"
    if missing := [tool for tool in wanted if tool not in (*offer.tools, *offer.lacking)]:
        yield f"the agent lacks {', '.join(missing)} (check `tools` for a misspelling)"
    if surface.skill and surface.skill not in offer.skills:
        yield f"the agent does not list the skill {surface.skill} (check its front matter)"
