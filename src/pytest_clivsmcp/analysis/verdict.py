"""Which of two arms uses fewer tokens, and how sure that is."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..records.result import Result
from .breakdown import Breakdown, breakdown
from .forecast import MARGIN, Forecast, forecast_for, to_decide
from .pairs import METRICS, Matching, Ratio, clean_rate
from .statistics import ALPHA, Rate

MOST_DROPPED = 0.2

# The last three name no cheaper arm: too many pairs dropped out, the ratios over clean pairs
# and over all pairs point in opposite directions, or there is no pair.
Kind = Literal["cheaper", "same", "undecided", "dropout", "disagreement", "unpaired"]


@dataclass(frozen=True)
class Verdict:
    """`tokens` is the overall ratio over clean pairs, and `all_pairs` over those without errors."""

    a: str
    b: str
    kind: Kind
    cheaper: str | None
    tokens: Ratio
    all_pairs: Ratio
    clean: tuple[Rate, Rate]
    pairs: int
    dropped: dict[str, int]
    unpartnered: int
    unshared_tasks: list[str]
    never_clean_tasks: list[str]
    timeouts: int
    forecast: Forecast | None


@dataclass(frozen=True)
class Comparison:
    """`ratios` has each metric for each task, each tier and overall."""

    verdict: Verdict
    ratios: list[Ratio]
    tier_verdicts: dict[int, Verdict]
    breakdowns: list[Breakdown]

    def overall(self, metric: str) -> Ratio:
        return next(r for r in self.ratios if (r.task, r.tier, r.metric) == (None, None, metric))


def matchings(results: Sequence[Result], order: Sequence[str]) -> list[Matching]:
    """One for each two working arms."""
    found = dict.fromkeys(result.arm for result in results if result.expect == "pass")
    arms = [arm for arm in dict.fromkeys([*order, *found]) if arm in found]
    return [Matching(a, b, results) for a, b in itertools.combinations(arms, 2)]


def alpha_for(comparisons: int, looks: int = 1) -> float:
    """Bonferroni's correction: each comparison, and each look at it, is a chance to be fooled."""
    return ALPHA / comparisons / looks


def is_decisive(ratio: Ratio) -> bool:
    return _within_margin(ratio) or _excludes_one(ratio)


def _within_margin(ratio: Ratio) -> bool:
    return bool(ratio.low and ratio.high and ratio.low >= 1 / MARGIN and ratio.high <= MARGIN)


def _excludes_one(ratio: Ratio) -> bool:
    return ratio.low is not None and ratio.high is not None and not ratio.low <= 1 <= ratio.high


def judge(matching: Matching, alpha: float) -> Verdict:
    tokens = matching.ratio("tokens", alpha)
    all_pairs = matching.ratio("tokens", alpha, pairs=matching.scored)
    dropped = matching.dropped()
    kind = _kind(tokens, all_pairs, sum(dropped.values()), matching.count())
    cheaper = matching.b if (tokens.ratio or 1) > 1 else matching.a
    first, second = (
        [r for both in matching.trials.values() for r in both[side] if r.outcome != "error"]
        for side in (0, 1)
    )
    return Verdict(
        a=matching.a,
        b=matching.b,
        kind=kind,
        cheaper=cheaper if kind == "cheaper" else None,
        tokens=tokens,
        all_pairs=all_pairs,
        clean=(clean_rate(first), clean_rate(second)),
        pairs=matching.count(),
        dropped=dropped,
        unpartnered=matching.unpartnered(),
        unshared_tasks=matching.unshared,
        never_clean_tasks=[
            t for t, pairs in matching.pairs.items() if pairs and not matching.clean[t]
        ],
        timeouts=sum(r.outcome == "timeout" and r.tokens is not None for r in (*first, *second)),
        forecast=_more_trials(matching, alpha) if kind == "undecided" else None,
    )


def _kind(tokens: Ratio, all_pairs: Ratio, dropped: int, pairs: int) -> Kind:
    if pairs == 0:
        return "unpaired"
    if dropped > MOST_DROPPED * pairs:
        return "dropout"
    opposed = ((tokens.ratio or 1) - 1) * ((all_pairs.ratio or 1) - 1) < 0
    # Two ratios that are both about 1 do not disagree.
    alike = 1 / MARGIN <= (all_pairs.ratio or 1) <= MARGIN
    if _within_margin(tokens) and (alike or not opposed):
        return "same"
    if opposed and (is_decisive(tokens) or not alike):
        return "disagreement"
    return "cheaper" if _excludes_one(tokens) else "undecided"


def _more_trials(matching: Matching, alpha: float) -> Forecast | None:
    """At least one more round, since those so far did not decide."""
    done = max(map(len, matching.pairs.values()))
    forecast = to_decide(matching, alpha)
    return forecast_for(matching, done + 1) if forecast and forecast.per_task <= done else forecast


def compare_arms(matching: Matching, comparisons: int, looks: int) -> Comparison:
    alpha = alpha_for(comparisons)
    verdict = judge(matching, alpha_for(comparisons, looks))
    results = [result for both in matching.trials.values() for arm in both for result in arm]
    tiers = sorted({result.tier for result in results if result.tier is not None})
    ratios = [matching.ratio(m, alpha, task=task) for task in matching.trials for m in METRICS]
    ratios += [matching.ratio(m, alpha, tier=tier) for tier in tiers for m in METRICS]
    ratios += [verdict.tokens, *(matching.ratio(m, alpha) for m in METRICS if m != "tokens")]
    by_tier = (Matching(matching.a, matching.b, (r for r in results if r.tier == t)) for t in tiers)
    pairs = [pair for task in matching.clean.values() for pair in task]
    explained = [pair for pair in pairs if pair[0].parts and pair[1].parts]
    sides = (breakdown(pair[side] for pair in explained) for side in (0, 1))
    return Comparison(
        verdict=verdict,
        ratios=ratios,
        tier_verdicts={tier: judge(each, alpha) for tier, each in zip(tiers, by_tier, strict=True)},
        breakdowns=[side for side in sides if side],
    )


def is_decided(results: Sequence[Result], order: Sequence[str], looks: int) -> bool:
    """The stop rule: every overall interval, widened for the looks, gives an answer."""
    each = matchings(results, order)
    verdicts = (judge(matching, alpha_for(len(each), looks)) for matching in each)
    return bool(each) and all(map(_is_final, verdicts))


def _is_final(verdict: Verdict) -> bool:
    """A few early dropouts would withhold a verdict that more trials give, so they stop nothing."""
    if verdict.kind != "dropout":
        return verdict.kind in ("cheaper", "same")
    dropped = Rate.of(sum(verdict.dropped.values()), verdict.pairs)
    return is_decisive(verdict.tokens) and (dropped.low or 0) > MOST_DROPPED
