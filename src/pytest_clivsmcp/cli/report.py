"""clivsmcp report"""

import argparse
import gc
import sys
from pathlib import Path

from .._util.logs import trial_log
from ..records.base import SetupError
from ..report import FORMATS, Report, write_text
from ..report.side_by_side import SideBySide
from ..run.loading import LoadedRun, kind_of, load_run, narrowed
from .arguments import AddCommand, add_tiers


def register(add_command: AddCommand) -> None:
    parser = add_command(
        "report",
        help="report on a stored run",
        description="With no option, it prints the report and rebuilds the run's report.md. "
        "Several runs are set side by side.",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder")
    add_tiers(parser)
    parser.add_argument(
        "--single-cli-command",
        action="store_true",
        help="count a call of several commands as an escape",
    )
    parser.add_argument("--format", choices=FORMATS, help="default: by --output, else terminal")
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    theirs = parser.add_argument_group("for scripts written for the TypeScript harness")
    theirs.add_argument("--all-tiers", action="store_true", help="cancels --tier")
    for flag in ("--crossover-analysis", "--include-cost"):
        theirs.add_argument(flag, action="store_true", help="always on")
    parser.set_defaults(handler=report)


def report(arguments: argparse.Namespace) -> int:
    # Collecting would go over a large run's objects again and again, and free none.
    gc.disable()
    try:
        return _report(arguments)
    finally:
        gc.enable()


def _check_alike(runs: list[LoadedRun]) -> None:
    kinds = {f"a {kind_of(run.settings)} run of {run.settings.experiment}" for run in runs}
    if len(kinds) > 1:
        raise SetupError(f"only like runs stand side by side, not {' and '.join(sorted(kinds))}")
    if len({run.folder.path for run in runs}) < len(runs):
        raise SetupError("one run is named twice")


def _report(arguments: argparse.Namespace) -> int:
    tiers = [] if arguments.all_tiers else arguments.tier
    wholes = list(map(load_run, arguments.runs))
    runs = [narrowed(run, tiers, single_cli_command=arguments.single_cli_command) for run in wholes]
    _check_alike(runs)
    made, output = Report(runs[0]) if len(runs) == 1 else SideBySide(runs), arguments.output
    if output:
        suffix = output.suffix.lower().removeprefix(".")
        write_text(output, made.render(arguments.format or (suffix if suffix in FORMATS else "md")))
        print(f"report: {output}", file=sys.stderr)
        return 0
    print(made.render(arguments.format or "terminal"), end="")
    is_whole = runs[0] is wholes[0] and not runs[0].settings.imported
    if isinstance(made, Report) and is_whole and not arguments.format:
        try:
            files = made.write_in_folder(["md"])
        except OSError as error:
            trial_log.warning(
                "report.md is not rebuilt in %s: %s", arguments.runs[0], error.strerror
            )
        else:
            print(*(f"\nreport: {file}" for file in files))
    return 0
