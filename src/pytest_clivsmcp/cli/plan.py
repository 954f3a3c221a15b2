"""`clivsmcp plan`: estimate, from a small run, how many more trials an answer needs."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..analysis.forecast import MOST_TRIALS, Forecast, to_narrow
from ..analysis.pairs import Matching
from ..analysis.verdict import Verdict, alpha_for, compute_verdict, matchings
from ..records.base import SetupError
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table
from ..report.notices import REHEARSAL_NOTICE, self_reported
from ..report.terminal import terminal_lines
from ..run.loading import load_run
from . import glossary
from .arguments import percentage
from .inputs import refuse_replay

SUMMARY = "estimate the trials, dollars and time that an answer needs"
DESCRIPTION = (
    "Estimate from a small first run, the pilot, how many more trials it will take to tell two "
    f"arms apart, and their dollars and time. {glossary.ARM} {glossary.TRIAL}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp plan`."""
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
    comparisons = matchings(pilot.results, pilot.settings.arm_order)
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
    alpha = alpha_for(len(comparisons), pilot.settings.looks)
    for matching in comparisons:
        blocks += _plan_for_two_arms(matching, alpha, arguments.precision, arguments.workers)
    print("\n".join(terminal_lines(blocks)))
    return 0


def _plan_for_two_arms(
    matching: Matching, alpha: float, precision: float, workers: int
) -> Iterator[Block]:
    """Yield what the pilot shows of two arms, and what it takes to learn more."""
    verdict = compute_verdict(matching, alpha)
    yield Heading(f"{matching.a} / {matching.b}")
    precision_forecast = to_narrow(matching, alpha, precision)
    rows = []
    if verdict.forecast is not None:
        rows.append(_forecast_row("a verdict", verdict.forecast, workers))
    if precision_forecast is not None:
        goal = f"the ratio within {100 * precision:g}%"
        rows.append(_forecast_row(goal, precision_forecast, workers))

    if not rows and not verdict.right_more_often:
        yield Paragraph("The pilot needs at least two pairs that both arms passed: add trials.")
        return
    yield Paragraph(_describe_pilot(verdict))
    if not rows:
        return
    header = ["for", "--trials", "more trials", "dollars", f"time at -n {workers}"]
    yield Table(header, rows, labels=1)
    yield Paragraph("The figures are for these two arms, added to the pilot with the same --run.")


def _describe_pilot(verdict: Verdict) -> str:
    """Say what the pilot shows, and what a verdict still waits for."""
    passes_of_a, passes_of_b = verdict.success.passed
    so_far = (
        f"So far {verdict.a} was right in {figures.out_of(passes_of_a)} "
        f"and {verdict.b} in {figures.out_of(passes_of_b)}"
    )
    token_ratio = verdict.leading
    if token_ratio.ratio:
        measure = "tokens, like for like," if verdict.like_for_like else "tokens"
        pairs = plural(token_ratio.pairs, "passed pair")
        so_far += f", and {measure} are {figures.ratio(token_ratio)} in {pairs}"

    if verdict.success.is_open:
        return f"{so_far}. The verdict waits to see whether one is right more often."
    if verdict.kind == "set_up" and not verdict.right_more_often:
        return f"{so_far}, but the other way as measured: run with --design deployed."
    if verdict.is_settled:
        return f"{so_far}, which is a verdict already."
    if verdict.kind == "disagreement":
        return f"{so_far}, but all pairs point the other way, so there is no verdict."
    return f"{so_far}."


def _forecast_row(goal: str, forecast: Forecast, workers: int) -> list[str]:
    """Return the table's row for one goal."""
    trials_per_task = str(forecast.per_task)
    if forecast.per_task >= MOST_TRIALS:
        trials_per_task = f"over {trials_per_task}"
    seconds = forecast.seconds
    if seconds:
        seconds /= workers
    return [
        goal,
        trials_per_task,
        f"{forecast.trials:,}",
        figures.dollars(forecast.dollars),
        figures.duration(seconds),
    ]
