"""A run's results, reduced to the figures that every report shows."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import TypeVar

from ..records.result import Result, TrialKey
from ..records.run import RunSettings

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Mean:
    """Over the trials for which the figure is known. `at_least` if one was cut short."""

    value: float | None
    unknown: int
    at_least: bool


@dataclass(frozen=True)
class Cell:
    """One arm on one task, or on all. Only `trials` and `errors` count the errors."""

    task: str | None
    arm: str
    trials: int
    errors: int
    passed: int
    in_surface: int
    clean: int
    timeouts: int
    tokens: Mean
    dollars: Mean
    turns: Mean
    seconds: Mean
    start_context: Mean
    peak_context: Mean

    @property
    def scored(self) -> int:
        return self.trials - self.errors


@dataclass(frozen=True)
class Ratio:
    """Arm a's mean tokens over arm b's, in clean trials. With no task, the geometric mean of
    the tasks' ratios."""

    task: str | None
    a: str
    b: str
    clean_a: int
    clean_b: int
    value: float | None


@dataclass(frozen=True)
class Escape:
    quote: str
    tool: str
    reason: str
    trials: list[TrialKey]


@dataclass(frozen=True)
class Summary:
    settings: RunSettings
    cells: list[Cell]
    ratios: list[Ratio]
    escapes: list[Escape]
    errors: dict[str, list[TrialKey]]
    solved_without_tools: list[TrialKey]
    skill_unused: dict[str, int]
    confinements: list[str]
    missing: int
    spent: float
    attempts: int
    attempts_of_unknown_cost: int
    problems: list[str]


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def summarise(
    settings: RunSettings,
    results: Sequence[Result],
    earlier: Sequence[Result | None] = (),
    problems: Sequence[str] = (),
) -> Summary:
    """`earlier` are the attempts that were replaced, which count only as money spent."""
    strangers = [r for r in results if r.mode != settings.mode]
    problems = [
        *problems,
        *(f"{r.key} is a {r.mode} result in a {settings.mode} run" for r in strangers),
    ]
    arms = {name: index for index, name in enumerate(settings.arm_order)}
    tasks = {name: index for index, name in enumerate(settings.tasks)}
    results = sorted(
        (r for r in results if r.mode == settings.mode),
        key=lambda r: (tasks.get(r.task, len(tasks)), r.task, arms.get(r.arm, len(arms)), r.key),
    )
    by_cell = grouped(results, lambda r: (r.task, r.arm))
    by_arm = grouped(sorted(results, key=lambda r: arms.get(r.arm, len(arms))), lambda r: r.arm)
    cells = [_cell(task, arm, group) for (task, arm), group in by_cell.items()]
    if len({task for task, _ in by_cell}) > 1:
        cells += [_cell(None, arm, group) for arm, group in by_arm.items()]
    working = [arm for arm, group in by_arm.items() if group[0].expect == "pass"]
    errors = grouped((r for r in results if r.outcome == "error"), lambda r: r.error or "unknown")
    paid = [a for a in (*results, *earlier) if a is None or a.agent_started]
    costs = [a.cost_usd for a in paid if a and a.cost_usd is not None]
    return Summary(
        settings=settings,
        cells=cells,
        ratios=[r for a, b in itertools.combinations(working, 2) for r in _ratios(a, b, by_cell)],
        escapes=_escapes(results),
        errors={error: [r.key for r in group] for error, group in errors.items()},
        solved_without_tools=[r.key for r in results if r.expect == "fail" and r.passed],
        skill_unused=Counter(
            r.arm for r in results if r.outcome != "error" and r.skill_used is False
        ),
        confinements=sorted({r.confinement for r in results if r.confinement}),
        missing=sum(
            count - sum(r.trial <= count for r in by_cell.get((task, arm), []))
            for arm, counts in settings.planned.items()
            for task, count in counts.items()
        ),
        spent=sum(costs),
        attempts=len(paid),
        attempts_of_unknown_cost=len(paid) - len(costs),
        problems=problems,
    )


def _cell(task: str | None, arm: str, results: list[Result]) -> Cell:
    scored = [result for result in results if result.outcome != "error"]
    timeouts = sum(result.outcome == "timeout" for result in scored)
    short = timeouts > 0 or any(
        r.mode == "live" and r.tokens and not r.tokens.exact for r in scored
    )

    def mean(figure: Callable[[Result], float | None], at_least: bool = False) -> Mean:
        known = [value for value in map(figure, scored) if value is not None]
        return Mean(fmean(known) if known else None, len(scored) - len(known), at_least)

    return Cell(
        task=task,
        arm=arm,
        trials=len(results),
        errors=len(results) - len(scored),
        passed=sum(bool(result.passed) for result in scored),
        in_surface=sum(bool(result.in_surface) for result in scored),
        clean=sum(result.outcome == "clean" for result in scored),
        timeouts=timeouts,
        tokens=mean(lambda r: r.tokens.total if r.tokens else None, short),
        dollars=mean(lambda r: r.cost_usd, short),
        turns=mean(lambda r: r.turns, timeouts > 0),
        seconds=mean(lambda r: r.seconds, timeouts > 0),
        start_context=mean(lambda r: r.start_context),
        peak_context=mean(lambda r: r.peak_context),
    )


def _ratios(a: str, b: str, by_cell: dict[tuple[str, str], list[Result]]) -> list[Ratio]:
    ratios = []
    for task in (task for task, arm in by_cell if arm == a and (task, b) in by_cell):
        over, under = (
            [r.tokens.total for r in by_cell[task, arm] if r.outcome == "clean" and r.tokens]
            for arm in (a, b)
        )
        value = fmean(over) / fmean(under) if any(over) and any(under) else None
        ratios.append(Ratio(task, a, b, len(over), len(under), value))
    if len(known := [ratio for ratio in ratios if ratio.value]) > 1:
        overall = geometric_mean(ratio.value for ratio in known if ratio.value)
        clean_a, clean_b = sum(r.clean_a for r in known), sum(r.clean_b for r in known)
        ratios.append(Ratio(None, a, b, clean_a, clean_b, overall))
    return ratios


def _escapes(results: Sequence[Result]) -> list[Escape]:
    trials: dict[tuple[str, str, str], dict[TrialKey, None]] = defaultdict(dict)
    for result in results:
        for call in result.escapes:
            trials[call.quote, call.name, call.reason][result.key] = None
    escapes = [Escape(*call, list(keys)) for call, keys in trials.items()]
    return sorted(escapes, key=lambda escape: -len(escape.trials))
