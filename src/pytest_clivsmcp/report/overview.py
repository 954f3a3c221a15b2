"""What is read first: the answer, a row for each arm, the caveats, and what went wrong."""

from collections.abc import Iterator

from .._util.text import in_brief, plural
from ..analysis.definitions import all_definitions, cuts_by_arm
from ..analysis.results import grouped, was_cut_short
from ..analysis.statistics import Rate
from ..analysis.summary import Summary, finding_of
from ..records.result import Result
from . import figures
from .answer import decision, saving_of
from .blocks import Block, Heading, Paragraph, Table
from .notices import (
    cache_warnings,
    code_mode,
    mode_notices,
    self_reported,
    twins,
    unknown_model,
)

_CAUSE_LIMIT = 110
_MOST_NAMED = 3
_MOST_TASK_ROWS = 6
_WHAT_HAPPENED = {
    "error": "ended in an error, with no score",
    "timeout": "ran out of time",
    "failed": "failed",
    "escaped": "passed, but left the arm's surface",
}


def overview(summary: Summary) -> Iterator[Block]:
    yield title(summary)
    if not summary.results:
        yield Paragraph("No trial has a result yet.")
        yield from caveats(summary)
        yield from _unreadable_files(summary)
        return
    yield decision(summary.answer, summary)
    yield table_of_arms(summary)
    yield from _table_of_tasks(summary)
    yield from basis(summary)
    yield from caveats(summary)


def title(summary: Summary) -> Heading:
    settings = summary.settings
    return Heading(f"{settings.experiment}, run {settings.run} ({settings.mode})", level=1)


def table_of_arms(summary: Summary) -> Table:
    """Return a row for each arm, in which each of its trials is counted once."""
    saving = saving_of(summary.answer)
    by_tokens = sorted(summary.answer.rows, key=lambda row: row.leading_tokens.value or 0)
    rows = []
    for row in summary.standings:
        is_leaner = saving and row.arm == by_tokens[0].arm
        cells = {
            "arm": f"{row.arm} (meant to fail)" if row.expect == "fail" else row.arm,
            "right": _out_of(row.right),
            "claimed": _out_of(row.claimed),
            "errors": f"{row.errors:,}",
            "not run": f"{row.missing:,}",
            "left out": f"{row.left_out:,}",
            "escaped": f"{row.escaped:,}",
            "tool unused": f"{row.unused:,}",
            "tokens": figures.mean(row.tokens),
            "like for like": figures.mean(row.like_for_like) if row.like_for_like else "-",
            "fewer": str(saving) if is_leaner else "-",
            "cost": figures.mean(row.dollars, figures.cost),
            **figures.turns_and_time(row),
        }
        rows.append(cells)
    return Table.of(rows, labels=1).without_zero_columns()


def _out_of(rate: Rate) -> str:
    return figures.out_of(rate) if rate.total else "-"


def _table_of_tasks(summary: Summary) -> Iterator[Table]:
    """Yield the figures of the tasks that the answer sets apart, with some of each group."""
    answer = summary.answer
    groups = list(answer.by_task.values())
    if answer.reason == "tasks_open":
        groups = [answer.tasks]
    if not groups or summary.settings.mode != "live":
        return
    header = ["task"]
    for arm in answer.arms:
        header += [f"{arm} right", f"{arm} claimed", "tokens", "cost"]
    rows = []
    for tasks in groups:
        for task in tasks[: max(1, _MOST_TASK_ROWS // len(groups))]:
            standings = {row.arm: row for row in summary.standings_in(task)}
            cells = [task]
            for arm in answer.arms:
                row = standings[arm]
                cells += [_out_of(row.right), _out_of(row.claimed)]
                cells += [figures.mean(row.leading_tokens), figures.mean(row.dollars, figures.cost)]
            rows.append(cells)
    yield Table(header, rows, labels=1).without_zero_columns()


def basis(summary: Summary) -> Iterator[Paragraph]:
    """Say what the table's figures are of, how any baseline did, and what the run cost."""
    agent = summary.settings.agent
    is_live = summary.settings.mode == "live"
    sentences = [f"Means per trial, estimated for {agent.name} with {agent.model}."]
    if is_live:
        sentences = [f"Means per trial, by {agent.name} with {agent.model}."]
    if any(row.like_for_like for row in summary.standings):
        sentences.append('"Like for like" gives every arm the same built-in tools.')
    if any(row.tokens.at_least for row in summary.standings):
        sentences.append(">= marks a lower bound.")
    if any(row.tokens.unknown or row.dollars.unknown for row in summary.standings):
        sentences.append(figures.PARTIAL_MEAN)
    for comparison in summary.comparisons:
        pair = comparison.answer
        has_baseline = any(row.expect == "either" for row in pair.rows)
        is_apart = has_baseline or set(pair.arms) & set(summary.answer.narrower)
        if is_apart and set(pair.arms) != set(summary.answer.arms):
            arms = f"{comparison.verdict.a} against {comparison.verdict.b}"
            scope = ", on the tasks that both ran" if pair.left_out else ""
            sentences.append(f"{arms}{scope}: {finding_of(comparison) or 'too early to say'}.")
    yield Paragraph(" ".join(sentences))
    if is_live:
        at_least = "at least " if any(map(was_cut_short, summary.results)) else ""
        unknown = summary.attempts_of_unknown_cost
        spent = figures.spent(summary.spent, summary.attempts, "attempt", unknown)
        yield Paragraph(f"Spent: {at_least}{spent}.")


def caveats(summary: Summary) -> Iterator[Block]:
    """Yield what else bears on every figure of the run."""
    yield from mode_notices(summary.settings, summary.results, _MOST_NAMED)
    comparison = summary.comparison_of(summary.answer.arms)
    if comparison and comparison.unmeasured_tools and summary.answer.reason != "set_up":
        text = "The arms' built-in tools differed, which could explain any gap in tokens."
        yield Paragraph(text, warning=True)
    if summary.answer.reason in ("dollars", "dollars_open"):
        yield from cache_warnings([c for c in summary.caches if c.arm in summary.answer.arms])
    used = {arm: models for arm, models in summary.models.items() if models}
    if len(set().union(*used.values())) > 1:
        lists = [f"{arm} used {' and '.join(models)}" for arm, models in used.items()]
        yield Paragraph(f"More than one model did the work: {'; '.join(lists)}.", warning=True)
    yield from unknown_model(summary.settings.agent)
    yield from code_mode(summary.settings.agent)
    for line in cuts_by_arm(all_definitions(summary.settings, summary.results)):
        yield Paragraph(f"{line[0].upper()}{line[1:]}.", warning=True)
    unread = dict.fromkeys(file for r in summary.results for file in r.unread_instructions)
    if unread:
        yield Paragraph(
            f"The agent did not load {figures.some(list(unread), _MOST_NAMED)} from the trial's "
            "folder. To give an arm such a file, name it in the arm's `instructions`.",
            warning=True,
        )
    yield from twins(summary.settings)
    yield from self_reported(summary.results, _MOST_NAMED)
    for note in summary.notes:
        yield Paragraph(note, warning=True)


def what_went_wrong(summary: Summary) -> Iterator[Block]:
    paragraphs = list(troubles(summary))
    if paragraphs:
        yield Heading("What went wrong")
        yield from paragraphs


def troubles(summary: Summary) -> Iterator[Paragraph]:
    """Yield a paragraph on each kind of trouble. The warnings, which no screen cuts, come first."""
    unexpected = [result for result in summary.results if _is_unexpected(result)]
    by_outcome = grouped(unexpected, lambda result: result.outcome)
    yield from _unreadable_files(summary)
    missing = sum(row.missing for row in summary.standings)
    if missing:
        what = "Asked for but without a result"
        if summary.settings.looks > 1 and summary.answer.is_final:  # the stop rule ended the run
            what = "Not run, since more trials were unlikely to change the answer"
        yield Paragraph(f"{what}: {plural(missing, 'trial')}.", warning=True)
    if summary.settings.skipped_tasks:
        tasks = figures.some(summary.settings.skipped_tasks, 2 * _MOST_NAMED)
        yield Paragraph(f"Skipped by the task itself, in one arm or more: {tasks}.", warning=True)
    if "error" in by_outcome:
        yield _on_outcome(by_outcome["error"])
    if summary.never_passed and summary.settings.mode != "replay":
        tasks = figures.some(summary.never_passed, 2 * _MOST_NAMED)
        yield Paragraph(f"No arm passed {tasks}: check that it can be done.", warning=True)
    comparison = summary.comparison_of(summary.answer.arms)
    if comparison and comparison.verdict.dropped and summary.settings.mode == "live":
        dropped = comparison.verdict.dropped
        share = f"{sum(dropped.values()):,} of {plural(comparison.verdict.pairs, 'pair')}"
        reasons = figures.counts(dropped)
        text = f"The test of tokens needs a pass in both arms, so it drops {share} ({reasons})."
        yield Paragraph(text, warning=True)

    if summary.solved_without_tools:
        text = "Solvable without tools, since an arm that was meant to fail passed:"
        yield Paragraph(text, trials=summary.solved_without_tools)
    with_gaps = [result.key for result in summary.results if result.gaps]
    if with_gaps:
        text = "The real service may give other figures, since the back end lacked something in"
        yield Paragraph(text, trials=with_gaps)
    for each in summary.adoption:
        if each.reached_other:
            trials = plural(each.reached_other, "trial")
            yield Paragraph(
                f"{each.arm} reached another arm's surface in {trials}, which blurs the comparison."
            )
    for outcome in ("timeout", "failed", "escaped"):
        if outcome in by_outcome:
            yield _on_outcome(by_outcome[outcome])
    if summary.false_claims:
        yield Paragraph("Claimed success, but failed:", trials=summary.false_claims)
    for each in summary.adoption:
        if each.used and each.used.count < each.used.total:
            share = f"{each.used.total - each.used.count:,} of {plural(each.used.total, 'trial')}"
            yield Paragraph(f"{each.arm} did not use its tool in {share}.")


def _unreadable_files(summary: Summary) -> Iterator[Paragraph]:
    for problem in summary.problems:
        yield Paragraph(f"Left out: {problem}.", warning=True)


def _is_unexpected(result: Result) -> bool:
    """Say whether a trial is an error, or is not clean in an arm that is meant to pass."""
    return result.outcome == "error" or (result.expect == "pass" and not result.still_passes)


def _on_outcome(results: list[Result]) -> Paragraph:
    """Count the trials with one outcome, and give the cause of the first."""
    first = results[0]
    text = f"{plural(len(results), 'trial')} {_WHAT_HAPPENED[first.outcome]}"
    cause = first.error or first.detail
    if first.outcome == "escaped" and first.escapes:
        cause = f"{first.escapes[0].name} {first.escapes[0].reason}"
    if cause:
        which = "the first: " if len(results) > 1 else ""
        text += f" ({which}{in_brief(cause, _CAUSE_LIMIT)})"
    trials = [result.key for result in results]
    return Paragraph(f"{text}:", warning=first.outcome == "error", trials=trials)
