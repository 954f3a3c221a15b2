"""The verdict on two arms: who is right more often, what a pass costs, who uses fewer tokens."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..records.result import Result
from .breakdown import Breakdown, Gap, explain
from .forecast import MARGIN, Forecast, forecast_for, to_decide, to_tell_success
from .pairs import LIKE_FOR_LIKE, METRICS, Matching, Ratio, clean_rate
from .starting_context import all_built_in_tools
from .statistics import ALPHA, Rate
from .success import CostPerPass, Success, costs_per_pass, success_of

# A verdict can name an arm for success and for tokens. The two share its chance of a false alarm.
FINDINGS = 2

# What the tokens show. Only the first names an arm.
#   set_up        the ratio like for like and the measured one point different ways
#   disagreement  the ratios over passed pairs and over all pairs do
#   dropout       no pair passed in both arms
Kind = Literal["cheaper", "same", "undecided", "set_up", "disagreement", "dropout", "unpaired"]


@dataclass(frozen=True)
class Verdict:
    """`tokens` is the measured ratio over the pairs that passed, and `all_pairs` that over the
    pairs without errors. `like_for_like` is set if the arms' built-in tools are known to differ.
    `escaped` counts each arm's escapes in the pairs without errors. `forecast` is what it takes
    to settle the verdict."""

    a: str
    b: str
    success: Success
    right_more_often: str | None
    cost_per_pass: tuple[CostPerPass, CostPerPass]
    kind: Kind
    cheaper: str | None
    tokens: Ratio
    like_for_like: Ratio | None
    all_pairs: Ratio
    all_pairs_like_for_like: Ratio | None
    clean: tuple[Rate, Rate]
    escaped: tuple[int, int]
    pairs: int
    dropped: dict[str, int]
    unpartnered: int
    unshared_tasks: list[str]
    never_clean_tasks: list[str]
    timeouts: int
    forecast: Forecast | None

    @property
    def leading(self) -> Ratio:
        """The ratio of tokens that the verdict goes by."""
        return self.like_for_like or self.tokens

    @property
    def is_settled(self) -> bool:
        """Whether more trials are unlikely to change it. Success comes before tokens."""
        if self.right_more_often:
            return True
        if self.success.is_open:
            return False
        if self.kind == "set_up":
            return is_decisive(self.tokens)
        return self.kind in ("cheaper", "same")


@dataclass(frozen=True)
class Comparison:
    """`ratios` has each metric for each task, each tier and overall, over the pairs that passed.
    `clean_ratios` has the same without the pairs in which a trial escaped. `unmeasured_tools`
    means that the arms' built-in tools differed, by an amount that the run did not record."""

    verdict: Verdict
    ratios: list[Ratio]
    clean_ratios: list[Ratio]
    tier_verdicts: dict[int, Verdict]
    breakdowns: list[Breakdown]
    gap: Gap | None
    unmeasured_tools: bool

    def overall(self, metric: str, *, clean: bool = False) -> Ratio:
        ratios = self.clean_ratios if clean else self.ratios
        return next(r for r in ratios if (r.task, r.tier, r.metric) == (None, None, metric))


def matchings(results: Sequence[Result], order: Sequence[str]) -> list[Matching]:
    """One for each two arms that are compared. A baseline comes last, as the yardstick."""
    compared = [result for result in results if result.is_compared]
    is_baseline = {result.arm: result.expect == "either" for result in compared}
    arms = [arm for arm in dict.fromkeys([*order, *is_baseline]) if arm in is_baseline]
    arms.sort(key=lambda arm: is_baseline[arm])
    pairs = sorted(itertools.combinations(arms, 2), key=lambda pair: is_baseline[pair[1]])
    tools = all_built_in_tools(compared)
    return [Matching(a, b, results, tools) for a, b in pairs]


def alpha_for(comparisons: int, looks: int = 1) -> float:
    """Bonferroni's correction: each comparison, and each look at it, is a chance to be fooled."""
    return ALPHA / comparisons / looks


def is_decisive(ratio: Ratio) -> bool:
    return _within_margin(ratio) or _excludes_one(ratio)


def _within_margin(ratio: Ratio) -> bool:
    return bool(ratio.low and ratio.high and ratio.low >= 1 / MARGIN and ratio.high <= MARGIN)


def _excludes_one(ratio: Ratio) -> bool:
    return ratio.low is not None and ratio.high is not None and not ratio.low <= 1 <= ratio.high


def _are_opposed(first: Ratio, second: Ratio) -> bool:
    return ((first.ratio or 1) - 1) * ((second.ratio or 1) - 1) < 0


def judge(matching: Matching, alpha: float) -> Verdict:
    """`alpha` is the chance of a false alarm that the whole verdict may have."""
    alpha /= FINDINGS
    success = success_of(matching, alpha)
    tokens = leading = matching.ratio("tokens", alpha)
    all_pairs = all_leading = matching.ratio("tokens", alpha, pairs=matching.scored)
    is_adjusted = matching.leading_metric == LIKE_FOR_LIKE
    if is_adjusted:
        leading = matching.ratio(LIKE_FOR_LIKE, alpha)
        all_leading = matching.ratio(LIKE_FOR_LIKE, alpha, pairs=matching.scored)
    kind = _kind(matching, tokens, leading, all_leading)
    cheaper = matching.b if (leading.ratio or 1) > 1 else matching.a
    scored = [result for result in matching.results() if result.outcome != "error"]
    first = [result for result in scored if result.arm == matching.a]
    second = [result for result in scored if result.arm == matching.b]
    pairs = matching.scored_pairs()
    return Verdict(
        a=matching.a,
        b=matching.b,
        success=success,
        right_more_often=success.leader,
        cost_per_pass=costs_per_pass(matching),
        kind=kind,
        cheaper=cheaper if kind == "cheaper" else None,
        tokens=tokens,
        like_for_like=leading if is_adjusted else None,
        all_pairs=all_pairs,
        all_pairs_like_for_like=all_leading if is_adjusted else None,
        clean=(clean_rate(first), clean_rate(second)),
        escaped=(
            sum(a.outcome == "escaped" for a, _ in pairs),
            sum(b.outcome == "escaped" for _, b in pairs),
        ),
        pairs=matching.count(),
        dropped=matching.dropped(),
        unpartnered=matching.unpartnered(),
        unshared_tasks=matching.unshared,
        never_clean_tasks=[
            task for task, pairs in matching.pairs.items() if pairs and not matching.passed[task]
        ],
        timeouts=sum(r.outcome == "timeout" and r.tokens is not None for r in scored),
        forecast=_more_trials(matching, success, kind, alpha),
    )


def _kind(matching: Matching, measured: Ratio, leading: Ratio, all_pairs: Ratio) -> Kind:
    if matching.count() == 0:
        return "unpaired"
    if not any(matching.passed.values()):
        return "dropout"
    opposed = _are_opposed(leading, all_pairs)
    # Two ratios that are both about 1 do not disagree.
    alike = 1 / MARGIN <= (all_pairs.ratio or 1) <= MARGIN
    if _within_margin(leading) and (alike or not opposed):
        return "same"
    if opposed and (is_decisive(leading) or not alike):
        return "disagreement"
    if not _excludes_one(leading):
        return "undecided"
    return "set_up" if _are_opposed(leading, measured) else "cheaper"


def _more_trials(matching: Matching, success: Success, kind: Kind, alpha: float) -> Forecast | None:
    """At least one more round, if those so far left success or tokens open."""
    forecast = None
    if success.is_open:
        forecast = to_tell_success(matching, alpha)
    elif kind == "undecided" and success.leader is None:
        forecast = to_decide(matching, alpha)
    if forecast is None:
        return None
    done = max(map(len, matching.pairs.values()))
    return forecast if forecast.per_task > done else forecast_for(matching, done + 1)


def compare_arms(
    matching: Matching, comparisons: int, looks: int, *, same_tools: bool
) -> Comparison:
    """`same_tools` says whether the arms were given the same built-in tools."""
    alpha = alpha_for(comparisons)
    tiers = sorted({result.tier for result in matching.results() if result.tier is not None})
    ratios = clean_ratios = _ratios(matching, tiers, alpha, looks, same_tools)
    if (clean := matching.without_escapes()) is not matching:
        clean_ratios = _ratios(clean, tiers, alpha, looks, same_tools)
    breakdowns, gap = explain(matching)
    return Comparison(
        verdict=judge(matching, alpha_for(comparisons, looks)),
        ratios=ratios,
        clean_ratios=clean_ratios,
        tier_verdicts={tier: judge(matching.in_tier(tier), alpha) for tier in tiers},
        breakdowns=breakdowns,
        gap=gap,
        unmeasured_tools=not (same_tools or matching.knows_built_in_tools),
    )


def _ratios(
    matching: Matching, tiers: Sequence[int], alpha: float, looks: int, same_tools: bool
) -> list[Ratio]:
    """Each metric for each task, for each tier, and overall."""
    scopes: list[tuple[str | None, int | None]] = [(task, None) for task in matching.trials]
    scopes += [(None, tier) for tier in tiers]
    scopes.append((None, None))
    is_known = same_tools or matching.knows_built_in_tools
    needs_no_adjusting = is_known and matching.leading_metric == "tokens"
    ratios = []
    for task, tier in scopes:
        # The stop rule has looked at the overall ratio of tokens, and at no other.
        alpha_of_tokens = alpha / looks if (task, tier) == (None, None) else alpha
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


def is_decided(results: Sequence[Result], order: Sequence[str], looks: int) -> bool:
    """The stop rule: every verdict is settled, with its intervals widened for the looks."""
    each = matchings(results, order)
    verdicts = (judge(matching, alpha_for(len(each), looks)) for matching in each)
    return bool(each) and all(verdict.is_settled for verdict in verdicts)
