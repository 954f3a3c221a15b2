"""`clivsmcp report`: report on stored runs. The `report` package does the rendering."""

import argparse
import gc
import sys
from pathlib import Path

from .._util.logs import trial_log
from .._util.text import without_ci_commands
from ..records.base import SetupError
from ..report.document import FORMATS, Report, write_text
from ..report.side_by_side import SideBySide
from ..run.loading import LoadedRun, is_own_run, kind_of, load_run, narrow_run
from . import ABOUT_ARM
from .arguments import add_tiers

SUMMARY = "report on a stored run"
DESCRIPTION = (
    "Report how often each arm of a stored run passed, and its tokens, time and cost. With no "
    "option, it prints the report, and rebuilds report.md if the run is your own and is in its "
    f"experiment's folder. Several runs are set side by side. {ABOUT_ARM}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder")
    add_tiers(parser)
    parser.add_argument(
        "--single-cli-command",
        action="store_true",
        help="count a shell call of several commands as an escape: a breach of the arm's rules",
    )
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="the report's format (default: terminal; with --output, the file's ending or else md)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="write the report to this file (default: standard output)",
    )
    legacy = parser.add_argument_group("for scripts written for the TypeScript harness")
    legacy.add_argument("--all-tiers", action="store_true", help="ignore --tier")
    for flag in ("--crossover-analysis", "--include-cost"):
        legacy.add_argument(flag, action="store_true", help="does nothing: this is always on")


def main(arguments: argparse.Namespace) -> int:
    # The garbage collector would go over a large run's objects again and again, and free none.
    gc.disable()
    try:
        _make_report(arguments)
    finally:
        gc.enable()
    return 0


def _make_report(arguments: argparse.Namespace) -> None:
    tiers = [] if arguments.all_tiers else arguments.tier
    whole_runs = [load_run(path) for path in arguments.runs]
    runs = [
        narrow_run(run, tiers, single_cli_command=arguments.single_cli_command)
        for run in whole_runs
    ]
    _check_comparable(runs)
    report: Report | SideBySide = Report(runs[0]) if len(runs) == 1 else SideBySide(runs)

    output: Path | None = arguments.output
    if output is not None:
        ending = output.suffix.lower().removeprefix(".")
        format_of_file = ending if ending in FORMATS else "md"
        write_text(output, report.render(arguments.format or format_of_file))
        print(f"report: {output}", file=sys.stderr)
        return
    text = report.render(arguments.format or "terminal")
    if arguments.format in ("md", "csv"):  # these quote agents, and may be printed in a CI log
        text = without_ci_commands(text)
    print(text, end="")

    if arguments.format or not isinstance(report, Report):
        return
    # `narrow_run` returns the same run if no option applies.
    run = runs[0]
    if (
        run is not whole_runs[0]
        or run.settings.imported
        or not is_own_run(run.folder, run.settings)
    ):
        return
    try:
        files = report.write_in_folder(["md"])
    except OSError as error:  # a run in a read-only folder can still be reported on
        trial_log.warning("report.md is not rebuilt in %s: %s", arguments.runs[0], error.strerror)
    else:
        print(" ".join(f"\nreport: {file}" for file in files))


def _check_comparable(runs: list[LoadedRun]) -> None:
    """They must be different runs of one experiment, and of one kind."""
    kinds = {f"a {kind_of(run.settings)} run of {run.settings.experiment}" for run in runs}
    if len(kinds) > 1:
        given = " and ".join(sorted(kinds))
        raise SetupError(f"runs must be of one kind and experiment, but these are {given}")
    folders = {run.folder.path for run in runs}
    if len(folders) < len(runs):
        raise SetupError("one run is named twice")
