"""clivsmcp audit"""

import argparse
import json
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from .._util.text import one_line
from ..agents.hooks import Hooks
from ..config.arm import default_tools
from ..records.base import Kind, Mode, SetupError
from ..records.result import Agent
from ..records.surface import ANY_SKILL, Surface
from ..report.terminal import WIDTH, wrap
from ..run.abandoned import stored_hooks
from ..scoring.measures import judge_calls, measure_usage
from ..store.run_folder import RunFolder
from ..store.transcripts import Lines
from .arguments import AddCommand, add_names
from .follow import follow, next_transcript, wait_for


def register(add_command: AddCommand) -> None:
    parser = add_command(
        "audit",
        help="measure a transcript and judge each of its calls",
        description="With neither --commands nor --server, a transcript in a run's folder is "
        "judged as its own arm, and any other as a baseline.",
    )
    parser.add_argument("transcript", type=Path, metavar="TRANSCRIPT", help="an agent's stream")
    add_names(parser, "--commands", "judge it as a cli arm of these programs")
    add_names(parser, "--server", "judge it as an mcp arm of these servers")
    add_names(parser, "--helpers", "further programs that are in surface")
    add_names(parser, "--forbid", "MCP tools or subcommands that are not")
    parser.add_argument("--single-cli-command", action="store_true", help="one command a call")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument(
        "--follow",
        action="store_true",
        help="show calls and results as they arrive; for a run's folder, its newest trial's",
    )
    parser.set_defaults(handler=audit)


def audit(arguments: argparse.Namespace) -> int:
    file: Path = arguments.transcript.resolve()
    if arguments.follow and (file / "run.json").is_file():
        print(file := next_transcript(RunFolder(file)), flush=True)
    if arguments.follow:
        wait_for(file)
    if not file.is_file():
        raise SetupError(
            f"{arguments.transcript} is not a file: name a transcript, "
            "such as RUN/transcripts/ARM/TASK/1.jsonl"
        )
    surface, hooks, mode, agent = _context(arguments, file)
    if arguments.follow:
        follow(file, surface, hooks)
    transcript = hooks.parse(Lines(file))
    error = transcript.error
    if not (transcript.offer or transcript.turns or transcript.tool_calls or transcript.ending):
        error = error or "the file holds no agent's events: it should be JSON lines, in UTF-8"
    found = to_jsonable_python(measure_usage(transcript, mode, agent))
    found |= to_jsonable_python(judge_calls(transcript, surface, hooks.classify))
    found |= {"error": error, "ending": transcript.ending, "judged_as": surface.kind}
    if arguments.json:
        print(json.dumps(found, indent=1))
        return 0
    if not arguments.follow:
        _print_calls(found)
    _print_facts(found, mode)
    return 0


def _context(
    arguments: argparse.Namespace, file: Path
) -> tuple[Surface, Hooks, Mode, Agent | None]:
    kind: Kind = "cli" if arguments.commands else "mcp" if arguments.server else "baseline"
    surface = Surface(
        kind=kind,
        tools=default_tools(kind),
        commands=arguments.commands,
        servers=arguments.server,
        skill=ANY_SKILL if kind == "cli" else None,
    )
    hooks = Hooks()
    mode: Mode = "live"
    agent = None
    if folder := next((p for p in file.parents[3:6] if (p / "run.json").is_file()), None):
        run = RunFolder(folder)
        settings = run.settings()
        hooks, mode, agent = stored_hooks(run, settings), settings.mode, settings.agent
        if kind == "baseline" and (arm := settings.arms.get(file.relative_to(folder).parts[1])):
            surface = arm.surface
    stricter = {
        "helpers": surface.helpers + arguments.helpers,
        "forbid": surface.forbid + arguments.forbid,
        "single_cli_command": surface.single_cli_command or arguments.single_cli_command,
    }
    return surface.model_copy(update=stricter), hooks, mode, agent


def _print_calls(found: dict[str, Any]) -> None:
    for number, call in enumerate(found["tool_calls"], 1):
        print(
            one_line(f"{number:>3}  {call['verdict']:<8}  {call['name']}  {call['quote']}", WIDTH)
        )
        print(*wrap(call["reason"], indent=" " * 15), sep="\n")


def _print_facts(found: dict[str, Any], mode: Mode) -> None:
    facts = {
        "judged as": found["judged_as"],
        "in surface": "yes" if found["in_surface"] else "no",
        "used": " and ".join(found["used"]) or "neither a CLI nor a server",
        "single command": "yes" if found["single_command"] else "no",
        "turns": found["turns"],
        "tokens": found["tokens"] and _tokens(found["tokens"], mode),
        "context": found["start_context"]
        and f"{found['start_context']:,} at the start, {found['peak_context']:,} at its peak",
        "cost": None if found["cost_usd"] is None else f"${found['cost_usd']:.4f}",
        "ending": found["ending"] or "cut short",
        "claim": found["claim"] or "none",
        "error": found["error"] or "none",
    }
    print()
    for name, value in facts.items():
        print(one_line(f"{name + ':':<16}{'unknown' if value is None else value}", 400))


def _tokens(tokens: dict[str, Any], mode: Mode) -> str:
    kinds = ("input", "output", "cache_read", "cache_write")
    parts = ", ".join(f"{tokens[kind]:,} {kind.replace('_', ' ')}" for kind in kinds)
    label = "rehearsal estimate " if mode == "rehearsal" else "" if tokens["exact"] else "at least "
    return f"{label}{tokens['total']:,} ({parts})"
