"""`clivsmcp compare`: fail if a new run is worse than an old one."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..analysis.regression import (
    Change,
    gained_read,
    regressions,
    what_changed,
    without_read_tokens,
)
from ..records.base import SetupError
from ..records.result import Result
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table
from ..report.document import REHEARSAL_NOTICE, self_reported
from ..report.markdown import markdown
from ..report.terminal import terminal_lines
from ..run.loading import LoadedRun, kind_of, load_run
from . import glossary
from .arguments import percentage

SUMMARY = "fail if a new run is worse than an old one, beyond noise"
DESCRIPTION = (
    "Compare two runs arm by arm. Exits with 1 if an arm uses more tokens than is allowed, or has "
    "fewer clean trials, by more than chance explains; and with 2 if the runs cannot be compared. "
    f"{glossary.ARM} A trial is clean if it passed and the agent kept to the arm's tools."
)

_EXIT_REGRESSION = 1
_EXIT_CANNOT_COMPARE = 2
# How many "TASK in ARM" names a sentence lists before it only counts the rest.
_MOST_BROKEN_LISTED = 4
_MOST_UNMATCHED_LISTED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp compare`."""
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
        choices=["terminal", "md"],
        default="terminal",
        help="print plain text or Markdown (default: terminal)",
    )


def main(arguments: argparse.Namespace) -> int:
    """Print the comparison. Return 1 on a regression, or else 2 if a task has only errors."""
    old = load_run(arguments.old)
    new = load_run(arguments.new)
    old_kind = kind_of(old.settings)
    new_kind = kind_of(new.settings)
    if old_kind != new_kind:
        raise SetupError(
            f"{arguments.old} is a {old_kind} run and {arguments.new} a {new_kind} one: "
            "only runs of one mode, design and back end can be compared"
        )
    new_results = [
        without_read_tokens(result, old.settings, new.settings) for result in new.results
    ]
    changes = regressions(old.results, new_results, arguments.max_increase)
    if not changes:
        raise SetupError("the two runs have no working arm with scored trials of the same task")

    blocks = _comparison(old, new, changes, arguments.max_increase)
    if arguments.format == "md":
        print(markdown(blocks))
    else:
        print("\n".join(terminal_lines(blocks)))

    if any(change.tokens_rose or change.clean_fell for change in changes):
        return _EXIT_REGRESSION
    if _broken_tasks(old, new):
        return _EXIT_CANNOT_COMPARE
    return 0


def _task_names(results: list[Result]) -> set[str]:
    """Return "TASK in ARM" for each of these results whose arm is expected to pass."""
    return {f"{result.task} in {result.arm}" for result in results if result.expect == "pass"}


def _scored_tasks(run: LoadedRun) -> set[str]:
    """Return "TASK in ARM" wherever the run has a trial that is not an error."""
    return _task_names([result for result in run.results if result.outcome != "error"])


def _broken_tasks(old: LoadedRun, new: LoadedRun) -> list[str]:
    """Return "TASK in ARM" wherever the old run was scored and the new one has only errors."""
    only_errors = _task_names(new.results) - _scored_tasks(new)
    return sorted(_scored_tasks(old) & only_errors)


def _comparison(
    old: LoadedRun, new: LoadedRun, changes: list[Change], max_increase: float
) -> Iterator[Block]:
    """Yield the whole output, from its title on."""
    yield Heading(f"{new.settings.experiment}: {new.settings.run} against {old.settings.run}", 1)
    if new.settings.mode == "rehearsal":
        yield Paragraph(REHEARSAL_NOTICE)
    yield from self_reported([*old.results, *new.results])
    for conclusion in _conclusions(changes, _broken_tasks(old, new), max_increase):
        yield Paragraph(conclusion, lead=True)
    yield _table_of_arms(changes)
    yield from _what_was_left_out(old, new)
    yield from _what_changed_in_between(old, new, changes)


def _conclusions(changes: list[Change], broken_tasks: list[str], max_increase: float) -> list[str]:
    """Return a sentence for each thing that got worse, or else one that says that nothing did."""
    sentences: list[str] = []
    for change in changes:
        sentences += _describe_regressions(change, max_increase)
    if broken_tasks:
        listed = figures.some(broken_tasks, _MOST_BROKEN_LISTED)
        sentences.append(f"CANNOT COMPARE: there are now only errors for {listed}.")
    if sentences:
        return sentences

    sentence = (
        f"No regression that the data supports, with a rise of {100 * max_increase:g}% allowed."
    )
    untested_arms = ", ".join(change.arm for change in changes if change.low is None)
    if untested_arms:
        sentence += (
            f" Tokens are not tested for {untested_arms}: that needs two clean trials of a task."
        )
    return [sentence]


def _describe_regressions(change: Change, max_increase: float) -> Iterator[str]:
    """Yield a sentence for each way in which one arm got worse."""
    if change.tokens_rose:
        yield (
            f"REGRESSION: {change.arm} uses {figures.times(change.ratio)}x the tokens, "
            f"and at least {figures.times(change.low)}x, where {1 + max_increase:g}x is allowed."
        )
    if change.clean_fell:
        clean_before, clean_now = change.clean
        yield (
            f"REGRESSION: {change.arm} was clean in {figures.out_of(clean_before)} "
            f"and now in {figures.out_of(clean_now)} (p = {change.chance:.2g})."
        )


def _table_of_arms(changes: list[Change]) -> Table:
    """Make a table with each arm's ratio of tokens and its two clean rates."""
    confidence = figures.level(changes[0].level)
    header = ["arm", "tasks", f"tokens, new / old ({confidence})", "clean before", "clean now"]
    rows = []
    for change in changes:
        clean_rates = [figures.rate(rate) for rate in change.clean]
        rows.append([change.arm, str(change.tasks), figures.ratio(change), *clean_rates])
    return Table(header, rows, labels=1)


def _what_was_left_out(old: LoadedRun, new: LoadedRun) -> Iterator[Block]:
    """Yield a paragraph on each kind of trial that is not in the comparison."""
    in_only_one_run = sorted(_scored_tasks(old) ^ _scored_tasks(new))
    if in_only_one_run:
        listed = figures.some(in_only_one_run, _MOST_UNMATCHED_LISTED)
        yield Paragraph(f"Not compared, as only one run has scored trials: {listed}.")
    error_count = sum(result.outcome == "error" for result in [*old.results, *new.results])
    if error_count:
        yield Paragraph(f"Left out: {plural(error_count, 'error')}.")
    for problem in [*old.problems, *new.problems]:
        yield Paragraph(f"Left out: {problem}.")


def _what_changed_in_between(
    old: LoadedRun, new: LoadedRun, changes: list[Change]
) -> Iterator[Block]:
    """Yield the section on how the two runs' settings differ, which may explain a regression."""
    yield Heading("What changed in between")
    arms = [change.arm for change in changes]
    arms_given_read = [arm for arm in arms if gained_read(arm, old.settings, new.settings)]
    if arms_given_read:
        yield Paragraph(
            f"Only the new run gave Read to {', '.join(arms_given_read)}. Its definition is left "
            "out of the ratio."
        )
    differences_by_topic = what_changed(old.settings, new.settings, (old.results, new.results))
    for topic, differences in differences_by_topic.items():
        if differences is None:
            description = "not recorded"
        else:
            description = "; ".join(differences) or "no change seen"
        yield Paragraph(f"{topic.capitalize()}: {description}.")
