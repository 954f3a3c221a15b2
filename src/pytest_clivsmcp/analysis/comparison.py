"""All that a report shows about two arms: the verdict, every ratio, and the causes of the gap."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ..records.result import Result
from ..records.run import RunSettings
from .breakdown import Breakdown, Gap, explain_gap
from .pairs import LIKE_FOR_LIKE, Matching, Ratio
from .results import METRICS
from .verdict import Verdict, alpha_for, compute_verdict, matchings

# What a figure covers: (task, None) for a task, (None, tier) for a tier, or `OVERALL`.
Scope = tuple[str | None, int | None]
OVERALL: Scope = (None, None)


@dataclass(frozen=True)
class Comparison:
    """Two arms, compared."""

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


def compare_all_arms(
    settings: RunSettings, results: Sequence[Result], arm_order: Sequence[str]
) -> list[Comparison]:
    """Compare every two arms that are in the verdicts."""
    all_matchings = matchings(results, arm_order)
    return [_compare(settings, matching, len(all_matchings)) for matching in all_matchings]


def _compare(settings: RunSettings, matching: Matching, comparison_count: int) -> Comparison:
    """Compare two arms, with intervals widened for the number of comparisons in the run."""
    alpha = alpha_for(comparison_count)
    same_tools = _had_same_tools(settings, matching.a, matching.b)
    tiers = sorted({result.tier for result in matching.results() if result.tier is not None})
    ratios = _all_ratios(matching, tiers, alpha, settings.looks, same_tools)
    clean_matching = matching.without_escapes()
    if clean_matching is matching:
        clean_ratios = ratios
    else:
        clean_ratios = _all_ratios(clean_matching, tiers, alpha, settings.looks, same_tools)
    breakdowns, gap = explain_gap(matching)
    return Comparison(
        verdict=compute_verdict(matching, alpha_for(comparison_count, settings.looks)),
        ratios=ratios,
        clean_ratios=clean_ratios,
        tier_verdicts={tier: compute_verdict(matching.in_tier(tier), alpha) for tier in tiers},
        breakdowns=breakdowns,
        gap=gap,
        unmeasured_tools=not (same_tools or matching.knows_built_in_tools),
    )


def _had_same_tools(settings: RunSettings, a: str, b: str) -> bool:
    """Say whether two arms were given the same built-in tools."""
    if settings.imported:  # the TypeScript harness's arms never were
        return False
    if a not in settings.arms or b not in settings.arms:
        return True
    return set(settings.arms[a].surface.tools) == set(settings.arms[b].surface.tools)


def _all_ratios(
    matching: Matching, tiers: Sequence[int], alpha: float, looks: int, same_tools: bool
) -> list[Ratio]:
    """Return each metric's ratio for each task, for each tier, and overall."""
    scopes: list[Scope] = [(task, None) for task in matching.trials]
    scopes += [(None, tier) for tier in tiers]
    scopes.append(OVERALL)
    tools_are_known = same_tools or matching.knows_built_in_tools
    needs_no_adjusting = tools_are_known and matching.leading_metric == "tokens"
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
