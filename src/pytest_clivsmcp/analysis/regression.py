"""Whether a new run is worse than an old one, beyond noise. Two runs are not paired."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..records.result import Result
from ..records.run import RunSettings, differences
from .pairs import clean_rate, clean_values, grouped, ratio_bounds
from .starting_context import tokens_for
from .statistics import ALPHA, Rate, chance_of_so_few, difference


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


def as_first_set_up(result: Result, old: RunSettings, new: RunSettings) -> Result:
    """A new result without the tokens of Read, where only our later set-up gave its arm that.

    They would otherwise look like a regression in the user's tool.
    """
    if not (gained_read(result.arm, old, new) and result.tokens):
        return result
    carried = round(tokens_for(result, ["Read", "read"]))
    tokens = result.tokens.model_copy(update={"input": result.tokens.input - carried})
    return result.model_copy(update={"tokens": tokens})


def gained_read(arm: str, old: RunSettings, new: RunSettings) -> bool:
    if not (old.setup_version == 1 < new.setup_version and arm in old.arms and arm in new.arms):
        return False
    return "Read" in set(new.arms[arm].surface.tools) - set(old.arms[arm].surface.tools)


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
        estimate = difference([new for _, new in shared], [old for old, _ in shared])
        ratio = math.exp(estimate.mean)
        low, high = ratio_bounds(estimate.interval(2 * alpha))
    chance = chance_of_so_few((clean_rate(old), clean_rate(new)) for old, new in tasks)
    before, after = ([result for task in tasks for result in task[side]] for side in (0, 1))
    return Change(
        arm=arm,
        tasks=len(tasks),
        ratio=ratio,
        low=low,
        high=high,
        level=1 - 2 * alpha,
        clean=(clean_rate(before), clean_rate(after)),
        chance=chance,
        tokens_rose=low is not None and round(low, 9) > 1 + allowed,
        clean_fell=chance < alpha,
    )


def what_changed(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> dict[str, list[str] | None]:
    """The differences in each thing that shapes the numbers, or None where it is not recorded."""

    def moved(name: str, before: object, after: object) -> Iterator[str]:
        if before != after:
            yield f"{name}{before or 'none'} -> {after or 'none'}"

    # These follow the agent.
    ignored = ["fixed_tools", "tool_search"] if old.agent.name != new.agent.name else []
    ignored.append("rules_version")  # which is ours, and not the tool's

    def altered(kind: str) -> Iterator[str]:
        before, after = getattr(old, kind), getattr(new, kind)
        for name in before | after:
            if name not in before or name not in after:
                yield f"{name} ({'added' if name in after else 'removed'})"
            elif parts := [p for p in differences(before[name], after[name]) if p not in ignored]:
                yield f"{name} ({', '.join(parts)})"

    tool = list(altered("arms"))
    pins, new_pins = (run.npm | run.tool_versions for run in (old, new))
    for name in pins | new_pins:
        tool += moved(f"{name} ", pins.get(name), new_pins.get(name))
    recorded = not (old.imported or new.imported)
    agents = [f"{run.agent.name} {run.agent.version or ''}".strip() for run in (old, new)]
    model = list(moved("", old.agent.model, new.agent.model))
    # An alias such as "sonnet" can come to mean another model.
    answered = [
        ", ".join(sorted({name for result in run for name in result.models})) for run in results
    ]
    tasks = [
        *altered("tasks"),
        *moved("one command a call: ", old.single_cli_command, new.single_cli_command),
    ]
    return {
        "tool": tool if recorded else None,
        "agent": list(moved("", *agents))
        if recorded or (old.agent.version and new.agent.version)
        else None,
        "model": model or (list(moved("", *answered)) if all(answered) else []),
        "tasks": tasks if recorded else None,
    }
