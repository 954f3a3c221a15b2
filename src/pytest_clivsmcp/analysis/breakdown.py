"""Where an arm's tokens went on average, why two arms' differ, and the state of their caches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..records.result import Result
from .pairs import LIKE_FOR_LIKE, START_PARTS, Matching, all_pairs, start_parts, turns_carried
from .results import Figure, by_arm, with_weights

PARTS = ("start", "skill", "schemas", "tools", "output", "side", "remainder")

# Two arms' caches differ if a share in their `CacheState` is this far apart.
_NOTABLE_CACHE_GAP = 0.1


@dataclass(frozen=True)
class Breakdown:
    """One arm's mean tokens per trial, by part. Every task weighs the same.

    `tools` splits the part "tools" by tool, the costliest first.
    `start_parts` splits the part "start", if every trial recorded what that was made of.
    """

    arm: str
    trials: int
    tasks: list[str]
    parts: dict[str, float]
    tools: dict[str, float]
    start_parts: dict[str, float] | None
    turns: float

    @property
    def total(self) -> float:
        """The mean tokens per trial."""
        return sum(self.parts.values())


@dataclass(frozen=True)
class Gap:
    """Arm a's tokens per trial less arm b's, split into three causes that add up to it.

    `built_in_tools` is what would go if every arm had the same ones, or None if that is not known.
    `turns` comes from the number of turns, and `turn_size` from the tokens in each.
    """

    built_in_tools: float | None
    turns: float
    turn_size: float


def breakdown(results: Iterable[Result]) -> Breakdown | None:
    """Average the parts of one arm's results. Return None if none of them recorded its parts."""
    recorded = [result for result in results if result.parts]
    if not recorded:
        return None
    parts = dict.fromkeys(PARTS, 0.0)
    tools: dict[str, float] = defaultdict(float)
    for result, weight in with_weights(recorded):
        assert result.parts
        for part in PARTS:
            if part != "tools":
                parts[part] += weight * getattr(result.parts, part)
        for tool, tokens in result.parts.tools.items():
            tools[tool] += weight * tokens
    parts["tools"] = sum(tools.values())
    costliest_first = sorted(tools, key=lambda tool: (-tools[tool], tool))
    return Breakdown(
        arm=recorded[0].arm,
        trials=len(recorded),
        tasks=list(dict.fromkeys(result.task for result in recorded)),
        parts=parts,
        tools={tool: tools[tool] for tool in costliest_first},
        start_parts=_mean_start_parts(recorded),
        turns=_mean(recorded, turns_carried),
    )


def explain_gap(matching: Matching) -> tuple[list[Breakdown], Gap | None]:
    """Return both arms' breakdowns over the pairs that passed, and the causes of their gap."""
    pairs = [(a, b) for a, b in all_pairs(matching.passed) if a.parts and b.parts]
    results_a = [a for a, _ in pairs]
    results_b = [b for _, b in pairs]
    first = breakdown(results_a)
    second = breakdown(results_b)
    if first is None or second is None:
        return [], None
    if not (first.turns and second.turns):
        return [first, second], None

    total_a = first.total
    total_b = second.total
    from_built_in_tools = None
    if matching.knows_built_in_tools:
        like_for_like = matching.figure(LIKE_FOR_LIKE)
        total_a = _mean(results_a, like_for_like)
        total_b = _mean(results_b, like_for_like)
        from_built_in_tools = (first.total - second.total) - (total_a - total_b)
    # Each extra turn is priced halfway between the two arms' average turns.
    average_turn = (total_a / first.turns + total_b / second.turns) / 2
    from_turns = (first.turns - second.turns) * average_turn
    from_turn_size = total_a - total_b - from_turns
    return [first, second], Gap(from_built_in_tools, from_turns, from_turn_size)


def _mean(results: Sequence[Result], figure: Figure) -> float:
    """Return the weighted mean of a figure, which counts as 0 where it is not known."""
    return sum(weight * (figure(result) or 0) for result, weight in with_weights(results))


def _mean_start_parts(results: Sequence[Result]) -> dict[str, float] | None:
    """Return the weighted mean of each part of the starting context, if every result has them."""
    means = dict.fromkeys(START_PARTS, 0.0)
    for result, weight in with_weights(results):
        parts = start_parts(result)
        if parts is None:
            return None
        for name, tokens in parts.items():
            means[name] += weight * tokens
    return means


@dataclass(frozen=True)
class CacheState:
    """How an arm's trials found the cache, and left it.

    Attributes:
        warm_share: The part of their first requests that an earlier trial had cached already.
        hour_share: The share of the trials that wrote to the more expensive one-hour cache.
    """

    arm: str
    warm_share: float
    hour_share: float


def cache_states(results: Sequence[Result]) -> list[CacheState]:
    live = [result for result in results if result.mode == "live"]
    known = [result for result in live if result.start_context and result.start_cached is not None]
    states = []
    for arm, trials in by_arm(known).items():
        cached = sum(trial.start_cached or 0 for trial in trials)
        sent = sum(trial.start_context or 0 for trial in trials)
        hour_share = sum(trial.hour_cache for trial in trials) / len(trials)
        states.append(CacheState(arm, cached / sent, hour_share))
    return states


def caches_differ(states: Sequence[CacheState]) -> bool:
    """Say whether the cache alone makes one of these arms look cheaper than another."""
    for shares in ([s.warm_share for s in states], [s.hour_share for s in states]):
        if shares and max(shares) - min(shares) >= _NOTABLE_CACHE_GAP:
            return True
    return False
