"""Write figures and lists of names as text, in the same way in every report."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from .._util.text import plural
from ..analysis.cells import Cell, Mean
from ..analysis.gate import Rise
from ..analysis.pairs import Ratio
from ..analysis.standings import Standing
from ..analysis.statistics import Rate
from ..analysis.summary import Summary
from ..records.result import TrialKey

# The most that an interval's upper bound may be, in multiples of its lower, and still be shown.
_WIDEST_INTERVAL = 50

PARTIAL_MEAN = "* marks a mean that leaves out some trials, because an arm lacks the figure."


def tokens(count: float) -> str:
    return f"{count:,.0f}"


def mean(figure: Mean, write: Callable[[float], str] = tokens) -> str:
    """Write a mean. ">=" marks a lower bound, and "*" that some trials lack the figure."""
    if figure.value is None:
        return "unknown" if figure.unknown else "-"
    text = write(figure.value)
    if figure.at_least:
        text = f">={text}"
    if figure.unknown:
        text += "*"
    return text


def turns_and_time(row: Cell | Standing) -> dict[str, str]:
    return {"turns": mean(row.turns, "{:.1f}".format), "time": mean(row.time, "{:.1f} s".format)}


def rate(figure: Rate) -> str:
    """Write a rate with its interval, as "4/5 (38-96%)", or as "4/5" if it has none."""
    if not figure.total:
        return "-"
    if figure.low is None or figure.high is None:
        return f"{figure.count}/{figure.total}"
    return f"{figure.count}/{figure.total} ({100 * figure.low:.0f}-{figure.high:.0%})"


def out_of(figure: Rate) -> str:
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
    if seconds is None:
        return "an unknown time"
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def spent(dollars: float, count: int, noun: str, of_unknown_cost: int) -> str:
    """Write "$1.20 in 3 calls", and say how many of those it leaves out."""
    text = f"${dollars:,.2f} in {plural(count, noun)}"
    if of_unknown_cost:
        text += f", plus the unknown cost of {of_unknown_cost} of them"
    return text


def counts(by_name: Mapping[str, int]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in by_name.items())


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
