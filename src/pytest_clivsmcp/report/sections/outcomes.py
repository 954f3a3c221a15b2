"""The sections on how trials ended: their rates, false claims, escapes and errors."""

from collections.abc import Iterator

from ...analysis.summary import Summary
from .. import figures
from ..blocks import Block, Heading, Paragraph, Quote, Table
from .scopes import scope_name, shown_cells


def validity(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm passed and stayed in its surface, and what the rates leave out."""
    yield Heading("Validity" + figures.with_intervals(summary))
    columns = ["trials", "passed", "claimed", "in surface", "clean", "timeouts", "errors"]
    rows = []
    for cell in shown_cells(summary):
        row = [
            scope_name(summary, cell.task, cell.tier),
            cell.arm,
            str(cell.trials),
            figures.rate(cell.passed),
            figures.rate(cell.claimed),
            figures.rate(cell.in_surface),
            figures.rate(cell.clean),
            str(cell.timeouts),
            str(cell.errors),
        ]
        rows.append(row)
    yield Table(["task", "arm", *columns], rows).without_zero_columns()

    if summary.errors:
        yield Paragraph("An error has no score, so it is in no rate or mean.")
    if summary.unpooled:
        tasks = figures.some(summary.unpooled, 5)
        yield Paragraph(
            f"In no tier or total, since not every working arm has a scored trial: {tasks}."
        )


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


def incidents(summary: Summary) -> Iterator[Block]:
    """Quote each escape, each error and each gap in the back end, with the trials that had it."""
    if summary.escapes:
        yield Heading("Escapes")
    for escape in summary.escapes:
        yield Quote(f"{escape.tool} {escape.reason}, in", escape.quote, escape.trials)

    for title, trials_by_text in (("Errors", summary.errors), ("Gaps", summary.gaps)):
        if trials_by_text:
            yield Heading(title)
        for text, trials in trials_by_text.items():
            yield Quote("In", text, trials)
