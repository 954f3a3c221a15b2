"""The figures of a rehearsal or a replay as a report shows them: with no interval or forecast.

An interval says how far a model's next trials could differ. With no model, it says nothing.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from .comparison import Comparison
from .forecast import MARGIN
from .pairs import Ratio
from .sizes import Series
from .statistics import Rate
from .success import Success
from .summary import Summary
from .verdict import Verdict, are_opposed


def as_shown(summary: Summary) -> Summary:
    """Return a live run's summary as it is, and any other's without its intervals."""
    if summary.settings.mode == "live":
        return summary
    comparisons = [_by_its_ratios(each) for each in _without_intervals(summary.comparisons)]
    return replace(
        summary,
        comparisons=comparisons,
        cells=_without_intervals(summary.cells),
        totals=_without_intervals(summary.totals),
        adoption=_without_intervals(summary.adoption),
        sizes=[_sizes_by_their_ratios(each) for each in _without_intervals(summary.sizes)],
    )


def _without_intervals(value: Any) -> Any:
    """Return a copy of some figures, in which no rate, ratio or difference has bounds."""
    if isinstance(value, list | tuple):
        return type(value)(map(_without_intervals, value))
    if isinstance(value, dict):
        return {key: _without_intervals(item) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes = {each.name: _without_intervals(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Rate | Ratio | Success):
        changes |= {"low": None, "high": None}
    return replace(value, **changes)


def _by_its_ratios(comparison: Comparison) -> Comparison:
    tiers = {tier: _by_its_ratio(verdict) for tier, verdict in comparison.tier_verdicts.items()}
    return replace(comparison, verdict=_by_its_ratio(comparison.verdict), tier_verdicts=tiers)


def _sizes_by_their_ratios(series: Series) -> Series:
    crossovers = []
    for crossover in series.crossovers:
        verdicts = {size: _by_its_ratio(verdict) for size, verdict in crossover.verdicts.items()}
        crossovers.append(replace(crossover, verdicts=verdicts))
    return replace(series, crossovers=crossovers)


def _by_its_ratio(verdict: Verdict) -> Verdict:
    """Settle a verdict by its ratio alone, since more trials would give the same."""
    verdict = replace(verdict, forecast=None)
    ratio = verdict.leading.ratio
    if verdict.kind not in ("undecided", "cheaper", "same") or ratio is None:
        return verdict
    if 1 / MARGIN <= ratio <= MARGIN:
        return replace(verdict, kind="same", cheaper=None)
    if are_opposed(ratio, verdict.tokens.ratio):
        return replace(verdict, kind="set_up", cheaper=None)
    return replace(verdict, kind="cheaper", cheaper=verdict.leading.leaner)
