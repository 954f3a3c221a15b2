"""The built-in classifier: a verdict and a reason for each tool call."""

from ..hookspecs import hookimpl
from ..records.arm import BANNED_TOOLS
from ..records.servers import tool_prefix
from ..records.surface import ANY_SKILL, Judgement, Surface
from ..records.transcript import ToolCall
from .shell import judge_shell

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
    if call.name not in surface.tools:
        return _out(f"uses {call.name}, which is not one of the arm's tools")
    if call.command is not None:
        own_skill = call.skill if surface.skill in (call.skill, ANY_SKILL) else None
        return judge_shell(call.command, surface, own_skill, call.cwd or "")
    if call.skill is not None and surface.skill not in (call.skill, ANY_SKILL):
        return _out(f"loads the skill {call.skill!r}, which is not the arm's")
    return _in("is one of the arm's tools")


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
