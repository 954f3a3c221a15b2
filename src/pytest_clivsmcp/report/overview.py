"""The sections that are read first: the answer, a row for each arm, and what went wrong."""

from collections.abc import Iterator

from .._util.text import in_brief, plural
from ..analysis.results import grouped
from ..analysis.standings import Standing
from ..analysis.statistics import Rate
from ..analysis.summary import Summary, finding_of
from ..records.result import Result
from ..records.run import RunSettings
from ..targets.registry import TARGET_NAMES
from . import figures
from .answer import TOKENS, decision, saving_of
from .blocks import Block, Heading, Paragraph, Table
from .notices import (
    code_mode,
    cuts,
    mode_notices,
    self_reported,
    twins,
    unknown_model,
    unread_instructions,
)
from .tables import cache_warnings, spent_sentence

_CAUSE_LIMIT = 110
_MOST_NAMED = 3
_MOST_TASK_ROWS = 6


def overview(summary: Summary) -> Iterator[Block]:
    """Yield the title, the answer and its figures, and what a reader must know to trust them."""
    yield title(summary)
    if not summary.results:
        yield Paragraph("No trial has a result yet.")
        yield from caveats(summary)
        yield from _unread(summary)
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
            "tokens": figures.mean(row.tokens, TOKENS),
            "like for like": figures.mean(row.like_for_like, TOKENS) if row.like_for_like else "-",
            "fewer": str(saving) if is_leaner else "-",
            "cost": figures.mean(row.dollars, figures.cost),
            "turns": figures.mean(row.turns, "{:.1f}"),
            "time": figures.mean(row.time, "{:.1f} s"),
        }
        rows.append(list(cells.values()))
    return Table(list(cells), rows, labels=1).without_zero_columns()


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
            rows.append([task, *(cell for arm in answer.arms for cell in _cells(standings[arm]))])
    yield Table(header, rows, labels=1).without_zero_columns()


def _cells(row: Standing) -> list[str]:
    tokens = figures.mean(row.leading_tokens, TOKENS)
    return [
        _out_of(row.right),
        _out_of(row.claimed),
        tokens,
        figures.mean(row.dollars, figures.cost),
    ]


def basis(summary: Summary) -> Iterator[Paragraph]:
    """Say what the table's figures are of, how any baseline did, and what the run cost."""
    agent = summary.settings.agent
    is_live = summary.settings.mode == "live"
    sentences = [f"Estimated means per trial, by {agent.name} as if with {agent.model}."]
    if is_live:
        sentences = [f"Means per trial, by {agent.name} with {agent.model}."]
    if any(row.like_for_like for row in summary.standings):
        sentences.append('"Like for like" gives every arm the same built-in tools.')
    if any(row.tokens.at_least for row in summary.standings):
        sentences.append(">= marks a lower bound.")
    if any(row.tokens.unknown or row.dollars.unknown for row in summary.standings):
        sentences.append("* leaves out some trials, as the figure is unknown in an arm.")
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
        yield Paragraph(spent_sentence(summary))


def caveats(summary: Summary) -> Iterator[Block]:
    """Yield what else bears on every figure of the run."""
    yield from mode_notices(summary.settings, summary.results, _MOST_NAMED)
    comparison = summary.comparison_of(summary.answer.arms)
    if comparison and comparison.unmeasured_tools and summary.answer.reason != "set_up":
        text = "The arms' built-in tools differed, which can be the whole of any gap in tokens."
        yield Paragraph(text, warning=True)
    if summary.answer.reason in ("dollars", "dollars_open"):
        yield from cache_warnings([c for c in summary.caches if c.arm in summary.answer.arms])
    used = {arm: models for arm, models in summary.models.items() if models}
    if len(set().union(*used.values())) > 1:
        lists = [f"{arm} used {' and '.join(models)}" for arm, models in used.items()]
        yield Paragraph(f"More than one model did the work: {'; '.join(lists)}.", warning=True)
    yield from unknown_model(summary.settings.agent)
    yield from code_mode(summary.settings.agent)
    yield from cuts(summary.settings, summary.results)
    yield from unread_instructions(summary.results)
    yield from twins(summary.settings)
    yield from self_reported(summary.results, _MOST_NAMED)
    for note in summary.notes:
        yield Paragraph(note, warning=True)


def what_went_wrong(summary: Summary) -> Iterator[Block]:
    """Yield the section on trials that did not go as they should, if there are any."""
    paragraphs = list(troubles(summary))
    if paragraphs:
        yield Heading("What went wrong")
        yield from paragraphs


def troubles(summary: Summary) -> Iterator[Paragraph]:
    """Yield a paragraph on each kind of trouble. The warnings, which no screen cuts, come first."""
    unexpected = [result for result in summary.results if _is_unexpected(result)]
    by_outcome = grouped(unexpected, lambda result: result.outcome)
    yield from _unread(summary)
    missing = sum(row.missing for row in summary.standings)
    if missing:
        # The stop rule may end a run early.
        stopped_early = summary.settings.looks > 1 and summary.answer.is_final
        what = "Not run under the ceiling" if stopped_early else "Asked for but without a result"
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
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        yield Paragraph(f"Dropped from the test of tokens: {share} ({reasons}).", warning=True)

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
    for outcome in ("timeout", "failed", "escaped"):
        if outcome in by_outcome:
            yield _on_outcome(by_outcome[outcome])
    if summary.false_claims:
        yield Paragraph("Claimed success, but failed:", trials=summary.false_claims)
    for each in summary.adoption:
        if each.used and each.used.count < each.used.total:
            share = f"{each.used.total - each.used.count:,} of {plural(each.used.total, 'trial')}"
            yield Paragraph(f"{each.arm} did not use its tool in {share}.")


def _unread(summary: Summary) -> Iterator[Paragraph]:
    for problem in summary.problems:
        yield Paragraph(f"Left out: {problem}.", warning=True)


def _is_unexpected(result: Result) -> bool:
    """Say whether a trial is an error, or is not clean in an arm that is meant to pass."""
    return result.outcome == "error" or (result.expect == "pass" and not result.still_passes)


def _on_outcome(results: list[Result]) -> Paragraph:
    """Count the trials with one outcome, and give the cause of the first."""
    first = results[0]
    what_happened = {
        "error": "ended in an error, with no score",
        "timeout": "ran out of time",
        "failed": "failed",
        "escaped": "passed, but left the arm's surface",
    }
    text = f"{plural(len(results), 'trial')} {what_happened[first.outcome]}"
    cause = first.error or first.detail
    if first.outcome == "escaped" and first.escapes:
        cause = f"{first.escapes[0].name} {first.escapes[0].reason}"
    if cause:
        which = "the first: " if len(results) > 1 else ""
        text += f" ({which}{in_brief(cause, _CAUSE_LIMIT)})"
    trials = [result.key for result in results]
    return Paragraph(f"{text}:", warning=first.outcome == "error", trials=trials)


_DESIGNS = {
    "isolated": "Isolated design: each arm has only its own surface, and the tools that it needs.",
    "deployed": "Deployed design: every arm has the same built-in tools, plus the tool under test.",
}


def set_up(summary: Summary) -> Iterator[Block]:
    """Yield each setting that shapes the run's figures."""
    yield Heading("Set-up")
    yield Paragraph("; ".join(_facts_of_run(summary)) + ".")
    yield Paragraph(_DESIGNS[summary.settings.design])


def _facts_of_run(summary: Summary) -> Iterator[str]:
    """Yield a phrase for each setting that shapes the run's figures."""
    settings = summary.settings
    agent = settings.agent
    yield " ".join(word for word in (agent.name, agent.version, "with", agent.model) if word)
    if settings.arms:
        yield from _facts_of_arms(settings)
    for name, version in settings.tool_versions.items():
        if name not in TARGET_NAMES:  # a target is the same in every arm, and is not under test
            yield f"{name} {version}"
    if settings.replay_of:
        yield f"recorded in the run {settings.replay_of.run}"
    if settings.backend:
        yield f"back end {settings.backend}"
    if settings.single_cli_command:
        yield "one command a call"
    if summary.confinements:
        yield f"confinement: {', '.join(summary.confinements)}"


def _facts_of_arms(settings: RunSettings) -> Iterator[str]:
    """Yield the phrases that apply only to a run that recorded its arms."""
    fixed_tools = []
    for arm in settings.arms.values():
        fixed_tools += arm.fixed_tools
    if fixed_tools:
        yield f"tools that cannot be removed: {', '.join(dict.fromkeys(fixed_tools))}"
    if settings.agent.model in settings.agent.prices:
        yield "dollars at the experiment's own prices"
    without_search = [name for name, arm in settings.arms.items() if not arm.tool_search]
    if without_search:
        yield f"tool search off in {', '.join(without_search)}"
    else:
        yield "tool search on"


def adoption(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm used its tool, which it chose, and whether it reached another's."""
    uses = {each.arm: each.used for each in summary.adoption if each.used}
    if uses:
        yield Heading("Use of the tool" + figures.with_intervals(summary))
        rows = [[arm, figures.rate(used)] for arm, used in uses.items()]
        yield Table(["arm", "used its tool"], rows, labels=1)
    if any(used.count < used.total for used in uses.values()):
        yield Paragraph("A trial that ignored its tool stays in the comparison.")

    choices = {each.arm: each.chose for each in summary.adoption if each.chose}
    if choices:
        rows = [[arm, *map(figures.rate, chose.values())] for arm, chose in choices.items()]
        yield Table(["arm", "chose the CLI", "chose MCP", "both", "neither"], rows, labels=1)

    for arm, count in summary.skill_unused.items():
        yield Paragraph(f"{arm} had its skill but did not load it in {plural(count, 'trial')}.")
