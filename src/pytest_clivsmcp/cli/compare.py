"""`clivsmcp compare`: fail if a new run is worse than an old one."""

import argparse
from pathlib import Path

from ..analysis.gate import Side, compare_runs
from ..records.base import SetupError
from ..records.run import RunSettings
from ..report.blocks import markdown, terminal_lines
from ..report.gate import gate_blocks, gate_json
from ..run.loading import counted_by_tool, kind_of, load_run
from . import ABOUT_ARM
from .arguments import percentage

SUMMARY = "fail if a new run is worse than an old one, and say why"
DESCRIPTION = (
    "Compare two runs of one mode, or a live run and its replay, arm by arm. Exits with 1 if an "
    "arm or its tool uses more tokens than is allowed, or if it has fewer clean trials; between "
    "live runs, by more than chance explains. Exits with 2 if the runs cannot be compared, "
    "or if errors and missing trials could hide a regression. "
    f"{ABOUT_ARM} A trial is clean if it passed and the agent kept to the arm's tools."
)

_EXIT_CODES = {"passed": 0, "regression": 1, "cannot_tell": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="the earlier run's folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="the later run's folder")
    parser.add_argument(
        "--max-increase",
        type=percentage,
        default=0.1,
        metavar="PERCENT",
        help="the rise in tokens that is allowed (default: 10%%)",
    )
    parser.add_argument(
        "--format",
        choices=["terminal", "md", "json"],
        default="terminal",
        help="print plain text, Markdown or JSON (default: terminal)",
    )


def main(arguments: argparse.Namespace) -> int:
    old = load_run(arguments.old)
    new = load_run(arguments.new)
    _require_comparable(old.settings, new.settings, arguments)
    before = Side(old.settings, counted_by_tool(old))
    after = Side(new.settings, counted_by_tool(new))
    gate = compare_runs(before, after, arguments.max_increase)
    if not gate.changes:
        raise SetupError("the two runs have no working arm with scored trials of the same task")
    problems = [*old.problems, *new.problems]
    if arguments.format == "json":
        print(gate_json(gate, problems))
    elif arguments.format == "md":
        print(markdown(gate_blocks(gate, problems)))
    else:
        print("\n".join(terminal_lines(gate_blocks(gate, problems))))
    return _EXIT_CODES[gate.outcome]


def _require_comparable(old: RunSettings, new: RunSettings, arguments: argparse.Namespace) -> None:
    """The runs must be of one kind, or the new one must replay the old."""
    is_replay_of_old = new.mode == "replay" and old.mode == "live"
    as_recorded = new.model_copy(update={"mode": "live"}) if is_replay_of_old else new
    if kind_of(old) != kind_of(as_recorded):
        raise SetupError(
            f"{arguments.old} is a {kind_of(old)} run and {arguments.new} a {kind_of(new)} one: "
            "only runs of one mode, design and back end can be compared, or a live run and then "
            "its replay"
        )
    if new.replay_of is None:
        return
    recording = old.replay_of or old
    if (recording.run, recording.updated_at) != (new.replay_of.run, new.replay_of.updated_at):
        raise SetupError(
            f"{arguments.new} replays another recording than {arguments.old}, or one that has "
            "grown since: replay it again"
        )
