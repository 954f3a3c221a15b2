"""Which of two arms is right more often, and what a passed task costs in each."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.result import Result
from .pairs import Matching
from .results import METRICS, known_values, was_cut_short
from .statistics import Rate, paired_difference

# A gap in pass rates over this is worth more trials, even if the tokens have given their answer.
NOTABLE_GAP = 0.1


@dataclass(frozen=True)
class Success:
    """The pass rate of arm a less that of arm b, over the checked pairs without an error.

    `low` and `high` bound the `difference` at `level`. `passed` has a's rate and b's.
    """

    a: str
    b: str
    pairs: int
    difference: float | None
    low: float | None
    high: float | None
    level: float
    passed: tuple[Rate, Rate]

    @property
    def leader(self) -> str | None:
        """The arm that is shown to be right more often, if either is."""
        if self.low is not None and self.low > 0:
            return self.a
        if self.high is not None and self.high < 0:
            return self.b
        return None

    @property
    def is_open(self) -> bool:
        """Whether there is a notable gap that could still be chance."""
        gap = round(abs(self.difference or 0), 9)
        return self.leader is None and gap > NOTABLE_GAP


@dataclass(frozen=True)
class CostPerPass:
    """All that an arm spent in the checked pairs without an error, over those that it passed.

    A figure is None if nothing passed, or if no trial recorded it.
    `at_least` means that the figures are lower bounds.
    """

    arm: str
    dollars: float | None
    tokens: float | None
    at_least: bool


def lone_passes(matching: Matching) -> tuple[int, int]:
    """Count the pairs that only arm a passed, and those that only arm b passed."""
    pairs = matching.checked_pairs()
    only_a = sum(a.got_it_right and not b.got_it_right for a, b in pairs)
    only_b = sum(b.got_it_right and not a.got_it_right for a, b in pairs)
    return only_a, only_b


def success_of(matching: Matching, alpha: float) -> Success:
    """Compare the two arms' pass rates, with Bonett and Price's interval for paired rates."""
    pairs = matching.checked_pairs()
    difference = low = high = None
    if pairs:
        only_a, only_b = lone_passes(matching)
        difference = (only_a - only_b) / len(pairs)
        low, high = paired_difference(only_a, only_b, len(pairs), alpha)
    passed_a = Rate.of(sum(a.got_it_right for a, _ in pairs), len(pairs))
    passed_b = Rate.of(sum(b.got_it_right for _, b in pairs), len(pairs))
    return Success(
        a=matching.a,
        b=matching.b,
        pairs=len(pairs),
        difference=difference,
        low=low,
        high=high,
        level=1 - alpha,
        passed=(passed_a, passed_b),
    )


def costs_per_pass(matching: Matching) -> tuple[CostPerPass, CostPerPass]:
    """Return what a passed task cost in arm a and in arm b."""
    pairs = matching.checked_pairs()
    return (
        _cost_per_pass(matching.a, [a for a, _ in pairs]),
        _cost_per_pass(matching.b, [b for _, b in pairs]),
    )


def _cost_per_pass(arm: str, results: Sequence[Result]) -> CostPerPass:
    """Divide what all these results cost by the number of them that passed."""
    passes = sum(result.got_it_right for result in results)
    dollars = known_values(results, METRICS["dollars"])
    tokens = known_values(results, METRICS["tokens"])
    is_partly_known = any(0 < len(known) < len(results) for known in (dollars, tokens))
    return CostPerPass(
        arm=arm,
        dollars=sum(dollars) / passes if passes and dollars else None,
        tokens=sum(tokens) / passes if passes and tokens else None,
        at_least=is_partly_known or any(map(was_cut_short, results)),
    )
