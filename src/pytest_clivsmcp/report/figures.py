"""Write figures and lists of names as text, in the same way in every report."""

import math
from collections.abc import Callable, Iterable, Sequence

from ..analysis.cells import Mean
from ..analysis.gate import Rise
from ..analysis.pairs import Ratio
from ..analysis.statistics import Rate
from ..analysis.summary import Summary
from ..analysis.verdict import Verdict
from ..records.result import TrialKey

# The most that an interval's upper bound may be, in multiples of its lower, and still be shown.
_WIDEST_INTERVAL = 50


def mean(figure: Mean, style: str | Callable[[float], str], unit: float = 1) -> str:
    """Write a mean in multiples of `unit`, with the format string or function `style`.

    ">=" before it marks a lower bound, and "*" after it that some trials lack the figure.
    """
    if figure.value is None:
        return "unknown" if figure.unknown else "-"
    write = style.format if isinstance(style, str) else style
    text = write(figure.value / unit)
    if figure.at_least:
        text = f">={text}"
    if figure.unknown:
        text += "*"
    return text


def rate(figure: Rate) -> str:
    """Write a rate with its interval, as "4/5 (38-96%)", or as "4/5" if it has none."""
    if not figure.total:
        return "-"
    if figure.low is None or figure.high is None:
        return f"{figure.count}/{figure.total}"
    return f"{figure.count}/{figure.total} ({100 * figure.low:.0f}-{figure.high:.0%})"


def out_of(figure: Rate) -> str:
    """Write a rate as "4 of 5"."""
    return f"{figure.count:,} of {figure.total:,}"


def times(value: float | None) -> str:
    """Write a multiple with two decimals, or three significant digits if it is tiny or huge."""
    if value is None:
        return "-"
    if 0.2 <= value < 1000:
        return f"{value:.2f}"
    return f"{value:.3g}"


def ratio(figure: Ratio | Rise) -> str:
    """Write a ratio with its interval if it has one, as "1.25 (1.10-1.42)"."""
    if figure.low is None or times(figure.low) == times(figure.high):
        return times(figure.ratio)
    if is_too_wide(figure):
        return f"{times(figure.ratio)} (too few to bound)"
    return f"{times(figure.ratio)} ({times(figure.low)}-{times(figure.high)})"


def is_too_wide(figure: Ratio | Rise) -> bool:
    """Say whether an interval is so wide, as one from two pairs can be, that it tells nothing."""
    return (figure.high or 0) > _WIDEST_INTERVAL * (figure.low or 0)


def level(confidence: float) -> str:
    """Write a confidence level as a percentage, with one more digit above 99%."""
    digits = 4 if confidence > 0.99 else 3
    return f"{100 * confidence:.{digits}g}%"


def dollars(amount: float | None) -> str:
    """Write a sum of money, to fit in a sentence."""
    if amount is None:
        return "an unknown sum"
    return f"${amount:,.2f}"


def cost(amount: float) -> str:
    """Write what a trial costs, to a tenth of a cent or to two significant digits."""
    decimals = max(3, 1 - math.floor(math.log10(float(f"{amount:.2g}")))) if amount > 0 else 3
    return f"${amount:.{decimals}f}"


def small_dollars(amount: float | None) -> str:
    """Write what one trial or a part of one costs, to a hundredth of a cent."""
    if amount is None:
        return "unknown"
    return f"${amount:,.4f}"


def duration(seconds: float | None) -> str:
    """Write a time in seconds, minutes or hours, to fit in a sentence."""
    if seconds is None:
        return "an unknown time"
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def some(names: Sequence[TrialKey] | Sequence[str], most: int = 2, separator: str = ", ") -> str:
    """Write the first few names and count the rest, as "a, b and 3 more"."""
    named = separator.join(map(str, names[:most]))
    if len(names) > most:
        return f"{named} and {len(names) - most:,} more"
    return named


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """Write all the names, as "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def estimate_suffix(summary: Summary) -> str:
    """Return what follows a heading over figures: a warning, unless the run is live."""
    mode = summary.settings.mode
    return "" if mode == "live" else f" ({mode} estimates)"


def with_intervals(summary: Summary, level: str = "95%") -> str:
    """Return what follows a heading over rates or ratios. Only a live run's have intervals."""
    return f", with {level} intervals" if summary.settings.mode == "live" else ""


def short_finding(verdict: Verdict) -> str:
    """State what a verdict's tests show in a few words, for a table."""
    if verdict.right_more_often:
        return f"{verdict.right_more_often} right more often"
    findings = {
        "cheaper": f"{verdict.cheaper} uses fewer",
        "same": "within 10%",
        "undecided": "cannot tell yet",
        "set_up": "built-in tools decide",
        "disagreement": "pairs disagree",
        "dropout": "no pair passed",
        "unpaired": "no pairs",
    }
    return findings[verdict.kind]


def estimate_prefix(summary: Summary) -> str:
    """Return what comes before a verdict: a warning in a rehearsal, otherwise nothing."""
    return "Rehearsal estimate: " if summary.settings.mode == "rehearsal" else ""
