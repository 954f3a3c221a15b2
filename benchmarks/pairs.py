"""What the side-by-side benchmarks share: measuring two things in turn, and their ratio."""

import math
import os
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_clivsmcp.analysis.statistics import stratified
from pytest_clivsmcp.sandbox.toolcache import cache_folder

# Each pair is one measurement of the first side and one of the second.
Pairs = Sequence[tuple[float, float]]


def take_pairs(first: Callable[[], float], second: Callable[[], float], count: int) -> Pairs:
    """Measure both sides `count` times. They take turns to start, so that order favours neither."""
    pairs = []
    for number in range(count):
        if number % 2 == 0:
            second_value = second()
            first_value = first()
        else:
            first_value = first()
            second_value = second()
        pairs.append((first_value, second_value))
    return pairs


def report(title: str, pairs: Pairs, unit: str, target: str) -> None:
    """Print the geometric mean of the pairs' ratios, its 95% interval, and each side's median."""
    log_ratios = [math.log(first / second) for first, second in pairs]
    estimate = stratified([log_ratios])
    log_low, log_high = estimate.interval(0.05) or (math.nan, math.nan)
    ratio = f"{math.exp(estimate.mean):.3f}x ({math.exp(log_low):.3f} to {math.exp(log_high):.3f})"
    first_median = statistics.median(first for first, _ in pairs)
    second_median = statistics.median(second for _, second in pairs)
    print(
        f"{title}: {ratio} in {len(pairs)} pairs; "
        f"{first_median:.3g} against {second_median:.3g} {unit}; target: {target}",
        flush=True,
    )


def clean_environment(home: Path) -> dict[str, str]:
    """Return an environment with no credentials, so that nothing can reach a real model."""
    cache = str(cache_folder("npm").parent)
    return {"PATH": os.environ["PATH"], "HOME": str(home), "CLIVSMCP_CACHE_DIR": cache}
