"""Describing what an arm tells the model about its tool: its tool list, skill and other texts.

A `rate` is the model's bytes per token.
"""

import bisect
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from ..config.servers import safe_name, tool_prefix
from ..model.usage import RequestSize, estimate, estimate_text
from ..records.base import read_user_file
from ..records.surface import Surface
from ..records.tools import Definition
from ..records.transcript import AvailableTools
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.skills import split_skill_text
from ..scoring.shell_syntax import commands_anywhere
from ..scoring.tool_names import HELP, command_name, leaves, mcp_tool_name
from .mcp_client import Listing

# No agent cuts a description that is shorter than this many characters.
_NEVER_CUT = 200
# A text counts as left out if a request has neither its first nor its last so many letters.
_TELLING_LETTERS = 30
# Our Claude Code cuts an MCP description or a server's instructions after this many characters.
# It allows more for a description that its tool search has loaded.
_CLAUDE_LIMIT = 4096
_CLAUDE_LIMIT_AFTER_SEARCH = 16_384

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
# Claude Code fills in a skill's $ARGUMENTS and the like, and drops the comments of instructions.
_MAY_BE_REWRITTEN = re.compile(r"\$\S*|<!--.*?-->", re.DOTALL)
_LINE_OR_PART_OF_ONE = re.compile(r".{1,200}\n*")
_START_OF_SECTION = re.compile(r"^(?=## )", re.MULTILINE)
_INLINE_CODE = re.compile(r"`([^`]+)`")


def mcp_definitions(
    surface: Surface,
    listings: Mapping[str, Listing],
    first_request: RequestSize | None,
    full_request: RequestSize | None,
    rate: float,
    *,
    holds_back: bool,
) -> list[Definition]:
    """Describe each server's tools and instructions.

    `first_request` is the arm's own, and `full_request` one that has every schema. Without them,
    sizes are estimated from the listing. `holds_back` says whether the arm has tool search.
    """
    shown = _ShownText(full_request or first_request)
    full_sizes = _sizes_in(full_request)
    start_sizes = _sizes_in(first_request)
    definitions = []
    for server, listing in listings.items():
        for tool in listing.tools:
            name = tool_prefix(server) + safe_name(tool["name"])
            description = str(tool.get("description") or "")
            cut_at = shown.cut_at(description)
            if cut_at == 0 and holds_back and _as_key(name) not in full_sizes:
                cut_at = None  # it is only held back
            arguments = tool.get("inputSchema")
            as_sent = {"name": name, "description": description[:cut_at], "input_schema": arguments}
            size = full_sizes.get(_as_key(name)) or estimate(as_sent, rate)
            start_size = start_sizes.get(_as_key(name))
            if start_size is None:
                start_size = placeholder_size(name, first_request, rate) if holds_back else size
            definition = Definition(
                name=mcp_tool_name(name, surface),
                kind="mcp",
                description=description,
                arguments=arguments if isinstance(arguments, dict) else {},
                start_tokens=start_size,
                loaded_tokens=size,
                cut_at=cut_at,
            )
            definitions.append(definition)
        if listing.instructions:
            # An agent may send only their start, and the rest with each schema that is loaded.
            end_at_start = _ShownText(first_request).cut_at(listing.instructions)
            definition = Definition(
                name=f"the instructions of {server}",
                kind="text",
                description=listing.instructions,
                start_tokens=estimate_text(listing.instructions[:end_at_start], rate),
                cut_at=shown.cut_at(listing.instructions),
            )
            definitions.append(definition)
    return definitions


def with_known_cuts(
    definitions: list[Definition], agent: str, *, holds_back: bool
) -> list[Definition]:
    """Mark the descriptions that an agent is known to cut, where no request could show it."""
    if agent != "claude":
        return definitions
    marked = []
    for definition in definitions:
        is_searched_for = holds_back and definition.kind == "mcp"
        limit = _CLAUDE_LIMIT_AFTER_SEARCH if is_searched_for else _CLAUDE_LIMIT
        is_cut = len(definition.description) > limit
        marked.append(definition.model_copy(update={"cut_at": limit}) if is_cut else definition)
    return marked


def names_only(available: AvailableTools, surface: Surface) -> list[Definition]:
    """List the MCP tools that an agent said that it had, where their definitions are not known."""
    definitions = []
    for name in available.tools:
        if name.startswith("mcp__") and "*" not in name:
            definitions.append(Definition(name=mcp_tool_name(name, surface), kind="mcp"))
    return definitions


def cli_definitions(
    prepared_arm: PreparedArm,
    request: RequestSize | None,
    rate: float,
    with_skill: RequestSize | None = None,
) -> list[Definition]:
    """Describe the arm's skill, cheat sheet and instructions, and each subcommand that they show.

    `request` is the arm's first, and `with_skill` one after the skill was loaded. A subcommand's
    definition is the lines that show it and no other, or its section in a twin's skill.
    """
    commands = prepared_arm.arm.commands
    sheet = prepared_arm.arm.sheet or ""
    in_sheet = _tokens_by_subcommand(sheet, commands, rate)
    in_instructions = _tokens_by_subcommand(prepared_arm.instructions, commands, rate)
    shown = _ShownText(request)
    in_skill: Counter[str] = Counter()
    definitions = []
    if prepared_arm.skill_folder is not None:
        text = read_user_file(prepared_arm.skill_folder / "SKILL.md")
        description, body = split_skill_text(text)
        if prepared_arm.arm.is_bridged:
            in_skill = _tokens_by_section(body, commands[0], rate)
        in_skill = in_skill or _tokens_by_subcommand(body, commands, rate)
        cut_at = shown.cut_at(description)
        listing = f"- {prepared_arm.surface.skill}: {description[:cut_at]}\n"
        skill = Definition(
            name="the skill",
            kind="skill",
            description=description,
            text=text,
            start_tokens=estimate_text(listing, rate),
            loaded_tokens=estimate_text(body, rate) - in_skill.total(),
            cut_at=cut_at,
            text_cut=_ShownText(with_skill).characters_lacked(body),
        )
        definitions.append(skill)
    if sheet:
        rest = estimate_text(sheet, rate) - in_sheet.total()
        name = "the cheat sheet"
        definitions.append(Definition(name=name, kind="text", description=sheet, start_tokens=rest))
    if prepared_arm.instructions:
        text = prepared_arm.instructions
        _, body = split_skill_text(text)  # Claude Code drops any front matter
        instructions = Definition(
            name="the project instructions",
            kind="text",
            text=text,
            start_tokens=estimate_text(text, rate) - in_instructions.total(),
            text_cut=shown.characters_lacked(body),
        )
        definitions.append(instructions)
    for name in dict.fromkeys([*in_skill, *in_sheet, *in_instructions]):
        at_start = in_sheet[name] + in_instructions[name]
        subcommand = Definition(
            name=name, kind="cli", start_tokens=at_start, loaded_tokens=in_skill[name]
        )
        definitions.append(subcommand)
    return definitions


def _tokens_by_subcommand(markdown: str, commands: list[str], rate: float) -> Counter[str]:
    """Add up the tokens of the lines of code that show each subcommand."""
    tokens: Counter[str] = Counter()
    is_in_fence = False
    for line in markdown.splitlines():
        if line.lstrip().startswith(("```", "~~~")):
            is_in_fence = not is_in_fence
            continue
        if not any(command in line for command in commands):
            continue
        is_code = is_in_fence or line.startswith(("    ", "\t"))
        snippets = [line] if is_code else _INLINE_CODE.findall(line)
        names: set[str] = set()
        for snippet in snippets:
            names.update(_subcommands_in(snippet.strip().removeprefix("$ "), commands))
        for name in sorted(names):
            # A line that shows several subcommands could not go with any one of them.
            tokens[name] += estimate_text(line + "\n", rate) if len(names) == 1 else 0
    return tokens


def _tokens_by_section(markdown: str, command: str, rate: float) -> Counter[str]:
    """Add up the tokens under each heading that is a subcommand, as in a generated skill."""
    tokens: Counter[str] = Counter()
    name = None
    for section in _START_OF_SECTION.split(markdown)[1:]:
        heading = section.partition("\n")[0].removeprefix("## ")
        # A tool's description may have headings of its own.
        if command_name(command, [heading]) == f"{command} {heading}":
            name = f"{command} {heading}"
        if name:
            tokens[name] += estimate_text(section, rate)
    return tokens


def _subcommands_in(code: str, commands: list[str]) -> Iterator[str]:
    """Name the subcommands that a line of shell code runs."""
    for words in commands_anywhere(code):
        if words and words[0].text in commands:
            name = command_name(words[0].text, [word.text for word in words[1:]])
            # A word after an option may be only its value, which would then seem never to be used.
            is_certain = len(words) > 1 and name.split()[1:2] == [words[1].text]
            if is_certain and not name.endswith(HELP):
                yield name


def placeholder_size(name: str, request: RequestSize | None, rate: float) -> int:
    """Return what a tool takes up while its schema is held back. Some agents list its name."""
    if request is None or name in request.named:
        return estimate_text(f"{name}\n", rate)
    return 0


def _sizes_in(request: RequestSize | None) -> dict[str, int]:
    if request is None:
        return {}
    return {_as_key(name): size for name, size in request.tools.items()}


def _as_key(name: str) -> str:
    """Codex spells a tool's name without hyphens."""
    return name.replace("-", "_")


class _ShownText:
    """The text of a request, to see how much of a description is in it.

    Only letters and digits are compared, since agents wrap and quote a description in their ways.
    With no request, no cut is known.
    """

    def __init__(self, request: RequestSize | None) -> None:
        self._body = request.body if request else None

    @cached_property
    def _letters(self) -> str:
        return _letters_of(" ".join(text for _, text in leaves(self._body)))

    def characters_lacked(self, text: str) -> int:
        """Return about how many characters of a long text are missing, from any part of it."""
        if self._body is None or _letters_of(text) in self._letters:
            return 0
        lines: Counter[str] = Counter()
        for passage in _MAY_BE_REWRITTEN.split(text):
            lines.update(_LINE_OR_PART_OF_ONE.findall(passage))
        lacked = 0
        for line, count in lines.items():
            lacked += len(line) * max(0, count - self._letters.count(_letters_of(line)))
        return lacked

    def cut_at(self, description: str) -> int | None:
        """Return how many characters of a description the request has, if it lacks the rest."""
        if self._body is None:
            return None
        shown = self._letters
        characters = list(_LETTER_OR_DIGIT.finditer(description))
        wanted = "".join(character[0] for character in characters)
        if wanted in shown:
            return None
        if wanted[:_TELLING_LETTERS] not in shown and wanted[-_TELLING_LETTERS:] not in shown:
            return 0
        count = bisect.bisect(range(len(wanted)), False, key=lambda n: wanted[: n + 1] not in shown)
        position = characters[count].start()
        # A difference so near the start is a rewording, and no cut.
        return position if position >= _NEVER_CUT else None


def _letters_of(text: str) -> str:
    return "".join(_LETTER_OR_DIGIT.findall(text))
