"""What the side-by-side benchmarks share: pairs in alternating order, and their ratio."""

import math
import os
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_clivsmcp.analysis.statistics import stratified
from pytest_clivsmcp.sandbox.toolcache import cache_folder

Pairs = Sequence[tuple[float, float]]


def take_pairs(first: Callable[[], float], second: Callable[[], float], count: int) -> Pairs:
    pairs = []
    for number in range(count):
        early, late = (first, second) if number % 2 else (second, first)
        taken = {early: early(), late: late()}
        pairs.append((taken[first], taken[second]))
    return pairs


def report(title: str, pairs: Pairs, unit: str, target: str) -> None:
    """The geometric mean of the pairs' ratios, with its 95% interval, and each side's median."""
    estimate = stratified([[math.log(first / second) for first, second in pairs]])
    low, high = map(math.exp, estimate.interval(0.05) or (math.nan, math.nan))
    first, second = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{title}: {math.exp(estimate.mean):.3f}x ({low:.3f} to {high:.3f}) in {len(pairs)} pairs; "
        f"{first:.3g} against {second:.3g} {unit}; target: {target}",
        flush=True,
    )


def clean_environment(home: Path) -> dict[str, str]:
    """With no credentials, so that nothing can reach a real model."""
    cache = str(cache_folder("npm").parent)
    return {"PATH": os.environ["PATH"], "HOME": str(home), "CLIVSMCP_CACHE_DIR": cache}
