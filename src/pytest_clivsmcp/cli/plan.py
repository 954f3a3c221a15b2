"""clivsmcp plan"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..analysis.forecast import MOST_TRIALS, Forecast, to_narrow
from ..analysis.pairs import Matching
from ..analysis.verdict import Verdict, alpha_for, judge, matchings
from ..records.base import SetupError
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table
from ..report.document import REHEARSAL_NOTICE, self_reported
from ..report.terminal import terminal_lines
from ..run.loading import load_run
from .arguments import AddCommand, percentage


def register(add_command: AddCommand) -> None:
    parser = add_command("plan", help="estimate the trials, dollars and time that an answer needs")
    parser.add_argument("run", type=Path, metavar="PILOT", help="a run's folder")
    parser.add_argument(
        "--precision",
        type=percentage,
        default=0.1,
        metavar="PERCENT",
        help="how far the interval may reach from the ratio (default 10%%)",
    )
    parser.add_argument("-n", "--workers", type=int, default=1, help="trials at once (default 1)")
    parser.set_defaults(handler=plan)


def plan(arguments: argparse.Namespace) -> int:
    if arguments.workers < 1 or not arguments.precision:
        raise SetupError("--workers and --precision must be above 0")
    run = load_run(arguments.run)
    each = matchings(run.results, run.settings.arm_order)
    if not each:
        raise SetupError(
            f"{arguments.run} has no two working arms to compare: add one to the pilot"
        )
    blocks: list[Block] = [Heading(f"Plan from the pilot {run.settings.run}", 1)]
    if run.settings.mode == "rehearsal":
        blocks.append(
            Paragraph(f"{REHEARSAL_NOTICE} A script hardly varies, so a model needs more.")
        )
    blocks += self_reported(run.results)
    for matching in each:
        alpha = alpha_for(len(each), run.settings.looks)
        blocks += _plan(matching, alpha, arguments.precision, arguments.workers)
    print("\n".join(terminal_lines(blocks)))
    return 0


def _plan(matching: Matching, alpha: float, precision: float, workers: int) -> Iterator[Block]:
    verdict = judge(matching, alpha)
    yield Heading(f"{matching.a} / {matching.b}")
    narrow = to_narrow(matching, alpha, precision)
    if not (narrow or verdict.forecast or verdict.right_more_often):
        yield Paragraph("The pilot needs at least two pairs that both arms passed: add trials.")
        return
    yield Paragraph(_standing(verdict))
    goals = {"a verdict": verdict.forecast, f"the ratio within {100 * precision:g}%": narrow}
    if not any(goals.values()):
        return
    yield Table(
        ["for", "--trials", "more trials", "dollars", f"time at -n {workers}"],
        [[goal, *_row(forecast, workers)] for goal, forecast in goals.items() if forecast],
        labels=1,
    )
    yield Paragraph("The figures are for these two arms, added to the pilot with the same --run.")


def _standing(verdict: Verdict) -> str:
    """What the pilot shows, and what a verdict still waits for."""
    of_a, of_b = map(figures.out_of, verdict.success.passed)
    so_far = f"So far {verdict.a} was right in {of_a} and {verdict.b} in {of_b}"
    if (ratio := verdict.leading).ratio:
        tokens = "tokens, like for like," if verdict.like_for_like else "tokens"
        so_far += (
            f", and {tokens} are {figures.ratio(ratio)} in {plural(ratio.pairs, 'passed pair')}"
        )
    if verdict.success.is_open:
        return f"{so_far}. The verdict waits to see whether one is right more often."
    if verdict.kind == "set_up" and not verdict.right_more_often:
        return f"{so_far}, but the other way as measured: run with --design deployed."
    if verdict.is_settled:
        return f"{so_far}, which is a verdict already."
    if verdict.kind == "disagreement":
        return f"{so_far}, but all pairs point the other way, so there is no verdict."
    return f"{so_far}."


def _row(forecast: Forecast, workers: int) -> list[str]:
    seconds = forecast.seconds and forecast.seconds / workers
    per_task = f"{'over ' * (forecast.per_task >= MOST_TRIALS)}{forecast.per_task}"
    return [
        per_task,
        f"{forecast.trials:,}",
        figures.dollars(forecast.dollars),
        figures.duration(seconds),
    ]
