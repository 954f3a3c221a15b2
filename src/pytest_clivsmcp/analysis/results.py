"""Group and filter results, and read figures from them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from ..records.result import Result
from ..records.run import RunSettings
from .statistics import Rate

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

# Reads one number from a result, or returns None if the number is not known.
Figure = Callable[[Result], float | None]

METRICS: dict[str, Figure] = {
    "tokens": lambda result: result.tokens.total if result.tokens else None,
    "dollars": lambda result: result.cost_usd,
    "turns": lambda result: result.turns,
    "time": lambda result: result.seconds,
}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Keep the groups, and the items in each, in the order in which they come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_arm(results: Iterable[Result]) -> dict[str, list[Result]]:
    return grouped(results, lambda result: result.arm)


def by_task(results: Iterable[Result]) -> dict[str, list[Result]]:
    return grouped(results, lambda result: result.task)


def with_weights(results: Sequence[Result]) -> Iterator[tuple[Result, float]]:
    """Yield each result with its weight in a mean in which every task weighs the same."""
    tasks = by_task(results)
    for result in results:
        yield result, 1 / len(tasks) / len(tasks[result.task])


def without_errors(results: Iterable[Result]) -> list[Result]:
    """Return the scored results. An error says nothing about its arm, so it is not scored."""
    return [result for result in results if result.outcome != "error"]


def self_reported_tasks(results: Iterable[Result]) -> list[str]:
    """Return the tasks in which no check tested the agent's claim of success."""
    return list(dict.fromkeys(result.task for result in results if result.self_reported))


def known_values(results: Iterable[Result], figure: Figure) -> list[float]:
    return [value for value in map(figure, results) if value is not None]


def unknown_tasks(results: Iterable[Result], figure: Figure) -> list[str]:
    """Return the tasks in which an arm's scored trials all lack a figure that it has elsewhere."""
    scored = without_errors(results)
    known = {(r.arm, r.task) for r in scored if figure(r) is not None}
    arms = {arm for arm, _ in known}
    return list(by_task(r for r in scored if r.arm in arms and (r.arm, r.task) not in known))


def side_tokens(result: Result) -> int | None:
    """Return the tokens used by models other than the main one, if that is known."""
    return result.parts.side if result.parts else None


def models_of(results: Iterable[Result]) -> list[str]:
    return sorted({model for result in results for model in result.models})


def was_cut_short(result: Result) -> bool:
    """Say whether the result's tokens and dollars are only lower bounds."""
    if result.outcome == "timeout":
        return True
    return result.mode == "live" and result.tokens is not None and not result.tokens.exact


def rate_of(results: Sequence[Result], holds: Callable[[Result], bool | None]) -> Rate:
    return Rate.of(sum(bool(holds(result)) for result in results), len(results))


def checked(results: Iterable[Result]) -> list[Result]:
    """Leave out the trials that are scored on the agent's own claim. No rate mixes the two."""
    return [result for result in results if not result.self_reported]


def right_rate(scored: Iterable[Result]) -> Rate:
    return rate_of(checked(scored), lambda result: result.got_it_right)


def claimed_rate(scored: Iterable[Result]) -> Rate:
    """Return how many of the trials with no check claimed success."""
    unchecked = [result for result in scored if result.self_reported]
    return rate_of(unchecked, lambda result: result.got_it_right)


def clean_rate(scored: Iterable[Result]) -> Rate:
    return rate_of(checked(scored), lambda result: result.outcome == "clean")


def missing_trials(settings: RunSettings, results: Iterable[Result]) -> Counter[tuple[str, str]]:
    """Count the trials that were planned and have no result, by arm and task."""
    missing: Counter[tuple[str, str]] = Counter()
    if settings.mode == "replay":  # it plays only the trials that passed
        return missing
    for arm in settings.planned:
        for task, count in settings.wanted(arm).items():
            missing[arm, task] = count
    for result in results:
        if result.trial <= settings.planned.get(result.arm, {}).get(result.task, 0):
            missing[result.arm, result.task] -= 1
    return +missing
