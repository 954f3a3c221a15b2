"""The answer in plain words, for a reader with one minute and no statistics.

Every figure in it is also in the table of arms, written the same way, except for the cost of
further trials.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from .._util.text import plural
from ..analysis.answer import Answer, Lead, ratio_of
from ..analysis.cells import Mean, series_name
from ..analysis.forecast import MOST_TRIALS, Forecast
from ..analysis.results import METRICS, unknown_tasks
from ..analysis.standings import Standing
from ..analysis.summary import Summary
from ..analysis.verdict import side_of
from . import figures
from .blocks import Decision
from .causes import main_cause
from .notices import CHANGED_ADVICE, replay_results

_MOST_TASKS = 4
_MERITS = {"success": "is right more often", "tokens": "uses fewer tokens", "dollars": "costs less"}
# {arm} is the arm whose lead is in doubt.
_DOUBTS = {
    "errors": "Cannot tell yet: the errors could hide a gap in how often each arm is right.",
    "unchecked": "Cannot tell yet: no compared task has a check, only the agent's word.",
    "claims": "Cannot tell yet: the arms differ in claims of success that no check tested.",
    "no_pass": "Cannot tell yet: no trial passed in both {both}.",
    "unseen": "Cannot tell yet: no trial of {tasks} has a score in both {both}.",
    "no_tokens": "Cannot tell yet: no pair that passed has tokens recorded in both arms.",
    "set_up": "Cannot tell yet: the arms' built-in tools differ, which could explain the gap.",
    "strays": "Do not ship {arm} on this run: its figures rest on trials in which it {strayed}.",
    "few_pairs": "Cannot tell yet: there are too few pairs to know that either arm is reliable.",
    "success_open": "Cannot tell yet which is right more often.",
    "tokens_open": "Cannot tell yet which uses fewer tokens.",
    "dollars_open": "Cannot tell yet: tokens and dollars disagree.",
    "tasks_open": "Cannot tell yet whether it depends on the task: it may on {tasks}.",
    "disagreement": "Cannot tell yet: the paired trials point one way, and the means of all "
    "trials point another.",
}
_REMEDIES = {
    "unchecked": "Add checks to the tasks.",
    "claims": "Add checks to the self-reported tasks.",
    "set_up": "Run with --design deployed, which gives both arms the same built-in tools.",
    "strays": "Without those trials, the result does not hold. Fix that, and run again.",
    "one_arm": "Add another arm to this run.",
}
# What more trials could tell, by the reason for doubt.
_QUESTIONS = {
    "success_open": "which is right more often",
    "tokens_open": "which uses fewer tokens",
    "dollars_open": "which costs less",
    "tasks_open": "whether it depends on the task",
    "few_pairs": "whether the result holds",
    "no_pass": "whether both can pass the same trial",
    "disagreement": "whether the pairs or the means are right",
}


def decision(answer: Answer, summary: Summary) -> Decision:
    """Word an answer: the run's own, or that about any two of its arms."""
    if summary.settings.mode == "replay":
        caution = "A replay cannot tell which arm to ship."
        if any(result.replay == "changed" for result in summary.results):
            caution = f"{CHANGED_ADVICE} {caution}"
        return Decision(answer.kind, replay_results(summary.settings, summary.results), caution)
    if summary.settings.rerecords:
        kept = sum(result.paid_in is not None for result in summary.results)
        headline = f"A new recording: {len(summary.results) - kept} run live, {kept} copied."
        return Decision(answer.kind, headline, "It mixes versions, so it gives no verdict.")
    rows = [row for row in answer.rows if row.right.total or row.claimed.total]
    facts = [*_on_success(answer, rows, summary), *_on_cost(answer, rows, summary)]
    limits = [*_on_other_arms(answer), *_on_trials_left_out(answer, summary)]
    if answer.reason == "no_model":
        first, *others = facts or ["no trial was scored."]
        others += [*_on_rehearsed_tasks(answer), *limits, _on_going_live(answer.forecast)]
        return Decision(answer.kind, f"With these scripts, {first}", " ".join(others))
    sentences = [*facts, *limits, *_on_what_is_missing(answer)]
    if answer is summary.answer:
        for other in summary.comparisons:
            is_told = {*other.answer.arms} == {*answer.arms} and not answer.equal
            if effect_of(other.answer, summary) and not is_told:
                sentences.append(_headline(other.answer, summary))
    return Decision(answer.kind, _headline(answer, summary), " ".join(sentences))


def effect_of(answer: Answer, summary: Summary) -> str | None:
    """Return "better", "worse" or "not_shown", if it is about a variant and its original."""
    arms = _variant_and_original(answer, summary)
    if arms is None:
        return None
    return {arms[0]: "better", arms[1]: "worse"}.get(answer.arm or "", "not_shown")


def _variant_and_original(answer: Answer, summary: Summary) -> tuple[str, str] | None:
    if len(answer.arms) == 2 and not answer.equal:
        for variant, original in itertools.permutations(answer.arms):
            settings = summary.settings.arms.get(variant)
            if settings and original in settings.lineage:
                return variant, original
    return None


def _headline(answer: Answer, summary: Summary) -> str:
    """State the decision. Between a variant and its original, it is about the change."""
    plain = _plain_headline(answer, summary)
    arms = _variant_and_original(answer, summary)
    if arms is None or answer.kind == "depends":
        return plain
    variant, original = arms
    if answer.kind == "cannot_tell":
        return f"{variant} is not shown to be better than {original}. {plain}"
    scope = _scope(answer, summary)
    if answer.kind == "either":
        return f"{variant} is not shown to be better than {original}: either will do {scope}."
    merit = _MERITS[answer.reason]
    if saving := saving_of(answer):
        merit = f"uses {saving} fewer tokens"
    if answer.arm == variant:
        return f"{variant} is better than {original}: it {merit} {scope}."
    return f"{variant} is worse than {original}: {original} {merit} {scope}."


def _scope(answer: Answer, summary: Summary) -> str:
    covered = {r.task for r in summary.results if r.arm == answer.arms[0]}
    return "on these tasks" if len(covered.difference(answer.left_out)) > 1 else "on this one task"


def _plain_headline(answer: Answer, summary: Summary) -> str:
    first = answer.rows[0] if answer.rows else None
    tasks = figures.some(answer.tasks, _MOST_TASKS) or "any task"
    if answer.reason in ("unseen", "no_pass"):
        both = " and ".join(answer.arms) if len(answer.arms) == 2 else "arms"
        return _DOUBTS[answer.reason].format(tasks=tasks, both=both)
    if answer.reason == "one_arm" or first is None:
        return "Cannot tell yet: there are no two working arms to compare."
    scope = _scope(answer, summary)
    if answer.kind == "ship":
        merit = f"{_MERITS[answer.reason]} {scope}"
        if first.expect != "pass":
            return f"Ship nothing new: {first.arm}, which has no tool, {merit}."
        return f"Ship {first.arm}: it {merit}."
    if answer.kind == "either":
        return f"Either will do {scope}: {figures.listed([*answer.arms, *answer.equal], 'or')}."
    if answer.kind == "depends":
        groups = [_on_tasks(lead, tasks) for lead, tasks in answer.by_task.items()]
        return f"It depends on the {_what_it_depends_on(answer, summary)}: {'; '.join(groups)}."
    ways = {"escaped": first.escaped, "did not use its tool": first.unused}
    strayed = " or ".join(way for way, count in ways.items() if count)
    return _DOUBTS[answer.reason].format(arm=first.arm, strayed=strayed, tasks=tasks)


def _what_it_depends_on(answer: Answer, summary: Summary) -> str:
    """Return "size" if one task is in two groups, at different sizes, and otherwise "task"."""
    families = {result.task: series_name(result) for result in summary.results if result.size}
    seen: set[str] = set()
    for lead, tasks in answer.by_task.items():
        in_group = {families[task] for task in tasks if task in families and lead.is_shown}
        if in_group & seen:
            return "size"
        seen |= in_group
    return "task"


def _on_tasks(lead: Lead, tasks: Sequence[str]) -> str:
    """Say what one group of tasks shows. Some may have been tested only together."""
    finding = "it is too early to say"
    if lead.reason in _MERITS:
        finding = f"{lead.arm} {_MERITS[lead.reason]}"
    elif lead.reason == "same":
        finding = "either will do"
    return f"{finding} {'on' if len(tasks) == 1 else 'across'} {figures.some(tasks, _MOST_TASKS)}"


def _on_success(answer: Answer, rows: Sequence[Standing], summary: Summary) -> Iterator[str]:
    """Say how often each arm was right, and apart from that, how often it only claimed to be."""
    for verb, noun, rates in (
        ("was right in", "trial", {row.arm: row.right for row in rows}),
        ("claimed success in", "unchecked trial", {row.arm: row.claimed for row in rows}),
    ):
        counts: list[str] = []
        for arm, rate in rates.items():
            if rate.total and counts:
                counts.append(f"{arm} in {figures.out_of(rate)}")
            elif rate.total:
                counts.append(f"{arm} {verb} {rate.count:,} of {plural(rate.total, noun)}")
        differ = len({rate.value for rate in rates.values()}) > 1
        is_set_aside = differ and noun == "trial" and answer.reason in ("tokens", "dollars", "same")
        if counts:
            yield f"{figures.listed(counts)}{_on_the_gap(answer, summary) if is_set_aside else ''}."


def _on_the_gap(answer: Answer, summary: Summary) -> str:
    """Say why a gap in being right did not decide. The test saw only the paired trials."""
    comparison = summary.comparison_of(answer.arms)
    assert comparison
    pairs = comparison.verdict.success.pairs
    if all(row.right.total == pairs for row in answer.rows):
        return ", a gap that could be chance"
    return f", but only {plural(pairs, 'pair')} could be tested for a gap"


def _on_cost(answer: Answer, rows: Sequence[Standing], summary: Summary) -> Iterator[str]:
    """Give the tokens, and the dollars if they tell another story."""
    if len(rows) != 2:
        return
    leaner, other = sorted(rows, key=lambda row: row.leading_tokens.value or 0)
    ratio = ratio_of([leaner, other], lambda row: row.leading_tokens.value)
    if ratio is None:
        return
    few, many = (_amount(row.leading_tokens, figures.tokens) for row in (leaner, other))
    sentence = f"{leaner.arm} used {few} tokens a trial and {other.arm} {many}"
    saving = saving_of(answer)
    if saving:
        sentence = f"{leaner.arm} used {saving} fewer tokens, {few} a trial against {many}"
    if leaner.like_for_like:
        sentence += ", counting the same built-in tools for both"
    cause = main_cause(summary, leaner, other) if saving else None
    if cause:
        sentence += f", mostly because {cause}"
    yield f"{sentence}."
    dollars = ratio_of([leaner, other], lambda row: row.dollars.value)
    if dollars is None:
        return
    few, many = (_amount(row.dollars, figures.cost) for row in (leaner, other))
    is_reversed = dollars > 1 and few != many and (saving or side_of(ratio))
    if is_reversed or side_of(dollars) != side_of(ratio) or answer.reason.startswith("dollars"):
        basis = "As measured" if leaner.like_for_like else "In dollars"
        yield f"{basis}, {leaner.arm} cost {few} a trial and {other.arm} {many}."


def saving_of(answer: Answer) -> str | None:
    """Return the leaner arm's saving as a percentage, if the answer claims one."""
    is_plain_rehearsal = answer.reason == "no_model" and not answer.by_task
    if len(answer.rows) != 2 or not (answer.reason == "tokens" or is_plain_rehearsal):
        return None
    ratio = ratio_of(answer.rows, lambda row: row.leading_tokens.value) or 1
    has_strays = any(row.escaped or row.unused for row in answer.rows)
    differs_in_success = len({row.right.value for row in answer.rows}) > 1
    if is_plain_rehearsal and (has_strays or differs_in_success):
        return None
    saving = f"{1 - min(ratio, 1 / ratio):.0%}"
    return None if saving == "0%" else saving


def _amount(mean: Mean, write: Callable[[float], str]) -> str:
    return ("at least " if mean.at_least else "") + write(mean.value or 0)


def _on_other_arms(answer: Answer) -> Iterator[str]:
    if answer.beaten:
        yield f"Also compared, and beaten: {figures.listed(answer.beaten)}."
    if answer.narrower:
        yield f"Given fewer tasks, so left out of this answer: {figures.listed(answer.narrower)}."


def _on_trials_left_out(answer: Answer, summary: Summary) -> Iterator[str]:
    counts = []
    # The stop rule leaves trials unrun on purpose.
    stopped_early = summary.settings.looks > 1 and answer.is_final
    for row in answer.rows:
        own = [plural(row.errors, "error")] if row.errors else []
        if row.missing and not stopped_early:
            own.append(f"{plural(row.missing, 'trial')} not run")
        if own:
            counts.append(f"{' and '.join(own)} in {row.arm}")
    if counts:
        yield f"Not in these figures: {'; '.join(counts)}."
    left_out = [task for task in answer.left_out if task not in answer.tasks]
    if left_out:
        tasks = figures.some(left_out, _MOST_TASKS)
        yield f"This answer leaves out {tasks}, where not every arm has a score."
    results = [r for r in summary.results if r.arm in answer.arms and r.task not in answer.left_out]
    unknown: dict[str, list[str]] = {}
    for metric in ("tokens", "dollars"):
        if tasks := figures.some(unknown_tasks(results, METRICS[metric]), _MOST_TASKS):
            unknown.setdefault(tasks, []).append(metric)
    for tasks, metrics in unknown.items():
        yield f"The {' and '.join(metrics)} leave out {tasks}, where they are unknown for an arm."


def _on_what_is_missing(answer: Answer) -> Iterator[str]:
    """Say what would give an answer, and what that would cost."""
    if answer.reason in _REMEDIES:
        yield _REMEDIES[answer.reason]
    forecast = answer.forecast
    if forecast is None or not forecast.trials:
        return
    trials = plural(forecast.trials, "more trial")
    price = _price(forecast)
    if answer.reason in ("unseen", "errors"):
        yield f"Resume the run to finish these two arms: {trials}, {price}."
        return
    question = _QUESTIONS[answer.reason]
    if forecast.settles is None:
        yield (
            f"Going on to --trials {forecast.per_task} may tell {question}: "
            f"{trials} of these two arms, {price}."
        )
    elif forecast.per_task >= MOST_TRIALS:
        yield f"To tell {question} would take more trials than a run can hold."
    else:
        yield (
            f"To tell {question} would take about {trials} of these two arms "
            f"(--trials {forecast.per_task}), {price}."
        )


def _price(forecast: Forecast) -> str:
    if forecast.dollars is None:
        return "of unknown cost"
    if forecast.dollars == 0:
        return "at no cost"
    return f"for about {figures.dollars(max(0.01, forecast.dollars))}"


def _on_rehearsed_tasks(answer: Answer) -> Iterator[str]:
    groups = [
        f"{lead.arm} used fewer tokens on {figures.some(tasks, _MOST_TASKS)}"
        for lead, tasks in answer.by_task.items()
    ]
    if groups:
        yield f"{'; '.join(groups)}."


def _on_going_live(one_round: Forecast | None) -> str:
    sentence = "Only a live run can tell which to ship"
    if one_round and one_round.dollars:
        sentence += (
            ". At these token counts, one trial of each task in both arms would cost "
            f"{figures.dollars(one_round.dollars)}"
        )
    return f"{sentence}."
