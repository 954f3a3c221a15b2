"""`clivsmcp footprint`: show how many tokens each arm costs before the agent does any work."""

import argparse
import dataclasses
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from .._util.signals import interrupt_on_termination
from ..agents.hooks import Hooks
from ..agents.launch import Preparation, Readiness
from ..records.base import SetupError
from ..records.models import bytes_per_token
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table
from ..report.notices import code_mode, unknown_model
from ..report.terminal import terminal_lines
from ..run.footprint import FirstRequestParts, Footprint, measure_footprint
from ..sandbox.prepared_arm import PreparedArm
from . import glossary
from .arguments import add_agent_options, add_design, add_experiment, add_names
from .arms import build_preparation, describe_agent, load_hooks
from .inputs import choose_arms, open_experiment

SUMMARY = "estimate the tokens that each arm costs before any work, free of charge"
DESCRIPTION = (
    "Estimate the tokens in the agent's first request in each arm: its system prompt, tool "
    "definitions and skill listing. It calls no model, so it needs no key and costs nothing. "
    f"{glossary.ARM}"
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
