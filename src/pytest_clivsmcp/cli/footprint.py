"""`clivsmcp footprint`: show how many tokens each arm costs before the agent does any work."""

import argparse
import dataclasses
import json
import re
from collections.abc import Iterator

from .._util.signals import interrupt_on_termination
from ..agents.launch import Readiness
from ..agents.probing import Footprint, RequestParts
from ..analysis.definitions import cuts_in
from ..model.usage import estimate_text
from ..records.base import SetupError
from ..records.models import bytes_per_token
from ..records.tools import Definition
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table, terminal_lines
from ..report.notices import code_mode, unknown_model
from . import ABOUT_ARM
from .arguments import add_agent_options, add_design, add_experiment, add_names
from .arms import describe_agent, load_hooks, preparation_for_chosen_arms

SUMMARY = "estimate the tokens that each arm costs before any work, free of charge"
DESCRIPTION = (
    "Estimate the tokens in the agent's first request in each arm: its system prompt, tool "
    "definitions and skill listing. It calls no model, so it needs no key and costs nothing. "
    f"{ABOUT_ARM}"
)

_MOST_CUTS_NAMED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    if not re.fullmatch(r"\d+([,_]\d{3})*", text, re.ASCII):  # 5000, 5,000, 5_000
        raise argparse.ArgumentTypeError(f"give a whole number, such as 5000, not {text!r}")
    return int(text.replace(",", ""))


def main(arguments: argparse.Namespace) -> int:
    preparation = preparation_for_chosen_arms(arguments)
    experiment = preparation.experiment
    hooks = load_hooks(experiment)
    with interrupt_on_termination():
        readiness = hooks.prepare(dataclasses.replace(preparation, measures_footprints=True))
    for label, fault in readiness.faults.items():
        raise SetupError(f"arm {label} cannot start: {fault}")
    rate = bytes_per_token(readiness.model)
    arms = [_ArmCost(each.label, readiness, rate) for each in preparation.prepared_arms]
    limit: int | None = arguments.max_tokens
    over_limit = [arm for arm in arms if limit is not None and arm.own_loaded > limit]
    method = f"Tokens are estimates: the bytes of the agent's real requests, at {rate} a token."

    agent = readiness.record({})
    if arguments.json:
        document = {
            "experiment": experiment.name,
            "agent": {"name": agent.name, "version": agent.version, "model": agent.model},
            "estimated": True,
            "method": method,
            "arms": [arm.as_json() for arm in arms],
            "max_tokens": limit,
            "over": [arm.label for arm in over_limit],
        }
        print(json.dumps(document, indent=1))
    else:
        blocks: list[Block] = [
            Heading(f"Footprint of {experiment.name}", level=1),
            Paragraph(f"{describe_agent(readiness)} with {agent.model}. {method}"),
            *unknown_model(agent),
            *code_mode(agent),
            *map(Paragraph, readiness.notices),
        ]
        for arm in arms:
            blocks += arm.section()
        for arm in over_limit:
            text = f"OVER THE LIMIT of {limit:,}: {arm.label} brings about {arm.own_loaded:,}."
            blocks.append(Paragraph(text, lead=True))
        print("\n".join(terminal_lines(blocks)))
    return 1 if over_limit else 0


class _ArmCost:
    """An arm's footprint, with what the agent cuts from the tool's texts.

    Attributes:
        own_loaded: All the tokens that the tool can bring as it is written: every schema, the
            skill's body, and what the agent cuts.
    """

    def __init__(self, label: str, readiness: Readiness, rate: float) -> None:
        if label not in readiness.footprints:
            raise SetupError(f"arm {label} cannot be measured: that needs a built-in agent")
        self.label = label
        self._footprint = footprint = readiness.footprints[label]
        definitions = readiness.definitions[label]
        self._cuts = [cut for each in definitions for cut in cuts_in(each)]
        self._cut_tokens = sum(_tokens_cut(each, rate) for each in definitions)

        search_off = footprint.tool_search_off
        own = max(parts.own for parts in (footprint.tool_search_on, search_off) if parts)
        if footprint.tool_search and search_off:
            # An agent can pass on more of a long description once a search has loaded it.
            searched_for = sum(each.loaded_tokens for each in definitions if each.kind == "mcp")
            own += max(0, searched_for - sum(search_off.mcp_tools.values()))
        self.own_loaded = own + footprint.skill_body + self._cut_tokens

    def as_json(self) -> dict[str, object]:
        return {
            "arm": self.label,
            **dataclasses.asdict(self._footprint),
            "cuts": self._cuts,
            "cut_tokens": self._cut_tokens,
            "own_loaded": self.own_loaded,
        }

    def section(self) -> Iterator[Block]:
        yield Heading(self.label)
        yield _table_of_parts(self._footprint)
        if skill_body := self._footprint.skill_body:
            yield Paragraph(f"The skill's body adds about {skill_body:,} once it is loaded.")
        if self._cuts:
            cuts = figures.some(self._cuts, _MOST_CUTS_NAMED, separator="; ")
            yield Paragraph(
                f"The agent cuts about {self._cut_tokens:,}, which count here as written: {cuts}.",
                warning=True,
            )
        if self.own_loaded:
            yield Paragraph(f"With everything loaded, the tool brings about {self.own_loaded:,}.")


def _tokens_cut(definition: Definition, rate: float) -> int:
    tokens = 0.0
    if definition.cut_at is not None:
        tokens += estimate_text(definition.description[definition.cut_at :], rate)
    if definition.text_cut:
        share = definition.text_cut / len(definition.text)
        tokens += share * estimate_text(definition.text, rate)
    return round(tokens)


def _table_of_parts(footprint: Footprint) -> Table:
    columns = {}
    if footprint.tool_search_on is not None:
        columns["tool search on"] = _tokens_by_row(footprint.tool_search_on)
    if footprint.tool_search_off is not None:
        columns["tool search off"] = _tokens_by_row(footprint.tool_search_off)

    labels: list[str] = []
    for column in columns.values():
        place = 0  # a row that only this column has goes after its neighbour, above the totals
        for label in column:
            if label not in labels:
                labels.insert(place, label)
            place = labels.index(label) + 1

    rows = []
    for label in labels:
        counts = [column.get(label, 0) for column in columns.values()]
        if any(counts):
            rows.append([label, *(f"{count:,}" for count in counts)])
    return Table(["estimated tokens", *columns], rows, labels=1)


def _tokens_by_row(parts: RequestParts) -> dict[str, int]:
    rows = {"system prompt": parts.system_prompt}
    for name, tokens in parts.built_in_tools.items():
        rows[f"built-in tool {name}"] = tokens
    rows["the agent's other context"] = parts.other_context
    for name, tokens in parts.mcp_tools.items():
        label = name.removeprefix("mcp__").replace("__", ": ", 1)  # mcp__git__log -> git: log
        rows[label] = tokens
    return rows | {
        "servers' instructions and notes": parts.mcp_notes,
        "skill listing": parts.skill_listing,
        "project instructions": parts.instructions,
        "cheat sheet": parts.cheat_sheet,
        "the first request": parts.total,
        "of which the tool's own": parts.own,
    }
