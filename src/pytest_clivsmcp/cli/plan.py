"""`clivsmcp plan`: estimate, from a small run, how many more trials an answer needs."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from ..analysis.forecast import MOST_TRIALS, Forecast, to_narrow
from ..analysis.summary import summarise
from ..analysis.verdict import matchings
from ..records.base import SetupError
from ..report import figures
from ..report.answer import decision
from ..report.blocks import Block, Heading, Paragraph, Table, terminal_lines
from ..report.notices import REHEARSAL_NOTICE, self_reported
from ..run.loading import load_run
from . import ABOUT_ARM, ABOUT_TRIAL
from .arguments import percentage, refuse_replay

SUMMARY = "estimate the trials, dollars and time that an answer needs"
DESCRIPTION = (
    "Estimate from a small first run, the pilot, how many more trials it will take to tell two "
    f"arms apart, and their dollars and time. {ABOUT_ARM} {ABOUT_TRIAL}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="PILOT", help="the pilot run's folder")
    parser.add_argument(
        "--precision",
        type=percentage,
        default=0.1,
        metavar="PERCENT",
        help="how closely you want to know the ratio of two arms' tokens (default: within 10%%)",
    )
    parser.add_argument(
        "-n",
        "--workers",
        type=int,
        default=1,
        help="how many trials you will run at once, as with pytest's -n (default: 1)",
    )


def main(arguments: argparse.Namespace) -> int:
    """Print a plan for each two arms that the pilot compares."""
    if arguments.workers < 1 or arguments.precision == 0:
        raise SetupError("--workers and --precision must be above 0")
    pilot = load_run(arguments.run)
    refuse_replay(pilot.settings)
    comparisons = matchings(pilot.settings, pilot.results)
    if not comparisons:
        raise SetupError(
            f"{arguments.run} has no two working arms to compare: add one to the pilot"
        )
    blocks: list[Block] = [Heading(f"Plan from the pilot {pilot.settings.run}", 1)]
    if pilot.settings.mode == "rehearsal":
        blocks.append(
            Paragraph(f"{REHEARSAL_NOTICE} A script hardly varies, so a model needs more.")
        )
    blocks += self_reported(pilot.results)
    summary = summarise(pilot.settings, pilot.results)
    for (matching, alpha), comparison in zip(comparisons.items(), summary.comparisons, strict=True):
        blocks.append(Heading(f"{matching.a} / {matching.b}"))
        blocks.append(decision(comparison.answer, summary))
        to_bound = to_narrow(matching, alpha / pilot.settings.looks, arguments.precision)
        blocks += _plan(comparison.verdict.forecast, to_bound, arguments)
    print("\n".join(terminal_lines(blocks)))
    return 0


def _plan(
    to_tell: Forecast | None, to_bound: Forecast | None, arguments: argparse.Namespace
) -> Iterator[Block]:
    """Yield what it would take to learn more about two arms, with a row for each question."""
    goals = {
        "success": "which is right more often",
        "tokens": "which uses fewer tokens",
        "precision": f"the ratio of tokens within {100 * arguments.precision:g}%",
    }
    workers = arguments.workers
    rows = [
        [
            goals[str(forecast.settles)],
            f"over {forecast.per_task}"
            if forecast.per_task >= MOST_TRIALS
            else str(forecast.per_task),
            f"{forecast.trials:,}",
            figures.dollars(forecast.dollars),
            figures.duration(forecast.seconds and forecast.seconds / workers),
        ]
        for forecast in filter(None, [to_tell, to_bound])
    ]
    if to_bound is None:
        yield Paragraph("For tokens, the pilot needs two pairs that both arms passed: add trials.")
    if rows:
        header = ["to tell", "--trials", "more trials", "dollars", f"time at -n {workers}"]
        yield Table(header, rows, labels=1)
        yield Paragraph("These are for the two arms, added to the pilot with the same --run.")
