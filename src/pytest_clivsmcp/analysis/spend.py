"""Add up what attempts cost, for a budget. An attempt of unknown cost is never taken as free."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from ..records.result import Result
from ..records.transcript import Tokens

# Without --budget, one command stops when it is known to have spent this many dollars.
DEFAULT_BUDGET = 25.0
# What an attempt of unknown cost is charged while no other's cost is known.
_FALLBACK_USD = 1.0


class Paid(Protocol):
    """A trial, or a question to a model."""

    @property
    def agent_started(self) -> bool: ...
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def tokens(self) -> Tokens | None: ...


@dataclass
class Spend:
    """A running total of what attempts cost.

    `known` is the sum of the known costs, in dollars.
    `costliest` is the highest known cost, with the tokens of that attempt.
    `unknown` has the tokens of each attempt whose cost is not known.
    """

    known: float = 0.0
    costliest: tuple[float, int] = (0.0, 0)
    unknown: list[int] = field(default_factory=list)

    def add(self, attempt: Paid | None) -> None:
        """Count an attempt. None stands for one whose stored result is damaged."""
        if attempt is None:
            self.unknown.append(0)
            return
        if not attempt.agent_started or (isinstance(attempt, Result) and attempt.paid_in):
            return
        tokens = attempt.tokens.total if attempt.tokens else 0
        if attempt.cost_usd is None:
            self.unknown.append(tokens)
        else:
            self.known += attempt.cost_usd
            self.costliest = max(self.costliest, (attempt.cost_usd, tokens))

    @property
    def charged(self) -> float:
        """The dollars that count against the budget.

        Each unknown cost is taken as the highest known, scaled up if it used more tokens.
        """
        highest_cost, its_tokens = self.costliest
        if not (highest_cost and its_tokens):
            return self.known + len(self.unknown) * (highest_cost or _FALLBACK_USD)
        multiples = sum(max(1.0, tokens / its_tokens) for tokens in self.unknown)
        return self.known + highest_cost * multiples


def charged(attempts: Iterable[Paid | None]) -> float:
    spend = Spend()
    for attempt in attempts:
        spend.add(attempt)
    return spend.charged
