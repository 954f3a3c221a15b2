"""Where an arm's tokens went, on average."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..records.result import Result
from .pairs import LIKE_FOR_LIKE, Figure, Matching, grouped
from .starting_context import START_PARTS, start_parts, turns_carried

PARTS = ("start", "skill", "schemas", "tools", "output", "side", "remainder")


@dataclass(frozen=True)
class Breakdown:
    """Tokens per trial, with tasks weighted equally. `tools` splits that part, costliest first.
    `start_parts` splits the starting context, if every trial recorded it."""

    arm: str
    trials: int
    parts: dict[str, float]
    tools: dict[str, float]
    start_parts: dict[str, float] | None
    turns: float

    @property
    def total(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Gap:
    """Arm a's tokens a trial less arm b's, by cause. The three add up to it.

    `built_in_tools` is what would go if every arm had the same, or None if that is not known.
    """

    built_in_tools: float | None
    turns: float
    turn_size: float


def _weighted(results: Sequence[Result]) -> Iterator[tuple[Result, float]]:
    """Each result with its share of a mean in which tasks weigh the same."""
    tasks = grouped(results, lambda result: result.task)
    for result in results:
        yield result, 1 / len(tasks) / len(tasks[result.task])


def _mean(results: Sequence[Result], figure: Figure) -> float:
    return sum(weight * (figure(result) or 0) for result, weight in _weighted(results))


def breakdown(results: Iterable[Result]) -> Breakdown | None:
    known = [result for result in results if result.parts]
    if not known:
        return None
    parts = dict.fromkeys(PARTS, 0.0)
    tools: dict[str, float] = defaultdict(float)
    for result, weight in _weighted(known):
        assert result.parts
        for part in PARTS:
            if part != "tools":
                parts[part] += weight * getattr(result.parts, part)
        for tool, tokens in result.parts.tools.items():
            tools[tool] += weight * tokens
    parts["tools"] = sum(tools.values())
    ranked = dict(sorted(tools.items(), key=lambda entry: (-entry[1], entry[0])))
    turns = _mean(known, turns_carried)
    return Breakdown(known[0].arm, len(known), parts, ranked, _mean_start_parts(known), turns)


def _mean_start_parts(results: Sequence[Result]) -> dict[str, float] | None:
    means = dict.fromkeys(START_PARTS, 0.0)
    for result, weight in _weighted(results):
        if (parts := start_parts(result)) is None:
            return None
        for name, tokens in parts.items():
            means[name] += weight * tokens
    return means


def explain(matching: Matching) -> tuple[list[Breakdown], Gap | None]:
    """Both arms' breakdowns over the pairs that passed, and the causes of the gap between them."""
    pairs = [(a, b) for task in matching.passed.values() for a, b in task if a.parts and b.parts]
    sides = [a for a, _ in pairs], [b for _, b in pairs]
    first, second = map(breakdown, sides)
    if first is None or second is None:
        return [], None
    if not (first.turns and second.turns):
        return [first, second], None
    total_a, total_b, built_in_tools = first.total, second.total, None
    if matching.knows_built_in_tools:
        total_a, total_b = (_mean(side, matching.figure(LIKE_FOR_LIKE)) for side in sides)
        built_in_tools = (first.total - second.total) - (total_a - total_b)
    # Each extra turn is priced halfway between the two arms' average turns.
    average_turn = (total_a / first.turns + total_b / second.turns) / 2
    turns = (first.turns - second.turns) * average_turn
    return [first, second], Gap(built_in_tools, turns, total_a - total_b - turns)
