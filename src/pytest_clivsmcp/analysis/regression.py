"""Whether a new run is worse than an old one, beyond noise. Two runs are not paired."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..records.result import Result
from ..records.run import RunSettings, differences
from .pairs import clean_values, grouped
from .statistics import ALPHA, Rate, chance_of_so_few, stratified


@dataclass(frozen=True)
class Change:
    """One arm, new over old, on the tasks that it has in both. `low` and `high` bound the ratio
    of tokens at `level`, and `chance` is that of so few clean trials if nothing had changed."""

    arm: str
    tasks: int
    ratio: float | None
    low: float | None
    high: float | None
    level: float
    clean: tuple[Rate, Rate]
    chance: float
    tokens_rose: bool
    clean_fell: bool


def regressions(old: Sequence[Result], new: Sequence[Result], allowed: float) -> list[Change]:
    before, after = (
        grouped(
            (r for r in run if r.expect == "pass" and r.outcome != "error"),
            lambda r: (r.arm, r.task),
        )
        for run in (old, new)
    )
    arms: dict[str, list[tuple[list[Result], list[Result]]]] = {}
    for arm, task in (cell for cell in after if cell in before):
        arms.setdefault(arm, []).append((before[arm, task], after[arm, task]))
    # Two one-sided tests an arm share the one chance of a false alarm.
    return [_change(arm, tasks, allowed, ALPHA / 2 / len(arms)) for arm, tasks in arms.items()]


def _change(
    arm: str, tasks: list[tuple[list[Result], list[Result]]], allowed: float, alpha: float
) -> Change:
    logs = [
        [[math.log(tokens) for tokens in clean_values(run, "tokens") if tokens] for run in task]
        for task in tasks
    ]
    ratio = low = high = None
    if shared := [task for task in logs if all(task)]:
        old, new = (stratified([task[side] for task in shared]) for side in (0, 1))
        ratio = math.exp((difference := new.minus(old)).mean)
        if bounds := difference.interval(2 * alpha):
            low, high = (math.exp(min(bound, 700)) for bound in bounds)
    chance = chance_of_so_few((_clean(old), _clean(new)) for old, new in tasks)
    before, after = ([result for task in tasks for result in task[side]] for side in (0, 1))
    return Change(
        arm=arm,
        tasks=len(tasks),
        ratio=ratio,
        low=low,
        high=high,
        level=1 - 2 * alpha,
        clean=(_clean(before), _clean(after)),
        chance=chance,
        tokens_rose=low is not None and round(low, 9) > 1 + allowed,
        clean_fell=chance < alpha,
    )


def _clean(results: Sequence[Result]) -> Rate:
    return Rate.of(sum(result.outcome == "clean" for result in results), len(results))


def what_changed(old: RunSettings, new: RunSettings) -> dict[str, list[str] | None]:
    """The differences in each thing that shapes the numbers, or None where it is not recorded."""

    def moved(name: str, before: object, after: object) -> Iterator[str]:
        if before != after:
            yield f"{name}{before or 'none'} -> {after or 'none'}"

    def altered(kind: str) -> Iterator[str]:
        before, after = getattr(old, kind), getattr(new, kind)
        for name in (name for name in after if name in before):
            if parts := differences(before[name], after[name]):
                yield f"{name} ({', '.join(parts)})"

    tool = [
        *altered("arms"),
        *moved("browser ", old.versions.get("browser"), new.versions.get("browser")),
    ]
    for package in old.npm | new.npm:
        tool += moved(f"{package} ", old.npm.get(package), new.npm.get(package))
    recorded = not (old.imported or new.imported)
    agents = [f"{run.agent.name} {run.agent.version or ''}".strip() for run in (old, new)]
    return {
        "tool": tool if recorded else None,
        "agent": list(moved("", *agents))
        if recorded or (old.agent.version and new.agent.version)
        else None,
        "model": list(moved("", old.agent.model, new.agent.model)),
        "tasks": [
            *altered("tasks"),
            *moved("one command a call: ", old.single_cli_command, new.single_cli_command),
        ]
        if recorded
        else None,
    }
