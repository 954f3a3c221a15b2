"""Each arm's rates, means and totals: by task, by tier, and by the size of a task."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from ..records.result import Result
from .pairs import Matching, Ratio
from .results import (
    METRICS,
    Figure,
    by_arm,
    by_task,
    checked,
    claimed_rate,
    clean_rate,
    grouped,
    known_values,
    rate_of,
    right_rate,
    side_tokens,
    unknown_tasks,
    was_cut_short,
    without_errors,
)
from .statistics import Rate
from .verdict import Kind, Verdict, compute_verdict

# The name of the series that holds the tasks whose names do not end in their size.
OTHER_TASKS = "tasks of one size each"


@dataclass(frozen=True)
class Mean:
    """A mean, or in `Totals` a sum, over the trials for which the figure is known.

    `unknown` counts the other trials. `at_least` means that the value is a lower bound.
    """

    value: float | None
    unknown: int
    at_least: bool


@dataclass(frozen=True)
class Cell:
    """One arm's figures on one task. With no `task`, they are for a tier or for all tasks.

    Trials that ended in an error are counted only in `trials` and `errors`. `passed` and `clean`
    are of the checked trials, and `claimed` is of the others.
    """

    task: str | None
    tier: int | None
    arm: str
    trials: int
    errors: int
    timeouts: int
    passed: Rate
    claimed: Rate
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
    """Sums over one arm's scored trials of the tasks that every working arm ran.

    `false_claims` is out of all the arm's claims of success that a check tested, in any task.
    """

    arm: str
    passed: Rate
    claimed: Rate
    dollars: Mean
    time: Mean
    tokens: Mean
    side_tokens: Mean
    false_claims: Rate


def all_cells(
    results: Sequence[Result], unpooled: Sequence[str], arm_ranks: Mapping[str, int]
) -> list[Cell]:
    """Return each arm's cell for each task, then for each tier, then for all tasks.

    The `unpooled` tasks are left out of the last two.
    """
    cells = []
    by_task_and_arm = grouped(results, lambda result: (result.task, result.arm))
    for (task, arm), trials in by_task_and_arm.items():
        cells.append(cell_of(task, trials[0].tier, arm, trials))

    pooled = [result for result in results if result.task not in unpooled]
    pooled.sort(key=lambda result: arm_ranks[result.arm])
    working = [result for result in pooled if result.expect == "pass"]
    by_tier = grouped(pooled, lambda result: result.tier)
    for tier in sorted(tier for tier in by_tier if tier is not None):
        for arm, trials in by_arm(by_tier[tier]).items():
            cells.append(cell_of(None, tier, arm, trials, working))
    for arm, trials in by_arm(pooled).items():
        cells.append(cell_of(None, None, arm, trials, working))
    return cells


def cell_of(
    task: str | None,
    tier: int | None,
    arm: str,
    results: list[Result],
    beside: Sequence[Result] = (),
) -> Cell:
    """Reduce some of one arm's results to a cell. `beside` is as for `mean_of`."""
    scored = without_errors(results)
    mean = partial(mean_of, list(by_task(scored).values()), beside=beside)
    timeouts = sum(result.outcome == "timeout" for result in scored)
    cut_short = any(map(was_cut_short, scored))
    return Cell(
        task=task,
        tier=tier,
        arm=arm,
        trials=len(results),
        errors=len(results) - len(scored),
        timeouts=timeouts,
        passed=right_rate(scored),
        claimed=claimed_rate(scored),
        in_surface=rate_of(scored, lambda result: result.in_surface),
        clean=clean_rate(scored),
        tokens=mean(METRICS["tokens"], at_least=cut_short),
        side_tokens=mean(side_tokens, at_least=cut_short),
        dollars=mean(METRICS["dollars"], at_least=cut_short),
        turns=mean(METRICS["turns"], at_least=timeouts > 0),
        time=mean(METRICS["time"], at_least=timeouts > 0),
        start_context=mean(lambda result: result.start_context),
        peak_context=mean(lambda result: result.peak_context),
        dollars_per_clean=_dollars_per_clean(checked(scored)),
        self_reported=any(result.self_reported for result in results),
    )


def mean_of(
    tasks: list[list[Result]],
    figure: Figure,
    *,
    at_least: bool = False,
    beside: Sequence[Result] = (),
) -> Mean:
    """Return the mean of each task's mean.

    Every task weighs the same, so that errors in a costly one do not make an arm look cheap.
    `beside` are the results of the arms that are compared. The mean is then over the tasks in
    which they all know the figure, or else is unknown.
    """
    left_out = unknown_tasks(beside, figure)
    shared = [results for results in tasks if results[0].task not in left_out]
    known = [known_values(results, figure) for results in shared]
    task_means = [fmean(values) for values in known if values]
    value = fmean(task_means) if task_means and (all(known) or not beside) else None
    return Mean(value, sum(map(len, tasks)) - sum(map(len, known)), at_least)


def _dollars_per_clean(results: Sequence[Result]) -> Mean:
    """Divide what all these results cost by the number of them that were clean."""
    spent = _sum(results, METRICS["dollars"], at_least=any(map(was_cut_short, results)))
    at_least = spent.at_least or spent.unknown > 0
    clean_count = clean_rate(results).count
    if not clean_count:
        return Mean(None, 0, at_least)
    return Mean(spent.value and spent.value / clean_count, spent.unknown, at_least)


def totals_of_arm(scored: Sequence[Result], unpooled: Sequence[str]) -> Totals:
    pooled = [result for result in scored if result.task not in unpooled]
    cut_short = any(map(was_cut_short, pooled))
    timed_out = any(result.outcome == "timeout" for result in pooled)
    claims = [result for result in scored if has_tested_claim(result)]
    return Totals(
        arm=scored[0].arm,
        passed=right_rate(pooled),
        claimed=claimed_rate(pooled),
        dollars=_sum(pooled, METRICS["dollars"], at_least=cut_short),
        time=_sum(pooled, METRICS["time"], at_least=timed_out),
        tokens=_sum(pooled, METRICS["tokens"], at_least=cut_short),
        side_tokens=_sum(pooled, side_tokens, at_least=cut_short),
        false_claims=rate_of(claims, lambda result: not result.passed),
    )


def _sum(results: Sequence[Result], figure: Figure, *, at_least: bool) -> Mean:
    known = known_values(results, figure)
    value = sum(known) if known else None
    return Mean(value, len(results) - len(known), at_least)


def has_tested_claim(result: Result) -> bool:
    """Say whether the agent claimed success, and a check tested the claim."""
    return result.claim == "success" and not result.self_reported and result.outcome != "error"


@dataclass(frozen=True)
class Point:
    """One arm at one size. The means are over its scored trials, passed or not."""

    size: int
    arm: str
    passed: Rate
    claimed: Rate
    tokens: Mean
    dollars: Mean


@dataclass(frozen=True)
class Crossover:
    """Arms a and b, compared at each size that both ran. The smallest size comes first."""

    a: str
    b: str
    verdicts: dict[int, Verdict]
    dollars: dict[int, Ratio]

    @property
    def cheaper(self) -> dict[int, str]:
        """The arm that is shown to use fewer tokens, at each size that has one."""
        return {size: each.cheaper for size, each in self.verdicts.items() if each.cheaper}

    @property
    def between(self) -> list[tuple[int, int]]:
        """The sizes between which the cheaper arm changes."""
        return _changes(self.cheaper)

    def leans_between(self, kind: Kind, *, as_measured: bool = False) -> list[tuple[int, int]]:
        """Like `between`, but at each size with this kind of verdict, go by the ratio alone."""
        leaner = {}
        for size, verdict in self.verdicts.items():
            tokens = verdict.tokens if as_measured else verdict.leading
            if verdict.kind in ("cheaper", kind) and (tokens.ratio or 1) != 1:
                leaner[size] = tokens.leaner
        return _changes(leaner)


@dataclass(frozen=True)
class Series:
    """One task at several sizes. `task` is its name without the size, or `OTHER_TASKS`."""

    task: str
    points: list[Point]
    crossovers: list[Crossover]


def _changes(arm_by_size: dict[int, str]) -> list[tuple[int, int]]:
    """Return each two neighbouring sizes that have different arms."""
    neighbours = itertools.pairwise(arm_by_size)
    return [(low, high) for low, high in neighbours if arm_by_size[low] != arm_by_size[high]]


def all_series(
    results: Sequence[Result],
    arm_order: Sequence[str],
    unpooled: Sequence[str],
    alphas: Mapping[Matching, float],
    looks: int,
) -> list[Series]:
    """A series is a task that the compared arms ran at two sizes or more."""
    sized = [result for result in results if result.size and result.is_compared]
    series = []
    for name, members in grouped(sized, series_name).items():
        if name == OTHER_TASKS:  # several may share a size, and arms must have the same ones
            members = [result for result in members if result.task not in unpooled]
        by_size = dict(sorted(grouped(members, lambda result: result.size or 0).items()))
        if len(by_size) < 2:
            continue
        crossovers = []
        for matching, alpha in alphas.items():
            # The answer tests each task at this level, so that the two agree.
            tasks = max(1, sum(map(bool, matching.scored.values())))
            crossovers.append(_crossover(matching, by_size, alpha / looks / tasks))
        crossovers = [each for each in crossovers if len(each.verdicts) > 1]
        series.append(Series(name, list(_points(by_size, arm_order)), crossovers))
    return series


def series_name(result: Result) -> str:
    """Return "count" for the task count-50 of size 50."""
    found = re.fullmatch(rf"(.+)[-_]{result.size}", result.task)
    return found[1] if found else OTHER_TASKS


def _points(by_size: dict[int, list[Result]], arm_order: Sequence[str]) -> Iterable[Point]:
    for size, results in by_size.items():
        results_by_arm = by_arm(results)
        working = [result for result in results if result.expect == "pass"]
        for arm in arm_order:
            if arm in results_by_arm:
                cell = cell_of(None, None, arm, results_by_arm[arm], working)
                yield Point(size, arm, cell.passed, cell.claimed, cell.tokens, cell.dollars)


def _crossover(matching: Matching, by_size: dict[int, list[Result]], alpha: float) -> Crossover:
    verdicts = {}
    dollars = {}
    for size, results in by_size.items():
        at_size = matching.among(results)
        if at_size.count_pairs():
            verdicts[size] = compute_verdict(at_size, alpha)
            dollars[size] = at_size.ratio("dollars", alpha)
    return Crossover(matching.a, matching.b, verdicts, dollars)
