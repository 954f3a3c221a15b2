"""clivsmcp report"""

import argparse
import gc
import sys
from pathlib import Path

from ..loading import load_run, narrowed
from ..logs import trial_log
from ..report import FORMATS, Report, write_text
from .arguments import AddCommand, add_run, add_tiers


def register(add_command: AddCommand) -> None:
    parser = add_command(
        "report",
        help="report on a stored run",
        description="With no option, it prints the report and rebuilds the run's report.md.",
    )
    add_run(parser)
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


def _report(arguments: argparse.Namespace) -> int:
    whole = load_run(arguments.run)
    tiers = [] if arguments.all_tiers else arguments.tier
    run = narrowed(whole, tiers, single_cli_command=arguments.single_cli_command)
    made, output = Report(run), arguments.output
    if output:
        suffix = output.suffix.lower().removeprefix(".")
        write_text(output, made.render(arguments.format or (suffix if suffix in FORMATS else "md")))
        print(f"report: {output}", file=sys.stderr)
        return 0
    print(made.render(arguments.format or "terminal"), end="")
    if run is whole and not (arguments.format or run.settings.imported):
        try:
            files = made.write_in_folder(["md"])
        except OSError as error:
            trial_log.warning("report.md is not rebuilt in %s: %s", arguments.run, error.strerror)
        else:
            print(*(f"\nreport: {file}" for file in files))
    return 0
