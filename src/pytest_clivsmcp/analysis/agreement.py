"""Whether several runs give the same verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from .summary import Summary
from .verdict import Comparison


@dataclass(frozen=True)
class Agreement:
    """Two arms' comparison in each run that has both. `holds` is None if no two verdicts differ,
    but some run has none."""

    a: str
    b: str
    comparisons: list[Comparison | None]
    holds: bool | None


def agreements(summaries: Sequence[Summary]) -> list[Agreement]:
    by_arms = [
        {(c.verdict.a, c.verdict.b): c for c in summary.comparisons} for summary in summaries
    ]
    found = []
    for arms in dict.fromkeys(arms for run in by_arms for arms in run):
        each = [run.get(arms) for run in by_arms]
        decided = [c.verdict.cheaper for c in each if c and c.verdict.kind in ("cheaper", "same")]
        holds = False if len(set(decided)) > 1 else len(decided) == len(each) or None
        found.append(Agreement(*arms, each, holds))
    return found
