"""Two arms' trials, matched by task and number, and the ratios between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TypeVar

from ..records.result import Result
from .starting_context import all_built_in_tools, tokens_with
from .statistics import Rate, stratified

Key = TypeVar("Key", bound=Hashable)
Pair = tuple[Result, Result]
Figure = Callable[[Result], float | None]

METRICS: dict[str, Figure] = {
    "tokens": lambda result: result.tokens.total if result.tokens else None,
    "dollars": lambda result: result.cost_usd,
    "turns": lambda result: result.turns,
    "time": lambda result: result.seconds,
}
# Tokens, if every arm had carried every arm's built-in tools.
LIKE_FOR_LIKE = "tokens_like_for_like"
# A pair that did not pass in both arms is dropped for the first of these that it has.
_DROP_ORDER = ("error", "timeout", "failed")


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


@dataclass(frozen=True)
class Ratio:
    """Arm a over arm b. `ratio` is paired, with an interval at `level`; `ratio_of_means` is
    over each arm's passed trials, paired or not."""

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
    """The tasks that both arms ran, and their pairs.

    `built_in_tools` has the sizes of every compared arm's; by default, of these results' arms.
    """

    def __init__(
        self,
        a: str,
        b: str,
        results: Iterable[Result],
        built_in_tools: Mapping[str, int] | None = None,
    ) -> None:
        self.a, self.b = a, b
        self.trials: dict[str, tuple[list[Result], list[Result]]] = {}
        self.pairs: dict[str, list[Pair]] = {}
        self.unshared: list[str] = []
        own = [result for result in results if result.arm in (a, b)]
        for task, group in grouped(own, lambda r: r.task).items():
            first, second = ([r for r in group if r.arm == arm] for arm in (a, b))
            if first and second:
                partners = {result.trial: result for result in second}
                self.trials[task] = first, second
                self.pairs[task] = [(r, partners[r.trial]) for r in first if r.trial in partners]
            else:
                self.unshared.append(task)
        self.passed = self._pairs_where(lambda result: result.got_it_right)
        self.scored = self._pairs_where(lambda result: result.outcome != "error")
        self._built_in_tools = built_in_tools or all_built_in_tools(own)

    def results(self) -> list[Result]:
        """Both arms' trials of the tasks that they share."""
        return [result for both in self.trials.values() for arm in both for result in arm]

    def scored_pairs(self) -> list[Pair]:
        return [pair for pairs in self.scored.values() for pair in pairs]

    def in_tier(self, tier: int) -> "Matching":
        results = [result for result in self.results() if result.tier == tier]
        return Matching(self.a, self.b, results, self._built_in_tools)

    def without_escapes(self) -> "Matching":
        """The same, but a trial that left its surface does not count as passed."""
        results = self.results()
        if not any(result.outcome == "escaped" for result in results):
            return self
        for index, result in enumerate(results):
            if result.outcome == "escaped":
                results[index] = result.model_copy(update={"outcome": "failed"})
        return Matching(self.a, self.b, results, self._built_in_tools)

    @cached_property
    def knows_built_in_tools(self) -> bool:
        """Whether every trial recorded what its built-in tools weigh."""
        scored = [result for result in self.results() if result.outcome != "error"]
        return bool(scored) and all(result.first_request for result in scored)

    @cached_property
    def leading_metric(self) -> str:
        """The count of tokens that the verdict goes by: like for like, if that is another."""
        if self.knows_built_in_tools:
            for result in self.results():
                request = result.first_request
                if request and request.built_in_tools.keys() != self._built_in_tools.keys():
                    return LIKE_FOR_LIKE
        return "tokens"

    def figure(self, metric: str) -> Figure:
        if metric != LIKE_FOR_LIKE:
            return METRICS[metric]
        if not self.knows_built_in_tools:
            return lambda result: None
        return lambda result: tokens_with(result, self._built_in_tools)

    def _pairs_where(self, holds: Callable[[Result], bool]) -> dict[str, list[Pair]]:
        return {t: [p for p in pairs if all(map(holds, p))] for t, pairs in self.pairs.items()}

    def count(self) -> int:
        return sum(map(len, self.pairs.values()))

    def unpartnered(self) -> int:
        return sum(len(a) + len(b) for a, b in self.trials.values()) - 2 * self.count()

    def dropped(self) -> dict[str, int]:
        """How many pairs did not pass in both arms, by the reason."""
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
        """Over one task, one tier or all, and by default over the pairs that passed."""
        tasks = (
            [task]
            if task
            else [t for t, (a, _) in self.trials.items() if tier in (None, a[0].tier)]
        )
        strata = log_ratios([(pairs or self.passed)[each] for each in tasks], self.figure(metric))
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
            first, second = (self._passed_values(trials, metric) for trials in self.trials[task])
            if first and second:
                over, under = over + fmean(first), under + fmean(second)
        return over / under if under else None

    def _passed_values(self, results: Iterable[Result], metric: str) -> list[float]:
        figure = self.figure(metric)
        values = (figure(result) for result in results if result.got_it_right)
        return [value for value in values if value is not None]


def was_cut_short(result: Result) -> bool:
    """Whether its tokens and dollars are only lower bounds."""
    inexact = result.mode == "live" and result.tokens is not None and not result.tokens.exact
    return result.outcome == "timeout" or inexact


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


def log_ratios(tasks: Iterable[list[Pair]], figure: Figure) -> list[list[float]]:
    """For each task that has any. A figure that is unknown or zero makes no ratio."""
    strata = (
        [math.log(a / b) for pair in pairs if (a := figure(pair[0])) and (b := figure(pair[1]))]
        for pairs in tasks
    )
    return [values for values in strata if values]
