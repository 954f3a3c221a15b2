"""The built-in classifier: a verdict and a reason for each tool call."""

from ...config.arm import BANNED_TOOLS
from ...config.servers import tool_prefix
from ...hookspecs import hookimpl
from ...records.surface import ANY_SKILL, Judgement, Surface
from ...records.transcript import ToolCall
from .shell import judge_deployed_shell, judge_shell
from .skill_files import skill_in

PLANNING_TOOLS = {
    *("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet"),
    *("EnterPlanMode", "ExitPlanMode", "AskUserQuestion"),
}
# It runs code that can reach nothing but the agent's other tools.
SCRIPT_TOOL = "Script"
RESOURCE_TOOLS = {"ListMcpResourcesTool", "ReadMcpResourceTool", "ReadMcpResourceDirTool"}


@hookimpl(trylast=True)
def pytest_clivsmcp_classify(call: ToolCall, surface: Surface) -> Judgement:
    judgement = _as_if_it_ran(call, surface)
    if judgement.escapes and call.refused:
        return Judgement(verdict="blocked", reason=f"{judgement.reason}, but was refused")
    if call.denied:
        return Judgement(verdict="blocked", reason="was refused permission")
    return judgement


def _as_if_it_ran(call: ToolCall, surface: Surface) -> Judgement:
    if call.name in BANNED_TOOLS:
        return _out(f"uses {call.name}, which is outside every surface")
    if call.name in PLANNING_TOOLS:
        return _in("only plans")
    if call.name == SCRIPT_TOOL:
        return _in("only calls other tools, which are judged by themselves")
    if call.name.startswith("mcp__"):
        return _judge_mcp(call.name, surface)
    # Some agents cannot be rid of these, but with no server they find nothing.
    if call.name in RESOURCE_TOOLS and (surface.servers or not call.refused):
        return _in("reads the resources of the arm's servers")
    is_deployed = surface.design == "deployed"
    # A deployed agent has only what every arm has, so a built-in tool that ran is one of those.
    if call.name not in surface.tools and (call.refused or not is_deployed):
        return _out(f"uses {call.name}, which is not one of the arm's tools")
    if call.command is not None and is_deployed:
        return judge_deployed_shell(call, surface)
    if call.command is not None:
        return judge_shell(call.command, surface, _usable_skill(call, surface), call.cwd or "")
    is_a_stranger = call.skill is not None and surface.skill not in (call.skill, ANY_SKILL)
    if is_a_stranger and not is_deployed:
        return _out(f"loads the skill {call.skill!r}, which is not the arm's")
    return _in("is one of the arm's tools")


def _usable_skill(call: ToolCall, surface: Surface) -> str | None:
    """The skill whose files this shell call may use."""
    if surface.skill == ANY_SKILL:
        return skill_in(call.command or "") or skill_in(call.cwd or "")
    # The first rules allow it only to an agent that loads skills through its shell.
    if surface.rules_version == 1 and call.skill != surface.skill:
        return None
    return surface.skill


def _judge_mcp(name: str, surface: Surface) -> Judgement:
    for server in sorted(surface.servers, key=len, reverse=True):
        if name.startswith(prefix := tool_prefix(server)):
            tool = name.removeprefix(prefix)
            if tool in surface.forbid or name in surface.forbid:
                return _out(f"calls {tool}, which the arm forbids")
            return _in(f"is a tool of the server {server}")
    return _out(f"calls {name}, whose server is not the arm's")


def _in(reason: str) -> Judgement:
    return Judgement(verdict="in", reason=reason)


def _out(reason: str) -> Judgement:
    return Judgement(verdict="out", reason=reason)
