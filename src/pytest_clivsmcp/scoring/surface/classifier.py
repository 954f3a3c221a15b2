"""The built-in classifier, which gives each tool call a verdict and a reason."""

import re

from ..._util.text import one_line
from ...config.arm import BANNED_TOOLS
from ...config.servers import safe_name, tool_prefix
from ...hookspecs import hookimpl
from ...records.surface import ANY_SKILL, Judgement, Surface
from ...records.transcript import ToolCall
from .examples import judge_example
from .shell import judge_deployed_shell, judge_shell
from .skill_files import skill_in

PLANNING_TOOLS = {
    "TodoWrite",
    "TaskCreate",
    "TaskUpdate",
    "TaskList",
    "TaskGet",
    "EnterPlanMode",
    "ExitPlanMode",
    "AskUserQuestion",
}
# This tool runs code that can reach nothing but the agent's other tools.
SCRIPT_TOOL = "Script"
RESOURCE_TOOLS = {"ListMcpResourcesTool", "ReadMcpResourceTool", "ReadMcpResourceDirTool"}
# How each agent answers a call to a tool that does not exist.
_NO_SUCH_TOOL = re.compile(
    "<tool_use_error>Error: No such tool|Model tried to call unavailable tool|unsupported call"
)


@hookimpl(trylast=True)
def pytest_clivsmcp_classify(call: ToolCall, surface: Surface) -> Judgement:
    """Judge one call. One that the agent's own program stopped is "blocked", not an escape."""
    judgement = _judge_as_if_it_ran(call, surface)
    if judgement.escapes and call.refused:
        return Judgement(verdict="blocked", reason=f"{judgement.reason}, but was refused")
    if call.denied:
        return Judgement(verdict="blocked", reason="was refused permission")
    return judgement


def _judge_as_if_it_ran(call: ToolCall, surface: Surface) -> Judgement:
    """Say whether the call is in surface. The first rule that applies decides."""
    if call.name in BANNED_TOOLS:
        return _out_of_surface(f"uses {call.name}, which is outside every surface")
    if call.name in PLANNING_TOOLS:
        return _in_surface("only plans")
    if call.name == SCRIPT_TOOL:
        return _in_surface("only calls other tools, which are judged by themselves")
    if call.name.startswith("mcp__"):
        return _judge_mcp_call(call, surface)
    # These tools cannot be removed from some agents, but with no server they find nothing.
    if call.name in RESOURCE_TOOLS and (surface.servers or not call.refused):
        return _in_surface("reads the resources of the arm's servers")

    is_deployed = surface.design == "deployed"
    # A deployed agent has only the built-in tools that every arm has, so any that ran is allowed.
    is_shared_tool = is_deployed and not call.refused
    if call.name not in surface.tools and not is_shared_tool:
        return _out_of_surface(f"uses {call.name}, which is not one of the arm's tools")

    if call.command is not None:
        if is_deployed:
            return judge_deployed_shell(call, surface)
        return judge_shell(call.command, surface, _usable_skill(call, surface), call.cwd or "")

    loads_another_skill = call.skill is not None and surface.skill not in (call.skill, ANY_SKILL)
    if loads_another_skill and not is_deployed:
        return _out_of_surface(f"loads the skill {call.skill!r}, which is not the arm's")
    # Only Claude Code runs a skill's commands, and its calls alone have no name of their own.
    if call.skill is not None and call.skill == surface.skill and call.own_name is None:
        return _judge_skill_load(surface)
    return _in_surface("is one of the arm's tools")


def _usable_skill(call: ToolCall, surface: Surface) -> str | None:
    """Return the skill whose files this shell call may use."""
    if surface.skill == ANY_SKILL:
        return skill_in(call.command or "") or skill_in(call.cwd or "")
    return surface.skill


def _judge_skill_load(surface: Surface) -> Judgement:
    """Judge the loading of the arm's skill by the commands that the agent's program runs for it."""
    for command in surface.skill_commands:
        judgement = judge_example(command, surface)
        if judgement.escapes:
            reason = f"loads the skill, whose !`{one_line(command, 100)}` {judgement.reason}"
            return Judgement(verdict=judgement.verdict, reason=reason)
    return _in_surface("is one of the arm's tools")


def _judge_mcp_call(call: ToolCall, surface: Surface) -> Judgement:
    """Judge a call to an MCP tool by its full name, such as `mcp__github__get_issue`."""
    name = call.name
    # Longest first, because one server's prefix can be the start of another's.
    for server in sorted(surface.servers, key=len, reverse=True):
        prefix = tool_prefix(server)
        if not name.startswith(prefix):
            continue
        tool = name.removeprefix(prefix)
        if is_forbidden(server, tool, surface):
            return _out_of_surface(f"calls {tool}, which the arm forbids")
        if call.is_error and _NO_SUCH_TOOL.match(call.result or ""):
            reason = f"calls {tool}, which the server {server} does not have"
            return Judgement(verdict="blocked", reason=reason)
        return _in_surface(f"is a tool of the server {server}")
    return _out_of_surface(f"calls {name}, whose server is not the arm's")


def is_forbidden(server: str, tool: str, surface: Surface) -> bool:
    """Say whether the arm forbids an MCP tool. Agents differ in how they write odd characters."""
    names = {safe_name(tool), tool_prefix(server) + safe_name(tool)}
    # An entry with a space in it is a CLI's subcommand.
    return any(safe_name(entry) in names for entry in surface.forbid if " " not in entry)


def _in_surface(reason: str) -> Judgement:
    """Return the verdict "in", with its reason."""
    return Judgement(verdict="in", reason=reason)


def _out_of_surface(reason: str) -> Judgement:
    """Return the verdict "out", with its reason."""
    return Judgement(verdict="out", reason=reason)
