"""clivsmcp footprint"""

import argparse
import dataclasses
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from .._util.signals import interrupt_on_termination
from ..agents.rehearsal.usage import BYTES_PER_TOKEN
from ..records.base import SetupError
from ..report.blocks import Block, Heading, Paragraph, Table
from ..report.terminal import terminal_lines
from ..run.footprint import Footprint, Start, footprint
from .arguments import (
    AddCommand,
    add_agent_options,
    add_design,
    add_names,
    chosen_arms,
    open_experiment,
)
from .arms import hooks_of, preparation_of

METHOD = (
    f"Tokens are estimates: the bytes of the agent's real requests, at {BYTES_PER_TOKEN} a token."
)


def register(add_command: AddCommand) -> None:
    parser = add_command("footprint", help="show what each arm puts in front of the model, free")
    parser.add_argument("experiment", type=Path, metavar="EXPERIMENT")
    add_names(parser, "--arm", "only these arms")
    parser.add_argument(
        "--max-tokens",
        type=_count,
        metavar="N",
        help="exit with 1 if a tool's own tokens, with everything loaded, are over this",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_agent_options(parser)
    add_design(parser)
    parser.set_defaults(handler=_footprint)


def _count(text: str) -> int:
    if not re.fullmatch(r"\d+([,_]\d{3})*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"give a whole number, such as 5000, not {text!r}")
    return int(text.replace(",", ""))


def _footprint(arguments: argparse.Namespace) -> int:
    experiment = open_experiment(arguments.experiment, arguments.design)
    arms, hooks = chosen_arms(arguments.arm, list(experiment.arms)), hooks_of(experiment)
    preparation = preparation_of(experiment, arms, arguments)
    with interrupt_on_termination(), ThreadPoolExecutor(max_workers=4) as pool:
        readiness = hooks.prepare(preparation)
        for arm, fault in readiness.faults.items():
            raise SetupError(f"arm {arm} cannot start: {fault}")
        preparation = dataclasses.replace(preparation, model=readiness.model)
        found = list(
            pool.map(
                lambda prepared_arm: footprint(
                    preparation, hooks, prepared_arm, can_search=readiness.tool_search
                ),
                preparation.prepared_arms,
            )
        )
    limit = arguments.max_tokens
    over = [each for each in found if limit is not None and each.own_loaded > limit]
    agent = {"name": readiness.name, "version": readiness.version, "model": preparation.model}
    if arguments.json:
        document = {
            "experiment": experiment.name,
            "agent": agent,
            "estimated": True,
            "method": METHOD,
        }
        limits = {"max_tokens": limit, "over": [each.arm for each in over]}
        print(json.dumps(document | {"arms": list(map(asdict, found))} | limits, indent=1))
        return 1 if over else 0
    blocks: list[Block] = [
        Heading(f"Footprint of {experiment.name}", level=1),
        Paragraph(f"{readiness.name} {readiness.version} with {preparation.model}. {METHOD}"),
    ]
    blocks += (block for each in found for block in _blocks(each))
    blocks += (
        Paragraph(
            f"OVER THE LIMIT of {limit:,}: {each.arm} brings about {each.own_loaded:,}.", lead=True
        )
        for each in over
    )
    print(*terminal_lines(blocks), sep="\n")
    return 1 if over else 0


def _blocks(found: Footprint) -> Iterator[Block]:
    modes = {"tool search on": found.tool_search_on, "tool search off": found.tool_search_off}
    columns = {mode: _rows(start) for mode, start in modes.items() if start}
    names = dict.fromkeys(name for rows in columns.values() for name in rows)
    names = {n: None for n in names if any(rows.get(n) for rows in columns.values())}
    table = [[name, *(f"{rows.get(name, 0):,}" for rows in columns.values())] for name in names]
    yield Heading(found.arm)
    yield Table(["estimated tokens", *columns], table, labels=1)
    if found.skill_body:
        yield Paragraph(f"The skill's body adds about {found.skill_body:,} once it is loaded.")
    if found.own_loaded:
        yield Paragraph(f"With everything loaded, the tool brings about {found.own_loaded:,}.")


def _rows(start: Start) -> dict[str, int]:
    own = {
        name.removeprefix("mcp__").replace("__", ": ", 1): n for name, n in start.mcp_tools.items()
    }
    notes = {
        "servers' instructions and notes": start.mcp_notes,
        "skill listing": start.skill_listing,
    }
    return {
        "system prompt": start.system_prompt,
        **{f"built-in tool {name}": size for name, size in start.built_in_tools.items()},
        "the agent's other context": start.other_context,
        **own,
        **notes,
        "cheat sheet": start.cheat_sheet,
        "the first request": start.total,
        "of which the tool's own": start.own,
    }
