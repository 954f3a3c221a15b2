"""Reduce a run's results to the figures that every report shows, and see if runs agree."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from ..records.result import Result, TrialKey
from ..records.run import Opinion, RunSettings, is_judged, outcomes_of
from .answer import Answer, Answers, has_unmeasured_tools
from .breakdown import Breakdown, CacheState, Gap, breakdown, cache_states, explain_gap
from .cells import Cell, Series, Totals, all_cells, all_series, has_tested_claim, totals_of_arm
from .findings import Finding, findings_in
from .pairs import LIKE_FOR_LIKE, Matching, Ratio, Success
from .results import METRICS, by_arm, by_task, models_of, self_reported_tasks, without_errors
from .standings import Adoption, Standing, measure_adoption, standings
from .statistics import Rate
from .tools import ToolRow, tool_rows
from .verdict import Verdict, are_opposed, compute_verdict, side_of

# What a figure covers: (task, None) for a task, (None, tier) for a tier, or `OVERALL`.
Scope = tuple[str | None, int | None]
OVERALL: Scope = (None, None)


@dataclass(frozen=True)
class Comparison:
    answer: Answer
    verdict: Verdict
    # Each metric for each task, for each tier and overall, over the pairs that passed.
    ratios: list[Ratio]
    # The same, without the pairs in which a trial escaped.
    clean_ratios: list[Ratio]
    tier_verdicts: dict[int, Verdict]
    breakdowns: list[Breakdown]
    gap: Gap | None
    # The arms' built-in tools differed, by an amount that the run did not record.
    unmeasured_tools: bool

    def overall(self, metric: str, *, clean: bool = False) -> Ratio:
        """Return a metric's ratio over all tasks. With `clean`, leave out the escapes."""
        ratios = self.clean_ratios if clean else self.ratios
        return next(r for r in ratios if (r.task, r.tier) == OVERALL and r.metric == metric)


@dataclass(frozen=True)
class ShownOpinion:
    """An opinion for the report. It is `outdated` if the trials have changed since it was given."""

    opinion: Opinion
    outdated: bool


@dataclass(frozen=True)
class Escape:
    """A tool call that left its arm's surface, and the trials that made it."""

    quote: str
    tool: str
    reason: str
    trials: list[TrialKey]


@dataclass(frozen=True)
class Summary:
    """Everything that a report says about one run."""

    settings: RunSettings
    # In order of task, arm and trial number.
    results: list[Result]
    answer: Answer
    standings: list[Standing]
    never_passed: list[str]
    cells: list[Cell]
    # The tasks that some working arm did not run. No tier or total includes them.
    unpooled: list[str]
    comparisons: list[Comparison]
    # Only of the working arms that have no breakdown in a comparison.
    breakdowns: list[Breakdown]
    escapes: list[Escape]
    # The trials that ended in each error.
    errors: dict[str, list[TrialKey]]
    # The trials that asked for each thing that the back end lacks.
    gaps: dict[str, list[TrialKey]]
    # The trials that passed in an arm that was expected to fail.
    solved_without_tools: list[TrialKey]
    # By arm, how many trials had a skill and did not load it.
    skill_unused: dict[str, int]
    adoption: list[Adoption]
    confinements: list[str]
    # By arm, the models that its trials used.
    models: dict[str, list[str]]
    caches: list[CacheState]
    # The dollars of all attempts whose cost is known, including those that were replaced.
    spent: float
    attempts: int
    attempts_of_unknown_cost: int
    # What had to be left out when the run was read.
    problems: list[str]
    notes: list[str]
    totals: list[Totals]
    # The tasks in which no check tests the agent's claim of success.
    self_reported: list[str]
    # The trials in which the agent claimed success and a check failed.
    false_claims: list[TrialKey]
    opinions: list[ShownOpinion]
    # The dollars of each paid call to the judge, or None where that is not known.
    judge_costs: list[float | None]
    tools: list[ToolRow]
    # In the order in which they matter.
    findings: list[Finding]
    sizes: list[Series]

    def comparison_of(self, arms: Iterable[str]) -> Comparison | None:
        """Return the comparison of these arms, if they are two that are compared."""
        wanted = set(arms)
        return next((c for c in self.comparisons if {c.verdict.a, c.verdict.b} == wanted), None)

    def standings_in(self, task: str) -> list[Standing]:
        """Return the rows of the arms that the answer is about, for one task."""
        results = [r for r in self.results if r.task == task and r.arm in self.answer.arms]
        rows = standings(self.settings.model_copy(update={"planned": {}}), results, ())
        return list(rows.values())

    def label(self, task: str) -> str:
        return f"{task} (self-reported)" if task in self.self_reported else task


def summarise(
    settings: RunSettings,
    results: Sequence[Result],
    earlier: Sequence[Result | None] = (),
    problems: Sequence[str] = (),
    notes: Sequence[str] = (),
    opinions: Sequence[Opinion | None] = (),
) -> Summary:
    """Compute the summary of a run.

    `earlier` are the attempts that were replaced, which count only as money spent.
    In `earlier` and `opinions`, None stands for a file that is damaged.
    """
    arm_ranks = _ranks(settings.arm_order, (result.arm for result in results))
    task_ranks = _ranks(settings.tasks, (result.task for result in results))
    results = sorted(results, key=lambda r: (task_ranks[r.task], arm_ranks[r.arm], r.trial))

    scored = without_errors(results)
    scored_by_arm = by_arm(scored)
    compared = [result for result in scored if result.is_compared]
    answers = Answers(settings, results)
    overall = answers.overall()
    unpooled = answers.unpooled
    # Arms that are shown beside each other must be averaged over the same tasks, if any.
    on_shared_tasks = [result for result in compared if result.task not in unpooled] or compared
    comparisons = [
        _compare(settings, matching, alpha, answers.pairs[matching.a, matching.b])
        for matching, alpha in answers.alphas.items()
    ]
    explained_arms = {side.arm for each in comparisons for side in each.breakdowns}
    unexplained = by_arm(r for r in on_shared_tasks if r.arm not in explained_arms)
    in_arm_order = sorted(results, key=lambda result: arm_ranks[result.arm])
    adoption = sorted(measure_adoption(settings, results), key=lambda each: arm_ranks[each.arm])
    totals = [totals_of_arm(scored_by_arm[a], unpooled) for a in arm_ranks if a in scored_by_arm]
    costs = _attempt_costs([*results, *earlier])
    return Summary(
        settings=settings,
        results=results,
        answer=overall,
        standings=list(standings(settings, results, overall.arms).values()),
        never_passed=_never_passed(scored),
        cells=all_cells(results, unpooled, arm_ranks),
        unpooled=unpooled,
        comparisons=comparisons,
        breakdowns=list(filter(None, map(breakdown, unexplained.values()))),
        escapes=_escapes(results),
        errors=_trials_by((r.error or "unknown", r) for r in results if r.outcome == "error"),
        gaps=_trials_by((gap, r) for r in results for gap in r.gaps),
        solved_without_tools=[r.key for r in results if r.expect == "fail" and r.passed],
        skill_unused=Counter(result.arm for result in scored if result.skill_used is False),
        adoption=adoption,
        confinements=sorted({result.confinement for result in results if result.confinement}),
        models={arm: models_of(trials) for arm, trials in by_arm(results).items()},
        caches=cache_states(compared),
        spent=sum(cost for cost in costs if cost is not None),
        attempts=len(costs),
        attempts_of_unknown_cost=costs.count(None),
        problems=list(problems),
        notes=list(notes),
        totals=totals,
        self_reported=self_reported_tasks(results),
        false_claims=[r.key for r in results if has_tested_claim(r) and not r.passed],
        opinions=_opinions_to_show(opinions, results),
        judge_costs=_judge_costs(opinions),
        tools=tool_rows(settings, in_arm_order),
        findings=findings_in(settings, in_arm_order),
        sizes=all_series(results, list(arm_ranks), unpooled, answers.alphas, settings.looks),
    )


def _compare(settings: RunSettings, matching: Matching, alpha: float, answer: Answer) -> Comparison:
    unmeasured_tools = has_unmeasured_tools(settings, matching)
    tiers = sorted({result.tier for result in matching.results() if result.tier is not None})
    ratios = _all_ratios(matching, tiers, alpha, settings.looks, unmeasured_tools)
    clean_matching = matching.without_escapes()
    if clean_matching is matching:
        clean_ratios = ratios
    else:
        clean_ratios = _all_ratios(clean_matching, tiers, alpha, settings.looks, unmeasured_tools)
    breakdowns, gap = explain_gap(matching)
    return Comparison(
        answer=answer,
        verdict=compute_verdict(matching, alpha / settings.looks),
        ratios=ratios,
        clean_ratios=clean_ratios,
        tier_verdicts={tier: compute_verdict(matching.in_tier(tier), alpha) for tier in tiers},
        breakdowns=breakdowns,
        gap=gap,
        unmeasured_tools=unmeasured_tools,
    )


def _all_ratios(
    matching: Matching, tiers: Sequence[int], alpha: float, looks: int, unmeasured_tools: bool
) -> list[Ratio]:
    scopes: list[Scope] = [(task, None) for task in matching.trials]
    scopes += [(None, tier) for tier in tiers]
    scopes.append(OVERALL)
    needs_no_adjusting = not unmeasured_tools and matching.leading_metric == "tokens"
    ratios = []
    for task, tier in scopes:
        # The stop rule has looked at the overall ratio of tokens, and at no other.
        alpha_of_tokens = alpha / looks if (task, tier) == OVERALL else alpha
        tokens = matching.ratio("tokens", alpha_of_tokens, task=task, tier=tier)
        ratios.append(tokens)
        for metric in METRICS:
            if metric != "tokens":
                ratios.append(matching.ratio(metric, alpha, task=task, tier=tier))
        if needs_no_adjusting:
            ratios.append(replace(tokens, metric=LIKE_FOR_LIKE))
        else:
            ratios.append(matching.ratio(LIKE_FOR_LIKE, alpha_of_tokens, task=task, tier=tier))
    return ratios


def _opinions_to_show(
    opinions: Sequence[Opinion | None], results: Sequence[Result]
) -> list[ShownOpinion]:
    """Return the latest valid opinions, task by task: the ranking, then the notes on each arm."""
    valid = [opinion for opinion in opinions if opinion and not opinion.problem]
    # A rehearsal's opinion never displaces a model's.
    valid.sort(key=lambda opinion: (opinion.mode == "live", opinion.asked_at))
    latest = {(opinion.task, opinion.arm): opinion for opinion in valid}
    if not latest:
        return []
    shown = []
    for task, trials in by_task(filter(is_judged, results)).items():
        # A ranking has no arm, and is about all the task's trials.
        subjects = [(None, trials), *by_arm(trials).items()]
        for arm, judged in subjects:
            opinion = latest.get((task, arm))
            if opinion:
                outdated = opinion.outcomes != outcomes_of(judged)
                shown.append(ShownOpinion(opinion, outdated))
    return shown


def _ranks(known: Iterable[str], found: Iterable[str]) -> dict[str, int]:
    """Number the known names in their order, and then any others that were found, sorted."""
    names = dict.fromkeys([*known, *sorted(set(found))])
    return {name: rank for rank, name in enumerate(names)}


def _escapes(results: Sequence[Result]) -> list[Escape]:
    """Return each distinct call that left its surface, the commonest first."""
    # The inner dict is an ordered set, since a trial can make the same call twice.
    trials: dict[tuple[str, str, str], dict[TrialKey, None]] = defaultdict(dict)
    for result in results:
        for call in result.escapes:
            trials[call.quote, call.name, call.reason][result.key] = None
    escapes = [Escape(*call, list(keys)) for call, keys in trials.items()]
    return sorted(escapes, key=lambda escape: -len(escape.trials))


def _trials_by(labelled: Iterable[tuple[str, Result]]) -> dict[str, list[TrialKey]]:
    trials = defaultdict(list)
    for label, result in labelled:
        trials[label].append(result.key)
    return dict(trials)


def _never_passed(scored: Sequence[Result]) -> list[str]:
    """Return the tasks that a working arm has tried, and that no arm has passed."""
    tried = dict.fromkeys(result.task for result in scored if result.expect == "pass")
    passed = {result.task for result in scored if result.got_it_right}
    return [task for task in tried if task not in passed]


def _attempt_costs(attempts: Iterable[Result | None]) -> list[float | None]:
    """Return the dollars of each attempt that may have started its agent, None if not known."""
    costs: list[float | None] = []
    for attempt in attempts:
        if attempt is None:
            costs.append(None)
        elif attempt.agent_started and attempt.mode != "replay" and not attempt.paid_in:
            costs.append(attempt.cost_usd)
    return costs


def _judge_costs(opinions: Iterable[Opinion | None]) -> list[float | None]:
    """Return the dollars of each call to the judge that may have been paid, None if not known."""
    costs: list[float | None] = []
    for opinion in opinions:
        if opinion is None:
            costs.append(None)
        elif opinion.mode == "live":
            costs.append(opinion.cost_usd)
    return costs


def as_shown(summary: Summary) -> Summary:
    """Return the figures as people read them, in which only a live run has intervals.

    An interval says how far a model's next trials could differ, so with no model it says nothing.
    They are computed all the same, since the JSON report has them and `clivsmcp plan` uses them.
    """
    if summary.settings.mode == "live":
        return summary
    names = ("comparisons", "cells", "totals", "adoption", "sizes")
    return replace(summary, **{name: _without_intervals(getattr(summary, name)) for name in names})


def _without_intervals(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_without_intervals, value))
    if isinstance(value, dict):
        return {key: _without_intervals(item) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes = {each.name: _without_intervals(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Rate | Ratio | Success):
        changes |= {"low": None, "high": None}
    copy = replace(value, **changes)
    return _by_its_ratio(copy) if isinstance(copy, Verdict) else copy


def _by_its_ratio(verdict: Verdict) -> Verdict:
    verdict = replace(verdict, forecast=None)
    ratio = verdict.leading.ratio
    if verdict.kind not in ("undecided", "cheaper", "same") or ratio is None:
        return verdict
    if not side_of(ratio):
        return replace(verdict, kind="same", cheaper=None)
    if are_opposed(ratio, verdict.tokens.ratio):
        return replace(verdict, kind="set_up", cheaper=None)
    return replace(verdict, kind="cheaper", cheaper=verdict.leading.leaner)


@dataclass(frozen=True)
class Agreement:
    """The comparison of two arms in each run, or None for a run that lacks it.

    `holds` is True if every run found the same, False if two conflict, and otherwise None.
    """

    a: str
    b: str
    comparisons: list[Comparison | None]
    holds: bool | None


def agreements(summaries: Sequence[Summary]) -> list[Agreement]:
    """Return an agreement for every two arms that any of the runs compares."""
    by_arms: dict[tuple[str, str], list[Comparison | None]] = {}
    for index, summary in enumerate(summaries):
        for comparison in summary.comparisons:
            arms = (comparison.verdict.a, comparison.verdict.b)
            in_each_run = by_arms.setdefault(arms, [None] * len(summaries))
            in_each_run[index] = comparison
    return [Agreement(a, b, found, _holds(found)) for (a, b), found in by_arms.items()]


def finding_of(comparison: Comparison | None) -> str | None:
    """Say what a run found, if anything, in words that are equal for equal findings."""
    if comparison is None:
        return None
    answer = comparison.answer
    if answer.kind == "depends" or answer.by_task:
        return "it depends on the task"
    if answer.reason != "no_model":
        return {"ship": f"{answer.arm} is better", "either": "either will do"}.get(answer.kind)
    if comparison.verdict.cheaper:
        return f"{comparison.verdict.cheaper} uses fewer tokens"
    return "tokens are within 10%" if comparison.verdict.kind == "same" else None


def _holds(comparisons: Sequence[Comparison | None]) -> bool | None:
    findings = {finding_of(comparison) for comparison in comparisons}
    if len(findings - {None}) > 1:
        return False
    return None if None in findings else True
