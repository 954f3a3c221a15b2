"""All that a report shows about two arms: the verdict, every ratio, and the causes of the gap."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ..records.run import RunSettings
from .answer import Answer, has_unmeasured_tools
from .breakdown import Breakdown, Gap, explain_gap
from .pairs import LIKE_FOR_LIKE, Matching, Ratio
from .results import METRICS
from .verdict import Verdict, compute_verdict

# What a figure covers: (task, None) for a task, (None, tier) for a tier, or `OVERALL`.
Scope = tuple[str | None, int | None]
OVERALL: Scope = (None, None)


@dataclass(frozen=True)
class Comparison:
    """Two arms, compared."""

    answer: Answer
    verdict: Verdict
    # Each metric for each task, for each tier and overall, over the pairs that passed.
    ratios: list[Ratio]
    # The same, without the pairs in which a trial escaped.
    clean_ratios: list[Ratio]
    tier_verdicts: dict[int, Verdict]
    breakdowns: list[Breakdown]
    gap: Gap | None
    # The arms' built-in tools differed, by an amount that the run did not record.
    unmeasured_tools: bool

    def overall(self, metric: str, *, clean: bool = False) -> Ratio:
        """Return a metric's ratio over all tasks. With `clean`, leave out the escapes."""
        ratios = self.clean_ratios if clean else self.ratios
        return next(r for r in ratios if (r.task, r.tier) == OVERALL and r.metric == metric)


def compare(settings: RunSettings, matching: Matching, alpha: float, answer: Answer) -> Comparison:
    """Compare two arms. `alpha` is the comparison's chance of a false alarm."""
    unmeasured_tools = has_unmeasured_tools(settings, matching)
    tiers = sorted({result.tier for result in matching.results() if result.tier is not None})
    ratios = _all_ratios(matching, tiers, alpha, settings.looks, unmeasured_tools)
    clean_matching = matching.without_escapes()
    if clean_matching is matching:
        clean_ratios = ratios
    else:
        clean_ratios = _all_ratios(clean_matching, tiers, alpha, settings.looks, unmeasured_tools)
    breakdowns, gap = explain_gap(matching)
    return Comparison(
        answer=answer,
        verdict=compute_verdict(matching, alpha / settings.looks),
        ratios=ratios,
        clean_ratios=clean_ratios,
        tier_verdicts={tier: compute_verdict(matching.in_tier(tier), alpha) for tier in tiers},
        breakdowns=breakdowns,
        gap=gap,
        unmeasured_tools=unmeasured_tools,
    )


def _all_ratios(
    matching: Matching, tiers: Sequence[int], alpha: float, looks: int, unmeasured_tools: bool
) -> list[Ratio]:
    """Return each metric's ratio for each task, for each tier, and overall."""
    scopes: list[Scope] = [(task, None) for task in matching.trials]
    scopes += [(None, tier) for tier in tiers]
    scopes.append(OVERALL)
    needs_no_adjusting = not unmeasured_tools and matching.leading_metric == "tokens"
    ratios = []
    for task, tier in scopes:
        # The stop rule has looked at the overall ratio of tokens, and at no other.
        alpha_of_tokens = alpha / looks if (task, tier) == OVERALL else alpha
        tokens = matching.ratio("tokens", alpha_of_tokens, task=task, tier=tier)
        ratios.append(tokens)
        for metric in METRICS:
            if metric != "tokens":
                ratios.append(matching.ratio(metric, alpha, task=task, tier=tier))
        if needs_no_adjusting:
            ratios.append(dataclasses.replace(tokens, metric=LIKE_FOR_LIKE))
        else:
            ratios.append(matching.ratio(LIKE_FOR_LIKE, alpha_of_tokens, task=task, tier=tier))
    return ratios
