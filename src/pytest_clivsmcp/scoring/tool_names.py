"""Reading one call: the MCP tools and subcommands that it uses, and how it went."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._util.text import compact_json
from ..config.servers import safe_name, tool_prefix
from ..records.surface import Surface
from ..records.transcript import ToolCall, saved_output_in
from .shell_rule import programs_started_by
from .skill_files import runs_skill_script

HELP = " --help"

RESOURCE_TOOLS = ("ListMcpResourcesTool", "ReadMcpResourceTool")

_SEGMENT_WITH_AN_ID = re.compile(r"(?<=/)(?=[^/]*\d)[^/]+")
_LONGEST_ADDRESS = 80
_LONGEST_QUOTE = 160
# In characters. It must exceed the longest reply that `waste` takes for a refusal.
_START_OF_A_REPLY = 4000
_FLAG = re.compile(r"--?[^\W\d][\w.-]{0,60}(?:=|$)")
_PLAIN_WORD = re.compile(r"[^\W\d_](?:[^\W\d]|-){0,40}")
# A first subcommand may have a number in it, as `s3` and `route53` have. An id has more.
_NUMBER_IN_A_NAME = re.compile(r"(?<=[^\W\d])\d\d?(?!\d)")
# Some tools exit with 0 after an error, and a pipe hides any exit status.
_STARTS_WITH_ERROR = re.compile(r"\s*(?:#+ Error\b|(?:Error|error|fatal): )")
_NO_SUCH_TOOL = re.compile(r"No such tool|unavailable tool|unsupported (?:custom tool )?call")
_NO_SUCH_COMMAND = re.compile(
    r"no such command|un(?:known|recognized) (?:sub)?command|is not an? [\w-]+ command"
    r"|argument (?!-)\S+: invalid choice",
    re.IGNORECASE,
)
# What the agents put around a tool's own words.
_WRAPPING = re.compile(
    r"</?tool_use_error>|^Exit code \d+$|^#+ \w+$|<system-reminder>.*?</system-reminder>"
    r"|^\(\w+ completed with no output\)$|^\(no output\)$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Use:
    """One use of the tool under test. A chain of commands has several.

    Attributes:
        tool: The MCP tool, the resource, or the `command_name`.
        quote: The command or the arguments, without whatever else the shell call holds.
        options: The value of each flag or argument. A flag is taken to own the word after it.
        operands: A command's other words, after its first subcommand.
        items: How many operands it has, or how long its longest list is.
    """

    tool: str
    quote: str
    options: dict[str, str] = field(default_factory=dict)
    operands: Sequence[str] = ()
    items: int = 0

    @property
    def is_help(self) -> bool:
        return self.tool.endswith(HELP)

    @property
    def stem(self) -> str:
        """The part of the name that is surely no value."""
        return " ".join(self.tool.split()[:2])

    @property
    def values(self) -> set[str]:
        return {*self.operands, *self.options.values()} - {""}


def tools_used_by(call: ToolCall, surface: Surface) -> list[Use]:
    """Return each use that a call makes of the tool under test."""
    if call.name.startswith("mcp__"):
        return [_mcp_use(safe_name(mcp_tool_name(call.name, surface)), call)]
    if call.name in RESOURCE_TOOLS and surface.servers:
        address = str(call.input.get("uri") or "resources/list").partition("?")[0]
        name = _SEGMENT_WITH_AN_ID.sub("*", address)
        return [Use("_".join(name.split())[:_LONGEST_ADDRESS], brief(address))]
    if call.command is None:
        if is_unknown_to_the_agent(call):
            # OpenCode passes such a call to a tool of its own, with the name as an argument.
            asked_for = call.input.get("tool") if call.own_name == "invalid" else None
            return [_mcp_use(safe_name(str(asked_for or call.name)), call)]
        return []
    if call.refused:
        return []
    uses = []
    for invocation in programs_started_by(call, surface):
        words = [word.text for word in invocation.words]
        if invocation.name in surface.commands:
            uses.append(_command_use(command_name(invocation.name, words[1:]), words[1:]))
        elif invocation.name == "man" and words[-1] in surface.commands:
            uses.append(Use(words[-1] + HELP, f"man {words[-1]}"))
        elif surface.skill and runs_skill_script(invocation.words, surface.skill, call.cwd or ""):
            script = next((word for word in words if "/" in word or "." in word), words[0])
            arguments = words[words.index(script) + 1 :]
            uses.append(_command_use(posixpath.basename(script), arguments))
    return uses


def mcp_tool_name(full_name: str, surface: Surface) -> str:
    """Return an MCP tool's name without its server's, unless the arm has several servers."""
    if len(surface.servers) == 1:
        return full_name.removeprefix(tool_prefix(surface.servers[0]))
    return full_name


def _mcp_use(tool: str, call: ToolCall) -> Use:
    options = {
        key: value if isinstance(value, str) else compact_json(value)
        for key, value in call.input.items()
    }
    lengths = [len(value) for value in call.input.values() if isinstance(value, list)]
    return Use(tool, brief(f"{tool} {call.request}"), options, items=max(lengths, default=1))


def _command_use(tool: str, arguments: Sequence[str]) -> Use:
    program, *subcommands = tool.split(" ")
    options = {}
    operands = []
    open_flag = None
    for word in arguments:
        if _FLAG.match(word):
            flag, equals, value = word.partition("=")
            options[flag] = value
            open_flag = None if equals else flag
        elif [word] == subcommands[:1]:
            open_flag = None
        elif open_flag:
            options[open_flag] = word
            open_flag = None
        else:
            operands.append(word)
    return Use(tool, brief(shlex.join([program, *arguments])), options, operands, len(operands))


def brief(text: str) -> str:
    """Shorten a quote. It is cut at a space, because half of a secret would get past redaction."""
    if len(text) <= _LONGEST_QUOTE:
        return text
    return text[:_LONGEST_QUOTE].rpartition(" ")[0] + " ..."


def command_name(program: str, arguments: Sequence[str], *, most_words: int = 3) -> str:
    """Name a command by its program and the words that may be subcommands.

    It ends in " --help" if it asks for help. One call cannot show that `list` in `gh pr list` is
    a subcommand and `main` in `git checkout main` is not: `analysis.tools` decides that.
    """
    # With a value after it, -h is more likely a host.
    asks_for_help = "--help" in arguments or "-h" in arguments[-1:] or "help" in arguments[:1]
    if asks_for_help:
        arguments = [word for word in arguments if word not in ("--help", "-h", "help")]
    words = [program]
    subcommand = _guess_subcommand(arguments)
    if subcommand:
        rest = arguments[arguments.index(subcommand) + 1 :]
        words += [subcommand, *itertools.takewhile(_is_plain_word, rest[: most_words - 1])]
    name = " ".join(words)
    return name + HELP if asks_for_help else name


def _is_plain_word(word: str) -> bool:
    return _PLAIN_WORD.fullmatch(word) is not None and word == word.lower()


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
        if _is_plain_word(_NUMBER_IN_A_NAME.sub("", candidate, count=1)):
            return candidate
    return ""


def has_failed(call: ToolCall) -> bool:
    """Say whether a call failed, by its error flag or by the first words of its reply.

    Those words can mislead, so the table of tools and the findings go by the flag alone.
    """
    return call.is_error or _STARTS_WITH_ERROR.match(call.result or "") is not None


def has_error_flag(call: ToolCall) -> bool:
    """Say whether the tool, or the agent's check of its arguments, marked a call as failed."""
    was_cancelled = (call.result or "").startswith("<tool_use_error>Cancelled")
    return call.is_error and not call.denied and not was_cancelled


def is_unknown_to_the_agent(call: ToolCall) -> bool:
    """Say whether the agent's own program refused a call because it has no tool of that name."""
    return call.refused and _NO_SUCH_TOOL.search(call.result or "") is not None


def names_no_such_tool(call: ToolCall) -> bool:
    """Say whether the answer to a call is that its tool or subcommand does not exist."""
    if call.command is None:
        return is_unknown_to_the_agent(call)
    # A short reply is looked at even without an error flag, which a pipe would hide.
    may_have_failed = has_failed(call) or "|" in call.command
    return may_have_failed and _NO_SUCH_COMMAND.search((call.result or "")[:1000]) is not None


def own_words(call: ToolCall) -> str:
    """Return the start of a reply, without what the agent put around it."""
    return _WRAPPING.sub("", (call.result or "")[:_START_OF_A_REPLY]).strip()


def error_line(reply: str) -> str:
    """Return the line of an error that says what went wrong."""
    lines = [line.strip() for line in reply.splitlines() if line.strip()]
    if not lines:
        return "(no message)"
    # A Python traceback and argparse's usage text end with their message.
    if lines[0].startswith(("Traceback (", "usage:", "Usage:")):
        return brief(lines[-1])
    return brief(" ".join(lines[:2]) if lines[0].endswith(":") else lines[0])


def has_word(text: str, word: str) -> bool:
    """Say whether a text has a word. Only ASCII joins words, as some scripts use no spaces."""
    return place_of(word, text) is not None


def place_of(word: str, text: str) -> int | None:
    if word not in text:
        return None
    found = re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text, re.ASCII)
    return found.start() if found else None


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


def leaves(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string and number in a JSON value as text, after the key that it stands under."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from leaves(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, key)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield key, str(value)


def written_in(call: ToolCall) -> str:
    """Return what the model wrote in a call: its command, or the values of its arguments."""
    if call.command is not None:
        return call.command
    return "\n".join(text for _, text in leaves(call.input))
