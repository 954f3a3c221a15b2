"""Work out where things go in the charts of success and cost against size.

Every position is a percentage of the chart's width or height, from its left or top.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.cells import Mean
from ...analysis.sizes import Point, Series
from .. import figures
from .charts import LogAxis

# Shapes tell the arms apart where colour cannot. The style sheet has as many colours.
_SHAPES = "●■▲◆▼"
# Arms with equal figures would hide each other, so each is moved sideways by this much.
_ARM_SPACING = 2.5
_RATE_MARGIN = 6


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


def charts_of(series: Series, arms: list[str]) -> list[Chart]:
    """Return a series' charts. `arms` are all the run's, so that an arm keeps its colour."""
    layout = _Layout(series, arms)
    charts = [
        layout.success(),
        layout.cost("Tokens a trial", lambda point: point.tokens, "{:,.0f}", unit=""),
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
        style: str | Callable[[float], str],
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
            return Dot(self._x(point), height, figures.mean(mean, style))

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
