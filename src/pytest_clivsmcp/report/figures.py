"""How figures and names are written."""

from collections.abc import Sequence

from ..analysis.pairs import Ratio
from ..analysis.regression import Change
from ..analysis.statistics import Rate
from ..analysis.summary import Mean, Summary
from ..records.result import TrialKey

ALL_TASKS = "all tasks"


def scope(summary: Summary, task: str | None, tier: int | None) -> str:
    return summary.label(task) if task else ALL_TASKS if tier is None else f"tier {tier}"


def mean(figure: Mean, style: str, unit: float = 1) -> str:
    if figure.value is None:
        return "unknown" if figure.unknown else "-"
    bound, gap = ">=" if figure.at_least else "", "*" if figure.unknown else ""
    return f"{bound}{style.format(figure.value / unit)}{gap}"


def rate(figure: Rate) -> str:
    if figure.low is None or figure.high is None:
        return "-"
    return f"{figure.count}/{figure.total} ({100 * figure.low:.0f}-{figure.high:.0%})"


def out_of(figure: Rate) -> str:
    return f"{figure.count} of {figure.total}"


def times(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if 0.2 <= value < 1000 else f"{value:.3g}"


def ratio(figure: Ratio | Change) -> str:
    if figure.low is None:
        return times(figure.ratio)
    return f"{times(figure.ratio)} ({times(figure.low)}-{times(figure.high)})"


def level(confidence: float) -> str:
    return f"{100 * confidence:.{4 if confidence > 0.99 else 3}g}%"


def dollars(amount: float | None) -> str:
    return "an unknown sum" if amount is None else f"${amount:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "an unknown time"
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def some(names: Sequence[TrialKey] | Sequence[str], most: int = 2) -> str:
    named = ", ".join(map(str, names[:most]))
    return f"{named} and {len(names) - most:,} more" if len(names) > most else named
