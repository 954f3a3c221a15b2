"""Forecast how many trials an answer will take, by a power analysis of those that have run."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Literal

from ..records.result import Result
from .pairs import Matching, log_ratios, lone_passes
from .results import METRICS, Figure, known_values, without_errors
from .statistics import paired_difference, t_quantile, variance

# A ratio between 1 / MARGIN and MARGIN counts as no difference.
MARGIN = 1.1
# How often the forecast number of trials should be enough.
_POWER = 0.8
# No forecast asks for more trials of each task than this.
MOST_TRIALS = 10_000

# What a forecast's trials should settle: which arm is right more often, which uses fewer tokens, or
# by how many. With None, they may settle nothing.
Question = Literal["success", "tokens", "precision"] | None


@dataclass(frozen=True)
class Forecast:
    """What it would take to get an answer.

    `per_task` is the value for --trials. The other figures are what two arms would need on top of
    the trials that they have.
    """

    settles: Question
    per_task: int
    trials: int
    dollars: float | None
    seconds: float | None


def to_decide(matching: Matching, alpha: float) -> Forecast | None:
    """Forecast the trials for a ratio of tokens whose interval excludes 1 or is within the margin.

    They are enough four times in five, if the ratio and its spread are as seen so far.
    """
    strata = _leading_log_ratios(matching)
    distance_from_one = abs(fmean(map(fmean, strata))) if strata else 0.0
    distance_to_margin = math.log(MARGIN) - distance_from_one
    half_width = max(distance_from_one, distance_to_margin)
    return _to_reach_half_width(matching, alpha, half_width, _POWER, "tokens")


def to_narrow(matching: Matching, alpha: float, precision: float) -> Forecast | None:
    """Forecast the trials for an interval that is within `precision` of the ratio, on average."""
    return _to_reach_half_width(matching, alpha, math.log(1 + precision), 0.5, "precision")


def to_tell_success(matching: Matching, alpha: float) -> Forecast:
    """Forecast the trials for a Bonett-Price interval that shows the gap in pass rates.

    They are enough four times in five, if the gap is as seen so far.
    """
    pairs_so_far = len(matching.checked_pairs())
    only_a, only_b = lone_passes(matching)
    tasks = len({a.task for a, _ in matching.checked_pairs()})

    def is_enough(per_task: int) -> bool:
        pairs = per_task * tasks
        growth = pairs / pairs_so_far
        low, high = paired_difference(only_a * growth, only_b * growth, pairs, alpha, _POWER)
        return low > 0 or high < 0

    return forecast_for(matching, _fewest(is_enough, at_least=1), "success")


def forecast_for(matching: Matching, per_task: int, settles: Question = None) -> Forecast:
    """Return what it would take for both arms to have this many scored trials of each task."""
    return _forecast(matching, per_task, settles, lambda scored: max(0, per_task - scored))


def one_round(matching: Matching) -> Forecast:
    """Return what a new run of one trial would take, whatever this run lacks."""
    return _forecast(matching, 1, None, lambda scored: 1)


def _forecast(
    matching: Matching, per_task: int, settles: Question, needed: Callable[[int], int]
) -> Forecast:
    """`needed` gives the trials that an arm needs of a task, from its number of scored ones."""
    shortfalls = []
    for both_arms in matching.begun.values():
        for scored in map(without_errors, both_arms):
            shortfalls.append((scored, needed(len(scored))))
    all_results = [result for scored, _ in shortfalls for result in scored]
    return Forecast(
        settles=settles,
        per_task=per_task,
        trials=sum(count for _, count in shortfalls),
        dollars=_expected_total(METRICS["dollars"], shortfalls, all_results),
        seconds=_expected_total(METRICS["time"], shortfalls, all_results),
    )


def rounds_done(matching: Matching) -> int:
    """Return the most pairs that any task has."""
    return max(map(len, matching.pairs.values()), default=0)


def _expected_total(
    figure: Figure, shortfalls: list[tuple[list[Result], int]], all_results: list[Result]
) -> float | None:
    """Add up a figure for the trials still needed, or return None if no result has it.

    A trial is expected to take the mean of its own arm and task, or failing that of all results.
    """
    total = 0.0
    for scored, needed in shortfalls:
        known = known_values(scored, figure) or known_values(all_results, figure)
        if not known:
            return None
        total += needed * fmean(known)
    return total


def _to_reach_half_width(
    matching: Matching, alpha: float, half_width: float, power: float, settles: Question
) -> Forecast | None:
    """Forecast the trials for a t interval on the log ratio of tokens that is this narrow.

    Return None if too few pairs have passed to show the spread.
    """
    strata = _leading_log_ratios(matching)
    passed_so_far = sum(map(len, strata))
    if passed_so_far < 2:
        return None
    spread = _variance_within_tasks(strata)
    tasks = len(strata)

    def is_enough(pairs_per_task: int) -> bool:
        degrees_of_freedom = tasks * (pairs_per_task - 1)
        factor = t_quantile(1 - alpha / 2, degrees_of_freedom) + NormalDist().inv_cdf(power)
        standard_error = math.sqrt(spread / (tasks * pairs_per_task))
        return factor * standard_error <= half_width

    passed_needed = _fewest(is_enough, at_least=2)
    passed_share = passed_so_far / len(matching.scored_pairs())
    per_task = math.ceil(passed_needed / passed_share)
    return forecast_for(matching, min(MOST_TRIALS, per_task), settles)


def _leading_log_ratios(matching: Matching) -> list[list[float]]:
    return log_ratios(matching.passed.values(), matching.figure(matching.leading_metric))


def _variance_within_tasks(strata: list[list[float]]) -> float:
    repeated = [values for values in strata if len(values) > 1]
    if repeated:
        return fmean(map(variance, repeated))
    # With one pair a task, the variance between tasks is an upper bound on that within them.
    return variance([values[0] for values in strata])


def _fewest(is_enough: Callable[[int], bool], *, at_least: int) -> int:
    """Find the lowest number that is enough, by bisection. Return `MOST_TRIALS` if none is."""
    return at_least + bisect_left(range(at_least, MOST_TRIALS), True, key=is_enough)
