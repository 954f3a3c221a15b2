"""A run's results, reduced to the figures that every report shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ..records.opinion import Opinion
from ..records.result import Result, TrialKey
from ..records.run import RunSettings
from .adoption import Adoption, adoption
from .breakdown import Breakdown, breakdown
from .opinions import Standing, standing
from .pairs import METRICS, grouped, was_cut_short
from .statistics import Rate
from .verdict import Comparison, compare_arms, matchings


@dataclass(frozen=True)
class Mean:
    """Over the trials for which the figure is known. `at_least` makes it a lower bound."""

    value: float | None
    unknown: int
    at_least: bool


@dataclass(frozen=True)
class Cell:
    """One arm on one task, one tier, or all. Only `trials` and `errors` count the errors."""

    task: str | None
    tier: int | None
    arm: str
    trials: int
    errors: int
    timeouts: int
    passed: Rate
    in_surface: Rate
    clean: Rate
    tokens: Mean
    side_tokens: Mean
    dollars: Mean
    turns: Mean
    time: Mean
    start_context: Mean
    peak_context: Mean
    dollars_per_clean: Mean
    self_reported: bool


@dataclass(frozen=True)
class Totals:
    """Sums over one arm's scored trials of the pooled tasks. `false_claims` is out of all its
    claims of success that a check tested."""

    arm: str
    passed: Rate
    dollars: Mean
    time: Mean
    tokens: Mean
    side_tokens: Mean
    false_claims: Rate


@dataclass(frozen=True)
class Escape:
    quote: str
    tool: str
    reason: str
    trials: list[TrialKey]


@dataclass(frozen=True)
class Summary:
    """`unpooled` are the tasks that some working arm did not run, which no total includes.
    `breakdowns` are for the working arms that no comparison explains."""

    settings: RunSettings
    results: list[Result]
    cells: list[Cell]
    unpooled: list[str]
    comparisons: list[Comparison]
    breakdowns: list[Breakdown]
    escapes: list[Escape]
    errors: dict[str, list[TrialKey]]
    gaps: dict[str, list[TrialKey]]
    solved_without_tools: list[TrialKey]
    skill_unused: dict[str, int]
    adoption: list[Adoption]
    confinements: list[str]
    missing: int
    spent: float
    attempts: int
    attempts_of_unknown_cost: int
    problems: list[str]
    notes: list[str]
    totals: list[Totals]
    self_reported: list[str]
    false_claims: list[TrialKey]
    opinions: list[Standing]
    judge_costs: list[float | None]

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
    """`earlier` are the attempts that were replaced, which count only as money spent."""
    arms = _ranks(settings.arm_order, (result.arm for result in results))
    tasks = _ranks(list(settings.tasks), (result.task for result in results))
    results = sorted(results, key=lambda r: (tasks[r.task], arms[r.arm], r.trial))
    by_cell = grouped(results, lambda r: (r.task, r.arm))
    unpooled = _unpooled(results)
    each = matchings(results, list(arms))
    comparisons = []
    for matching in each:
        same_tools = _had_same_tools(settings, matching.a, matching.b)
        comparisons.append(compare_arms(matching, len(each), settings.looks, same_tools=same_tools))
    explained = {side.arm for comparison in comparisons for side in comparison.breakdowns}
    alone = (
        r for r in results if r.is_compared and r.outcome != "error" and r.arm not in explained
    )
    errors = grouped((r for r in results if r.outcome == "error"), lambda r: r.error or "unknown")
    by_arm = grouped((r for r in results if r.outcome != "error"), lambda r: r.arm)
    paid = [a for a in (*results, *earlier) if a is None or a.agent_started]
    costs = [a.cost_usd for a in paid if a and a.cost_usd is not None]
    return Summary(
        settings=settings,
        results=results,
        cells=[
            *(_cell(task, group[0].tier, arm, group) for (task, arm), group in by_cell.items()),
            *_pooled_cells([r for r in results if r.task not in unpooled], arms),
        ],
        unpooled=unpooled,
        comparisons=comparisons,
        breakdowns=[
            b for group in grouped(alone, lambda r: r.arm).values() if (b := breakdown(group))
        ],
        escapes=_escapes(results),
        errors={error: [r.key for r in group] for error, group in errors.items()},
        gaps=_gaps(results),
        solved_without_tools=[r.key for r in results if r.expect == "fail" and r.passed],
        skill_unused=Counter(
            r.arm for r in results if r.outcome != "error" and r.skill_used is False
        ),
        adoption=sorted(adoption(settings, results), key=lambda each: arms[each.arm]),
        confinements=sorted({r.confinement for r in results if r.confinement}),
        missing=sum(
            count - sum(r.trial <= count for r in by_cell.get((task, arm), []))
            for arm, counts in settings.planned.items()
            for task, count in counts.items()
        ),
        spent=sum(costs),
        attempts=len(paid),
        attempts_of_unknown_cost=len(paid) - len(costs),
        problems=list(problems),
        notes=list(notes),
        totals=[_totals(by_arm[arm], unpooled) for arm in arms if arm in by_arm],
        self_reported=list({r.task: None for r in results if r.self_reported}),
        false_claims=[r.key for r in results if _claim_was_tested(r) and not r.passed],
        opinions=standing(opinions, results),
        judge_costs=[o.cost_usd if o else None for o in opinions if o is None or o.mode == "live"],
    )


def _had_same_tools(settings: RunSettings, a: str, b: str) -> bool:
    """Whether two arms were given the same built-in tools. The TypeScript harness's never were."""
    if settings.imported:
        return False
    tools = [set(settings.arms[arm].surface.tools) for arm in (a, b) if arm in settings.arms]
    return all(each == tools[0] for each in tools)


def _ranks(known: list[str], found: Iterator[str]) -> dict[str, int]:
    return {name: rank for rank, name in enumerate(dict.fromkeys([*known, *sorted(set(found))]))}


def _unpooled(results: Sequence[Result]) -> list[str]:
    scored = {(r.task, r.arm) for r in results if r.is_compared and r.outcome != "error"}
    arms, tasks = {arm for _, arm in scored}, dict.fromkeys(result.task for result in results)
    return [task for task in tasks if any((task, arm) not in scored for arm in arms)]


def _pooled_cells(results: list[Result], arms: dict[str, int]) -> Iterator[Cell]:
    results = sorted(results, key=lambda result: arms[result.arm])
    tiers = grouped(results, lambda result: result.tier)
    scopes = [(tier, tiers[tier]) for tier in sorted(t for t in tiers if t is not None)]
    for tier, group in [*scopes, (None, results)]:
        for arm, trials in grouped(group, lambda result: result.arm).items():
            yield _cell(None, tier, arm, trials)


def _cell(task: str | None, tier: int | None, arm: str, results: list[Result]) -> Cell:
    scored = [result for result in results if result.outcome != "error"]
    tasks = grouped(scored, lambda result: result.task)
    timeouts = sum(result.outcome == "timeout" for result in scored)
    short = any(map(was_cut_short, scored))

    def mean(figure: Callable[[Result], float | None], at_least: bool = False) -> Mean:
        """Tasks weigh the same, so that errors in a costly one do not make an arm look cheap."""
        known = [[v for v in map(figure, group) if v is not None] for group in tasks.values()]
        means = [fmean(values) for values in known if values]
        return Mean(fmean(means) if means else None, len(scored) - sum(map(len, known)), at_least)

    def rate(holds: Callable[[Result], object]) -> Rate:
        return Rate.of(sum(bool(holds(result)) for result in scored), len(scored))

    clean, dollars = rate(lambda r: r.outcome == "clean"), mean(METRICS["dollars"], short)
    spent = sum(result.cost_usd or 0 for result in scored)
    per_clean = spent / clean.count if clean.count and dollars.value is not None else None
    return Cell(
        task=task,
        tier=tier,
        arm=arm,
        trials=len(results),
        errors=len(results) - len(scored),
        timeouts=timeouts,
        passed=rate(lambda r: r.passed),
        in_surface=rate(lambda r: r.in_surface),
        clean=clean,
        tokens=mean(METRICS["tokens"], short),
        side_tokens=mean(side_tokens, short),
        dollars=dollars,
        turns=mean(METRICS["turns"], timeouts > 0),
        time=mean(METRICS["time"], timeouts > 0),
        start_context=mean(lambda r: r.start_context),
        peak_context=mean(lambda r: r.peak_context),
        dollars_per_clean=Mean(
            per_clean, dollars.unknown if clean.count else 0, short or dollars.unknown > 0
        ),
        self_reported=any(result.self_reported for result in results),
    )


def side_tokens(result: Result) -> int | None:
    return result.parts.side if result.parts else None


def _claim_was_tested(result: Result) -> bool:
    return result.claim == "success" and not result.self_reported and result.outcome != "error"


def _totals(scored: list[Result], unpooled: list[str]) -> Totals:
    pooled = [result for result in scored if result.task not in unpooled]
    short = any(map(was_cut_short, pooled))

    def total(figure: Callable[[Result], float | None], at_least: bool = short) -> Mean:
        known = [value for value in map(figure, pooled) if value is not None]
        return Mean(sum(known) if known else None, len(pooled) - len(known), at_least)

    claims = [result for result in scored if _claim_was_tested(result)]
    return Totals(
        arm=scored[0].arm,
        passed=Rate.of(sum(bool(result.passed) for result in pooled), len(pooled)),
        dollars=total(METRICS["dollars"]),
        time=total(METRICS["time"], any(result.outcome == "timeout" for result in pooled)),
        tokens=total(METRICS["tokens"]),
        side_tokens=total(side_tokens),
        false_claims=Rate.of(sum(not result.passed for result in claims), len(claims)),
    )


def _gaps(results: Sequence[Result]) -> dict[str, list[TrialKey]]:
    trials = defaultdict(list)
    for result in results:
        for gap in result.gaps:
            trials[gap].append(result.key)
    return dict(trials)


def _escapes(results: Sequence[Result]) -> list[Escape]:
    trials: dict[tuple[str, str, str], dict[TrialKey, None]] = defaultdict(dict)
    for result in results:
        for call in result.escapes:
            trials[call.quote, call.name, call.reason][result.key] = None
    escapes = [Escape(*call, list(keys)) for call, keys in trials.items()]
    return sorted(escapes, key=lambda escape: -len(escape.trials))
