"""How many trials an answer will take, judging by those that have run."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import NormalDist, fmean

from .pairs import METRICS, Matching, log_ratios
from .statistics import paired_difference, t_quantile, variance
from .success import lone_passes

MARGIN = 1.1
POWER = 0.8
MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Forecast:
    """`per_task` is the value for --trials. The rest is what two arms would need on top of
    the trials that they have."""

    per_task: int
    trials: int
    dollars: float | None
    seconds: float | None


def to_decide(matching: Matching, alpha: float) -> Forecast | None:
    """For an interval that leaves out 1 or lies within the margin, four times in five, if the
    ratio and its spread are as seen so far."""
    strata = _leading_log_ratios(matching)
    distance = abs(fmean(map(fmean, strata))) if strata else 0.0
    return _forecast(matching, alpha, max(distance, math.log(MARGIN) - distance), POWER)


def to_narrow(matching: Matching, alpha: float, precision: float) -> Forecast | None:
    """For an interval that reaches no further than `precision` from the ratio, on average."""
    return _forecast(matching, alpha, math.log(1 + precision), power=0.5)


def to_tell_success(matching: Matching, alpha: float) -> Forecast:
    """For an interval that shows the gap in pass rates, four times in five, if it is as seen."""
    pairs = len(matching.scored_pairs())
    only_a, only_b = lone_passes(matching)
    tasks = sum(bool(scored) for scored in matching.scored.values())

    def suffices(per_task: int) -> bool:
        growth = per_task * tasks / pairs
        low, high = paired_difference(
            only_a * growth, only_b * growth, per_task * tasks, alpha, POWER
        )
        return low > 0 or high < 0

    return forecast_for(matching, 1 + bisect_left(range(1, MOST_TRIALS), True, key=suffices))


def _leading_log_ratios(matching: Matching) -> list[list[float]]:
    return log_ratios(matching.passed.values(), matching.figure(matching.leading_metric))


def _forecast(matching: Matching, alpha: float, reach: float, power: float) -> Forecast | None:
    strata = _leading_log_ratios(matching)
    kept = sum(map(len, strata))
    if kept < 2:
        return None
    repeated = [values for values in strata if len(values) > 1]
    # With one pair a task, the spread between tasks is an upper bound on that within them.
    spread = fmean(map(variance, repeated or [[values[0] for values in strata]]))
    tasks = len(strata)

    def suffices(pairs: int) -> bool:
        factor = t_quantile(1 - alpha / 2, tasks * (pairs - 1)) + NormalDist().inv_cdf(power)
        return factor * math.sqrt(spread / (tasks * pairs)) <= reach

    passed_pairs = 2 + bisect_left(range(2, MOST_TRIALS), True, key=suffices)
    passed_share = kept / len(matching.scored_pairs())
    return forecast_for(matching, min(MOST_TRIALS, math.ceil(passed_pairs / passed_share)))


def forecast_for(matching: Matching, per_task: int) -> Forecast:
    trials = 0
    totals: dict[str, float | None] = {"dollars": 0.0, "time": 0.0}
    everything = matching.results()
    for results in (arm for both in matching.trials.values() for arm in both):
        scored = [result for result in results if result.outcome != "error"]
        trials += (more := max(0, per_task - len(scored)))
        for metric, total in totals.items():
            known = [v for v in map(METRICS[metric], scored) if v is not None] or [
                v for v in map(METRICS[metric], everything) if v is not None
            ]
            totals[metric] = total + more * fmean(known) if known and total is not None else None
    return Forecast(per_task, trials, totals["dollars"], totals["time"])
