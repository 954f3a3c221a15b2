"""Whether several runs give the same verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from .summary import Summary
from .verdict import Comparison, Verdict


@dataclass(frozen=True)
class Agreement:
    """Two arms' comparison in each run that has both. `holds` is None if no two verdicts differ,
    but some run has none."""

    a: str
    b: str
    comparisons: list[Comparison | None]
    holds: bool | None


def finding_of(verdict: Verdict) -> str | None:
    """What a run found, in words that are equal for equal findings. Success comes first."""
    if verdict.right_more_often:
        return f"{verdict.right_more_often} is right more often"
    if verdict.cheaper:
        return f"{verdict.cheaper} uses fewer tokens"
    if verdict.kind == "same":
        return "tokens are within 10%"
    return None


def agreements(summaries: Sequence[Summary]) -> list[Agreement]:
    by_arms = [
        {(c.verdict.a, c.verdict.b): c for c in summary.comparisons} for summary in summaries
    ]
    found = []
    for arms in dict.fromkeys(arms for run in by_arms for arms in run):
        each = [run.get(arms) for run in by_arms]
        findings = [finding_of(c.verdict) if c else None for c in each]
        decided = [finding for finding in findings if finding]
        holds = False if len(set(decided)) > 1 else len(decided) == len(each) or None
        found.append(Agreement(*arms, each, holds))
    return found
