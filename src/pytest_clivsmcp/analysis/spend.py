"""What attempts cost, for a budget: one of unknown cost is never free."""

from collections.abc import Sequence

from ..records.opinion import Opinion
from ..records.result import Result

# What an attempt of unknown cost is charged while no other's cost is known.
FALLBACK_USD = 1.0


def charged(attempts: Sequence[Result | Opinion | None]) -> float:
    """The known costs, and for each unknown one the highest known, scaled up if it used more
    tokens. None stands for an attempt whose result is damaged."""
    paid = [attempt for attempt in attempts if attempt is None or attempt.agent_started]
    known = [(a.cost_usd, _tokens(a)) for a in paid if a and a.cost_usd is not None]
    cost, tokens = max(known, default=(0.0, 0))
    total = sum(usd for usd, _ in known)
    for attempt in paid:
        if attempt is None or attempt.cost_usd is None:
            total += cost * max(1.0, _tokens(attempt) / tokens if tokens else 0) or FALLBACK_USD
    return total


def _tokens(attempt: Result | Opinion | None) -> int:
    return attempt.tokens.total if attempt and attempt.tokens else 0
