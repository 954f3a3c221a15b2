"""The sections on how trials ended: their rates, false claims, escapes and errors."""

from collections.abc import Iterator

from ..._util.text import plural
from ...analysis.summary import Summary
from .. import figures
from ..blocks import Block, Heading, Paragraph, Quote, Table
from .scopes import scope_name, shown_cells


def validity(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm passed and stayed in its surface, and what the rates leave out."""
    yield Heading("Validity, with 95% intervals")
    header = ["task", "arm", "trials", "passed", "in surface", "clean", "timeouts", "errors"]
    rows = []
    for cell in shown_cells(summary):
        row = [
            scope_name(summary, cell.task, cell.tier),
            cell.arm,
            str(cell.trials),
            figures.rate(cell.passed),
            figures.rate(cell.in_surface),
            figures.rate(cell.clean),
            str(cell.timeouts),
            str(cell.errors),
        ]
        rows.append(row)
    yield Table(header, rows)

    if summary.errors:
        yield Paragraph("Errors were not the agent's doing, and are in no rate or mean.")
    if summary.unpooled:
        tasks = figures.some(summary.unpooled, 5)
        yield Paragraph(
            f"In no tier or total, since not every working arm has a scored trial: {tasks}."
        )
    if summary.missing:
        missing = plural(summary.missing, "trial")
        if summary.settings.looks > 1:  # the stop rule may end a run early
            yield Paragraph(f"Not run under the ceiling: {missing}.")
        else:
            yield Paragraph(f"Asked for but without a result: {missing}.")
    if summary.solved_without_tools:
        trials = figures.some(summary.solved_without_tools)
        yield Paragraph(f"Solvable without tools, as an arm expected to fail passed: {trials}.")


def claims(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm claimed a success that the checks did not find."""
    if not any(totals.false_claims.total for totals in summary.totals):
        return
    yield Heading("Claims of success, against the checks")
    rows = []
    for totals in summary.totals:
        false_claims = totals.false_claims
        rows.append([totals.arm, str(false_claims.total), figures.rate(false_claims)])
    yield Table(["arm", "claimed success", "but failed"], rows, labels=1)
    if summary.false_claims:
        yield Paragraph(f"Claimed, but failed: {figures.some(summary.false_claims, 5)}.")


def incidents(summary: Summary) -> Iterator[Block]:
    """Quote each escape, each error and each gap in the back end, with the trials that had it."""
    yield Heading("Escapes")
    for escape in summary.escapes:
        caption = f"{escape.tool} {escape.reason}, in {figures.some(escape.trials)}:"
        yield Quote(caption, escape.quote)
    if not summary.escapes:
        yield Paragraph("No call left its arm's surface.")

    for title, trials_by_text in (("Errors", summary.errors), ("Gaps", summary.gaps)):
        if trials_by_text:
            yield Heading(title)
        for text, trials in trials_by_text.items():
            yield Quote(f"{figures.some(trials)}:", text)
