"""The sections that are read first: the answer, a row for each arm, and what went wrong."""

from collections.abc import Iterator

from ..._util.text import one_line, plural
from ...analysis.results import by_arm, grouped
from ...analysis.summary import Summary
from ...records.result import Result
from .. import figures
from ..answer import answers, reasons
from ..blocks import Block, Heading, Paragraph, Table
from ..notices import mode_notices, self_reported, twins, unknown_model
from .sizes import crossovers_in_brief
from .usage import spent_sentence

_CAUSE_LIMIT = 110
_MOST_NAMED = 3


def overview(summary: Summary) -> Iterator[Block]:
    """Yield the title, the answer and its figures, and what a reader must know to trust them."""
    settings = summary.settings
    yield Heading(f"{settings.experiment}, run {settings.run} ({settings.mode})", level=1)
    if not summary.results:
        yield Paragraph("No trial has a result yet.")
        yield from _caveats(summary)
        return
    for sentence in answers(summary):
        yield Paragraph(sentence, lead=True)
    yield from crossovers_in_brief(summary)
    yield _table_of_arms(summary)
    yield Paragraph(" ".join([*_basis(summary), *reasons(summary)]))
    if settings.mode == "live":
        yield Paragraph(spent_sentence(summary))
    yield from mode_notices(settings, summary.results, _MOST_NAMED)
    yield from _caveats(summary)


def _table_of_arms(summary: Summary) -> Table:
    """Return a row for each arm, with its means over the tasks that every working arm ran."""
    cells = {cell.arm: cell for cell in summary.cells if cell.task is None and cell.tier is None}
    rows = []
    results_by_arm = by_arm(summary.results)
    for arm in dict.fromkeys([*cells, *results_by_arm]):
        cell = cells.get(arm)
        name = arm
        if results_by_arm[arm][0].expect == "fail":
            name += " (meant to fail)"
        if cell is None:
            rows.append([name, *"------"])
            continue
        escapes = cell.passed.count - cell.clean.count
        row = [
            name,
            figures.out_of(cell.passed),
            str(escapes),
            figures.mean(cell.tokens, "{:,.0f}"),
            figures.mean(cell.dollars, "${:.3f}"),
            figures.mean(cell.turns, "{:.1f}"),
            figures.mean(cell.time, "{:.1f} s"),
        ]
        rows.append(row)
    header = ["arm", "right", "escaped", "tokens", "cost", "turns", "time"]
    return Table(header, rows, labels=1).without_zero_columns()


def _basis(summary: Summary) -> Iterator[str]:
    """Say what the table's figures are of."""
    settings = summary.settings
    agent = settings.agent
    if settings.mode == "live":
        yield f"Means per trial, by {agent.name} with {agent.model}."
    else:
        yield f"Estimated means per trial, by {agent.name} as if with {agent.model}."
    if summary.unpooled:
        yield f"Left out, since not every arm has a score: {figures.some(summary.unpooled)}."
    if any(cell.tokens.at_least for cell in summary.cells):
        yield ">= marks a lower bound."


def _caveats(summary: Summary) -> Iterator[Block]:
    """Yield what else bears on every figure of the run."""
    used = {arm: models for arm, models in summary.models.items() if models}
    if len(set().union(*used.values())) > 1:
        lists = [f"{arm} used {' and '.join(models)}" for arm, models in used.items()]
        yield Paragraph(f"More than one model did the work: {'; '.join(lists)}.")
    yield from unknown_model(summary.settings.agent)
    yield from twins(summary.settings)
    yield from self_reported(summary.results, _MOST_NAMED)
    for note in summary.notes:
        yield Paragraph(note)
    if not summary.results:
        yield from _unread(summary)


def what_went_wrong(summary: Summary) -> Iterator[Block]:
    """Yield the section on trials that did not go as they should, if there are any."""
    paragraphs = list(troubles(summary))
    if paragraphs:
        yield Heading("What went wrong")
        yield from paragraphs


def troubles(summary: Summary) -> Iterator[Paragraph]:
    """Yield a paragraph on each kind of trouble, with those that spoil the figures first."""
    yield from _unread(summary)
    if summary.missing:
        missing = plural(summary.missing, "trial")
        if summary.settings.looks > 1:  # the stop rule may end a run early
            yield Paragraph(f"Not run under the ceiling: {missing}.")
        elif summary.settings.mode != "replay":  # it plays only the trials that passed
            yield Paragraph(f"Asked for but without a result: {missing}.")
    if summary.solved_without_tools:
        text = "Solvable without tools, as an arm expected to fail passed:"
        yield Paragraph(text, trials=summary.solved_without_tools)
    with_gaps = [result.key for result in summary.results if result.gaps]
    if with_gaps:
        text = "The back end lacked something, so the real service may give other figures, in"
        yield Paragraph(text, trials=with_gaps)
    for each in summary.adoption:
        if each.reached_other:
            trials = plural(each.reached_other, "trial")
            yield Paragraph(
                f"{each.arm} reached another arm's surface in {trials}, which blurs the comparison."
            )
    unexpected = [result for result in summary.results if _is_unexpected(result)]
    by_outcome = grouped(unexpected, lambda result: result.outcome)
    for outcome in ("error", "timeout", "failed", "escaped"):
        if outcome in by_outcome:
            yield _on_outcome(by_outcome[outcome])
    if summary.false_claims:
        yield Paragraph("Claimed success, but failed:", trials=summary.false_claims)
    for each in summary.adoption:
        if each.used and each.used.count < each.used.total:
            yield Paragraph(f"{each.arm} used its tool in only {figures.out_of(each.used)} trials.")


def _unread(summary: Summary) -> Iterator[Paragraph]:
    for problem in summary.problems:
        yield Paragraph(f"Left out: {problem}.")


def _is_unexpected(result: Result) -> bool:
    """Say whether a trial is an error, or is not clean in an arm that is meant to pass."""
    return result.outcome == "error" or (result.expect == "pass" and not result.still_passes)


def _on_outcome(results: list[Result]) -> Paragraph:
    """Count the trials with one outcome, and give the cause of the first."""
    first = results[0]
    what_happened = {
        "error": "ended in an error, which counts against no arm",
        "timeout": "ran out of time",
        "failed": "failed",
        "escaped": "passed, but left the arm's surface",
    }
    text = f"{plural(len(results), 'trial')} {what_happened[first.outcome]}"
    cause = first.error or first.detail
    if first.outcome == "escaped" and first.escapes:
        cause = f"{first.escapes[0].name} {first.escapes[0].reason}"
    if cause and first.outcome != "timeout":
        which = "the first: " if len(results) > 1 else ""
        text += f" ({which}{one_line(cause, _CAUSE_LIMIT)})"
    return Paragraph(f"{text}:", trials=[result.key for result in results])
