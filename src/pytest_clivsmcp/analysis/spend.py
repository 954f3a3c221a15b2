"""What attempts cost, for a budget: one of unknown cost is never free."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..records.opinion import Opinion
from ..records.result import Result

# What an attempt of unknown cost is charged while no other's cost is known.
FALLBACK_USD = 1.0


@dataclass
class Spend:
    """A running total. `costliest` is the highest known cost with its tokens, and `unknown` has the
    tokens of each attempt whose cost is not known."""

    known: float = 0.0
    costliest: tuple[float, int] = (0.0, 0)
    unknown: list[int] = field(default_factory=list)

    def add(self, attempt: Result | Opinion | None) -> None:
        """None stands for an attempt whose result is damaged."""
        tokens = attempt.tokens.total if attempt and attempt.tokens else 0
        if attempt and not attempt.agent_started:
            return
        if attempt is None or attempt.cost_usd is None:
            self.unknown.append(tokens)
        else:
            self.known += attempt.cost_usd
            self.costliest = max(self.costliest, (attempt.cost_usd, tokens))

    @property
    def charged(self) -> float:
        """Each unknown cost is taken as the highest known, scaled up if it used more tokens."""
        cost, tokens = self.costliest
        if not (cost and tokens):
            return self.known + len(self.unknown) * (cost or FALLBACK_USD)
        return self.known + cost * sum(max(1.0, used / tokens) for used in self.unknown)


def charged(attempts: Iterable[Result | Opinion | None]) -> float:
    spend = Spend()
    for attempt in attempts:
        spend.add(attempt)
    return spend.charged
