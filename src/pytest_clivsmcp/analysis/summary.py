"""Reduce a run's results to the figures that every report shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..records.opinion import Opinion
from ..records.result import Result, TrialKey
from ..records.run import RunSettings
from .adoption import Adoption, measure_adoption
from .answer import Answer, Answers
from .breakdown import Breakdown, breakdown
from .cache import CacheState, cache_states
from .cells import Cell, Totals, all_cells, has_tested_claim, totals_of_arm
from .comparison import Comparison, compare
from .findings import Finding, find_fixes
from .opinions import ShownOpinion, opinions_to_show
from .results import by_arm, self_reported_tasks, without_errors
from .sizes import Series, all_series
from .standings import Standing, standings
from .tools import ToolRow, tool_rows
from .verdict import matchings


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
        """Return a task's name as reports show it."""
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
    comparisons = []
    alphas = matchings(settings, results) if answers.pairs else {}
    for matching, alpha in alphas.items():
        answer = answers.pairs[matching.a, matching.b]
        comparisons.append(compare(settings, matching, alpha, answer))
    in_arm_order = sorted(results, key=lambda result: arm_ranks[result.arm])
    adoption = sorted(measure_adoption(settings, results), key=lambda each: arm_ranks[each.arm])
    totals = [totals_of_arm(scored_by_arm[a], unpooled) for a in arm_ranks if a in scored_by_arm]
    costs = _attempt_costs([*results, *earlier])
    return Summary(
        settings=settings,
        results=results,
        answer=overall,
        standings=answers.table_under(overall),
        never_passed=_never_passed(scored),
        cells=all_cells(results, unpooled, arm_ranks),
        unpooled=unpooled,
        comparisons=comparisons,
        breakdowns=_remaining_breakdowns(on_shared_tasks, comparisons),
        escapes=_escapes(results),
        errors=_trials_by_error(results),
        gaps=_trials_by_gap(results),
        solved_without_tools=[r.key for r in results if r.expect == "fail" and r.passed],
        skill_unused=Counter(result.arm for result in scored if result.skill_used is False),
        adoption=adoption,
        confinements=sorted({result.confinement for result in results if result.confinement}),
        models=_models_by_arm(results),
        caches=cache_states(compared),
        spent=sum(cost for cost in costs if cost is not None),
        attempts=len(costs),
        attempts_of_unknown_cost=costs.count(None),
        problems=list(problems),
        notes=list(notes),
        totals=totals,
        self_reported=self_reported_tasks(results),
        false_claims=[r.key for r in results if has_tested_claim(r) and not r.passed],
        opinions=opinions_to_show(opinions, results),
        judge_costs=_judge_costs(opinions),
        tools=tool_rows(settings, in_arm_order),
        findings=find_fixes(settings, in_arm_order),
        sizes=all_series(results, list(arm_ranks), unpooled, alphas, settings.looks),
    )


def _ranks(known: Iterable[str], found: Iterable[str]) -> dict[str, int]:
    """Number the known names in their order, and then any others that were found, sorted."""
    names = dict.fromkeys([*known, *sorted(set(found))])
    return {name: rank for rank, name in enumerate(names)}


def _models_by_arm(results: Sequence[Result]) -> dict[str, list[str]]:
    models: dict[str, set[str]] = defaultdict(set)
    for result in results:
        models[result.arm].update(result.models)
    return {arm: sorted(names) for arm, names in models.items()}


def _remaining_breakdowns(
    compared: Sequence[Result], comparisons: Sequence[Comparison]
) -> list[Breakdown]:
    """Return a breakdown for each arm that has none in a comparison."""
    explained_arms: set[str] = set()
    for comparison in comparisons:
        explained_arms.update(side.arm for side in comparison.breakdowns)
    remaining = [result for result in compared if result.arm not in explained_arms]
    breakdowns = [breakdown(trials) for trials in by_arm(remaining).values()]
    return [each for each in breakdowns if each]


def _escapes(results: Sequence[Result]) -> list[Escape]:
    """Return each distinct call that left its surface, the commonest first."""
    # The inner dict is an ordered set, since a trial can make the same call twice.
    trials: dict[tuple[str, str, str], dict[TrialKey, None]] = defaultdict(dict)
    for result in results:
        for call in result.escapes:
            trials[call.quote, call.name, call.reason][result.key] = None
    escapes = [Escape(*call, list(keys)) for call, keys in trials.items()]
    return sorted(escapes, key=lambda escape: -len(escape.trials))


def _trials_by_error(results: Sequence[Result]) -> dict[str, list[TrialKey]]:
    """Return the trials that ended in each error."""
    trials = defaultdict(list)
    for result in results:
        if result.outcome == "error":
            trials[result.error or "unknown"].append(result.key)
    return dict(trials)


def _trials_by_gap(results: Sequence[Result]) -> dict[str, list[TrialKey]]:
    """Return the trials that asked for each thing that the back end lacks."""
    trials = defaultdict(list)
    for result in results:
        for gap in result.gaps:
            trials[gap].append(result.key)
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
