"""Whether several runs give the same verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from .summary import Summary
from .verdict import Comparison, Verdict


@dataclass(frozen=True)
class Agreement:
    """Two arms' comparison in each run that has both. `holds` is None if no two verdicts conflict,
    but they are not all the same."""

    a: str
    b: str
    comparisons: list[Comparison | None]
    holds: bool | None


def finding_of(verdict: Verdict) -> str | None:
    """What a run found, in words that are equal for equal findings. Success comes first."""
    if verdict.right_more_often:
        return f"{verdict.right_more_often} is right more often"
    return _finding_on_tokens(verdict)


def _finding_on_tokens(verdict: Verdict) -> str | None:
    if verdict.cheaper:
        return f"{verdict.cheaper} uses fewer tokens"
    if verdict.kind == "same":
        return "tokens are within 10%"
    return None


def _holds(comparisons: Sequence[Comparison | None]) -> bool | None:
    """Runs conflict only where they answer the same question differently."""
    findings = {finding_of(each.verdict) if each else None for each in comparisons}
    if len(findings) == 1 and None not in findings:
        return True
    verdicts = [each.verdict for each in comparisons if each]
    on_success = {verdict.right_more_often for verdict in verdicts} - {None}
    on_tokens = {_finding_on_tokens(verdict) for verdict in verdicts} - {None}
    if len(on_success) > 1 or len(on_tokens) > 1:
        return False
    return None


def agreements(summaries: Sequence[Summary]) -> list[Agreement]:
    by_arms = [
        {(c.verdict.a, c.verdict.b): c for c in summary.comparisons} for summary in summaries
    ]
    found = []
    for arms in dict.fromkeys(arms for run in by_arms for arms in run):
        each = [run.get(arms) for run in by_arms]
        found.append(Agreement(*arms, each, _holds(each)))
    return found
