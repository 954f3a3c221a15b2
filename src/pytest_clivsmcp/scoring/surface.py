"""Holding an agent to its arm's surface.

`pytest_clivsmcp_classify` is the built-in classifier, which gives each call a verdict and a reason.
`examples` judges the commands that a skill shows, and `delivery_faults` the tools that the agent
started with.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from .._util.text import one_line
from ..config.arm import BANNED_TOOLS
from ..config.servers import safe_name, tool_prefix
from ..hookspecs import hookimpl
from ..records.result import SurfaceName
from ..records.surface import ANY_SKILL, Judgement, Surface
from ..records.transcript import AvailableTools, ToolCall
from .shell_rule import judge_deployed_shell, judge_shell, programs_started_by
from .skill_files import folder_entered, runs_skill_script, skill_in

# A Markdown code block, from its opening ``` or ~~~ to the same fence again.
_CODE_BLOCK = re.compile(
    r"^[ \t]*(?P<fence>`{3,}|~{3,})[ \t]*(?P<language>\w*)[^\n]*\n"
    r"(?P<code>.*?)"
    r"^[ \t]*(?P=fence)",
    re.MULTILINE | re.DOTALL,
)
_INLINE_CODE = re.compile(r"`([^`\n]+)`")
_SHELL_LANGUAGES = {"bash", "sh", "shell", "zsh", "console"}
# A command after a prompt, as in "$ git log". The other lines of such a block are output.
_PROMPTED_COMMAND = re.compile(r"^[$>] (.*)", re.MULTILINE)
# Such as <file>, which the shell would take for two redirects.
PLACEHOLDER = re.compile(r"(?<!<)<([A-Za-z][\w.|-]*)>")

_PLANNING_TOOLS = {
    "TodoWrite",
    "TaskCreate",
    "TaskUpdate",
    "TaskList",
    "TaskGet",
    "EnterPlanMode",
    "ExitPlanMode",
    "AskUserQuestion",
}
_RESOURCE_READERS = {"ReadMcpResourceTool", "ReadMcpResourceDirTool"}
RESOURCE_TOOLS = {"ListMcpResourcesTool", *_RESOURCE_READERS}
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
    if call.name in _PLANNING_TOOLS:
        return _in_surface("only plans")
    if call.name == "Script":  # its code can reach nothing but the agent's other tools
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
        skill = surface.skill
        if skill == ANY_SKILL:
            skill = skill_in(call.command) or skill_in(call.cwd or "")
        return judge_shell(call.command, surface, skill, call.cwd or "")

    loads_another_skill = call.skill is not None and surface.skill not in (call.skill, ANY_SKILL)
    if loads_another_skill and not is_deployed:
        return _out_of_surface(f"loads the skill {call.skill!r}, which is not the arm's")
    # Only Claude Code runs a skill's commands, and its calls alone have no name of their own.
    if call.skill is not None and call.skill == surface.skill and call.own_name is None:
        return _judge_skill_load(surface)
    return _in_surface("is one of the arm's tools")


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
    return Judgement(verdict="in", reason=reason)


def _out_of_surface(reason: str) -> Judgement:
    return Judgement(verdict="out", reason=reason)


def surfaces_used(calls: Iterable[ToolCall], surface: Surface) -> list[SurfaceName]:
    """Return which of "cli" and "mcp" the calls used.

    A call that failed counts as a use, but one that the agent's own program refused does not.
    """
    used: set[SurfaceName] = set()
    for call in calls:
        if call.refused:
            continue
        if _is_of_a_server(call.name, surface) or (
            surface.servers and call.name in _RESOURCE_READERS
        ):
            used.add("mcp")
        if call.command and "cli" not in used and _runs_a_cli(call, surface):
            used.add("cli")
    return sorted(used)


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


class Example(NamedTuple):
    """A command in a document, and the verdict that an agent would get for running it."""

    command: str
    judgement: Judgement


def examples(text: str, surface: Surface) -> Iterator[Example]:
    """Find and judge the shell commands in Markdown text: code blocks first, then inline code."""
    commands: list[str] = []
    for block in _CODE_BLOCK.finditer(text):
        code = textwrap.dedent(block["code"])
        language = block["language"].lower()
        if language in _SHELL_LANGUAGES or (not language and _starts_with_cli(code, surface)):
            commands += _PROMPTED_COMMAND.findall(code) or _split_statements(code, surface)
    for span in _INLINE_CODE.findall(_CODE_BLOCK.sub("", text)):
        if _starts_with_cli(span, surface) and " " in span:  # it does not only name the CLI
            commands.append(span)
    return (Example(command, judge_example(command, surface)) for command in commands)


def _starts_with_cli(text: str, surface: Surface) -> bool:
    """Say whether the first word, after any prompt, is one of the arm's CLIs."""
    words = text.removeprefix("$ ").split()
    return bool(words) and words[0] in surface.commands


def judge_example(command: str, surface: Surface) -> Judgement:
    """Fill in an example's placeholders, and judge it by the rules of the arm's design."""
    # A skill names its files from its own folder, or by a variable that Claude Code fills in.
    skill_folder = f"/skills/{surface.skill}"
    command = PLACEHOLDER.sub("VALUE", command)
    command = command.replace("${CLAUDE_SKILL_DIR}", skill_folder)
    if surface.design == "deployed":
        return judge_deployed_shell(ToolCall(name="Bash", command=command), surface)
    return judge_shell(command, surface, surface.skill, cwd=skill_folder)


def _split_statements(code: str, surface: Surface) -> Iterator[str]:
    """Split a block at each line break where the text so far is a whole command."""
    statement = ""
    for line in code.splitlines():
        is_blank_or_comment = not line.strip() or line.lstrip().startswith("#")
        if is_blank_or_comment and not statement:
            continue
        statement += line + "\n"
        if line.endswith("\\"):
            continue
        if judge_example(statement, surface).verdict != "unparsed":
            yield statement.strip()
            statement = ""
    if statement:
        yield statement.strip()


def down_servers(states: Mapping[str, str]) -> list[str]:
    """Return a message for each MCP server that is not connected, given each one's state."""
    return [
        f"the MCP server {name} did not connect ({state})"
        for name, state in states.items()
        if state != "connected"
    ]


def delivery_faults(
    available: AvailableTools, surface: Surface, *, tool_search: bool
) -> Iterator[str]:
    """Yield a message for each difference between what the agent says it has and its surface."""
    states = {server: available.servers.get(server, "absent") for server in surface.servers}
    yield from down_servers(states)
    for server, state in states.items():
        has_tools = any(tool.startswith(tool_prefix(server)) for tool in available.tools)
        if state == "connected" and not has_tools:
            yield f"the MCP server {server} offers no tools"
    extra_servers = [server for server in available.servers if server not in surface.servers]
    if extra_servers:
        yield f"the agent has MCP servers that are not the arm's: {', '.join(extra_servers)}"

    required = [tool for tool in surface.tools if tool_search or tool != "ToolSearch"]
    extra = [t for t in available.tools if t not in required and not _is_optional(t, surface)]
    if extra:
        yield f"the agent has tools that are not the arm's: {', '.join(extra)}"
    missing = [tool for tool in required if tool not in available.tools + available.lacking]
    if missing:
        yield f"the agent lacks {', '.join(missing)} (check `tools` for a misspelling)"

    if surface.skill and surface.skill not in available.skills:
        yield f"the agent does not list the skill {surface.skill} (check its front matter)"


def _is_optional(tool: str, surface: Surface) -> bool:
    """Say whether the agent may have this tool although the arm does not name it."""
    if _is_of_a_server(tool, surface) or (surface.servers and tool in RESOURCE_TOOLS):
        return True
    is_built_in = not tool.startswith("mcp__")
    return surface.has_default_tools and is_built_in and tool not in BANNED_TOOLS


def _is_of_a_server(tool: str, surface: Surface) -> bool:
    return any(tool.startswith(tool_prefix(server)) for server in surface.servers)
