"""How each arm's success and cost change with a task's size, and where the cheaper arm changes."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..records.result import Result
from .cells import Mean, cell_of
from .pairs import Matching, Ratio
from .results import by_arm, grouped
from .statistics import Rate
from .verdict import Kind, Verdict, compute_verdict

# The name of the series that holds the tasks whose names do not end in their size.
OTHER_TASKS = "tasks of one size each"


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
        """The same, if the sizes whose verdict is of this kind are taken as their ratios lean."""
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
    """Return each task that the compared arms ran at two sizes or more."""
    sized = [result for result in results if result.size and result.is_compared]
    if not sized:
        return []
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
