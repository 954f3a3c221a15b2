"""Whether several runs give the same verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from .comparison import Comparison
from .summary import Summary


@dataclass(frozen=True)
class Agreement:
    """The comparison of two arms in each run, or None for a run that lacks it.

    `holds` is True if every run found the same, False if two conflict, and otherwise None.
    """

    a: str
    b: str
    comparisons: list[Comparison | None]
    holds: bool | None


def agreements(summaries: Sequence[Summary]) -> list[Agreement]:
    """Return an agreement for every two arms that any of the runs compares."""
    by_arms: dict[tuple[str, str], list[Comparison | None]] = {}
    for index, summary in enumerate(summaries):
        for comparison in summary.comparisons:
            arms = (comparison.verdict.a, comparison.verdict.b)
            in_each_run = by_arms.setdefault(arms, [None] * len(summaries))
            in_each_run[index] = comparison
    return [Agreement(a, b, found, _holds(found)) for (a, b), found in by_arms.items()]


def finding_of(comparison: Comparison | None) -> str | None:
    """Say what a run found, if anything, in words that are equal for equal findings."""
    if comparison is None:
        return None
    answer = comparison.answer
    if answer.kind == "depends" or answer.by_task:
        return "it depends on the task"
    if answer.reason != "no_model":
        return {"ship": f"{answer.arm} is better", "either": "either will do"}.get(answer.kind)
    if comparison.verdict.cheaper:
        return f"{comparison.verdict.cheaper} uses fewer tokens"
    return "tokens are within 10%" if comparison.verdict.kind == "same" else None


def _holds(comparisons: Sequence[Comparison | None]) -> bool | None:
    findings = {finding_of(comparison) for comparison in comparisons}
    if len(findings - {None}) > 1:
        return False
    return None if None in findings else True
