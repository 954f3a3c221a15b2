"""Two arms' trials, matched by task and number, and the ratios between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from ..records.result import Result
from .statistics import Rate, stratified

Key = TypeVar("Key", bound=Hashable)
Pair = tuple[Result, Result]

METRICS: dict[str, Callable[[Result], float | None]] = {
    "tokens": lambda result: result.tokens.total if result.tokens else None,
    "dollars": lambda result: result.cost_usd,
    "turns": lambda result: result.turns,
    "time": lambda result: result.seconds,
}
# A pair that is not clean in both arms is dropped for the first of these that it has.
_DROP_ORDER = ("error", "timeout", "failed", "escaped")


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


@dataclass(frozen=True)
class Ratio:
    """Arm a over arm b. `ratio` is paired, with an interval at `level`; `ratio_of_means` is
    over each arm's clean trials, paired or not."""

    task: str | None
    a: str
    b: str
    metric: str
    pairs: int
    ratio: float | None
    low: float | None
    high: float | None
    ratio_of_means: float | None
    level: float
    tier: int | None = None


class Matching:
    """The tasks that both arms ran, and their pairs."""

    def __init__(self, a: str, b: str, results: Iterable[Result]) -> None:
        self.a, self.b = a, b
        self.trials: dict[str, tuple[list[Result], list[Result]]] = {}
        self.pairs: dict[str, list[Pair]] = {}
        self.unshared: list[str] = []
        for task, group in grouped(
            (r for r in results if r.arm in (a, b)), lambda r: r.task
        ).items():
            first, second = ([r for r in group if r.arm == arm] for arm in (a, b))
            if first and second:
                partners = {result.trial: result for result in second}
                self.trials[task] = first, second
                self.pairs[task] = [(r, partners[r.trial]) for r in first if r.trial in partners]
            else:
                self.unshared.append(task)
        self.clean = self._pairs_where(lambda result: result.outcome == "clean")
        self.scored = self._pairs_where(lambda result: result.outcome != "error")

    def _pairs_where(self, holds: Callable[[Result], bool]) -> dict[str, list[Pair]]:
        return {t: [p for p in pairs if all(map(holds, p))] for t, pairs in self.pairs.items()}

    def count(self) -> int:
        return sum(map(len, self.pairs.values()))

    def unpartnered(self) -> int:
        return sum(len(a) + len(b) for a, b in self.trials.values()) - 2 * self.count()

    def dropped(self) -> dict[str, int]:
        """How many pairs are not clean in both arms, by the reason."""
        reasons: Counter[str] = Counter()
        for pair in (pair for pairs in self.pairs.values() for pair in pairs):
            outcomes = [result.outcome for result in pair]
            if worst := next((outcome for outcome in _DROP_ORDER if outcome in outcomes), None):
                arms = " and ".join(result.arm for result in pair if result.outcome == worst)
                reasons[f"{worst} in {arms}"] += 1
        return dict(reasons.most_common())

    def ratio(
        self,
        metric: str,
        alpha: float,
        *,
        task: str | None = None,
        tier: int | None = None,
        pairs: Mapping[str, list[Pair]] | None = None,
    ) -> Ratio:
        """Over one task, one tier or all, and by default over the clean pairs."""
        tasks = (
            [task]
            if task
            else [t for t, (a, _) in self.trials.items() if tier in (None, a[0].tier)]
        )
        strata = log_ratios([(pairs or self.clean)[each] for each in tasks], metric)
        estimate = stratified(strata) if strata else None
        bounds = estimate.interval(alpha) if estimate else None
        if metric == "turns" and bounds and bounds[0] == bounds[1]:
            bounds = None  # whole numbers tie by chance, which proves no certainty
        low, high = ratio_bounds(bounds)
        return Ratio(
            task=task,
            tier=tier,
            a=self.a,
            b=self.b,
            metric=metric,
            pairs=sum(map(len, strata)),
            ratio=math.exp(estimate.mean) if estimate else None,
            low=low,
            high=high,
            ratio_of_means=self._ratio_of_means(metric, tasks),
            level=1 - alpha,
        )

    def _ratio_of_means(self, metric: str, tasks: Sequence[str]) -> float | None:
        over = under = 0.0
        for task in tasks:
            first, second = (clean_values(trials, metric) for trials in self.trials[task])
            if first and second:
                over, under = over + fmean(first), under + fmean(second)
        return over / under if under else None


def clean_rate(results: Sequence[Result]) -> Rate:
    return Rate.of(sum(result.outcome == "clean" for result in results), len(results))


def ratio_bounds(log_bounds: tuple[float, float] | None) -> tuple[float | None, float | None]:
    if log_bounds is None:
        return None, None
    # With two pairs and a widened level, a bound can be beyond any float.
    low, high = (math.exp(min(bound, 700)) for bound in log_bounds)
    return low, high


def clean_values(results: Iterable[Result], metric: str) -> list[float]:
    values = (METRICS[metric](result) for result in results if result.outcome == "clean")
    return [value for value in values if value is not None]


def log_ratios(tasks: Iterable[list[Pair]], metric: str) -> list[list[float]]:
    """For each task that has any. A figure that is unknown or zero makes no ratio."""
    figure = METRICS[metric]
    strata = (
        [math.log(a / b) for pair in pairs if (a := figure(pair[0])) and (b := figure(pair[1]))]
        for pairs in tasks
    )
    return [values for values in strata if values]
