"""Describing what an arm tells the model about its tool: its tool list, skill and cheat sheet.

A `rate` is the model's bytes per token.
"""

import bisect
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from ..config.servers import safe_name, tool_prefix
from ..records.base import read_user_file
from ..records.surface import Surface
from ..records.tools import Definition
from ..records.transcript import AvailableTools
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.skills import split_skill_text
from ..scoring.surface.syntax import commands_anywhere
from ..scoring.tool_names import HELP, command_name, mcp_tool_name
from ..scoring.words import leaves
from ..store.transcripts import Event
from .rehearsal.usage import RequestSize, estimate, estimate_text
from .server_tools import Listing

# No agent cuts a description that is shorter than this many characters.
NEVER_CUT = 200
# The characters of an MCP description or instructions that our Claude Code passes on, and those of
# a description that its tool search has loaded.
_CLAUDE_LIMIT = 4096
_CLAUDE_LIMIT_AFTER_SEARCH = 16_384

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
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
            as_shown = tool | {"description": description[:cut_at]}
            size = full_sizes.get(_as_key(name)) or _estimated_size(name, as_shown, rate)
            start_size = start_sizes.get(_as_key(name))
            if start_size is None:
                start_size = _size_at_start(name, size, first_request, rate, holds_back=holds_back)
            arguments = tool.get("inputSchema")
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
            name = f"the instructions of {server}"
            definitions.append(_text_definition(name, listing.instructions, first_request, rate))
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
    prepared_arm: PreparedArm, request: RequestSize | None, rate: float
) -> list[Definition]:
    """Describe the arm's skill and cheat sheet, and each subcommand that they show.

    A subcommand's definition is the lines that show it and no other.
    """
    commands = prepared_arm.arm.commands
    sheet = prepared_arm.arm.sheet or ""
    in_sheet = _tokens_by_subcommand(sheet, commands, rate)
    in_skill: Counter[str] = Counter()
    definitions = []
    if prepared_arm.skill_folder is not None:
        text = read_user_file(prepared_arm.skill_folder / "SKILL.md")
        description, body = split_skill_text(text)
        in_skill = _tokens_by_subcommand(body, commands, rate)
        cut_at = _ShownText(request).cut_at(description)
        listing = f"- {prepared_arm.surface.skill}: {description[:cut_at]}\n"
        skill = Definition(
            name="the skill",
            kind="skill",
            description=description,
            text=text,
            start_tokens=estimate_text(listing, rate),
            loaded_tokens=estimate_text(body, rate) - in_skill.total(),
            cut_at=cut_at,
        )
        definitions.append(skill)
    if sheet:
        rest = estimate_text(sheet, rate) - in_sheet.total()
        name = "the cheat sheet"
        definitions.append(Definition(name=name, kind="text", description=sheet, start_tokens=rest))
    for name in dict.fromkeys([*in_skill, *in_sheet]):
        subcommand = Definition(
            name=name, kind="cli", start_tokens=in_sheet[name], loaded_tokens=in_skill[name]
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


def _subcommands_in(code: str, commands: list[str]) -> Iterator[str]:
    """Name the subcommands that a line of shell code runs."""
    for words in commands_anywhere(code):
        if words and words[0].text in commands:
            name = command_name(words[0].text, [word.text for word in words[1:]])
            # A word after an option may be only its value, which would then seem never to be used.
            is_certain = len(words) > 1 and name.split()[1:2] == [words[1].text]
            if is_certain and not name.endswith(HELP):
                yield name


def _text_definition(name: str, text: str, request: RequestSize | None, rate: float) -> Definition:
    """Describe text that stands in every request."""
    cut_at = _ShownText(request).cut_at(text)
    size = estimate_text(text[:cut_at], rate)
    return Definition(name=name, kind="text", description=text, start_tokens=size, cut_at=cut_at)


def _estimated_size(name: str, tool: Event, rate: float) -> int:
    """Estimate what a tool's definition takes up in a request."""
    description = tool.get("description", "")
    schema = tool.get("inputSchema")
    return estimate({"name": name, "description": description, "input_schema": schema}, rate)


def _size_at_start(
    name: str, size: int, request: RequestSize | None, rate: float, *, holds_back: bool
) -> int:
    """Return what a tool takes up in a first request that is not known to hold its schema."""
    if not holds_back:
        return size
    if request is None or name in request.named:
        return estimate_text(f"{name}\n", rate)
    return 0


def _sizes_in(request: RequestSize | None) -> dict[str, int]:
    """Return the size of each tool's schema in a request."""
    if request is None:
        return {}
    return {_as_key(name): size for name, size in request.tools.items()}


def _as_key(name: str) -> str:
    """Return a tool's name as every agent spells it alike. Codex has no hyphens in names."""
    return name.replace("-", "_")


class _ShownText:
    """The text of a request, to see how much of a description is in it.

    Only letters and digits are compared, since agents wrap and quote a description in their ways.
    """

    def __init__(self, request: RequestSize | None) -> None:
        self._body = request.body if request else None

    @cached_property
    def _letters(self) -> str:
        text = " ".join(text for _, text in leaves(self._body))
        return "".join(_LETTER_OR_DIGIT.findall(text))

    def cut_at(self, description: str) -> int | None:
        """Return how many characters of a description the request has, if it has only its start."""
        if len(description) < NEVER_CUT:
            return None
        shown = self._letters
        characters = list(_LETTER_OR_DIGIT.finditer(description))
        wanted = "".join(character[0] for character in characters)
        if wanted in shown:
            return None
        count = bisect.bisect(range(len(wanted)), False, key=lambda n: wanted[: n + 1] not in shown)
        position = characters[count].start()
        # If hardly any of it is there, the agent left it out or reworded it, and did not cut it.
        return position if position >= NEVER_CUT else None
