"""clivsmcp compare"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..analysis.regression import Change, as_first_set_up, gained_read, regressions, what_changed
from ..records.base import SetupError
from ..report import figures
from ..report.blocks import Block, Heading, Paragraph, Table
from ..report.document import REHEARSAL_NOTICE, self_reported
from ..report.markdown import markdown
from ..report.terminal import terminal_lines
from ..run.loading import LoadedRun, kind_of, load_run
from .arguments import AddCommand, percentage


def register(add_command: AddCommand) -> None:
    parser = add_command("compare", help="fail if a new run is worse than an old one, beyond noise")
    parser.add_argument("old", type=Path, metavar="OLD", help="a run's folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="a run's folder")
    parser.add_argument(
        "--max-increase",
        type=percentage,
        default=0.1,
        metavar="PERCENT",
        help="the rise in tokens that is allowed (default 10%%)",
    )
    parser.add_argument("--format", choices=["terminal", "md"], default="terminal")
    parser.set_defaults(handler=compare)


def compare(arguments: argparse.Namespace) -> int:
    old, new = load_run(arguments.old), load_run(arguments.new)
    if (before := kind_of(old.settings)) != (after := kind_of(new.settings)):
        raise SetupError(
            f"{arguments.old} is a {before} run and {arguments.new} a {after} one: "
            "only runs of one mode, design and back end can be compared"
        )
    now = [as_first_set_up(result, old.settings, new.settings) for result in new.results]
    changes = regressions(old.results, now, arguments.max_increase)
    if not changes:
        raise SetupError("the two runs have no working arm with scored trials of the same task")
    blocks = _blocks(old, new, changes, arguments.max_increase)
    print(markdown(blocks) if arguments.format == "md" else "\n".join(terminal_lines(blocks)))
    if any(change.tokens_rose or change.clean_fell for change in changes):
        return 1
    return 2 if _broken(old, new) else 0


def _cells(run: LoadedRun, *, scored: bool) -> set[str]:
    results = (
        r for r in run.results if r.expect == "pass" and (r.outcome != "error" or not scored)
    )
    return {f"{result.task} in {result.arm}" for result in results}


def _broken(old: LoadedRun, new: LoadedRun) -> list[str]:
    """What used to be scored, and now has nothing but errors."""
    return sorted(_cells(old, scored=True) & _cells(new, scored=False) - _cells(new, scored=True))


def _blocks(
    old: LoadedRun, new: LoadedRun, changes: list[Change], allowed: float
) -> Iterator[Block]:
    yield Heading(f"{new.settings.experiment}: {new.settings.run} against {old.settings.run}", 1)
    if new.settings.mode == "rehearsal":
        yield Paragraph(REHEARSAL_NOTICE)
    yield from self_reported([*old.results, *new.results])
    findings = [finding for change in changes for finding in _findings(change, allowed)]
    if broken := _broken(old, new):
        findings.append(f"CANNOT COMPARE: there are now only errors for {figures.some(broken, 4)}.")
    nothing = f"No regression that the data supports, with a rise of {100 * allowed:g}% allowed."
    if untested := ", ".join(change.arm for change in changes if change.low is None):
        nothing += f" Tokens are not tested for {untested}: that needs two clean trials of a task."
    yield from (Paragraph(finding, lead=True) for finding in findings or [nothing])
    level = figures.level(changes[0].level)
    yield Table(
        ["arm", "tasks", f"tokens, new / old ({level})", "clean before", "clean now"],
        [[c.arm, str(c.tasks), figures.ratio(c), *map(figures.rate, c.clean)] for c in changes],
        labels=1,
    )
    if absent := sorted(_cells(old, scored=True) ^ _cells(new, scored=True)):
        yield Paragraph(
            f"Not compared, as only one run has scored trials: {figures.some(absent, 8)}."
        )
    if errors := sum(result.outcome == "error" for run in (old, new) for result in run.results):
        yield Paragraph(f"Left out: {plural(errors, 'error')}.")
    yield from (Paragraph(f"Left out: {problem}.") for problem in (*old.problems, *new.problems))
    yield Heading("What changed in between")
    if gained := [c.arm for c in changes if gained_read(c.arm, old.settings, new.settings)]:
        yield Paragraph(
            f"Only the new run gave Read to {', '.join(gained)}. Its definition is left out of "
            "the ratio."
        )
    for name, differences in what_changed(
        old.settings, new.settings, (old.results, new.results)
    ).items():
        said = "not recorded" if differences is None else "; ".join(differences) or "no change seen"
        yield Paragraph(f"{name.capitalize()}: {said}.")


def _findings(change: Change, allowed: float) -> Iterator[str]:
    if change.tokens_rose:
        yield (
            f"REGRESSION: {change.arm} uses {figures.times(change.ratio)}x the tokens, "
            f"and at least {figures.times(change.low)}x, where {1 + allowed:g}x is allowed."
        )
    if change.clean_fell:
        before, after = map(figures.out_of, change.clean)
        yield (
            f"REGRESSION: {change.arm} was clean in {before} and now in {after} "
            f"(p = {change.chance:.2g})."
        )
