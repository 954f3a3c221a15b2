"""`clivsmcp footprint`: show how many tokens each arm costs before the agent does any work."""

import argparse
import dataclasses
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .._util.signals import interrupt_on_termination
from ..agents.definitions import only_the_skill
from ..agents.hooks import Hooks
from ..agents.launch import Preparation, Readiness
from ..agents.probing import probe
from ..analysis.definitions import cuts_in
from ..config.arm import with_cheat_sheet
from ..model.usage import RequestSize, estimate_text
from ..records.base import SetupError, read_user_file
from ..records.models import bytes_per_token
from ..records.tools import Definition
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table, terminal_lines
from ..report.notices import code_mode, unknown_model
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.skills import without_fork
from . import ABOUT_ARM
from .arguments import (
    add_agent_options,
    add_design,
    add_experiment,
    add_names,
    choose_arms,
    open_experiment,
)
from .arms import build_preparation, describe_agent, load_hooks

# What an arm puts in front of the model before any work.
#
# The real agent is started with the whole arm, and then without its instructions, its skill and its
# servers, one after another. Each part is a difference between the first requests, so it is found
# wherever the agent puts it.
#
# The field names of `FirstRequestParts` and `Footprint` are keys in the output of
# `clivsmcp footprint --json`.


@dataclass(frozen=True)
class FirstRequestParts:
    """The parts of the first request, in estimated tokens. They add up to `total`.

    Attributes:
        built_in_tools: The schema of each of the agent's own tools.
        other_context: Whatever else the agent sends with no tool under test.
        mcp_tools: The schema of each MCP tool, or what stands for it while it is held back.
        mcp_notes: The servers' instructions, and the agent's notes about them.
        skill_listing: What tells the model that the skill exists.
        instructions: The arm's project instructions, with the agent's words around them.
        own: The part of the total that the tool under test brings.
    """

    system_prompt: int
    built_in_tools: dict[str, int]
    other_context: int
    mcp_tools: dict[str, int]
    mcp_notes: int
    skill_listing: int
    instructions: int
    cheat_sheet: int
    total: int
    own: int


@dataclass(frozen=True)
class Footprint:
    """What one arm costs before any work, in estimated tokens.

    Attributes:
        tool_search: Whether the arm, as it is configured, loads MCP schemas on demand.
        tool_search_on: The first request with tool search.
        tool_search_off: The first request without it. An arm with no servers has only one of
            these two: the one that it is configured for.
        skill_body: What loading the skill adds.
        cuts: What the agent keeps from the model, in words.
        cut_tokens: The size of that.
        own_loaded: All that the tool can bring as it is written: every schema, the skill's body,
            and what the agent cuts.
    """

    arm: str
    tool_search: bool
    tool_search_on: FirstRequestParts | None
    tool_search_off: FirstRequestParts | None
    skill_body: int
    cuts: list[str]
    cut_tokens: int
    own_loaded: int


def measure_footprint(
    preparation: Preparation, hooks: Hooks, prepared_arm: PreparedArm, readiness: Readiness
) -> Footprint:
    """Measure an arm."""
    can_search = readiness.tool_search
    arm = prepared_arm.arm
    meter = _RequestMeter(preparation, hooks, prepared_arm)
    uses_search = can_search and arm.tool_search
    could_use_search = can_search and meter.has_servers and "ToolSearch" in arm.tools

    search_on = None
    if uses_search or could_use_search:
        search_on = meter.measure_start(tool_search=True)
    search_off = None
    if meter.has_servers or not uses_search:
        search_off = meter.measure_start(tool_search=False)
    skill_body = meter.measure_skill_body(tool_search=uses_search)
    largest_own = max(start.own for start in (search_on, search_off) if start)
    definitions = readiness.definitions.get(prepared_arm.label, [])
    cut_tokens = sum(_tokens_cut(each, preparation.bytes_per_token) for each in definitions)
    if uses_search and search_off:
        # An agent can pass on more of a long description once a search has loaded it.
        searched_for = sum(each.loaded_tokens for each in definitions if each.kind == "mcp")
        largest_own += max(0, searched_for - sum(search_off.mcp_tools.values()))
    return Footprint(
        arm=prepared_arm.label,
        tool_search=uses_search,
        tool_search_on=search_on,
        tool_search_off=search_off,
        skill_body=skill_body,
        cuts=[cut for definition in definitions for cut in cuts_in(definition)],
        cut_tokens=cut_tokens,
        own_loaded=largest_own + skill_body + cut_tokens,
    )


def _tokens_cut(definition: Definition, rate: float) -> int:
    tokens = 0.0
    if definition.cut_at is not None:
        tokens += estimate_text(definition.description[definition.cut_at :], rate)
    if definition.text_cut:
        share = definition.text_cut / len(definition.text)
        tokens += share * estimate_text(definition.text, rate)
    return round(tokens)


class _RequestMeter:
    """Starts the agent with parts of one arm left out, and compares its requests."""

    def __init__(self, preparation: Preparation, hooks: Hooks, prepared_arm: PreparedArm) -> None:
        self._preparation = preparation
        self._rate = preparation.bytes_per_token
        self._hooks = hooks
        self._prepared_arm = prepared_arm
        self.has_servers = bool(prepared_arm.servers)
        self._has_skill = bool(prepared_arm.surface.skill)
        self._has_instructions = bool(prepared_arm.instructions)
        # Starting an agent is slow, so each variant of the arm is started only once.
        self._requests_by_variant: dict[tuple[bool, ...], list[RequestSize]] = {}

    def measure_start(self, *, tool_search: bool) -> FirstRequestParts:
        """Split the arm's first request into its parts."""
        bare = self._requests(tool_search, servers=False, skill=False)[0]
        with_servers = self._requests(tool_search, servers=self.has_servers, skill=False)[0]
        parts = {"servers": self.has_servers, "skill": self._has_skill}
        with_skill = self._requests(tool_search, **parts)[0]
        whole = self._requests(tool_search, **parts, instructions=self._has_instructions)[0]
        # Only a request without tool search is sure to have every MCP tool in it.
        with_all_schemas = bare
        if self.has_servers:
            with_all_schemas = self._requests(tool_search=False, servers=True, skill=False)[0]

        mcp_tools = {}
        for name in with_all_schemas.tools:
            if name.startswith("mcp__"):
                mcp_tools[name] = _size_of_tool(name, with_servers, self._rate)
        built_in = {}
        for name, size in with_servers.tools.items():
            if name not in mcp_tools:
                # Codex writes the servers' instructions into a tool of its own. They are notes.
                built_in[name] = bare.tools.get(name, size)
        bare_tools_size = sum(bare.tools.values())
        # Servers can make the agent add tools of its own, such as the search tool.
        added_built_in = sum(built_in.values()) - bare_tools_size
        cheat_sheet = estimate_text(with_cheat_sheet("", self._prepared_arm.arm), self._rate)
        return FirstRequestParts(
            system_prompt=bare.system,
            built_in_tools=built_in,
            other_context=bare.total - bare.system - bare_tools_size,
            mcp_tools=mcp_tools,
            mcp_notes=with_servers.total - bare.total - added_built_in - sum(mcp_tools.values()),
            skill_listing=with_skill.total - with_servers.total,
            instructions=whole.total - with_skill.total,
            cheat_sheet=cheat_sheet,
            total=whole.total + cheat_sheet,
            own=whole.total - bare.total - added_built_in + cheat_sheet,
        )

    def measure_skill_body(self, *, tool_search: bool) -> int:
        """Return how much larger the request is once the agent has loaded the skill."""
        folder = self._prepared_arm.skill_folder
        if folder is None:
            return 0
        text = read_user_file(folder / "SKILL.md")
        if without_fork(text) == text:
            requests = self._requests(tool_search, servers=self.has_servers, skill=True)
        else:
            requests = self._requests_without_fork(folder, text, tool_search=tool_search)
        if len(requests) < 2:
            return 0
        # The skill is loaded last, after any search for the servers' tools.
        return requests[-1].total - requests[-2].total

    def _requests_without_fork(
        self, folder: Path, text: str, *, tool_search: bool
    ) -> list[RequestSize]:
        """Load a forked skill into the agent's own conversation, where its size can be seen."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(
                folder, Path(scratch, folder.name), copy_function=shutil.copyfile
            )
            copy.chmod(0o700)
            (copy / "SKILL.md").write_text(without_fork(text), "utf-8")
            inline_arm = self._prepared_arm.with_arm_keys(tool_search=tool_search, skill=str(copy))
            return self._start_agent(inline_arm)

    def _requests(
        self, tool_search: bool, *, servers: bool, skill: bool, instructions: bool = False
    ) -> list[RequestSize]:
        """Return the requests that the agent makes with or without each of these."""
        variant = (tool_search, servers, skill, instructions)
        if variant not in self._requests_by_variant:
            arm = self._prepared_arm.arm
            changed_arm = self._prepared_arm.with_arm_keys(
                tool_search=tool_search,
                config=arm.config if servers else None,
                skill=arm.skill if skill else None,
                instructions=arm.instructions if instructions else None,
            )
            self._requests_by_variant[variant] = self._start_agent(changed_arm)
        return self._requests_by_variant[variant]

    def _start_agent(self, prepared_arm: PreparedArm) -> list[RequestSize]:
        """Run the agent against a scripted model, and return the size of each request."""
        requests: list[RequestSize] = []
        lines: list[str] = []
        with probe(self._preparation, prepared_arm, lines) as launch:
            launch = dataclasses.replace(launch, script=only_the_skill, on_request=requests.append)
            ending = self._hooks.run_agent(launch)
        fault = ending.error or self._hooks.parse(lines).error
        if fault:
            raise SetupError(f"arm {prepared_arm.label} cannot be measured: {fault}")
        if not requests:
            raise SetupError(
                f"arm {prepared_arm.label} cannot be measured: its agent told of no request"
            )
        return requests


def _size_of_tool(name: str, request: RequestSize, rate: float) -> int:
    """Return what an MCP tool takes up in a request."""
    if name in request.tools:
        return request.tools[name]
    if name in request.named:  # its schema is held back, and only its name is listed
        return estimate_text(f"{name}\n", rate)
    return 0


SUMMARY = "estimate the tokens that each arm costs before any work, free of charge"
DESCRIPTION = (
    "Estimate the tokens in the agent's first request in each arm: its system prompt, tool "
    "definitions and skill listing. It calls no model, so it needs no key and costs nothing. "
    f"{ABOUT_ARM}"
)

_ARMS_AT_ONCE = 4
_MOST_CUTS_NAMED = 8
_WHOLE_NUMBER = r"\d+([,_]\d{3})*"  # 5000, 5,000, 5_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp footprint`."""
    add_experiment(parser)
    add_names(parser, "--arm", "only these arms")
    parser.add_argument(
        "--max-tokens",
        type=_token_count,
        metavar="N",
        help="exit with 1 if an arm's tool adds more tokens than this, with its skill and all its "
        "MCP tool definitions loaded",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_agent_options(parser)
    add_design(parser)


def _token_count(text: str) -> int:
    """Read the value of --max-tokens."""
    if not re.fullmatch(_WHOLE_NUMBER, text, re.ASCII):
        raise argparse.ArgumentTypeError(f"give a whole number, such as 5000, not {text!r}")
    return int(text.replace(",", ""))


def main(arguments: argparse.Namespace) -> int:
    """Print each arm's footprint. Return 1 if any is over --max-tokens."""
    experiment = open_experiment(arguments.experiment, arguments.design)
    arms = choose_arms(arguments.arm, list(experiment.arms))
    hooks = load_hooks(experiment)
    preparation = build_preparation(experiment, arms, arguments)
    with interrupt_on_termination():
        readiness = hooks.prepare(preparation)
        footprints = _measure_arms(preparation, hooks, readiness)

    limit: int | None = arguments.max_tokens
    over_limit = []
    if limit is not None:
        over_limit = [measured for measured in footprints if measured.own_loaded > limit]
    if arguments.json:
        _print_json(experiment.name, readiness, footprints, limit, over_limit)
    else:
        _print_tables(experiment.name, readiness, footprints, limit, over_limit)
    return 1 if over_limit else 0


def _measure_arms(preparation: Preparation, hooks: Hooks, readiness: Readiness) -> list[Footprint]:
    """Measure the arms, several at once. Raise SetupError if one of them could not start."""
    if readiness.faults:
        arm, fault = next(iter(readiness.faults.items()))
        raise SetupError(f"arm {arm} cannot start: {fault}")
    with_model = dataclasses.replace(preparation, model=readiness.model)

    def measure(prepared_arm: PreparedArm) -> Footprint:
        return measure_footprint(with_model, hooks, prepared_arm, readiness)

    with ThreadPoolExecutor(max_workers=_ARMS_AT_ONCE) as pool:
        return list(pool.map(measure, with_model.prepared_arms))


def _method(readiness: Readiness) -> str:
    rate = bytes_per_token(readiness.model)
    return f"Tokens are estimates: the bytes of the agent's real requests, at {rate} a token."


def _print_json(
    experiment_name: str,
    readiness: Readiness,
    footprints: list[Footprint],
    limit: int | None,
    over_limit: list[Footprint],
) -> None:
    """Print the footprints as one object. Other programs rely on its keys."""
    document = {
        "experiment": experiment_name,
        "agent": {"name": readiness.name, "version": readiness.version, "model": readiness.model},
        "estimated": True,
        "method": _method(readiness),
        "arms": [dataclasses.asdict(measured) for measured in footprints],
        "max_tokens": limit,
        "over": [measured.arm for measured in over_limit],
    }
    print(json.dumps(document, indent=1))


def _print_tables(
    experiment_name: str,
    readiness: Readiness,
    footprints: list[Footprint],
    limit: int | None,
    over_limit: list[Footprint],
) -> None:
    """Print a section for each arm, and then a line for each that is over the limit."""
    blocks: list[Block] = [
        Heading(f"Footprint of {experiment_name}", level=1),
        Paragraph(f"{describe_agent(readiness)} with {readiness.model}. {_method(readiness)}"),
        *unknown_model(readiness.record({})),
        *code_mode(readiness.record({})),
        *(Paragraph(notice) for notice in readiness.notices),
    ]
    for measured in footprints:
        blocks += _section_for_arm(measured)
    for measured in over_limit:
        text = f"OVER THE LIMIT of {limit:,}: {measured.arm} brings about {measured.own_loaded:,}."
        blocks.append(Paragraph(text, lead=True))
    print("\n".join(terminal_lines(blocks)))


def _section_for_arm(measured: Footprint) -> Iterator[Block]:
    """Yield an arm's heading, its table, and what its tool adds once it is loaded."""
    yield Heading(measured.arm)
    yield _table_of_parts(measured)
    if measured.skill_body:
        yield Paragraph(f"The skill's body adds about {measured.skill_body:,} once it is loaded.")
    if measured.cuts:
        cuts = figures.some(measured.cuts, _MOST_CUTS_NAMED, separator="; ")
        text = f"The agent cuts about {measured.cut_tokens:,}, which count here as written: {cuts}."
        yield Paragraph(text, warning=True)
    if measured.own_loaded:
        yield Paragraph(f"With everything loaded, the tool brings about {measured.own_loaded:,}.")


def _table_of_parts(measured: Footprint) -> Table:
    """Make a table with a row for each part of the first request, unless it has no tokens."""
    columns = {}
    if measured.tool_search_on is not None:
        columns["tool search on"] = _tokens_by_part(measured.tool_search_on)
    if measured.tool_search_off is not None:
        columns["tool search off"] = _tokens_by_part(measured.tool_search_off)

    parts: list[str] = []
    for column in columns.values():
        place = 0  # a part that only this column has goes after its neighbour, above the totals
        for part in column:
            if part not in parts:
                parts.insert(place, part)
            place = parts.index(part) + 1

    rows = []
    for part in parts:
        counts = [column.get(part, 0) for column in columns.values()]
        if any(counts):
            cells = [f"{count:,}" for count in counts]
            rows.append([part, *cells])
    return Table(["estimated tokens", *columns], rows, labels=1)


def _tokens_by_part(start: FirstRequestParts) -> dict[str, int]:
    """Return the tokens of each part of a first request, by the label of its row."""
    parts = {"system prompt": start.system_prompt}
    for name, tokens in start.built_in_tools.items():
        parts[f"built-in tool {name}"] = tokens
    parts["the agent's other context"] = start.other_context
    for name, tokens in start.mcp_tools.items():
        label = name.removeprefix("mcp__").replace("__", ": ", 1)  # mcp__git__log -> git: log
        parts[label] = tokens
    parts["servers' instructions and notes"] = start.mcp_notes
    parts["skill listing"] = start.skill_listing
    parts["project instructions"] = start.instructions
    parts["cheat sheet"] = start.cheat_sheet
    parts["the first request"] = start.total
    parts["of which the tool's own"] = start.own
    return parts
