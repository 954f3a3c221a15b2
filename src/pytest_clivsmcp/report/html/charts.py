"""Where things go in the charts. Every position is a percentage of the chart's width."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from ...analysis.breakdown import PARTS, Breakdown
from ...analysis.forecast import MARGIN
from ...analysis.pairs import Ratio, grouped
from ...analysis.summary import Summary
from ...analysis.verdict import Comparison
from ...records.result import Result
from ..document import ratio_rows

# Shapes tell the outcomes apart where colour cannot.
MARKS = {"clean": "●", "escaped": "◆", "failed": "✕", "timeout": "▲", "error": "○"}
_WIDEST_BOUND = 4


class LogAxis:
    def __init__(self, values: Iterable[float]) -> None:
        logs = [math.log(value) for value in values] or [0.0]
        padding = max(0.06 * (max(logs) - min(logs)), 0.05)
        self._low, self._high = min(logs) - padding, max(logs) + padding

    def at(self, value: float) -> float:
        share = (math.log(max(value, 1e-300)) - self._low) / (self._high - self._low)
        return round(100 * min(1.0, max(0.0, share)), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """The finest set of round values that leaves room for their labels."""
        decades = range(math.floor(self._low / math.log(10)), math.ceil(self._high / math.log(10)))
        for steps in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,)):
            values = [step * 10.0**decade for decade in decades for step in steps]
            inside = [value for value in values if 2 < self.at(value) < 98]
            if len(inside) <= 7:
                break
        return [(self.at(value), _short(value)) for value in inside]


def _short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


@dataclass(frozen=True)
class IntervalPlot:
    """`band` is the span that counts as no difference."""

    axis: LogAxis
    band: tuple[float, float]
    rows: dict[str, dict[str, Ratio]]


def interval_plot(summary: Summary, comparison: Comparison) -> IntervalPlot:
    rows = {}
    for name, row in ratio_rows(summary, comparison).items():
        # The tokens that are drawn are those that the verdict goes by.
        rows[name] = {"tokens": row[comparison.verdict.leading.metric], "dollars": row["dollars"]}
    values = [1 / MARGIN**2, MARGIN**2]
    for ratio in (row[metric] for row in rows.values() for metric in ("tokens", "dollars")):
        if centre := ratio.ratio:
            # An interval from two pairs can be so wide that it would flatten all the others.
            values.append(max(ratio.low or centre, centre / _WIDEST_BOUND))
            values.append(min(ratio.high or centre, centre * _WIDEST_BOUND))
    axis = LogAxis(values)
    return IntervalPlot(axis, (axis.at(1 / MARGIN), axis.at(MARGIN)), rows)


def by_task_and_arm(summary: Summary) -> dict[str, dict[str, list[Result]]]:
    tasks = grouped(summary.results, lambda result: result.task)
    return {task: grouped(group, lambda result: result.arm) for task, group in tasks.items()}


def token_axis(summary: Summary) -> LogAxis:
    return LogAxis(
        result.tokens.total for result in summary.results if result.tokens and result.tokens.total
    )


# These two are written once for each trial, which is too slow in a template. They hold only
# numbers and our own words, so nothing in them needs escaping.


def dots(results: Iterable[Result], axis: LogAxis) -> Markup:
    sized = ((result, result.tokens.total) for result in results if result.tokens)
    return Markup(
        "".join(
            f'<b class="{r.outcome}" style="left:{axis.at(size)}%;top:{32 + r.trial * 7 % 5 * 9}%" '
            f'title="trial {r.trial}: {size:,}">{MARKS[r.outcome]}</b>'
            for r, size in sized
            if size
        )
    )


def outcome_marks(results: Iterable[Result], anchors: Mapping[tuple[str, int], str]) -> Markup:
    def mark(r: Result) -> str:
        link = f' href="#{anchor}"' if (anchor := anchors.get((r.task, r.trial))) else ""
        title = f"trial {r.trial}: {r.outcome}"
        return f'<a class="{r.outcome}"{link} title="{title}">{MARKS[r.outcome]}</a>'

    return Markup("".join(map(mark, results)))


def stack(side: Breakdown, sides: Sequence[Breakdown]) -> list[tuple[str, float]]:
    """Each part's width, on the scale of the longest bar. A negative remainder has none."""
    longest = max(sum(max(0, size) for size in each.parts.values()) for each in sides) or 1
    return [
        (part, round(100 * side.parts[part] / longest, 2))
        for part in PARTS
        if side.parts[part] >= 1
    ]
