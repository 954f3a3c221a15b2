"""The state of the prompt cache in each arm, on which dollars depend and tokens do not."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.result import Result
from .results import by_arm

# Arms' caches differ if the shares of their first requests that were cached are this far apart.
_NOTABLE_GAP = 0.1


@dataclass(frozen=True)
class CacheState:
    """How an arm's trials found the cache, and left it.

    Attributes:
        warm_share: The part of their first requests that an earlier trial had cached already.
        hour_share: The share of the trials that wrote to the dearer one-hour cache.
    """

    arm: str
    warm_share: float
    hour_share: float


def cache_states(results: Sequence[Result]) -> list[CacheState]:
    """Return the state of each arm that has live trials for which it is known."""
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
        if shares and max(shares) - min(shares) >= _NOTABLE_GAP:
            return True
    return False
