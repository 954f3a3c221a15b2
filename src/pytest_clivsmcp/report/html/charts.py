"""Work out where things go in the charts.

Every position is a percentage of the chart's width or height, from its left or top.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ...analysis.breakdown import PARTS, Breakdown
from ...analysis.cells import Mean, Point, Series
from ...analysis.forecast import MARGIN
from ...analysis.pairs import Ratio
from ...analysis.results import METRICS, by_arm, by_task, known_values
from ...analysis.standings import Standing
from ...analysis.summary import Comparison, Summary
from ...records.result import Result
from .. import figures
from ..sections import ratio_rows

# An axis makes room for an interval up to this many times above or below its ratio. One from two
# pairs can be so wide that it would flatten all the others.
_WIDEST_BOUND = 4
# Where ticks may go within each power of ten, from the finest choice to the coarsest.
_TICK_STEPS = ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,))
_MOST_TICKS = 7
_MOST_TASKS = 6

# Shapes tell the arms apart where colour cannot. The style sheet has as many colours.
_SHAPES = "●■▲◆▼"
# Arms with equal figures would hide each other, so each is moved sideways by this much.
_ARM_SPACING = 2.5
_RATE_MARGIN = 6


class LogAxis:
    """A logarithmic axis that spans some values, with a little room at each end."""

    def __init__(self, values: Iterable[float]) -> None:
        logs = [math.log(value) for value in values] or [0.0]
        padding = max(0.06 * (max(logs) - min(logs)), 0.05)
        self._low = min(logs) - padding
        self._high = max(logs) + padding

    def at(self, value: float) -> float:
        """Return the position of a value. One that is off the axis is put at its end."""
        log_value = math.log(max(value, 1e-300))  # 0 has no logarithm
        share = (log_value - self._low) / (self._high - self._low)
        return round(100 * min(1.0, max(0.0, share)), 2)

    def has(self, value: float) -> bool:
        return value > 0 and self._low <= math.log(value) <= self._high

    def ticks(self) -> list[tuple[float, str]]:
        """Return positions and labels for the finest round values whose labels have room."""
        for steps in _TICK_STEPS:
            values = self._round_values(steps)
            if len(values) <= _MOST_TICKS:
                break
        return [(self.at(value), _tick_label(value)) for value in values]

    def _round_values(self, steps: Sequence[float]) -> list[float]:
        """Return these multiples of each power of ten, where they are clear of the axis's ends."""
        first_power = math.floor(self._low / math.log(10))
        end_power = math.ceil(self._high / math.log(10))
        values = []
        for power in range(first_power, end_power):
            values += [step * 10.0**power for step in steps]
        return [value for value in values if 2 < self.at(value) < 98]


def _tick_label(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:.3g}M"
    if value >= 1e3:
        return f"{value / 1e3:.3g}k"
    return f"{value:.3g}"


@dataclass(frozen=True)
class IntervalPlot:
    """A chart of ratios with their intervals.

    `band` is the span that counts as no difference.
    `rows` has the ratios of "tokens" and "dollars", by the name of the row.
    """

    axis: LogAxis
    band: tuple[float, float]
    rows: dict[str, dict[str, Ratio]]


def interval_plot(summary: Summary, comparison: Comparison) -> IntervalPlot:
    """Lay out the ratios of two arms. The tokens drawn are those that the verdict goes by."""
    leading_metric = comparison.verdict.leading.metric
    rows = {}
    values_to_fit = [1 / MARGIN**2, MARGIN**2]
    for name, row in ratio_rows(summary, comparison).items():
        rows[name] = {"tokens": row[leading_metric], "dollars": row["dollars"]}
        for ratio in rows[name].values():
            centre = ratio.ratio
            if centre:
                values_to_fit.append(max(ratio.low or centre, centre / _WIDEST_BOUND))
                values_to_fit.append(min(ratio.high or centre, centre * _WIDEST_BOUND))
    axis = LogAxis(values_to_fit)
    band = (axis.at(1 / MARGIN), axis.at(MARGIN))
    return IntervalPlot(axis, band, rows)


def tokens_by_task(summary: Summary) -> dict[str, list[tuple[Standing, float]]]:
    """Return the rivals' rows for the first screen's chart, each with the width of its bar.

    Of many tasks, it has those that the answer names, and then the costliest.
    """
    answer = summary.answer
    named = {*answer.tasks}
    for tasks in answer.by_task.values():
        named.update(tasks[:2])
    sizes: dict[str, float] = {}
    for cell in summary.cells:
        if cell.task and cell.arm in answer.arms and cell.task not in answer.left_out:
            sizes[cell.task] = max(cell.tokens.value or 0, sizes.get(cell.task, 0))
    chosen = sorted(sizes, key=lambda task: (task not in named, -sizes[task]))[:_MOST_TASKS]
    rows = {task: summary.standings_in(task) for task in sizes if task in chosen}
    longest = max((r.leading_tokens.value or 0 for each in rows.values() for r in each), default=0)
    if not longest:
        return {}
    return {
        task: [(row, round(100 * (row.leading_tokens.value or 0) / longest, 2)) for row in each]
        for task, each in rows.items()
    }


def by_task_and_arm(summary: Summary) -> dict[str, dict[str, list[Result]]]:
    return {task: by_arm(results) for task, results in by_task(summary.results).items()}


def token_axis(summary: Summary) -> LogAxis:
    """Return an axis that spans the tokens of every trial."""
    totals = known_values(summary.results, METRICS["tokens"])
    return LogAxis(total for total in totals if total)


def bar_parts(side: Breakdown, sides: Sequence[Breakdown]) -> list[tuple[str, float]]:
    """Return the width of each part of one arm's bar, on the scale of the longest bar.

    A part under one token, such as a negative remainder, is not drawn.
    """
    longest = max(sum(max(0, size) for size in each.parts.values()) for each in sides) or 1
    drawn = [part for part in PARTS if side.parts[part] >= 1]
    return [(part, round(100 * side.parts[part] / longest, 2)) for part in drawn]


@dataclass(frozen=True)
class Dot:
    """One arm's figure at one size. `interval` has the heights of its bounds."""

    x: float
    y: float
    title: str
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Line:
    """One arm's dots. `number` picks its colour."""

    arm: str
    number: int
    shape: str
    dots: list[Dot]


@dataclass(frozen=True)
class Chart:
    """One figure against size. The ticks are positions with their labels."""

    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]


def size_charts(series: Series, arms: list[str]) -> list[Chart]:
    """Return a series' charts. `arms` are all the run's, so that an arm keeps its colour."""
    layout = _Layout(series, arms)
    charts = [
        layout.success(),
        layout.cost("Tokens a trial", lambda point: point.tokens, figures.tokens, unit=""),
        layout.cost("Cost a trial", lambda point: point.dollars, figures.cost, unit="$"),
    ]
    return [chart for chart in charts if chart.lines]


class _Layout:
    """Places the points of one series."""

    def __init__(self, series: Series, arms: list[str]) -> None:
        self._points = series.points
        self._all_arms = arms
        self._arms = list(dict.fromkeys(point.arm for point in series.points))
        self._sizes = sorted({point.size for point in series.points})
        self._size_axis = LogAxis(self._sizes)

    def success(self) -> Chart:
        def height(rate: float) -> float:
            return round(_RATE_MARGIN + (1 - rate) * (100 - 2 * _RATE_MARGIN), 2)

        def dot(point: Point) -> Dot | None:
            rate = point.passed
            if rate.value is None:
                return None
            interval = None
            if rate.low is not None and rate.high is not None:
                interval = (height(rate.low), height(rate.high))
            return Dot(self._x(point), height(rate.value), figures.rate(rate), interval)

        ticks = [(height(rate), f"{rate:.0%}") for rate in (0, 0.5, 1)]
        return self._chart("Right", ticks, dot)

    def cost(
        self,
        title: str,
        mean_of: Callable[[Point], Mean],
        write: Callable[[float], str],
        unit: str,
    ) -> Chart:
        """Chart a mean on a logarithmic axis, on which equal gaps are equal ratios."""
        values = [mean_of(point).value for point in self._points]
        axis = LogAxis(value for value in values if value)

        def dot(point: Point) -> Dot | None:
            mean = mean_of(point)
            if not mean.value:
                return None
            height = round(100 - axis.at(mean.value), 2)
            return Dot(self._x(point), height, figures.mean(mean, write))

        ticks = [(round(100 - at, 2), unit + label) for at, label in axis.ticks()]
        return self._chart(title, ticks, dot)

    def _x(self, point: Point) -> float:
        from_middle = self._arms.index(point.arm) - (len(self._arms) - 1) / 2
        return round(self._size_axis.at(point.size) + _ARM_SPACING * from_middle, 2)

    def _chart(
        self, title: str, y_ticks: list[tuple[float, str]], dot: Callable[[Point], Dot | None]
    ) -> Chart:
        lines = []
        for arm in self._arms:
            placed = [dot(point) for point in self._points if point.arm == arm]
            dots = [each for each in placed if each is not None]
            if dots:
                number = self._all_arms.index(arm) % len(_SHAPES)
                lines.append(Line(arm, number, _SHAPES[number], dots))
        x_ticks = [(self._size_axis.at(size), f"{size:,}") for size in self._sizes]
        return Chart(title, x_ticks, y_ticks, lines)
