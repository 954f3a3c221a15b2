"""Naming the MCP tools and subcommands that a call uses, and telling how the call went."""

import posixpath
import re
from collections.abc import Sequence

from ..config.servers import safe_name, tool_prefix
from ..records.surface import Surface
from ..records.transcript import ToolCall, saved_output_in
from .surface.programs import programs_started_by
from .surface.skill_files import runs_skill_script

HELP = " --help"

_SUBCOMMAND = re.compile(r"[a-z][a-z_-]{0,30}")
# After a subcommand, one of these is taken for a subcommand of its own, as in `gh pr list`.
_VERB = re.compile(
    "add|apply|checkout|checks|clone|close|comment|create|delete|describe|diff|download|edit|"
    "export|get|import|inspect|list|logs|ls|merge|remove|rename|reopen|review|rm|run|set|show|"
    "start|status|stop|update|upload|view|watch"
)
# Some tools exit with 0 after an error, and a pipe hides any exit status.
_STARTS_WITH_ERROR = re.compile(r"\s*(?:#+ Error\b|(?:Error|error|fatal): )")
_NO_SUCH_TOOL = re.compile(r"No such tool|unavailable tool|unsupported (?:custom tool )?call")
_NO_SUCH_COMMAND = re.compile(
    r"no such command|un(?:known|recognized) (?:sub)?command|is not an? [\w-]+ command"
    r"|argument (?!-)\S+: invalid choice",
    re.IGNORECASE,
)


def mcp_tool_name(full_name: str, surface: Surface) -> str:
    """Return an MCP tool's name without its server's, unless the arm has several servers."""
    if len(surface.servers) == 1:
        return full_name.removeprefix(tool_prefix(surface.servers[0]))
    return full_name


def tools_used_by(call: ToolCall, surface: Surface) -> list[str]:
    """Name each use that a call makes of the tool under test. A chain of commands has several."""
    if call.name.startswith("mcp__"):
        return [safe_name(mcp_tool_name(call.name, surface))]
    if call.command is None:
        if call.refused and _NO_SUCH_TOOL.search(call.result or ""):
            # OpenCode passes such a call to a tool of its own, with the name as an argument.
            asked_for = call.input.get("tool") if call.own_name == "invalid" else None
            return [safe_name(str(asked_for or call.name))]
        return []
    if call.refused:
        return []
    names = []
    for invocation in programs_started_by(call, surface):
        words = [word.text for word in invocation.words]
        if invocation.name in surface.commands:
            names.append(command_name(invocation.name, words[1:]))
        elif invocation.name == "man" and words[-1] in surface.commands:
            names.append(words[-1] + HELP)
        elif surface.skill and runs_skill_script(invocation.words, surface.skill, call.cwd or ""):
            script = next((word for word in words if "/" in word or "." in word), words[0])
            names.append(posixpath.basename(script))
    return names


def command_name(program: str, arguments: Sequence[str], *, with_verb: bool = True) -> str:
    """Name a command by its program and subcommands, with " --help" if it asks for help.

    Without its verb, `gh pr list` is `gh pr`.
    """
    # With a value after it, -h is more likely a host.
    asks_for_help = "--help" in arguments or "-h" in arguments[-1:] or "help" in arguments[:1]
    if asks_for_help:
        arguments = [word for word in arguments if word not in ("--help", "-h", "help")]
    words = [program]
    subcommand = _guess_subcommand(arguments)
    if subcommand:
        words.append(subcommand)
        position = arguments.index(subcommand) + 1
        if with_verb and position < len(arguments) and _VERB.fullmatch(arguments[position]):
            words.append(arguments[position])
    name = " ".join(words)
    return name + HELP if asks_for_help else name


def _guess_subcommand(arguments: Sequence[str]) -> str:
    """Return the argument that is most likely the subcommand, or "" if none looks like one.

    Only the first two words that are not options are considered. A word that follows an option may
    be its value, as "repo" is in `git -C repo log`, so it is a later choice. After a short option
    that is likeliest, and of two such words the second is taken: `screen -S work -X quit`.
    """
    after_long_option: list[str] = []
    after_short_option: list[str] = []
    free: list[str] = []
    option = ""
    for argument in arguments:
        if argument.startswith("-"):
            option = "" if "=" in argument else argument
            continue
        if not option:
            free.append(argument)
            break
        if option.startswith("--"):
            after_long_option.append(argument)
        else:
            after_short_option.insert(0, argument)
        if len(after_long_option) + len(after_short_option) == 2:
            break
        option = ""

    for candidate in [*free, *after_long_option, *after_short_option]:
        if _SUBCOMMAND.fullmatch(candidate):
            return candidate
    return ""


def has_failed(call: ToolCall) -> bool:
    """Say whether a call failed, by its error flag or by the first words of its reply."""
    return call.is_error or reads_as_an_error(call.result or "")


def reads_as_an_error(reply: str) -> bool:
    """Say whether a reply begins as an error message does."""
    return _STARTS_WITH_ERROR.match(reply) is not None


def names_no_such_tool(call: ToolCall) -> bool:
    """Say whether the answer to a call is that its tool or subcommand does not exist."""
    if call.command is None:
        return call.refused and _NO_SUCH_TOOL.search(call.result or "") is not None
    # A short reply is looked at even without an error flag, which a pipe would hide.
    may_have_failed = has_failed(call) or "|" in call.command
    return may_have_failed and _NO_SUCH_COMMAND.search((call.result or "")[:1000]) is not None


def read_backs(calls: Sequence[ToolCall]) -> dict[int, int]:
    """Find the calls that read an output which the agent had saved to a file for its length.

    Return the index of the call that gave the output, by the index of each call that reads it.
    """
    savers_by_path: dict[str, int] = {}
    savers = {}
    for index, call in enumerate(calls):
        for path, saver in savers_by_path.items():
            if path in call.request:
                savers[index] = saver
        saved_path = saved_output_in(call.result or "")
        if saved_path:
            savers_by_path[saved_path] = savers.get(index, index)
    return savers
