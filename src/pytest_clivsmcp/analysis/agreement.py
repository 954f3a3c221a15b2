"""Whether several runs give the same verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from .comparison import Comparison
from .summary import Summary
from .verdict import Verdict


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
    """Say what a run found, if anything, in words that are equal for equal findings.

    A finding on success takes the place of one on tokens.
    """
    if comparison is None:
        return None
    verdict = comparison.verdict
    if verdict.right_more_often:
        return f"{verdict.right_more_often} is right more often"
    return _finding_on_tokens(verdict)


def _finding_on_tokens(verdict: Verdict) -> str | None:
    """Say what a run found about tokens, if anything."""
    if verdict.cheaper:
        return f"{verdict.cheaper} uses fewer tokens"
    if verdict.kind == "same":
        return "tokens are within 10%"
    return None


def _holds(comparisons: Sequence[Comparison | None]) -> bool | None:
    """Say whether the runs agree. They conflict only if they answer one question differently."""
    findings = {finding_of(comparison) for comparison in comparisons}
    if len(findings) == 1 and None not in findings:
        return True
    verdicts = [comparison.verdict for comparison in comparisons if comparison]
    on_success = {verdict.right_more_often for verdict in verdicts} - {None}
    on_tokens = {_finding_on_tokens(verdict) for verdict in verdicts} - {None}
    if len(on_success) > 1 or len(on_tokens) > 1:
        return False
    return None
